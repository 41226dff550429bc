"""The grounded semantics of Dung (1995), in one pass over the attacks."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from itertools import chain
from typing import Any, Literal

from ledger.lineage.argument.contradictions import NOTHING, Conflicts

Label = Literal["accepted", "defeated", "undecided"]

_ATTACKERS_NAMED = 3


def label_nodes(count: int, attacks: Iterable[tuple[int, int]]) -> list[Label]:
    """Accept what has no attacker left and defeat what that attacks, until nothing changes."""
    victims: dict[int, list[int]] = {}
    undefeated = [0] * count  # the number of such attackers of each node
    for attacker, victim in attacks:
        victims.setdefault(attacker, []).append(victim)
        undefeated[victim] += 1
    labels: list[Label] = ["undecided" if each else "accepted" for each in undefeated]
    waiting = [node for node in victims if not undefeated[node]]
    while waiting:
        for victim in victims.get(waiting.pop(), ()):
            if labels[victim] == "undecided":
                labels[victim] = "defeated"
                for freed in victims.get(victim, ()):
                    undefeated[freed] -= 1
                    if not undefeated[freed]:
                        labels[freed] = "accepted"
                        waiting.append(freed)
    return labels


class Grounded:
    """`accepted`, `defeated` and `undecided` list the names of the run's messages. `reasons` says why, by name."""

    def __init__(self, conflicts: Conflicts) -> None:
        self._graph = graph = conflicts.graph
        self._attacks = [pair for pair in chain(conflicts.pairs, conflicts.answered_rebuttals()) if pair[1] != NOTHING]
        self.by_node = label_nodes(len(graph.entries), self._attacks)
        names: dict[Label, list[str]] = {"accepted": [], "defeated": [], "undecided": []}
        for node in graph.messages:
            names[self.by_node[node]].append(graph.entries[node].record.name)
        self.accepted, self.defeated, self.undecided = names.values()

    @cached_property
    def labels(self) -> dict[str, Label]:
        return {self._graph.name(node): self.by_node[node] for node in self._graph.messages}

    @cached_property
    def reasons(self) -> dict[str, str]:
        return {self._graph.name(node): self.reason(node) for node in self._graph.messages}

    @property
    def attacked(self) -> list[str]:
        """The names of the messages whose label is not a matter of course."""
        return [self._graph.name(node) for node in self._graph.messages if node in self._attackers]

    @cached_property
    def _attackers(self) -> dict[int, list[int]]:
        attackers: dict[int, list[int]] = {}
        for attacker, victim in sorted(set(self._attacks)):
            attackers.setdefault(victim, []).append(attacker)
        return attackers

    def reason(self, node: int) -> str:
        label, attackers = self.by_node[node], self._attackers.get(node)
        if not attackers:
            return "nothing attacks it"
        if label == "accepted":
            return f"reinstated, since every attacker is defeated: {self._some(attackers)}"
        if label == "defeated":
            winners = [each for each in attackers if self.by_node[each] == "accepted"]
            return f"attacked by what is accepted: {self._some(winners)}"
        if node in attackers:
            return "it attacks itself, and nothing accepted attacks it"
        still_open = [each for each in attackers if self.by_node[each] == "undecided"]
        return f"attacked by what is itself undecided: {self._some(still_open)}"

    def _some(self, nodes: list[int]) -> str:
        more = len(nodes) - _ATTACKERS_NAMED
        return ", ".join(map(self._graph.name, nodes[:_ATTACKERS_NAMED])) + (f" and {more:,} more" if more > 0 else "")

    def as_json(self) -> dict[str, Any]:
        return {
            "accepted": self.accepted,
            "defeated": self.defeated,
            "undecided": self.undecided,
            "reasons": self.reasons,
        }
