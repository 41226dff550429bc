"""The auditor's memory of the log: a state file, or a receipt that an agent kept."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import pytest

from ledger import Ledger, StorageError, VerificationError, verify_proof
from ledger.verified.state import State
from tests.anchors.helpers import note, said, twin


@pytest.mark.parametrize(("own_records", "message"), [(0, "shrank"), (1, "forked"), (3, "forked")])
@pytest.mark.folder
def test_a_shorter_or_forked_export_is_refused(address, tmp_path, cli, own_records, message):
    with Ledger.create(address) as ledger:
        key = ledger.verifier_key
        note(ledger, "common")
    state = tmp_path / "state"

    def verify(log, name):
        log.export(tmp_path / name)
        return cli("verify", tmp_path / name, "--key", key, "--state", state, "--json")

    with twin(tmp_path, address) as fork, Ledger.open(address) as ledger:
        assert said(verify(ledger, "true").json["not_shown"], "state file is new")
        dropped = note(ledger, "dropped")
        assert said(verify(ledger, "true").json["shown"], "extends your earlier checkpoint")
        for number in range(own_records):
            note(fork, f"other-{number}")
        refused = verify(fork, "false")
        assert (refused.code, state.read_text()) == (1, ledger.checkpoint)
        assert message in refused.json["error"]
        dropped.receipt.save(tmp_path / "receipt")
        codes = [
            cli("verify", tmp_path / x, "--key", key, "--since", tmp_path / "receipt").code for x in ("true", "false")
        ]
        assert codes == [0, 1]


def test_a_proof_must_link_to_the_state(ledger, tmp_path):
    state, key = tmp_path / "state", ledger.verifier_key
    state.touch()
    verify_proof(ledger.prove(note(ledger, "first")), key, state=state)
    second = note(ledger, "second")
    with pytest.raises(VerificationError, match="prove --since"):
        verify_proof(ledger.prove(second), key, state=state)
    verify_proof(ledger.prove(second, since=state), key, state=state)
    assert state.read_text() == ledger.checkpoint


def test_nothing_is_remembered_from_a_failure(ledger, tmp_path):
    forged = bytes(ledger.prove(note(ledger, "first"))).replace(b"text of", b"test of")
    with pytest.raises(VerificationError):
        verify_proof(forged, ledger.verifier_key, state=tmp_path / "state")
    assert not (tmp_path / "state").exists()


def test_a_state_that_cannot_be_used_is_kept(ledger, address, tmp_path, cli):
    state = tmp_path / "state"
    with Ledger.create(tmp_path / "other") as other:
        for content in (other.checkpoint, "my notes\n"):
            state.write_text(content)
            assert cli("verify", address, "--key", ledger.verifier_key, "--state", state).code == 1
            assert state.read_text() == content
    for place in (tmp_path, tmp_path / "no/folder"):
        assert cli("verify", address, "--key", ledger.verifier_key, "--state", place).code == 2


def test_of_two_verifications_at_once_only_one_moves_the_state(tmp_path):
    first, second = State(tmp_path / "state"), State(tmp_path / "state")
    first.advance(b"one side\n")
    with pytest.raises(StorageError, match="meanwhile"):
        second.advance(b"the other\n")


@pytest.mark.parametrize("sides", [1, 4])
def test_of_racing_verifications_all_that_pass_saw_one_log(tmp_path, sides):
    def passes(state, checkpoint):
        try:
            state.advance(checkpoint)
        except StorageError:
            return False
        return True

    path = tmp_path / "state"
    with ThreadPoolExecutor(4) as pool:
        for size in range(5):
            seen = [b"size %d, side %d\n" % (size, number % sides) for number in range(4)]
            passed = list(pool.map(passes, [State(path) for _ in seen], seen))
            assert passed == [checkpoint == path.read_bytes() for checkpoint in seen]
            assert any(passed)
    assert os.listdir(tmp_path) == ["state"]


def test_a_verification_that_stalls_before_its_rename_is_overtaken_and_fails(tmp_path, monkeypatch):
    """To the others it looks like one that crashed, so this also shows that a crash blocks nobody."""
    stalled, other, rename = State(tmp_path / "state"), State(tmp_path / "state"), os.replace

    def stall(draft, path):
        monkeypatch.setattr(os, "replace", rename)
        other.advance(b"the other side\n")
        rename(draft, path)

    monkeypatch.setattr(sys.modules[State.__module__], "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(os, "replace", stall)
    with pytest.raises(StorageError, match="could not write the state file"):
        stalled.advance(b"one side\n")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"the other side\n"]


def test_no_verification_passes_whose_state_cannot_be_written(ledger, tmp_path):
    record, trust = note(ledger, "first"), {"key": ledger.verifier_key, "state": tmp_path / "state"}
    proof, receipt = ledger.prove(record), record.receipt
    for verify in (ledger.verify, partial(verify_proof, proof), partial(verify_proof, receipt)):
        full = mock.patch("ledger.util.files.sync", side_effect=OSError("disk full"))
        with full, pytest.raises(StorageError, match=r"could not write the state file .* disk full"):
            verify(**trust)
