"""What all live adapters share: naming runs, marking their outcomes, sealing them, and closing."""

from __future__ import annotations

import asyncio
import atexit
import logging
import threading
import time
from collections import deque
from collections.abc import Container, Iterable, Mapping
from functools import lru_cache, partial
from typing import Any, Self, TypedDict
from weakref import WeakSet, ref

from ledger.errors import InputError, LossError, NotFoundError
from ledger.integrations.committer import RUNS_REMEMBERED, Committer, Event, OnError, Result
from ledger.mapping.discourse import Discourse
from ledger.mapping.mapper import Mapper, RecordRef
from ledger.mapping.redact import Cleaner, Redact, describe_error, fit_name
from ledger.recording import marks
from ledger.recording.adapters import adapters_of, attach
from ledger.recording.agent import choice
from ledger.recording.batch import Destination, commit, sink_of
from ledger.recording.handle import Handle
from ledger.recording.late import ADAPTERS_NOTE, ADAPTERS_OUTCOME
from ledger.recording.run import AsyncRun, Run
from ledger.records.names import check_name, fresh_name
from ledger.records.refs import Ref, locate
from ledger.tlog.keys import Signer
from ledger.util.locks import REENTERED, Mutex, holds_a_mutex

__all__ = ["LedgerOrRun", "LossError", "Recorder", "RecorderOptions", "owe_gap"]

LedgerOrRun = Destination | Run | AsyncRun

log = logging.getLogger("ledger")

_GRACE_SECONDS = 60.0  # for a program to add to a finished run, or to end it in its own way
_SEALS_AT_ONCE = 4  # by one invocation, which waits for them


class RecorderOptions(TypedDict, total=False):
    """The options that every adapter takes. `Recorder` describes them."""

    subjects: str | Iterable[str] | None
    redact: Redact | None
    discourse: Discourse | None
    on_error: OnError
    keys: Mapping[str, Signer] | None
    keep_open: bool


