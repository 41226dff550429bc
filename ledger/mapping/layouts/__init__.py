"""Reads messages of any known layout into the one model, so that a message is the same wherever it turns up.

A reader only translates. It never raises, and it keeps what it does not understand as it came.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from ledger.mapping.json_text import read_json
from ledger.mapping.layouts.envelopes import take_answers, take_instructions, take_prompt
from ledger.mapping.layouts.parts import HIDDEN, filled, read_part
from ledger.mapping.layouts.turns import read_chat, read_turn
from ledger.mapping.messages import NOT_SENT, Message, ToolCall

__all__ = ["read_messages"]

_DEEPEST = 6  # lists and envelopes within each other
_OF_A_MESSAGE = {"parts", "content", "tool_calls", "function_call", "refusal", "reasoning_content", "finish_reason"}


def read_messages(value: Any, role: str = "unknown") -> list[Message]:
    """Return the messages in `value`: a message, a list of them, a request or a response, as JSON data or JSON text.

    `role` is for bare text and bare parts. With "assistant", an object that has both a request and its response gives
    the response, and otherwise the request. A message's `missing` says what could not be read.
    """
    return _paired(list(_read(value, role, _DEEPEST)))


def _read(value: Any, role: str, depth: int) -> Iterator[Message]:
    if value is NOT_SENT or (type(value) is str and value == HIDDEN):
        yield Message(role, NOT_SENT)
    elif isinstance(value, str):
        yield from _read_text(value, role, depth)
    elif (turn := read_turn(value)) is not None:
        yield from turn
    elif depth and isinstance(value, list | tuple):
        yield from _read_list(list(value), role, depth - 1)
    elif depth and type(value) is dict and (inside := _opened(value, role)) is not None:
        yield from _read(inside, role, depth - 1)
    elif read_part(value)[0] is not value:
        yield from read_chat({"role": role, "content": [value]})
    elif type(value) is dict and _lacks_only_role(value):
        yield from read_chat({**value, "role": role})
    elif value is not None:
        yield Message("unknown" if role == "user" else role, value)


def _read_text(text: str, role: str, depth: int) -> list[Message]:
    """Text that is JSON but holds no messages, such as a structured answer, stays the text that it is."""
    data, missing = read_json(text)
    if data is text:
        return [Message("unknown" if missing and role == "user" else role, text, missing=missing)]
    if not _has_messages(data, role, depth):
        return [Message("unknown" if role == "user" else role, text, missing=missing)]
    messages = list(_read(data, role, depth))
    if missing:
        last = messages.pop() if messages else Message("unknown", text)
        messages.append(replace(last, missing=missing))
    return messages


def _lacks_only_role(fields: dict[str, Any]) -> bool:
    return bool(fields.keys() & {"parts", "content", "tool_calls"}) and filled(fields).keys() <= _OF_A_MESSAGE


def _has_messages(data: Any, role: str, depth: int) -> bool:
    if type(data) is list:
        return not data or (depth > 0 and any(_has_messages(read_json(item).value, role, depth - 1) for item in data))
    if type(data) is not dict:
        return False
    if read_turn(data) is not None or _opened(data, role) is not None or _lacks_only_role(data):
        return True
    piece, others = read_part(data)
    return piece is not data and ("type" in data or not others)


def _read_list(items: list[Any], role: str, depth: int) -> Iterator[Message]:
    match items:
        case [str(named), content] if named in ("system", "human", "user", "ai", "assistant"):  # LangChain's pair
            yield from read_chat({"role": named, "content": content})
            return
    turns = [read_turn(item) for item in items]
    if all(turn is None for turn in turns):
        if any(type(item) is dict and read_part(item)[0] is not item for item in items):
            yield from read_chat({"role": role, "content": items})  # the parts of one message
            return
    elif role == "user":  # among messages that name their roles, one that names none is nobody's
        role = "unknown"
    for item, turn in zip(items, turns, strict=True):
        yield from _read(item, role, depth) if turn is None else turn


def _opened(envelope: dict[str, Any], role: str) -> list[Any] | None:
    """Return the messages of a request or a response."""
    fields = dict(envelope)
    if role == "assistant" and (answers := take_answers(fields)) is not None:
        return answers
    if (prompt := take_prompt(fields)) is None:
        return take_answers(fields)
    if isinstance(prompt, str) and read_json(prompt).value is prompt:
        prompt = {"role": "user", "content": prompt}
    return [*take_instructions(fields), *(prompt if type(prompt) is list else [prompt])]


def _paired(messages: list[Message]) -> list[Message]:
    """Give a tool's result that has no call id that of the one open call which it can answer."""
    unanswered: list[ToolCall] = []
    for number, message in enumerate(messages):
        if message.calls:
            unanswered = [*unanswered, *message.calls] if number and messages[number - 1].calls else list(message.calls)
        elif message.role == "tool" and message.call_id is not None:
            unanswered = [call for call in unanswered if call.id != message.call_id]
        elif message.role == "tool":
            fitting = [call for call in unanswered if message.name in (None, call.name)]
            if len(fitting) == 1:
                unanswered.remove(fitting[0])
                messages[number] = replace(message, call_id=fitting[0].id, name=fitting[0].name)
    return messages
