"""export."""

from typing import Any

import click

from ledger.cli.output import json_option, print_json, progress_bar, say
from ledger.cli.sources import ledger_argument, open_ledger, period_options


@click.command("export")
@ledger_argument
@click.option("--withhold", is_flag=True, help="Leave all bodies out.")
@click.option("--all-texts", is_flag=True, help="Include all bodies, even in an earlier export that withheld some.")
@click.option("--run", multiple=True, metavar="RUN", help="Only this run's bodies. May be repeated.")
@click.option("--subject", multiple=True, metavar="PERSON", help="Only bodies of runs about them. May be repeated.")
@period_options("bodies")
@click.option("--anchor", metavar="POLICY", help="First have this policy's witnesses cosign the exported checkpoint.")
@click.option("--monitor", multiple=True, metavar="URL", help="First have this monitor vouch for that checkpoint.")
@click.option("-o", "--output", required=True, metavar="OUT", help="A new folder, or an earlier export to update.")
@json_option
def export_command(
    address: str, output: str, run: tuple[str, ...], subject: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Write the whole log as files for an auditor.

    Every record is exported; the options choose whose text goes with it. Give them again when you update an export.
    """
    ledger = open_ledger(address, signing=False)
    with progress_bar("Exporting") as progress:
        done = ledger.export(output, run=run or None, subject=subject or None, progress=progress, **options)
    if as_json:
        print_json(done)
        return
    say(f"Wrote {output}. Records: {done.records:,} ({done.added:,} new).")
    say(f"Texts: {done.bodies:,} included, {done.withheld:,} withheld.")
    if done.withheld and not done.bodies and not options["withhold"]:
        say("No text matches the selection.", error=True)
    say(f"Give the auditor this key by another route: {ledger.verifier_key}")
