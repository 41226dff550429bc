"""A loan decision is recorded, proved, verified and disputed, and a forgery fails."""

from pathlib import Path

from ledger.api.ledger import Ledger
from ledger.cli.output import say
from ledger.errors import VerificationError
from ledger.verified.verify_proof import verify_proof

TITLE = "Record a decision, prove it, and verify it offline"


def tell(ledger: Ledger, folder: Path) -> None:
    run = ledger.run("loan-4711", subjects=["customer-88"])
    analyst, reviewer = run.agent("analyst"), run.agent("reviewer")
    score = analyst.evidence("Credit score 612", name="score", source="bureau")
    income = analyst.evidence("Income 41,000 a year", name="income", source="payslips")
    analyst.evidence("Lives in the harbour district", name="address", source="application")
    with run.batch():
        risk = analyst.propose("Risk is moderate", name="risk", derived_from=[score, income], confidence=0.7)
        reason = "The score is below the bank's threshold."
        risk = reviewer.edit(risk, "Risk is high", name="risk-2", action="correct", confidence=0.9, reason=reason)
        decision = reviewer.decide("Decline", name="verdict", evidence=[score], derived_from=[risk], outcome=True)
    run.seal()
    say(f"   Two agents declined loan 4711. The decision is record {decision.index}, id {decision.id[:16]}...")

    path = folder / "verdict.proof"
    ledger.prove(decision).save(path)
    verified = verify_proof(path, key=ledger.verifier_key)
    say(f"   An auditor with only {path.name} and the log's key finds: {verified.summary}.")
    for name in ("score", "income", "address"):
        say(f"   Did it rest on the {name}? {verified.dispute('verdict', name, run=run.name).relation}")

    try:
        verify_proof(path.read_bytes().replace(b"score 612", b"score 412"), key=ledger.verifier_key)
    except VerificationError as error:
        say(f"   With the score changed to 412 in the file: {error}.")
    else:
        raise AssertionError("a forged proof was accepted")
