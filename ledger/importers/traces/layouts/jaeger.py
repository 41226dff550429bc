"""Jaeger's download."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct, field

from ledger.importers.traces.layouts.fields import has_failed, link, parent_id, span_id, trace_id
from ledger.importers.traces.span import Event, Span


class _Tag(Struct, gc=False):
    key: str
    value: Any = None


class _Log(Struct, gc=False):
    timestamp: int = 0
    fields: list[_Tag] | None = None


class _Ids(Struct, gc=False):
    trace: str = field(name="traceID")
    span: str = field(name="spanID")


class _Reference(_Ids):
    kind: str = field(name="refType", default="CHILD_OF")


class _Span(_Ids, rename="camel"):
    operation_name: str = ""
    start_time: int = 0  # microseconds
    duration: int = 0
    references: list[_Reference] | None = None
    tags: list[_Tag] | None = None
    logs: list[_Log] | None = None
    process_id: str = field(name="processID", default="")


class _Trace(Struct):
    spans: list[_Span]
    processes: dict[str, dict[str, Any]] | None = None


def _event(log: _Log) -> Event:
    fields = {tag.key: tag.value for tag in log.fields or ()}
    return Event(str(fields.pop("event", "")), log.timestamp * 1000, fields)


def read(value: Any) -> Iterator[Span]:
    for trace in msgspec.convert(value.get("data", [value]), list[_Trace], strict=False):
        for span in trace.spans:
            tags = {tag.key: tag.value for tag in span.tags or ()}
            failed = tags.get("error") in (True, "true") or has_failed(tags.get("otel.status_code"))
            references = span.references or ()
            parent = next((each for each in references if each.kind.upper() == "CHILD_OF"), None)
            yield Span(
                trace_id(span.trace),
                span_id(span.span),
                parent_id(parent.span if parent else None),
                span.operation_name,
                span.start_time * 1000,
                (span.start_time + span.duration) * 1000,
                tags,
                [_event(log) for log in span.logs or ()],
                str(tags.get("otel.status_description") or "") if failed else None,
                (trace.processes or {}).get(span.process_id, {}).get("serviceName"),
                [link(each.trace, each.span) for each in references if each is not parent],
                library=str(tags.get("otel.scope.name", "")) or None,
            )
