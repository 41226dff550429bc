"""Records the traces of a file."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import repeat
from typing import TYPE_CHECKING

from ledger.errors import InputError
from ledger.importers.documents import Placed, error_at
from ledger.importers.stream import Drafts, commit_drafts, numbered
from ledger.importers.summary import ImportCounts, Imported
from ledger.importers.traces.calls import mark_repeats, with_logs
from ledger.importers.traces.conventions import read, read_log
from ledger.importers.traces.drafting import DraftedRuns, TraceDrafts, distinct
from ledger.importers.traces.layouts import read_signals
from ledger.importers.traces.operation import Operation
from ledger.importers.traces.recording import record_time
from ledger.importers.traces.span import LogRecord, Span
from ledger.importers.traces.tree import Tree
from ledger.limits import MAX_FILE_SPANS
from ledger.lineage.late_spans import LATE_SPANS
from ledger.mapping.redact import Redact
from ledger.mapping.repeats import Memo, exact_form
from ledger.recording.marks import draft_seal

if TYPE_CHECKING:
    from ledger.engine.engine import Engine


def read_traces(values: Iterable[Placed]) -> tuple[dict[str, list[Operation]], int]:
    """Return the distinct spans of a file by trace, with their log records, and how much else was passed over."""
    traces: dict[str, list[Operation]] = {}
    last: dict[tuple[str, str], Span] = {}
    logs, memo, count, passed_over = dict[bytes, int](), Memo(), 0, 0
    for request, (place, value) in enumerate(values):
        try:
            signals = read_signals(value)
            if (count := count + len(signals)) > MAX_FILE_SPANS:
                raise InputError(f"a file may have {MAX_FILE_SPANS:,} spans; split it")
            for signal in signals:
                if signal is None:
                    passed_over += 1
                elif isinstance(signal, LogRecord):
                    if logs.setdefault(exact_form(signal), request) == request:  # equal ones in it are each a message
                        traces.setdefault(signal.trace, []).append(read_log(signal, memo))
                elif last.get((signal.trace, signal.id)) != signal:
                    last[signal.trace, signal.id] = signal
                    traces.setdefault(signal.trace, []).append(read(signal, memo))
        except InputError as error:
            raise error_at(place, error) from None
    traces = {trace: with_logs(distinct(operations)) for trace, operations in traces.items()}
    mark_repeats(operation for operations in traces.values() for operation in operations)
    return traces, passed_over


def import_traces(engine: Engine, values: Iterable[Placed], name: str | None, redact: Redact | None) -> Imported:
    """Record a file's values, and seal each run if the file has the roots of its traces."""
    traces, passed_over = read_traces(values)
    if not traces:
        raise InputError("it holds no spans")
    names = {trace: trace if name is None else numbered(name, number) for number, trace in enumerate(traces, 1)}
    counts = ImportCounts()

    def drafts() -> Drafts:
        counts.reset()
        runs, last, unrooted = DraftedRuns(engine.view(), redact), dict[str, TraceDrafts](), set[str]()
        for trace in sorted(traces, key=lambda trace: max(each.end for each in traces[trace])):
            # The first release put a span into its trace's run, whichever run it named.
            is_placed = any(each.run and each.id in runs[names[trace]].state.names for each in traces[trace])
            tree = Tree(trace, names[trace], is_forced=name is not None or is_placed)
            drafted = TraceDrafts(runs, tree, traces[trace], is_file=True)
            drafted.count(counts)
            for run in dict.fromkeys(node.run for node in drafted.late):
                runs[run].mark_late(counts)
            gained = {node.run for node in drafted.new}
            last.update(dict.fromkeys(gained, drafted))
            if all(each.parent is not None for each in traces[trace]):
                unrooted |= gained
            if trace in gained and trace not in unrooted and name is None:  # no other trace has this run
                _end(runs, trace, last.pop(trace))
            handles = runs.take()
            counts.count(handle.draft for handle in handles)
            yield from zip(repeat(f"trace {trace}"), handles)
            if name is None and trace not in last:
                runs.used.pop(trace, None)
        for run, drafted in last.items():
            if run in unrooted:
                counts.notes.append(
                    f"Run {runs[run].mapper.run} is left open: the file lacks the root span of its trace."
                )
            else:
                _end(runs, run, drafted)
        yield from zip(repeat("the end of the file"), runs.take())

    added = commit_drafts(engine, drafts)
    if not added:
        view = engine.view()
        counts.count(entry.record for run in counts.runs for entry in view.run_entries(run))
    if passed_over:
        counts.notes.append(f"Metrics, and log records that are not GenAI content, passed over: {passed_over:,}.")
    return counts.result("trace", added)


def _end(runs: DraftedRuns, run: str, last: TraceDrafts) -> None:
    """Mark the outcome of a run's last trace, and seal the run, as of that trace's end."""
    drafts, time = runs[run], record_time(max(node.operation.end for node in last.planned))
    mapper, first = drafts.mapper, len(drafts.handles)
    outcome = mapper.state.lanes[last.recording.tree.trace].outcome
    is_in_doubt = last.recording.has_failed or LATE_SPANS in mapper.state.names  # an earlier answer may be last
    if outcome and outcome.run == mapper.run and not is_in_doubt and not mapper.state.marked:
        mapper.mark_outcome(outcome, name="outcome")
    drafts.handles.append(draft_seal(mapper.run))
    if time is not None:
        for handle in drafts.handles[first:]:
            handle.draft.time = time
