"""Group commit: callers that arrive while one commit is under way share the next.

The lead is no lock that could be left behind: it belongs to the first job in the queue, and a job stays there until it
is done or its caller has gone. A blocking caller leads on its own thread. A helper thread leads for one that awaits,
and for the main thread once other threads write too; their jobs go on if the caller is cancelled or interrupted.
If a leader is interrupted, the next one commits the other jobs again, and finds those that did land to be repeats.
"""

from __future__ import annotations

import threading
import time
from _thread import start_new_thread
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Generic, TypeVar

from ledger.errors import LedgerError, StorageError
from ledger.recording.builder import Builder
from ledger.recording.handle import Committed, Handle
from ledger.records.view import Entry
from ledger.util.forks import reset_in_child
from ledger.util.locks import REENTERED, ensure

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future

C = TypeVar("C", bound=Committed)

# Adds records, and returns those for which a receipt may be asked later. It may be called again from the start.
Work = Callable[[Builder], Sequence[Entry]]
Names = Sequence[tuple[str, str]]  # each a run's and a record's

_LARGEST_GROUP = 1024
_IDLE_SECONDS = 0.05  # then the thread that leads for others ends, so it never holds up an exit for long


class Job:
    """One caller's atomic part of a commit. Its `handles` are told how it ended, even if the caller no longer waits.

    `names` are the runs and names that the work will look for. Those of a whole group are read together.
    """

    __slots__ = ("alone", "bell", "entries", "future", "handles", "names", "outcome", "thread", "work")

    def __init__(self, work: Work, handles: Sequence[Handle] = ()) -> None:
        self.work = work
        self.handles = handles
        self.names: Names = ()
        self.entries: Sequence[Entry] = ()
        self.outcome: Committed | Exception | None = None
        self.alone = False  # it has been in a group that failed, and is not to share a commit again
        self.thread: int | None = None  # of a caller that leads for itself
        self.bell: SimpleQueue[None] = SimpleQueue()
        self.future: Future[None] | None = None

    def settle(self) -> None:
        commit = None if isinstance(self.outcome, Exception) else self.outcome
        for handle in self.handles:
            if commit is None:
                handle.abandon()
            else:
                handle.settle(commit)


def job_for(handles: Sequence[Handle]) -> Job:
    """Return the job that records these drafts, all or none."""

    def work(builder: Builder) -> list[Entry]:
        builder.add_all(handles)
        return [handle.entry for handle in handles if handle.entry]

    job = Job(work, handles)
    if len(handles) == 1:  # a batch reads its own names, a chunk at a time
        job.names = [(handles[0].run, handles[0].name)]
    return job


