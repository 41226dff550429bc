"""Reads a span as an operation. Several instrumentations may write to one span, so every convention has its turn."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from ledger.importers.traces.attributes import masked
from ledger.importers.traces.conventions import gen_ai, monocle, openinference, vercel
from ledger.importers.traces.conventions.gen_ai import ADK
from ledger.importers.traces.conventions.reading import Reading, fullest, items_in, lacking, text
from ledger.importers.traces.operation import Operation, Role
from ledger.importers.traces.span import Attributes, Event, LogRecord, Span, fields_in
from ledger.mapping.credentials import safe_settings
from ledger.mapping.json_text import as_data
from ledger.mapping.layouts import read_messages
from ledger.mapping.messages import NOT_SENT, Message
from ledger.mapping.redact import describe_error, fit_name
from ledger.mapping.repeats import Memo

KIND = "openinference.span.kind"
CUT = "The SDK's limit cut attributes or events from span {}; see OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT."

_OPERATIONS: dict[str, Role] = {
    **dict.fromkeys(("chat", "text_completion", "generate_content", "completion", "call_llm"), "model"),
    "execute_tool": "tool",
    "invoke_agent": "agent",
    "retrieval": "retrieval",
}
_KINDS: dict[str, Role] = {"llm": "model", "tool": "tool", "agent": "agent", "retriever": "retrieval"}
_MONOCLE: dict[str, Role] = {
    **dict.fromkeys(("inference", "inference.framework"), "model"),
    "agentic.tool.invocation": "tool",
    "agentic.invocation": "agent",
}
_MARKS = (
    ("ai.operationId", vercel.ROLES),
    (KIND, _KINDS),
    ("gen_ai.operation.name", _OPERATIONS),
    ("llm.request.type", _OPERATIONS),
    ("traceloop.span.kind", _KINDS),
    ("span.type", _MONOCLE),
)
_NO_CALLS = ("invoke_workflow", "create_agent", "embeddings")  # operations that may have messages too
_SIGNS_OF_A_CALL = ("gen_ai.input.messages", "gen_ai.prompt.0.role", "llm.output_messages.0.message.role")
# OpenInference takes any part of LangChain for an agent if it has that word in its name.
_NO_AGENT = re.compile("^Runnable|Parser$")
_AGENT_SPAN = re.compile(r"^invoke_agent|^agent_run \[(.+)\]$")
_INPUTS = ("input.value", "traceloop.entity.input")
_OUTPUTS = ("output.value", "traceloop.entity.output")
_REQUESTS = ("messages", "new_message", "task", "input", "prompt", "question", "query")

_masked_name = lru_cache(maxsize=256)(masked)  # of a span or a service


def role_of(name: str, attributes: Mapping[str, Any]) -> Role:
    role = None
    for key, roles in _MARKS:
        if key in attributes and (role := roles.get(str(attributes[key]).lower())):
            break
    if role in (None, "agent") and (node := fields_in(attributes.get("metadata")).get("langgraph_node")):
        return "node" if name == node and node != "__start__" else "other"
    if attributes.get("gen_ai.tool.name") == "(merged tools)" or (role == "agent" and _NO_AGENT.search(name)):
        return "other"
    if role is not None:
        return role
    if ADK + "tool_response" in attributes:
        return "tool"
    if name == "call_llm" or ADK + "llm_request" in attributes:
        return "model"
    if KIND in attributes or attributes.get("gen_ai.operation.name") in _NO_CALLS:
        return "other"
    return "other" if attributes.keys().isdisjoint(_SIGNS_OF_A_CALL) else "model"


def ours(attributes: Mapping[str, Any], name: str, metadata: Attributes | None = None) -> Any:
    """Return what the application says to the ledger: `ledger.NAME`, or `ledger_NAME` in a framework's metadata."""
    for key in (f"ledger.{name}", f"ledger_{name}", f"ai.telemetry.metadata.ledger_{name}"):
        if key in attributes:
            return attributes[key]
    return (metadata or {}).get(f"ledger_{name}")


def read(span: Span, memo: Memo) -> Operation:
    role, failure, service = role_of(span.name, span.attributes), span.failure, text(span.service)
    operation = Operation(span.trace, span.id, span.parent, _masked_name(span.name), span.start, span.end, role)
    operation.error, operation.library = failure and describe_error(failure), span.library
    operation.service = None if service is None or service.startswith("unknown_service") else service
    reading = Reading(span, operation, memo)
    reading.take("logfire.json_schema")
    _marks(reading)
    if "monocle_apptrace.version" in reading.rest:
        monocle.read(reading)
    if role == "tool":
        _tool(reading)
    elif role == "retrieval":
        _retrieval(reading)
    elif role == "model":
        _call(reading)
    else:
        _code(reading)
    if span.is_cut:
        operation.missing = [*operation.missing, CUT.format(span.id)]
    events = [{"name": each.name, "time": each.time, "attributes": each.attributes} for each in reading.events]
    details = {"attributes": reading.rest, "events": events, "service": span.service, "links": span.links}
    operation.details = {
        name: _masked_name(value) if type(value) is str else masked(value) for name, value in details.items() if value
    }
    return operation


def read_log(log: LogRecord, memo: Memo) -> Operation:
    """Each call sends a log record for each message of its context, so most have been read before."""
    time = log.event.time
    [known] = memo.map(_read_event, [{"name": log.event.name, "attributes": log.event.attributes}])
    operation = replace(known, trace=log.trace, id=log.span, start=time, end=time, role="log")
    if events := known.details.get("events"):
        operation.details = {**known.details, "events": [{**each, "time": time} for each in events]}
    return operation


