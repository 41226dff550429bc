"""One item of a list of messages, in each layout. Most readers only rewrite theirs as OpenAI's chat has it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from ledger.mapping.json_text import as_data
from ledger.mapping.layouts.parts import (
    HIDDEN,
    Fields,
    Reasoning,
    Refusal,
    filled,
    one_or_all,
    read_call,
    read_part,
    result_content,
    take,
    take_text,
)
from ledger.mapping.messages import NOT_SENT, Message, ToolCall

CALL_ROLES = ("function_call", "tool_call", "tool-call")  # some layouts give a model's tool calls a role of their own
ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "agent", "gpt", "chatgpt", "bot", "chatbot"), "assistant"),
    **dict.fromkeys(CALL_ROLES, "assistant"),
    **dict.fromkeys(("tool", "function", "ipython", "observation", "environment"), "tool"),
    **dict.fromkeys(("tool_response", "tool-response", "function_response", "tool_result"), "tool"),
}

_LANGCHAIN_TYPES = {
    name: kind.lower()
    for kind in ("Human", "AI", "System", "Tool", "Function", "Chat")
    for name in (kind.lower(), f"{kind}Message", f"{kind}MessageChunk")
}
_PYDANTIC_AI_ROLES = {"system-prompt": "system", "user-prompt": "user", "tool-return": "tool", "retry-prompt": "tool"}
_ITEM_ENDINGS = ("_call", "_call_output", "tool_search_output")  # of the types of the Responses API's items for tools
_HOSTED_RESULTS = ("output", "outputs", "results", "result", "error")
_NOT_CONTENT = (ToolCall, Reasoning, Refusal)
_BOOKKEEPING = frozenset({"finish_reason", "index", "status", "type"})


def _langchain(item: Fields) -> Fields | None:
    """`dumpd`, `messages_to_dict` and `model_dump`."""
    match item:
        case {"lc": _, "id": [*_, str(kind)], "kwargs": dict(fields)} | {"type": str(kind), "data": dict(fields)}:
            pass
        case {"type": str(kind), "content": _}:
            fields = item
        case _:
            return None
    if kind not in _LANGCHAIN_TYPES:
        return None
    fields = {"role": _LANGCHAIN_TYPES[kind], **fields}
    fields.pop("type", None)
    if type(invalid := fields.get("invalid_tool_calls")) is list and type(fields.get("tool_calls", [])) is list:
        fields.update(tool_calls=[*fields.get("tool_calls", []), *invalid], invalid_tool_calls=None)
    if type(fields.get("additional_kwargs")) is dict:  # the provider's own fields
        others = dict(fields["additional_kwargs"])
        for name in ("tool_calls", "function_call", "refusal", "reasoning_content", "reasoning"):
            if others.get(name) and not fields.get(name):
                fields[name] = others.pop(name)
        others.pop("tool_calls", None)  # the same calls again
        fields["additional_kwargs"] = filled(others)
    return fields


def _sharegpt(item: Fields) -> Fields | None:
    match item:
        case {"from": str(role), "value": content, **rest} if role.strip():
            return {**rest, "role": role, "content": content}
    return None


def _role_as_key(item: Fields) -> Fields | None:
    """Monocle writes {"user": "..."}."""
    match list(item.items()):
        case [("system" | "user" | "human" | "assistant" | "ai" | "tool" as role, str(content))]:
            return {"role": role, "content": content}
    return None


def _pydantic_ai(item: Fields) -> list[Message] | None:
    match item:
        case {"kind": "response", "parts": list(), **rest}:
            return list(read_chat({**rest, "role": "assistant", "parts": item["parts"]}))
        case {"kind": "request", "parts": list(parts), **rest}:
            instructions = take(rest, "instructions")
            messages = [Message("system", instructions, label="instructions")] if instructions else []
        case _:
            return None
    for part in parts:
        fields = dict(part) if type(part) is dict else {}
        kind = take_text(fields, "part_kind") or ""
        if kind not in _PYDANTIC_AI_ROLES:
            messages.append(Message("unknown", part))
        elif kind == "retry-prompt" and not fields.get("tool_name"):  # a validator's complaint about an answer
            messages += read_chat({**rest, **fields, "role": kind})
        else:
            fields.update(role=_PYDANTIC_AI_ROLES[kind], is_error=kind == "retry-prompt")
            messages += read_chat(rest | fields)
    return messages


def _responses_item(item: Fields) -> list[Message] | None:
    """The items of OpenAI's Responses API that have no role."""
    kind = item.get("type")
    if kind == "item_reference":
        return [Message("unknown", item, missing="The provider holds this item, and was sent only its id.")]
    if kind in ("mcp_list_tools", "compaction"):
        return [Message("unknown", item)]
    if kind in ("mcp_approval_request", "mcp_approval_response"):  # the model asks, and the application answers
        said = filled({name: value for name, value in item.items() if name not in ("type", "id")})
        if kind == "mcp_approval_request":
            return [Message("assistant", "", [ToolCall(take_text(dict(item), "id"), kind, said)])]
        return [Message("tool", said, call_id=take_text(said, "approval_request_id"), name="mcp_approval_request")]
    if not isinstance(kind, str) or kind in ("tool_call", "server_tool_call", "invalid_tool_call"):
        return None
    if not kind.endswith(_ITEM_ENDINGS) and not (
        kind == "reasoning" and {"summary", "encrypted_content"} & item.keys()
    ):
        return None
    # An SDK may drop the id and the status when it shows an item again.
    fields = filled({name: value for name, value in item.items() if name not in ("type", "id", "status")})
    piece, others = read_part(item)
    if isinstance(piece, Message):
        return [replace(piece, extras=others or None)]
    if isinstance(piece, Reasoning):
        return [Message("assistant", "", id=take_text(others, "id"), reasoning=piece.content, extras=others or None)]
    if isinstance(piece, ToolCall):
        return [Message("assistant", "", [piece], id=take_text(others, "id"), extras=others or None)]
    call_id = take_text(fields, "call_id")
    if kind.endswith("_output"):
        content = take(fields, "output", "tools", default="")
        return [Message("tool", content, call_id=call_id or take_text(dict(item), "id"), extras=fields or None)]
    if call_id:  # the application runs this tool, and a later item has the result
        return [Message("assistant", "", [ToolCall(call_id, kind.removesuffix("_call"), fields)])]
    call_id, name = take_text(dict(item), "id"), take_text(fields, "name") or kind.removesuffix("_call")
    result = take(fields, *_HOSTED_RESULTS, default=NOT_SENT)
    missing = "The provider ran a tool itself, and did not send what it returned." if result is NOT_SENT else None
    arguments, extras = (as_data(fields.pop("arguments", None)), fields) if kind == "mcp_call" else (fields, None)
    return [
        Message("assistant", "", [ToolCall(call_id, name, arguments)], extras=extras or None),
        Message("tool", result, call_id=call_id, name=name, failed=bool(item.get("error")), missing=missing),
    ]


