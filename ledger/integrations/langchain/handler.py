"""The callback handler.

The handler is synchronous on purpose. Under asyncio LangChain calls such a handler in a thread, so the loop never
waits for the disk; and in a synchronous chain it swallows the errors of an asynchronous one.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Unpack
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.documents import Document as FoundDocument
from langchain_core.outputs import LLMResult
from langchain_core.runnables.config import var_child_runnable_config

from ledger.errors import LossError
from ledger.integrations.committer import Begun, Event, Result
from ledger.integrations.langchain import events
from ledger.integrations.langchain.objects import (
    callers_metadata,
    commands_in,
    is_graph,
    nodes_after,
    read_all,
    read_context,
)
from ledger.integrations.langchain.running import INNER_NODE, Invoked, Running, node_path
from ledger.integrations.langchain.state import wordings
from ledger.integrations.recorder import LedgerOrRun, Recorder, RecorderOptions
from ledger.limits import MAX_OPEN_CALLS
from ledger.mapping.mapper import Branch, Invocation, Mapper, Message, RecordRef
from ledger.mapping.messages import texts_in
from ledger.mapping.redact import describe_error
from ledger.recording.adapters import bystanders
from ledger.recording.batch import Sink
from ledger.recording.handle import Handle
from ledger.records.names import check_name, fresh_name

try:  # LangGraph tells only handlers of this class that it has stopped at a static breakpoint
    from langgraph.callbacks import GraphCallbackHandler
except ImportError:
    GraphCallbackHandler = BaseCallbackHandler  # type: ignore[assignment, misc]

_PULLED = "__pregel_pull"  # starts the path of a node that reads the state, and was not sent something else


class LedgerCallbackHandler(Recorder, GraphCallbackHandler):
    """The adapter for LangChain and LangGraph. Pass it in `config={"callbacks": [handler]}`.

    One handler serves any number of threads and graphs at once. A config's `metadata` may give `ledger_run`,
    `ledger_agent`, `ledger_subjects`, `ledger_act`, `ledger_relationship`, `ledger_thesis`, and for
    `Command(resume=...)` `ledger_approver`.

    Args:
        ledger: A ledger, embedded or remote, or one of its runs.
        run: The run's name. With none, each thread or else each invocation has a run of its own.
        agent: The agent of calls outside any graph.
        options: Those of `Recorder`.

    Raises:
        InputError: If an argument is not of its sort.
    """

    def __init__(
        self, ledger: LedgerOrRun, run: str | None = None, *, agent: str = "agent", **options: Unpack[RecorderOptions]
    ) -> None:
        super().__init__(ledger, run, **options)
        self.raise_error = self.on_error == "raise"
        self._agent = agent
        self._running: dict[UUID, Running] = {}

    def __deepcopy__(self, _memo: object) -> LedgerCallbackHandler:
        """Models and configs are copied with their callbacks, and the copy must go on recording here."""
        return self

    def on_chain_start(self, serialized: dict[str, Any] | None, inputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        running, metadata = self._start(run_id, **kwargs), kwargs.get("metadata") or {}
        invoked = running.invoked
        self._receive(running, inputs)
        if running.parent is None:
            invoked.invocation.id = fresh_name()
        elif running.is_node:
            with self._reading(running):
                self._enter_node(running, inputs, is_pulled=metadata.get("langgraph_path", "-")[0] == _PULLED)
        if (
            not running.is_node
            and is_graph(inputs, "Command")
            and inputs.resume is not None
            and running.first_sight(inputs)
        ):
            invoked.invocation.turns += texts_in(inputs.resume)
            approver = metadata.get("ledger_approver")
            try:
                self._write(running, partial(events.approve, self._questions_of, running, inputs, approver))
            except Exception:
                del self._running[run_id]  # no end follows a start that failed
                raise

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if (running := self._running.pop(run_id, None)) is None:
            return
        if "inputs" in kwargs:
            self._receive(running, kwargs["inputs"])
        if running.is_node:
            self._add_to_state(running, outputs)
            for command in commands_in(outputs):
                self._hand_off(running, command, running.nodes[:-1])
        running.join()
        if running.parent is None:
            invoked = running.invoked
            result, extended = None, list[str]()
            if (invoked.has_nodes or invoked.has_calls) and not invoked.is_interrupted:
                with self._reading(running):
                    result, extended = invoked.changes.result(outputs)
            self._end(running, result, extended, succeeded=True)

    def on_interrupt(self, event: Any) -> None:
        """Note that a graph has stopped to wait, and so has no result yet."""
        if running := self._running.get(event.run_id):
            running.invoked.is_interrupted = True

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if (running := self._running.pop(run_id, None)) is None:
            return
        if running.parent is None and not isinstance(error, Exception):  # a cancelled call reports no end
            self._give_up(list(running.invoked.calls), error)
        if is_graph(error, "ParentCommand"):
            if running.is_node and running.first_sight(error):
                self._add_to_state(running, error.args[0])
                self._hand_off(running, error.args[0], [node for node in running.nodes if not node.isdigit()][:-2])
        elif is_graph(error, "GraphBubbleUp"):
            self._ask(running, error)
        elif not isinstance(error, GeneratorExit) and running.first_sight(error):  # a reader may stop early
            self._record(
                running, lambda mapper: mapper.failure(running.agent, error, after=[running.last]), quietly=True
            )
        running.join()
        if running.parent is None:
            self._end(running, None, [], succeeded=False)

    def on_chat_model_start(
        self, serialized: dict[str, Any], messages: list[list[Any]], *, run_id: UUID, **kwargs: Any
    ) -> None:
        self._start_model([each for prompt in messages for each in read_all(prompt)], run_id, **kwargs)

    def on_llm_start(self, serialized: dict[str, Any], prompts: list[str], *, run_id: UUID, **kwargs: Any) -> None:
        self._start_model([Message("user", prompt) for prompt in prompts], run_id, **kwargs)

    @property
    def on_llm_new_token(self) -> Callable[..., Any]:
        """The callback for a streamed token. On an event loop it is a coroutine, or a cancellation could drop one."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return self._note_token
        return self._note_token_on_loop

    def _note_token(self, token: Any, *, chunk: Any = None, run_id: UUID, **kwargs: Any) -> None:
        if running := self._running.get(run_id):
            running.streamed.append(chunk or token)

    async def _note_token_on_loop(self, token: Any, **kwargs: Any) -> None:
        self._note_token(token, **kwargs)

    def on_stream_event(self, event: Any, *, run_id: UUID, **kwargs: Any) -> None:
        match event:
            case {"delta": {"text": str(text)} | {"reasoning": str(text)}}:
                self._note_token(text, run_id=run_id)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        self._finish(run_id, response=response)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._finish(run_id, error=error, response=kwargs.get("response"))

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **kwargs: Any) -> None:
        running, inputs = self._start(run_id, **kwargs), kwargs.get("inputs")
        running.tool, running.call_id = running, kwargs.get("tool_call_id") or None
        running.label = (serialized or {}).get("name") or kwargs.get("name") or "tool"
        self._follow(run_id, running, partial(events.tool_result, running, input_str if inputs is None else inputs))

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        self._finish(run_id, output=output)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if not is_graph(error, "GraphBubbleUp"):
            self._finish(run_id, error=error)
        elif running := self._running.pop(run_id, None):
            self._end_call(run_id)
            self._ask(running, error)
            running.join()

    def on_retriever_start(self, serialized: dict[str, Any], query: str, *, run_id: UUID, **kwargs: Any) -> None:
        running = self._start(run_id, **kwargs)
        self._follow(run_id, running, partial(events.retrieval, running, query))

    def on_retriever_end(self, documents: Sequence[FoundDocument], *, run_id: UUID, **kwargs: Any) -> None:
        self._finish(run_id, documents=documents)

    def on_retriever_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._finish(run_id, error=error)

    def _start(self, run_id: UUID, **kwargs: Any) -> Running:
        parent_id, tags, metadata = kwargs.get("parent_run_id"), kwargs.get("tags") or [], kwargs.get("metadata") or {}
        parent = self._running.get(parent_id) if parent_id else None
        invoked = parent.invoked if parent else self._invoke(str(parent_id or run_id), tags, metadata)
        invoked.invocation.concerns(metadata.get("ledger_subjects"))
        running = self._running[run_id] = Running(parent, invoked, metadata, self._agent)
        for tag in tags if parent else ():
            if tag.startswith("graph:step:"):
                running.is_node = metadata.get("langgraph_node") != "__start__"
                # A task of the functional API is in its caller's step, and yet may follow another.
                is_task = any(isinstance(part, tuple | list) for part in metadata.get("langgraph_path", ()))
                running.step = None if is_task else (parent_id, tag)
                running.fork()
            elif tag.startswith("map:key:"):
                running.step = parent_id
        if len(self._running) > MAX_OPEN_CALLS:  # cancelled calls may never report an end
            for oldest in list(self._running)[: MAX_OPEN_CALLS // 100]:
                self._running.pop(oldest, None)
        return running

    def _invoke(self, root: str, tags: list[str], metadata: Mapping[str, Any]) -> Invoked:
        self._seal_due()
        thread, named = str(metadata.get("thread_id", "")), metadata.get("ledger_run") or self._named_run
        run = check_name(named or (self._enter_thread(thread) if thread else root), "run's name")
        lane = root if named and not thread else None
        invocation = Invocation(lane, metadata=callers_metadata(metadata), tags=tags, resumes=bool(thread))
        invoked = Invoked(run, thread, bool(named), invocation)
        self._reread(run)
        if invoked.is_own:
            self._note_opened(run)
        return invoked

    def _receive(self, running: Running, inputs: Any) -> None:
        """Note the invocation's input. A chain that streams does not know it at its start, but its first step does."""
        invoked = running.invoked
        match inputs:
            case {"input": str(""), **others} if not others:
                pass
            case _ if invoked.invocation.given is None and not running.tool and not invoked.branch.has_past():
                with self._reading(running):
                    invoked.changes.receive(inputs)

    def _enter_node(self, running: Running, inputs: Any, is_pulled: bool) -> None:
        invoked = running.invoked
        is_first, invoked.has_nodes = not invoked.has_nodes, True
        running.inputs, running.found = inputs, wordings(inputs)
        if is_first and invoked.thread and is_pulled and (variables := invoked.changes.restore(inputs)):
            event = partial(Mapper.restored, variables=variables, name=fresh_name())
            self._defer(invoked.run, self._in_place(running, event, invoked.opening))

    @contextmanager
    def _reading(self, running: Running) -> Iterator[None]:
        """Turn an error into a gap. A program's data may be anything, and other threads may be changing it."""
        try:
            yield
        except Exception as error:
            reason, about = "Part of the program's state could not be read.", {"error": describe_error(error)}
            gap = partial(Mapper.gap, agent=running.agent, reason=reason, name=fresh_name(), metadata=about)
            self._defer(running.invoked.run, self._in_place(running, gap))

    def _start_model(self, messages: list[Message], run_id: UUID, **kwargs: Any) -> None:
        metadata, settings, options = (kwargs.get(name) or {} for name in ("metadata", "invocation_params", "options"))
        model = settings.get("model") or metadata.get("ls_model_name") or settings.get("model_name")
        conversation = settings.get("conversation")
        request = {
            "model": model and str(model),
            "settings": settings,
            "continues": settings.get("previous_response_id") or (conversation and str(conversation)),
            "structured": any("ls_structured_output_format" in each for each in (settings, options, metadata)),
        }
        running = self._start(run_id, **kwargs)
        self._follow(run_id, running, partial(events.model_call, running, read_context(messages, settings), request))

    def _follow(self, run_id: UUID, running: Running, finish: Callable[..., RecordRef]) -> None:
        def fail(mapper: Mapper, error: BaseException | str) -> None:
            self._in_place(running, partial(finish, error=error))(mapper)
            running.join()

        running.finish, running.invoked.has_calls = finish, True
        running.fork()
        running.invoked.calls.add(run_id)
        self._begin_call(run_id, Begun(running.invoked.run, fail))

    def _finish(self, run_id: UUID, error: BaseException | None = None, **outcome: Any) -> None:
        running = self._running.pop(run_id, None)
        if running is None or running.finish is None:
            self._lose(self._named_run or str(run_id), LossError("a call ended whose start is not known"))
            self._end_call(run_id)
            return
        running.invoked.calls.discard(run_id)
        if error is not None:
            running.first_sight(error)
        if error is None or run_id in self._begun:  # or it was given up already
            # A failed write must not hide the error that is being recorded.
            self._record(
                running, partial(running.finish, error=error, **outcome), quietly=error is not None, ends=run_id
            )
        running.join()
        if running.parent is None and running.invoked.is_own:
            self._note_finished(running.invoked.run, error is None)

    def _add_to_state(self, running: Running, outputs: Any) -> None:
        """Have a node's update join the next commit. Nothing outside the program has seen it yet."""
        with self._reading(running):
            messages, changed, extended = running.invoked.changes.added(running.inputs, running.found, outputs)
            if messages or changed:
                running.invoked.writer = running.agent
                event = partial(events.state, running, fresh_name(), messages, changed, extended)
                self._defer(running.invoked.run, self._in_place(running, event))

    def _end(self, running: Running, result: Any, extended: list[str], *, succeeded: bool) -> None:
        invoked = running.invoked

        def end(mapper: Mapper) -> None:
            agent = invoked.writer or running.agent
            if result is not None:
                mapper.result(agent, result, metadata={"extends": extended} if extended else None)
            mapper.end(agent)

        if invoked.is_own:
            self._note_finished(invoked.run, succeeded)
        self._write(running, end, quietly=not succeeded)

    def _in_place(self, running: Running, event: Event[Result], branch: Branch | None = None) -> Event[Result]:
        def in_place(mapper: Mapper) -> Result:
            if (invoked := running.invoked).is_named and invoked.thread:  # so the run's name does not tell it
                invoked.invocation.lane = invoked.invocation.thread = self._pseudonym(invoked.thread)
            with mapper.at(branch or running.branch):
                return event(mapper)

        return in_place

    def _write(self, running: Running, event: Event[Result], **options: Any) -> Result | None:
        return self._record_event(running.invoked.run, self._in_place(running, event), **options)

    def _record(self, running: Running, event: Event[RecordRef], **options: Any) -> None:
        record = self._write(running, event, **options)
        outer: Running | None = running
        while record and outer:
            outer.last = record
            outer = outer.parent

    def _hand_off(self, running: Running, command: Any, graph: Sequence[str]) -> None:
        targets = [node_path([*graph, node]) for node in nodes_after(command) if not INNER_NODE.fullmatch(node)]

        def hand_off(mapper: Mapper) -> None:
            causes = [
                running.last or mapper.latest(running.agent),
                *mapper.lane.handoffs_to(running.agent, running.places),
            ]
            for target in targets:
                mapper.handoff(running.agent, target, places=running.places, after=causes)

        if targets:
            self._write(running, hand_off)

    def _questions_of(self, running: Running) -> str:
        """Return how the ids of a thread's questions start, which keeps apart threads that share a run."""
        return f"{self._pseudonym(running.invoked.thread)}/"

    def _ask(self, running: Running, error: BaseException) -> None:
        if is_graph(error, "GraphInterrupt"):
            running.invoked.is_interrupted = True
            for interrupt in error.args[0]:
                if running.first_sight(interrupt):
                    self._write(running, partial(events.question, self._questions_of, running, interrupt))


def _notice(sink: Sink, handle: Handle) -> None:
    """Tell the handlers of the runnable that is running, if one is, of a record that its code makes by hand."""
    callbacks = (var_child_runnable_config.get() or {}).get("callbacks")
    if isinstance(callbacks, BaseCallbackManager) and (inside := callbacks.parent_run_id):
        for handler in callbacks.handlers:
            if isinstance(handler, LedgerCallbackHandler) and (running := handler._running.get(inside)):
                handler._include(running.invoked.run, running.branch, sink, handle)


bystanders.append(_notice)
