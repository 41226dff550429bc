"""A thread that exists while there is work for it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread, current_thread


class Worker:
    """Waits for `patience()` seconds and calls `work`, again and again, until `patience` gives None.

    Its methods take no lock, so a finaliser or a signal handler may call them, or raise in the middle of one.
    """

    def __init__(self, name: str, patience: Callable[[], float | None], work: Callable[[], object]) -> None:
        self._name, self._patience, self._work = name, patience, work
        self._thread: Thread | None = None
        self._wakings: SimpleQueue[None] = SimpleQueue()

    @property
    def is_current(self) -> bool:
        return self._thread is current_thread()

    def start(self) -> None:
        """Call this after adding work. If two threads start one each, the earlier one ends."""
        if (thread := self._thread) is None or not thread.is_alive():
            thread = self._thread = Thread(target=self._run, name=self._name, daemon=True)
            with suppress(RuntimeError):  # the interpreter is ending
                thread.start()

    def wake(self) -> None:
        """End the present wait, or else the next."""
        if self._wakings.empty():
            self._wakings.put(None)

    def _run(self) -> None:
        while self.is_current and (seconds := self._patience()) is not None:
            with suppress(Empty):
                self._wakings.get(timeout=max(seconds, 0))
            self._work()
        if self.is_current:
            self._thread = None
        if self._patience() is not None:  # work came just as this one ended
            self.start()
