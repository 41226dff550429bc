"""A monitor on loopback reads the log, and a proof that keeps quiet about a quarantine is caught."""

from pathlib import Path

from ledger.api.ledger import Ledger
from ledger.api.verify_path import verify_path
from ledger.cli.output import say
from ledger.errors import VerificationError
from ledger.server.monitor import MonitorServer
from ledger.verified.verify_proof import verify_proof

TITLE = "Show that nothing was left out of one small proof"


def tell(ledger: Ledger, folder: Path) -> None:
    key, proof, run = ledger.verifier_key, folder / "complete.proof", ledger.run("loan-4713")
    payslip = run.agent("clerk").evidence("Monthly income 5,200", name="payslip")
    run.agent("underwriter").decide("Approve", name="verdict", evidence=[payslip], outcome=True)
    run.seal()
    flattering = ledger.prove(run)
    ledger.quarantine(payslip, reason="The employer never issued it")
    with MonitorServer(folder / "monitor", key, name="audit.example.com/monitor") as monitor:
        ledger.anchor(monitor=monitor.url)
    say("   A loan is approved, and its payslip is later quarantined. The audit department's monitor reads the log.")
    misled = verify_proof(flattering, key).attribution(run)
    say(f"   The operator sends a proof without the quarantine: {misled.directive}")
    try:
        verify_proof(flattering, key, monitor=monitor.key)
    except VerificationError as error:
        say(f"   With the monitor's key: {error}.")
    else:
        raise AssertionError("an incomplete proof was accepted")

    ledger.prove(run).save(proof)
    verified = verify_path(proof, key, monitor=monitor.key, max_age="1h")
    say(f"   A new proof has {verified.count:,} of the {ledger.size:,} records, and is {verified.summary}.")
    say(f"   It gives the whole log's answer: {verified.attribution(run).directive}")
