"""Where in a graph a callback comes from, and whose work it is."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ledger.mapping.mapper import RecordRef
from ledger.mapping.redact import fit_name

# The nodes inside a prebuilt agent, which are parts of it and no agents themselves.
INNER_NODE = re.compile(r"agent|model|tools|(pre|post)_model_hook|__\w+__|.+\.(before|after)_(model|agent)|\d+|")


def node_path(nodes: Sequence[str]) -> str:
    return "/".join(node for node in nodes if not INNER_NODE.fullmatch(node))


class Span:
    """A chain, node, tool, retriever or model call that is running."""

    def __init__(self, parent: Span | None, run: str, thread: str, metadata: Mapping[str, Any], default: str) -> None:
        self.parent = parent
        self.run = run
        self.thread = thread
        self.lane: str | None = parent.lane if parent else None  # its thread or invocation, if others share the run
        self.seen: list[object] = parent.seen if parent else []  # errors, which pass through every enclosing span
        self.tool: Span | None = parent and parent.tool  # the tool that it runs in, or is
        self.label: str = parent.label if parent else ""  # that tool's name
        self.call_id: str | None = parent.call_id if parent else None
        self.nodes = [part.partition(":")[0] for part in metadata.get("langgraph_checkpoint_ns", "").split("|")]
        named = metadata.get("ledger_agent") or metadata.get("lc_agent_name") or node_path(self.nodes)
        self.named = str(named or (self.nodes[-1] if self.nodes[-1] in ("agent", "model") else default))
        self.agent = self.named
        if self.tool and (not named or self.named == self.tool.named):  # an agent with no name of its own, as a tool
            self.agent = self.label
        self.is_node = False
        self.inputs: Any = None  # a node's
        self.last: RecordRef | None = None  # the latest record made inside it
        self.finish: Callable[..., RecordRef] | None = None

    @property
    def places(self) -> list[str]:
        paths = dict.fromkeys(node_path(self.nodes[: depth + 1]) for depth in range(len(self.nodes)))
        return [fit_name(path) for path in paths if path and path != self.agent]

    def first_sight(self, thing: object) -> bool:
        if any(thing is earlier for earlier in self.seen):
            return False
        self.seen.append(thing)
        return True
