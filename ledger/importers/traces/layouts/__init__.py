"""The layouts in which traces are saved. Each reader translates one into spans and log records."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from ledger.errors import InputError
from ledger.importers.traces.layouts import jaeger, langfuse, langsmith, otlp, sdk
from ledger.importers.traces.span import LogRecord, Span

READ = "OTLP JSON, downloads from Tempo, Jaeger and Langfuse, LangSmith's runs, the Python SDK's JSON"

Reader = Callable[
    [Any], Iterator[Span | LogRecord | None]
]  # None stands for a log record or metrics that are passed over


def _reader(value: Any) -> Reader | str | None:
    """Return the reader of a value's layout, or the layout's name if it has none."""
    match value:
        case {"resourceSpans": _} | {"batches": _} | {"resourceLogs": _} | {"resourceMetrics": _}:
            return otlp.read
        case {"trace": {"resourceSpans": _}} | {"result": {"resourceSpans": _}}:  # newer APIs of Tempo and Jaeger
            return lambda wrapped: otlp.read(wrapped.get("trace") or wrapped["result"])
        case {"traceID": _} | {"data": [{"traceID": _}, *_]}:
            return jaeger.read
        case {"context": {"span_id": _}}:
            return sdk.read_span
        case {"body": _, "span_id": _, "severity_number": _}:
            return sdk.read_log
        case {"observations": list(), "id": _} | {"trace": dict(), "observations": list()}:
            return langfuse.read_trace
        case {"traceId": _, "type": _, "startTime": _} | {"data": [{"traceId": _, "type": _, "startTime": _}, *_]}:
            return langfuse.read_observations
        case {"run_type": _, "id": _} | {"runs": [{"run_type": _}, *_]}:
            return langsmith.read
        case {"spans": [{"context": {"span_id": int()}}, *_]}:
            return "any-agent's trace"
        case {"info": dict(), "data": {"spans": _}}:
            return "MLflow's trace"
        case {"context.span_id": _}:
            return "Phoenix's table of spans"
        case {"traceId": _, "id": _, "localEndpoint": _} | [{"traceId": _, "id": _, "localEndpoint": _}, *_]:
            return "Zipkin's spans"
        case {"object": "trace" | "trace.span"}:
            return "a trace of the OpenAI Agents SDK"
        case {"trace_id": _, "span_id": _, "name": _}:
            return "a flat list of spans, as Strands Evals writes"
    return None


def is_trace(value: Any) -> bool:
    """Tell whether a file's value belongs to a trace, in a layout that is read or in one that is refused by name."""
    return _reader(value) is not None


def read_signals(value: Any) -> list[Span | LogRecord | None]:
    """Return what one export request, download or span holds. Raises InputError."""
    if value == {}:  # protobuf writes an empty request so
        return []
    reader = _reader(value)
    if reader is None:
        raise InputError(f"it holds no spans in a layout that is read: {value!r:.80}")
    if isinstance(reader, str):
        raise InputError(f"it is {reader}, a layout that is not read. These are read: {READ}")
    try:
        return list(reader(value))
    except msgspec.ValidationError as error:
        raise InputError(f"a span is malformed: {error}") from None
    except (RecursionError, UnicodeEncodeError):
        raise InputError("a span is nested too deeply, or has a lone surrogate in a field's name or a time") from None
