"""compress, erase, scrub and hold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from ledger.cli.lineage import described, print_verdict
from ledger.cli.output import EXIT_NOT_VERIFIED, json_option, print_json, progress_bar, say, section, table
from ledger.cli.sources import ledger_argument, open_ledger, period_options
from ledger.limits import MAX_BODY_BYTES
from ledger.lineage.preservation.manifest import LineageLostError
from ledger.util.files import read_text
from ledger.util.times import show_time

if TYPE_CHECKING:
    from ledger.engine.retention.compress import Compressed
    from ledger.engine.retention.erase import ErasureReceipt
    from ledger.lineage.recorded import Recorded

_RECORDS_SHOWN = 1_000

_age_option = click.option("--older-than", metavar="AGE", help="Only what is older than this, such as 90d, 6mo or 7y.")
_by_option = click.option("--by", metavar="WHO", help="Who does it. By default, your user name.")
_skip_option = click.option("--skip-held", is_flag=True, help="Leave out what is on hold, instead of refusing.")
_dry_option = click.option("--dry-run", is_flag=True, help="Show the plan, and change nothing.")


def _print_compressed(done: Compressed) -> None:
    for plan in done.prunings:
        say(
            f"Run {plan.run!r}: {'would prune' if done.dry_run else 'pruned'} {len(plan.pruned):,} bodies; "
            f"{len(plan.needed):,} are needed by decisions, and {len(plan.held):,} are on hold."
        )
        for name in plan.pruned if done.dry_run else ():
            say(f"  - {name}")
    if not done.records:
        say("There is nothing new to compress.")
    elif done.dry_run:
        say(f"Would compress {done.plain_bytes:,} bytes, the bodies of {done.records:,} records.")
    else:
        say(f"Compressed {done.plain_bytes:,} bytes to {done.packed_bytes:,}, the bodies of {done.records:,} records.")
    if done.dry_run:
        say("Nothing was changed. As the ledger stands:")
    say()


@click.command("compress")
@ledger_argument
@_age_option
@click.option("--level", type=int, metavar="N", help="zstd's level, from 1 to 22.")
@click.option("--summary", metavar="TEXT", help="Prune what no disputable decision rests on, and record this instead.")
@click.option("--summary-file", metavar="FILE", help="The same, with the summary in a file.")
@click.option("--run", metavar="RUN", help="The sealed run to summarise. Or --older-than, for every run of that age.")
@click.option("--drop", multiple=True, metavar="NAME", help="Prune only these records. Refused if one is needed.")
@_skip_option
@_dry_option
@json_option
def compress_command(
    address: str, summary_file: str | None, drop: tuple[str, ...], dry_run: bool, as_json: bool, **options: Any
) -> int:
    """Compress the bodies, losing nothing unless a summary is given, and judge the lineage of those records."""
    if summary_file is not None:
        if options["summary"] is not None:
            raise click.UsageError("give --summary or --summary-file, not both")
        options["summary"] = read_text(summary_file, MAX_BODY_BYTES, "summary").strip()
    given = {name: value for name, value in options.items() if value is not None}
    ledger = open_ledger(address, readonly=dry_run)
    try:
        with progress_bar("Compressing") as progress:
            done = ledger.compress(drop=drop or None, dry_run=dry_run, progress=progress, **given)
    except LineageLostError as refusal:
        say(f"Refused, and nothing was changed. {refusal}. With that plan the verdict would be:", error=True)
        return print_verdict(refusal.manifest, as_json, error=str(refusal)) or EXIT_NOT_VERIFIED
    if not as_json:
        _print_compressed(done)
    return print_verdict(done.lineage, as_json, **done.as_json())


def _shortened(records: Sequence[Recorded]) -> list[str]:
    more = len(records) - _RECORDS_SHOWN
    return described(records[:_RECORDS_SHOWN]) + ([f"and {more:,} more, which --json lists"] if more > 0 else [])


def _print_erasure(receipt: ErasureReceipt) -> None:
    for warning in receipt.warnings:
        say(warning)
    say(f"Bodies {'that would be erased' if receipt.dry_run else 'erased'}: {len(receipt.erased):,}")
    say(f"By: {receipt.by}")
    say(f"Reason: {receipt.reason}")
    if receipt.already_erased:
        say(f"Erased before: {receipt.already_erased:,}")
    if receipt.unsearchable:
        say(f"Bodies that could not be searched (pruned or erased before): {receipt.unsearchable:,}")
    section("Would go:" if receipt.dry_run else "Gone:", _shortened(receipt.erased))
    section("On hold, and kept:", [f"{each.entry}, by the hold on run {run!r}" for each, run in receipt.held])
    section("Kept, so that the rest of its run can still be found:", described(receipt.kept))
    section("Not erased: these runs continue an erased one, but list other people.", receipt.continuations_left)
    section("Disputable decisions that rest on these bodies:", _shortened(receipt.decisions))
    section("Logged as:", [f"record {each.index}, id {each.id}" for each in receipt.notices])
    section("Copies that may hold the text:", [f"{copy.kind}: {copy.place}" for copy in receipt.copies])
    say()
    say(receipt.beyond_reach)


@click.command("erase")
@ledger_argument
@click.option("--run", metavar="RUN", help="This run, and the runs that continue it.")
@click.option("--record", multiple=True, metavar="NAME", help="A record's name or id. It may be repeated.")
@click.option("--subject", metavar="PERSON", help="All runs that list this person, spelt exactly so.")
@click.option("--grep", metavar="TEXT", help="Bodies that hold this text, in any letter case.")
@period_options("bodies")
@_age_option
@click.option("--reason", required=True, metavar="TEXT", help="It is logged, so keep personal data out of it.")
@_by_option
@_skip_option
@_dry_option
@click.option("--yes", is_flag=True, help="Do it. It cannot be undone.")
@json_option
def erase_command(
    address: str, record: tuple[str, ...], dry_run: bool, yes: bool, as_json: bool, **options: Any
) -> None:
    """Log who erases what and why, then destroy the bodies. All the criteria given must hold."""
    if not (yes or dry_run):
        raise click.UsageError("an erasure cannot be undone: see what would go with --dry-run, then give --yes")
    receipt = open_ledger(address, readonly=dry_run).erase(record or None, dry_run=dry_run, **options)
    if as_json:
        print_json(receipt.as_json(iter))
    else:
        _print_erasure(receipt)


@click.command("scrub")
@ledger_argument
@json_option
def scrub_command(address: str, as_json: bool) -> None:
    """Destroy again all that the log says is erased or pruned. Run it after you restore a pack or a segment."""
    open_ledger(address, signing=False).scrub()
    if as_json:
        print_json({"scrubbed": True})
    else:
        say("All that the log says is erased or pruned is destroyed.")


@click.command("hold")
@ledger_argument
@click.option("--run", metavar="RUN", help="Block erasing and pruning all that this run holds or rests on.")
@click.option("--release", is_flag=True, help="Lift the run's holds.")
@click.option("--list", "listing", is_flag=True, help="List the holds that are in force.")
@click.option("--reason", metavar="TEXT", help="Why. It is logged, and can be erased.")
@_by_option
@json_option
def hold_command(address: str, run: str | None, release: bool, listing: bool, as_json: bool, **why: str | None) -> None:
    """Place, lift or list legal holds."""
    if listing == (run is not None) or (listing and release):
        raise click.UsageError("give --run, with or without --release, or else --list")
    ledger = open_ledger(address, readonly=listing)
    if run is None:
        return _list_holds(ledger.holds(), as_json)
    notice = (ledger.release if release else ledger.hold)(run, **why)
    if as_json:
        return print_json({"run": run, "held": not release, "index": notice.index, "id": notice.id})
    say(f"Record {notice.index} {'lifts the holds' if release else 'places a legal hold'} on run {run!r}.")


def _list_holds(holds: list[Recorded], as_json: bool) -> None:
    said = [each.content if isinstance(each.content, dict) else {} for each in holds]
    rows = [(each, why.get("by"), why.get("reason")) for each, why in zip(holds, said, strict=True)]
    if as_json:
        listed = [{**each.brief(), "run": each.of_run, "by": by, "reason": reason} for each, by, reason in rows]
        print_json({"holds": listed})
    else:
        cells = ((each.of_run, each.time and show_time(each.time), by, reason) for each, by, reason in rows)
        table(("run", "since", "by", "reason"), cells)
