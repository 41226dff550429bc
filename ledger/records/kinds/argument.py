"""Messages, the links between them, and agents' turns."""

from typing import ClassVar, Literal

from ledger.errors import InputError
from ledger.records.kinds.base import Contribution, Count, Hash, Record, Relation, RuleView
from ledger.records.kinds.reasoning import CITATIONS

# Each word that swarms write, and what it means. The leaf keeps the word as it was given.
_QUALIFYING = dict.fromkeys(("refine", "extends", "narrows"), "qualifies")  # swarms write these in either place
ACTS = {
    **dict.fromkeys(("assert", "inform", "propose"), "assert"),
    **dict.fromkeys(("question", "query"), "question"),
    **dict.fromkeys(("challenge", "counter"), "challenge"),
    **dict.fromkeys(("synthesise", "synthesize"), "synthesise"),
    **_QUALIFYING,
}
RELATIONSHIPS = {
    "supports": "supports",
    "contradicts": "contradicts",
    "qualifies": "qualifies",
    **_QUALIFYING,
    **dict.fromkeys(("synthesises", "synthesizes"), "synthesises"),
    "none": "none",
}

_MESSAGES = frozenset({"message", "gap"})
_ONE_MESSAGE = Relation(frozenset({"message"}), same_run=True, least=1, most=1)


def meaning(word: str, words: dict[str, str], what: str) -> str:
    if not word.isascii() or word.lower() not in words:
        raise InputError(f"unknown {what} {word!r:.80}; use one of: {', '.join(words)}")
    return words[word.lower()]


class Message(Contribution, tag="message"):
    act: str | None = None
    relationship: str | None = None

    RELATIONS: ClassVar = {
        "trigger": Relation(_MESSAGES, most=1),
        "responding_to": Relation(_MESSAGES | {"set"}),
        "derived_from": CITATIONS,
        "turn": Relation(frozenset({"turn"}), same_run=True, most=1),  # if it was published after its turn ended
    }

    def check(self, view: RuleView) -> None:
        if self.act is not None:
            meaning(self.act, ACTS, "act")
        if self.relationship is not None:
            meaning(self.relationship, RELATIONSHIPS, "relationship")
        for link in self.links:
            if link.relation == "turn":
                turn = view.target(link).record
                assert isinstance(turn, Turn)
                turn.check_product(self)


class MessageLink(Contribution, tag="link"):
    """Relates two messages after the fact. It is no derivation."""

    relationship: str

    RELATIONS: ClassVar = {"from": _ONE_MESSAGE, "to": _ONE_MESSAGE}
    BODY = "optional"

    def check(self, view: RuleView) -> None:
        meaning(self.relationship, RELATIONSHIPS, "relationship")


class Turn(Contribution, tag="turn"):
    """One agent handling one triggering message."""

    status: Literal["completed", "failed"]
    duration: Count  # microseconds
    prompt_commitment: Hash | None = None  # see `turn_text`; the salts are in the body, so erasure blinds both
    output_commitment: Hash | None = None

    RELATIONS: ClassVar = {"trigger": Relation(_MESSAGES, most=1), "produced": Relation(frozenset({"message", "set"}))}

    def check(self, view: RuleView) -> None:
        for link in view.expand(self, "produced").values():
            self.check_product(view.target(link).record)

    def check_product(self, record: Record) -> None:
        if self.status == "failed":
            raise InputError(f"turn {self.name!r} failed, so it cannot have produced {record.name!r}")
        if type(record) is not Message or (record.run, record.agent) != (self.run, self.agent):
            raise InputError(
                f"a turn produces only its own agent's messages in its own run, and {record.name!r} is not one"
            )
