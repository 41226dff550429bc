"""Sees what the SDK tells no hook: where a run begins and ends, what a model is really sent, and guardrails' verdicts.

It wraps the runner, the guardrails and each `Model`, once. Outside a run that an adapter follows, they only pass the
call on. A tracing processor would not do: the SDK swallows its errors, and tracing may be off.
"""

from __future__ import annotations

import asyncio
import inspect
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, wraps
from typing import Any
from weakref import WeakSet

from agents import (
    InputGuardrail,
    Model,
    OutputGuardrail,
    ToolInputGuardrail,
    ToolOutputGuardrail,
    get_current_span,
    get_current_trace,
)
from agents.run import AgentRunner

_GUARDRAILS = (InputGuardrail, OutputGuardrail, ToolInputGuardrail, ToolOutputGuardrail)


@dataclass
class ModelRequest:
    """A model call as the model got it."""

    model: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)  # of `Model.get_response`
    streamed: list[str] = field(default_factory=list)
    error: BaseException | None = None


class Watcher(ABC):
    """Hooks that are told of these things too."""

    @abstractmethod
    def _adopt(self, frame: RunnerFrame) -> Any:
        """Follow a run that was given these hooks, or that starts inside such a one. Return the hooks for it."""

    @abstractmethod
    def _on_blocked(self, frame: RunnerFrame, verdict: dict[str, Any], stops_run: bool, call_id: str | None) -> None:
        """Note a guardrail's verdict. It runs on the event loop, as `_on_ended` does."""

    @abstractmethod
    def _on_ended(self, frame: RunnerFrame, result: Any, error: BaseException | None) -> None:
        """Note that a run is over, with its result or its error."""

    @abstractmethod
    def _commit_end(self, frame: RunnerFrame, quietly: bool) -> None:
        """Make durable what those two noted. It runs in a thread."""


class RunnerFrame:
    """One `Runner.run`. `options` are its keyword arguments."""

    def __init__(self, agent: Any, given: Any, options: dict[str, Any], outer: RunnerFrame | None) -> None:
        self.is_open: bool = True
        self.agent = agent
        self.given = given
        self.options = options
        self.outer = outer if outer and outer.is_open else None  # the run whose tool or guardrail started it
        self.span = get_current_span()
        self.trace = get_current_trace()  # if the program opened one
        self.watchers: dict[Watcher, Any] = {}  # with what each keeps of it
        self.request: ModelRequest | None = None  # the call that is under way

    def end(self, result: Any, error: BaseException | None) -> None:
        self.is_open = False
        for watcher in list(self.watchers):
            watcher._on_ended(self, result, error)

    async def commit_end(self, quietly: bool) -> None:
        for watcher in list(self.watchers):
            await asyncio.to_thread(watcher._commit_end, self, quietly)


current_frame: ContextVar[RunnerFrame | None] = ContextVar("ledger_agents_frame", default=None)
_watched: WeakSet[type] = WeakSet()


def _open(agent: Any, given: Any, options: dict[str, Any]) -> RunnerFrame:
    frame, hooks = RunnerFrame(agent, given, options, current_frame.get()), options.get("hooks")
    inherited = list(frame.outer.watchers) if frame.outer else []
    for watcher in dict.fromkeys([hooks, *inherited] if isinstance(hooks, Watcher) else inherited):
        options["hooks"] = watcher._adopt(frame)
    return frame


