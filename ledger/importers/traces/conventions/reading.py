"""A span while it is read. Each convention takes out what it understands, so that nothing is stored twice."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from ledger.importers.traces.operation import Operation, has_content, values_in, words_in
from ledger.importers.traces.span import Attributes, Event, Span
from ledger.mapping.json_text import as_data
from ledger.mapping.layouts import read_messages
from ledger.mapping.layouts.parts import HIDDEN
from ledger.mapping.messages import Message, once_per_message
from ledger.mapping.repeats import Memo


def text(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def items_in(value: Any) -> list[Any]:
    value = as_data(value)
    return [] if value is None else value if type(value) is list else [value]


def without(fields: Attributes, prefix: str) -> Attributes:
    return {key.removeprefix(prefix): value for key, value in fields.items()}


def _starting(attributes: Attributes, prefix: str) -> list[str]:
    if prefix not in "\n".join(attributes):  # as is usual, and several times as fast as asking each name
        return []
    return [key for key in attributes if key.startswith(prefix)]


def take_list(attributes: Attributes, prefix: str) -> list[Attributes]:
    """Remove the attributes `PREFIX.N.field`, and return the fields of each N in order."""
    prefix += "."
    items: dict[int, Attributes] = {}
    for key in _starting(attributes, prefix):
        number, _, name = key[len(prefix) :].partition(".")
        if number.isdecimal() and len(number) < 10:
            items.setdefault(int(number), {})[name] = attributes.pop(key)
    return [items[number] for number in sorted(items)]


def _unflattened(item: Attributes) -> Attributes:
    message = without(item, "message.")
    if parts := take_list(message, "contents"):
        said = [message["content"]] if message.get("content") else []
        parts = [without(part, "message_content.") for part in parts]
        is_repeat = any(part.get("text") in said for part in parts)
        message["content"] = parts if is_repeat else [*said, *parts]
    if calls := take_list(message, "tool_calls"):
        message["tool_calls"] = [without(without(call, "tool_call."), "function.") for call in calls]
    elif name := message.pop("function_call_name", None):
        message["function_call"] = {"name": name, "arguments": message.pop("function_call_arguments_json", None)}
    return message


class Reading:
    """`inputs` and `outputs` gather the forms in which the span has its messages, the most telling first."""

    def __init__(self, span: Span, operation: Operation, memo: Memo) -> None:
        self.memo = memo
        self.operation = operation
        self.rest = dict(span.attributes)
        self.events = span.events
        self.instructions: list[Message] = []
        self.beside: list[Message] = []  # what else the request shows, such as a stored prompt
        self.inputs: list[list[Message]] = []
        self.outputs: list[list[Message]] = []
        self.settings: Attributes = {}
        self.usage: Attributes = {}

    def first(self, *keys: str) -> Any:
        for key in keys:
            if key in self.rest:
                return self.rest[key]
        return None

    def take(self, *keys: str) -> Any:
        """Remove all of `keys`, which say the same, and return the first that has content."""
        first = None
        for key in keys:
            if key in self.rest and (value := self.rest.pop(key)) != HIDDEN and first is None:
                first = value
        return first

    def take_prefixed(self, prefix: str) -> Attributes:
        return {key[len(prefix) :]: self.rest.pop(key) for key in _starting(self.rest, prefix)}

    def take_events(self, *names: str) -> list[Event]:
        taken = [event for event in self.events if event.name in names]
        if taken:
            self.events = [event for event in self.events if event.name not in names]
        return taken

    def take_flattened(self, prefix: str, role: str) -> list[Attributes]:
        """Return the messages that OpenInference and OpenLLMetry spread over many attributes."""
        return [{"role": role, **each} for each in self.memo.map(_unflattened, take_list(self.rest, prefix))]

    def shown(self, value: Any) -> None:
        if value:
            self.inputs.append(read_messages(value, "user", self.memo))

    def said(self, value: Any) -> None:
        if value or value == 0:
            self.outputs.append(read_messages(value, "assistant"))

    def describe_tools(self, value: Any) -> None:
        if self.operation.tools is None and value:
            self.operation.tools = [as_data(item) for item in items_in(value)] or None


def fullest(forms: Sequence[Sequence[Message]]) -> list[Message]:
    """Return one conversation from the forms in which it was reported, each of which may lack a part."""
    first, *others = [form for form in forms if has_content(form)] or forms or [[]]
    messages = list(first)
    for other in others:
        # What was not understood as a message is a library's rendering of the same, as a rule.
        understood = [each for each in other if each.role != "unknown" and (each.label or each.body != each.content)]
        if more := lacking(messages, understood):
            if len(understood) == len(other) and not lacking(other, messages):
                messages = list(other)
            else:
                system = [each for each in more if each.role == "system"]
                messages = [*system, *messages, *(each for each in more if each.role != "system")]
    return messages


def lacking(messages: Iterable[Message], others: Sequence[Message]) -> list[Message]:
    """Return those of `others` that have words which `messages` do not."""
    if not others:
        return []
    held: set[str] = set()
    held.update(*map(_words, messages))
    others = [each for each in others if not held >= _words(each)]
    joined = "\0".join(held) if others else ""
    return [each for each in others if any(value not in joined for value in _words(each) - held)]


@once_per_message
def _words(message: Message) -> frozenset[str]:
    """Leave out the parts that are no text, which each form writes in a way of its own."""
    if message.role != "tool" and type(message.content) is not str:
        message = replace(message, content=[part for part in items_in(message.content) if type(part) is str])
    return words_in(message).union(values_in(message.reasoning))
