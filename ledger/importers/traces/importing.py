"""Records the spans of a file or of an OTLP request. Each trace is a run."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import repeat
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from ledger.errors import ConflictError, InputError
from ledger.importers.documents import Place, Placed, error_at
from ledger.importers.stream import Imported, commit_drafts, numbered
from ledger.importers.traces.dedupe import SpanRecall
from ledger.importers.traces.layouts import is_other_signal, read_spans
from ledger.importers.traces.recording import record_spans
from ledger.importers.traces.span import Span
from ledger.limits import MAX_FILE_SPANS, MAX_SPAN_VERSIONS
from ledger.mapping.mapper import Mapper
from ledger.mapping.redact import Redact
from ledger.recording.marks import draft_outcome, draft_seal
from ledger.records.handle import Handle
from ledger.records.view import LogView

if TYPE_CHECKING:
    from ledger.engine.engine import Core

Traces = dict[str, dict[tuple[str, int], Span]]  # by trace, and then by id and version
Vet = Callable[[list[Handle]], None]

_RUNS_REMEMBERED = 64  # for each ledger; one that is forgotten is read back when it goes on


class _Draft:
    """Drafts the spans of one run. It takes them as committed, so it serves again only if they were."""

    def __init__(self, run: str, redact: Redact | None) -> None:
        self.handles: list[Handle] = []
        self.mapper = Mapper(run, self.handles.append, imported=True, redact=redact, recall=SpanRecall)
        self.notes: list[str] = []

    def add(self, view: LogView, given: Iterable[Span], whole: bool) -> list[str]:
        """Draft those of the spans that are new, and return the runs that have any of them."""
        mapper, self.notes = self.mapper, []
        mapper.catch_up(view)
        recall = cast(SpanRecall, mapper.recall)
        spans = self._named(view, recall, given, whole)
        new = [span for name, span in spans.items() if name not in recall.names]
        last = record_spans(mapper, new, spans, recall.children, whole=whole)
        if whole and new:
            if any(span.parent is None for span in spans.values()):
                self.handles += [draft_outcome(mapper.run, last.name, "outcome")] if last else []
                self.handles.append(draft_seal(mapper.run))
            else:
                self.notes.append(f"Run {mapper.run} is left open: the file lacks the root span of its trace.")
        return [recall.names[name] for name in spans]

    def _named(self, view: LogView, recall: SpanRecall, given: Iterable[Span], whole: bool) -> dict[str, Span]:
        """Give each span the name of the record that it repeats, or else the first free one of ID, ID~2 and so on."""
        spans: dict[str, Span] = {}
        for span in given:
            name, number = span.id, 1
            while name in spans or (
                name in recall.names and not recall.repeats_record(view, span, name, self.mapper.clean)
            ):
                name = f"{span.id}~{(number := number + 1)}"
                if number > MAX_SPAN_VERSIONS:
                    raise _too_many_versions(span)
            # A sender cannot mend a request, and would drop it whole. A person can mend a file or its name.
            if whole and number > 1 and span.id not in spans and name not in recall.names:
                raise ConflictError(
                    f"run {recall.names[span.id]!r} already has span {span.id}, with other data or another redaction; "
                    "give this file another name (--name) to keep both"
                )
            spans[name] = span if number == 1 else replace(span, id=name)
        return spans


Drafts = dict[tuple[str, Redact | None], _Draft]

_open_runs: WeakKeyDictionary[object, Drafts] = WeakKeyDictionary()  # so that a request need not read its runs again
_lock = threading.Lock()


def _too_many_versions(span: Span) -> InputError:
    return InputError(f"more than {MAX_SPAN_VERSIONS} different spans have the id {span.id}")


def _gather(traces: Traces, spans: Iterable[Span]) -> None:
    """Drop exact repeats."""
    for span in spans:
        trace, number = traces.setdefault(span.trace, {}), 1
        while (earlier := trace.setdefault((span.id, number), span)) is not span:
            if earlier == span or repr(earlier) == repr(span):  # NaN equals nothing
                break
            if (number := number + 1) > MAX_SPAN_VERSIONS:
                raise _too_many_versions(span)


def _commit(
    ledger: Core, traces: Traces, names: Mapping[str, str], redact: Redact | None, whole: bool, vet: Vet | None = None
) -> Imported:
    by_run: dict[str, list[Span]] = {}
    for trace, spans in traces.items():
        by_run.setdefault(names[trace], []).extend(spans.values())
    runs: dict[str, None] = {}
    notes: list[str] = []
    used: Drafts = {}
    with _lock:
        remembered = {} if whole else _open_runs.setdefault(ledger, {})

    def drafts() -> Iterator[tuple[Place, Handle]]:
        runs.clear()
        notes.clear()
        view = ledger.view()
        for run, spans in by_run.items():
            with _lock:
                draft = remembered.pop((run, redact), None) or _Draft(run, redact)
            runs.update(dict.fromkeys(draft.add(view, spans, whole)))
            notes.extend(draft.notes)
            if vet is not None:
                vet(draft.handles)
            yield from zip(repeat(f"trace {run}"), draft.handles)
            draft.handles.clear()
            if not whole:
                used[run, redact] = draft

    added = commit_drafts(ledger, drafts)[0] if traces else 0
    with _lock:
        remembered.update(used)
        for key in list(remembered)[:-_RUNS_REMEMBERED]:
            del remembered[key]
    return Imported("trace", added, list(runs), tuple(notes))


def import_traces(ledger: Core, values: Iterable[Placed], name: str | None, redact: Redact | None) -> Imported:
    """Record a file's values, and seal each trace whose root it has."""
    traces: Traces = {}
    others = read = 0
    for place, value in values:
        if is_other_signal(value):
            others += 1
            continue
        try:
            _gather(traces, spans := read_spans(value))
            if (read := read + len(spans)) > MAX_FILE_SPANS:
                raise InputError(f"a file may have {MAX_FILE_SPANS:,} spans; split it")
        except InputError as error:
            raise error_at(place, error) from None
    if not traces:
        raise InputError("it holds no spans")
    names = {trace: trace if name is None else numbered(name, number) for number, trace in enumerate(traces, 1)}
    result = _commit(ledger, traces, names, redact, whole=True)
    if others:
        return result._replace(notes=(*result.notes, f"Exports of logs or metrics that were passed over: {others:,}."))
    return result


def import_otlp(
    ledger: Core,
    request: Any,
    *,
    redact: Redact | None = None,
    run: Callable[[str], str] | None = None,
    vet: Vet | None = None,
) -> Imported:
    """Record one parsed OTLP/JSON export request in one commit. Sending it again adds nothing.

    More of each trace may follow, so its run stays open. `run` gives the run's name for a trace id. `vet` sees each
    run's drafts, and refuses the request by raising.
    """
    traces: Traces = {}
    _gather(traces, read_spans(request))
    names = {trace: run(trace) if run else trace for trace in traces}
    return _commit(ledger, traces, names, redact, whole=False, vet=vet)
