"""Chat transcripts. Each conversation becomes a sealed run, in which message N is the record `mN`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

from ledger.errors import InputError
from ledger.importers.documents import Place, Placed, error_at, spread
from ledger.importers.stream import as_draft, numbered
from ledger.importers.transcripts.dedupe import choose_run
from ledger.importers.transcripts.speakers import Cast, Message, Speaker, calls_answered, calls_made, role_of
from ledger.recording.agent import Author
from ledger.recording.marks import draft_seal
from ledger.records.handle import Handle

if TYPE_CHECKING:
    from ledger.engine.engine import Core

_LISTS = ("messages", "history")


def _list_field(value: Any) -> str | None:
    """Return the field of a conversation that has its messages."""
    if not isinstance(value, dict):
        return None
    lists = [field for field in _LISTS if isinstance(value.get(field), list)]
    return max(lists, key=lambda field: bool(value[field]), default=None)


def is_transcript(value: Any) -> bool:
    """Tell whether `value` is a conversation or one of its messages."""
    first = value[0] if isinstance(value, list) and value else value
    return bool(role_of(first) or _list_field(first))


def conversations(values: Iterator[Placed]) -> Iterator[Placed]:
    for place, value in values:
        if role_of(value) and not _list_field(value):  # a message a line
            yield place, [message for _, message in chain([(place, value)], values)]
        elif isinstance(value, list) and value and (isinstance(value[0], list) or _list_field(value[0])):
            yield from spread([(place, value)])
        else:
            yield place, value


def _split(conversation: Any) -> tuple[list[Any], dict[str, Any]]:
    """Return a conversation's messages and its other fields."""
    field = _list_field(conversation)
    if field is None and not isinstance(conversation, list):
        raise InputError("a conversation is a list of messages, bare or under 'messages' or 'history'")
    others = dict(conversation) if field else {}
    messages = others.pop(field) if field else conversation
    if not messages:
        raise InputError("the conversation has no messages")
    return messages, others


def _content_and_fields(message: Message) -> tuple[Any, dict[str, Any] | None]:
    """A message that says nothing in `content`, such as a bare tool call, is recorded whole."""
    if not message.get("content"):
        return message, None
    fields = dict(message)
    return fields.pop("content"), fields


def _read_speakers(messages: list[Any], people: Collection[str]) -> Iterator[tuple[Speaker, list[str]]]:
    """Yield each message's speaker, and the names of the messages whose tool calls it answers."""
    cast = Cast(messages, people)
    calls: dict[str, tuple[str, str]] = {}
    for number, message in enumerate(messages):
        if not role_of(message):
            raise InputError(f"message {number} needs a 'role' that is text: {message!r:.80}")
        answered = [calls[call] for call in calls_answered(message) if call in calls]
        yield cast.speaker(message, {tool for _, tool in answered}), [caller for caller, _ in answered]
        calls.update({call: (f"m{number}", tool) for call, tool in calls_made(message)})


def draft_conversation(run: str, conversation: Any, people: Collection[str] = ()) -> list[Handle]:
    messages, others = _split(conversation)
    spoken = list(_read_speakers(messages, people))
    outcome = max((number for number, (who, _) in enumerate(spoken) if who.actor == "model"), default=None)
    drafts: list[Handle] = []
    evidence: list[str] = []
    recent: list[str] = []  # the latest step and the evidence since
    latest_step: list[str] = []
    if others.get("system"):  # Anthropic's requests have it beside the messages
        author = Author(run, "system", as_draft, actor="tool", imported=True)
        drafts.append(author.evidence(others.pop("system"), name="system", inferred=True))
        evidence, recent = ["system"], ["system"]
    for number, (message, (who, callers)) in enumerate(zip(messages, spoken, strict=True)):
        name = f"m{number}"
        content, fields = _content_and_fields(message)
        common: dict[str, Any] = {"name": name, "metadata": fields, "inferred": True}
        try:
            author = Author(run, who.agent, as_draft, actor=who.actor, imported=True)
            if who.actor != "model":
                prompted = who.actor == "tool" and who.agent not in ("system", "developer")
                draft = author.evidence(content, derived_from=callers or (latest_step if prompted else None), **common)
                evidence.append(name)
                recent.append(name)
            else:
                if number == outcome:
                    draft = author.decide(
                        content, evidence=evidence, derived_from=recent, outcome=True, shown=True, **common
                    )
                else:
                    draft = author.propose(content, derived_from=recent, **common)
                latest_step, recent = [name], [name]
        except InputError as error:
            raise error_at(f"message {number}", error) from None
        drafts.append(draft)
    # In the seal, since no agent said these fields or saw them: labels and ground truth are no evidence.
    return [*drafts, draft_seal(run, others or None)]


class TranscriptDrafts:
    """The drafts of those conversations in a file that the ledger does not hold yet."""

    def __init__(self, ledger: Core, name: str, people: Collection[str]) -> None:
        self._ledger = ledger
        self._name = name
        self._people = people
        self.runs: list[str] = []
        self.notes: list[str] = []

    def __call__(self, values: Iterator[Placed]) -> Iterable[tuple[Place, Handle]]:
        view = self._ledger.view()
        self.runs, self.notes = [], []
        for number, (place, conversation) in enumerate(conversations(values), 1):
            wanted = numbered(self._name, number)
            try:
                drafts = draft_conversation(wanted, conversation, self._people)
                run, gone = choose_run(self._ledger, view, wanted, drafts)
                if gone is None and run != wanted:
                    drafts = draft_conversation(run, conversation, self._people)
            except InputError as error:
                raise error_at(place, error) from None
            self.runs.append(run)
            if gone is None:
                yield from ((place, handle) for handle in drafts)
            elif gone:
                self.notes.append(
                    f"{gone} texts of run {run!r} were erased or pruned, and are not stored again. They were matched "
                    "by speaker and length; if this is another conversation, import it under another --name."
                )
