"""The auditor gets the whole log as files, verifies it, and makes a report."""

from pathlib import Path

from ledger.api.ledger import Ledger
from ledger.api.verify_path import verify_path
from ledger.cli.output import say
from ledger.report.page import make_report

TITLE = "Export the log, audit it, and write a report for people"


def tell(ledger: Ledger, folder: Path) -> None:
    exported = ledger.export(folder / "export")
    say(f"   The folder export/ has all {exported.records:,} records as a tiled log, and no secret.")
    verified = verify_path(folder / "export", ledger.verifier_key)
    say(f"   An auditor with only that and the log's key finds: {verified.summary}.")
    report = make_report(verified)
    report.save(folder / "report.html")
    say(f"   report.html shows the verdicts, graph, edits and arguments of {report.runs} runs. Open it in a browser.")
