"""Reads the SDK's items, and what a model was sent beside them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from agents import FunctionTool
from agents.models.fake_id import FAKE_RESPONSES_ID

from ledger.mapping.json_text import as_data
from ledger.mapping.layouts import read_messages
from ledger.mapping.mapper import Message, ToolCall
from ledger.mapping.requests import beside_messages


def read_items(items: str | Iterable[Any]) -> list[Message]:
    if isinstance(items, str):
        return [Message("user", items)]
    return [message for item in items for message in _read(item)]


def _read(item: Any) -> list[Message]:
    match item:  # most items, in a fraction of the general reader's time
        case {"role": "user", "content": str(text)} if len(item) == 2:
            return [Message("user", text)]
        case {"type": "function_call", "name": name, "call_id": call_id, "arguments": arguments}:
            return [Message("assistant", "", [ToolCall(call_id or None, name, as_data(arguments))])]
        case {"type": "function_call_output", "call_id": call_id, "output": str(text)}:
            return [Message("tool", text, call_id=call_id or None)]
        case {"role": "assistant", "content": [{"type": "output_text", "text": text} as part]} if not part.get(
            "annotations"
        ):
            return [Message("assistant", text, id=None if (own := item.get("id")) == FAKE_RESPONSES_ID else own)]
        case {"id": own} if own == FAKE_RESPONSES_ID:
            item = {**item, "id": None}
    return read_messages([item])


def read_context(instructions: str | None, messages: list[Message], sent: Mapping[str, Any]) -> list[Message]:
    """Return all that a model was shown. `sent` has the arguments of `Model.get_response`, if they were seen."""
    tools = [_definition(tool) for tool in sent.get("tools") or ()]
    tools += [
        {"name": each.tool_name, "description": each.tool_description, "parameters": each.input_json_schema}
        for each in sent.get("handoffs") or ()
    ]
    schema, settings = sent.get("output_schema"), sent.get("model_settings")
    parameters = {
        **((settings and settings.extra_args) or {}),
        "instructions": sent.get("system_instructions", instructions),
        "prompt": sent.get("prompt"),
        "tools": tools,
        "response_format": schema.json_schema() if schema and not schema.is_plain_text() else None,
    }
    before, after = beside_messages(parameters)
    return [*before, *messages, *after]


def _definition(tool: Any) -> dict[str, Any]:
    """A hosted tool's configuration may hold credentials, and is not shown to the model."""
    if isinstance(tool, FunctionTool):
        return {"name": tool.name, "description": tool.description, "parameters": tool.params_json_schema}
    return {"name": tool.name}
