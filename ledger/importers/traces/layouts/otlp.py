"""OTLP's export requests as JSON, and Tempo's download, which has older names for the same."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from ledger.importers.traces.layouts.fields import has_failed, link, parent_id, span_id, trace_id
from ledger.importers.traces.span import Attributes, Event, LogRecord, Span, content_log

_NUMBERS = {"intValue": int, "doubleValue": float}


def _plain(value: Any) -> Any:
    """Return an AnyValue as JSON data. One that is malformed is kept as it came, so that its batch is not lost."""
    if type(value) is not dict or len(value) != 1:
        return None if value == {} else value
    [(kind, inner)] = value.items()
    if kind in ("stringValue", "boolValue", "bytesValue"):
        return inner
    if kind in _NUMBERS:
        with suppress(TypeError, ValueError, OverflowError):
            return _NUMBERS[kind](inner) if type(inner) is str or kind == "doubleValue" else inner
        return inner
    if type(inner) is dict and type(items := inner.get("values") or []) is list:
        if kind == "arrayValue":
            return [_plain(item) for item in items]
        if kind == "kvlistValue":
            return _attributes(items)
    return value


def _attributes(pairs: list[Any] | None) -> Attributes:
    attributes = {}
    for pair in pairs or ():
        if type(pair) is dict and type(key := pair.get("key")) is str:
            attributes[key] = _plain(pair.get("value"))
        else:
            attributes[f"(no key {len(attributes)})"] = pair
    return attributes


class _Otlp(Struct, rename="camel", gc=False):
    """Go writes an empty list as null, so each list here may be None."""


class _Event(_Otlp):
    name: str = ""
    time_unix_nano: int = 0
    attributes: list[Any] | None = None


class _Link(_Otlp):
    trace_id: str = ""
    span_id: str = ""


class _Status(_Otlp):
    code: int | str = 0
    message: str | None = None


class _Span(_Otlp):
    trace_id: str
    span_id: str
    parent_span_id: str | None = None
    name: str | None = None
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    attributes: list[Any] | None = None
    events: list[_Event] | None = None
    links: list[_Link] | None = None
    status: _Status | None = None
    dropped_attributes_count: int = 0
    dropped_events_count: int = 0


class _Log(_Otlp):
    trace_id: str | None = None
    span_id: str | None = None
    event_name: str | None = None
    time_unix_nano: int = 0
    observed_time_unix_nano: int = 0
    body: Any = None
    attributes: list[Any] | None = None


class _Library(_Otlp):
    name: str | None = None


class _Scope(_Otlp):
    scope: _Library | None = None
    instrumentation_library: _Library | None = None
    spans: list[_Span] | None = None
    log_records: list[_Log] | None = None


class _Resource(_Otlp):
    attributes: list[Any] | None = None


class _Batch(_Otlp):
    resource: _Resource | None = None
    scope_spans: list[_Scope] | None = None
    instrumentation_library_spans: list[_Scope] | None = None  # the name before OTLP 0.15
    scope_logs: list[_Scope] | None = None


class _Request(_Otlp):
    resource_spans: list[_Batch] | None = None
    batches: list[_Batch] | None = None  # Tempo
    resource_logs: list[_Batch] | None = None
    resource_metrics: Any = None


def _span(span: _Span, service: Any, library: _Library | None) -> Span:
    return Span(
        trace_id(span.trace_id),
        span_id(span.span_id),
        parent_id(span.parent_span_id),
        span.name or "",
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        _attributes(span.attributes),
        [Event(each.name, each.time_unix_nano, _attributes(each.attributes)) for each in span.events or ()],
        span.status.message or "" if span.status and has_failed(span.status.code) else None,
        service,
        [link(each.trace_id, each.span_id) for each in span.links or ()],
        bool(span.dropped_attributes_count or span.dropped_events_count),
        library.name if library else None,
    )


def _log(log: _Log) -> LogRecord | None:
    return content_log(
        trace_id(log.trace_id or "0"),
        span_id(log.span_id or "0"),
        log.event_name,
        log.time_unix_nano or log.observed_time_unix_nano,
        _plain(log.body),
        _attributes(log.attributes),
    )


def read(value: Any) -> Iterator[Span | LogRecord | None]:
    request = msgspec.convert(value, _Request, strict=False)
    if request.resource_metrics is not None:
        yield None
    for batch in [*(request.resource_spans or ()), *(request.batches or ()), *(request.resource_logs or ())]:
        service = _attributes(batch.resource and batch.resource.attributes).get("service.name")
        for scope in batch.scope_spans or batch.instrumentation_library_spans or batch.scope_logs or ():
            yield from (
                _span(span, service, scope.scope or scope.instrumentation_library) for span in scope.spans or ()
            )
            yield from map(_log, scope.log_records or ())
