"""Reads messages as instrumentations write them, so that one message is the same wherever it turns up."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from ledger.importers.traces.span import Attributes
from ledger.mapping.messages import NOT_SENT, Message, ToolCall

HIDDEN = "__REDACTED__"  # OpenInference's word for content that it was set to hide

_ROLES = {
    **dict.fromkeys(("assistant", "ai", "model", "agent"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_decode = msgspec.json.Decoder().decode


def parsed(value: Any) -> Any:
    """Attributes are flat, so objects and lists travel as JSON text."""
    if type(value) is str and value.startswith(("{", "[")):
        try:
            return _decode(value)
        except (ValueError, RecursionError):
            pass
    return value


def text(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def fields_of(value: Any) -> Attributes:
    value = parsed(value)
    return value if isinstance(value, dict) else {}


def items_of(value: Any) -> list[Any]:
    value = parsed(value)
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def as_result(value: Any) -> Any:
    """A tool's span has its result as text, and the message that carries it may have it as data."""
    if value == HIDDEN:
        return NOT_SENT
    return msgspec.json.encode(value).decode() if value is None or isinstance(value, int | float) else parsed(value)


def take_list(attributes: Attributes, prefix: str) -> list[Attributes]:
    """Remove the attributes `PREFIX.N.field`, and return the fields of each N in order."""
    prefix += "."
    if prefix not in "\n".join(attributes):  # as is usual, and several times as fast as asking each name
        return []
    items: dict[int, Attributes] = {}
    for key in [key for key in attributes if key.startswith(prefix)]:
        number, _, name = key[len(prefix) :].partition(".")
        if number.isdecimal() and len(number) < 10:
            items.setdefault(int(number), {})[name] = attributes.pop(key)
    return [items[number] for number in sorted(items)]


def take_messages(attributes: Attributes, prefix: str) -> list[Attributes]:
    """Likewise for the flattened messages of OpenInference and of OpenLLMetry."""
    messages = []
    for item in take_list(attributes, prefix):
        message = _without(item, "message.")
        if parts := take_list(message, "contents"):
            message["content"] = [_without(part, "message_content.") for part in parts]
        if calls := take_list(message, "tool_calls"):
            message["tool_calls"] = [_without(_without(call, "tool_call."), "function.") for call in calls]
        messages.append(message)
    return messages


def _without(fields: Attributes, prefix: str) -> Attributes:
    return {key.removeprefix(prefix): value for key, value in fields.items()}


def _call(call: Attributes) -> ToolCall:
    function = fields_of(call.get("function")) or call
    arguments = function.get("arguments", function.get("args", function.get("input")))
    return ToolCall(text(call.get("id", call.get("toolUseId"))), str(function.get("name", "")), parsed(arguments))


def _result(part: Attributes) -> Message:
    result = next((part[key] for key in ("response", "result", "content") if key in part), HIDDEN)
    return Message(
        "tool", as_result(result), call_id=text(part.get("id", part.get("tool_use_id", part.get("toolUseId"))))
    )


def _part(part: Any) -> Any:
    """Return a call, a tool's message, a text, NOT_SENT, or the part as it is: an image, say."""
    if not isinstance(part, dict):
        return part
    kind = part.get("type")
    if kind in ("tool_call", "tool_use"):
        return _call(part)
    if kind in ("tool_call_response", "tool_result"):
        return _result(part)
    if kind == "text":
        return part.get("content", part.get("text", NOT_SENT))
    if kind is None:  # Gemini and Bedrock name a part by its key
        if call := fields_of(part.get("function_call") or part.get("toolUse")):
            return _call(call)
        if result := fields_of(part.get("function_response") or part.get("toolResult")):
            return _result(result)
        if "text" in part and not part.get("thought"):
            return part["text"]
    return part


def _split(message: Any, role: str) -> Iterator[Message]:
    """Yield the tools' results that a message carries, and then the rest of it."""
    if not isinstance(message, dict):
        yield Message(role, message)
        return
    role = _ROLES.get(str(message.get("role") or role).lower(), "user")
    content = message.get("parts", message.get("content"))
    calls = [_call(fields_of(call)) for call in items_of(message.get("tool_calls"))]
    if content is None and not calls:
        only_role = message.keys() <= {"role", "parts", "content", "name", "finish_reason", "id", "tool_call_id"}
        content = message if not only_role else "" if "content" in message else NOT_SENT
    said, answered = [], False
    for part in map(_part, content) if isinstance(content, list) else () if content is None else (content,):
        if isinstance(part, ToolCall):
            calls.append(part)
        elif isinstance(part, Message):
            answered = True
            yield part
        else:
            said.append(NOT_SENT if part == HIDDEN else part)
    content = NOT_SENT if NOT_SENT in said else said[0] if len(said) == 1 else said or ""
    if role == "tool" and not answered:
        yield Message(role, as_result(content), call_id=text(message.get("tool_call_id", message.get("id"))))
    elif said or calls or not answered:
        yield Message(role, content, calls)


def read_messages(items: Iterable[Any], role: str) -> list[Message]:
    """`role` is for those that name none. A message whose content was left out has NOT_SENT for it."""
    messages: list[Message] = []
    unanswered: list[ToolCall] = []
    for item in items:
        for message in _split(item, role):
            if message.calls:
                unanswered = list(message.calls)
            elif message.role == "tool" and message.call_id is None and len(unanswered) == 1:
                message = Message("tool", message.content, call_id=unanswered.pop().id)
            messages.append(message)
    return messages
