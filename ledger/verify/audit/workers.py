"""Runs `check_chunks` on all cores, or in this process if the workers cannot start.

The workers are fresh interpreters: forking a threaded host is unsafe, and multiprocessing's other methods would run
the host's main module again.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Generator
from contextlib import ExitStack, suppress

import msgspec

from ledger.errors import LedgerError, StorageError, VerificationError
from ledger.limits import MiB
from ledger.verify.audit.chunks import Checked, IndexRange, check_chunks
from ledger.verify.audit.source import LogSource

_CHUNKS_FOR_A_WORKER = 2  # with fewer, starting it costs more than it saves
_LENGTH_BYTES = 4  # before each reply
_PIPE_BYTES = MiB  # room for a few replies, and the most that Linux gives any user
_READY = b"ready"  # a worker's first words, before it has touched the log
_START_SECONDS = 10.0
_STOPPED_FROM_OUTSIDE = [each for each in signal.Signals if each.name in ("SIGKILL", "SIGTERM")]


class _Reply(msgspec.Struct, array_like=True):
    checked: Checked | None
    error: str = ""
    could_not_run: bool = False


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def checked_chunks(source: LogSource, span: IndexRange, cores: int | None) -> Generator[Checked, None, None]:
    """Yield each chunk's result in order."""
    chunks = len(span.chunks)
    count = min(cores or usable_cores(), chunks // _CHUNKS_FOR_A_WORKER)
    with ExitStack() as stack:
        if count > 1 and (workers := _start(count, stack)):
            for number, worker in enumerate(workers):
                assert worker.stdin is not None
                with suppress(BrokenPipeError), worker.stdin:  # `_receive` says why it died
                    worker.stdin.write(pickle.dumps((source, span, number, count)))
            for chunk in range(chunks):
                yield _receive(workers[chunk % count])
            return
    yield from check_chunks(source, span)


def _start(count: int, stack: ExitStack) -> "list[subprocess.Popen[bytes]]":
    """Return workers that end with `stack`, or none unless all say that they are ready.

    In a host such as uWSGI, `sys.executable` is not Python. In a frozen program it would start that program again.
    """
    if not sys.executable or getattr(sys, "frozen", False):
        return []
    command = [sys.executable, "-P", "-m", __name__]  # -P keeps the current folder, maybe the evidence, off the path
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    workers = []
    for _ in range(count):
        try:
            worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        except OSError:
            return []
        workers.append(stack.enter_context(worker))
        stack.callback(worker.kill)
    return workers if all(map(_is_ready, workers)) else []


def _is_ready(worker: "subprocess.Popen[bytes]") -> bool:
    assert worker.stdout is not None
    pipe, heard = worker.stdout.fileno(), []
    with suppress(ImportError, AttributeError, OSError):  # only Linux can enlarge a pipe
        import fcntl

        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    # Windows cannot wait for a pipe with a time limit, but it can for a thread.
    listener = threading.Thread(target=lambda: heard.append(os.read(pipe, _PIPE_BYTES)), daemon=True)
    listener.start()
    listener.join(_START_SECONDS)
    return heard == [_READY]


def _receive(worker: "subprocess.Popen[bytes]") -> Checked:
    assert worker.stdout is not None
    length = int.from_bytes(worker.stdout.read(_LENGTH_BYTES))
    packed = worker.stdout.read(length)
    if not length or len(packed) < length:
        status = worker.wait()
        if -status in _STOPPED_FROM_OUTSIDE:
            raise StorageError(f"a process that read the log was stopped by {signal.Signals(-status).name}")
        raise VerificationError(f"a process that read the log died with status {status}: it may be damaged")
    reply = msgspec.msgpack.decode(packed, type=_Reply)
    if reply.checked is None:
        raise (StorageError if reply.could_not_run else VerificationError)(reply.error)
    return reply.checked


def _send(reply: _Reply) -> None:
    packed = msgspec.msgpack.encode(reply)
    with open(sys.stdout.fileno(), "wb", closefd=False) as pipe:  # PYTHONUNBUFFERED would let a signal cut a write
        pipe.writelines((len(packed).to_bytes(_LENGTH_BYTES), packed))


def _work() -> None:
    try:
        os.write(sys.stdout.fileno(), _READY)
        for checked in check_chunks(*pickle.load(sys.stdin.buffer)):
            _send(_Reply(checked))
    except LedgerError as error:
        _send(_Reply(None, str(error), isinstance(error, StorageError)))
    except (KeyboardInterrupt, BrokenPipeError):  # the audit has ended without this worker
        pass
    except (MemoryError, OSError) as error:
        _send(_Reply(None, f"a process that read the log could not go on: {error!r}", could_not_run=True))


if __name__ == "__main__":
    _work()