def _watch_run(run: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run)
    async def watched(runner: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
        token = current_frame.set(frame := _open(starting_agent, input, options))
        try:
            result = await run(runner, starting_agent, input, **options)
        except BaseException as error:
            frame.end(None, error)
            if not isinstance(error, GeneratorExit):
                await frame.commit_end(quietly=True)
            raise
        finally:
            current_frame.reset(token)
        frame.end(result, None)
        await frame.commit_end(quietly=False)
        return result

    return watched


def _watch_streamed_run(run: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run)
    def watched(runner: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
        token = current_frame.set(frame := _open(starting_agent, input, options))
        try:
            result = run(runner, starting_agent, input, **options)
        finally:
            current_frame.reset(token)

        def end(task: Any) -> None:
            frame.end(result, asyncio.CancelledError() if task.cancelled() else task.exception())
            for watcher in list(frame.watchers):
                with suppress(RuntimeError):  # the loop is shutting down, and `close` will commit it
                    task.get_loop().run_in_executor(None, watcher._commit_end, frame, True)

        result.run_loop_task.add_done_callback(end)
        return result

    return watched


def _watch_guardrail(check: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(check)
    async def watched(guardrail: Any, *args: Any, **kwargs: Any) -> Any:
        result = await check(guardrail, *args, **kwargs)
        if (frame := current_frame.get()) is None or not frame.watchers:
            return result
        if isinstance(guardrail, InputGuardrail | OutputGuardrail):
            output, call_id = result.output, None
            behavior = {"type": "raise_exception" if output.tripwire_triggered else "allow"}
        else:
            output, behavior = result, result.behavior
            call_id = (args[0] if args else kwargs["data"]).context.tool_call_id
        if behavior["type"] != "allow":
            verdict = {"blocked_by": guardrail.get_name(), "info": output.output_info}
            verdict |= {"message": behavior["message"]} if "message" in behavior else {}
            for watcher in list(frame.watchers):
                watcher._on_blocked(frame, verdict, behavior["type"] == "raise_exception", call_id)
        return result

    return watched


def _note_request(model: Any, args: Any, kwargs: Any) -> ModelRequest | None:
    """Note what a model is called with. One may wrap another: the innermost is called last, so what it got stays."""
    frame = current_frame.get()
    if (request := frame.request if frame else None) is not None:
        names = list(inspect.signature(Model.get_response).parameters)[1:] if args else []
        request.arguments = {**dict(zip(names, args, strict=False)), **kwargs}
        name = getattr(model, "model", None)  # the interface has no name; the SDK's own models keep it here
        request.model = name if isinstance(name, str) else request.model
    return request


def _watch_response(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    async def watched(model: Any, *args: Any, **kwargs: Any) -> Any:
        request = _note_request(model, args, kwargs)
        try:
            return await method(model, *args, **kwargs)
        except BaseException as error:
            if request is not None:
                request.error = error
            raise

    return watched


def _watch_stream(method: Callable[..., Any]) -> Callable[..., Any]:
    async def follow(request: ModelRequest, events: Any) -> AsyncIterator[Any]:
        request.streamed = said = []  # the innermost model's list stays, so each piece is in it once
        try:
            async for event in events:
                if event.type.endswith(".delta") and "audio" not in event.type and isinstance(event.delta, str):
                    said.append(event.delta)
                yield event
        except Exception as error:
            request.error = error
            raise
        finally:
            if inspect.isasyncgen(events):
                await events.aclose()

    @wraps(method)
    def watched(model: Any, *args: Any, **kwargs: Any) -> Any:
        request, events = _note_request(model, args, kwargs), method(model, *args, **kwargs)
        return events if request is None else follow(request, events)

    return watched


@cache
def watch_runner() -> None:
    for kind, name, watch in (
        (AgentRunner, "run", _watch_run),
        (AgentRunner, "run_streamed", _watch_streamed_run),
        *((each, "run", _watch_guardrail) for each in _GUARDRAILS),
    ):
        setattr(kind, name, watch(getattr(kind, name)))


def watch_models() -> None:
    """Wrap the classes of models that are new. A provider imports its own only when it is first needed."""
    kinds = Model.__subclasses__()
    for kind in kinds:
        kinds += kind.__subclasses__()
        if kind not in _watched:
            _watched.add(kind)
            for name, watch in (("get_response", _watch_response), ("stream_response", _watch_stream)):
                if inspect.isfunction(method := vars(kind).get(name)):
                    setattr(kind, name, watch(method))
