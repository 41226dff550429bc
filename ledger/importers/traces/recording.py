"""Hands spans to the mapping. Each span becomes the record that has its id for a name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from ledger.importers.traces.attributes import leftovers
from ledger.importers.traces.chat import text
from ledger.importers.traces.conventions import Reading
from ledger.importers.traces.span import Span
from ledger.importers.traces.tree import Children, Holds, Node, plan
from ledger.limits import MAX_EXPANSION
from ledger.mapping.mapper import NOT_SENT, Call, Made, Mapper, Message
from ledger.mapping.messages import key_of
from ledger.mapping.redact import fit_name, scrub

_TRANSFERS = ("transfer_to_", "transfer_back_to_", "handoff_to_")  # how frameworks name a tool that hands off
_NAMELESS_SERVICE = "application"
_RECENT_CALLS = 64
_MOST_CHILDREN = MAX_EXPANSION - 1_000  # that a span cites; the others still name it as their parent


def record_spans(
    mapper: Mapper, spans: Iterable[Span], known: Mapping[str, Span], children: Children, *, whole: bool = False
) -> Made | None:
    """Draft `spans`, whose ids must be new to the run, and return the last decision unless a failure followed it.

    `known` has their ancestors, and `children` the spans that were recorded before. `whole` says that no more are to
    come, so that a parent which is not here is missing.
    """
    recording = _Recording(mapper, children)
    for node in plan(spans, known, children):
        recording.add(node, whole)
    return recording.last


def _service(span: Span) -> str | None:
    service = text(span.service)
    return None if service is None or service.startswith("unknown_service") else service


def _agent_of(node: Node) -> str | None:
    """A service stands for its agents where the spans do not name them."""
    name = node.reading.agent or (node.agent and node.agent.reading.agent) or _service(node.span) or node.reading.model
    return fit_name(name) if name else None if node.decides else _NAMELESS_SERVICE


def sent(messages: Sequence[Message]) -> list[Message]:
    return [
        Message(message.role, "", message.calls) if message.content is NOT_SENT else message
        for message in messages
        if message.content is not NOT_SENT or message.calls
    ]


def context_of(reading: Reading) -> list[Message]:
    """Return what a model call was shown."""
    return sent(reading.context) + ([Message("system", {"tools": reading.tools})] if reading.tools else [])


def _is_partial(context: Sequence[Message]) -> bool:
    """A result without its call shows that only the newest messages were sent."""
    answers = [message.call_id for message in context if message.call_id]
    if answers and not any(message.role == "assistant" for message in context):
        return True
    return any(message.content is NOT_SENT for message in context)


class _Recording:
    def __init__(self, mapper: Mapper, children: Children) -> None:
        self._mapper = mapper
        self._children = children
        self._results: dict[str, list[Message]] = {}  # what came back to each agent's span
        self.last: Made | None = None

    def add(self, node: Node, whole: bool) -> None:
        mapper, span, reading = self._mapper, node.span, node.reading
        agent, kept = _agent_of(node), leftovers(span, reading)
        after: list[Made | None] = []
        if whole and node.parent is None and span.parent is not None and not mapper.find(span.parent):
            after.append(mapper.gap(agent, f"Span {span.parent} is not in the trace.", name=f"{span.parent}/missing"))
        if span.dropped:
            reason = f"The SDK's limits cut {span.dropped} attributes or events from span {span.id}."
            after.append(mapper.gap(agent, reason, name=f"{span.id}/dropped"))
        if reading.role != "model" or not node.decides:  # a call's children are its transport or its consequences
            after += islice(map(mapper.find, self._children.get(span.id, ())), _MOST_CHILDREN)
        place = {"parent": span.parent, "holds": node.holds.name.lower()} if node.holds else {"parent": span.parent}
        common: dict[str, Any] = {"name": span.id, "after": after, "metadata": {**kept, **place}}
        if node.decides:
            made = self._call(node, agent, common) if reading.role == "model" else self._turn(node, agent, common)
            self.last = made if span.error is None else None
        elif reading.role == "tool":
            self._tool(node, agent, common)
        elif reading.role == "retrieval" and span.error is None:
            mapper.documents(agent, reading.documents, query=reading.arguments, **common)
        elif reading.role == "agent" and (failure := span.failure) is not None:
            common["metadata"].update(self._unrecorded(node))
            mapper.failure(agent, failure, **common)
            self.last = None
        if span.id not in mapper.recall.names:
            if reading.role != "other":
                kept.update(self._unrecorded(node))
            if (failure := span.failure) is not None:
                kept["error"] = scrub(failure)
            mapper.evidence(agent, kept, source="span", name=span.id, after=after, metadata=place)

    def _unrecorded(self, node: Node) -> dict[str, Any]:
        """Return those messages of a span around other calls that the calls did not record."""
        reading = node.reading
        fresh = [
            {"role": message.role, "content": message.body}
            for message in sent([*reading.context, *reading.output])
            if not self._is_known(message)
        ]
        return {"messages": fresh} if fresh else {}

    def _is_known(self, message: Message) -> bool:
        known, role, call_id = self._mapper.recall.known, message.role, message.call_id
        body = message.body
        return key_of(role, body, call_id) in known or key_of(role, self._mapper.clean(body), call_id) in known

    def _call(self, node: Node, agent: str | None, common: dict[str, Any]) -> Made:
        reading, context = node.reading, NOT_SENT
        if reading.has_context:
            context = context_of(reading)
            if _is_partial(reading.context):
                reason = "Part of the model's context was not recorded: the framework was set not to send it."
                common["after"].append(self._mapper.gap(agent, reason, name=f"{node.span.id}/withheld"))
        return self._mapper.model_call(
            agent,
            context,
            sent(reading.output) or NOT_SENT,
            model=reading.model,
            settings=reading.settings,
            error=node.span.failure,
            prompted_by=self._arrive(node, agent),
            **common,
        )

    def _turn(self, node: Node, agent: str | None, common: dict[str, Any]) -> Made:
        """An agent's span with no model call beneath it: what it was shown is inferred from what went in and out."""
        mapper, reading, span = self._mapper, node.reading, node.span
        caller, context = self._arrive(node, agent), sent(reading.context)
        for number, message in enumerate(context):
            if message.role == "assistant" and not self._is_known(message):
                name = f"{span.id}/turn{number}"
                mapper.model_call(agent, context[:number], [message], name=name, prompted_by=caller, inferred=True)
        shown = [*context, *self._results.pop(span.id, ())] if reading.has_context else NOT_SENT
        output = sent(reading.output)
        if reading.delegated and node.outer is not None:
            self._results.setdefault(node.outer.span.id, []).extend(output)
        return mapper.model_call(agent, shown, output, prompted_by=caller, inferred=True, **common)

    def _arrive(self, node: Node, agent: str | None) -> Call | None:
        """Record how the work came to this agent. Return the call that wrote its prompt, if it runs as a tool."""
        mapper, scope = self._mapper, node.agent
        if scope is None or agent is None:
            return None
        reading, outer, name = scope.reading, scope.outer, f"{scope.span.id}/handoff"
        tool = outer.reading if outer is not None and outer.reading.role == "tool" else None
        if tool is not None and (call := mapper.caller(tool.call_id)):
            return call
        above = _agent_of(outer) if outer else None
        if reading.delegated or tool is not None:
            return Call(above, (tool or reading).tool, mapper.handoff(above, agent, name=name))
        last = next(reversed(mapper.recall.calls.values()), None)
        if reading.handed_by and fit_name(reading.handed_by) != agent:
            mapper.handoff(reading.handed_by, agent, name=name)
        elif last and last.tool.startswith(_TRANSFERS) and last.decision == mapper.recall.decision:
            if last.agent != agent:
                mapper.handoff(last.agent, agent, name=name, inferred=True)
        elif above and above != agent and mapper.latest(above):
            mapper.handoff(above, agent, name=name, inferred=True)
        return None

    def _tool(self, node: Node, agent: str | None, common: dict[str, Any]) -> None:
        mapper, reading = self._mapper, node.reading
        call_id = reading.call_id or self._waiting_call(agent, reading.tool)
        beside = self._children.get(node.agent.span.id, {}) if node.agent and not node.agent.decides else {}
        if mapper.caller(call_id) is None and any(holds > Holds.AGENT for holds in beside.values()):
            common["after"].append(mapper.latest(agent))  # with no id to go by, the agent's last call asked for it
        failure = node.span.failure
        mapper.tool_result(
            reading.tool,
            reading.result,
            call_id=call_id,
            agent=agent,
            arguments=reading.arguments,
            error=failure,
            **common,
        )
        if node.outer is not None and failure is None and reading.result is not NOT_SENT:
            self._results.setdefault(node.outer.span.id, []).append(Message("tool", reading.result, call_id=call_id))

    def _waiting_call(self, agent: str | None, tool: str) -> str | None:
        """Return the id of the one call of `tool` that the agent's last decision made and that has no result."""
        recall, latest = self._mapper.recall, self._mapper.latest(agent)
        waiting = [
            call_id
            for call_id, call in islice(reversed(recall.calls.items()), _RECENT_CALLS)
            if call.tool == tool and call.decision == latest and call_id not in recall.results
        ]
        return waiting[0] if len(waiting) == 1 else None
