"""From a conversation to the records of one sealed run.

A transcript does not say what each model was shown, so each turn rests on all before it in its thread, as inferred.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from ledger.errors import InputError
from ledger.importers.documents import error_at
from ledger.importers.transcripts.conversation import ChatTurn, Conversation
from ledger.importers.transcripts.speakers import Cast, Speaker
from ledger.mapping.messages import NOT_SENT, Message, texts_in
from ledger.recording.agent import Author
from ledger.recording.handle import Handle
from ledger.recording.marks import draft_seal

_STOP_WORD = "TERMINATE"  # AutoGen's agents end a chat with it


@dataclass
class _Thread:
    evidence: list[str] = field(default_factory=list)
    latest_step: list[str] = field(default_factory=list)
    recent: list[str] = field(default_factory=list)  # the latest step and the evidence since
    front: list[str] = field(default_factory=list)  # the fewest records that rest on all before them

    def add_evidence(self, name: str) -> None:
        for names in (self.evidence, self.recent, self.front):
            names.append(name)


def _says_something(message: Message) -> bool:
    if type(message.content) is not str or message.calls or message.refusal is not None:
        return True
    return message.content.strip(" \n.*\"'") not in ("", _STOP_WORD)


class Script:
    """A conversation whose speakers and outcome are decided."""

    def __init__(self, conversation: Conversation, people: Collection[str] = ()) -> None:
        self.conversation = conversation
        self._turns = conversation.turns
        self._speakers = list(Cast(conversation, people).speakers())
        self._started_by: dict[int | None, list[_Thread]] = {}  # the sub-agents that each turn may have started
        self.outcome = None if conversation.is_unanswered else self._find_outcome()

    @property
    def declared_people(self) -> set[str]:
        """The names of the records whose speakers the user said are persons."""
        return {turn.name for turn, who in zip(self._turns, self._speakers, strict=True) if who.is_declared}

    @property
    def model_calls(self) -> int:
        """One answer may come as several items or lines: its reasoning, its text and each tool call."""
        count, previous = 0, None
        for turn, who in zip(self._turns, self._speakers, strict=True):
            message = turn.message
            if who.role == "assistant":
                is_item = previous and not (
                    previous.label and message.label and (not message.id or message.id != previous.id)
                )
                count += not is_item
            previous = message if who.role == "assistant" else None
        return count

    def _find_outcome(self) -> int | None:
        """Return the last turn by an agent. A sub-agent's, one that says nothing or the asker's is a last resort."""
        guessed = {who.agent for who in self._speakers if who.is_guess}
        opener = next((who.agent for who in self._speakers if who.role != "system"), None)
        asker = opener if guessed == {opener} else None  # it may well be the person who asked

        def rank(number: int) -> tuple[bool, bool, bool, int]:
            turn = self._turns[number]
            return turn.thread is None, _says_something(turn.message), self._speakers[number].agent != asker, number

        return max(
            (number for number, who in enumerate(self._speakers) if who.role == "assistant"), key=rank, default=None
        )

    def drafts(self, run: str, clean: Callable[[Any], Any]) -> list[Handle]:
        """`clean` gives what is stored of each content and metadata."""
        conversation = self.conversation
        drafts: list[Handle] = []
        self._started_by.clear()
        threads: dict[str | None, _Thread] = {None: _Thread()}
        authors: dict[tuple[str | None, str], Author[Handle]] = {}
        when = conversation.time or next((turn.time for turn in self._turns if turn.time), None)

        def emit(handle: Handle) -> Handle:
            handle.draft.time = when or handle.draft.time
            drafts.append(handle)
            return handle

        def author(who: Speaker) -> Author[Handle]:
            if (who.agent, who.actor) not in authors:
                authors[who.agent, who.actor] = Author(run, who.agent, emit, actor=who.actor, imported=True)
            return authors[who.agent, who.actor]

        for number, reason in enumerate(conversation.gaps):
            threads[None].add_evidence(
                author(Speaker("system", "tool", "system")).gap(reason, name=f"gap{number}").name
            )
        for number, (turn, who) in enumerate(zip(self._turns, self._speakers, strict=True)):
            when = turn.time or when
            try:
                self._draft(number, author(who), threads, clean)
            except InputError as error:
                raise error_at(f"message {turn.name.removeprefix('m')}", error) from None
        # In the seal, since no agent said these fields or saw them: labels and ground truth are no evidence.
        emit(draft_seal(run, clean(conversation.others or None)))
        return drafts

    def _draft(
        self, number: int, author: Author[Handle], threads: dict[str | None, _Thread], clean: Callable[[Any], Any]
    ) -> None:
        turn, who = self._turns[number], self._speakers[number]
        name, message, content = turn.name, turn.message, clean(turn.content)
        thread = threads.get(turn.thread) or threads.setdefault(turn.thread, self._started(number, threads[None]))
        if message.missing or message.content is NOT_SENT:
            reason = message.missing or "The file does not have the content of this message."
            thread.add_evidence(author.gap(reason, name=f"{name}/gap").name)
        common: dict[str, Any] = {"name": name, "metadata": clean(turn.metadata), "inferred": True}
        if who.role == "assistant":
            if number == self.outcome:
                author.decide(
                    content, evidence=thread.evidence, derived_from=thread.recent, outcome=True, shown=True, **common
                )
            else:
                author.propose(content, derived_from=thread.recent, **common)
            thread.latest_step, thread.recent, thread.front = [name], [name], [name]
            return
        causes: list[str] = []
        if who.role == "tool":
            causes = thread.latest_step if who.caller is None else [self._turns[who.caller].name]
            if turn.thread is None:
                causes = [*causes, *(last for each in self._started_by.get(who.caller, ()) for last in each.front)]
        elif who.actor != "human" and (thread.latest_step or turn.thread is not None):
            causes, thread.front = thread.front, []  # code wrote it, and may have used anything so far
        author.evidence(content, derived_from=causes or None, **common)
        thread.add_evidence(name)

    def _started(self, first: int, main: _Thread) -> _Thread:
        """Begin a sub-agent's thread from the call that has its id or its prompt, or else from all the latest calls."""
        turn, callers = self._turns[first], list[int]()
        for number in reversed(range(first)):
            earlier = self._turns[number]
            if earlier.thread is None and _starts(earlier, turn):
                callers = [number]
                break
            if earlier.thread is None and earlier.message.calls:
                callers.append(number)
            elif earlier.thread is None and self._speakers[number].role == "user":
                break
        causes = [self._turns[number].name for number in callers] or list(main.front)
        thread = _Thread(recent=list(causes), front=causes)
        for number in callers:
            self._started_by.setdefault(number, []).append(thread)
        return thread


def _starts(caller: ChatTurn, first: ChatTurn) -> bool:
    calls = caller.message.calls
    return any(call.id == first.thread or first.message.content in texts_in(call.arguments) for call in calls)