class CommitQueue(Generic[C]):
    """Puts jobs in order, and hands groups of them to `write`. Each step on the list is atomic, so it needs no lock."""

    def __init__(self, write: Callable[[Work, Names], C]) -> None:
        self._write = write
        self._reset()
        reset_in_child(self, CommitQueue._reset)  # the parent's threads, and so its jobs, are not the child's

    def _reset(self) -> None:
        self._jobs: list[Job] = []
        self._group: list[Job] = []  # those that the leader has taken on
        self._is_shared = False  # whether any thread but the main one has written
        self._callers = 0  # in the last commit, or waiting as it ended
        self._helper = threading.Lock()  # held by the thread that leads for others
        self._helper_bell: SimpleQueue[None] = SimpleQueue()

    def has_own_job(self) -> bool:
        """Tell whether this thread is in the middle of `submit`."""
        thread = threading.get_ident()
        return any(job.thread == thread for job in self._jobs.copy())

    def submit(self, job: Job) -> C:
        """Return the job's commit once it is durable, or raise its error."""
        if self._jobs and self.has_own_job():
            raise StorageError(REENTERED)
        thread, main = threading.get_ident(), threading.main_thread()
        if thread != main.ident:
            self._is_shared = True
        elif self._is_shared and main.is_alive():
            # A signal handler suspends the main thread, and may wait for other writers. So it must not hold the lead.
            ensure(partial(self._jobs.append, job), self._ring_first)
            job.bell.get()
            return self._result(job)
        job.thread = thread
        ensure(partial(self._wait_or_lead, job), partial(self._leave, job))
        return self._result(job)

    async def submit_async(self, job: Job) -> C:
        """Do as `submit`, without blocking. The job goes on if its caller is cancelled."""
        from asyncio import get_running_loop

        job.future = get_running_loop().create_future()
        ensure(partial(self._jobs.append, job), self._ring_first)
        await job.future
        return self._result(job)

    def _result(self, job: Job) -> C:
        if isinstance(job.outcome, Exception):
            raise job.outcome
        return job.outcome  # type: ignore[return-value]

    def _leads(self, job: Job) -> bool:
        return self._jobs[:1] == [job]

    def _wait_or_lead(self, job: Job) -> None:
        self._jobs.append(job)
        while job in self._jobs:
            if self._leads(job):
                return self._lead(job)
            job.bell.get()

    def _leave(self, job: Job) -> None:
        """Take `job` out of the queue, and first, if it led, those that it finished."""
        if self._leads(job):
            self._release([each for each in self._group if each.outcome is not None and each is not job])
            self._group = []
            if job.outcome is None:  # its leader was interrupted
                job.settle()
        if job in self._jobs:
            self._release([job])
        self._ring_first()

    def _release(self, jobs: list[Job]) -> None:
        futures: dict[AbstractEventLoop, list[Future[None]]] = {}
        for job in jobs:
            if job.outcome is not None:
                job.settle()
            with suppress(ValueError):  # its caller has gone
                self._jobs.remove(job)
            job.bell.put(None)
            if job.future is not None:
                futures.setdefault(job.future.get_loop(), []).append(job.future)
        for loop, waiting in futures.items():
            with suppress(RuntimeError):  # the loop has closed, so nobody waits
                loop.call_soon_threadsafe(_wake, waiting)

    def _ring_first(self) -> None:
        for first in self._jobs[:1]:
            if first.thread is not None:
                first.bell.put(None)
                return
            if self._helper_bell.empty():
                self._helper_bell.put(None)
            if not self._helper.locked():
                start = threading.Thread(target=self._lead_for_others, name="ledger-commit").start
                if first.future is None:  # `start` waits on a lock, which an interrupt could leave held
                    start_new_thread(start, ())
                else:
                    start()

    def _lead_for_others(self) -> None:
        # The bell is looked at again after letting go, since whoever rang it just before then started no thread.
        while not self._helper_bell.empty() and self._helper.acquire(blocking=False):
            try:
                with suppress(Empty):
                    while True:
                        self._helper_bell.get(timeout=_IDLE_SECONDS)
                        for first in self._jobs[:1]:
                            if first.thread is None:
                                ensure(partial(self._lead, first), partial(self._leave, first))
            finally:
                self._helper.release()

    def _let_callers_return(self) -> None:
        """The last commit's callers often come straight back, and the first of them would otherwise commit alone."""
        before, arrived = 0, len(self._jobs)
        while before < arrived < self._callers:
            time.sleep(0)
            before, arrived = arrived, len(self._jobs)

    def _lead(self, leader: Job) -> None:
        # Signal handlers raise on the main thread, and what they raise there must not pass for another caller's error.
        if leader.alone or leader.thread == threading.main_thread().ident:
            self._group = [leader]
        else:
            self._let_callers_return()
            self._group = list(takewhile(lambda job: not job.alone, self._jobs[:_LARGEST_GROUP]))
        self._commit(self._group)
        self._callers = min(len(self._jobs), _LARGEST_GROUP)

    def _commit(self, group: list[Job]) -> None:
        """Give each job its commit or its error. A bad record or a failing signer fails only its own caller."""
        culprit: Job | None = None

        def work(builder: Builder) -> list[Entry]:
            nonlocal culprit
            entries: list[Entry] = []
            if names:
                builder.view.prefetch(names)
            for culprit in group:
                culprit.entries = culprit.work(builder)
                entries += culprit.entries
            culprit = None
            return entries

        while group:
            culprit, names = None, [name for job in group for name in job.names]
            try:
                outcome: Committed | Exception = self._write(work, names)
            except Exception as error:
                outcome = error
                if len(group) > 1 and not isinstance(error, LedgerError if culprit else StorageError):
                    for job in group:  # nothing says whose error it is, so each is to meet its own
                        job.alone = True
                    group = [job for job in group if self._leads(job)]
                    continue
            for job in group if culprit is None else [culprit]:
                job.outcome = outcome
            group = [job for job in group if job.outcome is None]


def _wake(futures: list[Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
