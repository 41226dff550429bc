"""A witness on loopback cosigns the log, and a log whose tail is cut off is caught."""

import tempfile
from pathlib import Path

from ledger.api.ledger import Ledger
from ledger.api.verify_path import verify_path
from ledger.cli.output import say
from ledger.errors import VerificationError
from ledger.server.witness import WitnessServer

TITLE = "Have the log witnessed, and catch a cut tail"


def tell(ledger: Ledger, folder: Path) -> None:
    key, state, proof = ledger.verifier_key, folder / "auditor.state", folder / "override.proof"
    with tempfile.TemporaryDirectory() as scratch:
        ledger.export(cut := Path(scratch, "cut"), withhold=True)
        officer = ledger.run("loan-4712").agent("officer", actor="human")
        override = officer.decide("Approve, against the advice", name="override", outcome=True)
        with WitnessServer(folder / "witness", key, name="audit.example.com/witness") as witness:
            ledger.anchor(policy := witness.save_policy())
        ledger.prove(override).save(proof)
        existed_by = verify_path(proof, policy=policy, max_age="1h", state=state).existed_by(override)
        say("   An officer overrides the agents, and the audit department's witness cosigns the log.")
        say(f"   The override existed by {existed_by}.")

        say("   The operator sends a log that ends before it. Its signatures are all valid.")
        verify_path(cut, key)
        try:
            verify_path(cut, key, state=state)
        except VerificationError as error:
            say(f"   With the auditor's state file: {error}.")
        else:
            raise AssertionError("a cut log was accepted")
