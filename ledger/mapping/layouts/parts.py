"""The parts of a message's content, in each layout. A reader takes the fields that it understands out of the part."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ledger.mapping.json_text import as_data
from ledger.mapping.messages import NOT_SENT, Message, ToolCall

Fields = dict[str, Any]

HIDDEN = "__REDACTED__"  # OpenInference's word for content that it was set to hide
_CALL_IDS = ("call_id", "tool_call_id", "tool_use_id", "toolUseId", "toolCallId", "id")
_TOOL_NAMES = ("name", "tool_name", "toolName")


class Reasoning(NamedTuple):
    content: Any


class Refusal(NamedTuple):
    content: Any


def take(fields: Fields, *names: str, default: Any = None) -> Any:
    """Remove and return the first of these fields that is not null."""
    for name in names:
        if fields.get(name) is not None:
            return fields.pop(name)
    return default


def take_text(fields: Fields, *names: str) -> str | None:
    """Remove and return the first of these fields that can be a name or an id."""
    for name in names:
        if type(value := fields.get(name)) is int or (isinstance(value, str) and value):
            return str(fields.pop(name))
    return None


def filled(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if value or isinstance(value, int | float)}


def one_or_all(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else items or None


def _bare(part: Any) -> Any:
    """Return the text of a part that has nothing else."""
    if type(part) is dict and part.get("type", "text") in ("text", "input_text", "output_text", "summary_text"):
        fields = filled(part).keys() - {"type", "cache_control"}
        if fields == {"text"} or (fields == {"content"} and "type" in part):
            return part[fields.pop()]
    return part


def result_content(content: Any) -> Any:
    """Return a tool's result as it came, but for the wrapping around plain text."""
    if type(content) is list and content and all(type(part) is dict for part in content):
        parts = [_bare(part) for part in content]
        return one_or_all(parts) if all(type(part) is str for part in parts) else content
    return NOT_SENT if content == HIDDEN else content


def _text(part: Fields) -> Any:
    return take(part, "text", "content", default=NOT_SENT)


def _reasoning(part: Fields) -> Reasoning:
    """Reasoning that the provider encrypted has no text. What stands for it stays among the other fields."""
    found = [part.pop(name) for name in ("thinking", "reasoning", "text", "summary", "content") if part.get(name)]
    texts = [item for each in found for item in (each if type(each) is list else [each])]
    texts = [item["text"] if type(item) is dict and filled(item).keys() == {"type", "text"} else item for item in texts]
    return Reasoning(one_or_all(texts) or "")


def read_call(part: Fields) -> ToolCall:
    if type(function := as_data(part.get("function"))) is dict:  # OpenAI's chat
        del part["function"]
        part.update(function)
    elif type(part.get("custom")) is dict:
        part.update(part.pop("custom"))
    part.pop("type", None)
    arguments = as_data(take(part, "arguments", "args", "input"))
    return ToolCall(take_text(part, *_CALL_IDS), take_text(part, *_TOOL_NAMES, "function") or "", arguments)


def _result(part: Fields) -> Message:
    names = [name for name in ("response", "result", "output", "content") if name in part]
    content = take(part, *names) if names else NOT_SENT
    failed = bool(take(part, "is_error", "isError")) or part.get("status") == "error"
    call_id, name = take_text(part, *_CALL_IDS), take_text(part, *_TOOL_NAMES)
    return Message("tool", result_content(content), call_id=call_id, name=name, failed=failed)


def _vercel_result(part: Fields) -> Message:
    if type(output := part.get("output")) is dict and output.keys() == {"type", "value"}:
        part.update(output=output["value"], is_error=str(output["type"]).startswith("error"))
    return _result(part)


def _bedrock_result(part: Fields) -> Message:
    match part.get("content"):
        case [{"json": data, **rest}] if not rest:
            part["content"] = data
    return _result(part)


def _bedrock_reasoning(part: Fields) -> Reasoning:
    if type(part.get("reasoningText")) is dict:
        part.update(part.pop("reasoningText"))
    return _reasoning(part)


Reader = Callable[[Fields], Any]

_OPENAI: dict[str, Reader] = {
    **dict.fromkeys(("text", "input_text", "output_text"), _text),
    **dict.fromkeys(("function_call", "custom_tool_call"), read_call),
    **dict.fromkeys(("function_call_output", "custom_tool_call_output"), _result),
    "reasoning": _reasoning,
    "refusal": lambda part: Refusal(take(part, "refusal", "content", "text", default="")),
}
_ANTHROPIC: dict[str, Reader] = {
    **dict.fromkeys(("thinking", "redacted_thinking"), _reasoning),
    **dict.fromkeys(("tool_use", "server_tool_use", "mcp_tool_use"), read_call),
    "tool_result": _result,
}
_GEN_AI: dict[str, Reader] = {  # OpenTelemetry's, of which LangChain's content blocks use some
    **dict.fromkeys(("tool_call", "server_tool_call", "invalid_tool_call"), read_call),
    **dict.fromkeys(("tool_call_response", "server_tool_call_response"), _result),
}
_VERCEL: dict[str, Reader] = {"tool-call": read_call, "tool-result": _vercel_result}
_PYDANTIC_AI: dict[str, Reader] = {
    "builtin-tool-call": read_call,
    **dict.fromkeys(("tool-return", "builtin-tool-return"), _result),
}
_BY_TYPE = {**_OPENAI, **_ANTHROPIC, **_GEN_AI, **_VERCEL, **_PYDANTIC_AI}

# These name a part by its key. Gemini's Python SDK writes the keys in another case than its API.
_GEMINI: dict[str, Reader] = {
    **dict.fromkeys(("functionCall", "function_call"), read_call),
    **dict.fromkeys(("functionResponse", "function_response"), _result),
}
_BEDROCK: dict[str, Reader] = {
    "toolUse": read_call,
    "toolResult": _bedrock_result,
    "reasoningContent": _bedrock_reasoning,
}
_BY_KEY = {**_GEMINI, **_BEDROCK}


def read_part(part: Any) -> tuple[Any, Fields]:
    """Return what a part is, and its other fields.

    It is a text, NOT_SENT, Reasoning, a Refusal, a ToolCall, a tool's Message, or else the very part: an image, say.
    """
    if type(part) is not dict:
        return part, {}
    fields = dict(part)
    if kind := take_text(fields, "type", "part_kind"):
        # Each tool that Anthropic runs itself has a type of its own for its result.
        reader = _BY_TYPE.get(kind) or (_result if kind.endswith("_tool_result") else None)
        return (reader(fields), filled(fields)) if reader else (part, {})
    for key, reader in _BY_KEY.items():
        if type(fields.get(key)) is dict:
            inner = dict(fields.pop(key))
            return reader(inner), filled(fields | inner)
    if isinstance(fields.get("text"), str):
        return (_reasoning if fields.pop("thought", None) else _text)(fields), filled(fields)
    return part, {}
