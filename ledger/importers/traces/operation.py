"""What a span stands for, whichever convention it follows. All that is recorded of a span follows from this."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from ledger.importers.traces.span import Attributes
from ledger.mapping.json_text import as_data
from ledger.mapping.messages import NOT_SENT, Document, Message, once_per_message
from ledger.mapping.redact import Cleaner

Whole = TypeVar("Whole", bound=Struct)
Role = Literal["model", "tool", "retrieval", "agent", "node", "other", "log"]


class Operation(Struct, gc=False, omit_defaults=True):
    """A "node" is one of a graph's, whose code may overrule its model. A "log" is content for the span `id`."""

    trace: str
    id: str
    parent: str | None
    name: str
    start: int
    end: int
    role: Role
    details: Attributes = {}  # attributes, events and links that no convention explains, with credentials masked
    error: str | None = None
    missing: Sequence[str] = ()  # a sentence for each gap
    service: str | None = None
    library: str | None = None
    may_name: Sequence[str] | None = None  # the agents that its sender may name, if not all

    run: str | None = None  # these three are the application's own word
    subjects: Sequence[str] = ()
    discourse: Attributes = {}

    agent: str | None = None
    handed_by: str | None = None
    delegated: bool = False  # a tool's span that stands for another agent's work
    step: str | None = None  # a graph runs the nodes of one step in parallel
    repeats: str | None = None  # the span of another layer that reports the same model call

    context: Sequence[Message] = ()
    output: Sequence[Message] = ()
    tools: Any = None  # the descriptions that the model was shown
    model: str | None = None
    settings: Attributes | None = None
    usage: Attributes | None = None
    response_id: str | None = None
    continues: str | None = None  # the response or conversation whose messages the provider holds

    tool: str = ""
    call_id: str | None = None
    arguments: Any = None  # what a tool, a retrieval or the program's code was given
    result: Any = NOT_SENT  # and what it returned
    documents: Sequence[Document] = ()

    @property
    def has_context(self) -> bool:
        return any(message.content not in (NOT_SENT, "") for message in self.context)

    @property
    def data(self) -> list[Any]:
        """All that was shown or said beside the messages."""
        if self.tools is None and self.arguments is None and self.result is NOT_SENT and not self.documents:
            return []
        data = [each for each in (self.tools, self.arguments, self.result) if each is not None and each is not NOT_SENT]
        return data + [each.content for each in self.documents]

    def cleaned(self, clean: Cleaner) -> Operation:
        """Return it with each text redacted, and as JSON data throughout."""
        message = partial(_cleaned, clean=clean) if clean.redacts else _as_json
        fields = ("name", "details", "error", "tools", "settings", "usage", "arguments", "result", "discourse")
        return replace(
            _with_clean(self, clean, *fields),
            context=list(map(message, self.context)),
            output=list(map(message, self.output)),
            documents=[_with_clean(each, clean, "content", "source", "metadata") for each in self.documents],
        )


def _with_clean(whole: Whole, clean: Cleaner, *names: str) -> Whole:
    values = ((name, getattr(whole, name)) for name in names)
    return replace(
        whole, **{name: clean(value) for name, value in values if value is not None and value is not NOT_SENT}
    )


def _cleaned(message: Message, clean: Cleaner) -> Message:
    if message.calls:
        message = replace(message, calls=[_with_clean(call, clean, "name", "arguments") for call in message.calls])
    return _with_clean(message, clean, "content", "name", "reasoning", "refusal", "extras")


@once_per_message
def _as_json(message: Message) -> Message:
    return _cleaned(message, Cleaner())


def has_content(messages: Sequence[Message]) -> bool:
    return any(message.body not in (NOT_SENT, "") for message in messages)


def values_in(data: Any) -> Iterator[str]:
    """Yield each text, number and truth value in JSON data. JSON that travels as text counts as its data."""
    waiting = [data]
    while waiting:
        if (item := waiting.pop()) is None:
            continue
        if isinstance(item, str):
            if item[:1] in "{[" and (inner := as_data(item)) is not item:
                waiting.append(inner)
            elif item:
                yield item
        elif isinstance(item, dict):
            waiting += item.values()
        elif isinstance(item, list | tuple):
            waiting += item
        elif isinstance(item, int | float):
            yield str(item).lower()


@once_per_message
def words_in(message: Message) -> frozenset[str]:
    """Return what a message says. Ids and reasoning are left out, since it is often shown again without them."""
    calls = [(call.name, call.arguments) for call in message.calls]
    return frozenset(values_in([message.content, message.refusal, calls]))


def words_of(messages: Iterable[Message]) -> set[str]:
    words: set[str] = set()
    words.update(*map(words_in, messages))
    return words
