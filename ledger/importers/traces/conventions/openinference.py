"""OpenInference, with LangGraph's nodes and CrewAI's tasks in it. Langfuse and LangSmith are translated into it."""

from __future__ import annotations

import re
from typing import Any

from ledger.importers.traces.conventions.reading import Reading, items_in, take_list, text, without
from ledger.importers.traces.span import fields_in
from ledger.mapping.json_text import as_data
from ledger.mapping.layouts import read_messages
from ledger.mapping.messages import Document, Message
from ledger.mapping.requests import beside_messages

_DELEGATIONS = ("Delegate work to coworker", "Ask question to coworker")  # CrewAI's tools
_COWORKER = re.compile(r"""["']coworker["']: ?(["'])(.+?)\1""")


def conversation(reading: Reading) -> None:
    reading.shown(reading.take_flattened("llm.input_messages", "user"))
    reading.said(reading.take_flattened("llm.output_messages", "assistant"))
    prompts = [each.get("prompt.text") for each in take_list(reading.rest, "llm.prompts")]
    reading.shown(reading.take("llm.prompts") or prompts)
    reading.said([each.get("completion.text") for each in take_list(reading.rest, "llm.choices")])
    reading.describe_tools([each.get("tool.json_schema", each) for each in take_list(reading.rest, "llm.tools")])


def call(reading: Reading) -> None:
    """The raw request and response repeat the messages, and the request has the settings and headers too."""
    operation = reading.operation
    request, response = reading.take("input.value"), reading.take("output.value")
    asked, answered = fields_in(request), fields_in(response)
    settings = fields_in(reading.take("llm.invocation_parameters"))
    if asked.get("messages") != []:
        reading.shown(asked if asked.get("messages") else request)  # so that a long text is not parsed again
    reading.said(response)
    parameters = asked | settings
    reading.describe_tools(parameters.pop("tools", None))
    if type(parameters.get("prompt")) is not dict:  # the text of a completion, and no stored prompt
        parameters.pop("prompt", None)
    before, after = beside_messages(parameters)
    for message in before:
        if message.missing:
            reading.beside.append(message)
        else:
            reading.instructions += read_messages([{"role": "system", "content": message.content}])
    reading.beside += after
    if held := parameters.get("previous_response_id") or parameters.get("conversation"):
        operation.continues = str(fields_in(held).get("id", held))
    reading.settings.update(asked | settings)
    operation.model = operation.model or text(reading.first("llm.model_name")) or text(asked.get("model"))
    operation.response_id = operation.response_id or (text(answered.get("id")) if "model" in answered else None)
    counts = {f"{name}_tokens": count for name, count in reading.take_prefixed("llm.token_count.").items()}
    reading.usage = (counts or fields_in(answered.get("usage"))) | reading.usage


def code(reading: Reading) -> None:
    operation = reading.operation
    operation.handed_by = text(reading.first("graph.node.parent_id"))
    if "crew_key" in reading.rest and "raw" in (task := dict(fields_in(reading.first("output.value")))):
        said = read_messages(task.pop("messages", None) or task.pop("description", None), "user")
        reading.inputs.append(said[:-1] if said and said[-1].role == "assistant" else said)
        if (given := reading.take("input.value")) is not None:  # the text of its objects, and no request
            reading.rest["crew.input"] = given
        reading.rest["output.value"], reading.rest["crew.output"] = task.pop("raw"), task


def tool(reading: Reading) -> None:
    operation = reading.operation
    if fields_in(operation.result).keys() & {"tool_call_id", "kwargs", "data"}:  # LangChain's ToolMessage
        match read_messages(operation.result):
            case [Message(role="tool") as message]:
                operation.result, operation.call_id = message.content, operation.call_id or message.call_id
                reading.rest.update({"tool.message": message.extras} if message.extras else {})
    asked = fields_in(operation.arguments).get("calling", operation.arguments)
    if operation.tool.strip() in _DELEGATIONS and (coworker := _COWORKER.search(str(asked))):
        operation.role, operation.agent, operation.delegated = "agent", coworker[2], True
        operation.context, operation.output = [Message("user", asked)], [Message("assistant", operation.result)]


def documents(reading: Reading) -> list[Document]:
    found: list[Any] = take_list(reading.rest, "retrieval.documents")
    found = found or items_in(reading.take("gen_ai.retrieval.documents"))
    returned = as_data(reading.take("output.value"))
    return [_document(each) for each in found or items_in(fields_in(returned).get("documents", returned))]


def _document(found: Any) -> Document:
    fields = without(fields_in(fields_in(found).get("kwargs", found)), "document.")
    if not fields.keys() & {"content", "page_content"}:
        return Document(found)
    content = fields.pop("content") if "content" in fields else fields.pop("page_content")
    about = fields_in(fields.pop("metadata", None))
    return Document(content, text(about.get("source", fields.get("id"))), {**about, **fields})
