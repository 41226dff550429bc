"""Monocle, which has its content in events."""

from __future__ import annotations

from typing import Any

from ledger.importers.traces.conventions.reading import Reading, items_in, text
from ledger.importers.traces.span import Event, fields_in
from ledger.mapping.json_text import read_json
from ledger.mapping.messages import NOT_SENT


def _take_data(reading: Reading, event: str, *keys: str) -> Any:
    """Return an event's content. Its other attributes, such as a status, stay."""
    for found in reading.take_events(event):
        others = dict(found.attributes)
        content = next((others.pop(key) for key in keys if key in others), None)
        if others:
            reading.events = [*reading.events, Event(found.name, found.time, others)]
        if content is not None:
            return content
    return None


def _message(item: Any) -> Any:
    """Most are `{"ROLE": content}`, where the content of a tool call is the call."""
    match fields_in(item):
        case {"tool_function": name, **rest}:
            call = {"id": rest.get("call_id"), "name": name, "arguments": rest.get("tool_arguments")}
            return {"role": "assistant", "tool_calls": [call]}
        case {"call_id": call_id, "output": output}:
            return {"role": "tool", "tool_call_id": call_id, "content": output}
        case fields if len(fields) == 1:
            [(role, content)] = fields.items()
            calls = items_in(content)
            if calls and all(fields_in(call).get("type") == "tool_call" for call in calls):
                return {"role": role, "tool_calls": calls}
            return {"role": role, "content": content}
    return item


def read(reading: Reading) -> None:
    operation = reading.operation
    given, answer = _take_data(reading, "data.input", "input"), _take_data(reading, "data.output", "response", "output")
    if operation.role == "model":
        reading.shown(reading.memo.map(_message, items_in(given)))
        reading.said([] if answer is None else [_message(answer)])
        operation.model = text(reading.first("entity.2.name"))
        for event in reading.events:
            reading.usage.update({name: count for name, count in event.attributes.items() if name.endswith("_tokens")})
        return
    operation.arguments, operation.result = read_json(given).value, NOT_SENT if answer is None else answer
    if operation.role == "tool":
        operation.tool = str(reading.first("entity.1.name"))
    elif operation.role == "agent":
        operation.agent = text(reading.first("entity.1.name"))
