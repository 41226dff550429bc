"""What a span stands for, whichever convention it follows. All that is recorded of a span follows from this."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from ledger.importers.traces.span import Attributes
from ledger.mapping.json_text import as_data
from ledger.mapping.messages import NOT_SENT, Document, Message
from ledger.mapping.redact import Cleaner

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
    def values(self) -> list[str]:
        """Each text and number that was shown or said."""
        data = [self.tools, self.arguments, self.result, *(each.content for each in self.documents)]
        return [*words_of([*self.context, *self.output]), *values_in(data)]

    def cleaned(self, clean: Cleaner) -> Operation:
        """Return it with each text redacted, and as JSON data throughout."""

        def message(one: Message) -> Message:
            if type(one.content) is str and not (one.calls or one.name or one.reasoning or one.refusal or one.extras):
                return replace(one, content=clean(one.content))  # most messages, so they are spared the rest
            calls = [replace(call, name=clean(call.name), arguments=clean(call.arguments)) for call in one.calls]
            return replace(one, calls=calls, **fields(one, "content", "name", "reasoning", "refusal", "extras"))

        def fields(of: Struct, *names: str) -> Attributes:
            return {name: clean(value) for name in names if (value := getattr(of, name)) is not NOT_SENT}

        return replace(
            self,
            context=[message(each) for each in self.context],
            output=[message(each) for each in self.output],
            documents=[replace(each, **fields(each, "content", "source", "metadata")) for each in self.documents],
            **fields(
                self, "name", "details", "error", "tools", "settings", "usage", "arguments", "result", "discourse"
            ),
        )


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


def words_of(messages: Iterable[Message]) -> Iterator[str]:
    """Yield what messages say. Ids and reasoning are left out, since a message is often shown again without them."""
    said: list[Any] = []
    for each in messages:
        said.append(each.content)
        if each.calls or each.refusal:
            said += each.refusal, [(call.name, call.arguments) for call in each.calls]
    return values_in(said)
