"""What a model is shown and what it says, in one shape for all frameworks."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from operator import attrgetter
from typing import Any, Final, TypeVar

import msgspec
from msgspec import Struct

from ledger.mapping.json_text import as_data
from ledger.mapping.redact import Cleaner

Result = TypeVar("Result")

NOT_SENT: Final[Any] = msgspec.UNSET  # stands for content that the framework was set not to send


class ToolCall(Struct, frozen=True, gc=False):
    id: str | None
    name: str
    arguments: Any = None


class Message(Struct, frozen=True, dict=True):
    """One speaker's turn. Two messages are the same if `key_of` their role, body and call id is.

    `role` is "system", "user", "assistant", "tool" or "unknown". It is the place that the layout gives the message, and
    does not say who wrote it. `content` is a text, a part that is no text as it came, a list of those, or NOT_SENT.
    """

    role: str
    content: Any
    calls: Sequence[ToolCall] = ()
    call_id: str | None = None  # of the call that a tool's result answers
    id: str | None = None  # the framework's own, which tells apart answers of the same wording
    name: str | None = None  # of the speaker, or of the tool
    reasoning: Any = None
    refusal: Any = None
    failed: bool = False  # the tool reported an error
    label: str | None = None  # the role as it was written
    extras: dict[str, Any] | None = None  # the other fields as they came, such as citations and token usage
    missing: str | None = None  # a sentence for a gap, which quotes no content

    @property
    def body(self) -> Any:
        """The content of its record: `content` alone, or an object if there are calls, reasoning or a refusal."""
        if not self.calls and self.reasoning is None and self.refusal is None:
            return self.content
        body = {"content": self.content or None}
        if self.calls:
            body["tool_calls"] = [
                {"id": call.id, "name": call.name, "arguments": call.arguments} for call in self.calls
            ]
        if self.reasoning is not None:
            body["reasoning"] = self.reasoning
        if self.refusal is not None:
            body["refusal"] = self.refusal
        return body


class Document(Struct, frozen=True, gc=False):
    content: Any
    source: str | None = None
    metadata: Any = None


class _Derived:
    """An attribute that is worked out when it is first read. In Python 3.11, `cached_property` takes a global lock."""

    def __init__(self, name: str, function: Callable[[Message], object]) -> None:
        self._name, self._function = name, function

    def __get__(self, message: Message | None, _: type) -> object:
        return self if message is None else message.__dict__.setdefault(self._name, self._function(message))


def once_per_message(function: Callable[[Message], Result]) -> Callable[[Message], Result]:
    """Keep a function's result as an attribute of the message, since a trace's calls share those that they repeat."""
    name = f"{function.__module__}.{function.__name__}".replace(".", "_")
    setattr(Message, name, _Derived(name, function))
    return attrgetter(name)


_encode = msgspec.json.Encoder(order="sorted").encode
_plain = Cleaner(keeps_keys=True)
_BODY_FIELDS = frozenset({"content", "tool_calls", "reasoning", "refusal"})


def without_reasoning(body: Any) -> Any:
    """Return a message's body as later calls are often shown it. One that is all reasoning stays as it is."""
    if type(body) is not dict or "reasoning" not in body or "content" not in body or not body.keys() <= _BODY_FIELDS:
        return body
    said = {field: value for field, value in body.items() if field != "reasoning"}
    return said if len(said) > 1 else said["content"] or body


def key_of(role: str, body: Any, call_id: str | None = None) -> Hashable:
    """Return what a message is recognised by. It is held in memory only: nothing recorded follows from it.

    An answer is the same with and without its reasoning, and a tool's result is the same as data and as JSON text.
    """
    body = as_data(body) if role == "tool" else without_reasoning(body)
    if type(body) is str:
        return role, body, call_id
    try:
        return role, _encode(body), call_id
    except (TypeError, ValueError, RecursionError):
        return role, _encode(_plain(body)), call_id


@once_per_message
def message_key(message: Message) -> Hashable:
    return key_of(message.role, message.body, message.call_id)


def texts_in(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from texts_in(item)
