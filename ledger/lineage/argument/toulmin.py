"""Toulmin's six elements, read from the discourse that agents declared, and the digest and zoom made of them."""

from __future__ import annotations

from typing import Any

from ledger.lineage.argument.graph import Discourse, Graph, thesis_of
from ledger.lineage.argument.grounded import Grounded, Label
from ledger.lineage.caveats import Listing, Result
from ledger.lineage.recorded import Recorded

ROLES = {
    "claim": "Claim",
    "data": "Data",
    "warrant": "Warrant (probed)",
    "backing": "Backing/Resolution",
    "qualifier": "Qualifier",
    "rebuttal": "Rebuttal",
}

_LINE_LETTERS = 200


def element_of(discourse: Discourse, follows_discourse: bool) -> str:
    act, relationship = discourse
    if not follows_discourse and (act == "assert" or (act is None and relationship == "none")):
        return "claim"
    if relationship == "contradicts":
        return "rebuttal"
    if act in ("question", "challenge"):
        return "warrant"
    if discourse.is_synthesis:
        return "backing"
    return "data" if relationship == "supports" else "qualifier"


def gist(record: Recorded) -> str:
    """Return the thesis, or else the start of the text, on one line."""
    if record.body != "present":
        return f"<{record.body or 'no text'}>"
    words = " ".join((thesis_of(record) or str(record.content))[: 4 * _LINE_LETTERS].split())
    return f'"{words}"' if len(words) <= _LINE_LETTERS else f'"{words[:_LINE_LETTERS]}..."'


class Move:
    """A message that carries discourse. `act` and `relationship` are the meanings; `message` has the words as given."""

    __slots__ = ("_graph", "_grounded", "_linked_to", "_node", "act", "element", "message", "relationship")

    def __init__(
        self, graph: Graph, grounded: Grounded, node: int, discourse: Discourse, linked_to: int | None = None
    ) -> None:
        """With `linked_to`, the discourse is not the message's own but that of a link from it to that node."""
        self.message = graph.recorded(node)
        self.act, self.relationship = discourse
        self.element = element_of(discourse, graph.follows_discourse[node])
        self._graph, self._grounded, self._node = graph, grounded, node
        self._linked_to = linked_to

    @property
    def run(self) -> str:
        return self.message.run

    @property
    def name(self) -> str:
        return self.message.name

    @property
    def id(self) -> str:
        return self.message.id

    @property
    def agent(self) -> str | None:
        return self.message.agent

    @property
    def thesis(self) -> str | None:
        return thesis_of(self.message)

    @property
    def toulmin_role(self) -> str:
        return ROLES[self.element]

    @property
    def label(self) -> Label:
        return self._grounded.by_node[self._node]

    @property
    def reason(self) -> str:
        return self._grounded.reason(self._node)

    @property
    def targets(self) -> list[str]:
        """The names of the messages that its relationship is to."""
        if self._linked_to is not None:
            return [self._graph.name(self._linked_to)]
        return [] if self.relationship == "none" else list(map(self._graph.name, self._graph.targets(self._node)))

    def __str__(self) -> str:
        return (
            f"{self._graph.name(self._node)} [{self.agent or 'unknown'}] —{self.relationship}→ "
            f"{gist(self.message)} ({self.toulmin_role}, {self.label})"
        )

    def __repr__(self) -> str:
        return f"<{self.toulmin_role} {self.name!r} by {self.agent!r}>"

    def as_json(self) -> dict[str, Any]:
        message = self.message
        return {
            "name": message.name,
            "id": message.id,
            "run": message.run,
            "agent": message.agent,
            "act": self.act,
            "relationship": self.relationship,
            "as_given": {word: getattr(message.entry.record, word) for word in Discourse._fields},
            "targets": self.targets,
            "thesis": self.thesis,
            "body": message.body,
            "toulmin_role": self.toulmin_role,
            "label": self.label,
        }


class Zoom(Result):
    """The argument that leads to `focus` and the direct answers to it, sorted into the six elements.

    `lineage` runs from the seed message to `focus`. `evidence` is what else its messages derive from.
    """

    focus: Recorded
    lineage: list[Recorded]
    evidence: list[Recorded]
    claim: list[Move]
    data: list[Move]
    warrant: list[Move]
    backing: list[Move]
    qualifier: list[Move]
    rebuttal: list[Move]

    @classmethod
    def of(cls, focus: Recorded, lineage: list[Recorded], evidence: list[Recorded], moves: Listing[Move]) -> Zoom:
        elements: dict[str, list[Move]] = {element: [] for element in ROLES}
        for move in moves:
            elements[move.element].append(move)
        return cls(focus, lineage, evidence, **elements).warning_of(moves.warnings)

    def as_json(self) -> dict[str, Any]:
        return {
            "focus": self.focus.brief(),
            **{element: [move.as_json() for move in getattr(self, element)] for element in ROLES},
            "lineage": [record.brief() for record in self.lineage],
            "evidence": [record.brief() for record in self.evidence],
        }
