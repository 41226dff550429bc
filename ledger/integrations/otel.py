"""Records the spans of an OpenTelemetry tracer provider."""

from __future__ import annotations

import asyncio
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import takewhile
from typing import Any

from ledger.errors import StorageError, extra
from ledger.importers.traces.conventions import role_of
from ledger.importers.traces.recording import record_spans
from ledger.importers.traces.span import Event, Span
from ledger.importers.traces.tree import Holds
from ledger.integrations.recorder import Begun, LossError, Recorder
from ledger.limits import MAX_OPEN_CALLS
from ledger.mapping.mapper import Mapper
from ledger.mapping.redact import fit_name
from ledger.records.names import fresh_name

with extra("otel"):
    from opentelemetry.context import _SUPPRESS_INSTRUMENTATION_KEY, Context, attach, detach, set_value
    from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
    from opentelemetry.trace import StatusCode, format_span_id, format_trace_id, get_current_span

RUN_ATTRIBUTE = "ledger.run"

_LINGER_SECONDS = 0.2  # spans that end within this time share a commit


def _convert(span: ReadableSpan) -> Span:
    status = span.status
    return Span(
        format_trace_id(span.context.trace_id),
        format_span_id(span.context.span_id),
        format_span_id(span.parent.span_id) if span.parent else None,
        span.name,
        span.start_time or 0,
        span.end_time or 0,
        dict(span.attributes or {}),
        [Event(event.name, event.timestamp, dict(event.attributes or {})) for event in span.events],
        (status.description or "") if status.status_code is StatusCode.ERROR else None,
        span.resource.attributes.get("service.name"),
        [f"{format_trace_id(link.context.trace_id)}/{format_span_id(link.context.span_id)}" for link in span.links],
        span.dropped_attributes + span.dropped_events,
    )


class _Followed:
    """A span from its start. It keeps its ancestors alive, since they say whose work it is."""

    __slots__ = ("children", "name", "parent", "run", "span")

    def __init__(self, span: ReadableSpan, parent: _Followed | None) -> None:
        self.span = span
        self.parent = parent
        self.name = format_span_id(span.context.span_id)  # of its record
        self.children: dict[str, Holds] = {}
        named = (span.attributes or {}).get(RUN_ATTRIBUTE)
        self.run: str | None = fit_name(str(named)) if named else parent.run if parent else None

    def lineage(self) -> Iterator[_Followed]:
        followed: _Followed | None = self
        while followed is not None:
            yield followed
            followed = followed.parent

    @property
    def role(self) -> str:
        return role_of(self.span.name, self.span.attributes or {})

    @property
    def is_inside_open_call(self) -> bool:
        """ADK runs tools inside the span of the call that asked for them, and that call must be recorded first."""
        return any(each.span.end_time is None and each.role == "model" for each in self.lineage())


def _key(span: ReadableSpan) -> tuple[int, int]:
    return span.context.trace_id, span.context.span_id


def _unfinished(span: str, mapper: Mapper, error: object) -> None:
    mapper.gap(None, f"Span {span} had not ended when recording stopped.", name=f"{span}/unfinished")


def _in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


