"""Records the spans of an OpenTelemetry tracer provider, and the log records that hold their content."""

from __future__ import annotations

import asyncio
import logging
from bisect import bisect_left
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from operator import attrgetter
from time import monotonic
from typing import Any, NamedTuple, Self, Unpack

from msgspec.structs import replace

from ledger.errors import LossError, StorageError, extra
from ledger.importers.traces.calls import NEARBY, mark_repeats, with_logs
from ledger.importers.traces.conventions import KIND, ours, read, read_log, role_of
from ledger.importers.traces.intake import WITHOUT_ROOT
from ledger.importers.traces.operation import Operation
from ledger.importers.traces.recording import Recording
from ledger.importers.traces.span import Event, LogRecord, Span, content_log
from ledger.importers.traces.tree import Node, Tree
from ledger.importers.traces.waiting import Packer, raw_content
from ledger.integrations.committer import Begun, Result
from ledger.integrations.recorder import LedgerOrRun, Recorder, RecorderOptions
from ledger.limits import MAX_OPEN_CALLS
from ledger.mapping.mapper import Mapper
from ledger.mapping.raw_spans import LIVE, draft_raw, draft_waited, mapped_into
from ledger.mapping.redact import fit_name
from ledger.mapping.repeats import Memo
from ledger.records.names import fresh_name
from ledger.util.locks import REENTERED, Mutex, ensure, holds_a_mutex
from ledger.util.worker import Worker

with extra("otel"):
    from opentelemetry.context import _SUPPRESS_INSTRUMENTATION_KEY, Context, attach, set_value
    from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, SpanProcessor, TracerProvider
    from opentelemetry.trace import (
        StatusCode,
        format_span_id,
        format_trace_id,
        get_tracer_provider,
        set_tracer_provider,
    )

__all__ = ["LedgerSpanProcessor"]

_LINGER_SECONDS = 0.2  # spans that end within this time share a commit
_TRACES_REMEMBERED = 128  # that have ended, for the work that a task finishes after its parent


