"""Records OTLP requests, which bring a trace in parts.

A span ends before the ancestors that say whose work it is, and in which run. So the spans of a trace that is not
complete are committed as raw evidence, in the run that has the trace's id for a name, and mapped together later. All
that waits is in the log: another process, or this one after a restart, goes on from there.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, repeat
from math import inf
from time import time
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary, ref

from msgspec.structs import replace

from ledger.api.ledger import Ledger, engine_of
from ledger.errors import LedgerError
from ledger.importers.documents import Place
from ledger.importers.stream import commit_drafts
from ledger.importers.summary import Imported, Tally
from ledger.importers.traces.calls import mark_repeats, with_logs
from ledger.importers.traces.conventions import read, read_log
from ledger.importers.traces.drafting import RunDrafts, Runs, TraceDrafts, distinct
from ledger.importers.traces.holes import shows_holes
from ledger.importers.traces.layouts import read_signals
from ledger.importers.traces.operation import Operation
from ledger.importers.traces.span import Log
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

if TYPE_CHECKING:
    from ledger.engine.engine import Engine

# Seconds without a new span, after which a trace is mapped as it is.
WITHOUT_ROOT = 600.0  # as long as clients wait for a model
WITH_HOLES = 10.0  # an SDK sends a batch of spans or of log records every 5 seconds
OUT_OF_ORDER = 2.0  # nothing is known to be missing, but the spans did not come as they ended

_RUNS_REMEMBERED = 256  # one that is forgotten is read back when it goes on
_TRACES_REMEMBERED = 65_536
_CALLS_REMEMBERED = 4_096
_TRACE_RUN = re.compile(r"[0-9a-f]{32}")

Vet = Callable[[list[Handle]], None]

log = logging.getLogger("ledger")


class _Due(NamedTuple):
    time: float
    trace: str
    runs: set[str]  # that its spans name
    is_rooted: bool  # it has its root, and that is no agent without any work


def _trim(remembered: dict[str, Any], most: int) -> None:
    for oldest in list(islice(remembered, max(len(remembered) - most, 0))):
        del remembered[oldest]


class Intake:
    """What one process knows of the traces that wait in one ledger. A thread of its own maps them when they are due."""

    def __init__(self, ledger: Engine) -> None:
        self.settle = 0.0  # seconds for which even a trace that looks complete waits for more
        self.memo = Memo()
        self._ledger = ref(ledger)
        self._committing = Mutex()  # guards each change to what `_reset` makes
        self._reset()
        attach(ledger, self)
        reset_in_child(self, Intake._reset)

    def _reset(self) -> None:
        self._remembered: dict[str, RunDrafts] = {}
        self.named: dict[str, list[str]] = {}  # the runs of the traces that never waited
        self.answered: dict[str, Operation] = {}  # the latest calls by response id, for a layer in another trace
        self._due: dict[str, _Due] = {}  # by the run in which the spans wait
        self._timer = Worker("ledger-traces", self._until_due, self._map_due)
        self._wakes_at = inf

    def receive(self, traces: dict[str, list[Operation]], homes: dict[str, str], vet: Vet | None = None) -> Imported:
        """Commit clean operations, mapped or raw. `homes` has each trace's own run."""
        return self._commit({homes[trace]: (trace, arrived) for trace, arrived in traces.items()}, False, vet)

    def resume(self) -> None:
        """Find the traces that an earlier process left waiting. Their senders get the full time to go on."""
        if (ledger := self._ledger()) is None:
            return
        view = ledger.view()
        for run in view.runs():
            if _TRACE_RUN.fullmatch(home := run.partition("+")[0]) and (raw := list(view.run_entries(run, WAITING))):
                body = view.body(raw[-1])
                if body and isinstance(body.content, str) and body.content.startswith('{"received"'):
                    self._commit({home: (home, [])}, False, None)

    def before_seal(self, run: str) -> None:
        names = {run, run.rpartition("+")[0]}
        self._map([home for home, due in self._due.copy().items() if names & {home, *due.runs}])

    def before_close(self) -> None:
        """A trace without its root stays raw, since its sender may go on after a restart."""
        try:
            self._map([home for home, due in self._due.copy().items() if due.is_rooted])
        except (LedgerError, OSError) as error:
            log.error("spans stay raw until the service starts again: %s", error)
        self._committing.run(self._due.clear)
        self._timer.wake()

    def _map(self, homes: Iterable[str], is_forced: bool = True) -> None:
        for home in homes:
            if due := self._due.get(home):
                self._commit({home: (due.trace, [])}, is_forced, None)

    def _commit(self, arrivals: dict[str, tuple[str, list[Operation]]], is_forced: bool, vet: Vet | None) -> Imported:
        ledger, tally = self._ledger(), Tally()
        if ledger is None or not arrivals:
            return tally.result("trace", 0, [])
        steps: list[_Step] = []

        def drafts() -> Iterator[tuple[Place, Handle]]:
            tally.reset()
            steps[:] = [step := _Step(Runs(ledger.view(), None, self._remembered), self, tally, vet)]
            for home, (trace, arrived) in arrivals.items():
                due = self._due.get(home)
                step.advance(home, trace, arrived, is_forced, is_due=due is not None and due.time <= time())
                yield from zip(repeat(f"trace {trace}"), step.runs.take())

        def commit() -> Imported:
            added, [step] = commit_drafts(ledger, drafts)[0], steps
            self._remembered.update(step.runs.used)
            _trim(self._remembered, _RUNS_REMEMBERED)
            _trim(self.named, _TRACES_REMEMBERED)
            _trim(self.answered, _CALLS_REMEMBERED)
            for home in arrivals.keys() - step.due.keys():
                self._due.pop(home, None)
            for warning in tally.warnings:  # an exporter reads no answer
                log.warning("%r If spans can be reordered, start the service with --settle.", warning)
            return tally.result("trace", added, list(step.found), step.notes)

        # A commit that was interrupted may have landed. If it has not, the timer finds nothing to map.
        return self._committing.run(ensure, commit, lambda: self._schedule(steps[0].due if steps else {}))

    def _schedule(self, changes: dict[str, _Due]) -> None:
        self._due.update(changes)
        if any(due.time < self._wakes_at for due in changes.values()):
            self._timer.wake()
        if self._due:
            self._timer.start()

    def _until_due(self) -> float | None:
        self._wakes_at = inf  # so that a time which is set meanwhile wakes the timer
        if self._ledger() is None or not (times := [due.time for due in self._due.copy().values()]):
            return None
        self._wakes_at = min(times)
        return self._wakes_at - time()

    def _map_due(self) -> None:
        for home in [home for home, due in self._due.copy().items() if due.time <= time()]:
            try:
                self._map([home], is_forced=False)
            except Exception as error:
                log.error("the spans that wait in run %r cannot be mapped yet: %s", home, error)
                self._committing.run(self._postpone, home)

    def _postpone(self, home: str) -> None:
        if due := self._due.get(home):
            self._due[home] = due._replace(time=time() + WITH_HOLES)


