"""Who spoke each message of a chat transcript, and which tool calls it makes or answers."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from ledger.records.kinds.base import Actor

Message = dict[str, Any]

_PEOPLE = frozenset({"user", "human", "customer"})
_MODELS = frozenset({"assistant", "ai", "model"})
_INSTRUCTIONS = frozenset({"system", "developer"})
_TOOLS = frozenset({"tool", "function", "ipython"})
_TERMINALS = frozenset({"computer_terminal", "computerterminal"})  # AutoGen's code runners, which speak like agents
# Items of OpenAI's Responses API that have no role.
_ROLE_OF_TYPE = {"function_call": "assistant", "reasoning": "assistant", "function_call_output": "tool"}
_WITH_ASIDE = re.compile(r"([^(]*[^(\s]) \(.*\)")  # "Orchestrator (thought)"
_TOOL_NAME = re.compile(r"\w[\w .:@-]{0,63}")


class Speaker(NamedTuple):
    agent: str
    actor: Actor


_PERSON = Speaker("user", "human")  # a person's own name stays in the body, where it can be erased


def _text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else ""


def _tool_name(name: str) -> str:
    """A model may call any text, and MCP clients put a server's path in a tool's name. The body keeps those."""
    return name if _TOOL_NAME.fullmatch(name) else "tool"


def role_of(message: Any) -> str:
    """Return the role as it is written, or "" if this is no message."""
    if not isinstance(message, dict):
        return ""
    return _text(message.get("role")) or _ROLE_OF_TYPE.get(_text(message.get("type")), "")


def _objects(value: Any) -> list[Message]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def calls_made(message: Message) -> Iterator[tuple[str, str]]:
    """Yield the id and the tool's name of each call."""
    parts = [part for part in _objects(message.get("content")) if part.get("type") == "tool_use"]
    for call in _objects(message.get("tool_calls")) + parts:
        function = call["function"] if isinstance(call.get("function"), dict) else call
        yield _text(call.get("id")), _text(function.get("name"))
    if message.get("type") == "function_call":
        yield _text(message.get("call_id")), _text(message.get("name"))


def _results(message: Message) -> list[Message]:
    return [part for part in _objects(message.get("content")) if part.get("type") == "tool_result"]


def calls_answered(message: Message) -> list[str]:
    ids = [
        message.get("tool_call_id"),
        message.get("call_id"),
        *(part.get("tool_use_id") for part in _results(message)),
    ]
    return [found for found in map(_text, ids) if found]


class Cast:
    """The speakers of one conversation. `people` are names that belong to persons, whatever their role."""

    def __init__(self, messages: Sequence[Message], people: Collection[str] = ()) -> None:
        self._people = people
        # A group chat shows each agent the others as named users. Beside a nameless assistant, a name is a person's.
        named = {bool(_text(message.get("name"))) for message in messages if role_of(message).lower() in _MODELS}
        self._group_chat = named != {False}

    def speaker(self, message: Message, tools: Collection[str]) -> Speaker:
        """`tools` are the names of the tools whose calls the message answers."""
        role = role_of(message)
        if aside := _WITH_ASIDE.fullmatch(role):
            role = aside[1]
        name, word = _text(message.get("name")), role.lower()
        results = _results(message)
        if word in _TOOLS or (results and word in _PEOPLE and len(results) == len(message["content"])):
            called = next(iter(tools)) if len(tools) == 1 else ""
            return Speaker(_tool_name(called or name), "tool")
        if word in _INSTRUCTIONS:
            return Speaker(word, "tool")
        agent = name or role
        if agent.lower() in _TERMINALS:
            return Speaker(agent, "tool")
        if agent in self._people or agent.lower() in _PEOPLE:
            return _PERSON
        if word in _PEOPLE and (word != "user" or not self._group_chat):
            return _PERSON
        return Speaker(agent, "model")
