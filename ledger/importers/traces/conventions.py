"""What a span means under the GenAI conventions, OpenInference, Google ADK and Monocle.

Each reader takes the attributes that it understands out of `Reading.rest`, so that nothing is stored twice.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from ledger.importers.traces.chat import (
    HIDDEN,
    as_result,
    fields_of,
    items_of,
    parsed,
    read_messages,
    take_list,
    take_messages,
    text,
)
from ledger.importers.traces.span import Attributes, Event, Span
from ledger.mapping.messages import NOT_SENT, Document, Message

Role = Literal["model", "tool", "agent", "retrieval", "other"]

_ADK = "gcp.vertex.agent."
_OPERATIONS: dict[str, Role] = {
    **dict.fromkeys(("chat", "text_completion", "generate_content", "completion"), "model"),
    "execute_tool": "tool",
    "invoke_agent": "agent",
    "retrieval": "retrieval",
}
_OPENINFERENCE: dict[str, Role] = {"llm": "model", "tool": "tool", "agent": "agent", "retriever": "retrieval"}
_MONOCLE: dict[str, Role] = {
    **dict.fromkeys(("inference", "inference.framework"), "model"),
    "agentic.tool.invocation": "tool",
    "agentic.invocation": "agent",
}
_MARKS = (
    ("openinference.span.kind", _OPENINFERENCE),
    ("gen_ai.operation.name", _OPERATIONS),
    ("llm.request.type", _OPERATIONS),
    ("span.type", _MONOCLE),
)
_MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_DELEGATIONS = ("Delegate work to coworker", "Ask question to coworker")  # CrewAI's tools
_COWORKER = re.compile(r"""["']coworker["']: (["'])(.+?)\1""")


class Reading(Struct, gc=False):
    role: Role
    rest: Attributes
    events: Sequence[Event]
    agent: str | None = None
    handed_by: str | None = None
    delegated: bool = False  # a tool's span that stands for another agent's work
    context: Sequence[Message] = ()
    output: Sequence[Message] = ()
    tools: Any = None  # the descriptions that the model was shown
    model: str | None = None
    settings: Attributes | None = None
    tool: str = ""
    call_id: str | None = None
    arguments: Any = None  # or a retrieval's query
    result: Any = NOT_SENT
    documents: Sequence[Document] = ()

    @property
    def has_context(self) -> bool:
        return any(message.content not in (NOT_SENT, "") for message in self.context)


def role_of(name: str, attributes: Any) -> Role:
    for key, roles in _MARKS:
        if key in attributes and (role := roles.get(str(attributes[key]).lower())):
            return "other" if attributes.get("gen_ai.tool.name") == "(merged tools)" else role  # ADK's summary
    if _ADK + "tool_response" in attributes:
        return "tool"
    if name == "call_llm" or _ADK + "llm_request" in attributes:
        return "model"
    unmarked = "gen_ai.operation.name" not in attributes and "openinference.span.kind" not in attributes
    return (
        "model"
        if unmarked and ("gen_ai.prompt.0.role" in attributes or "gen_ai.input.messages" in attributes)
        else "other"
    )


def read(span: Span) -> Reading:
    role = role_of(span.name, span.attributes)
    if role == "other":
        return Reading(role, span.attributes, span.events)
    rest = dict(span.attributes)
    reading = Reading(role, rest, span.events, text(rest.get("gen_ai.agent.name")))
    rest.pop("logfire.json_schema", None)
    if "monocle_apptrace.version" in rest:
        _monocle(reading)
    elif role == "tool":
        _tool(reading, span)
    elif role == "retrieval":
        _retrieval(reading)
    else:
        _conversation(reading)
        (_model if role == "model" else _agent)(reading, span)
    return reading


def _take(attributes: Attributes, *keys: str) -> Any:
    """Remove all of `keys`, which say the same, and return the first that has content."""
    first = None
    for key in keys:
        if key in attributes and (value := attributes.pop(key)) != HIDDEN and first is None:
            first = value
    return first


def _take_events(reading: Reading, *names: str) -> list[Event]:
    if not reading.events:
        return []
    taken = [event for event in reading.events if event.name in names]
    if taken:
        reading.events = [event for event in reading.events if event.name not in names]
    return taken


def _conversation(reading: Reading) -> None:
    """Two instrumentations may write to one span. The first that has content counts."""
    rest = reading.rest
    for event in _take_events(reading, "gen_ai.client.inference.operation.details"):
        rest.update(event.attributes)
    request, response = fields_of(_take(rest, _ADK + "llm_request")), fields_of(_take(rest, _ADK + "llm_response"))
    config = fields_of(request.get("config"))
    instructions = _take(rest, "gen_ai.system_instructions") or config.get("system_instruction")
    inputs = [
        items_of(_take(rest, "gen_ai.input.messages")),
        items_of(request.get("contents")),
        take_messages(rest, "llm.input_messages"),
        take_messages(rest, "gen_ai.prompt"),
        [_event_message(event) for event in _take_events(reading, *_MESSAGE_EVENTS)],
        items_of(_take(rest, "pydantic_ai.all_messages", "llm.prompts", "gen_ai.prompt")),
    ]
    outputs = [
        items_of(_take(rest, "gen_ai.output.messages")),
        items_of(response.get("content")),
        take_messages(rest, "llm.output_messages"),
        take_messages(rest, "gen_ai.completion"),
        [_event_message(event) for event in _take_events(reading, "gen_ai.choice")],
        items_of(_take(rest, "gen_ai.completion")),
    ]
    context = read_messages(next(filter(None, inputs), ()), "user")
    if instructions and not any(message.role == "system" for message in context):
        parts = parsed(instructions)
        context[:0] = read_messages([{"parts": fields_of(parts).get("parts", parts)}], "system")
    reading.context, reading.output = context, read_messages(next(filter(None, outputs), ()), "assistant")
    tools = [
        parsed(_take(rest, "gen_ai.tool.definitions")),
        config.get("tools"),
        take_list(rest, "llm.tools"),
        take_list(rest, "llm.request.functions"),
    ]
    reading.tools = next(filter(None, tools), None)
    reading.agent = reading.agent or text(fields_of(config.get("labels")).get("adk_agent_name"))
    reading.settings = config


def _event_message(event: Event) -> Attributes:
    """The conventions before 1.37 had an event for each message."""
    body = fields_of(event.attributes.get("gen_ai.event.content")) or event.attributes
    said = parsed(body.get("message", body))
    message = {"content": said} if not isinstance(said, dict) else dict(said)
    if isinstance(parts := parsed(message.get("content")), list):
        message["content"] = parts
    message.pop("gen_ai.system", None)
    return {"role": _MESSAGE_EVENTS.get(event.name, "assistant"), **message}


def _model(reading: Reading, span: Span) -> None:
    rest = reading.rest
    reading.model = text(
        rest.get("gen_ai.response.model", rest.get("gen_ai.request.model", rest.get("llm.model_name")))
    )
    asked = [key for key in rest if key.startswith("gen_ai.request.") and key != "gen_ai.request.model"]
    reading.settings = {
        **(reading.settings or {}),
        **fields_of(_take(rest, "llm.invocation_parameters")),
        **{key.removeprefix("gen_ai.request."): rest.pop(key) for key in asked},
    }
    rest.pop("model_request_parameters", None)
    # The raw request and response repeat the messages, and the request has the settings and headers too.
    request, response = _take(rest, "input.value"), _take(rest, "output.value")
    if request is not None and not reading.context:
        asked_for = fields_of(request)
        said = next((asked_for[key] for key in ("messages", "contents", "input", "prompt") if key in asked_for), None)
        if said is not None or not asked_for:
            reading.context = read_messages(items_of(request if said is None else said), "user")
    if response is not None and not reading.output:
        reading.output = [Message("assistant", parsed(response))]


def _agent(reading: Reading, span: Span) -> None:
    rest = reading.rest
    named = rest.get("agent.name", rest.get("graph.node.id", rest.get("agent_name")))
    reading.agent = reading.agent or text(named) or text(span.name.removeprefix("invoke_agent").strip())
    reading.handed_by = text(rest.get("graph.node.parent_id"))
    answer = _take(rest, "output.value", "final_result")
    if "crew_key" in rest and "raw" in (task := dict(fields_of(answer))):  # CrewAI's TaskOutput
        said = read_messages(items_of(task.pop("messages", None) or task.pop("description", None)), "user")
        reading.context = said[:-1] if said and said[-1].role == "assistant" else said
        rest["output.value"], answer = task, task.pop("raw")
    elif not reading.context and (asked := _take(rest, "input.value")) is not None:
        reading.context = [Message("user", parsed(asked))]
    if answer is not None and not reading.output:
        reading.output = [Message("assistant", answer)]


def _tool(reading: Reading, span: Span) -> None:
    rest = reading.rest
    reading.tool = text(_take(rest, "gen_ai.tool.name", "tool.name")) or span.name
    reading.call_id = text(_take(rest, "gen_ai.tool.call.id", "tool_call.id", "tool.id"))
    arguments = _take(rest, "gen_ai.tool.call.arguments", _ADK + "tool_call_args", "tool_arguments", "input.value")
    reading.arguments = parsed(arguments)
    for key in ("llm_request", "llm_response", "tool_response"):  # ADK writes this for what it does not send
        if rest.get(_ADK + key) == "{}":
            del rest[_ADK + key]
    result = _take(rest, "gen_ai.tool.call.result", _ADK + "tool_response", "tool_response", "output.value")
    for event in _take_events(reading, "gen_ai.choice") if result is None else ():
        result = event.attributes.get("message")
    reading.result = NOT_SENT if result is None else as_result(result)
    asked = fields_of(reading.arguments).get("calling", arguments)
    if reading.tool.strip() in _DELEGATIONS and (coworker := _COWORKER.search(str(asked))):
        reading.role, reading.agent, reading.delegated = "agent", coworker[2], True
        reading.context, reading.output = [Message("user", asked)], [Message("assistant", reading.result)]


def _retrieval(reading: Reading) -> None:
    rest = reading.rest
    found = take_list(rest, "retrieval.documents") or items_of(_take(rest, "gen_ai.retrieval.documents"))
    if not found:
        reading.role = "other"
        return
    reading.arguments = _take(rest, "gen_ai.retrieval.query.text", "input.value")
    rest.pop("output.value", None)
    reading.documents = [_document(document) for document in found]


def _document(found: Any) -> Document:
    fields = {key.removeprefix("document."): value for key, value in fields_of(found).items()}
    if "content" not in fields:
        return Document(found)
    content, about = fields.pop("content"), fields_of(fields.pop("metadata", None))
    return Document(content, text(about.get("source", fields.get("id"))), {**about, **fields})


def _monocle(reading: Reading) -> None:
    rest = reading.rest
    data = {
        event.name: next(iter(event.attributes.values()), None)
        for event in _take_events(reading, "data.input", "data.output")
    }
    given, answer = data.get("data.input"), data.get("data.output")
    if reading.role == "tool":
        reading.tool, reading.arguments = str(rest.get("entity.1.name")), given
        reading.result = NOT_SENT if answer is None else as_result(answer)
        return
    reading.context = read_messages(map(_monocle_message, items_of(given)), "user")
    reading.output = read_messages(map(_monocle_message, [] if answer is None else [answer]), "assistant")
    if reading.role == "agent":
        reading.agent = text(rest.get("entity.1.name"))
    else:
        reading.model = text(rest.get("entity.2.name"))


def _monocle_message(item: Any) -> Any:
    """Each is `{"ROLE": content}`, and the content of a tool call is the call."""
    if len(fields := fields_of(item)) != 1:
        return item
    [(role, content)] = fields.items()
    calls = items_of(content)
    if calls and all(isinstance(call, dict) and call.get("type") == "tool_call" for call in calls):
        return {"role": role, "tool_calls": calls}
    return {"role": role, "content": content}
