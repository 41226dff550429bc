"""Hands a trace's spans to the mapping. Each span becomes the record that has its id for a name."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, islice
from time import time_ns
from typing import Any

from msgspec.structs import replace

from ledger.errors import InputError
from ledger.importers.traces.conventions import CUT, KIND
from ledger.importers.traces.operation import Operation, has_content, values_in, words_in, words_of
from ledger.importers.traces.tree import HOLDS_NAMES, Node, Tree
from ledger.limits import MAX_EXPANSION
from ledger.mapping.discourse import check_fields
from ledger.mapping.drafter import present
from ledger.mapping.mapper import APPLICATION, INPUT, NOT_SENT, AskedCall, Mapper, Message, RecordRef
from ledger.mapping.messages import message_key, without_reasoning
from ledger.mapping.redact import fit_name
from ledger.mapping.repeats import exact_form

EARLIER = "[recorded earlier in this run]"

_TRANSFERS = ("transfer_to_", "transfer_back_to_", "handoff_to_")  # how frameworks name a tool that hands off
_CODE = ("agent", "node", "other")  # the roles of spans around the program's own code
_CHECKS = ("GUARDRAIL", "EVALUATOR")  # a model's answer inside one judges the work, and is not its outcome
_MOST_CHILDREN = MAX_EXPANSION - 1_000  # that a span cites; the others still name it as their parent
_LONG = 64  # letters. A shorter text is stored again, since it is no longer than a note of it.
_PARTLY_SENT = "Part of the model's context was not recorded: the framework was set not to send it."


def record_time(nanoseconds: int) -> int | None:
    """Return a record's time, in microseconds. A span with no time, or one in the future, counts as of now."""
    return nanoseconds // 1000 if 1000 <= nanoseconds <= time_ns() else None


def sent(messages: Sequence[Message]) -> list[Message]:
    """Leave out the messages that came without their content."""
    return [
        message if message.content is not NOT_SENT else replace(message, content="")
        for message in messages
        if message.content is not NOT_SENT or message.body is not NOT_SENT or message.missing
    ]


def _is_partial(context: Sequence[Message]) -> bool:
    """A result without a request or a call shows that only the newest messages were sent."""
    if not any(each.role in ("user", "assistant") for each in context) and any(each.call_id for each in context):
        return True
    return any(each.content is NOT_SENT and not each.missing for each in context)


