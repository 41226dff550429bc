"""Commits what the mapping drafts for a live adapter, and accounts for each event that is lost.

An exception may be raised at any line, by a signal handler or a time limit. So locks are `Mutex`es, and what is owed
is struck off only after its commit. At worst a run then gets a gap for something that it has.
"""

from __future__ import annotations

import logging
from collections import Counter, deque
from collections.abc import Callable, Container, Hashable, Iterable
from functools import partial
from itertools import islice
from typing import Literal, NamedTuple, TypeVar
from weakref import ref

from ledger.errors import ConflictError, LossError
from ledger.limits import MAX_OPEN_CALLS
from ledger.mapping.branches import Branch
from ledger.mapping.mapper import Mapper, RecordRef
from ledger.mapping.redact import describe_error
from ledger.recording.adapters import CallRecorder
from ledger.recording.batch import Sink
from ledger.recording.handle import Handle
from ledger.recording.run import AsyncRun, Run, subjects_of, unsent_continuation
from ledger.records.kinds.base import Contribution
from ledger.records.names import CONTINUATION
from ledger.util.forks import reset_in_child
from ledger.util.locks import Mutex, ensure

Result = TypeVar("Result")
Event = Callable[[Mapper], Result]
OnError = Literal["raise", "log"]

log = logging.getLogger("ledger")

UNFINISHED = "The call began and never returned: it failed, or was cancelled or interrupted."
_UNREAD = "The adapter may not read the run's earlier model calls, so links to them are missing."

RUNS_REMEMBERED = 128  # one that is forgotten is read back from the ledger when it goes on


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


