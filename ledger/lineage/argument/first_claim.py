"""Which agent first claimed this, and what triggered it?"""

from typing import Any, Literal

from ledger.errors import InputError
from ledger.lineage.argument.graph import Graph, thesis_of
from ledger.lineage.caveats import Result
from ledger.lineage.recorded import Recorded
from ledger.lineage.selection import folded, texts_in
from ledger.lineage.source import Source
from ledger.lineage.text.folding import Folded
from ledger.lineage.text.texts import is_said, is_stand_in


class FirstClaim(Result):
    """The first message that has some words. It is false if none has.

    `found` is "mentioned" if they occur, but in nobody's claim. It is "stated" if following the text led to a record
    that is no claim: `message` is then of any kind. `unsearchable` counts the texts that are absent and
    could change the answer.
    """

    found: Literal["claimed", "mentioned", "stated"] | None
    message: Recorded | None
    trigger: Recorded | None
    responding_to: list[Recorded]
    unsearchable: int

    @property
    def agent(self) -> str | None:
        return self.message.agent if self.message else None

    def __bool__(self) -> bool:
        return self.found is not None

    def as_json(self) -> dict[str, Any]:
        return {
            "found": self.found,
            "name": self.message and self.message.name,
            "run": self.message and self.message.run,
            "agent": self.agent,
            "thesis": self.message and thesis_of(self.message),
            "trigger": self.trigger and self.trigger.brief(),
            "responding_to": [record.brief() for record in self.responding_to],
            "unsearchable": self.unsearchable,
        }


def _folded(text: str) -> str:
    return " ".join(folded(text).split())


def _holds(value: Any, wanted: str) -> bool:
    return any(wanted in _folded(text) for text in texts_in(value))


def find_first_claim(graph: Graph, words: str) -> FirstClaim:
    """A message claims its thesis, or without one its content, if it carries discourse and is no question."""
    if not isinstance(words, str) or not (wanted := _folded(words)):
        raise InputError(f"give the words of the claim to look for, not {words!r:.80}")
    mention, absent, absent_claims = None, 0, 0
    for node, discourse in enumerate(graph.discourse):
        if graph.entries[node].record.kind != "message":
            continue
        message = graph.recorded(node)
        claims = discourse is not None and discourse.act != "question"
        if message.body != "present":
            absent += 1
            absent_claims += claims
        elif claims and _holds(thesis_of(message) or message.content, wanted):
            return _answer(graph, "claimed", node, absent_claims)
        elif mention is None and _holds([thesis_of(message), message.content], wanted):
            mention = node
    return FirstClaim(None, None, None, [], absent) if mention is None else _answer(graph, "mentioned", mention, absent)


def with_text_followed(first: FirstClaim, source: Source, run: str, words: str, has_discourse: bool) -> FirstClaim:
    """Follow the text of the run where no message has the words, or only some model calls were made messages.

    Where agents declare their claims, evidence is nobody's claim.
    """
    if not source.view.closed or (first.message and not is_stand_in(first.message.entry)) or not Folded(words).words():
        return first
    from ledger.lineage.text.trace import trace

    traced = trace(source, run, None, words)
    holders = [each.first for each in traced.values]
    if has_discourse:
        holders = [at.record for each in traced.values for at in each.occurrences if is_said(at.record.entry)]
    earliest = min(holders, key=lambda record: record.index, default=None)
    if first.message and (earliest is None or earliest.agent == first.agent):
        return first
    return FirstClaim("stated" if earliest else None, earliest, None, [], traced.unread)


def _answer(graph: Graph, found: Literal["claimed", "mentioned"], node: int, unsearchable: int) -> FirstClaim:
    trigger = next(map(graph.recorded, graph.linked(node, "trigger")), None)
    responding_to = list(map(graph.recorded, graph.linked(node, "responding_to")))
    return FirstClaim(found, graph.recorded(node), trigger, responding_to, unsearchable)
