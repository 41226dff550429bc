"""seal, status and reindex."""

import re
from typing import Any

import click

from ledger.cli.output import EXIT_NOT_VERIFIED, json_option, print_json, say, section
from ledger.cli.sources import ledger_argument, open_ledger
from ledger.engine.status import ago


@click.command("seal")
@ledger_argument
@click.option("--run", multiple=True, metavar="RUN", help="This run. It may be repeated.")
@click.option("--idle", metavar="AGE", help="Every open run that has gained nothing for so long, such as 30min or 7d.")
@click.option("--mark-outcome", is_flag=True, help="Where an adapter's run ended in an answer, make that its outcome.")
@click.option("--dry-run", is_flag=True, help="Say what would be sealed, and change nothing.")
@json_option
def seal_command(address: str, run: tuple[str, ...], dry_run: bool, as_json: bool, **options: Any) -> None:
    """Close runs for good, with a gap for each call that never finished. Writers may go on meanwhile."""
    done = open_ledger(address, readonly=dry_run).seal(run or None, dry_run=dry_run, **options)
    if as_json:
        return print_json(done)
    say(f"Runs {'that would be sealed' if dry_run else 'sealed'}: {len(done.runs):,}")
    for name in done.runs:
        gaps = f", gaps for unfinished calls: {done.gaps[name]}" if name in done.gaps else ""
        say(f"  {name}{gaps}" + (f", outcome: {done.outcomes[name]}" if name in done.outcomes else ""))
    if run and (earlier := [name for name in run if name not in done.runs]):
        section("Sealed before:", earlier)


def _bytes(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) ?(?:([KMGT])(I?))?B?", text.strip().upper())):
        raise click.BadParameter("give a size such as 500MB or 20GiB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " KMGT".index(match[2] or " "))


_COUNT = click.IntRange(0)


@click.command("status")
@ledger_argument
@click.option("--max-size", type=_COUNT, metavar="N", help="Records in the log.")
@click.option("--max-disk", callback=_bytes, metavar="SIZE", help="Space that it takes, such as 500MB or 20GiB.")
@click.option("--min-free-disk", callback=_bytes, metavar="SIZE", help="Space that is left for a folder.")
@click.option("--max-open-runs", type=_COUNT, metavar="N", help="The most runs that may be open.")
@click.option("--max-open-age", metavar="AGE", help="Since the oldest open run began, such as 12h or 7d.")
@click.option("--max-gaps", type=_COUNT, metavar="N", help="The most gaps that the log may hold.")
@click.option("--max-unfinished-erasures", type=_COUNT, metavar="N", help="The most that may be left undone.")
@click.option("--max-anchor-age", metavar="AGE", help="Since the last cosignature or time stamp.")
@click.option("--max-monitor-age", metavar="AGE", help="Since a monitor's last statement.")
@click.option("--max-backup-age", metavar="AGE", help="Since the last backup that finished.")
@json_option
def status_command(address: str, as_json: bool, **limits: Any) -> int:
    """Say how the ledger is doing. Exits with 1 if it is past any of the limits given."""
    status = open_ledger(address, readonly=True).status()
    problems = status.problems(**limits)
    if as_json:
        print_json({**status.as_json(), "healthy": not problems, "problems": problems})
    else:
        free = "" if status.free_disk_bytes is None else f", {status.free_disk_bytes / 1e6:,.0f} MB free"
        oldest = f"; the oldest, {status.oldest_open_run!r}, began {ago(status.oldest_open_age)}"
        say(f"Records: {status.size:,}")
        say(f"Disk: {status.disk_bytes / 1e6:,.1f} MB{free}")
        say(f"Open runs: {status.open_runs:,} of {status.runs:,}{oldest if status.open_runs else ''}")
        say(f"Gaps: {status.gaps:,}")
        say(f"Unfinished erasures: {status.unfinished_erasures:,}")
        say(f"Last anchor: {ago(status.anchor_age)}")
        say(f"Last statement of a monitor: {ago(status.monitor_age)}")
        say(f"Last backup: {ago(status.backup_age)}")
        section("Past the limits:", problems)
    return EXIT_NOT_VERIFIED if problems else 0


@click.command("reindex")
@ledger_argument
@json_option
def reindex_command(address: str, as_json: bool) -> None:
    """Rebuild a damaged index from the log. Writers wait meanwhile, and no record changes."""
    mended = open_ledger(address, signing=False).reindex()
    if as_json:
        print_json({"mended": mended})
    else:
        say(f"Rebuilt the index. Keys added or mended: {mended:,}" if mended else "The index was sound.")
