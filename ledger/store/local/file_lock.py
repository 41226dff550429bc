"""Locks between processes, which end when their holder dies."""

import fcntl
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from ledger.store.backend import Busy
from ledger.util.files import open_private
from ledger.util.forks import reset_in_child
from ledger.util.locks import Mutex, ensure

T = TypeVar("T")

_opening = Mutex(delays_forks=True)  # or a child could inherit a descriptor that it does not know to close


class FileLock:
    """An flock on a file or a folder, which is opened on first use. It excludes this process's other threads too."""

    def __init__(self, path: Path, flags: int = os.O_RDWR | os.O_CREAT) -> None:
        self._path = path
        self._flags = flags
        self._descriptor = -1
        self._mutex = Mutex()
        reset_in_child(self, FileLock._close)  # the child's copy would keep the lock of a parent that died

    def _open(self) -> None:
        self._descriptor = open_private(self._path, self._flags)

    @property
    def descriptor(self) -> int:
        if self._descriptor < 0:
            _opening.run(self._open)
        return self._descriptor

    def run(self, work: Callable[[], T], wait: bool = True) -> T:
        """Return `work()`, called while holding the lock. Without `wait`, raise Busy if another process has it."""
        return self._mutex.run(ensure, partial(self._lock_for, work, wait), self._unlock)

    def _lock_for(self, work: Callable[[], T], wait: bool) -> T:
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Busy from None
        return work()

    def _unlock(self) -> None:
        if self._descriptor >= 0:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    def close(self) -> None:
        """Wait for the thread that holds the lock, and close the file."""
        self._mutex.run(self._close)


def with_file_lock(path: Path, flags: int, work: Callable[[], T], wait: bool = True) -> T:
    """Return `work()`, called while holding an flock on `path`, which is opened with `flags` for this one use."""
    lock = FileLock(path, flags)
    return ensure(partial(lock.run, work, wait), lock.close)
