"""A trail is summarised and compressed, two disputes are settled from what is left, and a person's text is erased."""

from pathlib import Path

from ledger.api.ledger import Ledger
from ledger.cli.output import say
from ledger.errors import ConflictError
from ledger.lineage.preservation.manifest import LineageLostError
from ledger.verified.verify_proof import verify_proof

TITLE = "Compress the trail without losing lineage, and erase a person"

_SUMMARY = "40 invoices were reviewed"


def tell(ledger: Ledger, folder: Path) -> None:
    run = ledger.run("claim-93", subjects=["customer-41"])
    adjuster = run.agent("adjuster")
    with run.batch():
        for number in range(40):
            adjuster.evidence(f"Invoice {number} to Ines Varga, for roof repairs", name=f"invoice-{number}")
        adjuster.decide("Pay for the roof", name="pay", evidence=["invoice-3", "invoice-7"])
        adjuster.decide("Refuse the duplicate", name="refuse", evidence=["invoice-8"], outcome=True)
    run.seal()

    try:
        ledger.compress(run=run, summary=_SUMMARY, drop="invoice-7")
    except LineageLostError as refusal:
        say(f"   Two decisions used 3 of 40 invoices. A plan to prune invoice 7 is refused. {refusal}.")
    else:
        raise AssertionError("a decision's evidence was pruned")
    done = ledger.compress(run=run, summary=_SUMMARY)
    say(f"   {len(done.prunings[0].pruned)} others give way to a summary, and all bodies are compressed.")
    say(f"   {done.plain_bytes:,} bytes become {done.packed_bytes:,}: {done.lineage.verdict}.")

    ledger.prove(run).save(path := folder / "claim.proof")
    verified = verify_proof(path, key=ledger.verifier_key)
    for decision in ("pay", "refuse"):
        relation = verified.dispute(decision, "invoice-7", run=run.name).relation
        say(f"   From {path.name} alone: did {decision!r} rest on invoice 7? {relation}")

    ledger.hold(run, reason="The customer has appealed.", by="counsel")
    try:
        ledger.erase(subject="customer-41", reason="The customer asked to be erased.", by="privacy office")
    except ConflictError:
        say("   The customer asks to be erased. A legal hold blocks that, until counsel lifts it.")
    else:
        raise AssertionError("held text was erased")
    ledger.release(run, reason="The appeal is closed.", by="counsel")
    receipt = ledger.erase(subject="customer-41", reason="The customer asked to be erased.", by="privacy office")
    manifest = verify_proof(ledger.prove(run), key=ledger.verifier_key).lineage()
    say(f"   {len(receipt.erased)} bodies are erased, and a new proof still verifies: {manifest.verdict}.")
    say(f"   {manifest.directive}")
