"""Messages that a turn returned without an id. They wait here until the swarm publishes them under one."""

import threading
from contextvars import ContextVar
from typing import Any, NamedTuple

from ledger.integrations.swarm.publications import Fields
from ledger.lineage.argument.turn_text import as_text
from ledger.recording.handle import Handle

# The name of the turn that this thread or task ended last. It tells apart concurrent turns that said the same thing.
last_turn: ContextVar[str | None] = ContextVar("ledger_last_turn", default=None)


class Publication(NamedTuple):
    original: Any
    fields: Fields
    turn: Handle


def _key(fields: Fields) -> str:
    return as_text(fields["content"], "output")


class Unpublished:
    """The messages that wait, by their content."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_content: dict[str, list[Publication]] = {}

    def add(self, publication: Publication) -> None:
        key = _key(publication.fields)
        with self._lock:
            self._by_content.setdefault(key, []).append(publication)

    def take(self, message: Any, fields: Fields) -> Publication | None:
        """Remove and return the publication that `message` was made from: the same content from the same agent."""
        if not self._by_content:
            return None

        def is_source(each: Publication) -> bool:
            return bool(each.fields["agent"] == fields["agent"]) if "agent" in fields else each.original is message

        def likeness(each: Publication) -> tuple[bool, ...]:
            agrees = all(each.fields.get(field, value) == value for field, value in fields.items())
            return agrees, each.turn.name == last_turn.get(), each.original is message

        key = _key(fields)
        with self._lock:
            waiting = self._by_content.get(key, [])
            best = max(filter(is_source, waiting), key=likeness, default=None)
            if best is not None:
                waiting[:] = [each for each in waiting if each is not best]
                if not waiting:
                    del self._by_content[key]
            return best

    def take_all(self) -> list[Publication]:
        with self._lock:
            waiting, self._by_content = self._by_content, {}
        return sorted((each for same in waiting.values() for each in same), key=lambda each: each.turn.draft.time)
