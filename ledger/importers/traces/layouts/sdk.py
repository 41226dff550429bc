"""What the Python SDK's `to_json` and console exporters write."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from ledger.importers.traces.layouts.fields import has_failed, link, nanoseconds, parent_id, span_id, trace_id
from ledger.importers.traces.span import Attributes, Event, LogRecord, Span, content_log

_DEFAULT_LIMIT = 128  # attributes or events. This layout does not say how many more there were.


class _Context(Struct, gc=False):
    trace_id: str
    span_id: str


class _Link(Struct, gc=False):
    context: _Context


class _Event(Struct, gc=False):
    name: str = ""
    timestamp: str | None = None
    attributes: Attributes | None = None


class _Resource(Struct, gc=False):
    attributes: Attributes | None = None


class _Span(Struct, gc=False):
    context: _Context
    name: str = ""
    parent_id: str | None = None
    start_time: str | None = None
    end_time: str | None = None
    status: dict[str, str | None] = {}
    attributes: Attributes | None = None
    events: list[_Event] | None = None
    links: list[_Link] | None = None
    resource: _Resource | None = None


class _Log(Struct, gc=False):
    trace_id: str | None = None
    span_id: str | None = None
    event_name: str | None = None
    timestamp: str | None = None
    observed_timestamp: str | None = None
    body: Any = None
    attributes: Attributes | None = None


def read_span(value: Any) -> Iterator[Span]:
    span = msgspec.convert(value, _Span)
    yield Span(
        trace_id(span.context.trace_id),
        span_id(span.context.span_id),
        parent_id(span.parent_id),
        span.name,
        nanoseconds(span.start_time),
        nanoseconds(span.end_time),
        span.attributes or {},
        [Event(each.name, nanoseconds(each.timestamp), each.attributes or {}) for each in span.events or ()],
        span.status.get("description") or "" if has_failed(span.status.get("status_code")) else None,
        ((span.resource and span.resource.attributes) or {}).get("service.name"),
        [link(each.context.trace_id, each.context.span_id) for each in span.links or ()],
        _DEFAULT_LIMIT in (len(span.attributes or ()), len(span.events or ())),
    )


def read_log(value: Any) -> Iterator[LogRecord | None]:
    log = msgspec.convert(value, _Log)
    trace, span = trace_id(log.trace_id or "0"), span_id(log.span_id or "0")
    time = nanoseconds(log.timestamp or log.observed_timestamp)
    yield content_log(trace, span, log.event_name, time, log.body, log.attributes or {})
