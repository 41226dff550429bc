import shutil
from types import SimpleNamespace

import pytest

from ledger import InputError, Ledger, RollbackError, StorageError, VerificationError, verify_proof
from ledger.engine.keys.rollback import RollbackGuard
from ledger.server.witness import WitnessServer, hash_of
from tests.anchors.helpers import copy_closed, note, said

pytestmark = pytest.mark.folder


@pytest.fixture
def restored(address, tmp_path):
    """A ledger that was put back from a copy, and has lost its last record."""
    with Ledger.create(address) as ledger:
        note(ledger, "kept")
        known = SimpleNamespace(key=ledger.verifier_key, kept=ledger.checkpoint, size=ledger.size)
    copy_closed(address, tmp_path / "old")
    with Ledger.open(address) as ledger:
        note(ledger, "lost")
        known.lost, known.lost_size = ledger.checkpoint, ledger.size
    copy_closed(address, tmp_path / "newest")
    copy_closed(tmp_path / "old", address)
    return known


def test_without_yes_nothing_changes(restored, address, tmp_path, cli):
    done = cli("recover", address, "--json")
    assert (done.code, done.json) == (1, {"size": restored.size, "lost_size": restored.lost_size, "rotated": None})
    with pytest.raises(RollbackError, match="ledger recover"):
        Ledger.open(address)
    copy_closed(tmp_path / "newest", address)
    done = cli("recover", address, "--yes")
    assert (done.code, done.out[:18]) == (0, "Nothing to recover")
    with Ledger.open(address) as ledger:
        assert ledger.checkpoint == restored.lost


def test_the_loss_is_there_for_every_auditor_to_see(restored, address, cli):
    assert "Repeat every erasure" in cli("recover", address, "--yes").out
    with Ledger.open(address) as ledger:
        record = note(ledger, "new")
        assert ledger.verifier_key != restored.key
        for key in (restored.key, ledger.verifier_key):
            for verified in (ledger.verify(key, since=restored.kept), verify_proof(ledger.prove(record), key)):
                assert said(verified.not_shown, "What the log lost", f"{restored.lost_size} records")
            with pytest.raises(VerificationError, match="a restore gave up"):
                ledger.verify(key, since=restored.lost)
        with pytest.raises(VerificationError, match="no trusted key"):
            proof = ledger.prove(record)
            proof.annex = None
            verify_proof(proof, restored.key)


def test_a_crash_before_the_guard_is_reset(restored, address, monkeypatch):
    def fail(*_):
        raise StorageError("the power went")

    with monkeypatch.context() as patch, pytest.raises(StorageError, match="power"):
        patch.setattr(RollbackGuard, "reset", fail)
        Ledger.recover(address)
    with pytest.raises(RollbackError):
        Ledger.open(address)
    assert Ledger.recover(address).rotated is None
    with Ledger.open(address) as ledger:
        assert len(ledger.verifier_keys) == 2


def test_a_second_restore_never_brings_a_lost_key_back(restored, address, tmp_path):
    first = Ledger.recover(address).rotated
    copy_closed(tmp_path / "old", address)
    assert Ledger.recover(address, secret=first.secret).rotated.key != first.key


def test_on_a_new_host_the_witness_tells_what_was_lost(restored, address, tmp_path):
    for guard in tmp_path.glob("audit.keys/*.guard"):
        guard.unlink()
    with WitnessServer(tmp_path / "w", restored.key, name="w") as witness, Ledger.open(address) as ledger:
        witness.witness.add_checkpoint(b"old 0\n\n" + restored.lost.encode())
        assert ledger.anchor(witness.policy).conflict
        memory = tmp_path / "w/logs" / hash_of(ledger.origin)
    assert Ledger.recover(address).lost_size == 0
    for wrong, message in [(restored.kept, "no loss"), ("x" + restored.lost, "another log"), (b"x", "cannot be read")]:
        with pytest.raises(InputError, match=message):
            Ledger.recover(address, lost=wrong)
    key = Ledger.recover(address, lost=memory).rotated.key
    with WitnessServer(tmp_path / "w", key) as witness, Ledger.open(address) as ledger:
        assert ledger.anchor(witness.policy).conflict
        shutil.move(memory, tmp_path / "evidence")
        assert ledger.anchor(witness.policy).complete
        assert said(ledger.verify(policy=witness.policy).not_shown, "What the log lost")