def _merged(operations: list[Operation]) -> list[Operation]:
    """Return copies, since planning changes them and the commit may start over."""
    return with_logs(distinct([replace(each) for each in operations]))


class _Step:
    """One attempt at a commit."""

    def __init__(self, runs: Runs, intake: Intake, tally: Tally, vet: Vet | None) -> None:
        self.runs = runs
        self.due: dict[str, _Due] = {}  # the traces that still wait
        self.found: dict[str, None] = {}
        self.notes: list[str] = []
        self._intake, self._tally, self._vet = intake, tally, vet

    def advance(self, home: str, trace: str, arrived: list[Operation], is_forced: bool, is_due: bool) -> None:
        """Take in what has arrived of a trace. Late spans are marked at once, though they may have to wait."""
        waiting = self.runs[home].state.waiting
        mapped_into = [*waiting.runs, *self._intake.named.get(home, ())]
        runs = dict.fromkeys([*mapped_into, home, *(each.run for each in arrived if each.run)])
        candidates = [self.runs[run] for run in runs]
        new = self._unmapped([each for each in arrived if not waiting.has(each)], candidates)
        overtaken = [drafts for drafts in candidates if any(map(drafts.is_late, new))]
        if new or waiting.operations:
            self._map_or_keep(home, trace, new, mapped_into, is_forced, is_due)
        for drafts in overtaken:
            drafts.mark_late(self._tally)

    def _map_or_keep(
        self, home: str, trace: str, new: list[Operation], mapped_into: list[str], is_forced: bool, is_due: bool
    ) -> None:
        """Map a trace with its new spans, or keep those raw and set the time."""
        waiting, now = self.runs[home].state.waiting, time()
        patience, operations, run = WITHOUT_ROOT, [], home
        # Most requests only add to a trace that has no root yet, and must not cost more as it grows.
        is_plain = all(each.role == "log" or (each.parent and each.id not in waiting.ids) for each in new)
        if is_forced or is_due or mapped_into or waiting.has_root or not is_plain or self.runs[home].state.spans:
            operations = _merged([*waiting.operations, *new])
            others = [self._intake.answered.get(each.response_id or "") for each in operations]
            mark_repeats([*operations, *(replace(each) for each in others if each and each.trace != trace)])
            run = next((run for run in mapped_into if any(self._has_parent(run, each) for each in operations)), home)
            patience = self._patience(run, operations, waiting, new)
        else:
            distinct(new)  # refuses now what could not be mapped later
        # Another process may have received more of it since this one set the time.
        is_ready = is_forced or not patience or (is_due and not new and waiting.received + patience <= now)
        if self._vet is not None and new and (waiting.operations or not is_ready):
            self._try_out(home, trace, new)
        if is_ready:
            self._map(home, Tree(trace, run), operations)
            return
        mapper = self.runs[home].mapper
        for each in new:
            draft_raw(mapper, f"{WAITING}{waiting.count}", waiting.add(each, now), each.subjects)
        self.found[mapper.run] = None
        self.notes.append(f"Spans of trace {trace} are kept raw, and wait for the rest of it.")
        is_placed = any(each.parent is None or self._has_parent(run, each) for each in operations)
        is_rooted = is_placed and (len(operations) > 1 or operations[0].role != "agent")
        start = waiting.received if is_due else now
        self.due[home] = _Due(start + patience, trace, {run, *waiting.named}, is_rooted)

    def _patience(self, run: str, operations: list[Operation], waiting: Waiting, new: list[Operation]) -> float:
        """Return for how many seconds a trace waits for more."""
        ids = {each.id for each in operations}
        tops = [each for each in operations if each.parent not in ids]
        placed = [each for each in tops if each.parent is None or self._has_parent(run, each)]
        if not placed:
            return WITHOUT_ROOT
        is_late = any(each.parent is not None for each in placed)
        if len(placed) < len(tops) or (not is_late and shows_holes(operations)):
            return max(WITH_HOLES, self._intake.settle)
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
                    self.found[drafts.state.names[name]] = None
                    break
            else:
                new.append(each)
        return new

    def _try_out(self, home: str, trace: str, operations: list[Operation]) -> None:
        """Vet the records that these spans make by themselves. Later they may be mapped at another sender's request."""
        assert self._vet is not None
        apart = Runs(None, None)
        TraceDrafts(apart, Tree(trace, home), _merged(operations), is_file=False)
        self._vet(apart.take())

    def _map(self, home: str, tree: Tree, operations: list[Operation]) -> None:
        drafted = TraceDrafts(self.runs, tree, operations, is_file=False)
        drafted.count(self._tally)
        self.found.update(drafted.runs)
        runs, own = list(dict.fromkeys(node.run for node in drafted.planned)), self.runs[home]
        for handle in (handle for run in runs for handle in self.runs[run].handles):
            self._tally.count(handle.draft)
        for call in operations:
            if call.response_id and call.has_context:
                self._intake.answered[call.response_id] = replace(call, context=call.context[-1:], tools=None)
        if self._vet is not None and not own.state.waiting.operations:
            self._vet([handle for run in runs for handle in self.runs[run].handles])
        if own.state.waiting.operations:
            for run in runs:
                if run != home:
                    draft_waited(self.runs[run].mapper, home)
                    own.mapper.concerns(self.runs[run].state.subjects)
            draft_raw(own.mapper, *own.state.waiting.closing(runs))
        elif runs != [home]:
            self._intake.named[home] = runs


