"""The one mapping from what happens in an agent runtime to records. Live adapters and trace imports both use it.

    a model call      a decision, bound to all that was in its context and marked `shown`
    a message         evidence, once in a run; a model's answer is its decision, and is not stored again
    a tool's result   evidence of the agent that asked for it, derived from that decision
    a handoff         a step of the one agent, from which the other's next decision derives
    an approval       a human's decision, bound to the question that was put to them
    a failure         evidence
    missing content   a gap

Each record's metadata says under "mapped" which of these it is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from ledger.mapping.binding import Binder, quoted
from ledger.mapping.drafter import After, Drafter, given
from ledger.mapping.messages import NOT_SENT, Document, Message, ToolCall, key_of, texts_in
from ledger.mapping.redact import Cleaner, Redact, describe_error, fit_name, safe_settings
from ledger.mapping.state import Call, Lane, Made, Recall
from ledger.recording.agent import Metadata
from ledger.records.handle import Handle
from ledger.records.names import check_name, fresh_name
from ledger.records.view import LogView
from ledger.tlog.keys import Signer

__all__ = ["NOT_SENT", "Call", "Document", "Made", "Mapper", "Message", "ToolCall"]

Result = TypeVar("Result")
Failure = BaseException | str

_NO_CONTENT = "{} was not recorded: the framework was set to send no content."


class Mapper:
    """Drafts one run's records and hands each to `emit`. It is not thread-safe, and does no I/O but in `catch_up`.

    It takes every draft as committed, so throw it away if a commit fails. An event whose `name` is in the run already
    drafts nothing; with no `name` it gets a fresh one. `after` lists records that an event derives from.
    """

    def __init__(
        self,
        run: str,
        emit: Callable[[Handle], object],
        *,
        imported: bool = False,
        redact: Redact | None = None,
        keys: Mapping[str, Signer] | None = None,
        recall: type[Recall] = Recall,
    ) -> None:
        self.clean = Cleaner(redact)
        self._lane: str | None = None
        self._start(Drafter(recall(check_name(run, "run's name")), emit, imported, keys or {}))

    def _start(self, drafter: Drafter) -> None:
        self._drafter, self.recall = drafter, drafter.recall
        self._binder = Binder(self._drafter, self.clean)
        self._evidence, self._refs, self.concerns = self._drafter.evidence, self._drafter.refs, self._drafter.concerns

    @property
    def run(self) -> str:
        """The run that drafts go to: the one that was named, or a continuation once `catch_up` has found it sealed."""
        return self.recall.run

    def catch_up(self, view: LogView) -> None:
        """Learn what the run holds already. It reads the records and bodies that are new, or all after an erasure."""
        before = self.run
        if not self.recall.catch_up(view):
            self._start(self._drafter.afresh())
            self.recall.catch_up(view)
        if self.run != before:
            self._binder = Binder(self._drafter, self.clean)

    @property
    def lane(self) -> Lane:
        return self.recall.lanes[self._lane]

    def in_lane(self, lane: str | None, event: Callable[[Mapper], Result]) -> Result:
        """Draft `event` as part of one of several conversations that share the run. `lane` is an opaque name."""
        self._lane = lane
        try:
            return event(self)
        finally:
            self._lane = None

    def find(self, name: str | None) -> Made | None:
        run = None if name is None else self.recall.names.get(name)
        return Made(run, name) if run and name else None

    def caller(self, call_id: str | None) -> Call | None:
        return None if call_id is None else self.recall.calls.get(call_id)

    def latest(self, agent: str | None) -> Made | None:
        """Return the agent's last decision, in this lane if it made one there."""
        agent = agent and fit_name(agent)
        in_lane = self._lane and self.lane.latest.get(agent)
        return in_lane or self.recall.latest.get(agent)

    def model_call(
        self,
        agent: str | None,
        context: Sequence[Message],
        output: Sequence[Message],
        *,
        name: str | None = None,
        model: str | None = None,
        settings: Metadata = None,
        error: Failure | None = None,
        prompted_by: Call | None = None,
        places: Sequence[str] = (),
        after: After = (),
        inferred: bool = False,
        outcome: bool = False,
        metadata: Metadata = None,
    ) -> Made:
        """Record a call, or with `error` its failure. `context` and `output` may each be NOT_SENT.

        `prompted_by` is the tool call inside which this agent runs: the caller then wrote its prompt, and no person.
        `places` are other names under which handoffs reach the agent, such as the nodes of a graph that it runs in.
        """
        if found := self.find(name):
            return found
        name, agent, recall = name or fresh_name(), agent and fit_name(agent), self.recall
        causes = [
            *after,
            *self.lane.handoffs_to(agent, places),
            *self.lane.approvals,
            prompted_by and prompted_by.decision,
        ]
        if context is NOT_SENT:
            shown = [self.gap(agent, _NO_CONTENT.format("The model's context"), name=f"{name}/context").name]
        else:
            shown, guessed = self._binder.bind(agent, name, context, prompted_by)
            inferred = inferred or guessed
        settings = self.clean(safe_settings(settings))
        facts = self._facts("model_call", metadata, model=model, settings=settings, places=list(places) or None)
        sent = () if output is NOT_SENT else output
        parts = [self.clean(message.body) for message in sent]
        if error is not None:
            facts.update(given(mapped="failure", partial_output=parts or None))
            content = self.clean(describe_error(error))
            return self._evidence(agent, name, content, "failure", facts, [*shown, *self._refs(causes)])
        content = _NO_CONTENT.format("The answer") if output is NOT_SENT else parts[0] if len(parts) == 1 else parts
        facts.update(
            given(
                parts=None if len(parts) == 1 else len(parts),
                ids=[message.id for message in sent if message.id] or None,
                calls={call.id: call.name for message in sent for call in message.calls if call.id} or None,
            )
        )
        self._drafter.author(agent).decide(
            content,
            name=name,
            evidence=shown,
            derived_from=self._refs(causes),
            shown=True,
            outcome=outcome,
            inferred=inferred,
            metadata=facts,
        )
        return recall.note("decision", name, agent, content, facts)

    def tool_result(
        self,
        tool: str,
        result: Any,
        *,
        call_id: str | None = None,
        agent: str | None = None,
        arguments: Any = None,
        name: str | None = None,
        error: Failure | None = None,
        after: After = (),
        metadata: Metadata = None,
    ) -> Made:
        """Record a result as the model will be shown it, or NOT_SENT. `agent` counts only if `call_id` is unknown."""
        if found := self.find(name):
            return found
        name, recall, call = name or fresh_name(), self.recall, self.caller(call_id)
        agent = call.agent if call else agent and fit_name(agent)
        causes = [call and call.decision, *after, *self.lane.approvals]
        facts = self._facts("tool_result", metadata, tool=tool, call_id=call_id, arguments=self.clean(arguments))
        if error is not None:
            facts["mapped"] = "failure"
            content = self.clean(describe_error(error))
            made = self._evidence(agent, name, content, "failure", facts, self._refs(causes))
            if call_id is not None:
                recall.results[call_id] = made, False
            return made
        if result is NOT_SENT:
            causes.append(self.gap(agent, _NO_CONTENT.format(f"The result of {tool}"), name=f"{name}/result"))
            facts["mapped"] = "tool_call"
            return self._evidence(agent, name, f"{tool} was called.", tool, facts, self._refs(causes))
        content = self.clean(result)
        earlier, only_shown = recall.results.get(call_id or "", (None, False))
        if earlier and only_shown and recall.known.get(key_of("tool", content, call_id)) == earlier.name:
            return earlier  # its span came after that of the model call which saw it
        cited = [*self._refs(causes), *quoted(content, recall.documents)]
        return self._evidence(agent, name, content, tool, facts, cited)

    def documents(
        self,
        agent: str | None,
        documents: Iterable[Document],
        *,
        query: Any = None,
        name: str | None = None,
        after: After = (),
        metadata: Metadata = None,
    ) -> Made:
        """Record a retrieval. A later model call is bound to those of the documents whose text is in its context."""
        if found := self.find(name):
            return found
        name, agent, retrieved = name or fresh_name(), agent and fit_name(agent), []
        for number, document in enumerate(documents):
            content, source = self.clean(document.content), self.clean(document.source)
            known = self.recall.known.get(key_of("document", content, source))
            if known is None:
                facts = given(mapped="document", source=source, document=self.clean(document.metadata or None))
                known = self._evidence(agent, f"{name}/{number}", content, source or "retriever", facts).name
            else:  # so that it is among the latest again
                self.recall.documents.append((known, max(texts_in(content), key=len, default="")))
            retrieved.append(known)
        content = {"query": self.clean(query), "documents": retrieved}
        facts = self._facts("retrieval", metadata)
        return self._evidence(agent, name, content, "retriever", facts, [*retrieved, *self._refs(after)])

    def handoff(
        self,
        source: str | None,
        target: str,
        *,
        name: str | None = None,
        places: Sequence[str] = (),
        after: After = (),
        inferred: bool = False,
        metadata: Metadata = None,
    ) -> Made:
        """Record that `source` passed the work on. With no `after`, it follows from the source's last decision."""
        if found := self.find(name):
            return found
        name, source, target = name or fresh_name(), source and fit_name(source), fit_name(target)
        causes = [*(list(after) or [self.latest(source)]), *self.lane.handoffs_to(source, places), *self.lane.approvals]
        facts = self._facts("handoff", metadata, to=target, places=list(places) or None)
        self._drafter.author(source).propose(
            f"Handed off to {target}", name=name, derived_from=self._refs(causes), inferred=inferred, metadata=facts
        )
        return self.recall.note("step", name, source, None, facts)

    def question(
        self,
        agent: str | None,
        shown: Any,
        question: str,
        *,
        name: str | None = None,
        after: After = (),
        inferred: bool = False,
    ) -> Made:
        """Record what is put to a person. `question` is the framework's id for it, which `approval` gives again."""
        if found := self.find(name):
            return found
        facts = {"mapped": "question", "question": question}
        agent, name = agent and fit_name(agent), name or fresh_name()
        return self._evidence(agent, name, self.clean(shown), "question", facts, self._refs(after), inferred)

    def approval(
        self,
        answer: Any,
        questions: Sequence[str],
        *,
        person: str = "human",
        identity: str | None = None,
        name: str | None = None,
    ) -> Made:
        """Record a person's answer. `person` is a permanent name for their role; `identity` can be erased."""
        if found := self.find(name):
            return found
        name, person = name or fresh_name(), fit_name(person)
        shown = [self.recall.questions.get(question) for question in questions]
        if not shown or None in shown:
            shown.append(self.gap(person, "What was shown to this person was not recorded.", name=f"{name}/shown"))
        facts = self._facts("approval", None, questions=list(questions))
        author = self._drafter.author(person, "human", identity)
        author.decide(self.clean(answer), name=name, evidence=self._refs(shown), shown=True, metadata=facts)
        return self.recall.note("decision", name, person, None, facts)

    def failure(
        self,
        agent: str | None,
        error: Failure,
        *,
        name: str | None = None,
        after: After = (),
        metadata: Metadata = None,
    ) -> Made:
        """Record a failure outside a model call or a tool."""
        return self.evidence(
            agent, describe_error(error), source="failure", name=name, after=after, metadata=metadata, mapped="failure"
        )

    def evidence(
        self,
        agent: str | None,
        content: Any,
        *,
        source: str | None = None,
        name: str | None = None,
        after: After = (),
        metadata: Metadata = None,
        mapped: str = "evidence",
    ) -> Made:
        """Record anything else, such as a span of an unknown convention."""
        if found := self.find(name):
            return found
        agent, facts = agent and fit_name(agent), self._facts(mapped, metadata)
        content, name = self.clean(content), name or fresh_name()
        return self._evidence(agent, name, content, source, facts, self._refs(after))

    def gap(self, agent: str | None, reason: str, *, name: str | None = None, metadata: Metadata = None) -> Made:
        """Record that something existed and is missing, such as a parent span. `reason` is not redacted."""
        if found := self.find(name):
            return found
        name, agent = name or fresh_name(), agent and fit_name(agent)
        self._drafter.author(agent).gap(reason, name=name, metadata=self._facts("gap", metadata))
        return self.recall.note("gap", name, agent, None, {})

    def written(self, agent: str | None, message: Message, *, after: After = ()) -> None:
        """Record an assistant's message that the agent's code made, unless a model gave it or it is known."""
        self._binder.written(agent, fresh_name(), message, list(after))

    def _facts(self, mapped: str, metadata: Metadata, **own: Any) -> dict[str, Any]:
        return given(mapped=mapped, lane=self._lane, **own, reported=self.clean(metadata) if metadata else None)
