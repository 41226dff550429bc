"""Where in a graph a callback comes from, and whose work it is."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any
from uuid import UUID

from ledger.integrations.langchain.state import Changes, Wordings
from ledger.mapping.discourse import declared_in
from ledger.mapping.mapper import Branch, Invocation, RecordRef
from ledger.mapping.redact import fit_name

# The nodes inside a prebuilt agent, which are parts of it and no agents themselves.
INNER_NODE = re.compile(r"agent|model|tools|(pre|post)_model_hook|__\w+__|.+\.(before|after)_(model|agent)|\d+|")


def node_path(nodes: Sequence[str]) -> str:
    return "/".join(node for node in nodes if not INNER_NODE.fullmatch(node))


class Invoked:
    """One call of `invoke`, `stream` or the like, with all that runs inside it."""

    def __init__(self, run: str, thread: str, is_named: bool, invocation: Invocation) -> None:
        self.run = run
        self.thread = thread
        self.is_named = is_named
        self.invocation = invocation
        self.branch = Branch(invocation)
        self.opening = self.branch.fork()  # for what the checkpointer brings back, which is known only later
        self.opening.join()
        self.changes = Changes(invocation)
        self.seen: list[object] = []  # errors, which pass through every enclosing runnable
        self.calls: set[UUID] = set()  # that have not ended
        self.writer: str | None = None  # the agent of the last node that changed the state
        self.has_nodes = self.has_calls = self.is_interrupted = False

    @property
    def is_own(self) -> bool:
        """Whether its run is the adapter's to seal."""
        return not (self.is_named or self.thread)


class Running:
    """A chain, node, tool, retriever or model call that is running."""

    def __init__(self, parent: Running | None, invoked: Invoked, metadata: Mapping[str, Any], default: str) -> None:
        self.parent = parent
        self.invoked = invoked
        self.tool: Running | None = parent and parent.tool  # the tool that it runs in, or is
        self.label: str = parent.label if parent else ""  # that tool's name
        self.call_id: str | None = parent.call_id if parent else None
        self.nodes = [part.partition(":")[0] for part in metadata.get("langgraph_checkpoint_ns", "").split("|")]
        named = metadata.get("ledger_agent") or metadata.get("lc_agent_name") or node_path(self.nodes)
        self.named = str(named or (self.nodes[-1] if self.nodes[-1] in ("agent", "model") else default))
        self.agent = self.named
        if self.tool and (not named or self.named == self.tool.named):  # an agent with no name of its own, as a tool
            self.agent = self.label
        self.discourse = declared_in(metadata)
        self.is_node = False
        self.inputs: Any = None  # a node's
        self.found: Wordings = {}  # the messages among those, as it found them
        self.step: Hashable = None  # which it shares with the runnables that run beside it
        self.streamed: list[Any] = []  # a model's chunks so far
        self.last: RecordRef | None = None  # the latest record made inside it
        self.finish: Callable[..., RecordRef] | None = None
        self._forked: dict[None, Branch] = {}  # one at most; `setdefault` settles a race between threads

    @property
    def places(self) -> list[str]:
        paths = dict.fromkeys(node_path(self.nodes[: depth + 1]) for depth in range(len(self.nodes)))
        return [fit_name(path) for path in paths if path and path != self.agent]

    @property
    def branch(self) -> Branch:
        """Where its events happen. A plain chain shares its parent's. A parallel one forks when it first needs to,
        since in a stream it starts before its input is ready.
        """
        if self._forked or self.step is not None:
            return self.fork()
        return self.parent.branch if self.parent else self.invoked.branch

    def fork(self) -> Branch:
        if not self._forked:
            self._forked.setdefault(None, (self.parent.branch if self.parent else self.invoked.branch).fork(self.step))
        return self._forked[None]

    def join(self) -> None:
        for branch in self._forked.values():
            branch.join()

    def first_sight(self, thing: object) -> bool:
        if any(thing is earlier for earlier in self.invoked.seen):
            return False
        self.invoked.seen.append(thing)
        return True
