"""What all live adapters share: committing the mapping's drafts, accounting for losses, and ending a run."""

from __future__ import annotations

import asyncio
import atexit
import logging
import os
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple, Self, TypeVar
from weakref import WeakSet

from ledger.errors import ConflictError, InputError, NotFoundError, StorageError
from ledger.limits import MAX_OPEN_CALLS
from ledger.mapping.mapper import Mapper, RecordRef
from ledger.mapping.redact import Cleaner, Redact, describe_error, fit_name
from ledger.recording import marks
from ledger.recording.adapters import adapters_of, attach
from ledger.recording.agent import choice
from ledger.recording.batch import Sink
from ledger.records.handle import Handle, Ref, locate
from ledger.records.names import check_name, fresh_name
from ledger.tlog.keys import Signer

Result = TypeVar("Result")
OnError = Literal["raise", "log"]

log = logging.getLogger("ledger")

UNFINISHED = "The call began and never returned: it failed, or was cancelled or interrupted."
_UNREAD = "The adapter may not read the run's earlier model calls, so links to them are missing."

_RUNS_REMEMBERED = 128  # one that is forgotten is read back from the ledger when it goes on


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
        self.lock = threading.Lock()
        self.users = 0
        self.mapper: Mapper | None = None
        self.stale = False
        self.drafts: list[Handle] = []


