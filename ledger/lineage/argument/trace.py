"""The questions about one run's debate."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from ledger.errors import InputError
from ledger.lineage.argument.contradictions import Conflicts, Contradiction
from ledger.lineage.argument.first_claim import FirstClaim, find_first_claim, with_text_followed
from ledger.lineage.argument.graph import Discourse, Graph
from ledger.lineage.argument.grounded import Grounded
from ledger.lineage.argument.spans import LineageEdge, SwarmSpan, edges_of, spans_of
from ledger.lineage.argument.stats import Stats, count
from ledger.lineage.argument.toulmin import Move, Zoom, gist
from ledger.lineage.caveats import Answer, Caveat, Code, Listing
from ledger.lineage.phrases import listed
from ledger.lineage.recorded import Recorded
from ledger.lineage.source import Source
from ledger.records.graph import upstream
from ledger.records.refs import Ref, resolve
from ledger.records.view import Entry, LogView


class SwarmTrace(Answer):
    """The debate of a run, as it was when this was made. A `record` is a name, an id or a handle.

    Where a question takes a record, a decision or a step stands for all the messages that it rests on.
    """

    def __init__(self, source: Source | LogView, run: str, _more: Iterable[Entry] = ()) -> None:
        self.run = run
        self._source = source if isinstance(source, Source) else Source(source)
        self._view = view = self._source.view
        self._graph = Graph(view, run, _more)
        self._seal = view.seal(run)
        self.sealed = self._seal is not None

    @cached_property
    def warnings(self) -> list[Caveat]:  # type: ignore[override]
        """What could change any answer about this debate."""
        graph, warnings = self._graph, self._source.warnings(self.run, Code.MISSING_RECORDS, Code.MISSING_DEPENDANTS)
        known = {run for each in warnings if each.code is Code.CONTINUED for run in each.runs}
        if others := [run for run in graph.answering_runs() if run not in known]:
            words = f"Messages of run {self.run!r} are answered in {listed(others)}, which is not counted here."
            warnings.append(Caveat(Code.ANSWERED_ELSEWHERE, words, others))
        if not self.has_discourse:
            words = "No message here carries discourse, so it is not known whether anyone objected."
            warnings.append(Caveat(Code.NO_DISCOURSE, words, [self.run]))
        if gaps := sum(entry.record.kind == "gap" for entry in graph.entries):
            warnings.append(Caveat(Code.GAPS, f"Messages that were answered, and not recorded: {gaps:,}."))
        return warnings

    @property
    def has_discourse(self) -> bool:
        """Whether any message or link declares a stance. If none does, the lack of an objection means nothing."""
        graph = self._graph
        return bool(graph.links) or any(graph.discourse[node] for node in graph.messages)

    @property
    def complete(self) -> bool:
        """Whether all of the run's records are here, and no other run is known to continue or to answer it."""
        beyond = (Code.MISSING_RECORDS, Code.CONTINUED, Code.ANSWERED_ELSEWHERE)
        return not any(each.code in beyond for each in self.warnings) and not self._graph.may_hide_answers()

    @cached_property
    def messages(self) -> list[Recorded]:
        """The run's messages, in log order."""
        return list(map(self._graph.recorded, self._graph.messages))

    @cached_property
    def spans(self) -> list[SwarmSpan]:
        """The turns that a tracer recorded, in log order."""
        return spans_of(self._graph)

    @cached_property
    def edges(self) -> list[LineageEdge]:
        """A link from each message's parents to it."""
        return list(edges_of(self._graph, self.spans))

    @cached_property
    def stats(self) -> Stats:
        """The debate in figures."""
        return count(self._conflicts)

    @cached_property
    def grounded(self) -> Grounded:
        """Which messages are accepted, defeated and undecided, and why."""
        return Grounded(self._conflicts)

    @cached_property
    def _conflicts(self) -> Conflicts:
        return Conflicts(self._graph)

    @cached_property
    def _seal_content(self) -> dict[str, Any]:
        body = self._view.body(self._seal) if self._seal else None
        return body.content if body and isinstance(body.content, dict) else {}

    @property
    def swarm_name(self) -> Any:
        """The swarm's name, from the seal's body, or None."""
        return self._seal_content.get("swarm_name")

    @property
    def convergence_reason(self) -> Any:
        """Why the swarm stopped, as its seal says."""
        return self._seal_content.get("convergence_reason")

    @property
    def agents(self) -> Any:
        """The agents that took part."""
        return self._seal_content.get("agents")

    def _ancestry(self, record: Ref) -> tuple[SwarmTrace, list[int]]:
        """Return a trace that holds the record's lineage, and the nodes of that lineage."""
        entry, graph = resolve(self._view, record, self.run), self._graph
        tips = [entry]
        if entry.record.kind != "message":
            tips = [each for each in upstream(self._view, tips) if each.record.kind == "message"]
        trace = self
        if any(tip.hash not in graph.node_of for tip in tips):  # a decision that rests on another run's debate
            runs = [tip.record.run for tip in tips]
            trace = SwarmTrace(self._source, self.run if self.run in runs else runs[-1], tips)
            graph = trace._graph
        return trace, graph.reach([graph.node_of[tip.hash] for tip in tips], graph.parents)

    def _warnings_with(self, trace: SwarmTrace) -> list[Caveat]:
        """A lineage may lie in another run's debate, whose labels have their own limits."""
        return self.warnings if trace is self else list(dict.fromkeys([*self.warnings, *trace.warnings]))

    def _moves(self, nodes: Iterable[int]) -> list[Move]:
        graph = self._graph
        return [Move(graph, self.grounded, node, each) for node in nodes if (each := graph.discourse[node])]

    def trace_lineage(self, record: Ref) -> Listing[Recorded]:
        """Return the message and all its ancestors in causal order, the seed first. A lost parent shows as a gap."""
        trace, nodes = self._ancestry(record)
        return Listing(map(trace._graph.recorded, nodes), lambda: self._warnings_with(trace))

    def get_argument_chain(self, record: Ref | None = None) -> Listing[Move]:
        """Return those of the lineage, or of the whole run, that carry discourse, each with its Toulmin role."""
        trace, nodes = (self, self._graph.messages) if record is None else self._ancestry(record)
        return Listing(trace._moves(nodes), lambda: self._warnings_with(trace))

    def impact_analysis(self, message: Ref) -> Listing[Recorded]:
        """Return the messages that descend from this one, in causal order."""
        entry, graph = resolve(self._view, message, self.run), self._graph
        if entry.record.kind != "message" or entry.hash not in graph.node_of:
            raise InputError(f"{entry} is not a message in the debate of run {self.run!r}")
        descendants = graph.reach(graph.children[graph.node_of[entry.hash]], graph.children)
        return Listing(map(graph.recorded, descendants), lambda: self.warnings)

    def find_contradictions(self) -> Listing[Contradiction]:
        """Return one for each message and each that it contradicts, with the synthesis that resolved it, if any."""
        return Listing(self._conflicts.described(), lambda: self.warnings)

    def unresolved_contradictions(self) -> Listing[Contradiction]:
        """Return those from which no synthesis descends."""
        return Listing((each for each in self.find_contradictions() if not each.resolved), lambda: self.warnings)

    def first_claim(self, words: str) -> FirstClaim:
        """Find who first claimed something. `words` are matched as they are, apart from letter case and spacing.

        If no message has them, the run's other texts are followed as by `trace`.
        """
        first = find_first_claim(self._graph, words)
        first = with_text_followed(first, self._source, self.run, words, self.has_discourse)
        unread = f"Texts that could change this answer but are withheld, pruned or erased: {first.unsearchable:,}"
        more = [Caveat(Code.UNREAD_TEXTS, unread)] if first.unsearchable else []
        return first.warning_of([*self.warnings, *more])

    def digest(self, record: Ref | None = None) -> Listing[str]:
        """Return one line for each message of the lineage, or of the whole run."""
        trace, nodes = (self, self._graph.messages) if record is None else self._ancestry(record)
        return Listing(map(trace._line, nodes), lambda: self._warnings_with(trace))

    def _line(self, node: int) -> str:
        if moves := self._moves([node]):
            return str(moves[0])
        record = self._graph.recorded(node)
        note = "not recorded" if record.kind == "gap" else f"no discourse, {self.grounded.by_node[node]}"
        return f"{self._graph.name(node)} [{record.agent or 'unknown'}] {gist(record)} ({note})"

    def zoom(self, record: Ref) -> Zoom:
        """Break any sub-claim down into Toulmin's six elements, and trace it to the seed and to its evidence."""
        entry = resolve(self._view, record, self.run)
        trace, nodes = self._ancestry(record)
        graph = trace._graph
        moves = Listing(trace._moves(nodes), lambda: self._warnings_with(trace))
        if entry.record.kind == "message":
            moves += trace._answers(graph.node_of[entry.hash])
        basis = upstream(self._view, [entry])
        evidence = [Recorded(self._view, each) for each in basis if each.record.kind == "evidence"]
        return Zoom.of(Recorded(self._view, entry), list(map(graph.recorded, nodes)), evidence, moves)

    def _answers(self, node: int) -> list[Move]:
        """Return the messages whose relationship is to this one, by their own discourse or by a link."""
        graph = self._graph
        moves = self._moves(graph.answers(node))
        stated = {(move.id, move.relationship) for move in moves}
        for source, target, relationship, _ in graph.links:
            stance = (graph.entries[source].id, relationship)
            if target == node and relationship != "none" and stance not in stated:
                stated.add(stance)
                moves.append(Move(graph, self.grounded, source, Discourse(None, relationship), linked_to=node))
        return moves

    def as_json(self, record: Ref | None = None) -> dict[str, Any]:
        """Return what `ledger argument --json` prints. With `record`, the chain is the one that leads to it."""
        contradictions, chain = self.find_contradictions(), self.get_argument_chain(record)
        return {
            "run": self.run,
            "sealed": self.sealed,
            "complete": self.complete,
            "swarm_name": self.swarm_name,
            "convergence_reason": self.convergence_reason,
            "agents": self.agents,
            "chain": [move.as_json() for move in chain],
            "contradictions": [each.as_json() for each in contradictions],
            "unresolved": list(dict.fromkeys(each.message.name for each in contradictions if not each.resolved)),
            "grounded": self.grounded.as_json(),
            "spans": [span.as_json() for span in self.spans],
            "stats": self.stats.as_json(),
            **chain.limits_json(),
        }

    def __repr__(self) -> str:
        return f"<trace of run {self.run!r}>"
