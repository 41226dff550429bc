"""Events: the recording calls as JSON objects. Most fields have the name of the call's argument."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from ledger.api.ledger import Ledger, engine_of
from ledger.engine.engine import Engine
from ledger.errors import InputError
from ledger.importers.documents import Place, Placed, error_at, read_values, spread
from ledger.importers.removed import unremoved
from ledger.importers.stream import Drafts, commit_drafts
from ledger.importers.summary import ImportCounts, Imported
from ledger.recording import marks
from ledger.recording.agent import Author
from ledger.recording.handle import Handle
from ledger.records.names import check_name


class _Kind(NamedTuple):
    call: Callable[..., Handle]  # takes an author, or for a mark the run's name, and then the fields
    required: frozenset[str]
    allowed: frozenset[str]


def _mark(call: Callable[..., Handle], required: str, optional: str = "") -> _Kind:
    needed = frozenset(f"kind run {required}".split())
    return _Kind(call, needed, needed.union(optional.split()))


def _contribution(call: Callable[..., Handle], required: str, optional: str) -> _Kind:
    return _mark(call, f"name agent {required}", f"actor identity {optional}")


def _link(author: Author[Handle], **fields: Any) -> Handle:
    return author.link(fields.pop("from"), fields.pop("to"), fields.pop("relationship", "none"), **fields)


def _gap(author: Author[Handle], content: Any, **fields: Any) -> Handle:
    return author.gap(content, **fields)


def _continuation(run: str, continues: str) -> Handle:
    return marks.draft_continuation(run, continues)


_DERIVED = "derived_from metadata inferred"
_WEIGHED = f"rejected confidence {_DERIVED}"
EVENT_KINDS = {
    "evidence": _contribution(Author.evidence, "content", f"source {_DERIVED}"),
    "step": _contribution(Author.propose, "content", _WEIGHED),
    "edit": _contribution(Author.edit, "of content", f"action reason {_WEIGHED}"),
    "decision": _contribution(Author.decide, "content", f"evidence outcome exemption shown {_WEIGHED}"),
    "message": _contribution(Author.message, "content", f"trigger responding_to act relationship thesis {_DERIVED}"),
    "link": _contribution(_link, "from to", "relationship reason"),
    "set": _contribution(Author.group, "members", ""),
    "gap": _contribution(_gap, "content", "metadata"),
    "subjects": _mark(marks.draft_subjects, "subjects", "name"),
    "continuation": _mark(_continuation, "continues"),
    "outcome": _mark(marks.draft_outcome, "name decision"),
    "seal": _mark(marks.draft_seal, "", "note"),
}

# The recording calls check the other fields themselves, or take any JSON.
_TYPES: dict[str, tuple[type | tuple[type, ...], str]] = {
    **dict.fromkeys(("inferred", "outcome", "shown"), (bool, "true or false")),
    **dict.fromkeys(("act", "relationship", "actor", "identity", "continues"), (str, "text")),
    "subjects": ((str, list), "text or a list of texts"),
    "metadata": (dict, "an object"),
}


def is_event(value: Any) -> bool:
    """Two of these fields will do, so that an event which lacks one is told so. A span has "kind" and "name" too."""
    return isinstance(value, dict) and len(value.keys() & {"kind", "run", "agent", "content"}) >= 2


def _unknown(what: str, word: Any, known: Iterable[str]) -> InputError:
    from difflib import get_close_matches

    close = get_close_matches(str(word)[:80].lower(), known, 1)
    advice = f"did you mean {close[0]!r}?" if close else f"use one of: {', '.join(sorted(known))}"
    return InputError(f"unknown {what} {word!r:.80}; {advice}")


@lru_cache(maxsize=256)
def _checked_shape(word: str, fields: tuple[str, ...]) -> tuple[_Kind, tuple[str, ...]]:
    """Return the kind, and those fields whose type is checked here. A file has many events and few shapes."""
    kind = EVENT_KINDS.get(word.lower())
    if kind is None:
        raise _unknown("kind", word, EVENT_KINDS)
    for field in fields:
        if field not in kind.allowed:
            raise _unknown(f"{word} field", field, kind.allowed)
    if missing := sorted(kind.required.difference(fields)):
        hint = '; "agent": null says that the contributor is unknown' if "agent" in missing else ""
        raise InputError(f"the {word} event lacks {' and '.join(map(repr, missing))}{hint}")
    return kind, tuple(field for field in fields if field in _TYPES)


def _shape_error(event: Any) -> InputError:
    if not isinstance(event, dict):
        return InputError(f"an event is a JSON object, not {event!r:.80}")
    if "kind" not in event:
        return InputError(f"the event lacks the field 'kind'; it has {list(event)!r:.200}")
    return _unknown("kind", event["kind"], EVENT_KINDS)


def _as_draft(handle: Handle) -> Handle:
    return handle


@lru_cache(maxsize=1024)
def _author(run: str, agent: str, actor: Any) -> Author[Handle]:
    return Author(run, agent, _as_draft, actor=actor, imported=True)


def draft_event(event: Any) -> Handle:
    if not isinstance(event, dict) or not isinstance(word := event.get("kind"), str):
        raise _shape_error(event)
    kind, typed = _checked_shape(word, tuple(event))
    fields = event.copy()
    if None in fields.values():
        # An optional field that is null is absent: many languages write it so.
        fields = {field: value for field, value in event.items() if value is not None or field in kind.required}
        if fields.get("name", "") is None:  # the recording calls would make one up, and a retry would add a record
            check_name(None)
    for field in typed:
        if field in fields and not isinstance(fields[field], _TYPES[field][0]):
            raise InputError(f"{field!r} must be {_TYPES[field][1]}, not {fields[field]!r:.80}")
    del fields["kind"]
    run = fields.pop("run")
    if "agent" not in fields:
        return kind.call(check_name(run, "run's name"), **fields)
    agent, actor = fields.pop("agent"), fields.pop("actor", "model")
    if type(run) is str and type(agent) is str and "identity" not in fields:
        author = _author(run, agent, actor)
    else:
        author = Author(run, agent, _as_draft, actor=actor, identity=fields.pop("identity", None), imported=True)
    return kind.call(author, **fields)


def _placed_drafts(events: Iterable[Placed]) -> Drafts:
    for place, event in events:
        try:
            yield place, draft_event(event)
        except InputError as error:
            raise error_at(place, error) from None


def _placed(events: bytes | Iterable[Any]) -> Iterable[Placed]:
    if isinstance(events, bytes):
        return spread(read_values(io.BytesIO(events)))
    return ((f"event {number}", event) for number, event in enumerate(events, 1))


def draft_events(events: bytes | Iterable[Any]) -> dict[Handle, Place]:
    """Turn parsed events, or the bytes of an events file, into drafts, in order.

    Each draft maps to its line or position. Raises InputError, which names the line and the cause.
    """
    return {handle: place for place, handle in _placed_drafts(_placed(events))}


def import_events(ledger: Ledger, events: bytes | Iterable[Any]) -> Imported:
    """Record parsed events, or the bytes of an events file, all or none.

    Args:
        ledger: Where to record them.
        events: Dictionaries, or JSON or JSON Lines as bytes.

    Raises:
        InputError: An event is malformed or breaks a rule. The error names it and the cause.
    """
    held = events if isinstance(events, bytes) else list(events)  # a commit may have to start over
    return import_placed(engine_of(ledger), lambda: _placed(held))


def import_placed(engine: Engine, events: Callable[[], Iterable[Placed]]) -> Imported:
    """Record events that come with their places in a file. `events` may be called again, to start over."""
    counts = ImportCounts()

    def counted() -> Drafts:
        for place, handle in _placed_drafts(events()):
            counts.count([handle.draft])
            counts.runs[handle.run] = None
            yield place, handle

    def drafts() -> Drafts:
        counts.reset()
        return unremoved(engine.view(), counted(), counts.notes)

    return counts.result("events", commit_drafts(engine, drafts))
