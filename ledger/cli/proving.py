"""prove and verify."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from ledger.cli.destinations import file_option
from ledger.cli.output import json_option, print_json, say, section
from ledger.cli.sources import ledger_argument, open_ledger, run_option, trust_options, verified_source
from ledger.errors import InputError

if TYPE_CHECKING:
    from ledger.verified.result import Verified
    from ledger.verify.trust import Trust


@click.command("prove")
@ledger_argument
@run_option
@click.option("--record", metavar="NAME", help="A record's name or id. Without it, the whole run is proved.")
@click.option("--history", is_flag=True, help="Prove all revisions of the record's step, and show no other step.")
@click.option("--receipt", is_flag=True, help="Write only the record's receipt, a C2SP tlog-proof.")
@click.option("--withhold", is_flag=True, help="Leave all bodies out.")
@click.option("--other-runs", is_flag=True, help="Include the bodies of cited records of other runs.")
@click.option("--since", metavar="CHECKPOINT", help="Also prove that the log extends this earlier checkpoint.")
@file_option("-o", "--output", required=True, help="The file to write.")
@json_option
def prove_command(
    address: str, run: str, record: str | None, receipt: bool, output: str, as_json: bool, **options: Any
) -> None:
    """Write one self-contained proof file."""
    ledger = open_ledger(address, readonly=True)
    if receipt:
        if record is None or options["history"] or options["since"]:
            raise InputError("--receipt needs --record, and goes with neither --history nor --since")
        ledger.receipt(record, run=run).save(output)
        records, bodies, is_complete = 1, 0, False
    else:
        proof = ledger.prove(record, run=run, **options)
        proof.save(output)
        records, is_complete = len(proof.records), proof.completeness is not None
        bodies = sum(each.body is not None or each.body_base64 is not None for each in proof.records)
    if as_json:
        print_json({"file": output, "records": records, "bodies": bodies, "complete": is_complete})
    else:
        say(f"Wrote {output}. Records: {records:,}; texts: {bodies:,}.")
        if is_complete:
            say("It carries a monitor's statement that nothing was left out.")
        elif not (receipt or options["history"]):
            say("To show also that nothing was left out, run `ledger anchor --monitor URL` and prove again.")


def print_verified(verified: Verified) -> None:
    say(verified.summary)
    section("Shown:", verified.shown)
    section("Not shown:", verified.not_shown)
    say()
    say(f"Key fingerprint: {verified.key.fingerprint}")
    say("Confirm it with the operator by another route than the one by which you got these files.")


@click.command("verify")
@click.argument("path")
@trust_options
@file_option("--report", metavar="FILE.html", help="Also write a report for people.")
@json_option
def verify_command(path: str, trust: Trust | None, report: str | None, as_json: bool) -> None:
    """Check a proof file, a receipt, an export or a ledger against a key that you bring."""
    if report is None:
        verified = verified_source(path, trust)
    else:
        from ledger.cli.report import verify_and_report

        verified = verify_and_report(path, trust, report)
    if as_json:
        print_json(verified.as_json())
    else:
        print_verified(verified)
