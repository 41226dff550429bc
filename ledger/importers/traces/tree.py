"""Works out what each span of a trace stands for, and in which order they happened."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum

from ledger.importers.traces.conventions import read
from ledger.importers.traces.span import Span
from ledger.mapping.messages import NOT_SENT


class Holds(IntEnum):
    """The most that a span and those beneath it recorded. Layers of instrumentation report one call several times."""

    NOTHING = 0
    AGENT = 1  # an agent's decisions
    BLIND_CALL = 2  # a model call that came without its context
    CALL = 3


Children = dict[str, dict[str, Holds]]  # by the parent's id, and then the child's


class Node:
    __slots__ = ("agent", "at", "decides", "depth", "holds", "outer", "parent", "reading", "span")

    def __init__(self, span: Span) -> None:
        self.span = span
        self.reading = read(span)
        self.parent: Node | None = None
        self.outer: Node | None = None  # the nearest ancestor of a known convention
        self.agent: Node | None = None  # the agent's span that it is in, or is
        self.depth = -1
        self.holds = Holds.NOTHING
        self.decides = False
        self.at = span.end

    def enclosing_calls(self) -> Iterator[Node]:
        outer = self.outer
        while outer is not None and outer.reading.role == "model":
            yield outer
            outer = outer.outer


def plan(spans: Iterable[Span], known: Mapping[str, Span], children: Children) -> list[Node]:
    """Return `spans` in causal order, and add them to `children`. `known` has their ancestors, as far as they came."""
    nodes = {span.id: Node(span) for span in spans}
    planned = list(nodes.values())
    for node in planned:
        _attach(node, nodes, known)
    for node in sorted(planned, key=lambda node: -node.depth):
        _judge(node, max(children.get(node.span.id, {}).values(), default=Holds.NOTHING))
        if node.span.parent is not None:
            children.setdefault(node.span.parent, {})[node.span.id] = node.holds
    for node in planned:
        if node.reading.role in ("tool", "agent"):  # ADK runs these inside the span of the call that asked for them
            for call in node.enclosing_calls():
                if call.decides:
                    call.at = min(call.at, node.span.start - 1)
    return sorted(planned, key=lambda node: (node.at, -node.depth, node.span.start, node.span.id))


def _attach(node: Node, nodes: dict[str, Node], known: Mapping[str, Span]) -> None:
    """Link a node and its ancestors. A span that is its own ancestor is taken as a root."""
    path: dict[str, Node] = {}
    above: Node | None = node
    while above is not None and above.depth < 0 and above.span.id not in path:
        path[above.span.id] = above
        parent = above.span.parent or ""
        if parent not in nodes and parent in known:
            nodes[parent] = Node(known[parent])
        above = nodes.get(parent)
    for each in reversed(path.values()):
        each.depth = 0
        if above is not None and above is not each and above.depth >= 0:
            each.parent, each.depth, each.agent = above, above.depth + 1, above.agent
            each.outer = above.outer if above.reading.role == "other" else above
        if each.reading.role == "agent" and each.reading.agent:
            each.agent = each
        above = each


def _judge(node: Node, beneath: Holds) -> None:
    """Of the spans that report one call, the innermost that has its context becomes the decision."""
    reading = node.reading
    if reading.role == "model":
        if reading.has_context:
            own, node.decides = Holds.CALL, beneath < Holds.CALL
        else:
            fuller = any(call.reading.has_context for call in node.enclosing_calls())
            own, node.decides = Holds.BLIND_CALL, beneath < Holds.BLIND_CALL and not fuller
        node.holds = own if node.decides else beneath
    elif reading.role == "agent":
        answered = any(message.content is not NOT_SENT for message in reading.output)
        node.decides = not beneath and answered and node.span.error is None
        node.holds = Holds.AGENT if (beneath or node.decides) and not reading.delegated else Holds.NOTHING
    elif reading.role != "tool":
        node.holds = beneath