def _calls(fields: Fields, label: str) -> Iterator[tuple[Any, Fields]]:
    """Take out the calls that stand beside a message's content."""
    found: list[Any] = []
    for name in ("tool_calls", "toolCalls", "function_call"):
        if type(calls := as_data(fields.get(name))) in (list, dict):
            del fields[name]
            found += calls if type(calls) is list else [calls]
    if label == "function_call":  # LLaMA-Factory has the calls for content
        calls = as_data(fields.get("content"))
        calls = calls if type(calls) is list else [calls]
        if calls and all(type(call) is dict and "name" in call for call in calls):
            found, fields["content"] = found + calls, ""
    for call in map(as_data, found):
        if type(call) is dict:
            yield read_call(others := dict(call)), filled(others)
        else:
            yield call, {}


def _pieces(fields: Fields, label: str) -> list[tuple[Any, Fields]]:
    """Take all that was said out of a message."""
    pieces: list[tuple[Any, Fields]] = []
    for name in ("reasoning_content", "reasoning", "thinking"):
        if thought := fields.get(name):
            del fields[name]
            is_item = type(thought) is dict and thought.get("type") == "reasoning"
            pieces.append(read_part(thought) if is_item else (Reasoning(thought), {}))
    calls = list(_calls(fields, label))
    content = take(fields, "parts", "content", "text")
    if type(content) is list:
        pieces += map(read_part, content)
    elif content is not None:
        pieces.append((content, {}))
    if fields.get("refusal"):
        pieces.append((Refusal(fields.pop("refusal")), {}))
    # LangChain has a call both as the provider's part and in a field of its own.
    repeated = {call.id for call, _ in calls if isinstance(call, ToolCall) and call.id}
    return [each for each in pieces if not (isinstance(each[0], ToolCall) and each[0].id in repeated)] + calls


