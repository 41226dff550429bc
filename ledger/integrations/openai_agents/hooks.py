"""Run hooks for the OpenAI Agents SDK."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Unpack
from weakref import WeakKeyDictionary, finalize

from agents import (
    Agent,
    CustomTool,
    FunctionTool,
    ItemHelpers,
    ModelResponse,
    RunContextWrapper,
    RunHooks,
    Tool,
    TResponseInputItem,
    default_tool_error_function,
    get_current_span,
    get_current_trace,
)
from agents.tool_context import ToolContext

from ledger.errors import LedgerError
from ledger.integrations.committer import Begun, Event, Result
from ledger.integrations.openai_agents.events import Failure, Followed, OpenCall, model_call, tool_result
from ledger.integrations.openai_agents.items import read_items
from ledger.integrations.openai_agents.watching import (
    ModelRequest,
    RunnerFrame,
    Watcher,
    current_frame,
    watch_models,
    watch_runner,
)
from ledger.integrations.recorder import LedgerOrRun, Recorder, RecorderOptions
from ledger.mapping.json_text import as_data
from ledger.mapping.mapper import Branch, Invocation, Mapper, Message, RecordRef, ToolCall
from ledger.recording.adapters import bystanders
from ledger.recording.batch import Sink
from ledger.recording.handle import Handle
from ledger.records.hashing import topic
from ledger.records.names import fresh_name

Context = RunContextWrapper[Any]


def _span_error(span: Any) -> str | None:
    error = span and span.error
    return f"{error['message']}: {(error['data'] or {}).get('error', '')}".removesuffix(": ") if error else None


class LedgerHooks(Recorder, Watcher, RunHooks[Any]):
    """The adapter for the OpenAI Agents SDK. Pass it as `Runner.run(agent, ..., hooks=hooks)`.

    One instance serves any number of runs at once. To add hooks of your own, subclass it and call `super()`.

    Args:
        ledger: A ledger, embedded or remote, or one of its runs.
        run: The run's name. With none, each group, session or trace has a run of its own.
        approver: Who answers the requests for approval, or a function of the run's context that says so.
        options: Those of `Recorder`.

    Raises:
        InputError: If an argument is not of its sort.
    """

    def __init__(
        self,
        ledger: LedgerOrRun,
        run: str | None = None,
        *,
        approver: str | Callable[[Any], str] | None = None,
        **options: Unpack[RecorderOptions],
    ) -> None:
        super().__init__(ledger, run, **options)
        self._approver = approver
        self._unwatched: dict[int, RunnerFrame] = {}  # of another runner than the SDK's, by the id of their Usage
        self._untraced: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        self._workflows: WeakKeyDictionary[Any, Branch] = WeakKeyDictionary()  # by the trace that a program opened
        watch_runner()

    async def on_llm_start(
        self, context: Context, agent: Agent[Any], system_prompt: str | None, input_items: list[TResponseInputItem]
    ) -> None:
        followed, run = await self._enter(context)
        if followed.model is not None:
            await asyncio.to_thread(self._give_up, [followed.model])
        shown, invocation = read_items(input_items), followed.branch.invocation
        is_continued = bool(shown and followed.conversation) and shown[0].role == "tool"
        if is_continued:  # the server keeps the conversation, and is sent only what is new
            shown = followed.conversation + shown
        if followed.root is followed and not followed.turn and followed.frame.options.get("session"):
            invocation.given, invocation.inputs = shown[:], None  # with the session's earlier turns
        followed.conversation, followed.agent = shown[:], agent.name
        if refused := _refusals(context, shown):
            await self._record(followed, followed.branch, partial(self._verdicts, context, refused, False))
        watch_models()
        followed.turn += 1
        followed.frame.request = request = ModelRequest()
        followed.model = call = OpenCall(followed.branch.fork())
        call.finish = partial(model_call, followed, agent.name, system_prompt, shown, request, followed.turn == 1)
        self._follow(followed, run, call)

    async def on_llm_end(self, context: Context, agent: Agent[Any], response: ModelResponse) -> None:
        followed, _ = await self._enter(context)
        # With no call open, the SDK is reporting again, after a resumption, an end that is recorded already.
        call, followed.model, followed.frame.request = followed.model, None, None
        if call is not None:
            followed.conversation += (output := read_items(response.to_input_items()))
            record = await self._finish(followed, call, response=response, output=output)
            if followed.within is not None:
                followed.within.inner = record

    async def on_tool_start(self, context: Context, agent: Agent[Any], tool: Tool) -> None:
        followed, run = await self._enter(context)
        asked = ToolCall(None, tool.name)
        if isinstance(context, ToolContext):
            asked = ToolCall(context.tool_call_id, tool.name, as_data(context.tool_arguments))
        needs_approval = isinstance(tool, FunctionTool | CustomTool) and tool.needs_approval
        if asked.id and needs_approval and context.is_tool_approved(tool.name, asked.id):
            await self._record(followed, followed.branch, partial(self._verdicts, context, [asked], True))
        followed.tools.append(call := OpenCall(followed.branch.fork(followed.turn), asked))
        call.finish = partial(tool_result, call, agent.name, asked)
        self._follow(followed, run, call)

    async def on_tool_end(self, context: Context, agent: Agent[Any], tool: Tool, result: object) -> None:
        followed, _ = await self._enter(context)
        wanted = context.tool_call_id if isinstance(context, ToolContext) else None, tool.name
        call = next((each for each in followed.tools if each.tool and (each.tool.id, each.tool.name) == wanted), None)
        if call is None:
            return
        followed.tools.remove(call)
        # The SDK turns a tool's exception into a result. Only that text, or the span if tracing is on, tells of it.
        failed = isinstance(result, str) and result.startswith(default_tool_error_function(context, Exception()))
        handled = _span_error(get_current_span()) or (result if failed else None)
        if isinstance(context, ToolContext) and (item := context.tool_call) is not None:
            result = read_items([ItemHelpers.tool_call_output_item(item, result)])[0].content
        await self._finish(followed, call, result=result, handled=handled)

    async def on_handoff(self, context: Context, from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        followed, _ = await self._enter(context)
        await self._record(followed, followed.branch, lambda mapper: mapper.handoff(from_agent.name, to_agent.name))

    def _adopt(self, frame: RunnerFrame) -> RunHooks[Any]:
        self._followed(frame)
        own = frame.options.get("hooks")
        return self if own is None or own is self else _Both(own, self)

    def _on_blocked(self, frame: RunnerFrame, verdict: dict[str, Any], stops_run: bool, call_id: str | None) -> None:
        followed = self._followed(frame)
        followed.root.trace = followed.root.trace or get_current_trace()
        if stops_run and followed.root is followed:
            followed.block = verdict
        else:
            name = fresh_name()
            for call in followed.tools:
                if call.tool and call.tool.id == call_id:
                    call.verdict = name
            event = partial(Mapper.output, agent=followed.agent, content=verdict, source="guardrail", name=name)
            followed.waiting.append(followed.at(branch := followed.branch.fork(), event))
            branch.join()

    def _on_ended(self, frame: RunnerFrame, result: Any, error: BaseException | None) -> None:
        followed = self._followed(frame)
        unfinished = [call for call in (followed.model, *followed.tools) if call and call in self._begun]
        followed.end(result, error, unfinished)
        if followed.root.run is not None:
            self._hand_over(followed, followed.root.run)
        for call in unfinished:
            self._end_call(call)

    def _commit_end(self, frame: RunnerFrame, quietly: bool) -> None:
        followed = self._followed(frame)
        self._hand_over(followed, run := self._name_run(followed.root))
        if followed.root is followed:
            self._commit_deferred(run, quietly=quietly)

    def _hand_over(self, followed: Followed, run: str) -> None:
        while followed.waiting:
            self._defer(run, followed.waiting.pop(0))
        if followed.is_own and not followed.frame.is_open:
            followed.is_own = False
            if followed.succeeded is None:
                self._note_suspended(run)
            else:
                self._note_finished(run, followed.succeeded)

    def _followed(self, frame: RunnerFrame) -> Followed:
        if self not in frame.watchers:
            outer = frame.outer.watchers.get(self) if frame.outer else None
            workflow = self._workflows.setdefault(frame.trace, Branch(Invocation())) if frame.trace else None
            frame.watchers[self] = Followed(frame, outer, workflow)
        followed: Followed = frame.watchers[self]
        return followed

    async def _enter(self, context: Context) -> tuple[Followed, str]:
        if (frame := current_frame.get()) is None and (frame := self._unwatched.get(id(context.usage))) is None:
            frame = self._unwatched[id(context.usage)] = RunnerFrame(None, None, {}, None)
            finalize(context.usage, self._unwatched.pop, id(context.usage), None)
        root = (followed := self._followed(frame)).root
        if (run := root.run) is None:
            root.trace = root.trace or get_current_trace()
            run = await asyncio.to_thread(self._name_run, root)
        self._hand_over(followed, run)
        return followed, run

    def _name_run(self, root: Followed) -> str:
        if root.run is not None:
            return root.run
        self._seal_due()
        trace, config = root.trace, root.frame.options.get("run_config") or {}
        config = config if isinstance(config, dict) else vars(config)
        traced = (trace and trace.export()) or {}
        metadata = {**(traced.get("metadata") or {}), **(config.get("trace_metadata") or {})}
        group = traced.get("group_id") or config.get("group_id")
        if not (group or root.frame.trace or config.get("trace_id")):
            group = _session_id(root.frame.options.get("session"))
        invocation = root.branch.invocation
        invocation.concerns(metadata.get("ledger_subjects"))
        invocation.metadata = {key: value for key, value in metadata.items() if not str(key).startswith("ledger_")}
        if group and self._named_run:  # so the run's name does not tell it
            with suppress(LedgerError):  # a remote ledger is out of reach, which the writes will report
                invocation.thread = self._pseudonym(str(group))
        if self._named_run or group or (trace and trace.trace_id != "no-op"):
            run = self._enter_thread(group or (trace and trace.trace_id))
        else:  # with tracing off, a trace has no id
            run = self._untraced.setdefault(trace, fresh_name()) if trace else fresh_name()
        root.run = run = root.run or run  # a guardrail's agent may have asked at the same time
        self._reread(run)
        if not (self._named_run or group):
            root.is_own = True
            self._note_opened(run)
        return run

    def _follow(self, followed: Followed, run: str, call: OpenCall) -> None:
        def fail(mapper: Mapper, error: Failure) -> None:
            followed.at(call.branch, partial(call.finish, error=error))(mapper)
            call.branch.join()

        self._begin_call(call, Begun(run, fail))

    async def _finish(self, followed: Followed, call: OpenCall, **outcome: Any) -> RecordRef | None:
        try:
            return await self._record(followed, call.branch, partial(call.finish, **outcome), ends=call)
        finally:
            call.branch.join()

    async def _record(self, followed: Followed, branch: Branch, event: Event[Result], **options: Any) -> Result | None:
        assert followed.root.run is not None
        write = partial(self._record_event, followed.root.run, followed.at(branch, event), **options)
        # A cancelled run would take a write that has not started out of the executor's queue.
        return await asyncio.shield(asyncio.to_thread(write))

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


def _session_id(session: Any) -> str | None:
    try:
        return str(session.session_id) if session is not None else None
    except (AttributeError, ValueError):  # one that the provider keeps has no id before its first turn
        return None


def _notice(sink: Sink, handle: Handle) -> None:
    """Tell the hooks of the run that is under way, if one is, of a record that its code makes by hand."""
    frame = current_frame.get()
    for hooks, followed in list(frame.watchers.items()) if frame and frame.is_open else ():
        if isinstance(hooks, LedgerHooks) and (run := followed.root.run or hooks._named_run):
            hooks._include(run, followed.branch, sink, handle)


bystanders.append(_notice)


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


class _Both(RunHooks[Any]):
    """The hooks that a run inside a tool was given, and the adapter's."""

    def __init__(self, own: RunHooks[Any], adapter: LedgerHooks) -> None:
        for name in dir(self):
            if name.startswith("on_"):
                setattr(self, name, partial(self._call, getattr(adapter, name), getattr(own, name)))

    @staticmethod
    async def _call(first: Any, second: Any, *args: Any, **kwargs: Any) -> None:
        await first(*args, **kwargs)
        await second(*args, **kwargs)
