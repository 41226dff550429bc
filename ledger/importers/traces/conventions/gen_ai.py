"""OpenTelemetry's conventions for GenAI, old and new, with what OpenLLMetry, Pydantic AI and Google's ADK add."""

from __future__ import annotations

from ledger.importers.traces.conventions.reading import Reading, take_list, text
from ledger.importers.traces.span import Attributes, Event, fields_in
from ledger.mapping.json_text import as_data
from ledger.mapping.layouts import read_messages

ADK = "gcp.vertex.agent."
DETAILS = "gen_ai.client.inference.operation.details"

_MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}


def _event_message(event: Event) -> Attributes:
    """The conventions before 1.37 had an event for each message."""
    body = fields_in(event.attributes.get("gen_ai.event.content", event.attributes))
    if not body and "gen_ai.event.content" in event.attributes:
        body = {"content": event.attributes["gen_ai.event.content"] or None}
    said = as_data(body.get("message", body))
    message = dict(said) if type(said) is dict else {"content": said}
    for name in ("gen_ai.system", "event.name", "gen_ai.event.content"):
        message.pop(name, None)
    content = as_data(message.pop("content")) if type(as_data(message.get("content"))) is list else None
    if "parts" in (turn := fields_in(message.get("content"))):  # ADK's holds a whole turn
        message = turn
    elif content is not None:
        message["content"] = content
    elif message.get("content") in (None, "<elided>"):
        message.pop("content", None)
    return {"role": _MESSAGE_EVENTS.get(event.name, "assistant"), **message}


def conversation(reading: Reading) -> None:
    rest, operation = reading.rest, reading.operation
    for event in reading.take_events(DETAILS):
        rest.update({**event.attributes, **fields_in(event.attributes.get("gen_ai.event.content"))})
        rest.pop("gen_ai.event.content", None)
    if instructions := reading.take("gen_ai.system_instructions"):
        reading.instructions += read_messages(instructions, "system")
    request, response = reading.take(ADK + "llm_request"), reading.take(ADK + "llm_response")
    reading.shown(reading.take("gen_ai.input.messages"))
    reading.said(reading.take("gen_ai.output.messages"))
    if request not in ("{}", {}):  # ADK writes this for what it does not send
        reading.shown(request)
    if "content" in fields_in(response) or not (fields_in(response) or response in ("{}", {})):
        reading.said(response)
    elif fields_in(response):  # no answer, and the reason
        rest[ADK + "llm_response"] = response
    reading.shown(reading.take_flattened("gen_ai.prompt", "user"))
    reading.said(reading.take_flattened("gen_ai.completion", "assistant"))
    reading.shown([_event_message(event) for event in reading.take_events(*_MESSAGE_EVENTS)])
    reading.said([_event_message(event) for event in reading.take_events("gen_ai.choice")])
    for event in reading.take_events("gen_ai.content.prompt", "gen_ai.content.completion"):
        rest.update(event.attributes)
    reading.shown(reading.take("pydantic_ai.all_messages", "gen_ai.prompt"))
    reading.said(reading.take("gen_ai.completion", "gen_ai.output", "final_result"))
    config = fields_in(fields_in(request).get("config"))
    for tools in (reading.take("gen_ai.tool.definitions"), config.get("tools")):
        reading.describe_tools(tools)
    reading.describe_tools(take_list(rest, "llm.request.functions"))
    operation.agent = operation.agent or text(fields_in(config.get("labels")).get("adk_agent_name"))
    reading.settings.update(config)


def call(reading: Reading) -> None:
    operation = reading.operation
    operation.model = text(reading.first("gen_ai.response.model", "gen_ai.request.model"))
    operation.response_id = text(reading.first("gen_ai.response.id"))
    asked = reading.take_prefixed("gen_ai.request.")
    if "model" in asked:
        reading.rest["gen_ai.request.model"] = asked.pop("model")
    reading.settings.update(asked)
    reading.usage.update(reading.take_prefixed("gen_ai.usage.") | reading.take_prefixed("llm.usage."))
    reading.take("model_request_parameters")  # Pydantic AI's repeats the tools and the instructions


def tool(reading: Reading) -> None:
    for key in (ADK + "llm_request", ADK + "llm_response", ADK + "tool_response"):
        if reading.rest.get(key) in ("{}", {}):
            del reading.rest[key]
    for event in reading.take_events("gen_ai.tool.message"):  # as Strands writes them
        reading.rest.setdefault("gen_ai.tool.call.arguments", event.attributes.get("content"))
    for event in reading.take_events("gen_ai.choice"):
        reading.rest.setdefault("gen_ai.tool.call.result", event.attributes.get("message"))
