"""Refusals that a later check could also make, under a cause that would mislead."""

import pytest
from msgspec.structs import replace

from ledger import InputError, Ledger, VerificationError, verify_path, verify_proof
from ledger.limits import MAX_KEY_FILE_BYTES
from ledger.records.kinds.reasoning import Evidence, Step
from tests.forge import Forge, link
from tests.support import record_loan


def test_a_proof_of_a_newer_format_with_the_same_fields(ledger):
    newer = replace(ledger.prove(record_loan(ledger).decision), format="lineage-ledger/proof/99")
    with pytest.raises(VerificationError, match="this version of lineage-ledger reads"):
        verify_proof(bytes(newer), ledger.verifier_key)


def test_only_a_history_may_lack_what_a_step_derives_from():
    forge = Forge()
    basis = forge.add(Evidence(v=1, run="other", name="e", agent="a"), "x")
    step = forge.add(Step(v=1, run="r", name="s", agent="a", links=(link("derived_from", basis),)), "y")
    forge.sign()
    with pytest.raises(VerificationError, match="breaks a rule, or the proof is incomplete"):
        verify_proof(forge.proof(step, "record", without=[basis]), forge.key)


def test_a_file_of_an_export_that_is_too_long_is_not_read(ledger, tmp_path):
    ledger.export(tmp_path / "export")
    (tmp_path / "export/checkpoint").write_bytes(bytes(MAX_KEY_FILE_BYTES + 1))
    with pytest.raises(VerificationError, match="it can have at most"):
        verify_path(tmp_path / "export", ledger.verifier_key)


def test_other_files_are_passed_over_only_by_an_audit_that_resumes(ledger, tmp_path, monkeypatch):
    out, key = tmp_path / "export", ledger.verifier_key
    record_loan(ledger)
    ledger.export(out)
    verify_path(out, key, cache=tmp_path / "own")
    with Ledger.create(tmp_path / "other") as other:
        record_loan(other)
        other.verify(other.verifier_key, cache=tmp_path / "foreign")
    monkeypatch.setattr("ledger.verify.export.read.MAX_OTHER_FILES", 0)
    assert verify_path(out, key, cache=tmp_path / "own").checked == 0
    with pytest.raises(VerificationError, match="foreign files"):
        verify_path(out, key, cache=tmp_path / "foreign")


def test_a_run_whose_name_has_a_control_character():
    forge = Forge()
    forge.add(Evidence(v=1, run="r\x1b[2J", name="e", agent="a"), "x")
    forge.sign()
    with pytest.raises(VerificationError, match="run's name"):
        forge.audit()


def test_an_earlier_checkpoint_without_its_signature(ledger):
    unsigned = ledger.verify(ledger.verifier_key).checkpoint
    with pytest.raises(InputError, match="must come with its signature"):
        ledger.verify(ledger.verifier_key, since=unsigned)
