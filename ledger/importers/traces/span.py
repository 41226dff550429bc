"""A span and a log record, whichever file or SDK they came from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from ledger.mapping.json_text import as_data

Attributes = dict[str, Any]


def fields_in(value: Any) -> Attributes:
    """Return an object, which may travel as JSON text, or else no fields."""
    return value if type(value := as_data(value)) is dict else {}


class Event(Struct, gc=False):
    name: str
    time: int
    attributes: Attributes


class Span(Struct, gc=False):
    """OpenTelemetry's ids are in lower-case hex. Times are in nanoseconds since 1970."""

    trace: str
    id: str
    parent: str | None
    name: str
    start: int
    end: int
    attributes: Attributes
    events: Sequence[Event] = ()
    error: str | None = None  # the status's message, which may be empty, if the span failed
    service: Any = None
    links: Sequence[str] = ()  # each as TRACE/SPAN
    is_cut: bool = False  # the SDK's limits dropped attributes or events
    library: str | None = None  # the instrumentation that made it

    @property
    def failure(self) -> str | None:
        if self.error is None:
            return None
        for event in reversed(self.events):
            if event.name == "exception":
                said = event.attributes
                return f"{said.get('exception.type', 'Error')}: {said.get('exception.message', self.error)}"
        return self.error or str(self.attributes.get("error.type", "It failed, and no reason was given."))


class LogRecord(Struct, gc=False):
    """A log record that carries content of a span. It is read as one of that span's events."""

    trace: str
    span: str
    event: Event


def content_log(trace: str, span: str, name: Any, time: int, body: Any, attributes: Attributes) -> LogRecord | None:
    """Return a log record of the GenAI conventions. The application's other logs are no part of a run."""
    name = name or attributes.get("event.name")
    if not isinstance(name, str) or not name.startswith("gen_ai.") or not span.strip("0"):
        return None
    if body is not None:
        attributes = {**attributes, "gen_ai.event.content": body}
    return LogRecord(trace, span, Event(name, time, attributes))