def _plain(value: Any) -> Any:
    """Return plain lists and dicts for the SDK's frozen ones."""
    if isinstance(value, Mapping):
        return {key: item if type(item) is str else _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _convert(span: ReadableSpan) -> Span:
    status, library = span.status, span.instrumentation_scope
    return Span(
        format_trace_id(span.context.trace_id),
        format_span_id(span.context.span_id),
        format_span_id(span.parent.span_id) if span.parent else None,
        span.name,
        span.start_time or 0,
        span.end_time or 0,
        _plain(dict(span.attributes or {})),
        [Event(event.name, event.timestamp, _plain(event.attributes or {})) for event in span.events],
        (status.description or "") if status.status_code is StatusCode.ERROR else None,
        span.resource.attributes.get("service.name"),
        [f"{format_trace_id(link.context.trace_id)}/{format_span_id(link.context.span_id)}" for link in span.links],
        bool(span.dropped_attributes or span.dropped_events),
        library.name if library else None,
    )


class _Trace:
    """What the writing thread knows of a trace."""

    def __init__(self, trace: str, run: str) -> None:
        self.recording = Recording(Tree(trace, run))
        self.held: list[_Ended] = []  # in the order in which they ended
        self.packers: dict[str, Packer] = {}  # by run
        self.saved = 0  # how many of `held` are durable as raw evidence
        self.raw_runs: dict[str, str] = {}  # where each of those is, by its id
        self.last_ended = monotonic()


class _Followed:
    """A span from its start. It keeps its ancestors alive, since they say whose work it is."""

    __slots__ = ("is_known", "logs", "parent", "run", "span", "trace")

    def __init__(self, span: ReadableSpan, parent: _Followed | None, trace: _Trace) -> None:
        self.span, self.parent, self.trace = span, parent, trace
        self.logs: list[LogRecord] = []
        self.is_known = False  # the tree has its final state
        named = ours(span.attributes or {}, "run")
        self.run: str = fit_name(str(named)) if named else parent.run if parent else trace.recording.tree.run

    def ancestors(self) -> Iterator[_Followed]:
        followed = self.parent
        while followed is not None:
            yield followed
            followed = followed.parent

    @property
    def role(self) -> str:
        return role_of(self.span.name, self.span.attributes or {})

    @property
    def hides_its_part(self) -> bool:
        """Tell whether the spans inside this one cannot be mapped until it has ended.

        A call may be one more layer, or have asked for the tools inside it. Some libraries describe a span at its end.
        """
        library = self.span.instrumentation_scope.name if self.span.instrumentation_scope else ""
        is_silent = library.startswith("openinference") and KIND not in (self.span.attributes or {})
        return is_silent or library.startswith("monocle") or self.role == "model"


class _Ended(NamedTuple):
    followed: _Followed
    operations: list[Operation]  # its own, and those of the calls that only its log records report
    is_kept: bool


def _key(span: ReadableSpan) -> tuple[int, int]:
    return span.context.trace_id, span.context.span_id


def _unfinished(span: str, mapper: Mapper, error: object) -> None:
    mapper.gap(None, f"Span {span} had not ended when recording stopped.", name=f"{span}/unfinished")


def _untraced(work: Callable[[], object]) -> None:
    """Do `work` with tracing off, or the spans of a write to a server or a database would be written in turn."""
    context = copy_context()  # so that no interruption can leave the program's own tracing off
    context.run(attach, set_value(_SUPPRESS_INSTRUMENTATION_KEY, True))
    context.run(work)


def _in_event_loop() -> bool:
    with suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return False


class LedgerSpanProcessor(Recorder, SpanProcessor):
    """A processor for a `TracerProvider`, and for a `LoggerProvider` too. A thread of its own commits the spans.

    Args:
        ledger: A ledger, embedded or remote, or one of its runs.
        run: The run of a span that has no `ledger.run` attribute, and no ancestor with one. By default its trace id.
        keep: Given a span that has ended, tells whether to record it.
        buffer: How many ended spans may wait for the disk.
        options: Those of `Recorder`.

    Raises:
        InputError: If an argument is not of its sort.
    """

    def __init__(
        self,
        ledger: LedgerOrRun,
        run: str | None = None,
        *,
        keep: Callable[[ReadableSpan], bool] | None = None,
        buffer: int = 16_384,
        **options: Unpack[RecorderOptions],
    ) -> None:
        self._keep = keep
        self._capacity = max(buffer, 1)
        self._lock, self._writing = Mutex(), Mutex()
        super().__init__(ledger, run, **options)

    def install(self) -> Self:
        """Add it to the global providers of spans and of log records. Those that are not set yet are made."""
        if not isinstance(spans := get_tracer_provider(), TracerProvider):
            # OpenInference needs several attributes for each message, and the default limit is 128.
            set_tracer_provider(spans := TracerProvider(span_limits=SpanLimits(max_span_attributes=SpanLimits.UNSET)))
        spans.add_span_processor(self)
        name = "logs" if find_spec("opentelemetry.sdk.logs") else "_logs"  # as it was called before SDK 1.46
        api, sdk = import_module(f"opentelemetry.{name}"), import_module(f"opentelemetry.sdk.{name}")
        if not isinstance(logs := api.get_logger_provider(), sdk.LoggerProvider):
            api.set_logger_provider(logs := sdk.LoggerProvider())
        logs.add_log_record_processor(self)
        return self

    def _reset(self) -> None:
        super()._reset()
        self._worker = Worker("ledger-spans", self._patience, self._work)
        # `_lock` guards these four.
        self._open: OrderedDict[tuple[int, int], _Followed] = OrderedDict()
        self._traces: OrderedDict[int, _Trace] = OrderedDict()
        self._ended: dict[tuple[int, int] | int, tuple[_Followed, bool]] = {}
        self._stray_logs: list[tuple[_Trace, LogRecord]] = []  # whose spans are written already, or never will be
        # `_writing` is held from taking spans until they are durable, and guards the rest.
        self._in_hand: dict[object, str] = {}  # what is lost if the writing stops now, with its run
        self._memo = Memo()
        self._holding: dict[_Trace, None] = {}
        self._calls: deque[Operation] = deque(maxlen=NEARBY)

    def _locked(self, work: Callable[[], Result]) -> Result:
        """Do `work` under the lock. This thread may have it already, since a finaliser can end a span anywhere."""
        return work() if self._lock.is_held else self._lock.run(work)

    def on_start(self, span: ReadableSpan, parent_context: Context | None = None) -> None:
        def follow() -> _Followed:
            followed = self._open[_key(span)] = self._follow(span)
            if len(self._open) > MAX_OPEN_CALLS:  # it is still recorded if it ends
                self._open.popitem(last=False)
            return followed

        followed = self._locked(follow)
        if followed.parent is None:
            self._reread(followed.run)
        if span.parent is None and followed.run == followed.trace.recording.tree.trace:
            self._note_opened(followed.run)
        if followed.role != "other":
            self._begin_call(
                _key(span), Begun(followed.run, partial(_unfinished, format_span_id(span.context.span_id)))
            )

    def _follow(self, span: ReadableSpan) -> _Followed:
        parent = self._open.get((span.parent.trace_id, span.parent.span_id)) if span.parent else None
        if parent is not None:
            return _Followed(span, parent, parent.trace)
        if span.parent is None:  # the SDK draws ids from `random`, so a program that seeds it has a trace's id again
            self._traces.pop(span.context.trace_id, None)
        return _Followed(span, None, self._trace(span.context.trace_id))

    def _trace(self, number: int) -> _Trace:
        if number not in self._traces:
            self._traces[number] = _Trace(name := format_trace_id(number), self._named_run or name)
        self._traces.move_to_end(number)
        if len(self._traces) > _TRACES_REMEMBERED:
            self._traces.popitem(last=False)
        return self._traces[number]

    def on_end(self, span: ReadableSpan) -> None:
        key = _key(span)
        begun = self._open.get(key)
        unaccounted: list[Exception] = [LossError("an interruption")]

        def queue(is_kept: bool) -> None:
            followed = self._open.pop(key, None) or self._follow(span)
            followed.span = span
            if followed.parent is None:  # so that it is among the latest again
                self._traces[key[0]] = followed.trace
                self._trace(key[0])
            self._ended[id(followed) if key in self._ended else key] = followed, is_kept
            unaccounted.clear()

        def attempt() -> None:
            try:
                is_kept = self._keep is None or bool(self._keep(span))
                self._make_room()
                self._locked(partial(queue, is_kept))
            except Exception as error:
                if not unaccounted:  # only a signal handler raises so late
                    raise
                unaccounted[0] = error

        def account() -> None:
            if unaccounted:
                self._locked(lambda: self._open.pop(key, None))
                self._lose(begun.run if begun else self._named_run or format_trace_id(key[0]), unaccounted[0])
                unaccounted.clear()
            self._wake()
            with suppress(
                StorageError
            ):  # a finaliser has broken into the accounts, which `_end_call` has changed anyway
                self._end_call(key)

        ensure(attempt, account)

    def enabled(self, *_: Any, **__: Any) -> bool:
        """Tell a `LoggerProvider` that a log record is wanted, before it is made."""
        return True

    def on_emit(self, emitted: Any) -> None:
        """Take a log record, as a `LogRecordProcessor` does. Only those that hold GenAI content are recorded."""
        record = emitted.log_record
        key, attributes = (record.trace_id or 0, record.span_id or 0), record.attributes or {}
        name = record.event_name or attributes.get("event.name")  # where older instrumentations put it
        if not str(name).startswith("gen_ai."):
            return
        ids, time = (format_trace_id(key[0]), format_span_id(key[1])), record.timestamp or record.observed_timestamp
        if log := content_log(*ids, name, time, _plain(record.body), _plain(attributes)):
            self._locked(partial(self._add_log, key, log))

    def _add_log(self, key: tuple[int, int], log: LogRecord) -> None:
        if followed := self._open.get(key) or self._ended.get(key, (None,))[0]:
            followed.logs.append(log)
        else:
            self._stray_logs.append((self._trace(key[0]), log))
            self._wake()

    def _make_room(self) -> None:
        if len(self._ended) >= self._capacity:
            # An event loop must not wait for the disk, and no thread can wait for itself.
            if _in_event_loop() or self._worker.is_current or holds_a_mutex():
                raise LossError(f"{self._capacity:,} spans are waiting for the disk; give a larger `buffer`")
            self._write_ended(everything=False)

    def _wake(self) -> None:
        self._worker.start()  # or else the interpreter is ending, and the exit hook will drain
        if len(self._ended) * 2 >= self._capacity:
            self._worker.wake()

    def _patience(self) -> float | None:
        return _LINGER_SECONDS if self._ended or self._stray_logs or self._holding else None

    def _work(self) -> None:
        try:
            self._write_ended(everything=False)
            _untraced(self._seal_due)
        except Exception:  # any loss is counted, and later spans still need this thread
            logging.getLogger("ledger").exception("spans could not be written")

    def _drain(self) -> None:
        self._write_ended(everything=True)

    def _write_ended(self, everything: bool) -> None:
        if self._lock.is_held:  # the worker may be waiting for it, with the other lock in hand
            raise StorageError(REENTERED)
        self._writing.run(ensure, partial(_untraced, partial(self._write_taken, everything)), self._lose_in_hand)

    def _lose_in_hand(self) -> None:
        for run, count in Counter(self._in_hand.values()).items():
            self._lose(run, LossError("an interruption, or an error in the processor"), count)
        self._in_hand = {}

    def _take(self) -> tuple[list[tuple[_Followed, bool]], list[tuple[_Trace, LogRecord]], set[_Followed]]:
        ended, strays, runs = self._ended, self._stray_logs, self._in_hand
        runs.update({followed: followed.run for followed, is_kept in ended.copy().values() if is_kept})
        runs.update({id(log): trace.recording.tree.run for trace, log in strays})
        self._ended, self._stray_logs = {}, []
        return list(ended.values()), strays, set(self._open.values())

    def _write_taken(self, everything: bool) -> None:
        taken, strays, still_open = self._lock.run(self._take)
        for followed, is_kept in taken:
            self._hold(followed, is_kept)
            self._in_hand.pop(followed, None)
        due: dict[_Trace, list[_Ended]] = {}
        for trace in list(self._holding):
            is_forced = everything or len(trace.held) > self._capacity
            is_forced = is_forced or monotonic() - trace.last_ended > WITHOUT_ROOT
            due[trace] = self._release(trace, set() if is_forced else still_open)
        planned = self._plan(due, strays)
        self._in_hand = {node: run for run, batch in planned.items() for _, node in batch if node.is_kept}
        for run, batch in planned.items():
            self._write_batch(run, batch)
        for trace in list(self._holding):
            self._save_raw(trace)

    def _hold(self, followed: _Followed, is_kept: bool) -> None:
        trace = followed.trace
        try:
            operation = read(_convert(followed.span), self._memo)
            operations = with_logs([operation, *(read_log(log, self._memo) for log in followed.logs)])
        except Exception as error:
            self._lose(followed.run, error)
            return
        tree, followed.is_known, followed.logs = trace.recording.tree, True, []
        if (known := tree.nodes.get(operation.id)) and known.operation.end:
            operations[0].id = f"{operation.id}~{fresh_name()}"
        tree.know(operations[0]).is_kept = is_kept
        trace.held.append(_Ended(followed, operations, is_kept))
        trace.last_ended, self._holding[trace] = monotonic(), None

    def _release(self, trace: _Trace, still_open: set[_Followed]) -> list[_Ended]:
        """Take a trace's spans up to the first that depends on one which has not ended."""
        hiding: dict[_Followed, bool] = {}

        def waits(ended: _Ended) -> bool:
            for each in filter(still_open.__contains__, ended.followed.ancestors()):
                if hiding[each] if each in hiding else hiding.setdefault(each, each.hides_its_part):
                    return True
            call = ended.operations[0]
            if call.role != "model" or call.has_context:
                return False
            # Another layer, which began before it, may be about to report this call with its content.
            return any((each.span.start_time or 0) <= call.start and each.role == "model" for each in still_open)

        count = next((number for number, ended in enumerate(trace.held) if waits(ended)), len(trace.held))
        self._in_hand.update({each.followed: each.followed.run for each in trace.held[:count] if each.is_kept})
        due, trace.held, trace.saved = trace.held[:count], trace.held[count:], max(trace.saved - count, 0)
        if not trace.held:
            del self._holding[trace]
        return due

    def _plan(
        self, due: dict[_Trace, list[_Ended]], strays: list[tuple[_Trace, LogRecord]]
    ) -> dict[str, list[tuple[_Trace, Node]]]:
        operations = {trace: [each for ended in due[trace] for each in ended.operations] for trace in due}
        for trace in dict.fromkeys(trace for trace, _ in strays):
            late = with_logs(read_log(log, self._memo) for owner, log in strays if owner is trace)
            operations.setdefault(trace, []).extend(late)
        calls = [each for listed in operations.values() for each in listed if each.role == "model"]
        if calls:
            # A call can repeat only those that it overlaps, or the one that ended last before it.
            earlier = sorted(self._calls, key=attrgetter("end", "id"))
            over = bisect_left(earlier, min(call.start for call in calls), key=attrgetter("end"))
            mark_repeats([*earlier[max(over - 1, 0) :], *calls])
            self._calls += calls
        by_run: dict[str, list[tuple[_Trace, Node]]] = {}
        for trace, listed in operations.items():
            tree = trace.recording.tree
            for each in {each for ended in due.get(trace, ()) for each in ended.followed.ancestors()}:
                if not each.is_known:
                    with suppress(RuntimeError):  # its attributes changed while they were read; its run stays known
                        tree.know(replace(read(_convert(each.span), self._memo), run=each.run, end=0))
            for node in tree.plan(listed):
                by_run.setdefault(node.run, []).append((trace, node))
        return by_run

    def _write_batch(self, run: str, batch: list[tuple[_Trace, Node]]) -> None:
        moved: dict[str, list[str]] = {}  # the spans that waited in other runs, since theirs was named only later
        for trace, node in batch:
            if (raw_run := trace.raw_runs.get(node.operation.id, run)) != run:
                moved.setdefault(raw_run, []).append(node.operation.id)

        def draft(mapper: Mapper) -> None:
            for trace, node in batch:
                if node.name in mapper.state.names:
                    node.name = f"{node.operation.id}~{fresh_name()}"
                trace.recording.add(mapper, node)
            for raw_run in moved:
                draft_waited(mapper, raw_run)

        def note(spans: list[str], mapper: Mapper) -> None:
            for span in spans:
                draft_raw(mapper, LIVE + span, mapped_into([run]))

        try:
            self._write_event(run, draft)
        except Exception as error:
            if len(batch) == 1 or isinstance(error, StorageError | OSError):
                self._lose(run, error, len(batch))
            else:  # one span that cannot be recorded must not take the others with it
                for each in batch:
                    self._write_batch(run, [each])
        else:
            for raw_run, spans in moved.items():
                with suppress(Exception):  # at worst, sealing that run records a gap for them
                    self._write_event(raw_run, partial(note, spans))
        for trace, node in batch:
            recording = trace.recording
            self._in_hand.pop(node, None)
            trace.raw_runs.pop(node.operation.id, None)
            if node.operation.parent is None and run == recording.tree.trace:
                self._note_finished(run, not recording.has_failed and node.operation.error is None)
            # Each context repeats the last, so they must not pile up.
            node.operation = replace(node.operation, context=(), output=(), tools=None, result=None, details={})

    def _save_raw(self, trace: _Trace) -> None:
        """Make the spans that must wait durable, as they are."""
        by_run: dict[str, list[Operation]] = {}
        for ended in trace.held[trace.saved :]:
            if ended.is_kept:
                by_run.setdefault(ended.followed.run, []).extend(ended.operations)
                trace.raw_runs.update({each.id: ended.followed.run for each in ended.operations})
        trace.saved = len(trace.held)

        def draft(run: str, packers: list[Packer], mapper: Mapper) -> None:
            packer = packers.pop() if packers else Packer()  # a second attempt cannot refer to the first
            for operation in by_run[run]:
                content = raw_content(operation.cleaned(mapper.clean), packer, operation.end / 1e9)
                draft_raw(mapper, LIVE + fresh_name(), content, operation.subjects)
            used[run] = packer

        used: dict[str, Packer] = {}
        for run in by_run:
            with suppress(Exception):  # nothing is lost yet: they are written again when they are mapped
                self._write_event(run, partial(draft, run, [trace.packers.pop(run, Packer())]))
                trace.packers[run] = used[run]

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Commit the spans that have ended, and return False if any were lost.

        The SDK would swallow the error, so it stays for `flush` to raise.
        """
        if holds_a_mutex():  # a signal handler has broken into a call
            return False
        self._drain()
        return self._first_loss is None

    def shutdown(self) -> None:
        """Do as `close`, for the SDK at exit. An error stays for `flush` or `close` to raise."""
        if holds_a_mutex():
            self._close_in_thread()
        else:
            self.before_close()
