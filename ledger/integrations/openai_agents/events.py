"""What the hooks keep of a `Runner.run`, and hand to the mapping under its run's lock."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from agents import RunState, get_current_span

from ledger.integrations.committer import UNFINISHED, Event, Result
from ledger.integrations.openai_agents.items import read_context, read_items
from ledger.integrations.openai_agents.watching import ModelRequest, RunnerFrame
from ledger.mapping.mapper import Branch, Invocation, Mapper, Message, RecordRef, ToolCall
from ledger.records.names import fresh_name

Failure = BaseException | str | None


class OpenCall:
    """A model call or a tool call that has begun."""

    def __init__(self, branch: Branch, tool: ToolCall | None = None) -> None:
        self.branch = branch
        self.tool = tool
        self.span = get_current_span()
        self.inner: RecordRef | None = None  # the last decision of an agent that ran inside it
        self.verdict: str | None = None  # the record of a guardrail that replaced its result
        self.finish: Callable[..., RecordRef]


class Followed:
    """One `Runner.run`. One that a tool or a guardrail starts is a branch of the same invocation."""

    def __init__(self, frame: RunnerFrame, outer: Followed | None, workflow: Branch | None) -> None:
        """`workflow` has the runs that ended before it, inside a trace that the program opened."""
        self.workflow = workflow
        self.frame = frame
        self.root: Followed = outer.root if outer else self
        self.within = next((call for call in outer.tools if call.span is frame.span), None) if outer else None
        if outer is not None:
            self.branch: Branch = (self.within.branch if self.within else outer.branch).fork()
        elif workflow is not None and workflow.has_past():  # so code may have made its input of their results
            self.branch = Branch(Invocation(lane := fresh_name(), id=lane), workflow, len(workflow.done))
        else:
            given = read_items(frame.given) if isinstance(frame.given, str | list) else None
            self.branch = Branch(
                Invocation(lane := fresh_name(), given, id=lane if frame.agent else None, reports_all=True)
            )
        self.agent: str | None = frame.agent and frame.agent.name
        self.run: str | None = None
        self.trace: Any = None
        self.is_own = False
        self.model: OpenCall | None = None
        self.tools: list[OpenCall] = []
        self.turn = 0
        self.conversation: list[Message] = []
        self.block: dict[str, Any] | None = None  # the verdict of the guardrail that stopped it
        self.waiting: list[Event[object]] = []  # what happened where nothing could be committed
        self.succeeded: bool | None = None  # None while it runs, or waits for approval

    def at(self, branch: Branch, event: Event[Result]) -> Event[Result]:
        def in_place(mapper: Mapper) -> Result:
            invocation, given = branch.invocation, self.root.frame.given
            if isinstance(given, RunState) and not invocation.resumes:  # it goes on in the lane where it stopped
                calls = (mapper.caller(each.call_id) for each in given.get_interruptions())
                invocation.lane = next((call.lane for call in calls if call), invocation.lane)
                invocation.resumes = True
            with mapper.at(branch):
                return event(mapper)

        return in_place

    def end(self, result: Any, error: BaseException | None, unfinished: list[OpenCall]) -> None:
        """Add the run's end to what waits."""
        name, is_paused = fresh_name(), bool(result and result.interruptions)
        output = None if result is None or error or is_paused else result.final_output

        def record(mapper: Mapper) -> None:
            for number, call in enumerate(() if is_paused else unfinished):
                with mapper.at(call.branch):
                    call.finish(mapper, error=error or UNFINISHED, name=f"{name}/{number}")
                call.branch.join()
            if self.root is not self:
                return
            if self.branch.invocation.given is None and not self.turn and isinstance(self.frame.given, str | list):
                mapper.written(self.agent, read_items(self.frame.given), name=f"{name}/given")
            if self.block is not None or output is not None:
                mapper.result(self.agent, self.block or self._as_answer(output), name=name)
            elif error is not None and not unfinished:
                mapper.failure(self.agent, error, name=name, after=[mapper.lane.decision])
            mapper.end(self.agent)

        self.succeeded = None if is_paused else output is not None or self.block is not None
        self.waiting.append(self.at(self.branch, record))
        self.branch.join()
        if self.workflow is not None and self.branch.parent is None:
            self.workflow.done.append(self.branch)

    def _as_answer(self, output: Any) -> Any:
        """Return the last answer if `output` is its text, or the data that the SDK parsed from it."""
        last = self.conversation[-1] if self.conversation else None
        if last is None or last.role != "assistant" or last.calls:
            return output
        return last if not isinstance(output, str) or output == last.content else output


def model_call(
    followed: Followed,
    agent: str,
    instructions: str | None,
    shown: list[Message],
    request: ModelRequest,
    is_first: bool,
    mapper: Mapper,
    response: Any = None,
    output: Sequence[Message] = (),
    error: Failure = None,
    name: str = "",
) -> RecordRef:
    sent, within, usage = request.arguments, followed.within, response and response.usage
    if error is not None and request.streamed:
        output = [Message("assistant", "".join(request.streamed))]
    settings = sent.get("model_settings")
    return mapper.model_call(
        agent,
        read_context(instructions, shown, sent),
        output,
        name=name,
        model=request.model,
        settings=settings and {**vars(settings), **(settings.extra_args or {})},
        usage=usage and {field: getattr(usage, field) for field in ("input_tokens", "output_tokens", "total_tokens")},
        response_id=response and response.response_id,
        continues=sent.get("previous_response_id") or sent.get("conversation_id") if is_first else None,
        error=error and (request.error or error),
        prompted_by=mapper.caller(within.tool.id) if within and within.tool else None,
    )


def tool_result(
    call: OpenCall,
    agent: str,
    asked: ToolCall,
    mapper: Mapper,
    result: Any = None,
    handled: Failure = None,
    error: Failure = None,
    name: str = "",
) -> RecordRef:
    record = partial(mapper.tool_result, asked.name, result, call_id=asked.id, agent=agent, arguments=asked.arguments)
    cause = call.inner or (None if asked.id else mapper.latest(agent))
    cause = record(error=handled, after=[cause]) if handled else cause
    return record(name=name, error=error, after=[cause, mapper.find(call.verdict)])
