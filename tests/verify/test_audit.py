"""An audit of a log that is many chunks long, from a source that may lie."""

import pytest

from ledger import VerificationError
from ledger.records.body import pack_body
from ledger.records.kinds.reasoning import Evidence
from ledger.verify.audit import chunks as contents
from ledger.verify.audit import view as audited
from tests.forge import Forge, shrink_groups


@pytest.fixture
def forge(monkeypatch):
    """Fifty chunks, of two records each."""
    shrink_groups(monkeypatch, chunk=2)
    forge = Forge()
    for number in range(1, 99):
        forge.add(Evidence(v=1, run="r", name=f"e{number}", agent="a"), "text")
    forge.sign()
    return forge


def test_a_changed_body_far_behind_the_rules_is_named(forge):
    forge.view.bodies[1] = pack_body("other")
    with pytest.raises(VerificationError, match=r"'e1'.* does not match its commitment"):
        forge.audit()


def test_the_first_of_two_faults_is_named(forge):
    forge.view.bodies[90] = pack_body("other")
    forge.add(Evidence(v=1, run="r", name="e1", agent="a"), "the name is taken")
    with pytest.raises(VerificationError, match=r"'e90'.* does not match its commitment"):
        forge.audit()


def test_a_false_node_above_the_chunks_is_named(forge):
    forge.nodes = lambda level, start, stop: bytes(32 * (stop - start)) if level == 3 else None
    with pytest.raises(VerificationError, match="node 0 of level 3 does not match"):
        forge.audit()


def test_a_record_that_changes_after_the_audit_is_not_returned(forge, monkeypatch):
    monkeypatch.setattr(audited, "_RECENT", 4)
    verified = forge.audit()
    leaves = forge.leaves(0, 100)
    leaves[50] = leaves[50].replace(b'"agent":"a"', b'"agent":"b"')
    forge.leaves = lambda start, stop: leaves[start:stop]
    with pytest.raises(VerificationError, match="records 50 to 51 has changed since it was verified"):
        verified.get("e50", run="r")


def test_a_body_above_the_limit_fails_although_it_is_committed_to(forge, monkeypatch):
    monkeypatch.setattr(contents, "MAX_STORED_BODY_BYTES", 10)
    with pytest.raises(VerificationError, match=r"'e1'.* its body"):
        forge.audit()
