"""Agents' turns, and the lineage edges that run through them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ledger.errors import InputError, VerificationError
from ledger.lineage.argument.graph import Discourse, Graph
from ledger.lineage.argument.turn_text import SALT_BYTES, commit_to
from ledger.lineage.recorded import Recorded
from ledger.records.kinds.argument import Turn
from ledger.records.view import Entry


class SwarmSpan:
    """One agent handling one triggering message. `skill` and `error` are in the body, and None if that is absent."""

    def __init__(self, graph: Graph, entry: Entry, produced: list[int]) -> None:
        turn = entry.record
        assert isinstance(turn, Turn)
        self.record = Recorded(graph.view, entry)
        self.name, self.agent, self.status = turn.name, turn.agent, turn.status
        self.duration_ms = turn.duration / 1000
        self.trigger = next((link.name for link in turn.links if link.relation == "trigger"), None)
        self.produced = [graph.name(node) for node in produced]
        self.discourse: list[Discourse] = [each for node in produced if (each := graph.discourse[node])]
        self.prompt_commitment = turn.prompt_commitment.hex() if turn.prompt_commitment else None
        self.output_commitment = turn.output_commitment.hex() if turn.output_commitment else None

    @property
    def skill(self) -> Any:
        return self.record.details.get("skill")

    @property
    def error(self) -> Any:
        return self.record.details.get("error")

    def matches_prompt(self, prompt: Any) -> bool:
        """Tell whether this is, to the last letter, the prompt that the turn committed to."""
        return self._matches("prompt", self.prompt_commitment, prompt)

    def matches_output(self, output: Any) -> bool:
        return self._matches("output", self.output_commitment, output)

    def _matches(self, what: str, committed: str | None, value: Any) -> bool:
        if committed is None:
            return False
        if self.record.body != "present":
            raise InputError(
                f"the {what} cannot be checked: its salt is in the turn's body, which is {self.record.body}"
            )
        try:
            salt = bytes.fromhex(self.record.details[f"{what}_salt"])
        except (KeyError, TypeError, ValueError):
            salt = b""
        if len(salt) != SALT_BYTES:  # a longer one could swallow the start of the text
            raise VerificationError(f"{self.record.entry} has no valid salt for its {what}")
        return commit_to(value, salt, what).hex() == committed

    def __repr__(self) -> str:
        return f"<{self.status} turn {self.name!r} by {self.agent!r}>"

    def as_json(self) -> dict[str, Any]:
        fields = "name agent skill trigger produced duration_ms prompt_commitment output_commitment status error"
        return {
            **{field: getattr(self, field) for field in fields.split()},
            "discourse": [each._asdict() for each in self.discourse],
        }


class LineageEdge(NamedTuple):
    """From a message to one that it triggered or that responds to it. `agent` and `span` made the later one."""

    from_message: str
    to_message: str
    agent: str | None
    span: str | None
    relationship: str | None


def spans_of(graph: Graph) -> list[SwarmSpan]:
    produced = {
        turn.hash: {graph.node_of[each] for each in graph.view.expand(turn.record, "produced")} for turn in graph.turns
    }
    for node in graph.messages:
        for link in graph.entries[node].record.links:
            if link.relation == "turn":
                produced[link.id].add(node)
    return [SwarmSpan(graph, turn, sorted(produced[turn.hash])) for turn in graph.turns]


def edges_of(graph: Graph, spans: list[SwarmSpan]) -> Iterator[LineageEdge]:
    span_of = {name: span.name for span in reversed(spans) for name in span.produced}
    for node in graph.messages:
        record, discourse = graph.entries[node].record, graph.discourse[node]
        stances: dict[int, str | None] = dict.fromkeys(graph.linked(node, "trigger"))
        stances.update(dict.fromkeys(graph.targets(node), discourse.relationship if discourse else None))
        for parent, stance in stances.items():
            yield LineageEdge(graph.name(parent), record.name, record.agent, span_of.get(record.name), stance)
