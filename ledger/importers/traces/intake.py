"""Records OTLP requests, which bring a trace in parts.

A span ends before the ancestors that say whose work it is, and in which run. So the spans of a trace that is not
complete are committed as raw evidence, in the run that has the trace's id for a name, and mapped together later. All
that waits is in the log: another process, or this one after a restart, goes on from there.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, repeat
from math import inf
from time import time
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

from msgspec.structs import replace

from ledger.api.ledger import Ledger, engine_of
from ledger.engine.engine import Engine
from ledger.errors import LedgerError
from ledger.importers.stream import Drafts, commit_drafts
from ledger.importers.summary import ImportCounts, Imported
from ledger.importers.traces.calls import mark_repeats, with_logs
from ledger.importers.traces.conventions import read, read_log
from ledger.importers.traces.drafting import DraftedRuns, RunDrafts, TraceDrafts, distinct
from ledger.importers.traces.layouts import read_signals
from ledger.importers.traces.missing_spans import lacks_spans
from ledger.importers.traces.operation import Operation
from ledger.importers.traces.span import LogRecord
from ledger.importers.traces.tree import Tree
from ledger.importers.traces.waiting import Waiting
from ledger.mapping.raw_spans import WAITING, draft_raw, draft_waited
from ledger.mapping.redact import Cleaner, Redact
from ledger.mapping.repeats import Memo
from ledger.recording.adapters import attach
from ledger.recording.handle import Handle
from ledger.util.forks import reset_in_child
from ledger.util.locks import Mutex, ensure
from ledger.util.worker import Worker

# Seconds without a new span, after which a trace is mapped as it is.
WITHOUT_ROOT = 600.0  # as long as clients wait for a model
WITH_MISSING = 10.0  # an SDK sends a batch of spans or of log records every 5 seconds
OUT_OF_ORDER = 2.0  # nothing is known to be missing, but the spans did not come as they ended

_RUNS_REMEMBERED = 256  # one that is forgotten is read back when it goes on
_TRACES_REMEMBERED = 65_536
_CALLS_REMEMBERED = 4_096
_TRACE_RUN = re.compile(r"[0-9a-f]{32}")

Vet = Callable[[list[Handle]], None]

log = logging.getLogger("ledger")


class _Due(NamedTuple):
    time: float
    runs: set[str]  # that its spans name, or that have a part of it
    is_rooted: bool  # it has its root, and that is no agent without any work


def _trim(remembered: dict[str, Any], most: int) -> None:
    for oldest in list(islice(remembered, max(len(remembered) - most, 0))):
        del remembered[oldest]


class WaitingTraces:
    """What one process knows of the traces that wait in one ledger. A thread of its own maps them when they are due."""

    def __init__(self, engine: Engine) -> None:
        self.settle = 0.0  # seconds for which even a trace that looks complete waits for more
        self._memo = Memo()
        self._engine = ref(engine)
        self._committing = Mutex()  # guards each change to what `_reset` makes
        self._reset()
        attach(engine, self)
        reset_in_child(self, WaitingTraces._reset)

    def _reset(self) -> None:
        self._remembered: dict[str, RunDrafts] = {}
        self.named: dict[str, list[str]] = {}  # the runs of the traces that never waited
        self.answered: dict[str, Operation] = {}  # the latest calls by response id, for a layer in another trace
        self._due: dict[str, _Due] = {}  # by trace
        self._timer = Worker("ledger-traces", self._until_due, self._map_due)
        self._wakes_at = inf

    def receive(
        self, request: Any, redact: Redact | None = None, vet: Vet | None = None, may_name: Sequence[str] | None = None
    ) -> Imported:
        """Commit a request's spans, mapped or raw.

        `vet` sees drafts of the records that they make, and refuses the request by raising. With `may_name`, a span
        takes no other agent from an ancestor.
        """
        arrivals: dict[str, list[Operation]] = {}
        clean = Cleaner(redact)
        for signal in filter(None, read_signals(request)):
            operation = read_log(signal, self._memo) if isinstance(signal, LogRecord) else read(signal, self._memo)
            operation.may_name = may_name
            arrivals.setdefault(signal.trace, []).append(operation.cleaned(clean))
        return self._commit(arrivals, vet=vet)

    def resume(self) -> None:
        """Find the traces that an earlier process left waiting. Their senders get the full time to go on."""
        if (engine := self._engine()) is None:
            return
        view = engine.view()
        for run in view.runs():
            if _TRACE_RUN.fullmatch(trace := run.partition("+")[0]) and (raw := list(view.run_entries(run, WAITING))):
                body = view.body(raw[-1])
                if body and isinstance(body.content, str) and body.content.startswith('{"received"'):
                    self._commit({trace: []})

    def before_seal(self, run: str) -> None:
        names = {run, run.rpartition("+")[0]}
        self._map([trace for trace, due in self._due.copy().items() if names & {trace, *due.runs}])

    def before_close(self) -> None:
        """A trace without its root stays raw, since its sender may go on after a restart."""
        try:
            self._map([trace for trace, due in self._due.copy().items() if due.is_rooted])
        except (LedgerError, OSError) as error:
            log.error("spans stay raw until the service starts again: %s", error)
        self._committing.run(self._due.clear)
        self._timer.wake()

    def _map(self, traces: Iterable[str], is_forced: bool = True) -> None:
        for trace in traces:
            if trace in self._due:
                self._commit({trace: []}, is_forced)

    def _commit(
        self, arrivals: dict[str, list[Operation]], is_forced: bool = False, vet: Vet | None = None
    ) -> Imported:
        engine, counts = self._engine(), ImportCounts()
        if engine is None or not arrivals:
            return counts.result("trace", 0)
        attempts: list[_Attempt] = []

        def drafts() -> Drafts:
            counts.reset()
            attempts[:] = [attempt := _Attempt(DraftedRuns(engine.view(), None, self._remembered), self, counts, vet)]
            for trace, arrived in arrivals.items():
                due = self._due.get(trace)
                attempt.advance(trace, arrived, is_forced, is_due=due is not None and due.time <= time())
                yield from zip(repeat(f"trace {trace}"), attempt.runs.take())

        def commit() -> Imported:
            added, [attempt] = commit_drafts(engine, drafts), attempts
            self._remembered.update(attempt.runs.used)
            _trim(self._remembered, _RUNS_REMEMBERED)
            _trim(self.named, _TRACES_REMEMBERED)
            _trim(self.answered, _CALLS_REMEMBERED)
            for trace in arrivals.keys() - attempt.due.keys():
                self._due.pop(trace, None)
            for warning in counts.warnings:  # an exporter reads no answer
                log.warning("%r If spans can be reordered, start the service with --settle.", warning)
            return counts.result("trace", added)

        # A commit that was interrupted may have landed. If it has not, the timer finds nothing to map.
        return self._committing.run(ensure, commit, lambda: self._schedule(attempts[0].due if attempts else {}))

    def _schedule(self, changes: dict[str, _Due]) -> None:
        self._due.update(changes)
        if any(due.time < self._wakes_at for due in changes.values()):
            self._timer.wake()
        if self._due:
            self._timer.start()

    def _until_due(self) -> float | None:
        self._wakes_at = inf  # so that a time which is set meanwhile wakes the timer
        if self._engine() is None or not (times := [due.time for due in self._due.copy().values()]):
            return None
        self._wakes_at = min(times)
        return self._wakes_at - time()

    def _map_due(self) -> None:
        for trace in [trace for trace, due in self._due.copy().items() if due.time <= time()]:
            try:
                self._map([trace], is_forced=False)
            except Exception as error:
                log.error("the spans that wait in run %r cannot be mapped yet: %s", trace, error)
                self._committing.run(self._postpone, trace)

    def _postpone(self, trace: str) -> None:
        if due := self._due.get(trace):
            self._due[trace] = due._replace(time=time() + WITH_MISSING)


def _merged(operations: list[Operation]) -> list[Operation]:
    """Return copies, since planning changes them and the commit may start over."""
    return with_logs(distinct([replace(each) for each in operations]))


class _Attempt:
    """One attempt at a commit."""

    def __init__(self, runs: DraftedRuns, intake: WaitingTraces, counts: ImportCounts, vet: Vet | None) -> None:
        self.runs = runs
        self.due: dict[str, _Due] = {}  # the traces that still wait
        self._intake, self._counts, self._vet = intake, counts, vet

    def advance(self, trace: str, arrived: list[Operation], is_forced: bool, is_due: bool) -> None:
        """Take in what has arrived of a trace. Late spans are marked at once, though they may have to wait."""
        waiting = self.runs[trace].state.waiting
        mapped_into = [*waiting.runs, *self._intake.named.get(trace, ())]
        runs = dict.fromkeys([*mapped_into, trace, *(each.run for each in arrived if each.run)])
        candidates = [self.runs[run] for run in runs]
        new = self._unmapped([each for each in arrived if not waiting.has(each)], candidates)
        overtaken = [drafts for drafts in candidates if any(map(drafts.is_late, new))]
        # Most requests only add to a trace that must wait anyway, and must not cost more as it grows.
        is_plain = all(each.role == "log" or (each.parent and each.id not in waiting.ids) for each in new)
        if arrived and is_plain and not (is_forced or is_due or mapped_into or self.runs[trace].state.spans):
            distinct(new)  # refuses now what could not be mapped later
            least = max(OUT_OF_ORDER, self._intake.settle) if waiting.has_root else WITHOUT_ROOT
            if new or waiting.operations:
                self._keep(trace, new, _Due(time() + least, set(), waiting.has_root))
        elif new or waiting.operations:
            self._map_or_keep(trace, new, mapped_into, is_forced, is_due)
        for drafts in overtaken:
            drafts.mark_late(self._counts)

    def _map_or_keep(
        self, trace: str, new: list[Operation], mapped_into: list[str], is_forced: bool, is_due: bool
    ) -> None:
        """Map a trace with its new spans, or keep those raw and set the time."""
        waiting, now = self.runs[trace].state.waiting, time()
        operations = _merged([*waiting.operations, *new])
        others = [self._intake.answered.get(each.response_id or "") for each in operations]
        mark_repeats([*operations, *(replace(each) for each in others if each and each.trace != trace)])
        run = next((run for run in mapped_into if any(self._has_parent(run, each) for each in operations)), trace)
        patience = self._patience(run, operations, waiting, new)
        # Another process may have received more of it since this one set the time.
        due = (waiting.received if is_due and not new else now) + patience
        if is_forced or due <= now:
            if waiting.operations:
                self._try_out(trace, new)
            self._map(Tree(trace, run), operations)
        else:
            is_placed = any(each.parent is None or self._has_parent(run, each) for each in operations)
            has_work = len(operations) > 1 or operations[0].role != "agent"
            self._keep(trace, new, _Due(due, {run}, is_placed and has_work))

    def _keep(self, trace: str, new: list[Operation], due: _Due) -> None:
        self._try_out(trace, new)
        mapper, waiting, now = self.runs[trace].mapper, self.runs[trace].state.waiting, time()
        for each in new:
            draft_raw(mapper, f"{WAITING}{waiting.count}", waiting.add(each, now), each.subjects)
        self._counts.runs[mapper.run] = None
        self._counts.notes.append(f"Spans of trace {trace} are kept raw, and wait for the rest of it.")
        self.due[trace] = due._replace(runs=due.runs | waiting.named)

    def _patience(self, run: str, operations: list[Operation], waiting: Waiting, new: list[Operation]) -> float:
        """Return for how many seconds a trace waits for more."""
        ids = {each.id for each in operations}
        tops = [each for each in operations if each.parent not in ids]
        placed = [each for each in tops if each.parent is None or self._has_parent(run, each)]
        if not placed:
            return WITHOUT_ROOT
        is_continued = any(each.parent is not None for each in placed)
        if len(placed) < len(tops) or (not is_continued and lacks_spans(operations)):
            return max(WITH_MISSING, self._intake.settle)
        is_last = waiting.stays_in_order(new) and not any(each.id in waiting.ids for each in placed)
        return max(0 if is_last else OUT_OF_ORDER, self._intake.settle)

    def _has_parent(self, run: str, operation: Operation) -> bool:
        return operation.parent in self.runs[run].state.spans

    def _unmapped(self, operations: list[Operation], candidates: Sequence[RunDrafts]) -> list[Operation]:
        """Leave out what was mapped before, as a sender repeats a request whose answer it missed."""
        new = []
        for each in operations:
            for drafts in candidates:
                if name := drafts.repeated(each):
                    self._counts.runs[drafts.state.names[name]] = None
                    break
            else:
                new.append(each)
        return new

    def _try_out(self, trace: str, operations: list[Operation]) -> None:
        """Vet the records that these spans make by themselves. Later they may be mapped at another sender's request."""
        if self._vet is not None and operations:
            apart = DraftedRuns(None, None)
            TraceDrafts(apart, Tree(trace, trace), _merged(operations), is_file=False)
            self._vet(apart.take())

    def _map(self, tree: Tree, operations: list[Operation]) -> None:
        drafted, trace = TraceDrafts(self.runs, tree, operations, is_file=False), tree.trace
        drafted.count(self._counts)
        runs, own = list(dict.fromkeys(node.run for node in drafted.planned)), self.runs[trace]
        handles = [handle for run in runs for handle in self.runs[run].handles]
        self._counts.count(handle.draft for handle in handles)
        for call in operations:
            if call.response_id and call.has_context:
                self._intake.answered[call.response_id] = replace(call, context=call.context[-1:], tools=None)
        if self._vet is not None and not own.state.waiting.operations:
            self._vet(handles)
        if own.state.waiting.operations:
            for run in runs:
                if run != trace:
                    draft_waited(self.runs[run].mapper, trace)
                    own.mapper.concerns(self.runs[run].state.subjects)
            draft_raw(own.mapper, *own.state.waiting.closing(runs))
        elif runs != [trace]:
            self._intake.named[trace] = runs


_intakes: WeakKeyDictionary[Engine, WaitingTraces] = WeakKeyDictionary()


def intake_of(engine: Engine) -> WaitingTraces:
    return _intakes.get(engine) or _intakes.setdefault(engine, WaitingTraces(engine))


def import_otlp(ledger: Ledger, request: Any, *, redact: Redact | None = None) -> Imported:
    """Record one export request of OTLP in one commit. Sending it again adds nothing, and runs stay open.

    A trace that is complete is mapped. Other spans are kept raw, and mapped when the rest arrives or a time limit
    passes.

    Args:
        ledger: Where to record it.
        request: Parsed OTLP/JSON, of spans or of log records.
        redact: Rewrites each text.

    Raises:
        InputError: An id or a span is malformed.
    """
    return intake_of(engine_of(ledger)).receive(request, redact)