class Committer(CallRecorder):
    """Keeps a mapper for each run, follows the calls that are under way, and owes a gap for each loss.

    `given_run` is the run that the program passed in place of a ledger, whose subjects and continuation count too.
    """

    def __init__(
        self,
        sink: Sink,
        given_run: Run | AsyncRun | None,
        subjects: list[str],
        new_mapper: Callable[..., Mapper],
        on_error: OnError,
    ) -> None:
        self.sink = sink
        self.on_error = on_error
        self._given_run = given_run
        self._subjects = subjects
        self._new_mapper = new_mapper
        self._used: set[str] = set()  # at most two: enough to tell whether there is just one
        self._mutex = Mutex()
        self._reset()
        reset_in_child(self, type(self)._reset)  # the parent's runs and losses are its own to settle

    def _reset(self) -> None:
        self._slots: dict[str, ref[_Slot]] = {}  # with no callback in Python, which would swallow an interruption
        self._recent: dict[str, _Slot] = {}  # keeps the latest of them alive
        self._owed: Counter[str] = Counter()  # losses for which no gap is recorded yet, by run
        self._begun: dict[Hashable, Begun] = {}
        self._deferred: dict[str, deque[Event[object]]] = {}
        self._unreported = 0
        self._first_loss: BaseException | None = None
        _busy.discard(self)

    def flush(self) -> None:
        """Commit all that waits.

        Raises:
            LossError: Something was not recorded since the last flush.
        """
        self._settle()
        count, cause = self._mutex.run(self._take_losses)
        if cause is not None:
            raise LossError(f"{_events(count)} not recorded, because of {describe_error(cause)}") from cause

    def _drain(self) -> None:
        """Write what waits in an adapter that buffers, and tell `_lose` of what fails."""

    def before_declaration(self, run: str) -> None:
        for name in (run, run.rpartition("+")[0]):
            if slot := self._living(name):
                slot.is_shared = True

    def _include(self, run: str, branch: Branch, sink: Sink, handle: Handle) -> None:
        """Count a record that the program is making by hand in `branch` among what later text there may rest on."""
        if sink is self.sink and handle.run == run and isinstance(handle.draft, Contribution):
            self._mutex.run(self._slot, run).is_shared = True
            branch.done.append(RecordRef(run, handle.name))

    def _begin_call(self, key: Hashable, begun: Begun) -> None:
        """Follow a call, so that it is recorded as failed if `_end_call` never comes. It does no I/O."""
        self._begun[key] = begun
        self._mutex.run(self._track)
        if len(self._begun) > MAX_OPEN_CALLS:
            [(oldest, call)] = islice(self._begun.items(), 1)
            self._lose(call.run, LossError(f"more than {MAX_OPEN_CALLS:,} calls are unfinished"))
            self._end_call(oldest)

    def _end_call(self, key: Hashable) -> None:
        """Stop following a call. Do so after it is recorded, or its loss is."""
        self._begun.pop(key, None)
        self._mutex.run(self._track)

    def _give_up(self, keys: Iterable[Hashable], error: BaseException | str | None = None) -> None:
        """Record those of the calls that are still followed as failed."""

        def fail(key: Hashable, mapper: Mapper) -> None:
            if begun := self._begun.get(key):  # another thread may have been first
                begun.fail(mapper, error=error or UNFINISHED)

        for key in keys:
            if begun := self._begun.get(key):
                self._record_event(begun.run, partial(fail, key), quietly=True, ends=key)

    def _reread(self, run: str) -> None:
        """Have the next write look first for what others added to the run."""
        if slot := self._living(run):
            slot.stale = True

    def _defer(self, run: str, event: Event[object]) -> None:
        """Have the run's next commit begin with `event`, which must name its records, since it may be drafted again."""
        self._mutex.run(lambda: self._deferred.setdefault(run, deque()).append(event))
        self._mutex.run(self._track)

    def _commit_deferred(self, run: str, *, quietly: bool = False) -> None:
        """Commit what `_defer` was given. `quietly` is as for `_record_event`."""
        try:
            self._write_event(run, lambda _: None)
        except Exception:  # `_write_event` has counted the loss
            if self.on_error == "raise" and not quietly:
                raise

    def _record_event(
        self, run: str, event: Event[Result], *, quietly: bool = False, ends: Hashable = None
    ) -> Result | None:
        """Write something that has happened, so that a failure is a loss.

        With `quietly` the failure is never raised here. `ends` is the key of the call that it ends.
        """
        results: list[Result] = []
        unaccounted: list[BaseException] = [LossError("an interruption")]

        def attempt() -> None:
            try:
                results.append(self._write_event(run, event))
            except BaseException as error:
                unaccounted[0] = error
                if not isinstance(error, Exception) or (self.on_error == "raise" and not quietly):
                    raise

        def account() -> None:
            if unaccounted and not results:
                self._lose(run, unaccounted[0])
            unaccounted.clear()
            if ends is not None:
                self._end_call(ends)

        ensure(attempt, account)
        return results[0] if results else None

    def _lose(self, run: str, error: BaseException, count: int = 1) -> None:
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

    def _write_event(self, run: str, event: Event[Result]) -> Result:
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
                    self._lose(run, error, len(deferred))
                    self._mutex.run(self._strike_off, run, 0, len(deferred))
                raise
            if owed or deferred:
                self._mutex.run(self._strike_off, run, owed, len(deferred))
            slot.drafts.clear()
            refused, mapper.refused = mapper.refused, []
            slot.mapper = mapper
            for refusal in refused:
                self._lose(run, refusal)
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

    def _settle(self, runs: Container[str] | None = None) -> None:
        self._drain()
        for run in self._mutex.run(lambda: dict.fromkeys([*self._deferred, *self._owed])):
            if runs is None or run in runs:
                try:
                    self._write_event(run, lambda _: None)
                except Exception as error:
                    raise LossError(f"run {run!r} lost events, and its gap cannot be recorded yet: {error}") from error

    def _calls_in(self, runs: Container[str]) -> list[Hashable]:
        return [key for key, begun in self._begun.copy().items() if begun.run in runs]

    def _living(self, run: str) -> _Slot | None:
        held = self._slots.get(run)
        return held() if held else None

    # These run under the mutex.

    def _slot(self, run: str) -> _Slot:
        slot = self._recent.pop(run, None) or self._living(run) or _Slot()
        self._recent[run] = slot
        self._slots[run] = ref(slot, partial(self._slots.pop, run))
        while len(self._recent) > RUNS_REMEMBERED:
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
        (_busy.add if self._is_busy() else _busy.discard)(self)

    def _is_busy(self) -> bool:
        return bool(self._owed or self._begun or self._deferred)


_busy: set[Committer] = set()  # kept alive while they owe something to a run