class LedgerSpanProcessor(Recorder, SpanProcessor):
    """Add it to a `TracerProvider`. A thread of its own commits the spans soon after they end.

    A span's run is the `ledger.run` attribute that it or an ancestor started with, or else `run`, or else its trace
    id. `keep` chooses the spans to record. At most `buffer` ended spans wait. The other arguments are `Recorder`'s.
    """

    def __init__(
        self,
        ledger: Any,
        run: str | None = None,
        *,
        keep: Callable[[ReadableSpan], bool] | None = None,
        buffer: int = 16_384,
        **options: Any,
    ) -> None:
        self._keep = keep
        self._capacity = max(buffer, 1)
        super().__init__(ledger, run, **options)

    def _reset(self) -> None:
        super()._reset()
        self._changed = threading.Condition()  # guards the three below
        self._open: OrderedDict[tuple[int, int], _Followed] = OrderedDict()
        self._ended: list[_Followed] = []
        self._worker: threading.Thread | None = None
        self._writing = threading.RLock()  # held from taking spans until they are durable

    def on_start(self, span: ReadableSpan, parent_context: Context | None = None) -> None:
        with self._changed:
            parent = self._open.get((span.parent.trace_id, span.parent.span_id)) if span.parent else None
            if parent is None and isinstance(ended := get_current_span(parent_context), ReadableSpan):
                parent = _Followed(ended, None)
            followed = self._open[_key(span)] = _Followed(span, parent)
            if len(self._open) > MAX_OPEN_CALLS:  # it is still recorded if it ends
                self._open.popitem(last=False)
        if parent is None:
            self.reread(self._run_of(followed))
        if followed.role != "other":
            self.begin(_key(span), Begun(self._run_of(followed), partial(_unfinished, followed.name)))

    def on_end(self, span: ReadableSpan) -> None:
        with self._changed:
            followed = self._open.pop(_key(span), None) or _Followed(span, None)
        try:
            if self._keep is None or self._keep(span):
                self._enqueue(followed)
        except Exception as error:
            self.lose(self._run_of(followed), error)
        self.end(_key(span))

    def _enqueue(self, followed: _Followed) -> None:
        if len(self._ended) >= self._capacity:
            # An event loop must not wait for the disk, and the worker cannot wait for itself.
            if _in_event_loop() or threading.current_thread() is self._worker:
                raise LossError(f"{self._capacity:,} spans are waiting for the disk; give a larger `buffer`")
            self.drain()
        with self._changed:
            self._ended.append(followed)
            if self._worker is None:
                worker = threading.Thread(target=self._work, name="ledger-spans", daemon=True)
                try:
                    worker.start()
                except RuntimeError:  # the interpreter is ending, and the exit hook will drain
                    return
                self._worker = worker
            elif self._is_filling():
                self._changed.notify()

    def _is_filling(self) -> bool:
        return len(self._ended) * 2 >= self._capacity

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._ended:
                    self._worker = None
                    return
                filling = self._changed.wait_for(self._is_filling, _LINGER_SECONDS)
            self._write_ended(everything=filling)

    def drain(self) -> None:
        self._write_ended(everything=True)

    def _write_ended(self, everything: bool) -> None:
        with self._writing:
            with self._changed:
                taken, self._ended = self._ended, []
            held: list[_Followed] = []
            by_run: dict[str, list[_Followed]] = {}
            for followed in taken:
                if not everything and followed.is_inside_open_call:
                    held.append(followed)
                else:
                    by_run.setdefault(self._run_of(followed), []).append(followed)
            with self._changed:
                self._ended[:0] = held
            # As the SDK's own processors do. The spans of a write to a server or a database would be written in turn.
            token = attach(set_value(_SUPPRESS_INSTRUMENTATION_KEY, True))
            try:
                for run, batch in by_run.items():
                    self._write_batch(run, batch)
            finally:
                detach(token)

    def _write_batch(self, run: str, batch: list[_Followed]) -> None:
        try:
            self.write(run, lambda mapper: self._draft(mapper, batch))
        except Exception as error:
            if len(batch) == 1 or isinstance(error, StorageError | OSError):
                self.lose(run, error, len(batch))
            else:  # one span that cannot be recorded must not take the others with it
                for followed in batch:
                    self._write_batch(run, [followed])

    @staticmethod
    def _draft(mapper: Mapper, batch: list[_Followed]) -> None:
        taken: set[str] = set()
        spans: dict[_Followed, Span] = {}
        due = set(batch)
        for followed in batch:
            for each in takewhile(lambda each: each not in spans, followed.lineage()):
                # The SDK draws ids from `random`, so a program that seeds it gives new spans the ids of old ones.
                is_new = each in due or each.span.end_time is None
                if is_new and (each.name in taken or each.name in mapper.recall.names):
                    each.name = f"{format_span_id(each.span.context.span_id)}~{fresh_name()}"
                if is_new:
                    taken.add(each.name)
                spans[each] = _convert(each.span)
        for each, span in spans.items():
            span.id, span.parent = each.name, each.parent.name if each.parent else span.parent
        ranked = sorted(spans, key=due.__contains__)  # an ended parent is followed once more for each late child
        known, children = {each.name: spans[each] for each in ranked}, {each.name: each.children for each in ranked}
        record_spans(mapper, [spans[each] for each in batch], known, children)

    def _run_of(self, followed: _Followed) -> str:
        return followed.run or self.named_run or format_trace_id(followed.span.context.trace_id)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Return False if spans were lost. The SDK would swallow the error, so it stays for `flush` to raise."""
        self.drain()
        return self._first_loss is None

    def shutdown(self) -> None:
        """The SDK calls this at exit, and would swallow an error. It too stays for `flush` or `close` to raise."""
        self.before_close()