class Recording:
    """Records the nodes of one tree, in the order of its plans.

    `is_whole` says that no more spans are to come, so that a parent which is not here is missing.
    """

    def __init__(self, tree: Tree, *, is_whole: bool = False) -> None:
        self.tree = tree
        self.has_failed = False  # a call or an agent failed after the last decision
        self._is_whole = is_whole
        self._holders: dict[str | bytes, str] = {}  # each value and item, with the first span whose records have it
        self._seen: set[bytes] = set()  # the items of lists whose values are among those
        self._results: dict[Node, list[Message]] = {}  # what came back to each agent's span
        self._last_words: set[str] = set()  # of the last answer
        self._is_told = False  # that call came with its context
        self._plain: dict[str, list[Node]] = {}  # by run, the plain spans before a prompt that counts as given
        self._begun: set[str] = set()  # the runs that have more than plain spans

    def add(self, mapper: Mapper, node: Node) -> None:
        operation, work = node.operation, self.tree.work_of(node)
        if node.is_kept:
            self._mapper = mapper
            self._take_request(node)
            with mapper.at(work.branch, record_time(operation.end)):
                self._record(node)
                if operation.subjects:
                    mapper.concerns(operation.subjects)
            if (data := operation.data) or operation.context or operation.output:
                values = words_of([*operation.context, *operation.output])
                values.update(values_in(list(map(self._unseen, data))))
                self._holders.update(dict.fromkeys(values.difference(self._holders), node.name))
            del self._mapper
        work.ended(node.at)
        work.branch.join()
        self.tree.work_around(node).ended(node.at)

    def _unseen(self, data: Any, depth: int = 4) -> Any:
        """Return data without the items that its lists had in earlier spans."""
        if depth and isinstance(data, dict):
            return [self._unseen(item, depth - 1) for item in data.values()]
        if not isinstance(data, list):
            return data
        items = dict(zip(map(exact_form, data), data, strict=True))
        self._seen |= (new := items.keys() - self._seen)
        return [items[form] for form in new]

    def _take_request(self, node: Node) -> None:
        """What the caller gave is the input of the outermost span around the first piece of work."""
        is_code = node.operation.role in _CODE and not node.decides
        if node.run in self._begun or (is_code and node.operation.result is NOT_SENT):
            return
        branch = self.tree.work_of(node).branch
        for outer in reversed([node, *node.ancestors()]):
            given, messages = outer.operation.arguments, sent(outer.operation.context)
            if outer is node and not (node.operation.role in ("node", "agent") or node.parent is None):
                break
            # Other conventions set an agent's messages when it ends, which is too late for a live recording.
            if outer.operation.role in _CODE and given is not None:
                beside = _beside_messages(given) if isinstance(given, dict) else given
                is_more = not words_of(messages).issuperset(values_in(beside))
                branch.invocation.given = [*messages, *([Message(INPUT, beside)] if is_more else [])]
                break
        if is_code and branch.invocation.given is None:
            return
        if branch.invocation.given is None and node.decides and not self.tree.resumes and branch.has_past():
            # Only plain spans came before, and those do not make a person's question the program's.
            branch.invocation.given = sent(node.operation.context)
            around = (self.tree.nodes[child] for each in node.ancestors() for child in each.children)
            self._plain[node.run] = [each for each in around if each.at <= node.operation.start]
        self._begun.add(node.run)

    def _record(self, node: Node) -> None:
        mapper, operation, agent, name = self._mapper, node.operation, node.agent, node.name
        after = [self._gap(node, reason, f"{name}/gap{number}") for number, reason in enumerate(operation.missing)]
        if self._is_whole and node.parent is None and operation.parent is not None:
            reason = f"Span {operation.parent} is not in the trace."
            after.append(self._gap(node, reason, f"{operation.parent}/missing"))
        # A call's children are its transport or its consequences.
        if node.children and (operation.role != "model" or not node.decides):
            children = (mapper.find(self.tree.nodes[child].name) for child in node.children)
            after += islice(filter(None, children), _MOST_CHILDREN)
        kept = {"span": operation.name, "start": operation.start, "end": operation.end, **operation.details}
        place = {"parent": operation.parent, "role": operation.role, "holds": HOLDS_NAMES[node.holds]}
        common: dict[str, Any] = {"name": name, "after": after, "metadata": {**kept, **place}}
        if node.decides:
            common["discourse"] = self._discourse(node, after)
            (self._call if operation.role == "model" else self._turn)(node, common)
            self.has_failed, self._is_told = operation.error is not None, operation.has_context
            self._last_words = words_of(operation.output)
        elif operation.role == "tool" and not _is_inner_layer(node):
            self._tool(node, common)
        elif operation.role == "retrieval" and operation.error is None:
            mapper.documents(agent, operation.documents, query=operation.arguments, **common)
        if name not in mapper.state.names:
            self._other(node, kept, place, after)

    def _gap(self, node: Node, reason: str, name: str) -> RecordRef:
        """It is on a branch of its own, since it is no work that the span could have built on."""
        with self._mapper.at(self.tree.work_of(node).branch.fork(), record_time(node.operation.end)):
            return self._mapper.gap(node.agent, reason, name=name)

    def _discourse(self, node: Node, after: list[RecordRef]) -> dict[str, Any]:
        """It is that of the span or of the nearest around it, but does not pass from one agent to another."""
        for each in chain([node], node.ancestors()):
            if each.operation.role == "tool" or each.named not in (None, node.named):
                break
            try:
                if each.operation.discourse and (fields := check_fields(each.operation.discourse)):
                    return fields
            except InputError:
                reason = f"The ledger.act or ledger.relationship of span {each.name} is not one that is known."
                after.append(self._gap(node, reason, f"{node.name}/discourse"))
                break
        return {}

    def _call(self, node: Node, common: dict[str, Any]) -> RecordRef:
        operation, context = node.operation, NOT_SENT
        if operation.has_context:
            context = sent(operation.context)
            if _is_partial(operation.context) and not operation.missing:
                common["after"].append(self._gap(node, _PARTLY_SENT, f"{node.name}/withheld"))
            if rendered := [each for each in context if each.label == "tool-call" and not each.calls]:
                self._mapper.written(node.agent, rendered, name=f"{node.name}/written")  # as smolagents replays calls
            context += [Message("system", {"tools": operation.tools})] if operation.tools else []
            if before := self._plain_before(node):
                common.update(after=[*common["after"], *before], inferred=True)
        elif operation.tools:
            common["metadata"]["tools"] = self._news(node, operation.tools)
        if any(each.operation.details.get("attributes", {}).get(KIND) in _CHECKS for each in node.ancestors()):
            common["metadata"]["is_check"] = True
        output = sent(operation.output) or NOT_SENT
        if output is NOT_SENT and CUT.format(operation.id) in operation.missing and operation.error is None:
            output = [Message("assistant", "The answer was not recorded: the SDK's limit on attributes cut it.")]
        return self._mapper.model_call(
            node.agent,
            context,
            output,
            model=operation.model,
            settings=operation.settings,
            usage=operation.usage,
            response_id=operation.response_id,
            continues=operation.continues,
            error=operation.error,
            prompted_by=self._arrive(node),
            **common,
        )

    def _plain_before(self, node: Node) -> list[RecordRef]:
        """A prompt that counts as given may yet hold what plain spans fetched. Other prompts rest on those anyway."""
        if not self._plain.get(node.run):
            return []
        context, given = node.operation.context, self.tree.work_of(node).branch.invocation.given or ()
        keys = set(map(message_key, given))
        if not any(each.role != "system" and message_key(each) in keys for each in context):
            return []
        if any(each.role == "assistant" and message_key(each) not in keys for each in context):
            return []  # it rests on them through an earlier call
        before = (self._mapper.find(each.name) for each in self._plain[node.run] if each.at <= node.operation.start)
        return list(islice(filter(None, before), _MOST_CHILDREN))

    def _turn(self, node: Node, common: dict[str, Any]) -> RecordRef:
        """An agent's span with no model call beneath it: what it was shown is inferred from what went in and out."""
        mapper, operation, agent = self._mapper, node.operation, node.agent
        caller, context = self._arrive(node), sent(operation.context)
        if not context and operation.arguments is not None:
            context = [Message(INPUT, operation.arguments)]
        for number, message in enumerate(context):
            if message.role == "assistant" and not mapper.knows(message):
                name = f"{node.name}/turn{number}"
                mapper.model_call(agent, context[:number], [message], name=name, prompted_by=caller, inferred=True)
        shown = [*context, *self._results.get(node, ())] if has_content(context) else NOT_SENT
        output = sent(operation.output)
        if operation.delegated and node.outer is not None:
            self._results.setdefault(node.outer, []).extend(output)
        said = words_of([*context, *output])
        for field, value in (("input", operation.arguments), ("output", operation.result), ("tools", operation.tools)):
            if not said.issuperset(values_in(value)):
                common["metadata"][field] = self._news(node, value)
        return mapper.model_call(agent, shown, output, prompted_by=caller, inferred=True, **common)

    def _arrive(self, node: Node) -> AskedCall | None:
        """Record how the work came to this agent. Return the call that wrote its prompt, if another agent did."""
        mapper, scope, agent = self._mapper, node.scope, node.agent
        if scope is None:
            return None
        operation, outer, name = scope.operation, scope.outer, f"{scope.name}/handoff"
        tool = outer.operation if outer is not None and outer.operation.role == "tool" else None
        if tool is not None and (call := mapper.caller(tool.call_id)):
            return call
        above, lane = outer.agent if outer else None, mapper.lane
        if operation.delegated or tool is not None:
            return AskedCall(above, (tool or operation).tool, mapper.handoff(above, agent, name=name))
        asked = next(reversed(lane.calls.values()), None)
        if operation.handed_by and fit_name(operation.handed_by) != agent:
            mapper.handoff(operation.handed_by, agent, name=name)
        elif asked and asked.tool.startswith(_TRANSFERS) and asked.decision == lane.decision:
            if asked.agent != agent:
                mapper.handoff(asked.agent, agent, name=name, inferred=True)
        elif outer and above != agent and (mapper.latest(above) or _gives_other_words(outer.operation, operation)):
            return AskedCall(above, "", mapper.handoff(above, agent, name=name, inferred=True))
        return None

    def _tool(self, node: Node, common: dict[str, Any]) -> None:
        mapper, operation = self._mapper, node.operation
        result, error = operation.result, operation.error
        if result is NOT_SENT:
            call = mapper.caller(operation.call_id) or mapper.lane.waiting_call(node.agent, operation.tool)
            if call and self._is_told:  # a model that is shown the result will bring it along
                result = f"{operation.tool} was called. Its span does not have the result."
        elif error is not None:
            common["metadata"]["output"] = result
        if (messages := self._fresh(node, [*operation.context, *operation.output])) and not operation.delegated:
            common["metadata"]["messages"] = _as_kept(messages)
        mapper.tool_result(
            operation.tool,
            result,
            call_id=operation.call_id,
            agent=node.agent,
            arguments=operation.arguments,
            error=error,
            **common,
        )
        if node.outer is not None and error is None and operation.result is not NOT_SENT:
            self._results.setdefault(node.outer, []).append(Message("tool", result, call_id=operation.call_id))

    def _other(self, node: Node, kept: dict[str, Any], place: dict[str, Any], after: list[RecordRef]) -> None:
        """A span of code, or one more layer around a call. It is kept with what it has that is new."""
        mapper, operation, agent = self._mapper, node.operation, node.agent
        is_code = operation.role in _CODE
        if operation.role == "node":
            written = self._fresh(node, operation.output)
            given = self.tree.work_of(node).branch.invocation.given or ()
            mapper.written(agent, [each for each in written if each not in given], name=f"{node.name}/written")
        if is_code and node.holds and operation.error is None and _is_outermost(node):
            self._result(node, after)
        if operation.context or operation.output or operation.data:
            kept = kept | self._content(node)
        if operation.repeats is not None:
            kept["repeats"] = operation.repeats
            after = [*after, *filter(None, [mapper.find(operation.repeats)])]
        if operation.role == "agent" and operation.error is not None:
            mapper.failure(agent, operation.error, name=node.name, after=after, metadata={**kept, **place})
            self.has_failed = True
            return
        if operation.error is not None:
            kept["error"] = operation.error
            self.has_failed = self.has_failed or operation.role == "node"
        if operation.role == "node" and operation.result is not NOT_SENT:
            mapper.output(agent, kept, source="span", name=node.name, after=after, metadata=place)
        else:
            mapper.evidence(agent, kept, source="span", name=node.name, after=after, metadata=place)

    def _content(self, node: Node) -> dict[str, Any]:
        """Return what a span was given and returned, without what earlier spans have."""
        operation = node.operation
        messages = self._fresh(node, [*operation.context, *operation.output])
        in_data: set[str] = set()
        for data in (operation.result, operation.arguments):  # the second may be a graph's whole state
            if messages:
                in_data.update(values_in(data))
                messages = [each for each in messages if not in_data >= words_in(each)]
        return present(
            input=self._news(node, operation.arguments),
            output=None if operation.result is NOT_SENT else self._news(node, operation.result),
            messages=_as_kept(messages) or None,
            tools=self._news(node, operation.tools),
            documents=[each.content for each in operation.documents] or None,
        )

    def _result(self, node: Node, after: list[RecordRef]) -> None:
        """Record what the program returned, unless it only wraps the last answer."""
        operation, answers = node.operation, sent(node.operation.output)
        made, last = _made(operation), self._last_words
        # A long text that an earlier span has, beside the answer, is its source.
        is_wrapped = last <= made and all(len(each) >= _LONG and self._is_held(node, each) for each in made - last)
        if made <= last or is_wrapped:
            return
        is_message = answers and made == words_of(answers[-1:])
        agent = node.agent if node.named else APPLICATION
        content = without_reasoning(answers[-1].body) if is_message else operation.result
        self._mapper.result(agent, content, name=f"{node.name}/result", after=after)
        self.has_failed = False

    def _is_held(self, node: Node, value: str | bytes) -> bool:
        holder = self._holders.get(value)
        return holder is not None and holder != node.name and self._mapper.state.names.get(holder) == self._mapper.run

    def _fresh(self, node: Node, messages: Sequence[Message]) -> list[Message]:
        """Return the messages that no earlier span has."""
        if not messages:
            return []
        names, run, words = self._mapper.state.names, self._mapper.run, words_of(messages)
        holders = set(map(self._holders.get, words))
        lacking = {each for each in holders if each is None or each == node.name or names.get(each) != run}
        new = {value for value in words if self._holders.get(value) in lacking} if lacking else set()
        return [
            each
            for each in sent(messages)
            if (new and not new.isdisjoint(words_in(each))) or (each.reasoning and not self._mapper.knows(each))
        ]

    def _news(self, node: Node, data: Any) -> Any:
        """Shorten what earlier spans have. Each node of a graph is given the whole state, which grows with the run."""
        if isinstance(data, dict):
            return {key: self._news(node, item) for key, item in data.items()}
        if isinstance(data, list):
            items: list[Any] = []
            for item in data:
                is_old = isinstance(item, dict | list) and self._is_repeat(node, exact_form(item))
                if (item := EARLIER if is_old else self._news(node, item)) != EARLIER or items[-1:] != [item]:
                    items.append(item)
            return items
        return EARLIER if isinstance(data, str) and len(data) >= _LONG and self._is_repeat(node, data) else data

    def _is_repeat(self, node: Node, text: str | bytes) -> bool:
        self._holders.setdefault(text, node.name)
        return self._is_held(node, text)


