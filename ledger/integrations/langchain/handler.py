"""The callback handler.

The handler is synchronous on purpose. Under asyncio LangChain calls such a handler in a thread, so the loop never
waits for the disk; and in a synchronous chain it swallows the errors of an asynchronous one.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document as FoundDocument
from langchain_core.outputs import LLMResult

from ledger.integrations.langchain import events
from ledger.integrations.langchain.objects import commands_in, is_graph, read_message, written_by
from ledger.integrations.langchain.span import INNER_NODE, Span, node_path
from ledger.integrations.recorder import Begun, LossError, Recorder, Result
from ledger.limits import MAX_OPEN_CALLS
from ledger.mapping.mapper import Branch, Invocation, Mapper, Message, RecordRef
from ledger.records.names import check_name

Metadata = Mapping[str, Any] | None


class LedgerCallbackHandler(Recorder, BaseCallbackHandler):
    """Pass it in `config={"callbacks": [handler]}`. One handler serves any number of threads and graphs at once.

    A config's `metadata` may give `ledger_run`, `ledger_agent`, and for `Command(resume=...)` `ledger_approver`.
    `agent` names the agent of calls outside any graph. The other options are those of `Recorder`.
    """

    def __init__(self, ledger: Any, run: str | None = None, *, agent: str = "agent", **options: Any) -> None:
        super().__init__(ledger, run, **options)
        self.raise_error = self.on_error == "raise"
        self._agent = agent
        self._spans: dict[UUID, Span] = {}

    def __deepcopy__(self, _memo: object) -> LedgerCallbackHandler:
        """Models and configs are copied with their callbacks, and the copy must go on recording here."""
        return self

    def on_chain_start(
        self,
        serialized: dict[str, Any] | None,
        inputs: Any,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        tags: list[str] | None = None,
        metadata: Metadata = None,
        **kwargs: Any,
    ) -> None:
        span = self._start(run_id, parent_run_id, metadata)
        span.is_node = any(tag.startswith("graph:step:") for tag in tags or ())
        span.inputs = inputs
        if span.parent is None:
            self.reread(span.run)
        if not span.is_node and is_graph(inputs, "Command") and inputs.resume is not None and span.first_sight(inputs):
            try:
                self._write(
                    span,
                    partial(events.approve, self._questions_of, span, inputs, (metadata or {}).get("ledger_approver")),
                )
            except Exception:
                del self._spans[run_id]  # no end follows a start that failed
                raise

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if (span := self._spans.pop(run_id, None)) and span.is_node:
            if written := written_by(span.inputs, outputs):
                self._write(span, partial(events.node_messages, span, written))
            for command in commands_in(outputs):
                self._hand_off(span, command, span.nodes[:-1])

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if (span := self._spans.pop(run_id, None)) is None:
            return
        if is_graph(error, "ParentCommand"):
            if span.is_node and span.first_sight(error):
                self._hand_off(span, error.args[0], [node for node in span.nodes if not node.isdigit()][:-2])
        elif is_graph(error, "GraphBubbleUp"):
            self._ask(span, error)
        elif not isinstance(error, GeneratorExit) and span.first_sight(error):  # a reader may stop early
            self._record(span, lambda mapper: mapper.failure(span.agent, error, after=[span.last]), quietly=True)

    def on_chat_model_start(
        self, serialized: dict[str, Any], messages: list[list[Any]], *, run_id: UUID, **kwargs: Any
    ) -> None:
        self._start_model([read_message(message) for prompt in messages for message in prompt], run_id, **kwargs)

    def on_llm_start(self, serialized: dict[str, Any], prompts: list[str], *, run_id: UUID, **kwargs: Any) -> None:
        self._start_model([Message("user", prompt) for prompt in prompts], run_id, **kwargs)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        self._finish(run_id, response=response)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._finish(run_id, error=error, response=kwargs.get("response"))

    def on_tool_start(
        self,
        serialized: dict[str, Any],
        input_str: str,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        metadata: Metadata = None,
        inputs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        span = self._start(run_id, parent_run_id, metadata)
        span.tool, span.call_id = span, kwargs.get("tool_call_id")
        span.label = (serialized or {}).get("name") or kwargs.get("name") or "tool"
        self._follow(run_id, span, partial(events.tool_result, span, input_str if inputs is None else inputs))

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        self._finish(run_id, output=output)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if not is_graph(error, "GraphBubbleUp"):
            self._finish(run_id, error=error)
        elif span := self._spans.pop(run_id, None):
            self.end(run_id)
            self._ask(span, error)

    def on_retriever_start(
        self,
        serialized: dict[str, Any],
        query: str,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        metadata: Metadata = None,
        **kwargs: Any,
    ) -> None:
        span = self._start(run_id, parent_run_id, metadata)
        self._follow(run_id, span, partial(events.retrieval, span, query))

    def on_retriever_end(self, documents: Sequence[FoundDocument], *, run_id: UUID, **kwargs: Any) -> None:
        self._finish(run_id, documents=documents)

    def on_retriever_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._finish(run_id, error=error)

    def _start(self, run_id: UUID, parent_id: UUID | None, metadata: Metadata) -> Span:
        parent, metadata = self._spans.get(parent_id) if parent_id else None, metadata or {}
        if parent is not None:
            run, thread = parent.run, parent.thread
        else:
            thread = str(metadata.get("thread_id", ""))
            named = metadata.get("ledger_run") or self.named_run
            run = named or (self.enter(thread) if thread else str(parent_id or run_id))
        span = self._spans[run_id] = Span(parent, check_name(run, "run's name"), thread, metadata, self._agent)
        if parent is None and named:
            span.lane = thread or str(parent_id or run_id)
        if len(self._spans) > MAX_OPEN_CALLS:  # cancelled calls may never report an end
            for oldest in list(self._spans)[: MAX_OPEN_CALLS // 100]:
                self._spans.pop(oldest, None)
        return span

    def _start_model(
        self,
        context: list[Message],
        run_id: UUID,
        parent_run_id: UUID | None = None,
        metadata: Metadata = None,
        invocation_params: Metadata = None,
        **_: Any,
    ) -> None:
        span, settings = self._start(run_id, parent_run_id, metadata), invocation_params or {}
        model = (metadata or {}).get("ls_model_name") or settings.get("model") or settings.get("model_name")
        self._follow(run_id, span, partial(events.model_call, span, context, model and str(model), settings))

    def _follow(self, run_id: UUID, span: Span, finish: Callable[..., RecordRef]) -> None:
        span.finish = finish
        self.begin(run_id, Begun(span.run, finish))

    def _finish(self, run_id: UUID, error: BaseException | None = None, **outcome: Any) -> None:
        self.end(run_id)
        span = self._spans.pop(run_id, None)
        if span is None or span.finish is None:
            self.lose(self.named_run or str(run_id), LossError("a call ended whose start is not known"))
            return
        if error is not None:
            span.first_sight(error)
        # A failed write must not hide the error that is being recorded.
        self._record(span, partial(span.finish, error=error, **outcome), quietly=error is not None)

    def _write(self, span: Span, event: Callable[[Mapper], Result], quietly: bool = False) -> Result | None:
        def in_lane(mapper: Mapper) -> Result:  # a thread's id may name a person
            with mapper.at(Branch(Invocation(self.pseudonym(span.lane) if span.lane and span.thread else span.lane))):
                return event(mapper)

        return self.record(span.run, in_lane, quietly=quietly)

    def _record(self, span: Span, event: Callable[[Mapper], RecordRef], quietly: bool = False) -> None:
        made = self._write(span, event, quietly)
        outer: Span | None = span
        while made and outer:
            outer.last = made
            outer = outer.parent

    def _hand_off(self, span: Span, command: Any, graph: Sequence[str]) -> None:
        goto = command.goto if isinstance(command.goto, list | tuple) else [command.goto]
        nodes: dict[Any, None] = dict.fromkeys(
            getattr(each, "node", None) or getattr(each, "value", each) for each in goto
        )
        targets = [node_path([*graph, node]) for node in nodes if not INNER_NODE.fullmatch(node)]

        def hand_off(mapper: Mapper) -> None:
            causes = [span.last or mapper.latest(span.agent), *mapper.lane.handoffs_to(span.agent, span.places)]
            for target in targets:
                mapper.handoff(span.agent, target, places=span.places, after=causes)

        if targets:
            self._write(span, hand_off)

    def _questions_of(self, span: Span) -> str:
        """Return how the ids of a thread's questions start, which keeps apart threads that share a run."""
        return f"{self.pseudonym(span.thread)}/"

    def _ask(self, span: Span, error: BaseException) -> None:
        for interrupt in error.args[0] if is_graph(error, "GraphInterrupt") else ():
            if span.first_sight(interrupt):
                self._write(span, partial(events.question, self._questions_of, span, interrupt))
