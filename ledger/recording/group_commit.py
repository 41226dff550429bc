"""Group commit: callers that arrive while one commit is under way share the next.

No thread is needed for blocking callers: the first one leads, and hands the lead to a waiting one when it is done.
"""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING
from weakref import WeakSet

from ledger.errors import StorageError
from ledger.recording.builder import Builder
from ledger.records.view import Entry

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future

    from ledger.engine.writer import Commit, Work

_LARGEST_GROUP = 1024
_IDLE_SECONDS = 0.05  # then the thread that leads for awaiting callers ends, so it never holds up an exit for long


class Job:
    """One caller's atomic part of a commit. `settle` is told how it ended, even if the caller no longer waits.

    `names` are the runs and names that the work will look for. Those of a whole group are read together.
    """

    __slots__ = ("commit", "entries", "error", "future", "names", "settle", "waiter", "work")

    def __init__(self, work: Work, settle: Callable[[Commit | None], None] | None = None) -> None:
        self.work = work
        self.settle = settle
        self.names: Sequence[tuple[str, str]] = ()
        self.entries: Sequence[Entry] = ()
        self.commit: Commit | None = None
        self.error: BaseException | None = None
        self.waiter: threading.Lock | None = None
        self.future: Future[None] | None = None

    def result(self) -> Commit:
        if self.commit is None:
            raise self.error or StorageError(
                "the commit was interrupted, and may have landed; retry under the same names"
            )
        return self.commit


class CommitQueue:
    def __init__(self, write: Callable[[Work], Commit]) -> None:
        self._write = write
        self._reset()
        _queues.add(self)

    def _reset(self) -> None:
        self._mutex = threading.Lock()
        self._jobs: deque[Job] = deque()
        self._busy = False  # someone leads, or has been told to
        self._heir: Job | None = None  # the blocking caller that has been told to
        self._callers = 0  # in the last commit, or waiting as it ended
        self._thread_runs = False
        self._thread_turn = threading.Semaphore(0)

    def submit(self, job: Job) -> Commit:
        with self._mutex:
            self._jobs.append(job)
            if self._busy:
                job.waiter = threading.Lock()
                job.waiter.acquire()
            self._busy = True
        if job.waiter is None or self._wait(job, job.waiter):
            self._lead()
        return job.result()

    def _wait(self, job: Job, waiter: threading.Lock) -> bool:
        """Return True if this caller is to lead, and False if its job is done."""
        try:
            waiter.acquire()
        except BaseException:  # Ctrl-C: the lead must not pass to a caller that has left
            with self._mutex:
                if job in self._jobs:
                    self._jobs.remove(job)
                if self._heir is job:
                    self._pass_lead()
            raise
        if self._heir is job:
            job.waiter = None
            return True
        return False

    async def submit_async(self, job: Job) -> Commit:
        from asyncio import get_running_loop

        job.future = get_running_loop().create_future()
        with self._mutex:
            self._jobs.append(job)
            if not self._busy:
                self._pass_lead()
        await job.future
        return job.result()

    def _pass_lead(self) -> None:
        """Call it holding the mutex."""
        self._busy, self._heir = bool(self._jobs), None
        if not self._jobs:
            return
        first = self._jobs[0]
        if first.waiter is not None:
            self._heir = first
            first.waiter.release()
            return
        self._thread_turn.release()
        if not self._thread_runs:
            self._thread_runs = True
            threading.Thread(target=self._lead_for_tasks, name="ledger-commit").start()

    def _lead_for_tasks(self) -> None:
        while True:
            if not self._thread_turn.acquire(timeout=_IDLE_SECONDS):
                with self._mutex:
                    if not self._thread_turn.acquire(blocking=False):
                        self._thread_runs = False
                        return
            self._lead()

    def _let_callers_return(self) -> None:
        """The last commit's callers often come straight back, and the first of them would otherwise commit alone."""
        arrived = 0
        while arrived < (arrived := len(self._jobs)) < self._callers:
            time.sleep(0)

    def _lead(self) -> None:
        group: list[Job] = []
        try:
            self._let_callers_return()
            with self._mutex:
                group = [self._jobs.popleft() for _ in range(min(len(self._jobs), _LARGEST_GROUP))]
            self._commit(group)
        finally:
            self._callers = min(len(group) + len(self._jobs), _LARGEST_GROUP)
            self._finish(group)
            with self._mutex:
                self._pass_lead()

    def _commit(self, group: list[Job]) -> None:
        """Give each job its commit or its error. One caller's bad record or failing signer fails only that caller."""
        culprit: Job | None = None

        def work(builder: Builder) -> list[Entry]:
            nonlocal culprit
            entries: list[Entry] = []
            if names := [name for job in group for name in job.names]:
                builder.view.prefetch(names)
            for culprit in group:
                culprit.entries = culprit.work(builder)
                entries += culprit.entries
            culprit = None
            return entries

        while group:
            culprit = None
            try:
                commit = self._write(work)
            except Exception as error:
                if culprit is None and len(group) > 1 and not isinstance(error, StorageError):
                    for job in group:
                        self._commit([job])
                    return
                for job in group if culprit is None else [culprit]:
                    job.error = error
                group = [job for job in group if job.error is None]
            else:
                for job in group:
                    job.commit = commit
                return

    @staticmethod
    def _finish(group: list[Job]) -> None:
        futures: dict[AbstractEventLoop, list[Future[None]]] = {}
        for job in group:
            if job.settle is not None:
                job.settle(job.commit)
            if job.waiter is not None:
                job.waiter.release()
            elif job.future is not None:
                futures.setdefault(job.future.get_loop(), []).append(job.future)
        for loop, waiting in futures.items():
            with suppress(RuntimeError):  # the loop has closed, so nobody waits
                loop.call_soon_threadsafe(_wake, waiting)


def _wake(futures: list[Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)


_queues: WeakSet[CommitQueue] = WeakSet()


def _after_fork() -> None:
    """The parent's threads, and so its jobs, are not the child's."""
    for queue in _queues:
        queue._reset()


os.register_at_fork(after_in_child=_after_fork)
