"""What all live adapters share: committing the mapping's drafts, accounting for losses, and ending a run.

An exception may be raised at any line, by a signal handler or a time limit. So locks are `Mutex`es, and what is owed
is struck off only after its commit. At worst a run then gets a gap for something that it has.
"""

from __future__ import annotations

import asyncio
import atexit
import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from functools import lru_cache, partial
from itertools import islice
from typing import Any, Literal, NamedTuple, Self, TypeVar
from weakref import WeakSet, ref

from ledger.errors import ConflictError, InputError, NotFoundError, StorageError
from ledger.limits import MAX_OPEN_CALLS
from ledger.mapping.discourse import Discourse
from ledger.mapping.mapper import Mapper, RecordRef
from ledger.mapping.redact import Cleaner, Redact, describe_error, fit_name
from ledger.recording import marks
from ledger.recording.adapters import CallRecorder, adapters_of, attach
from ledger.recording.agent import choice
from ledger.recording.batch import sink_of
from ledger.recording.run import AsyncRun, Run, subjects_of, unsent_continuation
from ledger.records.handle import Handle, Ref, locate
from ledger.records.names import CONTINUATION, check_name, fresh_name
from ledger.tlog.keys import Signer
from ledger.util.forks import reset_in_child
from ledger.util.locks import REENTERED, Mutex, ensure, holds_a_mutex

Result = TypeVar("Result")
Event = Callable[[Mapper], Result]
OnError = Literal["raise", "log"]

log = logging.getLogger("ledger")

UNFINISHED = "The call began and never returned: it failed, or was cancelled or interrupted."
_UNREAD = "The adapter may not read the run's earlier model calls, so links to them are missing."
_SEAL_NOTE = "Sealed by the adapter, since the run had no name and no thread to resume."
_OUTCOME = "outcome"  # the name of the mark that goes with that seal

_RUNS_REMEMBERED = 128  # one that is forgotten is read back from the ledger when it goes on
_GRACE_SECONDS = 60.0  # for a program to add to a finished run, or to end it in its own way
_SEALS_AT_ONCE = 4  # by one invocation, which waits for them


class LossError(StorageError):
    """Something happened and was not recorded. Its run has, or will get, a gap that says so."""


class Begun(NamedTuple):
    """A call that is under way. `fail(mapper, error=...)` records that it failed."""

    run: str
    fail: Callable[..., object]


def _events(count: int) -> str:
    return "1 event was" if count == 1 else f"{count:,} events were"


class _Slot:
    """One run's mapper. The lock spans drafting and committing, since the next draft may cite this one."""

    def __init__(self) -> None:
        self.lock = Mutex()
        self.mapper: Mapper | None = None  # None while its drafts are not known to be committed
        self.stale = False
        self.is_shared = False  # the program writes to the run too, so it is always stale
        self.drafts: list[Handle] = []


