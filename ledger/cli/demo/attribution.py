"""Four agents build one chain; a faulty step is found, quarantined and corrected, and the insight is credited."""

from pathlib import Path

from ledger.api.ledger import Ledger
from ledger.cli.output import say
from ledger.verified.verify_proof import verify_proof

TITLE = "Say who contributed what, isolate a fault, and credit the insight"

_FINDING = "The two accounts share one device."


def tell(ledger: Ledger, folder: Path) -> None:
    run = ledger.run("fraud-review-17")
    scout, calculator, checker, chair = map(run.agent, ("scout", "calculator", "checker", "chair"))
    logins = scout.evidence("Logins: A-12 from d41, B-77 from d41", name="logins")
    payments = scout.evidence("Transfers: 900, 950, 980", name="payments")
    link = scout.propose(_FINDING, name="link", derived_from=[logins], rejected=["Coincidence"], confidence=0.8)
    total = calculator.propose("Three payments were made.\nThey total 1,830.", name="total", derived_from=[payments])
    draft = chair.propose(f"Summary: {_FINDING} They total 1,830.", name="summary", derived_from=[link, total])
    say(f"   Before acting, the runtime asks the guard. {ledger.attribution(run).directive}")

    ledger.quarantine(total, reason="The three transfers do not add up to this sum.", by="checker")
    say(f"   The sum is wrong, and is quarantined. {ledger.attribution(run).directive}")
    say(f"   Downstream of it: {', '.join(record.name for record in ledger.impact(total).records)}.")

    fixed = checker.edit(
        total,
        "Three payments were made.\nThey total 2,830.",
        name="total-2",
        action="correct",
        reason="The sum was wrong.",
    )
    text = f"Summary: {_FINDING} They total 2,830."
    summary = chair.edit(
        draft, text, name="summary-2", action="correct", derived_from=[link, fixed], reason="The total was corrected."
    )
    decision = chair.decide("Freeze both accounts", name="freeze", derived_from=[summary], outcome=True)
    run.seal()
    manifest = ledger.attribution(run)
    say(f"   With the corrected revision: {manifest.verdict}. {manifest.directive}")

    path = folder / "total.proof"
    ledger.prove(total, history=True).save(path)
    say(f"   From {path.name} alone, which shows no other step:")
    for line in verify_proof(path, key=ledger.verifier_key).step_history(total).lines() or ():
        say(f"     {line.agent:<10} | {line.text}")
    shares = ", ".join(f"{each.agent} {each.role} ({each.share:.0%})" for each in ledger.credit(decision).agents)
    say(f"   Credit: {shares}.")