def _as_kept(messages: Sequence[Message]) -> list[dict[str, Any]]:
    return [{"role": each.role, "content": each.body} for each in messages]


def _made(operation: Operation) -> set[str]:
    """Return the values in what code returned: its last message's words, and the other fields that it changed."""
    result, given = operation.result, operation.arguments
    if isinstance(result, dict) and ("messages" in result or not operation.output):
        fields = _beside_messages(result).items()
        result = [item for key, item in fields if item != (given.get(key) if isinstance(given, dict) else given)]
    elif operation.output:
        result = None
    return {*words_of(operation.output[-1:]), *values_in(result)}


def _beside_messages(state: dict[str, Any]) -> dict[str, Any]:
    return {key: item for key, item in state.items() if key != "messages"}


def _is_outermost(node: Node) -> bool:
    """Tell whether only plain spans are around it, so that what it returns goes to the application."""
    return all(
        each.role == "other" and each.arguments is None and KIND not in each.details.get("attributes", ())
        for each in (ancestor.operation for ancestor in node.ancestors())
    )


def _is_inner_layer(node: Node) -> bool:
    """An MCP server's span, say, inside that of the agent's call of the same tool."""
    outer, inner = node.outer.operation if node.outer else None, node.operation
    return outer is not None and outer.role == "tool" and (inner.tool == outer.tool or inner.result is NOT_SENT)


def _gives_other_words(outer: Operation, inner: Operation) -> bool:
    if outer.arguments is None or inner.arguments is None or not inner.has_context:
        return False
    return not words_of(inner.context) <= set(values_in(outer.arguments))
