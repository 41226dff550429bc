"""What a monitor's word covers: one run, and no exemption that something outside the proof could void."""

import pytest
from msgspec.structs import replace

from ledger import VerificationError, verify_proof
from ledger.lineage.caveats import Code
from ledger.verify.proof_file import Subject
from tests.monitor.helpers import anchor, complete


def test_a_complete_proof_does_not_vouch_for_the_runs_that_it_cites(ledger, monitor):
    cited = ledger.run("cited").agent("a").evidence("x", name="e")
    ledger.run("r").agent("a").decide("Go", evidence=[cited])
    proved = complete(ledger, monitor, run="r", other_runs=True)
    for run in ("r", "cited"):
        codes = {each.code for each in proved.records(run=run).warnings}
        assert (Code.MISSING_DEPENDANTS in codes) == (run == "cited")


def test_the_proof_of_a_notice_cannot_be_complete(ledger, monitor):
    notice = ledger.quarantine(ledger.run("r").agent("a").evidence("x"), reason="Wrong")
    anchor(ledger, monitor)
    forged = replace(ledger.prove(run="r"), subject=Subject("record", "", notice.name, bytes.fromhex(notice.id)))
    with pytest.raises(VerificationError, match="only the proof of a run, or of a record in one"):
        verify_proof(forged, ledger.verifier_key, monitor=monitor.key)


@pytest.mark.parametrize("subject", ["a part of the run", "a run that rests on it"])
def test_a_void_declaration_is_not_among_the_records(ledger, monitor, subject):
    notes = ledger.run("notes")
    thought, other = (notes.agent(None).propose(text) for text in ("An idle thought", "Another"))
    ledger.declare_informational(notes, reason="Nothing rests on it")
    notes.agent("a").decide("Act", derived_from=[other])
    ledger.run("resting").agent("a").propose("Hm", derived_from=[thought] if "rests" in subject else [])
    proved = complete(ledger, monitor, ledger.run("resting") if "rests" in subject else thought)
    assert not list(proved.records(kind="informational"))
    assert proved.attribution(record=thought).directive.startswith("HALT")


@pytest.mark.parametrize(
    ("author", "is_quarantined", "directive"), [("a", False, "PROCEED"), (None, False, "WAIT"), (None, True, "HALT")]
)
def test_only_a_run_that_needs_its_exemption_waits_for_an_audit(ledger, monitor, author, is_quarantined, directive):
    thought = ledger.run("notes").agent(author).propose("An idle thought")
    ledger.declare_informational("notes", reason="No decision rests on it")
    ledger.run("resting").agent("a").propose("Hm", derived_from=[thought])
    if is_quarantined:
        ledger.quarantine(thought, reason="Wrong")
    manifest = complete(ledger, monitor, run="notes").attribution("notes")
    assert manifest.directive.startswith(directive)
    assert any("would void its exemption" in each for each in manifest.warnings)
    assert not any("has made this void" in each for each in manifest.warnings)
