"""Runs `check_chunk` on all cores: in workers, and in this process whenever it would otherwise wait for them.

The workers are fresh interpreters: forking a threaded host is unsafe, and multiprocessing's other methods would run
the host's main module again.
"""

import os
import pickle
import selectors
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Generator
from contextlib import ExitStack, suppress

import msgspec

from ledger.errors import LedgerError, StorageError, VerificationError
from ledger.limits import MiB
from ledger.util.files import best_effort
from ledger.util.processes import start_module
from ledger.verify.audit.chunks import Checked, IndexRange, check_chunk
from ledger.verify.audit.source import LogSource

_CHUNKS_FOR_A_WORKER = 2  # with fewer, starting it costs more than it saves
_LENGTH_BYTES = 4  # before each reply
_PIPE_BYTES = MiB  # room for a few replies, and the most that Linux gives any user
_READY = b"ready"  # a worker's first words, before it has touched the log
_ASKED_AHEAD = 2  # chunks that a worker owes, so that it has the next one at hand
_DONE_AHEAD = 3  # chunks that this process checks while it waits for one
_CAN_POLL = sys.platform != "win32"  # where pipes cannot be polled, this process helps only until the workers are ready
_STOPPED_FROM_OUTSIDE = [each for each in signal.Signals if each.name in ("SIGKILL", "SIGTERM")]


class _Reply(msgspec.Struct, array_like=True):
    checked: Checked | None
    error: str = ""
    could_not_run: bool = False


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def checked_chunks(source: LogSource, span: IndexRange, cores: int | None) -> Generator[Checked, None, None]:
    """Yield each chunk's result in order. Helping, in place of one more worker, saves a tenth on two cores."""
    cores = min(cores or usable_cores(), len(span.chunks) // _CHUNKS_FOR_A_WORKER)
    left = span.chunks  # it stays a range, since a signed size may be anything
    due: deque[_Worker | Checked | LedgerError] = deque()  # for each of the next chunks, who has it or what it gave

    def next_chunk() -> int:
        nonlocal left
        number, left = left[0], left[1:]
        return number

    def hand_out() -> None:
        for worker in workers:
            while left and worker.is_ready and worker.owed < _ASKED_AHEAD:
                worker.ask(next_chunk())
                due.append(worker)

    def would_wait() -> bool:
        has_room = len(due) < len(workers) * _ASKED_AHEAD + _DONE_AHEAD
        return not due or (has_room and isinstance(due[0], _Worker) and due[0].is_busy())

    with ExitStack() as stack:
        workers = _start(cores - 1 if _CAN_POLL else cores, (source, span), stack) if cores > 1 else []
        while left or due:
            hand_out()
            if left and would_wait():
                try:
                    due.append(check_chunk(source, span, next_chunk()))
                except LedgerError as error:  # it is raised in its turn, so that the first fault is the one named
                    due.append(error)
            elif isinstance(first := due.popleft(), LedgerError):
                raise first
            else:
                checked = first.receive() if isinstance(first, _Worker) else first
                hand_out()
                yield checked


class _Worker:
    """A process that says that it is ready, reads its task, and then replies to each number of a chunk in turn.

    One that never says so gets no work: in a host such as uWSGI, `sys.executable` is not Python.
    """

    def __init__(self, process: "subprocess.Popen[bytes]", task: tuple[LogSource, IndexRange]) -> None:
        assert process.stdin is not None and process.stdout is not None
        self.owed, self.is_ready = 0, False
        self._process, self._input, self._output = process, process.stdin.fileno(), process.stdout.fileno()
        self._unsent = pickle.dumps(task)
        with suppress(ImportError, AttributeError, OSError):  # only Linux can enlarge a pipe
            import fcntl

            fcntl.fcntl(self._output, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        # The thread may outlive the audit, and so has a descriptor of its own.
        self.listener = threading.Thread(target=self._listen, args=[os.dup(self._output)], daemon=True)
        self.listener.start()

    def _listen(self, descriptor: int) -> None:
        with open(descriptor, "rb", buffering=0) as pipe:
            self.is_ready = pipe.read(_PIPE_BYTES) == _READY

    def ask(self, number: int) -> None:
        with suppress(BrokenPipeError):  # `_receive` says why it died
            _write(self._input, self._unsent, b"%d\n" % number)
        self._unsent, self.owed = b"", self.owed + 1

    def is_busy(self) -> bool:
        if not _CAN_POLL:
            return False
        with selectors.DefaultSelector() as selector:
            selector.register(self._output, selectors.EVENT_READ)
            return not selector.select(0)

    def receive(self) -> Checked:
        self.owed -= 1
        return _receive(self._process)


def _start(count: int, task: tuple[LogSource, IndexRange], stack: ExitStack) -> list[_Worker]:
    """Return the workers that could be started. They end with `stack`."""
    if not sys.executable or getattr(sys, "frozen", False):  # a frozen program would start itself again
        return []
    workers = []
    with best_effort():
        for _ in range(count):
            process = start_module(__name__, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            stack.callback(stack.enter_context(process).kill)
            workers.append(_Worker(process, task))
    return workers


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


def _write(descriptor: int, *parts: bytes) -> None:
    with open(descriptor, "wb", closefd=False) as pipe:  # without a buffer, a signal could cut a write short
        pipe.writelines(parts)


def _send(reply: _Reply) -> None:
    packed = msgspec.msgpack.encode(reply)
    _write(sys.stdout.fileno(), len(packed).to_bytes(_LENGTH_BYTES), packed)


def _work() -> None:
    try:
        os.write(sys.stdout.fileno(), _READY)
        source, span = pickle.load(sys.stdin.buffer)
        for line in sys.stdin.buffer:
            _send(_Reply(check_chunk(source, span, int(line))))
    except LedgerError as error:
        _send(_Reply(None, str(error), isinstance(error, StorageError)))
    except (KeyboardInterrupt, BrokenPipeError, EOFError):  # the audit has ended without this worker
        pass
    except (MemoryError, OSError) as error:
        _send(_Reply(None, f"a process that read the log could not go on: {error!r}", could_not_run=True))


if __name__ == "__main__":
    _work()
