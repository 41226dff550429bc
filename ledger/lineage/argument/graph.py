"""A run's messages as a graph of small integers. It is built from leaves alone, so it needs no bodies."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from ledger.lineage.recorded import Recorded
from ledger.lineage.source import require_links
from ledger.records.graph import downstream, upstream
from ledger.records.kinds.argument import ACTS, RELATIONSHIPS, Message, MessageLink, meaning
from ledger.records.view import Entry, LogView

_LINEAGE = frozenset({"trigger", "responding_to", "member", "subset"})
_NODES = frozenset({"message", "gap", "set"})


class Discourse(NamedTuple):
    """What a message's words mean."""

    act: str | None
    relationship: str

    @property
    def is_synthesis(self) -> bool:
        return self.act == "synthesise" or self.relationship == "synthesises"


class Related(NamedTuple):
    """What a `link` record says."""

    source: int
    target: int
    relationship: str
    entry: Entry


@lru_cache(maxsize=256)
def _discourse(act: str | None, relationship: str | None) -> Discourse | None:
    if act is None and relationship is None:
        return None
    act = act and meaning(act, ACTS, "act")
    relationship = meaning(relationship or "none", RELATIONSHIPS, "relationship")
    if act == "qualifies":  # an assertion that qualifies, unless it states another relationship
        return Discourse("assert", "qualifies" if relationship == "none" else relationship)
    return Discourse(act, relationship)


def thesis_of(message: Recorded) -> str | None:
    thesis = message.details.get("thesis")
    return None if thesis is None else str(thesis)


class Graph:
    """The nodes are the run's messages and all that they answer, in any run, numbered in log order.

    So a parent's number is below its child's. Gaps are nodes. Sets are too, which keeps a growing context linear.
    """

    def __init__(self, view: LogView, run: str, more: Iterable[Entry] = ()) -> None:
        require_links(view)
        view.require_run(run)
        self.view, self.run = view, run
        by_kind: dict[str, list[Entry]] = {"message": list(more), "link": [], "turn": []}
        for entry in view.run_entries(run):
            if entry.record.kind in by_kind:
                by_kind[entry.record.kind].append(entry)
        self.turns = by_kind["turn"]
        self.entries = [each for each in upstream(view, by_kind["message"], _LINEAGE) if each.record.kind in _NODES]
        self.node_of = node_of = {entry.hash: node for node, entry in enumerate(self.entries)}
        self.messages: list[int] = []  # those of the run itself
        self.sets: set[int] = set()
        self.parents: list[list[int]] = []
        self.discourse: list[Discourse | None] = []
        for node, entry in enumerate(self.entries):
            record = entry.record
            self.parents.append([node_of[to.id] for to in record.links if to.relation in _LINEAGE and to.id in node_of])
            if type(record) is Message:
                self.discourse.append(_discourse(record.act, record.relationship))
                if record.run == run:
                    self.messages.append(node)
            else:
                self.discourse.append(None)
                if record.kind == "set":
                    self.sets.add(node)
        self.links = list(map(self._related, by_kind["link"]))

    def _related(self, entry: Entry) -> Related:
        record = entry.record
        assert isinstance(record, MessageLink)
        ends = {link.relation: self.node_of[link.id] for link in record.links}
        return Related(ends["from"], ends["to"], meaning(record.relationship, RELATIONSHIPS, "relationship"), entry)

    def answering_runs(self) -> list[str]:
        """Return the other runs that have a message which answers one of this run's."""
        return self._runs_downstream("message")

    def may_hide_answers(self) -> bool:
        """A proof shows a set of another run that holds one of these messages, but not what answers that set."""
        return self.view.vouched is not None and bool(self._runs_downstream("set"))

    def _runs_downstream(self, kind: str) -> list[str]:
        reached = downstream(self.view, map(self.entries.__getitem__, self.messages), _LINEAGE)
        runs = (entry.record.run for entry in reached if entry.record.kind == kind)
        return [run for run in dict.fromkeys(runs) if run != self.run]

    def recorded(self, node: int) -> Recorded:
        return Recorded(self.view, self.entries[node])

    def name(self, node: int) -> str:
        """Name a node for display. Names are unique only in a run, so another run's come with that run's."""
        record = self.entries[node].record
        return record.name if record.run == self.run else f"{record.run}/{record.name}"

    def linked(self, node: int, relation: str) -> list[int]:
        """Return the messages and gaps that a message links to by `relation`, with sets expanded."""
        found = [self.node_of[link.id] for link in self.entries[node].record.links if link.relation == relation]
        if len(found) < 2 and self.sets.isdisjoint(found):
            return found
        return self.reach(found, self._members)

    @cached_property
    def _members(self) -> list[Sequence[int]]:
        return [parents if node in self.sets else () for node, parents in enumerate(self.parents)]

    def targets(self, node: int) -> list[int]:
        """Return what a message's relationship is to: all that it responds to, or else its trigger."""
        parents = self.parents[node]
        if len(parents) < 2 and self.sets.isdisjoint(parents):
            return parents
        return self.linked(node, "responding_to") or self.linked(node, "trigger")

    def answers(self, node: int) -> list[int]:
        """Return the messages that have `node` among their `targets`, without expanding any set."""
        holders, found = {node}, []  # the node, and the sets that it is in
        for later in range(node + 1, len(self.entries)):
            if holders.isdisjoint(self.parents[later]):
                continue
            if later in self.sets:
                holders.add(later)
                continue
            links = self.entries[later].record.links
            responds_to = [self.node_of[link.id] for link in links if link.relation == "responding_to"]
            if not responds_to or not holders.isdisjoint(responds_to):
                found.append(later)
        return found

    @cached_property
    def children(self) -> list[list[int]]:
        children: list[list[int]] = [[] for _ in self.entries]
        for node, parents in enumerate(self.parents):
            for parent in parents:
                children[parent].append(node)
        return children

    def reach(self, starts: Iterable[int], edges: Sequence[Sequence[int]]) -> list[int]:
        """Return `starts` and all that `edges` lead to from them, in causal order and without sets."""
        reached = set(starts)
        waiting = list(reached)
        while waiting:
            for node in edges[waiting.pop()]:
                if node not in reached:
                    reached.add(node)
                    waiting.append(node)
        return sorted(reached - self.sets)

    @cached_property
    def follows_discourse(self) -> list[bool]:
        """For each node, whether any ancestor carries discourse."""
        follows: list[bool] = []
        for parents in self.parents:
            follows.append(any(follows[parent] or self.discourse[parent] for parent in parents))
        return follows
