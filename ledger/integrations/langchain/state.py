"""What goes into a chain or a graph, what its nodes add to the state, and what comes out."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.prompt_values import PromptValue
from msgspec.json import encode
from pydantic import BaseModel

from ledger.errors import InputError
from ledger.integrations.langchain.objects import as_messages, commands_in, copy_of, is_graph, read_all
from ledger.limits import MAX_BODY_BYTES
from ledger.mapping.credentials import mask_variables
from ledger.mapping.mapper import INPUT, LONG_TEXT, Invocation, Message
from ledger.mapping.messages import key_of
from ledger.mapping.state import is_stop_word

# Of a value that was this long and grew, only what is new is recorded. That keeps a run linear.
_LONG_UPDATE = 4  # items, for a node's update
_LONG_RESULT = 32  # items that a thread's earlier turns left, for the result

Wordings = dict[str | int, tuple[str, str]]


class State(NamedTuple):
    messages: list[BaseMessage]
    rest: Any  # as it came, or for an object with fields a dict of the others


def _is_messages(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return bool(items) and all(isinstance(item, BaseMessage) for item in items)


def _fields(state: Any) -> Mapping[Any, Any]:
    """Return the values of a state in any of the three forms that LangGraph allows."""
    if isinstance(state, BaseModel):
        return dict(state)
    if dataclasses.is_dataclass(type(state)):
        return {each.name: getattr(state, each.name, None) for each in dataclasses.fields(state)}
    return state if isinstance(state, Mapping) else {}


def split(value: Any) -> State:
    """Take the messages out of a state, an update or any other value."""
    if isinstance(value, PromptValue):
        return State(value.to_messages(), None)
    if _is_messages(value):
        return State(as_messages(value) or [], None)
    fields = _fields(value)
    if not isinstance(value, Mapping) and not isinstance(fields.get("messages"), list):
        return State([], value)
    messages, rest = [], {}
    for key, item in fields.items():
        if (key == "messages" or _is_messages(item)) and (found := as_messages(item)) is not None:
            messages += found
        elif not str(key).startswith("__"):
            rest[key] = item
    return State(messages, mask_variables(rest))


def wordings(state: Any) -> Wordings:
    """Return what each message of a state says now, since a node may change one and keep its id."""
    return {message.id or id(message): _wording(message) for message in split(state).messages}


def _wording(message: BaseMessage) -> tuple[str, str]:
    content, calls = message.content, isinstance(message, AIMessage) and message.tool_calls
    return content if isinstance(content, str) else repr(content), repr(calls) if calls else ""


def _snapshot(value: Any) -> Any:
    """Return a copy that a record can hold."""
    copy = copy_of(value)
    if len(encode(copy)) > MAX_BODY_BYTES // 2:
        raise InputError(f"it is larger than {MAX_BODY_BYTES >> 21} MiB")
    return copy


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str | list | dict) and not value)


def _growth(old: Any, new: Any, fewest: int) -> Any:
    """Return what was added to a long text, or to a list or dict of at least `fewest` items, or None."""
    if type(old) is not type(new) or type(old) not in (str, list, dict):
        return None
    if not (LONG_TEXT if type(old) is str else fewest) <= len(old) < len(new):
        return None
    if type(old) is dict:
        is_kept = all(key in new and new[key] == value for key, value in old.items())
        return {key: value for key, value in new.items() if key not in old} if is_kept else None
    return new[len(old) :] if new[: len(old)] == old else None


class Changes:
    """Follows one invocation's state, so that a node which returns all of it does not have all of it stored again."""

    def __init__(self, invocation: Invocation) -> None:
        self._invocation = invocation
        self._given: Any = None
        self._restored: dict[str, Any] = {}
        self._recorded: dict[str, Any] = {}  # the latest value of each key

    def receive(self, inputs: Any) -> None:
        """Note what the caller handed in."""
        given = self._invocation.given = []
        messages, rest = State([], None) if is_graph(inputs, "Command") else split(inputs)
        given += read_all(messages)
        self._given = _snapshot(rest)
        if isinstance(self._given, dict):
            self._recorded.update(self._given)
        if not all(map(_is_empty, self._given.values() if isinstance(self._given, dict) else [self._given])):
            given.append(Message(INPUT, self._given))

    def restore(self, state: Any) -> dict[str, Any]:
        """Note the state as the first node finds it. Return its values that come from a thread's earlier turns."""
        messages, rest = split(state)
        if messages and (given := self._invocation.given) is not None:
            known = read_all(messages)
            keys = {key_of(each.role, each.body, each.call_id) for each in known}
            given[:] = [*known, *(each for each in given if key_of(each.role, each.body, each.call_id) not in keys)]
        if isinstance(rest := _snapshot(rest), dict):
            self._recorded.update(rest)
            self._restored = rest
        given_now = self._given if isinstance(self._given, dict) else {}
        return {key: value for key, value in self._restored.items() if key not in given_now}

    def added(self, inputs: Any, found: Wordings, outputs: Any) -> tuple[list[Message], Any, list[str]]:
        """Return a node's new messages, its other changes, and the keys for which those are only what is new."""
        updates = [split(each) for each in [command.update for command in commands_in(outputs)] or [outputs]]
        before = _fields(split(inputs).rest)
        returned = [each for update in updates for each in update.messages]
        messages = [each for each in returned if found.get(each.id or id(each)) != _wording(each)]
        changed: dict[str, Any] = {}
        extended = []
        for update in updates:
            rest = _snapshot(update.rest)
            for key, value in (rest if isinstance(rest, dict) else {} if rest is None else {"value": rest}).items():
                old, self._recorded[key] = self._recorded.get(key), value
                if growth := _growth(old, value, _LONG_UPDATE):
                    changed[key] = growth
                    extended.append(key)
                elif value != old or value != copy_of(before.get(key)):  # a reducer may add the same again
                    changed[key] = value
        return read_all(messages), changed, extended

    def result(self, outputs: Any) -> tuple[Any, list[str]]:
        """Return what the program returned, or None, and the keys for which that is only what is new."""
        messages, rest = split(outputs)
        rest, extended = _snapshot(rest), []
        for key, old in self._restored.items() if isinstance(rest, dict) else ():
            if growth := _growth(old, rest.get(key), _LONG_RESULT):
                rest[key] = growth
                extended.append(key)
        return self._with_answer(messages, rest), extended

    def _with_answer(self, messages: list[BaseMessage], rest: Any) -> Any:
        """Return the result with only the last answer of its messages, or that alone if the program made no more."""
        invocation = self._invocation
        turns = {key_of("user", each.content) for each in invocation.given or () if each.role == "user"}
        turns.update(key_of("user", text) for text in invocation.turns)
        said = (each for message in reversed(messages) for each in reversed(read_all([message])))
        answers = (each for each in said if key_of(each.role, each.body) not in turns and not is_stop_word(each.body))
        if (answer := next(answers, None)) is None:
            return None if _is_empty(rest) else rest
        given = self._given if isinstance(self._given, dict) else {}
        if not rest or all(_is_empty(value) or value == given.get(key) for key, value in rest.items()):
            return answer
        return {**rest, "messages": [answer.body]}
