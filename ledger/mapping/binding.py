"""Finds the record of each message in a model's context, and records the new ones as those of whoever gave them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from ledger.mapping.contexts import Contexts
from ledger.mapping.drafter import Drafter, given
from ledger.mapping.messages import Message, key_of, texts_in
from ledger.mapping.redact import Cleaner, fit_name
from ledger.mapping.state import Call, Made
from ledger.records.kinds.base import Actor

HISTORY = "history"  # the agent of the earlier turns and examples that the application hands to a run

_ACTORS: dict[str | None, Actor] = {"user": "human", "system": "tool", HISTORY: "tool"}


def quoted(content: Any, candidates: Sequence[tuple[str, str]]) -> list[str]:
    """Return the names of the candidates whose whole text is in `content`."""
    if not candidates:
        return []
    text = "\0".join(texts_in(content))
    return [name for name, quote in candidates if quote and quote in text]


class Binder:
    """It serves one run, and not its continuation."""

    def __init__(self, drafter: Drafter, clean: Cleaner) -> None:
        self._drafter = drafter
        self._recall = drafter.recall
        self._clean = clean
        self._contexts = Contexts(drafter.group)
        self._as_shown: dict[Hashable, Hashable] = {}  # a message's key before cleaning, where that changed it

    def bind(
        self, agent: str | None, name: str, context: Sequence[Message], prompted_by: Call | None
    ) -> tuple[list[str], bool]:
        """Record the messages that are new. Return what stands for the context, and whether any of it is a guess."""
        recall = self._recall
        known, repeats = recall.known, recall.repeats
        members: dict[str, None] = {}
        instructions: dict[str, None] = {}  # often written anew for each call, so they stay out of the sets
        unplaced: Counter[Hashable] = Counter()
        history = None
        for number, message in enumerate(context):
            key = key_of(message.role, message.body if message.calls else message.content, message.call_id)
            if (stored := known.get(key)) is None:
                if (key := self._as_shown.get(key, key)) not in known:
                    if history is None and message.role in ("assistant", "tool"):
                        history = self._history_length(context)
                    key = self._add(message, key, f"{name}/{number}", agent, prompted_by, number < (history or 0))
                stored = known[key]
            if repeats and key in repeats:
                stored = recall.by_id.get(message.id or "")
                if stored is None or stored not in repeats[key]:
                    unplaced[key] += 1
                    continue
            (instructions if message.role == "system" else members)[stored] = None
        for key, count in unplaced.items():  # the same words from several calls: take the latest
            members.update(dict.fromkeys(repeats[key][-count:]))
        for cited in (members, instructions) if recall.embedded else ():
            cited.update({found: None for holder in list(cited) for found in recall.embedded.get(holder, ())})
        guessed = any(count < len(repeats[key]) for key, count in unplaced.items())
        return [*instructions, *self._contexts.cite(agent, f"{name}/context", members.keys())], guessed

    def written(self, agent: str | None, name: str, message: Message, causes: list[Made | None]) -> None:
        """Record an assistant's message that an agent's own code made, unless it is known."""
        content = self._clean(message.body)
        key = key_of(message.role, content)
        if key not in self._recall.known and key not in self._recall.spoken:
            self._record(message, content, name, agent, message.role, causes)

    def _history_length(self, context: Sequence[Message]) -> int:
        """History ends at the last request, or at the first recorded answer.

        What an assistant said after either was said during the run, so that a call has gone unrecorded.
        """
        length = 0
        for number, message in enumerate(context):
            if message.role == "user":
                length = number
            elif message.role == "assistant":
                key = key_of(message.role, message.body)
                spoken = self._recall.spoken.get(self._as_shown.get(key, key))
                if spoken and spoken.is_answer:
                    break
        return length

    def _add(
        self, message: Message, as_shown: Hashable, name: str, reader: str | None, prompter: Call | None, is_past: bool
    ) -> Hashable:
        """Record a message unless its cleaned form is known, and return the key of that form."""
        recall, role = self._recall, message.role
        content = self._clean(message.body)
        key = key_of(role, content, message.call_id)
        if key != as_shown:
            self._as_shown[as_shown] = key
        if key in recall.known:
            return key
        agent: str | None = role
        source, cause, guessed = role, None, False
        if role == "tool":
            call, result = recall.calls.get(message.call_id or ""), recall.results.get(message.call_id or "")
            agent, source = (call.agent, call.tool) if call else (HISTORY if is_past else reader, role)
            cause = result[0] if result else call.decision if call else None
        elif role == "assistant":
            if spoken := recall.spoken.get(key):  # in a sealed run that this one continues
                agent, cause, guessed = spoken.agent, spoken.record, spoken.is_repeat
            else:
                agent = HISTORY if is_past else None
        elif role == "user" and prompter is not None:
            agent, cause = prompter.agent, prompter.decision
        self._record(message, content, name, agent, source, [cause], guessed)
        return key

    def _record(
        self,
        message: Message,
        content: Any,
        name: str,
        agent: str | None,
        source: str,
        causes: list[Made | None],
        guessed: bool = False,
    ) -> None:
        recall, role, repeated = self._recall, message.role, []
        if role != "tool":
            original = recall.by_id.get(message.id or "")
            repeated = [original] if original else quoted(content, recall.answers)
        cited = [*self._drafter.refs(causes), *repeated, *quoted(content, recall.documents)]
        facts = given(mapped="message", role=role, call_id=message.call_id)
        agent, actor = agent and fit_name(agent), _ACTORS.get(agent, "model")
        self._drafter.evidence(agent, name, content, source, facts, cited, guessed or bool(repeated), actor)
