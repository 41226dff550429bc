"""Who spoke each message of a transcript, and which call each tool's result answers."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ledger.importers.transcripts.conversation import ChatTurn, Conversation
from ledger.mapping.layouts.turns import CALL_ROLES, ROLES
from ledger.mapping.messages import Message, ToolCall
from ledger.records.kinds.base import Actor

_TERMINALS = frozenset({"computer_terminal", "computerterminal"})  # AutoGen's code runners, which speak like agents
_WITH_ASIDE = re.compile(r"([^(]*[^(\s]) \(.*\)")  # "Orchestrator (thought)"
_TOOL_NAME = re.compile(r"\w[\w .:@-]{0,63}")


class Speaker(NamedTuple):
    agent: str | None
    actor: Actor
    role: str  # "assistant" for an agent's own turn; "tool" for what answers one; or "user", "system" or "unknown"
    caller: int | None = None  # the turn that made the call which it answers
    is_guess: bool = False
    is_declared: bool = False  # the user said that it is a person


_PERSON = Speaker("user", "human", "user")  # a person's own name stays in the body, where it can be erased
_NOBODY = Speaker(None, "tool", "unknown")


def _role_and_label(message: Message) -> tuple[str, str]:
    label = message.label or message.role
    if message.role == "unknown" and (aside := _WITH_ASIDE.fullmatch(label)):
        return ROLES.get(aside[1].lower(), "unknown"), aside[1]
    return message.role, label


class _Calls:
    """The tool calls so far. Scripted and local models use one id for several, and Gemini's may have none."""

    def __init__(self) -> None:
        self._by_id: dict[str, list[tuple[int, ToolCall]]] = {}
        self._open: list[tuple[int, ToolCall]] = []
        self._is_answering = False

    def note(self, number: int, message: Message) -> None:
        if self._is_answering:
            self._open, self._is_answering = [], False
        for call in message.calls:
            self._open.append((number, call))
            if call.id is not None:
                self._by_id[call.id] = [(number, call)]

    def answered_by(self, message: Message) -> tuple[tuple[int, ToolCall] | None, bool]:
        """Return the call and its turn, and whether another call would fit as well."""
        self._is_answering = True
        fitting = [each for each in self._open if message.call_id in (None, each[1].id)]
        fitting = [each for each in fitting if each[1].name == message.name] or (
            fitting if message.call_id or not message.name else []
        )
        if not fitting:
            return self._by_id.get(message.call_id or "", [None])[0], False
        self._open.remove(fitting[0])
        return fitting[0], any((number, call.name) != (fitting[0][0], fitting[0][1].name) for number, call in fitting)


class Cast:
    """The speakers of one conversation. `people` are names that belong to persons, whatever their role."""

    def __init__(self, conversation: Conversation, people: Collection[str] = ()) -> None:
        self._conversation = conversation
        self._people = people
        models = [turn.message for turn in conversation.turns if turn.message.role == "assistant"]
        self._model_names = {message.name for message in models}
        # A group chat shows each agent the others as named users. Beside a nameless assistant, a name is a person's.
        self._is_group_chat = self._model_names != {None}
        labels = [message.label or "assistant" for message in models]
        # Some programs write each agent's name for its role, and may call one of them "Assistant".
        self._roles_are_names = all(label.istitle() for label in labels)
        self._assistant = next((label for label in labels if label.lower() not in CALL_ROLES), "assistant")

    def speakers(self) -> Iterator[Speaker]:
        calls: dict[str | None, _Calls] = {}
        for number, turn in enumerate(self._conversation.turns):
            made = calls.get(turn.thread) or calls.setdefault(turn.thread, _Calls())
            speaker = self._speaker(turn, made)
            if speaker.role == "assistant":
                made.note(number, turn.message)
            yield speaker

    def _speaker(self, turn: ChatTurn, calls: _Calls) -> Speaker:
        message = turn.message
        role, label = _role_and_label(message)
        name = (message.name or "").strip()
        # SWE-agent shows its model what a command printed as a user's message, and marks it so.
        if role == "tool" or (role == "user" and (message.extras or {}).get("message_type") == "observation"):
            return self._tool(message, calls)
        if role == "system":
            return Speaker("developer" if label.lower() == "developer" else "system", "tool", role)
        if turn.thread is not None:  # a sub-agent is prompted by the agent that started it
            return (
                Speaker("subagent", "model", role) if role == "assistant" else Speaker(self._assistant, "model", role)
            )
        agent = name or label
        if agent.lower() in _TERMINALS:
            return Speaker(agent, "tool", "tool")
        if agent in self._people:
            return _PERSON._replace(is_declared=True)
        if ROLES.get(agent.lower()) == "user":
            return _PERSON
        if role == "assistant":
            return Speaker(
                name or (self._assistant if label.lower() in CALL_ROLES or not message.label else label), "model", role
            )
        if role == "user" and name in self._model_names:
            return Speaker(name, "model", "assistant")
        if role == "user" and (label.lower() != "user" or not self._is_group_chat):
            return _PERSON
        if role == "user" or (self._roles_are_names and message.label):
            self._conversation.guesses[f"that {agent!r} is an agent; if it is a person, say so with --person"] += 1
            return Speaker(agent, "model", "assistant", is_guess=True)
        self._conversation.unread["messages of a role that is not known, as nobody's"] += 1
        return _NOBODY

    def _tool(self, message: Message, calls: _Calls) -> Speaker:
        found, is_guess = calls.answered_by(message)
        if is_guess:
            self._conversation.guesses["which call a tool's result answers, from their order"] += 1
        tool = (found and found[1].name) or message.name or ""
        # A model may call any text, and MCP clients put a server's path in a tool's name. The body keeps those.
        return Speaker(tool if _TOOL_NAME.fullmatch(tool) else "tool", "tool", "tool", found[0] if found else None)
