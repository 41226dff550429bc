"""Reads messages of any known layout into the one model, so that a message is the same wherever it turns up.

A reader only translates. It never raises, and it keeps what it does not understand as it came.
"""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec.structs import replace

from ledger.mapping.json_text import decode_quickly, read_json
from ledger.mapping.layouts.envelopes import take_answers, take_instructions, take_prompt
from ledger.mapping.layouts.parts import HIDDEN, filled, read_part
from ledger.mapping.layouts.turns import read_chat, read_turn
from ledger.mapping.messages import NOT_SENT, Message, ToolCall
from ledger.mapping.repeats import Memo

__all__ = ["read_messages"]

_DEEPEST = 6  # lists and envelopes within each other
_split_list = msgspec.json.Decoder(list[msgspec.Raw]).decode
_OF_A_MESSAGE = {"parts", "content", "tool_calls", "function_call", "refusal", "reasoning_content", "finish_reason"}


def read_messages(value: Any, role: str = "unknown", memo: Memo | None = None) -> list[Message]:
    """Return the messages in `value`: a message, a list of them, a request or a response, as JSON data or JSON text.

    `role` is for bare text and bare parts. With "assistant", an object that has both a request and its response gives
    the response, and otherwise the request. A message's `missing` says what could not be read. With `memo`, a
    message that was read before is the same object again.
    """
    return _paired(_read(value, role, _DEEPEST, memo))


def _read(value: Any, role: str, depth: int, memo: Memo | None) -> list[Message]:
    if value is NOT_SENT or (type(value) is str and value == HIDDEN):
        return [Message(role, NOT_SENT)]
    if isinstance(value, str):
        return _read_text(value, role, depth, memo)
    if (turn := read_turn(value)) is not None:
        return turn
    if depth and isinstance(value, list | tuple):
        return _read_list(list(value), role, depth - 1, memo)
    if depth and type(value) is dict and (inside := _opened(value, role)) is not None:
        return _read(inside, role, depth - 1, memo)
    if read_part(value)[0] is not value:
        return list(read_chat({"role": role, "content": [value]}))
    if type(value) is dict and _lacks_only_role(value):
        return list(read_chat({**value, "role": role}))
    return [] if value is None else [Message("unknown" if role == "user" else role, value)]


def _read_text(text: str, role: str, depth: int, memo: Memo | None) -> list[Message]:
    """Text that is JSON but holds no messages, such as a structured answer, stays the text that it is."""
    if memo and depth and text.startswith("[") and (turns := _read_turns(text, memo)):
        return turns
    data, missing = read_json(text)
    if data is text:
        return [Message("unknown" if missing and role == "user" else role, text, missing=missing)]
    if not _has_messages(data, role, depth):
        return [Message("unknown" if role == "user" else role, text, missing=missing)]
    messages = _read(data, role, depth, memo)
    if missing:
        last = messages.pop() if messages else Message("unknown", text)
        messages.append(replace(last, missing=missing))
    return messages


def _read_turns(text: str, memo: Memo) -> list[Message] | None:
    """Read a list of nothing but turns, and decode only the new ones. That saves a span 7% at 200 messages."""
    try:
        turns = memo.map(_decode_turn, map(bytes, _split_list(text)))
    except (ValueError, RecursionError):
        return None
    return None if None in turns else [message for turn in turns for message in turn or ()]


def _decode_turn(item: bytes) -> list[Message] | None:
    return read_turn(decode_quickly(item))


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


def _read_list(items: list[Any], role: str, depth: int, memo: Memo | None) -> list[Message]:
    match items:
        case [str(named), content] if named in ("system", "human", "user", "ai", "assistant"):  # LangChain's pair
            return list(read_chat({"role": named, "content": content}))
    turns = memo.map(read_turn, items) if memo else list(map(read_turn, items))
    if all(turn is None for turn in turns):
        if any(type(item) is dict and read_part(item)[0] is not item for item in items):
            return list(read_chat({"role": role, "content": items}))  # the parts of one message
    elif role == "user":  # among messages that name their roles, one that names none is nobody's
        role = "unknown"
    messages: list[Message] = []
    for item, turn in zip(items, turns, strict=True):
        messages += _read(item, role, depth, memo) if turn is None else turn
    return messages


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
    if not [message for message in messages if message.role == "tool" and message.call_id is None]:
        return messages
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
