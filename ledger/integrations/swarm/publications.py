"""Reads a swarm's own agents and messages: dictionaries or objects, in Python's spelling or JavaScript's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, TypedDict
from uuid import UUID

from ledger.errors import InputError
from ledger.lineage.argument.toulmin import Move
from ledger.lineage.recorded import Recorded
from ledger.recording.handle import Handle
from ledger.records.refs import related

Fields = dict[str, Any]  # `agent`, and the arguments of `Author.message`


class MessageFields(TypedDict, total=False):
    """The fields that a caller may add to a message. Another message may be given as itself, or by its id."""

    id: str | int | UUID | None
    name: str | None
    agent: object
    content: object
    trigger: object
    responding_to: object
    derived_from: object
    metadata: Mapping[str, Any] | None
    act: str | None
    relationship: str | None
    thesis: str | None


_DISCOURSE = {
    "act": ("act",),
    "relationship": ("relationship",),
    "thesis": ("thesis",),
    "responding_to": ("responding_to", "respondingTo"),
}
_MESSAGE = {
    "name": ("id",),
    "agent": ("agent", "agent_id", "agentId"),
    "content": ("content",),
    "trigger": ("trigger", "trigger_id", "triggerId", "trigger_message_id", "triggerMessageId"),
    "derived_from": ("derived_from", "derivedFrom"),
    "metadata": ("metadata",),
    "discourse": ("discourse",),
    **_DISCOURSE,
}
_AGENT = {"id": ("id", "name"), "skill": ("skill", "skill_id", "skillId")}
_KNOWN = frozenset(key for keys in _MESSAGE.values() for key in keys)
_STRUCTURAL = ("relationship", "responding_to", "respondingTo", "discourse", "trigger", "thesis")


def _pick(source: Any, spellings: Mapping[str, tuple[str, ...]]) -> Fields:
    """Return the fields that a swarm's own dictionary or object has, under any of their spellings."""
    get: Callable[[str], Any]
    get = source.get if isinstance(source, Mapping) else lambda key: getattr(source, key, None)
    found = {}
    for field, keys in spellings.items():
        for key in keys:
            if (value := get(key)) is not None:
                found[field] = value
                break
    return found


@lru_cache(maxsize=1024)
def _check_spelling(key: object) -> None:
    """Swarms have fields of their own, which are passed over. A slip in one of ours would lose a dissent."""
    if key not in _KNOWN and (close := get_close_matches(str(key)[:80].lower(), _STRUCTURAL, 1, 0.85)):
        raise InputError(f"unknown message field {key!r:.80}; did you mean {close[0]!r}?")


def _read(source: Any, spellings: Mapping[str, tuple[str, ...]]) -> Fields:
    if isinstance(source, Mapping):
        for key in source:
            _check_spelling(key)
    return _pick(source, spellings)


def _name(value: Any) -> Any:
    return str(value) if type(value) is int or isinstance(value, UUID) else value


def read_agent(agent: Any) -> Fields:
    """Return its `id`, and its `skill` if it has one."""
    fields = {"id": agent} if isinstance(agent, str) else _pick(agent, _AGENT)
    if "id" not in fields:
        raise InputError(f"an agent is a name, or has an id or a name; this has none: {agent!r:.80}")
    return {field: str(value) for field, value in fields.items()}


def reference(message: Any) -> Any:
    """Return what names a message to the recording calls."""
    if isinstance(message, Handle | Recorded | Move | tuple) or (isinstance(message, Mapping) and "id" not in message):
        return message
    return _name(_pick(message, {"id": ("id",)}).get("id", message))


def has_content(message: Any) -> bool:
    return not isinstance(message, Recorded) and "content" in _pick(message, _MESSAGE)


def read_message(message: Any, overrides: Mapping[str, Any] | None = None) -> Fields:
    """Text alone is a message's content. Discourse may be given flat or under `discourse`."""
    fields: Fields = {"content": message} if isinstance(message, str | bytes) else _read(message, _MESSAGE)
    if "discourse" in fields:
        discourse = fields.pop("discourse")
        if isinstance(discourse, str | list | tuple):
            raise InputError(f"a message's discourse has an act, a relationship and a thesis; not {discourse!r:.80}")
        fields.update(_read(discourse, _DISCOURSE))
    for field, value in (overrides or {}).items():
        if field not in MessageFields.__annotations__:
            known = ", ".join(sorted(MessageFields.__annotations__))
            raise InputError(f"unknown message field {field!r:.80}; use one of: {known}")
        if value is not None:
            fields["name" if field == "id" else field] = value
    if "content" not in fields:
        if "thesis" not in fields:
            raise InputError(f"a message needs content or a thesis, and this has neither: {message!r:.80}")
        fields["content"] = fields["thesis"]
    if "name" in fields:
        fields["name"] = _name(fields["name"])
    if "agent" in fields:
        fields["agent"] = read_agent(fields["agent"])["id"]
    if "trigger" in fields:
        fields["trigger"] = reference(fields["trigger"])
    if "responding_to" in fields:
        answered = fields["responding_to"]
        answered = [answered] if has_content(answered) else answered
        fields["responding_to"] = [reference(each) for _, each in related("responding_to", answered)]
    return fields


def publications_in(output: Any) -> list[Any]:
    """An executor returns a list of messages, one message, or None."""
    if output is None:
        return []
    is_one = isinstance(output, str | bytes | Mapping) or not isinstance(output, Iterable) or has_content(output)
    return [output] if is_one else list(output)
