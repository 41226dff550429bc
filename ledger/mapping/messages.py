"""What a model is shown and what it says, in one shape for all frameworks."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Final

import msgspec
from msgspec import Struct

from ledger.mapping.redact import Cleaner

NOT_SENT: Final[Any] = msgspec.UNSET  # stands for content that the framework was set not to send


class ToolCall(Struct, frozen=True, gc=False):
    id: str | None
    name: str
    arguments: Any = None


class Message(Struct, frozen=True, gc=False):
    """Two messages are the same if `role`, `content`, `calls` and `call_id` are.

    `role` is "system", "user", "assistant" or "tool". A tool's result has the `call_id` that it answers. `id` is the
    framework's own, and tells apart answers of the same wording.
    """

    role: str
    content: Any
    calls: Sequence[ToolCall] = ()
    call_id: str | None = None
    id: str | None = None

    @property
    def body(self) -> Any:
        """The content of its record."""
        if not self.calls:
            return self.content
        calls = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in self.calls]
        return {"content": self.content or None, "tool_calls": calls}


class Document(Struct, frozen=True, gc=False):
    content: Any
    source: str | None = None
    metadata: Any = None


_encode = msgspec.json.Encoder(order="sorted").encode
_plain = Cleaner()


def key_of(role: str, body: Any, call_id: str | None = None) -> Hashable:
    """Return what a message is recognised by. It is held in memory only: nothing recorded follows from it."""
    if type(body) is str:
        return role, body, call_id
    try:
        return role, _encode(body), call_id
    except (TypeError, ValueError, RecursionError):
        return role, _encode(_plain(body)), call_id


def texts_in(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from texts_in(item)