class Recorder(Committer):
    """The base of the adapters.

    Args:
        ledger: A ledger, embedded or remote, or one of its runs.
        run: The run's name. With none, the adapter names the runs, and seals those that have no thread to resume.
        subjects: The people whom every run concerns.
        redact: Rewrites each text before it is committed.
        discourse: Given an agent's name and its answer, returns `act`, `relationship` and `thesis`, or None.
        on_error: With "log", a failed write does not fail the agent's step.
        keys: The signers of agents that hold their own.
        keep_open: Never mark an outcome or seal unasked.

    Raises:
        InputError: If an argument is not of its sort.
    """

    def __init__(
        self,
        ledger: LedgerOrRun,
        run: str | None = None,
        *,
        subjects: str | Iterable[str] | None = None,
        redact: Redact | None = None,
        discourse: Discourse | None = None,
        on_error: OnError = "raise",
        keys: Mapping[str, Signer] | None = None,
        keep_open: bool = False,
    ) -> None:
        given = ledger if isinstance(ledger, Run | AsyncRun) else None
        run = given.name if given and run is None else run
        if discourse is not None and not callable(discourse):
            raise InputError(f"discourse must be a function of an agent's name and its answer, not {discourse!r:.80}")
        Cleaner(redact)  # refuses now what is no function
        subjects = () if subjects is None else subjects
        people = list(subjects) if isinstance(subjects, Iterable) and not isinstance(subjects, str) else [subjects]
        marks.draft_subjects("", people)  # refuses now what would fail every write
        self._named_run = None if run is None else check_name(run, "run's name")
        self.keys = keys or {}
        self._keep_open = keep_open
        super().__init__(
            given.sink if given else sink_of(ledger),
            given,
            people,
            partial(Mapper, redact=redact, keys=keys, discourse=discourse),
            choice(on_error, OnError, "on_error"),
        )
        self._pseudonym = lru_cache(RUNS_REMEMBERED)(self.sink.pseudonym)
        _recorders.add(self)
        attach(self.sink, self)

    def _reset(self) -> None:
        self._strayed: dict[str, Exception] = {}  # threads whose runs missed events and are not yet known by name
        self._to_seal: dict[str, bool] = {}  # the adapter's own runs, and whether each ended with a result
        super()._reset()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        try:
            self.close(error)
        except LossError:
            if error is None:  # otherwise it is in the log, and must not hide the error that is under way
                raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        await asyncio.to_thread(self.__exit__, None, error, None)

    def run_of(self, thread: object) -> str:
        """Return the name of the run that a thread or conversation is recorded in.

        Args:
            thread: The framework's id for it, such as LangGraph's `thread_id`.

        Raises:
            InputError: The ledger is read-only, and the name comes from its secret.
        """
        try:
            return self._named_run or self._pseudonym(str(thread))
        except InputError as error:
            raise InputError(
                f"a thread's run is named with the ledger's secret, and {error}. Open it for writing, or use "
                "`ledger runs --thread` where its keys are"
            ) from None

    def latest_decision(self, run: str | None = None, *, agent: str | None = None) -> RecordRef | None:
        """Return the last decision of a model or a person, in a form that can be proved or cited, or None.

        Args:
            run: It may be left out while the adapter has recorded only one.
            agent: Look at this agent's decisions only.

        Raises:
            InputError: It is not clear which run is meant.
        """
        return self._look(
            run, lambda mapper: mapper.state.latest.get(fit_name(agent)) if agent else mapper.state.decision
        )

    def mark_outcome(self, decision: Ref | None = None, *, run: str | None = None) -> Handle:
        """Mark a decision as its run's outcome.

        Args:
            decision: By default the program's result, or else the last model's answer.
            run: As for `latest_decision`.

        Raises:
            NotFoundError: The run has no decision yet.
            ConflictError: The program has sealed the run.
        """
        chosen = decision or self._look(run, lambda mapper: mapper.state.outcome)
        if chosen is None:
            raise NotFoundError(f"run {self._which(run)!r} has no decision yet")
        home, name = locate(chosen, self._which(run) if isinstance(chosen, str) else "")
        return self._commit_one(marks.draft_outcome(home, name))

    def seal(self, run: str | None = None, *, note: Any = None) -> Handle:
        """Close the run for good, or its continuation if it has gone on since.

        Args:
            run: As for `latest_decision`.
            note: Text or JSON data for the seal's body.

        Raises:
            LossError: The run is owed a gap that cannot be recorded yet, so it stays open.
        """
        self._drain()
        run = self._which(run)
        for adapter in adapters_of(self.sink):
            adapter.before_seal(run)
        state = self._look(run, lambda mapper: mapper.state)
        begun = state.sealed_run is None or state.run in state.names.values()
        handle = self._commit_one(marks.draft_seal(state.run if begun else state.sealed_run or run, note))
        self._reread(run)
        return handle

    def close(self, error: BaseException | None = None) -> None:
        """Record unfinished calls as failed, seal the runs that are the adapter's own, and flush.

        It closes no ledger, and the adapter can be used again. If a signal handler calls it in the middle of a write,
        a thread finishes the work once that write is over, and logs what was lost.

        Args:
            error: What those calls failed of.

        Raises:
            LossError: Something was not recorded since the last flush.
        """
        if not holds_a_mutex():
            try:
                self._wind_up(error)
                self.flush()
                return
            except LossError as loss:
                if str(loss.__cause__) != REENTERED:
                    raise
        self._close_in_thread()

    # The ledger calls these two.

    def before_seal(self, run: str) -> None:
        """Commit all that is owed to `run`, whether it is one that was named or a continuation of one."""
        names = (run, run.rpartition("+")[0])
        self._give_up(self._calls_in(names))
        self._settle(names)

    def before_close(self) -> None:
        """Commit all that is owed, and log what cannot be."""
        try:
            self._wind_up()
        except LossError as error:
            log.error("%s", error)

    # Each adapter tells of its invocations through these.

    def _enter_thread(self, thread: object) -> str:
        """Return the run of an invocation that is starting: another, if a remote ledger cannot name it just now."""
        try:
            run = self.run_of(thread)
        except Exception as error:
            if self.on_error == "raise":
                raise
            self._strayed[str(thread)] = error
            self._mutex.run(self._track)
            log.error("a thread's run cannot be named, so it goes on in another: %s", describe_error(error))
            return fresh_name()
        self._claim(str(thread))
        return run

    def _note_opened(self, run: str) -> None:
        """Note that an invocation starts in a run that has no name and no thread, so that `close` seals it."""
        if not self._keep_open:
            self._to_seal[run] = False
            self._mutex.run(self._track)

    def _note_finished(self, run: str, succeeded: bool = True) -> None:
        """Note that such an invocation is over. It does no I/O: `_seal_due` or `close` marks the outcome and seals."""
        if not self._keep_open:
            self._to_seal[run] = succeeded
            _due.append((ref(self), run, time.monotonic()))
            self._mutex.run(self._track)

    def _note_suspended(self, run: str) -> None:
        """Note that such an invocation waits to be resumed, so that its run stays open."""
        self._to_seal.pop(run, None)

    @staticmethod
    def _seal_due() -> None:
        """Seal a few runs whose grace is over, of any adapter: a server may make one for each request."""
        left = _SEALS_AT_ONCE
        while left and (due := _due_mutex.run(_take_due)):
            recorder, run = due[0](), due[1]
            if recorder and run in recorder._to_seal and not recorder._calls_in([run]):
                left -= 1
                try:
                    recorder._seal_own(run)
                except Exception as error:
                    log.error("run %r stays open until the adapter closes: %s", run, describe_error(error))

    def _close_in_thread(self) -> None:
        threading.Thread(target=self.before_close, name="ledger-adapter-close").start()

    def _commit_one(self, handle: Handle) -> Handle:
        commit(self.sink, [handle])
        return handle

    def _look(self, run: str | None, question: Event[Result]) -> Result:
        self._drain()
        self._reread(run := self._which(run))
        return self._write_event(run, question)

    def _seal_own(self, run: str) -> None:
        def seal(mapper: Mapper) -> None:
            state = mapper.state
            if state.run in state.names.values():  # or it is empty, or the program has sealed it
                if self._to_seal.get(run) and not state.marked and state.outcome and state.outcome.run == state.run:
                    mapper.mark_outcome(state.outcome, name=ADAPTERS_OUTCOME)
                mapper.seal(ADAPTERS_NOTE)

        self.before_seal(run)
        self._look(run, seal)
        self._reread(run)
        self._to_seal.pop(run, None)
        self._mutex.run(self._track)

    def _wind_up(self, error: BaseException | None = None) -> None:
        self._give_up(list(self._begun), error)
        self._settle()
        for run in list(self._to_seal):
            try:
                self._seal_own(run)
            except Exception as cause:
                raise LossError(f"run {run!r} cannot be sealed yet: {cause}") from cause

    def _settle(self, runs: Container[str] | None = None) -> None:
        for thread in list(self._strayed):
            try:
                self._claim(thread)
            except Exception as error:
                raise LossError(f"a run missed events, and cannot be named yet: {error}") from error
        super()._settle(runs)

    def _claim(self, thread: str) -> None:
        if error := self._strayed.get(thread):
            self._lose(self.run_of(thread), error)
            self._strayed.pop(thread, None)

    def _which(self, run: str | None) -> str:
        if (chosen := run or self._named_run) is not None:
            return chosen
        if len(used := {*self._used, *self._deferred.copy(), *self._owed.copy()}) != 1:
            raise InputError(f"say which run: this adapter has recorded {'several' if used else 'none'}")
        return used.pop()

    def _is_busy(self) -> bool:
        return bool(self._strayed or self._to_seal) or super()._is_busy()


def owe_gap(run: Run | AsyncRun, cause: BaseException) -> None:
    """Account for a record that was lost outside any adapter. The run gets its gap before it is sealed."""
    Recorder(run)._lose(run.name, cause)


_recorders: WeakSet[Recorder] = WeakSet()
_due: deque[tuple[ref[Recorder], str, float]] = deque()  # the runs to seal, with when they finished
_due_mutex = Mutex()


def _take_due() -> tuple[ref[Recorder], str, float] | None:
    return _due.popleft() if _due and _due[0][2] + _GRACE_SECONDS <= time.monotonic() else None


@atexit.register
def _close_all() -> None:
    for recorder in list(_recorders):
        try:
            recorder.close()
        except Exception as error:
            log.error("at exit: %s", describe_error(error))
