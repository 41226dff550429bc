"""A worker that cannot start says nothing about the log."""

import sys
from unittest import mock

import pytest

from ledger import Ledger, StorageError, VerificationError
from ledger.verify.audit import workers
from ledger.verify.audit.chunks import CHUNK, IndexRange
from ledger.verify.export.read import ExportSource
from tests.export.helpers import fill

SIZE = 3 * CHUNK + 1  # the least for two cores


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LEDGER_STATE", str(folder / "state"))
        with Ledger.create(folder / "ledger", origin="example.com/test") as ledger:
            fill(ledger, "bulk", SIZE)
            ledger.export(folder / "export")
            return ExportSource(folder / "export"), IndexRange("example.com/test", 0, ledger.size, [])


@pytest.fixture
def ready(monkeypatch):
    """The audit begins only once its workers are ready."""

    def start(*arguments, real=workers._start):
        started = real(*arguments)
        for worker in started:
            worker.listener.join()
        return started

    monkeypatch.setattr(workers, "_start", start)


def test_where_pipes_cannot_be_polled_the_workers_do_all_the_work(source, ready, monkeypatch):
    alone = list(workers.checked_chunks(*source, cores=1))
    monkeypatch.setattr(workers, "_CAN_POLL", False)
    with mock.patch.object(workers, "check_chunk", side_effect=AssertionError):
        assert list(workers.checked_chunks(*source, cores=2)) == alone


def test_the_audit_checks_later_chunks_while_it_waits(source, ready, monkeypatch):
    alone = list(workers.checked_chunks(*source, cores=1))
    monkeypatch.setattr(workers._Worker, "is_busy", lambda _: True)
    with mock.patch.object(workers, "check_chunk", wraps=workers.check_chunk) as here:
        assert list(workers.checked_chunks(*source, cores=2)) == alone
    assert [call.args[2] for call in here.call_args_list] == [2, 3]


def test_a_fault_that_is_found_early_is_raised_in_its_turn(source, ready, monkeypatch):
    monkeypatch.setattr(workers._Worker, "is_busy", lambda _: True)
    monkeypatch.setattr(workers, "check_chunk", mock.Mock(side_effect=VerificationError("later")))
    chunks = workers.checked_chunks(*source, cores=2)
    assert len(next(chunks).leaves) == len(next(chunks).leaves) == CHUNK
    with pytest.raises(VerificationError, match="later"):
        next(chunks)


def test_a_workers_fault_is_raised(source, ready, monkeypatch):
    monkeypatch.setattr(workers, "_CAN_POLL", False)
    with pytest.raises(VerificationError, match="signature"):
        list(workers.checked_chunks(source[0], IndexRange("another origin", 0, SIZE, []), cores=2))


@pytest.mark.parametrize("script", ["exit 2", "exit 0", "echo usage: host", "exec sleep 60", None])
def test_the_audit_goes_on_alone_if_the_executable_is_not_python(source, tmp_path, monkeypatch, script):
    if script:
        (tmp_path / "host").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "host").chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "host"))
    assert list(workers.checked_chunks(*source, cores=2)) == list(workers.checked_chunks(*source, cores=1))
    with pytest.raises(VerificationError, match="signature"):
        list(workers.checked_chunks(source[0], IndexRange("another origin", 0, SIZE, []), cores=2))


@pytest.mark.parametrize(("name", "value"), [("frozen", True), ("executable", None)])
def test_a_program_with_no_interpreter_of_its_own_starts_nothing(source, monkeypatch, name, value):
    monkeypatch.setattr(sys, name, value, raising=False)
    with mock.patch("subprocess.Popen", side_effect=AssertionError):
        assert sum(len(each.leaves) for each in workers.checked_chunks(*source, cores=2)) == source[1].stop


class TooLarge:
    def __reduce__(self):
        return bytearray, (sys.maxsize // 2,)


def test_a_worker_without_memory_decides_nothing(ready, monkeypatch):
    monkeypatch.setattr(workers, "_CAN_POLL", False)
    with pytest.raises(StorageError, match="MemoryError"):
        list(workers.checked_chunks(TooLarge(), IndexRange("example.com/test", 0, SIZE, []), cores=2))
