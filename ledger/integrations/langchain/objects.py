"""Reads LangChain's messages and parameters, and LangGraph's commands."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, convert_to_messages
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, Generation, LLMResult

from ledger.mapping.json_text import as_data
from ledger.mapping.layouts import read_messages
from ledger.mapping.mapper import Message, ToolCall
from ledger.mapping.redact import Cleaner
from ledger.mapping.requests import beside_messages

_ROLES = {"human": "user", "system": "system", "ai": "assistant", "tool": "tool"}
_NEVER_SHOWN = ("artifact", "response_metadata", "usage_metadata", "tool_call_chunks", "chunk_position")
_OWN_METADATA = ("langgraph_", "ls_", "lc_", "ledger_", "checkpoint_", "__")

copy_of = Cleaner(keeps_keys=True)  # of data that the program may go on changing


def read_message(message: Any) -> list[Message]:
    """Return the message, or several if it holds tools' results beside its text."""
    role, content, others = _ROLES.get(message.type), message.content, message.additional_kwargs
    if role and type(content) is str and not (others and any(others.values())):
        # Most messages, in a fraction of the general reader's time.
        if role == "tool":
            failed = message.status == "error"
            return [Message(role, content, (), message.tool_call_id or None, None, message.name, failed=failed)]
        if role != "assistant":
            return [Message(role, content, (), None, None, message.name)]
        if not message.invalid_tool_calls:
            asked = [ToolCall(call["id"] or None, call["name"], call["args"]) for call in message.tool_calls]
            return [Message(role, content, asked, None, message.id, message.name)]
    if message.type == "remove":
        return []
    fields = {name: value for name, value in vars(message).items() if name not in _NEVER_SHOWN}
    if isinstance(message, AIMessage) and isinstance(raw := message.additional_kwargs.get("tool_calls"), list):
        fields["tool_calls"] = [_with_all_digits(call, raw) for call in fields["tool_calls"]]
    return read_messages([fields])


def _with_all_digits(call: dict[str, Any], raw: list[Any]) -> dict[str, Any]:
    """LangChain parses arguments into floats. The provider's text counts, unless the program has changed the call."""
    for each in raw:
        match each:
            case {"id": call_id, "function": {"arguments": str(text)}} if call_id == call.get("id"):
                with suppress(ValueError):
                    if json.loads(text) == call["args"]:
                        return {**call, "args": as_data(text)}
    return call


def read_all(messages: Sequence[BaseMessage]) -> list[Message]:
    return [each for message in messages for each in read_message(message)]


def as_messages(value: Any) -> list[BaseMessage] | None:
    """Return the messages that LangGraph's `add_messages` would make of `value`, or None if it holds other things."""
    try:
        return convert_to_messages(value if isinstance(value, list) else [value])
    except (ValueError, NotImplementedError, TypeError, KeyError, AttributeError):
        return None


def read_context(messages: list[Message], parameters: Mapping[str, Any]) -> list[Message]:
    """Return all that a model is shown: also what `bind` put beside the messages."""
    before, after = beside_messages(parameters)
    return [*before, *messages, *after]


def read_answers(response: LLMResult | None) -> Iterator[Message]:
    for generations in response.generations if response else ():
        for each in generations:
            yield from (
                read_message(each.message) if isinstance(each, ChatGeneration) else [Message("assistant", each.text)]
            )


def read_streamed(chunks: Sequence[Any]) -> list[Message]:
    """Return what a model had said when its stream broke off."""
    parts = [chunk.message for chunk in chunks if isinstance(chunk, ChatGenerationChunk)]
    if parts and all(isinstance(part, AIMessageChunk) for part in parts):
        return read_message(parts[0] + parts[1:])
    return [
        Message("assistant", "".join(chunk.text if isinstance(chunk, Generation) else str(chunk) for chunk in chunks))
    ]


def read_reports(response: LLMResult | None) -> tuple[Any, dict[str, Any]]:
    """Return a call's token usage, and what else the provider said of its answer."""
    first = response.generations[0][0] if response and response.generations and response.generations[0] else None
    output = (response and response.llm_output) or {}
    usage = output.get("token_usage") or output.get("usage")
    if isinstance(first, ChatGeneration) and isinstance(first.message, AIMessage):
        return first.message.usage_metadata or usage, first.message.response_metadata
    return usage, (first and first.generation_info) or {}


def callers_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out what the frameworks add. LangGraph copies a thread's id there, which may name a person."""
    return {k: value for k, value in metadata.items() if k != "thread_id" and not str(k).startswith(_OWN_METADATA)}


def is_graph(value: object, kind: str) -> bool:
    """Tell whether a value is of LangGraph's class of that name. LangGraph need not be installed."""
    return any(each.__name__ == kind and each.__module__.startswith("langgraph.") for each in type(value).__mro__)


def nodes_after(command: Any) -> list[str]:
    """Return the nodes that a command goes to."""
    goto = command.goto if isinstance(command.goto, list | tuple) else [command.goto]
    nodes = (each.node if is_graph(each, "Send") else each for each in goto)
    return list(dict.fromkeys(node.value if isinstance(node, Enum) else node for node in nodes))


def commands_in(output: Any) -> list[Any]:
    return [each for each in (output if isinstance(output, list | tuple) else [output]) if is_graph(each, "Command")]