def _read_event(event: Attributes) -> Operation:
    call = {"gen_ai.operation.name": "chat"}
    return read(Span("", "", None, event["name"], 0, 0, call, [Event(time=0, **event)]), Memo())


def _marks(reading: Reading) -> None:
    operation, rest = reading.operation, reading.rest
    metadata = fields_in(rest.get("metadata"))
    if "ledger" in "\n".join((*rest, *metadata)):
        if run := ours(rest, "run", metadata):
            operation.run = fit_name(str(run))
        operation.subjects = [str(each) for each in items_in(ours(rest, "subjects", metadata)) if each or each == 0]
        said = {name: ours(rest, name, metadata) for name in ("act", "relationship", "thesis")}
        operation.discourse = {name: value for name, value in said.items() if value is not None}
    named = reading.first("gen_ai.agent.name", "ai.telemetry.functionId")
    operation.agent = text(named) or text(metadata.get("lc_agent_name")) or text(metadata.get("langgraph_node"))
    if operation.role == "node" and "langgraph_step" in metadata:
        operation.step = str(metadata["langgraph_step"])


def _conversation(reading: Reading) -> None:
    for convention in (gen_ai, vercel, openinference):
        convention.conversation(reading)


def _as_text(message: Message) -> Message:
    """A tool's span has a number as text, and the message that carries it may have it as data."""
    if message.content is None or isinstance(message.content, (int, float)):
        return replace(message, content=json.dumps(message.content))
    return message


def _settle(reading: Reading) -> None:
    context = [_as_text(each) if each.role == "tool" else each for each in fullest(reading.inputs)]
    reading.operation.context = [
        *lacking((each for each in context if each.role == "system"), reading.instructions),
        *context,
        *reading.beside,
    ]
    reading.operation.output = fullest(reading.outputs)


def _call(reading: Reading) -> None:
    model = reading.operation.model
    _conversation(reading)
    for convention in (gen_ai, vercel, openinference):
        convention.call(reading)
    _settle(reading)
    operation, usage = reading.operation, reading.usage
    for name, older in (("input_tokens", "prompt_tokens"), ("output_tokens", "completion_tokens")):
        if older in usage:
            usage.setdefault(name, usage.pop(older))
    counts = {
        name: int(count) if str(count).isdecimal() and len(str(count)) < 20 else count for name, count in usage.items()
    }
    operation.model = operation.model or model
    operation.settings, operation.usage = safe_settings(reading.settings), counts or None


def _code(reading: Reading) -> None:
    """An agent's span, a node's or any other: the program's own code, with what it was given and what it returned."""
    operation = reading.operation
    openinference.code(reading)
    if operation.role == "agent":
        _conversation(reading)
        _settle(reading)
        if "ai.operationId" in reading.rest:  # its name is that of a library's function, and its messages say it all
            reading.take(*_INPUTS, *_OUTPUTS)
            operation.arguments = [each.content for each in operation.context if each.role == "user"][-1:] or None
            return
        named = text(reading.first("agent.name", "graph.node.id", "agent_name", "traceloop.entity.name"))
        operation.agent = operation.agent or named or text(_AGENT_SPAN.sub(r"\1", operation.name).strip())
    if (given := reading.take(*_INPUTS)) is not None:
        operation.arguments = as_data(given)
    if (returned := reading.take(*_OUTPUTS)) is not None:
        operation.result = as_data(returned)
    if operation.arguments is not None:
        operation.context = operation.context or _request(operation.arguments, reading.memo)
        operation.arguments = masked(operation.arguments, reading.memo)
    if operation.result is not NOT_SENT:
        operation.output = operation.output or _reply(operation.result, reading.memo)
        if operation.role == "agent" and not operation.output:
            operation.output = [Message("assistant", operation.result)]
        operation.result = masked(operation.result, reading.memo)


def _request(given: Any, memo: Memo) -> list[Message]:
    """Return the messages in what code was given, if it has any."""
    if type(given) is dict:
        given = next((given[name] for name in _REQUESTS if given.get(name)), None)
    return [each for each in read_messages(given, "user", memo) if each.role != "unknown"]


def _reply(returned: Any, memo: Memo) -> list[Message]:
    """Return the messages in what code returned, if it has any that name their roles."""
    if type(returned) not in (dict, list):
        return []
    messages = read_messages(fields_in(fields_in(returned).get("update", returned)) or returned, "assistant", memo)
    return [each for each in messages if each.label and each.role != "unknown"]


def _tool(reading: Reading) -> None:
    operation = reading.operation
    gen_ai.tool(reading)
    vercel.tool(reading)
    named = reading.take("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
    operation.tool = text(named) or operation.tool or operation.name
    operation.call_id = text(reading.take("gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id"))
    keys = ("gen_ai.tool.call.arguments", ADK + "tool_call_args", "tool_arguments", "ai.toolCall.args", *_INPUTS)
    if (arguments := reading.take(*keys)) is not None:
        operation.arguments = as_data(arguments)
    keys = ("gen_ai.tool.call.result", ADK + "tool_response", "tool_response", "ai.toolCall.result", *_OUTPUTS)
    if (result := reading.take(*keys)) is not None:
        operation.result = result
    openinference.tool(reading)


def _retrieval(reading: Reading) -> None:
    operation = reading.operation
    operation.arguments = reading.take("gen_ai.retrieval.query.text", "input.value")
    operation.documents = openinference.documents(reading)
    if not operation.documents:
        operation.role = "other"
