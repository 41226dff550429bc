"""Langfuse's downloads and API. An observation becomes a span with OpenInference's attributes beside its own."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from ledger.importers.traces.layouts.fields import kind_of, nanoseconds, present, vendors_id
from ledger.importers.traces.span import Attributes, Span, fields_in
from ledger.mapping.json_text import as_data

_KINDS = {
    **{"generation": "LLM", "tool": "TOOL", "agent": "AGENT", "retriever": "RETRIEVER", "embedding": "EMBEDDING"},
    **dict.fromkeys(("span", "event", "chain"), "CHAIN"),
    **{"evaluator": "EVALUATOR", "guardrail": "GUARDRAIL"},
}
_OF_AN_OBSERVATION = ("promptName", "promptVersion", "version", "statusMessage", "costDetails")
_OF_A_TRACE = ("name", "userId", "sessionId", "tags", "release", "version", "environment")  # not what changes later


class _Observation(Struct, rename="camel", gc=False):
    id: str
    trace_id: str
    type: str
    start_time: str
    end_time: str | None = None
    parent_observation_id: str | None = None
    name: str | None = None
    level: str | None = None
    status_message: str | None = None
    input: Any = None
    output: Any = None
    metadata: Any = None
    model: Any = None
    model_parameters: Any = None
    usage_details: Any = None
    usage: Any = None


def _is_tool_description(message: Any) -> bool:
    match message:
        case {"role": "tool", "content": {"type": "function", "function": _}}:
            return True
    return False


def _with_calls(message: Any) -> Any:
    """Its LangChain handler leaves a message's tool calls among the provider's fields."""
    match as_data(message):
        case {"role": _, "additional_kwargs": {"tool_calls": list(calls), **others}, **fields} as whole:
            return {**whole, "additional_kwargs": others, "tool_calls": fields.get("tool_calls") or calls}
    return message


def _span(given: Attributes, parents: Container[str] = ()) -> Span:
    seen = msgspec.convert(given, _Observation)
    metadata = dict(fields_in(seen.metadata)) or present({"value": seen.metadata})
    original = fields_in(metadata.pop("attributes", None))  # of the span from which Langfuse made it
    resource, scope = fields_in(metadata.pop("resourceAttributes", None)), fields_in(metadata.pop("scope", None))
    kind, asked, tools = kind_of(seen.type, _KINDS), seen.input, None
    if kind == "LLM" and seen.id in parents and not (seen.model or original):
        kind = "CHAIN"  # the application's own function, which it called a generation
    elif kind == "LLM" and type(messages := as_data(asked)) is list:  # its LangChain handler lists tools as messages
        tools = [each["content"] for each in messages if _is_tool_description(each)]
        asked = [_with_calls(each) for each in messages if not _is_tool_description(each)]
    elif kind == "CHAIN" and "tool_call_id" in fields_in(seen.output):  # older versions have no type for a tool
        kind = "TOOL"
    elif kind == "CHAIN" and "gen_ai.agent.name" in original:
        kind = "AGENT"
    counts = fields_in(seen.usage_details or seen.usage)
    attributes = {
        "openinference.span.kind": None if kind == "CHAIN" and asked is None and seen.output is None else kind,
        "input.value": asked,
        "output.value": _with_calls(seen.output) if kind == "LLM" else seen.output,
        "metadata": metadata,
        "llm.model_name": seen.model,
        "llm.invocation_parameters": seen.model_parameters,
        "gen_ai.tool.definitions": tools,
        **{f"gen_ai.usage.{name}_tokens": count for name, count in counts.items() if count and type(count) is int},
        **{f"langfuse.{name}": given.get(name) for name in _OF_AN_OBSERVATION},
        **original,
    }
    return Span(
        vendors_id(seen.trace_id),
        vendors_id(seen.id),
        vendors_id(seen.parent_observation_id) if seen.parent_observation_id else None,
        seen.name or "",
        nanoseconds(seen.start_time),
        nanoseconds(seen.end_time or seen.start_time),
        present(attributes),
        error=seen.status_message or "" if seen.level == "ERROR" else None,
        service=resource.get("service.name"),
        library=str(scope.get("name", "")) or None,
    )


def read_observations(value: Attributes) -> Iterator[Span]:
    return map(_span, msgspec.convert(value.get("data", [value]), list[Attributes]))


def read_trace(value: Attributes) -> Iterator[Span]:
    """What the application said of the whole trace goes to its last root."""
    trace = fields_in(value.get("trace")) or value
    observations = msgspec.convert(value["observations"], list[Attributes])
    parents = {str(each.get("parentObservationId")) for each in observations}
    spans = [_span({"traceId": trace.get("id"), **each}, parents) for each in observations]
    if roots := [span for span in spans if span.parent is None]:
        attributes = max(roots, key=lambda span: (span.end, span.id)).attributes
        attributes.update(present({f"langfuse.trace.{name}": trace.get(name) for name in _OF_A_TRACE}))
        own = {
            name: item
            for name, item in fields_in(trace.get("metadata")).items()
            if name not in ("attributes", "resourceAttributes", "scope")
        }
        attributes.update(present({"metadata": own | fields_in(attributes.get("metadata"))}))
        for name in ("input", "output"):
            if f"{name}.value" not in attributes and trace.get(name) is not None:
                attributes[f"langfuse.trace.{name}"] = trace[name]
    yield from spans