class Recorder:
    """The base of the adapters. `ledger` is a ledger, embedded or remote, or one of its runs.

    `run` names the run. `redact` rewrites each text before it is committed. With `on_error="log"` a failed write does
    not fail the agent's step. `keys` has the signers of agents that hold their own.
    """

    imported = False

    def __init__(
        self,
        ledger: Any,
        run: str | None = None,
        *,
        subjects: str | Iterable[str] | None = None,
        redact: Redact | None = None,
        on_error: OnError = "raise",
        keys: Mapping[str, Signer] | None = None,
    ) -> None:
        if hasattr(type(ledger), "mark_outcome"):
            ledger, run = ledger.sink, ledger.name if run is None else run
        self.sink: Sink = getattr(ledger, "blocking", ledger)
        if not hasattr(self.sink, "commit"):
            raise InputError(f"an adapter records into an open ledger or one of its runs, not {ledger!r:.80}")
        self.named_run = None if run is None else check_name(run, "run's name")
        self.on_error: OnError = choice(on_error, OnError, "on_error")
        self._subjects = [subjects] if isinstance(subjects, str) else list(subjects or ())
        Cleaner(redact)  # refuses now what is no function
        self._redact = redact
        self._keys = keys
        self.pseudonym = lru_cache(_RUNS_REMEMBERED)(self.sink.pseudonym)
        self._used: set[str] = set()  # at most two: enough to tell whether there is just one
        self._reset()
        _recorders.add(self)
        attach(self.sink, self)

    def _reset(self) -> None:
        self._mutex = threading.Lock()
        self._slots: OrderedDict[str, _Slot] = OrderedDict()
        self._owed: Counter[str] = Counter()  # losses for which no gap is recorded yet, by run
        self._begun: dict[Hashable, Begun] = {}
        self._strayed: dict[str, Exception] = {}  # threads whose runs missed events and are not yet known by name
        self._unreported = 0
        self._first_loss: BaseException | None = None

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
        """Return the name of the run that a thread or conversation is recorded in."""
        return self.named_run or self.pseudonym(str(thread))

    def enter(self, thread: object) -> str:
        """`run_of` for an invocation that is starting. A remote ledger may be unable to give the name just now."""
        try:
            run = self.run_of(thread)
        except Exception as error:
            if self.on_error == "raise":
                raise
            self._strayed[str(thread)] = error
            _busy.add(self)
            log.error("a thread's run cannot be named, so it goes on in another: %s", describe_error(error))
            return fresh_name()
        self._claim(str(thread))
        return run

    def latest_decision(self, run: str | None = None, *, agent: str | None = None) -> RecordRef | None:
        """Return the run's last decision, or the agent's, in a form that `ledger.prove` and citations take."""
        self.drain()
        run = self._which(run)
        self.reread(run)
        return self.write(
            run, lambda mapper: mapper.state.latest.get(fit_name(agent)) if agent else mapper.state.decision
        )

    def mark_outcome(self, decision: Ref | RecordRef | None = None, *, run: str | None = None) -> Handle:
        """Mark a decision, by default the latest, as its run's outcome."""
        chosen = decision or self.latest_decision(run)
        if chosen is None:
            raise NotFoundError(f"run {self._which(run)!r} has no decision yet")
        home, name = locate(chosen, self._which(run) if isinstance(chosen, str) else "")
        handle = marks.draft_outcome(home, name)
        self.sink.commit([handle])
        return handle

    def seal(self, run: str | None = None, *, note: Any = None) -> Handle:
        """Close the run for good, or its continuation if it has gone on since."""
        self.drain()
        run = self._which(run)
        self.reread(run)
        for adapter in adapters_of(self.sink):
            adapter.before_seal(run)
        with self._slot(run) as slot:
            state = self._mapper(run, slot).state
            begun = state.sealed_run is None or state.run in state.names.values()
            handle = marks.draft_seal(state.run if begun else state.sealed_run or run, note)
            self.sink.commit([handle])
            slot.stale = True
        return handle

    def flush(self) -> None:
        """Commit all that waits. Raises LossError if anything was lost since the last flush."""
        self._settle()
        with self._mutex:
            count, cause = self._unreported, self._first_loss
            self._unreported, self._first_loss = 0, None
        if cause is not None:
            raise LossError(f"{_events(count)} not recorded, because of {describe_error(cause)}") from cause

    def close(self, error: BaseException | None = None) -> None:
        """Record unfinished calls as failed, by `error` if given, and flush. It seals nothing and closes no ledger."""
        self._give_up(list(self._begun), error)
        self.flush()

    def before_seal(self, run: str) -> None:
        """Settle with `run`, whether it is one that was named or a continuation of one."""
        names = (run, run.rpartition("+")[0])
        self._give_up([key for key, begun in list(self._begun.items()) if begun.run in names])
        self._settle(names)

    def before_close(self) -> None:
        self._give_up(list(self._begun))
        try:
            self._settle()
        except LossError as error:
            log.error("%s", error)

    def drain(self) -> None:
        """For an adapter that buffers: write what waits, and tell `lose` of what fails."""

    def begin(self, key: Hashable, begun: Begun) -> None:
        """Follow a call, so that it is recorded as failed if `end` never comes. It does no I/O."""
        with self._mutex:
            self._begun[key] = begun
            _busy.add(self)
            oldest = self._begun.pop(next(iter(self._begun))) if len(self._begun) > MAX_OPEN_CALLS else None
        if oldest:
            self.lose(oldest.run, LossError(f"more than {MAX_OPEN_CALLS:,} calls are unfinished"))

    def end(self, key: Hashable) -> Begun | None:
        with self._mutex:
            begun = self._begun.pop(key, None)
            self._rest()
        return begun

    def reread(self, run: str) -> None:
        """Have the next write look first for what other processes added to the run."""
        if slot := self._slots.get(run):
            slot.stale = True

    def record(self, run: str, event: Callable[[Mapper], Result], *, quietly: bool = False) -> Result | None:
        """`write` for something that has happened, so that a failure is a loss. `quietly` never raises it here."""
        try:
            return self.write(run, event)
        except Exception as error:
            self.lose(run, error)
            if self.on_error == "raise" and not quietly:
                raise
            return None

    def lose(self, run: str, error: BaseException, count: int = 1) -> None:
        """Account for events that were not recorded. It does no I/O: the run's next write, or `flush`, adds the gap.

        An error that was raised into a framework counts too, since a retry or a tool's wrapper may swallow it.
        """
        with self._mutex:
            self._owed[run] += count
            self._unreported += count
            self._first_loss = self._first_loss or error
            _busy.add(self)
        log.error("in run %r, %s not recorded: %s", run, _events(count), describe_error(error))

    def write(self, run: str, event: Callable[[Mapper], Result]) -> Result:
        """Make one commit of what `event` drafts. If the run turns out to be sealed, `event` is called again."""
        if len(self._used) < 2:
            self._used.add(run)
        with self._slot(run) as slot:
            while True:
                mapper = self._mapper(run, slot)
                try:
                    return self._commit(run, slot, mapper, event)
                except BaseException as error:
                    slot.mapper = None  # it takes its drafts as committed
                    if not isinstance(error, ConflictError) or self.sink.view().seal(mapper.run) is None:
                        raise
                finally:
                    slot.drafts.clear()

    def _settle(self, runs: Container[str] | None = None) -> None:
        self.drain()
        for thread in list(self._strayed):
            try:
                self._claim(thread)
            except Exception as error:
                raise LossError(f"a run missed events, and cannot be named yet: {error}") from error
        for run in list(self._owed):
            if runs is None or run in runs:
                try:
                    self.write(run, lambda _: None)
                except Exception as error:
                    raise LossError(f"run {run!r} lost events, and its gap cannot be recorded yet: {error}") from error

    def _claim(self, thread: str) -> None:
        run = self.run_of(thread)
        if error := self._strayed.pop(thread, None):
            self.lose(run, error)

    def _give_up(self, keys: Iterable[Hashable], error: BaseException | str | None = None) -> None:
        for key in keys:
            if begun := self.end(key):
                self.record(begun.run, partial(begun.fail, error=error or UNFINISHED), quietly=True)

    def _rest(self) -> None:
        if not (self._owed or self._begun or self._strayed):
            _busy.discard(self)

    def _commit(self, run: str, slot: _Slot, mapper: Mapper, event: Callable[[Mapper], Result]) -> Result:
        if owed := self._owed.get(run):
            mapper.gap(None, f"{_events(owed)} not recorded: a write failed.")
        result = event(mapper)
        if slot.drafts:
            if mapper.state.unread:
                mapper.state.unread = 0
                mapper.gap(None, _UNREAD)
                log.warning("in run %r: %s Make the token with --bodies.", run, _UNREAD)
            mapper.concerns(self._subjects)
            self.sink.commit(slot.drafts[:])
        if owed:
            with self._mutex:
                self._owed -= Counter({run: owed})
                self._rest()
        return result

    def _mapper(self, run: str, slot: _Slot) -> Mapper:
        mapper, slot.mapper = slot.mapper, None
        if mapper is None or slot.stale:
            slot.stale = False
            mapper = mapper or Mapper(
                run, slot.drafts.append, imported=self.imported, redact=self._redact, keys=self._keys
            )
            mapper.catch_up(self.sink.view())
        slot.mapper = mapper
        return mapper

    @contextmanager
    def _slot(self, run: str) -> Iterator[_Slot]:
        with self._mutex:
            slot = self._slots.get(run) or self._slots.setdefault(run, _Slot())
            slot.users += 1
            self._slots.move_to_end(run)
            if len(self._slots) > _RUNS_REMEMBERED:
                idle = next((name for name, other in self._slots.items() if not other.users), None)
                self._slots.pop(idle or "", None)
        try:
            with slot.lock:
                yield slot
        finally:
            with self._mutex:
                slot.users -= 1

    def _which(self, run: str | None) -> str:
        if (chosen := run or self.named_run) is not None:
            return chosen
        if len(self._used) != 1:
            raise InputError(f"say which run: this adapter has recorded {'several' if self._used else 'none'}")
        return next(iter(self._used))


_recorders: WeakSet[Recorder] = WeakSet()
_busy: set[Recorder] = set()  # kept alive while they owe a gap or follow a call


@atexit.register
def _close_all() -> None:
    for recorder in list(_recorders):
        try:
            recorder.close()
        except Exception as error:
            log.error("at exit: %s", describe_error(error))


def _after_fork() -> None:
    """The parent's locks may be held, and its losses are its own to report."""
    for recorder in _recorders:
        recorder._reset()


os.register_at_fork(after_in_child=_after_fork)
