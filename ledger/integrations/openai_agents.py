"""Run hooks for the OpenAI Agents SDK. It needs the extra `openai-agents`.

Hooks, since the SDK swallows the errors of tracing processors. They have no event for a failure, so a call that began
is followed until it is plain that it will not end.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, finalize, ref

import msgspec

from ledger.errors import extra
from ledger.integrations.recorder import Begun, Recorder, Result
from ledger.mapping.mapper import Branch, Call, Invocation, Mapper, Message, RecordRef, ToolCall
from ledger.records.hashing import topic
from ledger.records.names import fresh_name

with extra("openai-agents"):
    from agents import (
        AgentHooks,
        ItemHelpers,
        RunContextWrapper,
        RunHooks,
        default_tool_error_function,
        get_current_span,
        get_current_trace,
    )
    from agents.models.fake_id import FAKE_RESPONSES_ID

__all__ = ["LedgerHooks"]

Context = RunContextWrapper[Any]
Failure = BaseException | str | None

_ROLES = {"developer": "system", "system": "system", "assistant": "assistant"}
_TEXT_PARTS = ("input_text", "output_text")


def _parsed(arguments: Any) -> Any:
    try:
        return msgspec.json.decode(arguments)
    except (TypeError, ValueError, RecursionError):  # a model may write anything
        return arguments


def _message(item: Any) -> Message:
    kind, call_id = item.get("type", "message"), item.get("call_id")
    if kind == "message":
        content = item.get("content")
        if type(content) is list and len(content) == 1 and content[0].get("type") in _TEXT_PARTS:
            content = content if content[0].get("annotations") else content[0].get("text")
        given = item.get("id")
        return Message(_ROLES.get(item.get("role"), "user"), content, id=None if given == FAKE_RESPONSES_ID else given)
    if kind == "function_call":
        return Message("assistant", None, [ToolCall(call_id, item["name"], _parsed(item.get("arguments")))])
    if call_id and kind.endswith("_output"):
        return Message("tool", item.get("output"), (), call_id)
    # Reasoning and hosted tools. The SDK may drop the id and the status when it shows such an item again.
    rest = {key: value for key, value in item.items() if key not in ("id", "status") and value is not None}
    return Message("assistant", None, [ToolCall(call_id, kind, rest)]) if call_id else Message("assistant", rest)


def _span_error(span: Any) -> str | None:
    error = span and span.error
    return f"{error['message']}: {(error['data'] or {}).get('error', '')}".removesuffix(": ") if error else None


class _Invocation:
    """One `Runner.run`, with the agents that it runs as tools. They all share one `Usage`, by which it is found."""

    def __init__(self, hooks: LedgerHooks, run: str) -> None:
        self.hooks = hooks
        self.run = run
        self.inner: dict[str | None, RecordRef | None] = {}  # the last decision inside each tool call
        self._lane = fresh_name()

    async def record(self, event: Callable[[Mapper], Result]) -> Result | None:
        def in_lane(mapper: Mapper) -> Result:
            with mapper.at(Branch(Invocation(self._lane))):
                return event(mapper)

        return await asyncio.to_thread(self.hooks.record, self.run, in_lane)


class _Open:
    """A model call or a tool call that has begun. It is over if its span has ended or its context is gone."""

    def __init__(self, context: Context, finish: Callable[..., RecordRef]) -> None:
        self.finish = finish
        self.span = get_current_span()
        self.context = ref(context)

    @property
    def over(self) -> bool:
        return self.context() is None or bool(self.span and self.span.ended_at)

    def fail(self, mapper: Mapper, error: Failure) -> RecordRef:
        return self.finish(mapper, error=error if isinstance(error, BaseException) else _span_error(self.span) or error)


_hooked: WeakSet[Context] = WeakSet()  # the contexts of runs that call a LedgerHooks themselves
_delegating: dict[int, _Invocation] = {}  # those that have called an agent as a tool, by the id of their Usage


class LedgerHooks(Recorder, RunHooks[Any]):
    """Pass it as `Runner.run(agent, ..., hooks=hooks)`. One instance serves any number of runs at once.

    `approver` says who answers the requests for approval, or is a function of the run's context that does. The other
    options are those of `Recorder`. To add hooks of your own, subclass it and call `super()`.
    """

    def __init__(
        self, ledger: Any, run: str | None = None, *, approver: str | Callable[[Any], str] | None = None, **options: Any
    ) -> None:
        super().__init__(ledger, run, **options)
        self._approver = approver
        self._invocations: dict[int, _Invocation] = {}
        self._untraced: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        self._open: WeakKeyDictionary[Context, dict[str | None, list[_Open]]] = WeakKeyDictionary()
        self._conversations: WeakKeyDictionary[Context, list[Message]] = WeakKeyDictionary()

    async def on_llm_start(self, context: Context, agent: Any, system_prompt: str | None, input_items: Any) -> None:
        _hooked.add(context)
        await self._start_model(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Context, agent: Any, response: Any) -> None:
        await self._end_model(context, response)

    async def on_tool_start(self, context: Context, agent: Any, tool: Any) -> None:
        _hooked.add(context)
        await self._start_tool(context, agent, tool)

    async def on_tool_end(self, context: Context, agent: Any, tool: Any, result: object) -> None:
        await self._end_tool(context, tool, result)

    async def on_handoff(self, context: Context, from_agent: Any, to_agent: Any) -> None:
        _hooked.add(context)
        await self._hand_off(context, from_agent, to_agent)

    def drain(self) -> None:
        self._give_up([call for call in list(self._begun) if isinstance(call, _Open) and call.over])

    async def _invocation(self, context: Context) -> _Invocation:
        key = id(context.usage)
        if key not in self._invocations:
            run = await asyncio.to_thread(self._enter, get_current_trace())
            self._invocations.setdefault(key, _Invocation(self, run))
            finalize(context.usage, self._invocations.pop, key, None)
        return self._invocations[key]

    def _enter(self, trace: Any) -> str:
        self.drain()
        if self.named_run or (trace and trace.trace_id != "no-op"):
            run = self.enter(trace and (getattr(trace, "group_id", None) or trace.trace_id))
        else:  # with tracing off, a trace has no id
            run = self._untraced.setdefault(trace, fresh_name()) if trace else fresh_name()
        self.reread(run)
        return run

    def _follow(self, context: Context, tool: str | None, run: str, finish: Callable[..., RecordRef]) -> None:
        call = _Open(context, finish)
        self._open.setdefault(context, {}).setdefault(tool, []).append(call)
        self.begin(call, Begun(run, call.fail))

    async def _finish(self, context: Context, tool: str | None, **outcome: Any) -> RecordRef | None:
        """With no call open, the SDK is reporting again, after a resumption, an end that is recorded already."""
        if not (calls := self._open.get(context, {}).get(tool)):
            return None
        call, invocation = calls.pop(), await self._invocation(context)
        self.end(call)
        return await invocation.record(partial(call.finish, **outcome))

    async def _start_model(self, context: Context, agent: Any, system_prompt: str | None, items: Sequence[Any]) -> None:
        invocation = await self._invocation(context)
        if unanswered := self._open.get(context, {}).pop(None, None):
            await asyncio.to_thread(self._give_up, unanswered)
        shown = [_message(item) for item in items]
        if shown and shown[0].role == "tool":  # the server keeps the conversation, and is sent only what is new
            shown = self._conversations.get(context, []) + shown
        self._conversations[context] = shown
        if refused := _refusals(context, shown):
            await invocation.record(partial(self._verdicts, context, refused, False))
        prompt = [Message("system", system_prompt), *shown] if system_prompt else shown[:]
        within = getattr(context, "tool_call_id", None)
        self._follow(context, None, invocation.run, partial(_model_call, agent, prompt, within))

    async def _end_model(self, context: Context, response: Any) -> None:
        output = [_message(item) for item in response.to_input_items()]
        self._conversations.get(context, []).extend(output)
        made = await self._finish(context, None, output=output)
        if made and (within := getattr(context, "tool_call_id", None)):
            (await self._invocation(context)).inner[within] = made

    async def _start_tool(self, context: Context, agent: Any, tool: Any) -> None:
        invocation = await self._invocation(context)
        call_id, arguments = getattr(context, "tool_call_id", None), _parsed(getattr(context, "tool_arguments", None))
        if call_id and getattr(tool, "needs_approval", False) and context.is_tool_approved(tool.name, call_id):
            approved = [ToolCall(call_id, tool.name, arguments)]
            await invocation.record(partial(self._verdicts, context, approved, True))
        if inner := getattr(tool, "_agent_instance", None):
            if _delegating.setdefault(key := id(context.usage), invocation) is invocation:
                finalize(context.usage, _delegating.pop, key, None)
            _Relay.install(inner)
        finish = partial(_tool_result, invocation, agent.name, ToolCall(call_id, tool.name, arguments))
        self._follow(context, tool.name, invocation.run, finish)

    async def _end_tool(self, context: Context, tool: Any, result: object) -> None:
        # The SDK turns a tool's exception into a result. Only that text, or the span if tracing is on, tells of it.
        failed = isinstance(result, str) and result == default_tool_error_function(context, Exception())
        handled = _span_error(get_current_span()) or (result if failed else None)
        if (call := getattr(context, "tool_call", None)) is not None:
            result = ItemHelpers.tool_call_output_item(call, result)["output"]
        await self._finish(context, tool.name, result=result, handled=handled)

    async def _hand_off(self, context: Context, source: Any, target: Any) -> None:
        await (await self._invocation(context)).record(lambda mapper: mapper.handoff(source.name, target.name))

    def _verdicts(self, context: Context, calls: Sequence[ToolCall], approved: bool, mapper: Mapper) -> None:
        identity = self._approver(context.context) if callable(self._approver) else self._approver
        for call in calls:
            caller = mapper.caller(call.id)
            # An answer for all calls of a tool was given once, on seeing the first of them.
            standing = context.is_tool_approved(call.name, fresh_name()) is not None
            about = f"{approved}/{call.name}" if standing else f"{caller and caller.decision.name}/{call.id}"
            name = f"approval/{topic(about)}"
            if mapper.find(name) is None:
                shown = {"tool": call.name, "arguments": call.arguments}
                mapper.question(caller and caller.agent, shown, name, after=[caller and caller.decision])
                mapper.approval({"approved": approved, "always": standing}, [name], identity=identity, name=name)


def _refusals(context: Context, shown: Sequence[Message]) -> list[ToolCall]:
    """Return the calls of the last turn that a person rejected. No hook reports them."""
    answered = False
    calls: list[ToolCall] = []
    for message in reversed(shown):
        if message.role == "tool":
            if calls:
                break
            answered = True
        elif message.role != "assistant" or not answered:
            break
        calls += message.calls
    return [call for call in calls if call.id and context.is_tool_approved(call.name, call.id) is False]


def _model_call(
    agent: Any,
    prompt: list[Message],
    within: str | None,
    mapper: Mapper,
    output: Sequence[Message] = (),
    error: Failure = None,
) -> RecordRef:
    model = agent.model if isinstance(agent.model, str) else getattr(agent.model, "model", None)
    caller: Call | None = mapper.caller(within)
    return mapper.model_call(
        agent.name,
        prompt,
        output,
        model=model and str(model),
        settings=vars(agent.model_settings),
        error=error,
        prompted_by=caller,
    )


def _tool_result(
    invocation: _Invocation,
    agent: str,
    call: ToolCall,
    mapper: Mapper,
    result: Any = None,
    handled: Failure = None,
    error: Failure = None,
) -> RecordRef:
    record = partial(mapper.tool_result, call.name, result, call_id=call.id, agent=agent, arguments=call.arguments)
    cause = invocation.inner.get(call.id) or (None if call.id else mapper.latest(agent))
    return record(error=error, after=[record(error=handled, after=[cause]) if handled else cause])


class _Relay(AgentHooks[Any]):
    """`Agent.as_tool` does not pass a run's hooks on, so such an agent reports through its own.

    It calls the hooks that the agent had, and records only inside a run that a LedgerHooks follows.
    """

    def __init__(self, own: Any) -> None:
        self._own = own or AgentHooks()

    @classmethod
    def install(cls, agent: Any) -> None:
        if not isinstance(agent.hooks, cls):
            agent.hooks = cls(agent.hooks)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("_own"), name)

    @staticmethod
    def _hooks(context: Context) -> LedgerHooks | None:
        """The SDK starts a run's hooks before an agent's, so `_hooked` is up to date."""
        invocation = None if context in _hooked else _delegating.get(id(context.usage))
        return invocation.hooks if invocation else None

    async def on_start(self, context: Any, agent: Any) -> None:
        await self._own.on_start(context, agent)

    async def on_end(self, context: Any, agent: Any, output: Any) -> None:
        await self._own.on_end(context, agent, output)

    async def on_llm_start(self, context: Context, agent: Any, system_prompt: str | None, input_items: Any) -> None:
        if hooks := self._hooks(context):
            await hooks._start_model(context, agent, system_prompt, input_items)
        await self._own.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Context, agent: Any, response: Any) -> None:
        if hooks := self._hooks(context):
            await hooks._end_model(context, response)
        await self._own.on_llm_end(context, agent, response)

    async def on_tool_start(self, context: Context, agent: Any, tool: Any) -> None:
        if hooks := self._hooks(context):
            await hooks._start_tool(context, agent, tool)
        await self._own.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Context, agent: Any, tool: Any, result: object) -> None:
        if hooks := self._hooks(context):
            await hooks._end_tool(context, tool, result)
        await self._own.on_tool_end(context, agent, tool, result)

    async def on_handoff(self, context: Context, agent: Any, source: Any) -> None:
        if hooks := self._hooks(context):
            self.install(agent)
            await hooks._hand_off(context, source, agent)
        await self._own.on_handoff(context, agent=agent, source=source)