def _joined(blank: Message, pieces: list[Any]) -> Message:
    said = [NOT_SENT if piece == HIDDEN else piece for piece in pieces if not isinstance(piece, _NOT_CONTENT)]
    sent = [piece for piece in said if piece is not NOT_SENT and piece != ""]
    partly = bool(sent) and NOT_SENT in said
    return replace(
        blank,
        content=one_or_all(sent) if sent else NOT_SENT if NOT_SENT in said else "",
        calls=[piece for piece in pieces if isinstance(piece, ToolCall)] or (),
        reasoning=one_or_all([piece.content for piece in pieces if isinstance(piece, Reasoning)]),
        refusal=one_or_all([piece.content for piece in pieces if isinstance(piece, Refusal)]),
        missing="A part of this message was not sent." if partly else None,
    )


def _tool_message(fields: Fields, label: str) -> Message:
    has_content = "content" in fields or "parts" in fields
    content = take(fields, "content", "parts", default="" if has_content else NOT_SENT)
    call_id = take_text(fields, "tool_call_id", "toolCallId", "call_id", "tool_use_id", "id")
    name, own_id = take_text(fields, "name", "tool_name"), take_text(fields, "id")
    failed = bool(fields.pop("is_error", None)) or fields.get("status") == "error"
    extras = filled(fields) or None
    return Message(
        "tool", result_content(content), (), call_id, own_id, name, failed=failed, label=label, extras=extras
    )


def read_chat(item: Fields) -> Iterator[Message]:
    """Read a message with a role: OpenAI's, Anthropic's, Gemini's, Bedrock's, Vercel's or OpenTelemetry's.

    Each tool's result in it becomes a message of its own, in its place.
    """
    fields = dict(item)
    label = str(fields.pop("role")).strip()
    role = ROLES.get(label.lower(), "unknown")
    if role == "tool":
        parts = fields.get("parts", fields.get("content"))
        if type(parts) is not list or not any(isinstance(read_part(part)[0], Message) for part in parts):
            yield _tool_message(fields, label)
            return
    pieces = _pieces(fields, label)
    own_id, name = take_text(fields, "id"), take_text(fields, "name")
    if fields.get("type") == "message":
        del fields["type"]
    if not fields.get("is_error", True):
        del fields["is_error"]
    extras = filled(fields)
    if not pieces:  # its words were left out, or are in a field that is not known
        is_empty = item.get("content", NOT_SENT) is not NOT_SENT
        content = "" if is_empty else NOT_SENT if extras.keys() <= _BOOKKEEPING else extras
        yield Message(role, content, id=own_id, name=name, label=label, extras=extras or None)
        return
    if of_parts := [others for _, others in pieces if others]:
        extras["of_parts"] = of_parts
    blank = Message(role, "", id=own_id, name=name, label=label, extras=extras or None)
    said: list[Any] = []
    for piece, _ in pieces:
        if isinstance(piece, Message):
            if said:
                yield _joined(blank, said)
            yield replace(piece, extras=blank.extras, name=piece.name or (name if role == "tool" else None))
            said, blank = [], replace(blank, extras=None)
        else:
            said.append(piece)
    if said:
        yield _joined(blank, said)


def read_turn(item: Any) -> list[Message] | None:
    """Return the messages in one item of a list, or None if it is a message in no layout that is known."""
    if type(item) is not dict:
        return None
    role = item.get("role")
    if isinstance(role, str) and role.strip():
        content = item.get("content")
        name, known = item.get("name"), ROLES.get(role.strip().lower(), "unknown")
        is_plain = type(content) is str and len(item) == (3 if type(name) is str else 2) and content != HIDDEN
        if is_plain and known != "tool" and role not in CALL_ROLES:  # most messages, so they are spared the rest
            return [Message(known, content, name=name or None, label=role.strip())]
        return list(read_chat(item))
    if fields := _langchain(item) or _sharegpt(item) or _role_as_key(item):
        return list(read_chat(fields))
    messages = _pydantic_ai(item)
    return _responses_item(item) if messages is None else messages
