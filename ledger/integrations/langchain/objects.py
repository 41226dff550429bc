"""Reads LangChain's messages and LangGraph's commands and state."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from langchain_core.messages import convert_to_messages
from langchain_core.outputs import LLMResult

from ledger.mapping.mapper import Message, ToolCall

_ROLES = {
    **dict.fromkeys(("human", "HumanMessageChunk", "user"), "user"),
    **dict.fromkeys(("system", "SystemMessageChunk", "developer"), "system"),
    **dict.fromkeys(("ai", "AIMessageChunk", "assistant"), "assistant"),
    **dict.fromkeys(("tool", "ToolMessageChunk", "function", "FunctionMessageChunk"), "tool"),
}


def read_message(message: Any) -> Message:
    role = _ROLES.get(message.type) or _ROLES.get(getattr(message, "role", ""), "user")
    if role == "assistant":
        calls = [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]
        made = [ToolCall(call.get("id"), call["name"] or "", call["args"]) for call in calls] if calls else ()
        return Message(role, message.content, made, None, message.id)
    return Message(role, message.content, (), getattr(message, "tool_call_id", None) if role == "tool" else None)


def read_answers(response: LLMResult | None) -> Iterator[Message]:
    for generations in response.generations if response else ():
        for each in generations:
            yield read_message(each.message) if hasattr(each, "message") else Message("assistant", each.text)


def is_graph(value: object, kind: str) -> bool:
    return any(each.__name__ == kind and each.__module__.startswith("langgraph.") for each in type(value).__mro__)


def commands_in(output: Any) -> list[Any]:
    return [each for each in (output if isinstance(output, list | tuple) else [output]) if is_graph(each, "Command")]


def _messages_in(state: Any) -> Sequence[Any]:
    found = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", None)
    return found if isinstance(found, list) else [] if found is None else [found]


def written_by(inputs: Any, outputs: Any) -> list[Message]:
    """Return the assistant's messages that a node added to the state. A subgraph returns those it was given too."""
    updates = [command.update for command in commands_in(outputs)] or [outputs]
    returned = [each for update in updates for each in _messages_in(update)]
    if not returned:
        return []
    given = {getattr(each, "id", None) or id(each) for each in _messages_in(inputs)}
    written: list[Message] = []
    for each in returned:
        if (getattr(each, "id", None) or id(each)) not in given:
            with suppress(ValueError, NotImplementedError, TypeError, KeyError):  # a state may hold anything there
                written += map(read_message, convert_to_messages([each]))
    return [message for message in written if message.role == "assistant"]
