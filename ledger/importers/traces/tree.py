"""The spans of one trace as a tree: whose work each is, what it could have seen, and in which order they happened.

All of it follows from the spans' parents and times, and none from the order or the batches in which they came.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from enum import IntEnum

from ledger.importers.traces.operation import Operation, has_content
from ledger.mapping.mapper import APPLICATION, Branch, Invocation
from ledger.mapping.redact import fit_name


class Holds(IntEnum):
    """The most that a span and those beneath it recorded. Layers of instrumentation report one call several times."""

    NOTHING = 0
    NODE = 1  # a graph's
    AGENT = 2  # an agent's decisions
    BLIND_CALL = 3  # a model call that came without its context
    CALL = 4


HOLDS_NAMES = {holds: holds.name.lower() for holds in Holds}  # as records have them


class Work:
    """A branch of the mapping that knows when each of its parts ended, so that one can be forked after the fact."""

    def __init__(self, branch: Branch) -> None:
        self.branch = branch
        self._ends: list[int] = []
        self._steps: dict[str, int] = {}

    def fork(self, start: int, step: str | None) -> Work:
        saw = bisect_right(self._ends, start)
        return Work(Branch(self.branch.invocation, self.branch, self._steps.setdefault(step, saw) if step else saw))

    def ended(self, time: int) -> None:
        """Note that all which was added since the last call ended at `time`."""
        ends = self._ends
        ends += [max(time, ends[-1]) if ends else time] * (len(self.branch.done) - len(ends))


class Node:
    def __init__(self, operation: Operation) -> None:
        self.operation = operation
        self.name = operation.id  # of its record
        self.run = ""
        self.parent: Node | None = None
        self.outer: Node | None = None  # the nearest ancestor of a known convention
        self.scope: Node | None = None  # the agent's span that it is in, or is
        self.named: str | None = None  # the agent that it or an ancestor names
        self.children: dict[str, Holds] = {}  # those that were planned, by id
        self.holds = Holds.NOTHING
        self.decides = False
        self.is_planned = False
        self.is_kept = True
        self.at = operation.end
        self.work: Work | None = None

    @property
    def agent(self) -> str:
        """A service stands for its agents where the spans do not name them."""
        operation = self.operation
        named = self.named if operation.may_name is None or self.named in operation.may_name else operation.agent
        name = named or operation.service or operation.model
        return fit_name(name) if name else APPLICATION

    def outers(self) -> Iterator[Node]:
        outer = self.outer
        while outer is not None:
            yield outer
            outer = outer.outer

    def ancestors(self) -> Iterator[Node]:
        parent = self.parent
        while parent is not None and parent.run == self.run:
            yield parent
            parent = parent.parent

    def enclosing_calls(self) -> Iterator[Node]:
        for outer in self.outers():
            if outer.operation.role != "model":
                return
            yield outer


class Tree:
    """`run` is for the spans that name none, and for all if `is_forced`. `resumes` says that a part is recorded."""

    def __init__(self, trace: str, run: str, *, is_forced: bool = False, resumes: bool = False) -> None:
        self.trace = trace
        self.nodes: dict[str, Node] = {}
        self.run = run
        self.is_forced = is_forced
        self.resumes = resumes
        self._tops: dict[str, Work] = {}  # by run

    def know(self, operation: Operation) -> Node:
        """Add a span that may be an ancestor, or take its newer state if it has not been planned."""
        node = self.nodes.get(operation.id) or self.nodes.setdefault(operation.id, Node(operation))
        if not node.is_planned:
            node.operation, node.at = operation, operation.end
        return node

    def plan(self, operations: Iterable[Operation]) -> list[Node]:
        """Return the nodes of spans that have ended, in causal order. Their ids must be new to the tree's plans."""
        planned = sorted(map(self.know, operations), key=lambda node: (node.operation.start, node.at, node.name))
        linked: dict[Node, list[Node]] = {}  # with their children
        for node in planned:
            self._link(node, linked)
        order = list(filter(set(planned).__contains__, _children_first(linked)))
        for node in order:
            node.is_planned = True
            _judge(node)
            if node.parent is not None:
                node.parent.children[node.operation.id] = node.holds
        for node in order:
            if node.operation.role in ("tool", "agent"):  # ADK runs these inside the span of the call that asked
                for call in node.enclosing_calls():
                    if call.decides:
                        call.at = min(call.at, node.operation.start - 1)
        return sorted(order, key=lambda node: node.at)

    def work_of(self, node: Node) -> Work:
        for each in reversed([node, *_without_work(node.ancestors())]) if node.work is None else ():
            each.work = self.work_around(each).fork(each.operation.start, each.operation.step)
        assert node.work is not None
        return node.work

    def work_around(self, node: Node) -> Work:
        """Each run of a trace is an invocation of its own, so that it holds no text of another."""
        if (parent := node.parent) is not None and parent.run == node.run and parent.work is not None:
            return parent.work
        if node.run not in self._tops:
            self._tops[node.run] = Work(Branch(Invocation(self.trace, resumes=self.resumes)))
        return self._tops[node.run]

    def _link(self, node: Node, linked: dict[Node, list[Node]]) -> None:
        """Link a node and its ancestors. A span that is its own ancestor is taken as a root."""
        path: dict[Node, None] = {}
        above: Node | None = node
        while above is not None and above not in linked and above not in path:
            path[above] = None
            above = self.nodes.get(above.operation.parent or "")
        above = above if above in linked else None
        for each in reversed(path):
            operation, linked[each] = each.operation, []
            each.parent, each.named, each.scope = above, None, None
            if above is not None:
                each.named, each.scope = above.named, above.scope
                linked[above].append(each)
                each.outer = above.outer if above.operation.role == "other" else above
            if each.work is None:  # or else it has records already
                each.run = (not self.is_forced and operation.run) or (above.run if above else self.run)
            each.named = operation.agent or each.named
            if operation.role == "agent" and operation.agent:
                each.scope = each
            above = each


def _without_work(nodes: Iterator[Node]) -> Iterator[Node]:
    for node in nodes:
        if node.work is not None:
            return
        yield node


def _children_first(linked: dict[Node, list[Node]]) -> list[Node]:
    order, waiting = [], [node for node in linked if node.parent is None]
    while waiting:
        order.append(node := waiting.pop())
        waiting += linked[node]
    return order[::-1]


def _judge(node: Node) -> None:
    """Of the spans around one call, the innermost that has its context becomes the decision."""
    operation, beneath = node.operation, max(node.children.values(), default=Holds.NOTHING)
    node.holds = beneath
    if operation.role == "model":
        own = Holds.CALL if operation.has_context else Holds.BLIND_CALL
        is_poorer = own < Holds.CALL and any(call.operation.has_context for call in node.enclosing_calls())
        node.decides = beneath < own and not is_poorer and operation.repeats is None
        if node.decides or (operation.repeats and not is_poorer and not any(node.enclosing_calls())):
            node.holds = max(own, beneath)
    elif operation.role == "agent":
        node.decides = not beneath and has_content(operation.output) and operation.error is None
        node.holds = Holds.AGENT if (beneath or node.decides) and not operation.delegated else Holds.NOTHING
    elif operation.role == "node":
        node.holds = max(beneath, Holds.NODE)
    elif operation.role == "tool":
        node.holds = Holds.NOTHING
