"""A conversation as a file gives it: its messages in order, with what to store of each and when it was said."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec import Struct

from ledger.mapping.layouts.parts import Fields, filled
from ledger.mapping.messages import NOT_SENT, Message
from ledger.util.times import EPOCH

_TIMES = ("timestamp", "created_at", "createdAt", "created", "create_time", "start_time", "startTime", "time")
_EARLIEST = 10**15  # microseconds, in 2001; a smaller number is a duration or a counter


class ChatTurn(Struct, gc=False):
    """A message, and the name and the body of its record."""

    name: str
    message: Message
    content: Any
    metadata: Fields | None
    time: int | None = None  # microseconds since 1970
    thread: str | None = None  # of a sub-agent, which is not shown the rest of the conversation


@dataclass
class Conversation:
    turns: list[ChatTurn] = field(default_factory=list)
    others: Fields = field(default_factory=dict)  # what the file has beside the messages
    time: int | None = None  # for the turns that have none
    gaps: list[str] = field(default_factory=list)  # what is missing before the first turn
    is_unanswered: bool = False  # its last request failed, so that no earlier answer is the outcome
    guesses: Counter[str] = field(default_factory=Counter)
    unread: Counter[str] = field(default_factory=Counter)
    items: int = 0
    instructions: Any = None  # the latest that came with a request

    def add(self, messages: list[Message], fields: Fields | None = None, thread: str | None = None) -> None:
        """Add the messages of the file's next item as `mN`, `mN.1` and so on. `fields` stood around them."""
        if len(messages) > 1 and messages[0].label == "instructions":  # Pydantic AI repeats them with each request
            latest, self.instructions = self.instructions, messages[0].content
            messages = messages[1:] if latest == self.instructions else messages
        self.add_as(f"m{self.items}", messages, fields, thread)
        self.items += bool(messages)

    def add_as(self, name: str, messages: list[Message], fields: Fields | None, thread: str | None = None) -> None:
        for number, message in enumerate(messages):
            own = {"role": message.label, "name": message.name, "id": message.id, "tool_call_id": message.call_id}
            metadata = {**filled(own), **({"is_error": True} if message.failed else {}), **(message.extras or {})}
            when = self.time_in(metadata) or (self.time_in(fields) if fields else None)
            if fields and not number:
                metadata["log"] = fields
            content = None if (body := message.body) is NOT_SENT else body
            self.turns.append(
                ChatTurn(f"{name}.{number}" if number else name, message, content, metadata or None, when, thread)
            )

    def add_verbatim(self, message: Message, item: Fields) -> None:
        """Add a chat message as it came. One that says nothing in `content`, such as a bare tool call, is whole."""
        fields = dict(item)
        content, metadata = (fields.pop("content"), fields) if item.get("content") else (item, None)
        when = self.time_in(item) if message.extras else None
        self.turns.append(ChatTurn(f"m{self.items}", message, content, metadata, when))
        self.items += 1

    def time_in(self, fields: Fields) -> int | None:
        """Return the time that a message or a request gives for itself."""
        given = next((fields[name] for name in _TIMES if fields.get(name)), None)
        if given is None:
            return None
        try:
            when = _from_number(float(given))
        except (TypeError, ValueError, OverflowError):
            when = self._from_text(str(given))
        # A record from the future would escape every audit by period, and all compression by age.
        if when is not None and _EARLIEST <= when <= time.time_ns() // 1000:
            return when
        self.unread["times that are not a past date in ISO 8601 or Unix time"] += 1
        return None

    def _from_text(self, text: str) -> int | None:
        try:
            moment = datetime.fromisoformat(text.strip())
        except ValueError:
            return None
        if moment.tzinfo is None:
            self.guesses["that a time with no zone is in UTC"] += 1
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1)


def _from_number(number: float) -> int | None:
    """Seconds, milliseconds, microseconds and nanoseconds are told apart by size."""
    scaled: Iterable[int] = (round(number * scale) for scale in (1e6, 1e3, 1, 1e-3))
    return next((when for when in scaled if _EARLIEST <= when < 10 * _EARLIEST), None)