class Recorder(CallRecorder):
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

    imported = False

    def __init__(
        self,
        ledger: Any,
        run: str | None = None,
        *,
        subjects: str | Iterable[str] | None = None,
        redact: Redact | None = None,
        discourse: Discourse | None = None,
        on_error: OnError = "raise",
        keys: Mapping[str, Signer] | None = None,
        keep_open: bool = False,
    ) -> None:
        self._given_run = ledger if isinstance(ledger, Run | AsyncRun) else None
        if isinstance(ledger, Run | AsyncRun):
            self.sink, run = ledger.sink, ledger.name if run is None else run
        else:
            self.sink = sink_of(ledger)
        if discourse is not None and not callable(discourse):
            raise InputError(f"discourse must be a function of an agent's name and its answer, not {discourse!r:.80}")
        Cleaner(redact)  # refuses now what is no function
        self.named_run = None if run is None else check_name(run, "run's name")
        self.on_error: OnError = choice(on_error, OnError, "on_error")
        self.pseudonym = lru_cache(_RUNS_REMEMBERED)(self.sink.pseudonym)
        self._subjects = [subjects] if isinstance(subjects, str) else list(subjects or ())
        self._new_mapper = partial(Mapper, imported=self.imported, redact=redact, keys=keys, discourse=discourse)
        self.keys = keys or {}
        self._keep_open = keep_open
        self._used: set[str] = set()  # at most two: enough to tell whether there is just one
        self._mutex = Mutex()
        self._reset()
        reset_in_child(self, type(self)._reset)  # the parent's runs and losses are its own to settle
        _recorders.add(self)
        attach(self.sink, self)

    def _reset(self) -> None:
        self._slots: dict[str, ref[_Slot]] = {}  # with no callback in Python, which would swallow an interruption
        self._recent: dict[str, _Slot] = {}  # keeps the latest of them alive
        self._owed: Counter[str] = Counter()  # losses for which no gap is recorded yet, by run
        self._begun: dict[Hashable, Begun] = {}
        self._deferred: dict[str, deque[Event[object]]] = {}
        self._strayed: dict[str, Exception] = {}  # threads whose runs missed events and are not yet known by name
        self._to_seal: dict[str, bool] = {}  # the adapter's own runs, and whether each ended with a result
        self._unreported = 0
        self._first_loss: BaseException | None = None
        _busy.discard(self)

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

        Raises InputError on a read-only ledger, since the name comes from the ledger's secret.
        """
        try:
            return self.named_run or self.pseudonym(str(thread))
        except InputError as error:
            raise InputError(
                f"a thread's run is named with the ledger's secret, and {error}. Open it for writing, or look for the "
                "id in the runs' metadata, as `thread_id`"
            ) from None

    def latest_decision(self, run: str | None = None, *, agent: str | None = None) -> RecordRef | None:
        """Return the last decision of a model or a person, or the agent's, in a form that can be proved or cited."""
        return self._look(
            run, lambda mapper: mapper.state.latest.get(fit_name(agent)) if agent else mapper.state.decision
        )

    def mark_outcome(self, decision: Ref | RecordRef | None = None, *, run: str | None = None) -> Handle:
        """Mark a decision as its run's outcome: by default the program's result, or else the last model's answer.

        Raises NotFoundError if there is neither, and ConflictError if the program has sealed the run.
        """
        chosen = decision or self._look(run, lambda mapper: mapper.state.outcome)
        if chosen is None:
            raise NotFoundError(f"run {self._which(run)!r} has no decision yet")
        home, name = locate(chosen, self._which(run) if isinstance(chosen, str) else "")
        try:
            return self._commit_one(marks.draft_outcome(home, name))
        except ConflictError:
            seal = (view := self.sink.view()).seal(home)
            if not (seal and (note := view.body(seal)) and note.content == _SEAL_NOTE):
                raise
        return self._mark_late(RecordRef(home, name))

    def seal(self, run: str | None = None, *, note: Any = None) -> Handle:
        """Close the run for good, or its continuation if it has gone on since."""
        self.drain()
        run = self._which(run)
        for adapter in adapters_of(self.sink):
            adapter.before_seal(run)
        state = self._look(run, lambda mapper: mapper.state)
        begun = state.sealed_run is None or state.run in state.names.values()
        handle = self._commit_one(marks.draft_seal(state.run if begun else state.sealed_run or run, note))
        self.reread(run)
        return handle

    def flush(self) -> None:
        """Commit all that waits. Raises LossError if anything was lost since the last flush."""
        self._settle()
        count, cause = self._mutex.run(self._take_losses)
        if cause is not None:
            raise LossError(f"{_events(count)} not recorded, because of {describe_error(cause)}") from cause

    def close(self, error: BaseException | None = None) -> None:
        """Record unfinished calls as failed, by `error` if given, seal the runs that are the adapter's own, and flush.

        It closes no ledger, and the adapter can be used again. If a signal handler calls it in the middle of a write,
        a thread finishes the work once that write is over, and logs what was lost.
        """
        if not holds_a_mutex():
            try:
                self._wind_up(error)
                self.flush()
                return
            except LossError as loss:
                if str(loss.__cause__) != REENTERED:
                    raise
        threading.Thread(target=self.before_close, name="ledger-adapter-close").start()

    def before_seal(self, run: str) -> None:
        """Settle with `run`, whether it is one that was named or a continuation of one."""
        names = (run, run.rpartition("+")[0])
        self.give_up([key for key, begun in self._begun.copy().items() if begun.run in names])
        self._settle(names)

    def before_declaration(self, run: str) -> None:
        for name in (run, run.rpartition("+")[0]):
            if slot := self._living(name):
                slot.is_shared = True

    def before_close(self) -> None:
        try:
            self._wind_up()
        except LossError as error:
            log.error("%s", error)

    # The rest is for the adapters themselves.

    def drain(self) -> None:
        """For an adapter that buffers: write what waits, and tell `lose` of what fails."""

    def enter(self, thread: object) -> str:
        """`run_of` for an invocation that is starting. A remote ledger may be unable to give the name just now."""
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

    def opened(self, run: str) -> None:
        """Note that an invocation starts in a run that has no name and no thread, so that `close` seals it."""
        if not self._keep_open:
            self._to_seal[run] = False
            self._mutex.run(self._track)

    def finished(self, run: str, succeeded: bool = True) -> None:
        """Note that such an invocation is over. It does no I/O: `seal_due` or `close` marks the outcome and seals."""
        if not self._keep_open:
            self._to_seal[run] = succeeded
            _due.append((ref(self), run, time.monotonic()))
            self._mutex.run(self._track)

    def suspended(self, run: str) -> None:
        """Note that such an invocation waits to be resumed, so that its run stays open."""
        self._to_seal.pop(run, None)

    @staticmethod
    def seal_due() -> None:
        """Seal a few runs whose grace is over, of any adapter: a server may make one for each request."""
        left = _SEALS_AT_ONCE
        while left and (due := _due_mutex.run(_take_due)):
            recorder, run = due[0](), due[1]
            if (
                recorder
                and run in recorder._to_seal
                and all(call.run != run for call in recorder._begun.copy().values())
            ):
                left -= 1
                try:
                    recorder._seal_own(run)
                except Exception as error:
                    log.error("run %r stays open until the adapter closes: %s", run, describe_error(error))

    def begin(self, key: Hashable, begun: Begun) -> None:
        """Follow a call, so that it is recorded as failed if `end` never comes. It does no I/O."""
        self._begun[key] = begun
        self._mutex.run(self._track)
        if len(self._begun) > MAX_OPEN_CALLS:
            [(oldest, call)] = islice(self._begun.items(), 1)
            self.lose(call.run, LossError(f"more than {MAX_OPEN_CALLS:,} calls are unfinished"))
            self.end(oldest)

    def end(self, key: Hashable) -> Begun | None:
        """Stop following a call. Do so after it is recorded, or its loss is."""
        begun = self._begun.pop(key, None)
        self._mutex.run(self._track)
        return begun

    def give_up(self, keys: Iterable[Hashable], error: BaseException | str | None = None) -> None:
        """Record those of the calls that are still followed as failed."""

        def fail(key: Hashable, mapper: Mapper) -> None:
            if begun := self._begun.get(key):  # another thread may have been first
                begun.fail(mapper, error=error or UNFINISHED)

        for key in keys:
            if begun := self._begun.get(key):
                self.record(begun.run, partial(fail, key), quietly=True, ends=key)

    def reread(self, run: str) -> None:
        """Have the next write look first for what others added to the run."""
        if slot := self._living(run):
            slot.stale = True

    def defer(self, run: str, event: Event[object]) -> None:
        """Have the run's next commit begin with `event`, which must name its records, since it may be drafted again."""
        self._mutex.run(lambda: self._deferred.setdefault(run, deque()).append(event))
        self._mutex.run(self._track)

    def commit_deferred(self, run: str, *, quietly: bool = False) -> None:
        try:
            self.write(run, lambda _: None)
        except Exception:  # `write` has counted the loss
            if self.on_error == "raise" and not quietly:
                raise

    def record(self, run: str, event: Event[Result], *, quietly: bool = False, ends: Hashable = None) -> Result | None:
        """`write` for something that has happened, so that a failure is a loss. `quietly` never raises it here.

        `ends` is the key of the call that it ends.
        """
        results: list[Result] = []
        unaccounted: list[BaseException] = [LossError("an interruption")]

        def attempt() -> None:
            try:
                results.append(self.write(run, event))
            except BaseException as error:
                unaccounted[0] = error
                if not isinstance(error, Exception) or (self.on_error == "raise" and not quietly):
                    raise

        def account() -> None:
            if unaccounted and not results:
                self.lose(run, unaccounted[0])
            unaccounted.clear()
            if ends is not None:
                self.end(ends)

        ensure(attempt, account)
        return results[0] if results else None

    def lose(self, run: str, error: BaseException, count: int = 1) -> None:
        """Account for events that were not recorded. It does no I/O: the run's next write, or `flush`, adds the gap.

        An error that was raised into a framework counts too, since a retry or a tool's wrapper may swallow it.
        """

        def owe() -> None:
            _busy.add(self)
            self._owed[run] += count
            self._unreported += count
            self._first_loss = self._first_loss or error

        self._mutex.run(owe)
        log.error("in run %r, %s not recorded: %s", run, _events(count), describe_error(error))

    def write(self, run: str, event: Event[Result]) -> Result:
        """Make one commit of what `event` drafts. If the run turns out to be sealed, `event` is called again."""
        slot = self._mutex.run(self._slot, run)
        return slot.lock.run(self._write_locked, run, slot, event)

    def _write_locked(self, run: str, slot: _Slot, event: Event[Result]) -> Result:
        while True:
            mapper, slot.mapper = slot.mapper, None
            slot.drafts.clear()
            if mapper is None or slot.stale or slot.is_shared:
                slot.stale = False
                mapper = mapper or self._new_mapper(run, slot.drafts.append)
                mapper.catch_up(self.sink.view())
            owed, deferred = self._owed.get(run, 0), self._mutex.run(lambda: list(self._deferred.get(run, ())))
            try:
                result = self._commit(run, slot, mapper, owed, deferred, event)
            except Exception as error:
                if isinstance(error, ConflictError) and self.sink.view().seal(mapper.run) is not None:
                    continue
                if deferred:  # one of them may be the cause, and would fail every later write
                    self.lose(run, error, len(deferred))
                    self._mutex.run(self._strike_off, run, 0, len(deferred))
                raise
            if owed or deferred:
                self._mutex.run(self._strike_off, run, owed, len(deferred))
            slot.drafts.clear()
            refused, mapper.refused = mapper.refused, []
            slot.mapper = mapper
            for refusal in refused:
                self.lose(run, refusal)
            return result

    def _commit(
        self, run: str, slot: _Slot, mapper: Mapper, owed: int, deferred: list[Event[object]], event: Event[Result]
    ) -> Result:
        given = self._given_run if self._given_run and self._given_run.name == run else None
        mapper.always_concerns([*self._subjects, *subjects_of(given)] if given else self._subjects)
        if owed:
            mapper.gap(None, f"{_events(owed)} not recorded: a write failed.")
        for earlier in deferred:
            earlier(mapper)
        result = event(mapper)
        if mapper.state.unread and slot.drafts and slot.drafts[-1].kind != "seal":
            mapper.state.unread = 0
            mapper.gap(None, _UNREAD)
            log.warning("in run %r: %s Make the token with --bodies.", run, _UNREAD)
        if slot.drafts:
            if len(self._used) < 2:
                self._used.add(run)
            is_unopened = mapper.run == run and CONTINUATION not in mapper.state.names
            self.sink.commit([*(unsent_continuation(given) if given and is_unopened else ()), *slot.drafts])
        return result

    def _commit_one(self, handle: Handle) -> Handle:
        self.sink.commit([handle])
        return handle

    def _look(self, run: str | None, question: Event[Result]) -> Result:
        self.drain()
        self.reread(run := self._which(run))
        return self.write(run, question)

    def _mark_late(self, chosen: RecordRef) -> Handle:
        """The adapter has sealed the run. Another outcome than the one it marked can only go into a continuation."""
        try:
            return self._commit_one(marks.draft_outcome(chosen.run, chosen.name, _OUTCOME))
        except ConflictError:
            log.warning("run %r was sealed when the adapter closed; pass keep_open=True to end it yourself", chosen.run)
        body = (view := self.sink.view()).body(view.lookup(chosen.run, chosen.name))
        again = self._look(chosen.run, lambda mapper: mapper.result(None, body and body.content, after=[chosen]))
        return self._commit_one(marks.draft_outcome(*locate(again, "")))

    def _seal_own(self, run: str) -> None:
        def seal(mapper: Mapper) -> None:
            state = mapper.state
            if state.run in state.names.values():  # or it is empty, or the program has sealed it
                if self._to_seal.get(run) and not state.marked and state.outcome and state.outcome.run == state.run:
                    mapper.mark_outcome(state.outcome, name=_OUTCOME)
                mapper.seal(_SEAL_NOTE)

        self.before_seal(run)
        self._look(run, seal)
        self.reread(run)
        self._to_seal.pop(run, None)
        self._mutex.run(self._track)

    def _wind_up(self, error: BaseException | None = None) -> None:
        self.give_up(list(self._begun), error)
        self._settle()
        for run in list(self._to_seal):
            try:
                self._seal_own(run)
            except Exception as cause:
                raise LossError(f"run {run!r} cannot be sealed yet: {cause}") from cause

    def _settle(self, runs: Container[str] | None = None) -> None:
        self.drain()
        for thread in list(self._strayed):
            try:
                self._claim(thread)
            except Exception as error:
                raise LossError(f"a run missed events, and cannot be named yet: {error}") from error
        for run in self._mutex.run(lambda: dict.fromkeys([*self._deferred, *self._owed])):
            if runs is None or run in runs:
                try:
                    self.write(run, lambda _: None)
                except Exception as error:
                    raise LossError(f"run {run!r} lost events, and its gap cannot be recorded yet: {error}") from error

    def _claim(self, thread: str) -> None:
        if error := self._strayed.get(thread):
            self.lose(self.run_of(thread), error)
            self._strayed.pop(thread, None)

    def _living(self, run: str) -> _Slot | None:
        held = self._slots.get(run)
        return held() if held else None

    def _which(self, run: str | None) -> str:
        if (chosen := run or self.named_run) is not None:
            return chosen
        if len(used := {*self._used, *self._deferred.copy(), *self._owed.copy()}) != 1:
            raise InputError(f"say which run: this adapter has recorded {'several' if used else 'none'}")
        return used.pop()

    # These run under the mutex.

    def _slot(self, run: str) -> _Slot:
        slot = self._recent.pop(run, None) or self._living(run) or _Slot()
        self._recent[run] = slot
        self._slots[run] = ref(slot, partial(self._slots.pop, run))
        while len(self._recent) > _RUNS_REMEMBERED:
            del self._recent[next(iter(self._recent))]
        return slot

    def _strike_off(self, run: str, owed: int, deferred: int) -> None:
        self._owed -= Counter({run: owed})
        for _ in range(deferred):
            self._deferred[run].popleft()
        if not self._deferred.get(run):
            self._deferred.pop(run, None)
        self._track()

    def _take_losses(self) -> tuple[int, BaseException | None]:
        losses = self._unreported, self._first_loss
        self._unreported, self._first_loss = 0, None
        return losses

    def _track(self) -> None:
        is_busy = self._owed or self._begun or self._strayed or self._deferred or self._to_seal
        (_busy.add if is_busy else _busy.discard)(self)


_recorders: WeakSet[Recorder] = WeakSet()
_busy: set[Recorder] = set()  # kept alive while they owe something to a run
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
