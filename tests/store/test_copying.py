import shutil
import threading
from pathlib import Path

import pytest

from ledger import ConflictError, InputError, Ledger, RollbackError, VerificationError, verify_path, verify_proof
from ledger.engine import backup as copying
from ledger.engine.copies import list_copies
from ledger.store.local import packs
from tests.support import record_loan


@pytest.fixture(params=["to a folder", "to PostgreSQL"])
def elsewhere(request, tmp_path):
    if request.param == "to a folder":
        return str(tmp_path / "elsewhere")
    return request.getfixturevalue("postgres").new_address()


def contents(source):
    return [(record.id, record.body, record.content) for record in source.records()]


def test_a_backup_beside_a_writer_is_a_prefix_of_the_log(ledger, elsewhere, monkeypatch):
    monkeypatch.setattr(packs, "PACK_BYTES", 500_000)
    monkeypatch.setattr("ledger.store.local.lmdb._READ_BETWEEN_REMAPS", 100)  # which must not end the backup's read
    record_loan(ledger)
    agent, busy, stop = ledger.run("busy").agent("a"), threading.Event(), threading.Event()

    def write():
        for number in range(2_000):
            agent.evidence("x" * (300_000 if number % 20 == 0 else 10))
            if number == 70:
                busy.set()
            if stop.is_set():
                break

    writer = threading.Thread(target=write)
    writer.start()
    busy.wait()
    try:
        copied = ledger.backup(elsewhere)
    finally:
        stop.set()
        writer.join()
    verified = verify_path(elsewhere, ledger.verifier_key)
    assert verified.count == copied.records > 140
    assert contents(verified) == contents(ledger)[: copied.records]
    assert [(copy.kind, copy.place) for copy in list_copies(ledger._engine)] == [("backup", copied.place)]


def test_a_current_backup_takes_over_and_an_old_one_trips_the_guard(ledger, elsewhere, tmp_path):
    ledger.backup(tmp_path / "empty")
    record_loan(ledger)
    ledger.backup(elsewhere)
    with pytest.raises(RollbackError):
        Ledger.open(tmp_path / "empty", keys=ledger._engine.keys_place)
    with Ledger.open(elsewhere, keys=ledger._engine.keys_place) as restored:
        record_loan(restored, "later")
        assert restored.verify(ledger.verifier_key, since=ledger.checkpoint.encode()).runs() == ["loan", "later"]


def test_a_move_keeps_proofs_and_stops_the_old_writers(ledger, address, elsewhere, tmp_path, cli):
    loan = record_loan(ledger)
    proof, checkpoint, before = bytes(ledger.prove(loan.decision)), ledger.checkpoint, contents(ledger)
    assert cli("move", address, elsewhere, "--json").json["records"] == len(before)
    with pytest.raises(ConflictError, match="moved"):
        ledger.run("late").agent("a").evidence("would fork the log")
    assert "moved already" in cli("move", address, tmp_path / "second").err
    with Ledger.open(elsewhere, keys=ledger._engine.keys_place) as moved:
        assert (moved.checkpoint, contents(moved)) == (checkpoint, before)
        assert bytes(moved.prove(loan.decision)) == proof
        later = record_loan(moved, "later")
        verify_proof(
            moved.prove(later.decision, since=checkpoint.encode()), ledger.verifier_key, since=checkpoint.encode()
        )
    with pytest.raises(ConflictError, match="moved"):
        Ledger.open(address)
    assert contents(verify_path(address, ledger.verifier_key)) == before


@pytest.mark.parametrize("step", ["pieces", "AnnexedSource", "_finish"])
def test_an_interrupted_move_is_finished_by_running_it_again(ledger, address, elsewhere, monkeypatch, step):
    record_loan(ledger)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(copying, step, lambda *_: 1 / 0)
        Ledger.move(address, elsewhere)
    with pytest.raises(InputError, match="did not finish"):
        Ledger.open(elsewhere, readonly=True)
    if step != "_finish":
        record_loan(ledger, "meanwhile")
    Ledger.move(address, elsewhere)
    assert contents(verify_path(elsewhere, ledger.verifier_key)) == contents(ledger)


def test_a_copy_overwrites_nothing(ledger, address, tmp_path, cli):
    record_loan(ledger)
    assert cli("backup", address, "-o", tmp_path / "copy").code == 0
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers" / "thesis.txt").write_text("mine")
    for place, cause in ((tmp_path / "copy", "already"), (address, "already"), (tmp_path / "papers", "not empty")):
        for command in (("backup", address, "-o", place), ("move", address, place)):
            done = cli(*command)
            assert (done.code, cause in done.err) == (2, True)
    record_loan(ledger, "still open")


@pytest.mark.folder
def test_a_damaged_ledger_gives_no_backup_that_looks_good(ledger, address, tmp_path):
    record_loan(ledger)
    ledger.backup(tmp_path / "good")
    (pack,) = Path(address).glob("bodies/*.pack")
    pack.write_bytes(pack.read_bytes().replace(b"612", b"412"))
    with pytest.raises(VerificationError, match="'score'"):
        ledger.backup(tmp_path / "bad")
    with pytest.raises(InputError, match="did not finish"):
        Ledger.open(tmp_path / "bad", readonly=True)
    ledger.close()
    shutil.rmtree(address)
    Ledger.move(tmp_path / "good", address, keys=ledger._engine.keys_place)
    with Ledger.open(address) as restored:
        assert restored.get("score", run="loan").content == "Credit score 612"


@pytest.mark.folder
def test_a_restored_ledger_still_names_the_copies_made_since(ledger, address, tmp_path):
    record_loan(ledger)
    ledger.backup(tmp_path / "monday")
    ledger.export(tmp_path / "export")
    ledger.backup(tmp_path / "tuesday")
    ledger.close()
    shutil.rmtree(address)
    shutil.copytree(tmp_path / "monday", address)
    for readonly in (True, False):
        with Ledger.open(address, readonly=readonly) as restored:
            copies = restored.erase(run="loan", reason="Request", dry_run=readonly).copies
        assert [copy.place for copy in copies] == [str(tmp_path / name) for name in ("monday", "export", "tuesday")]


def test_a_read_only_ledger_is_not_backed_up_and_makes_no_target(ledger, address, tmp_path):
    with Ledger.open(address, readonly=True) as reader, pytest.raises(InputError, match="read-only"):
        reader.backup(tmp_path / "copy")
    assert not (tmp_path / "copy").exists()
