"""Locks that pass on whatever happens to their holder.

A signal handler or a time limit can raise an exception between any two bytecodes. That includes the start of an
`__exit__` or a `finally`, which then never runs. So what must be undone is not a `with` block here, but a function that
is given to `ensure` or to `Mutex.run`.
"""

from collections.abc import Callable
from threading import RLock, get_ident
from typing import Any, TypeVar, TypeVarTuple
from weakref import ref

from ledger.errors import StorageError
from ledger.util.forks import at_fork, reset_in_child

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

REENTERED = (
    "a call on the ledger was made in the middle of another on the same thread, as by a signal handler or a signer; "
    "raise an exception there, and make the call where it is caught"
)

_CLEANUP_ATTEMPTS = 3
_FORK_PATIENCE_SECONDS = 0.05


def ensure(work: Callable[[], T], cleanup: Callable[[], object]) -> T:
    """Return `work()`, and see that `cleanup` runs to its end. It may run again, and before `work` did anything."""
    try:
        try:
            return work()
        finally:
            cleanup()
    except BaseException:
        for _ in range(_CLEANUP_ATTEMPTS):
            try:
                cleanup()
                break
            except BaseException:  # a second Ctrl-C; the first is still raised
                continue
        raise


class Mutex:
    """A lock between threads. It is free in a forked child, and refuses a thread that holds it already.

    With `delays_forks`, a fork waits until no other thread holds it. Such a holder must never wait for the program.
    """

    def __init__(self, *, delays_forks: bool = False) -> None:
        self._delays_forks = delays_forks
        self._renew()
        reset_in_child(self, Mutex._renew)
        _mutexes.add(ref(self, _mutexes.discard))

    def _renew(self) -> None:
        self._lock: Any = RLock()  # which, unlike a Lock, knows its holder

    def run(self, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Return `work(*arguments)`, called while holding the lock."""
        lock = self._lock
        if lock._is_owned():
            raise StorageError(REENTERED)
        try:
            with lock:
                return work(*arguments)
        except BaseException:
            self.release()
            raise

    def acquire(self, timeout: float = -1) -> bool:
        """Take the lock unless this thread has it. Call this in the work of an `ensure` whose cleanup releases it."""
        return self.is_held or bool(self._lock.acquire(timeout=timeout))

    def release(self) -> None:
        """Let go of the lock if this thread has it."""
        if self.is_held:
            self._lock.release()

    @property
    def is_held(self) -> bool:
        """Whether this thread has the lock."""
        return bool(self._lock._is_owned())


_mutexes: set[ref[Mutex]] = set()
_taken_for_fork: dict[int, list[Mutex]] = {}  # by thread


def _living() -> list[Mutex]:
    return [mutex for held in _mutexes.copy() if (mutex := held()) is not None]


def holds_a_mutex() -> bool:
    """Tell whether this thread is in the middle of work under any mutex, as a signal handler or a finaliser may be."""
    return any(mutex.is_held for mutex in _living())


def _before_fork() -> None:
    """Holders take these in any order, so let go of all and start again whenever one does not come."""
    while wanted := [mutex for mutex in _living() if mutex._delays_forks and not mutex.is_held]:
        for mutex in wanted:
            _taken_for_fork.setdefault(get_ident(), []).append(mutex)
            if not mutex.acquire(_FORK_PATIENCE_SECONDS):
                _after_fork()
                break


def _after_fork() -> None:
    for mutex in _taken_for_fork.pop(get_ident(), ()):
        mutex.release()


at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_taken_for_fork.clear)
