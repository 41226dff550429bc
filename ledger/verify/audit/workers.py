"""Runs `contents.check_chunks` on all cores.

The workers are fresh interpreters: forking a threaded host is unsafe, and multiprocessing's other methods would run
the host's main module again.
"""

import fcntl
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Generator
from contextlib import ExitStack, suppress

import msgspec

from ledger.errors import LedgerError, StorageError, VerificationError
from ledger.limits import MiB
from ledger.verify.audit.chunks import CHUNK, Checked, check_chunks
from ledger.verify.audit.source import LogSource

_CHUNKS_FOR_A_WORKER = 2  # with fewer, starting it costs more than it saves
_LENGTH_BYTES = 4  # before each reply
_PIPE_BYTES = MiB  # room for a few replies, and the most that Linux gives any user


class _Reply(msgspec.Struct, array_like=True):
    checked: Checked | None
    error: str = ""
    could_not_run: bool = False


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def checked_chunks(source: LogSource, origin: str, size: int, cores: int | None) -> Generator[Checked, None, None]:
    """Yield each chunk's result in order."""
    chunks = -(-size // CHUNK)
    count = min(cores or usable_cores(), chunks // _CHUNKS_FOR_A_WORKER)
    if count < 2:
        yield from check_chunks(source, origin, size, 0, 1)
        return
    with ExitStack() as stack:
        workers = []
        for number in range(count):
            # -P keeps the current folder, which may be the evidence, off the module path.
            command = [sys.executable, "-P", "-m", __name__]
            environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
            worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
            stack.enter_context(worker)
            stack.callback(worker.kill)
            assert worker.stdin is not None and worker.stdout is not None
            worker.stdin.write(pickle.dumps((source, origin, size, number, count)))
            worker.stdin.close()
            workers.append(worker)
            with suppress(AttributeError, OSError):
                fcntl.fcntl(worker.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        for chunk in range(chunks):
            yield _receive(workers[chunk % count])


def _receive(worker: "subprocess.Popen[bytes]") -> Checked:
    assert worker.stdout is not None
    length = int.from_bytes(worker.stdout.read(_LENGTH_BYTES))
    packed = worker.stdout.read(length)
    if not length or len(packed) < length:
        status = worker.wait()
        if -status in (signal.SIGKILL, signal.SIGTERM):  # from outside, as when memory runs out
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
        for checked in check_chunks(*pickle.load(sys.stdin.buffer)):
            _send(_Reply(checked))
    except LedgerError as error:
        _send(_Reply(None, str(error), isinstance(error, StorageError)))
    except (KeyboardInterrupt, BrokenPipeError):
        pass


if __name__ == "__main__":
    _work()