_intakes: WeakKeyDictionary[Engine, Intake] = WeakKeyDictionary()


def intake_of(ledger: Engine) -> Intake:
    return _intakes.get(ledger) or _intakes.setdefault(ledger, Intake(ledger))


def import_otlp(
    ledger: Ledger,
    request: Any,
    *,
    redact: Redact | None = None,
    run: Callable[[str], str] | None = None,
    vet: Vet | None = None,
    may_name: Sequence[str] | None = None,
) -> Imported:
    """Record one parsed OTLP/JSON export request, of spans or of log records, in one commit.

    A trace that is complete is mapped. Other spans are kept raw, and mapped when the rest arrives or a time limit
    passes. Sending a request again adds nothing, and runs stay open. `run` gives a trace id's run, for spans that name
    none. `vet` sees drafts of the records that the spans make, and refuses the request by raising. With `may_name`, a
    span takes no other agent from an ancestor. Raises InputError.
    """
    traces: dict[str, list[Operation]] = {}
    clean, intake = Cleaner(redact), intake_of(engine_of(ledger))
    for signal in filter(None, read_signals(request)):
        operation = read_log(signal, intake.memo) if isinstance(signal, Log) else read(signal, intake.memo)
        operation.may_name = may_name
        traces.setdefault(signal.trace, []).append(operation.cleaned(clean))
    homes = {trace: run(trace) if run else trace for trace in traces}
    return intake.receive(traces, homes, vet)
