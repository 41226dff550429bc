"""From `ledger backup` to a ledger that is written and audited again, by the steps that the manual gives."""

import shutil
from pathlib import Path

import pytest

from ledger import Ledger, RollbackError, StorageError, VerificationError, make_report, verify_path, verify_proof
from ledger.engine.retention import destroy
from ledger.server.witness import WitnessServer
from tests.anchors.helpers import note, said
from tests.support import record_loan


@pytest.fixture
def address(tmp_path):
    return str(tmp_path / "audit")


def restore(backup, address):
    shutil.rmtree(address)
    shutil.copytree(backup, address)


def test_a_current_backup_goes_on_with_its_keys_anchors_and_erasures(ledger, address, tmp_path, cli):
    first_key, loan = ledger.verifier_key, record_loan(ledger)
    note(ledger, "private", run="erased")
    ledger.compress()
    ledger.erase(run="erased", reason="asked")
    ledger.rotate_key()
    with WitnessServer(tmp_path / "w", ledger.verifier_key, name="w") as witness:
        assert ledger.anchor(witness.policy).complete
        trust = {"policy": witness.policy, "state": tmp_path / "state"}
        dated = ledger.verify(**trust).existed_by(loan.decision)
        assert cli("backup", address, "-o", tmp_path / "monday").code == 0
        ledger.close()
        restore(tmp_path / "monday", address)

        with Ledger.open(address) as restored:
            assert verify_proof(restored.prove(loan.decision), first_key, **trust).existed_by(loan.decision) == dated
            note(restored, "tuesday")
            restored.export(tmp_path / "export", anchor=witness.policy)
    verified = verify_path(tmp_path / "export", **trust)
    assert verified.get("score", run="loan").content == "Credit score 612"
    assert verified.get("private", run="erased").body == "erased"
    assert not said(verified.not_shown, "What the log lost")


@pytest.mark.parametrize("into", ["a folder", "PostgreSQL"])
def test_an_old_backup_goes_on_only_in_the_open(ledger, address, tmp_path, cli, request, monkeypatch, into):
    key, loan, kept = ledger.verifier_key, record_loan(ledger), ledger.checkpoint
    assert cli("backup", address, "-o", tmp_path / "monday").code == 0
    lost = note(ledger, "lost").receipt
    ledger.close()
    restore(tmp_path / "monday", address)

    assert cli("rotate", address).code == 3
    assert cli("recover", address).code == 1
    assert cli("recover", address, "--yes").code == 0
    if into == "PostgreSQL":
        database = request.getfixturevalue("postgres").new_address()
        assert cli("move", address, database).code == 0
        monkeypatch.setenv("LEDGER_KEYS", f"{address}.keys")
        address = database
    with Ledger.open(address) as restored:
        note(restored, "tuesday")
        assert restored.get(loan.decision).content == "Decline"
        restored.export(tmp_path / "export")
        new_key = restored.verifier_key
    verified = verify_path(tmp_path / "export", key, since=kept)
    assert verified.summary == "verified; the log LOST records in a restore"
    page = make_report(verified).html.decode()
    assert 'class="verdict warn"' in page
    assert f"New key <code>{new_key}<" in page
    with pytest.raises(VerificationError, match="a restore gave up"):
        verify_path(tmp_path / "export", key, since=bytes(lost))


def test_a_backup_that_is_opened_beside_its_ledger_does_not_fork_it(ledger, tmp_path):
    note(ledger, "first")
    ledger.backup(tmp_path / "drill")
    with Ledger.open(tmp_path / "drill", keys=ledger._engine.keys_place) as drill:
        note(ledger, "in the ledger")
        with pytest.raises(RollbackError):
            note(drill, "in the copy")
    note(ledger, "goes on")


def test_a_backup_holds_no_text_that_a_killed_erasure_left(ledger, tmp_path, monkeypatch):
    def fail(*_):
        raise StorageError("the power went")

    note(ledger, "private")
    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(destroy, "destroy", fail)
        ledger.erase(run="run", reason="asked")
    ledger.backup(tmp_path / "copy")
    files = [file for file in Path(tmp_path / "copy").rglob("*") if file.is_file()]
    assert not [file for file in files if b"text of private" in file.read_bytes()]
