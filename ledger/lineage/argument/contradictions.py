"""Who contradicts whom, and which synthesis resolves it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any

from msgspec import Struct

from ledger.lineage.argument.graph import Graph, thesis_of
from ledger.lineage.recorded import Recorded
from ledger.records.view import Entry

NOTHING = -1  # the target of a message that contradicts and responds to none


class Contradiction(Struct, frozen=True):
    """One message's contradiction of another.

    `direct` says that `resolved_by` answers the message itself. `link` is the record that declared it, if any.
    """

    message: Recorded
    contradicts: Recorded | None
    resolved_by: Recorded | None
    direct: bool
    link: Recorded | None

    @property
    def resolved(self) -> bool:
        return self.resolved_by is not None

    @property
    def thesis(self) -> str | None:
        return thesis_of(self.message)

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.message.name,
            "agent": self.message.agent,
            "thesis": self.thesis,
            "contradicts": self.contradicts and self.contradicts.name,
            "contradicts_run": self.contradicts and self.contradicts.run,
            "link": self.link and self.link.name,
            "resolved_by": self.resolved_by and self.resolved_by.name,
            "direct": self.direct,
        }


class Conflicts:
    """A synthesis bears on a contradiction only if it is later than both messages. Only a link can make it earlier."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.pairs: dict[tuple[int, int], Entry | None] = {}  # (source, target), and the link that declared it
        self.syntheses: list[int] = []
        for node, discourse in enumerate(graph.discourse):
            if discourse is None:
                continue
            if discourse.relationship == "contradicts":
                for target in graph.targets(node) or (NOTHING,):
                    self.pairs[node, target] = None
            if discourse.is_synthesis:
                self.syntheses.append(node)
        for source, target, relationship, entry in graph.links:
            if relationship == "contradicts":
                self.pairs.pop((source, NOTHING), None)
                self.pairs.setdefault((source, target), entry)

    def answered_rebuttals(self) -> Iterator[tuple[int, int]]:
        """Yield each synthesis with each rebuttal that it answers directly."""
        if not self.syntheses:
            return
        pairs = self.pairs
        earliest_target: dict[int, int] = {}
        for (source, target), link in pairs.items():
            # A claim that is linked back against its own rebuttal is being defended, and stays the claim.
            is_defence = link is not None and pairs.get((target, source), link) is None
            if not is_defence and target <= earliest_target.get(source, target):
                earliest_target[source] = target
        for synthesis in self.syntheses:
            for answered in self.graph.targets(synthesis):
                if earliest_target.get(answered, synthesis) < synthesis:
                    yield synthesis, answered

    @cached_property
    def _answers(self) -> dict[int, list[int]]:
        answers: dict[int, list[int]] = {}
        for synthesis in self.syntheses:
            for answered in self.graph.targets(synthesis):
                answers.setdefault(answered, []).append(synthesis)
        return answers

    @cached_property
    def _descending(self) -> dict[int, tuple[int, int]]:
        """The first and the last synthesis that descend from each node that has any."""
        spans: dict[int, tuple[int, int]] = {}
        syntheses = set(self.syntheses)
        for node in reversed(range(len(self.graph.entries))):
            span = spans.get(node)
            if node in syntheses:
                span = (node, span[1] if span else node)
            if span:
                for parent in self.graph.parents[node]:
                    known = spans.get(parent)
                    spans[parent] = (min(span[0], known[0]), max(span[1], known[1])) if known else span
        return spans

    def resolution(self, source: int, target: int) -> tuple[int | None, bool]:
        """Return the synthesis that resolves a contradiction, and whether directly. A direct one is preferred."""
        if (answers := self._answers.get(source)) and answers[-1] > target:
            return answers[bisect_right(answers, target)], True
        first, last = self._descending.get(source, (NOTHING, NOTHING))
        return first if first > target else last if last > target else None, False

    def own_pairs(self) -> list[tuple[int, int]]:
        """Return the contradictions that the run's own messages make, in log order."""
        return sorted(pair for pair in self.pairs if self.graph.entries[pair[0]].record.run == self.graph.run)

    def described(self) -> Iterator[Contradiction]:
        """Yield the `own_pairs` in full."""
        graph, recorded = self.graph, cache(self.graph.recorded)
        for source, target in self.own_pairs():
            link, (synthesis, direct) = self.pairs[source, target], self.resolution(source, target)
            yield Contradiction(
                recorded(source),
                None if target == NOTHING else recorded(target),
                None if synthesis is None else recorded(synthesis),
                direct,
                None if link is None else Recorded(graph.view, link),
            )
