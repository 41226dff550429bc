"""Proof files and receipts that the operator put together to claim more than the log bears out."""

import pytest
from msgspec.structs import replace

from ledger import InputError, VerificationError, verify_proof
from ledger.limits import MAX_KEY_FILE_BYTES
from ledger.recording.receipt import Receipt
from ledger.records.kinds.base import UNSET_HASH, Link
from ledger.records.kinds.reasoning import Decision, Edit, Evidence, Step
from ledger.records.kinds.review import Quarantine
from ledger.tlog.merkle import memory_reader
from ledger.verify import proof as verifier
from ledger.verify import proof_file
from tests.forge import Forge, link

BY_A = {"v": 1, "run": "r", "agent": "a"}
ABSENT = Link("derived_from", "q", "absent", bytes(32))


@pytest.fixture
def forge():
    forge = Forge()
    forge.empty = forge.checkpoint
    forge.step = forge.add(Step(name="s", **BY_A), "step")
    forge.sign()
    return forge


def verify_history(forge, subject):
    forge.sign()
    forge.seal("r", derive=False)
    return verify_proof(forge.proof(subject, "history"), forge.key)


def receipt_of(forge):
    return Receipt.of(forge.step, forge.checkpoint, memory_reader(forge.hashes))


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"run": "q"}, "stay in its own run"), ({"name": "s"}, "already used"), ({"step": "t"}, "step does not match")],
)
def test_a_history_obeys_the_rules(forge, change, cause):
    forge.add(Edit("refine", "s", name="edit", links=(link("revises", forge.step),), **BY_A), "edit", **change)
    with pytest.raises(VerificationError, match=cause):
        verify_history(forge, forge.step)


def test_in_a_history_only_revisions_may_lack_what_they_derive_from(forge):
    forge.add(Evidence(name="e", links=(ABSENT,), **BY_A), "text")
    with pytest.raises(VerificationError, match=r"'e'.* links to 'absent'"):
        verify_history(forge, forge.step)


def test_a_decision_has_no_history(forge):
    with pytest.raises(VerificationError, match="needs a step"):
        verify_history(forge, forge.add(Decision(UNSET_HASH, name="d", **BY_A), "decided"))


def test_a_notice_in_a_history_needs_all_that_its_record_rests_on(forge):
    other = forge.add(Step(name="t", links=(ABSENT,), **{**BY_A, "run": "p"}), "step")
    forge.add(Quarantine("p", v=1, name=Quarantine.prefix("p") + "1", links=(link("faulty", other),)), "why")
    forge.sign()
    forge.seal("r")
    with pytest.raises(VerificationError, match="the proof is incomplete or breaks a rule: it links to 'absent'"):
        verify_proof(forge.proof(forge.step, "history", sealed={"steps": proof_file.Membership([0], [])}), forge.key)


def test_the_notices_are_no_run():
    forge = Forge()
    with pytest.raises(VerificationError, match="must name the run's last record"):
        verify_proof(forge.proof(forge.register("a")), forge.key)


@pytest.mark.parametrize(
    ("index", "change", "cause"),
    [(0, {"body": "unsigned text"}, "a body that it cannot have"), (1, {"body_base64": b"other"}, "two bodies")],
)
def test_no_text_comes_along_unchecked(forge, index, change, cause):
    proof = forge.proof(forge.step)
    proof.records[index] = replace(proof.records[index], **change)
    with pytest.raises(VerificationError, match=cause):
        verify_proof(proof, forge.key)


def test_a_later_format_is_named_although_it_has_the_same_fields(forge):
    with pytest.raises(VerificationError, match="format is 'lineage-ledger/proof/2'"):
        verify_proof(replace(forge.proof(forge.step), format="lineage-ledger/proof/2"), forge.key)


def test_every_log_extends_the_empty_one(forge):
    verified = verify_proof(forge.proof(forge.step), forge.key, since=forge.empty)
    assert any("extends your earlier checkpoint" in claim for claim in verified.shown)


def test_a_receipt_needs_its_record(forge):
    with pytest.raises(VerificationError, match="does not carry its record"):
        verify_proof(bytes(replace(receipt_of(forge).proof, extra=None)), forge.key)


def test_a_receipt_from_a_shorter_log_than_the_auditor_saw(forge):
    receipt = receipt_of(forge)
    forge.seal("r")
    with pytest.raises(VerificationError, match="shrank"):
        verify_proof(receipt, forge.key, since=forge.checkpoint)


@pytest.mark.parametrize(
    ("module", "limit", "cause"),
    [
        (verifier, "MAX_STORED_BODY_BYTES", "a body that it cannot have"),
        (proof_file, "MAX_PROOF_RECORDS", "more than the limit of 2 records"),
    ],
)
def test_a_proof_past_a_limit_is_refused(forge, monkeypatch, module, limit, cause):
    raw = bytes(forge.proof(forge.step))
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(VerificationError, match=cause):
        verify_proof(raw, forge.key)


def test_a_receipt_past_the_limit_is_refused(forge):
    with pytest.raises(VerificationError, match="receipt is larger than the limit"):
        verify_proof(bytes(receipt_of(forge)) + bytes(MAX_KEY_FILE_BYTES), forge.key)


@pytest.mark.parametrize("limit", ["MAX_PROOF_BYTES", "MAX_PROOF_RECORDS"])
def test_no_proof_is_written_that_would_be_refused_for_its_size(forge, monkeypatch, limit):
    monkeypatch.setattr(proof_file, limit, 2)
    with pytest.raises(InputError, match="too large to verify"):
        bytes(forge.proof(forge.step))
