"""The one mapping from what happens in an agent runtime to records. Live adapters and trace imports both use it.

    a model call      a decision, bound to all that was in its context and marked `shown`
    a message         evidence, once in a run; a model's answer is its decision, and is not stored again
    assembled text    evidence of the agent whose code made it, `inferred` from all that had finished before it
    a tool's result   evidence of the agent that asked for it, derived from that decision
    a handoff         a step of the one agent, from which the other's next decision derives
    an approval       a human's decision, bound to the question that was put to them
    a result          a decision of the program, unless it is just the last model's answer
    a failure         evidence
    missing content   a gap

Each record's metadata says under "mapped" which of these it is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeVar, cast
from weakref import ref

from ledger.mapping.binding import Binder, Bound, quoted
from ledger.mapping.branches import Branch, Invocation, RecordRef
from ledger.mapping.credentials import mask_variables, safe_settings
from ledger.mapping.discourse import Discourse, Fields, check_fields, voice
from ledger.mapping.drafter import After, Drafter, names_of, present
from ledger.mapping.messages import NOT_SENT, Document, Message, ToolCall, key_of, texts_in
from ledger.mapping.redact import Cleaner, Redact, describe_error, fit_name
from ledger.mapping.state import END, INPUT, AskedCall, Lane, RunState, is_stop_word
from ledger.recording.agent import Metadata
from ledger.recording.handle import Handle
from ledger.recording.late import APPLICATION
from ledger.recording.marks import draft_outcome, draft_seal
from ledger.records.names import check_name, fresh_name
from ledger.records.view import LogView
from ledger.tlog.keys import Signer

__all__ = [
    "APPLICATION",
    "INPUT",
    "NOT_SENT",
    "AskedCall",
    "Branch",
    "Document",
    "Invocation",
    "Mapper",
    "Message",
    "RecordRef",
    "ToolCall",
]

Failure = BaseException | str
Drafting = TypeVar("Drafting", bound=Callable[..., RecordRef | None])

LONG_TEXT = 1_024  # letters; of a text that was this long and grew, only what is new is recorded

_NO_CONTENT = "{} was not recorded: the framework was set to send no content."
_HELD = "The provider holds the earlier messages of this conversation, if there are any. They were not recorded."


def _holds(value: Any, written: Any) -> bool:
    """Tell whether a value of the state is what was written to it, or has had that added to it."""
    if isinstance(value, list) and written is not None:
        return all(each in value for each in (written if isinstance(written, list) else [written]))
    if isinstance(value, dict) and isinstance(written, dict):
        return all(key in value and _holds(value[key], each) for key, each in written.items())
    if isinstance(value, str) and isinstance(written, str) and len(value) > LONG_TEXT:
        return value.endswith(written)
    return bool(value == written or (written is None and not value))


def _once(draft: Drafting) -> Drafting:
    """Have an event draft nothing if its `name` is in the run already, and give it a fresh one if it has none."""

    @wraps(draft)
    def once(mapper: Mapper, *args: Any, name: str = "", **kwargs: Any) -> Any:
        return mapper.find(name) or draft(mapper, *args, name=name or fresh_name(), **kwargs)

    return cast(Drafting, once)


class Mapper:
    """Drafts one run's records and hands each to `emit`. It is not thread-safe, and does no I/O but in `catch_up`.

    It takes every draft as committed, so throw it away if a commit fails. An event whose `name` is in the run already
    drafts nothing; with no `name` it gets a fresh one. `after` lists records that an event derives from. `metadata`
    is stored under "reported". Draft each event inside `at`, which says where and when it happened.
    """

    def __init__(
        self,
        run: str,
        emit: Callable[[Handle], object],
        *,
        imported: bool = False,
        redact: Redact | None = None,
        keys: Mapping[str, Signer] | None = None,
        discourse: Discourse | None = None,
        state: type[RunState] = RunState,
    ) -> None:
        self.clean = Cleaner(redact)
        self._discourse = discourse
        self.refused: list[Exception] = []  # errors of `discourse`, each of which cost a message but not its call
        self._start(Drafter(state(check_name(run, "run's name")), emit, imported, keys or {}))

    def _start(self, drafter: Drafter) -> None:
        self._drafter, self.state = drafter, drafter.state
        self._binder = Binder(drafter, self.clean)
        self.concerns, self.caller, self.knows = drafter.concerns, drafter.caller, self._binder.knows

    @property
    def run(self) -> str:
        """The run that drafts go to: the one that was named, or a continuation once `catch_up` has found it sealed."""
        return self.state.run

    @property
    def lane(self) -> Lane:
        return self._drafter.lane

    def catch_up(self, view: LogView) -> None:
        """Learn what the run holds already. It reads the records and bodies that are new, or all after an erasure."""
        before = self.run
        if not self.state.catch_up(view):
            self._start(self._drafter.afresh())
            self.state.catch_up(view)
        if self.run != before:
            self._start(self._drafter)

    def always_concerns(self, subjects: Iterable[str]) -> None:
        """Have these people listed with whatever is drafted from now until the next `catch_up`."""
        self._drafter.subjects = tuple(subjects)

    @contextmanager
    def at(self, branch: Branch, time: int | None = None) -> Iterator[None]:
        """Draft the block's events as part of `branch`. `time` is in microseconds since 1970, and by default now."""
        drafter, invocation = self._drafter, branch.invocation
        outer = drafter.branch, drafter.time
        drafter.branch, drafter.time = branch, time
        try:
            if invocation.resumes and invocation.earlier is None:
                invocation.earlier = list(map(self.state.ref, self.lane.heads))
            yield
        finally:
            drafter.branch, drafter.time = outer

    def find(self, name: str | None) -> RecordRef | None:
        return self.state.ref(name) if name and name in self.state.names else None

    def latest(self, agent: str | None) -> RecordRef | None:
        """Return the agent's last decision in this lane."""
        return self.lane.latest.get(agent and fit_name(agent))

    @_once
    def model_call(
        self,
        agent: str | None,
        context: Sequence[Message],
        output: Sequence[Message],
        *,
        name: str = "",
        model: str | None = None,
        settings: Metadata = None,
        usage: Metadata = None,
        response_id: str | None = None,
        continues: str | None = None,
        error: Failure | None = None,
        prompted_by: AskedCall | None = None,
        places: Sequence[str] = (),
        after: After = (),
        inferred: bool = False,
        structured: bool = False,
        discourse: Fields | None = None,
        metadata: Metadata = None,
    ) -> RecordRef:
        """Record a call, or with `error` its failure. `context` and `output` may each be NOT_SENT.

        `prompted_by` is the call inside which this agent runs: the caller then wrote its prompt, and no person.
        `places` are other names under which handoffs reach the agent, such as the nodes of a graph that it runs in.
        `continues` is the id of the response or conversation whose messages the provider puts before `context`.
        `structured` says that a tool call in the output is the answer itself. `discourse` has the answer's `act`,
        `relationship` and `thesis`. A call that another layer has reported under the same `response_id`, or with the
        same id on its answer, drafts nothing and gives that layer's record.
        """
        agent, drafter, lane = agent and fit_name(agent), self._drafter, self.lane
        sent = () if output is NOT_SENT else output
        parts = [self.clean(message.body) for message in sent]
        ids = [each for each in dict.fromkeys([response_id, *(message.id for message in sent)]) if each]
        if error is None and (found := self._reported(agent, ids, parts)):
            return found
        handed = [*lane.handoffs_to(agent, places), *lane.approvals]
        causes = names_of([*after, *handed, prompted_by and prompted_by.decision])
        if context is NOT_SENT:
            gap = drafter.gap(agent, f"{name}/context", _NO_CONTENT.format("The model's context"))
            bound = Bound([gap.name], self._binder.past(agent, name), False)
            inferred = inferred or bool(bound.causes)
        else:
            bound = self._binder.bind(agent, name, context, prompted_by)
        causes += bound.causes
        if continues:
            earlier = self.state.by_id.get(continues)
            causes.append(earlier or drafter.gap(agent, f"{name}/earlier", _HELD, continues=self.clean(continues)).name)
        for number, message in enumerate(sent):
            if message.missing:
                causes.append(drafter.gap(agent, f"{name}/missing/{number}", message.missing).name)
        facts = self._facts(
            "model_call",
            metadata,
            model=model,
            settings=self.clean(safe_settings(settings)),
            usage=self.clean(usage or None),
            places=list(places) or None,
            extras=self.clean([message.extras for message in sent if message.extras] or None),
            **self._callers_facts(),
        )
        if error is not None:
            facts.update(present(mapped="failure", partial_output=parts or None))
            content = self.clean(describe_error(error))
            return self._done(drafter.evidence(agent, name, content, "failure", facts, [*bound.shown, *causes]))
        content = _NO_CONTENT.format("The answer") if output is NOT_SENT else parts[0] if len(parts) == 1 else parts
        facts.update(
            present(
                parts=None if len(parts) == 1 else len(parts),
                ids=ids or None,
                calls={call.id: call.name for message in sent for call in message.calls if call.id} or None,
                structured=structured or None,
            )
        )
        drafter.author(agent).decide(
            content,
            name=name,
            evidence=drafter.refs(bound.shown),
            derived_from=drafter.refs(causes),
            shown=True,
            inferred=inferred or bound.is_guess,
            metadata=facts,
        )
        record = self._done(self.state.note("decision", name, agent, content, facts, [*bound.shown, *causes]))
        if (discourse or self._discourse) and sent and name in self.state.answered:
            said = sent[-1].calls[0].arguments if sent[-1].calls else sent[-1].content
            self._voice(agent, name, said, discourse or {})
        return record

    def _reported(self, agent: str | None, ids: list[str], parts: list[Any]) -> RecordRef | None:
        """Layers around one call overlap in time. Ids alone do not do, since some servers give the same one always."""
        here, state = self._drafter.branch, self.state
        for earlier in map(state.by_id.get, ids):
            there = state.branch_of(earlier)
            if here and there and there.parent is here.parent and there.place is not None and not here.sees(there):
                is_same = all(earlier in self.lane.said.get(key_of("assistant", part), ())[-1:] for part in parts)
                if is_same and self.latest(agent) == self.find(earlier):
                    return self.find(earlier)
        return None

    def take_as_answer(self, decision: RecordRef | None, discourse: Fields) -> None:
        """Note that the program used a model call's one tool call as structured output, and will not run it."""
        asked = [call for call in self.lane.waiting if call.decision == decision]
        if len(asked) == 1 and (name := asked[0].decision.name) not in self.state.answered:
            self.state.answered[name] = asked[0].agent, asked[0].arguments
            if f"{name}/message" not in self.state.names:
                self._voice(asked[0].agent, name, asked[0].arguments, discourse)

    def _voice(self, agent: str | None, call: str, said: Any, declared: Fields) -> None:
        fields = check_fields(declared)
        try:
            if self._discourse and (found := self._discourse(agent, said)) is not None:
                fields |= check_fields(found)
        except Exception as error:
            self.refused.append(error)
        if fields:
            if "thesis" in fields:
                fields["thesis"] = self.clean(fields["thesis"])
            self._done(self.state.ref(voice(self._drafter, call, fields)))

    @_once
    def tool_result(
        self,
        tool: str,
        result: Any,
        *,
        call_id: str | None = None,
        agent: str | None = None,
        arguments: Any = None,
        name: str = "",
        error: Failure | None = None,
        after: After = (),
        metadata: Metadata = None,
    ) -> RecordRef:
        """Record a result as the model will be shown it, or NOT_SENT.

        With no known `call_id` it answers the lane's waiting call of that tool. If there is none, `agent`'s code made
        the call, with arguments that may come from anything before it.
        """
        agent, lane, drafter = agent and fit_name(agent), self.lane, self._drafter
        call, is_guess = self.caller(call_id), False
        if call is None:
            call = lane.waiting_call(agent, tool)
            call_id, is_guess = (call and call.id) or call_id or None, True
        agent = call.agent if call else agent
        causes = names_of([call and call.decision, *after, *lane.approvals])
        causes += self._binder.companions_of(causes)
        if call is None:
            causes += (past := self._binder.past(agent, name))
            is_guess = bool(past)
        facts = self._facts("tool_result", metadata, tool=tool, call_id=call_id, arguments=self.clean(arguments))
        if error is not None:
            facts["mapped"] = tool = "failure"
            content = self.clean(describe_error(error))
        elif result is NOT_SENT:
            causes.append(drafter.gap(agent, f"{name}/result", _NO_CONTENT.format(f"The result of {tool}")).name)
            facts["mapped"], content = "tool_call", f"{tool} was called."
        else:
            content = self.clean(result)
            earlier, only_shown = lane.results.get(call_id or "", (None, False))
            if earlier and only_shown and self._binder.knows(Message("tool", result, call_id=call_id)):
                return earlier  # its span came after that of the model call which saw it
            causes += quoted(content, self.state.documents)
        return self._done(drafter.evidence(agent, name, content, tool, facts, causes, is_guess))

    @_once
    def documents(
        self,
        agent: str | None,
        documents: Iterable[Document],
        *,
        query: Any = None,
        name: str = "",
        after: After = (),
        metadata: Metadata = None,
    ) -> RecordRef:
        """Record a retrieval. A later model call is bound to those of the documents whose text is in its context."""
        agent, drafter, retrieved = agent and fit_name(agent), self._drafter, []
        for number, document in enumerate(documents):
            content, source = self.clean(document.content), self.clean(document.source)
            known = self.state.known.get(key_of("document", content, source))
            if known is None:
                facts = present(mapped="document", source=source, document=self.clean(document.metadata or None))
                known = drafter.evidence(agent, f"{name}/{number}", content, source or "retriever", facts).name
            else:  # so that it is among the latest again
                self.state.documents.append((known, max(texts_in(content), key=len, default="")))
            retrieved.append(known)
        content, past = {"query": self.clean(query), "documents": retrieved}, self._binder.past(agent, name)
        facts, cited = self._facts("retrieval", metadata), [*retrieved, *names_of(after), *past]
        return self._done(drafter.evidence(agent, name, content, "retriever", facts, cited, bool(past)))

    @_once
    def handoff(
        self,
        source: str | None,
        target: str,
        *,
        name: str = "",
        places: Sequence[str] = (),
        after: After = (),
        inferred: bool = False,
        metadata: Metadata = None,
    ) -> RecordRef:
        """Record that `source` passed the work on. With no `after`, it follows from the source's last decision."""
        source, target, lane = source and fit_name(source), fit_name(target), self.lane
        causes = names_of([*(list(after) or [self.latest(source)]), *lane.handoffs_to(source, places), *lane.approvals])
        facts = self._facts("handoff", metadata, to=target, places=list(places) or None)
        self._drafter.author(source).propose(
            f"Handed off to {target}",
            name=name,
            derived_from=self._drafter.refs(causes),
            inferred=inferred,
            metadata=facts,
        )
        return self._done(self.state.note("step", name, source, None, facts, causes))

    @_once
    def question(self, agent: str | None, shown: Any, question: str, *, name: str = "", after: After = ()) -> RecordRef:
        """Record what is put to a person. `question` is the framework's id for it, which `approval` gives again.

        With nothing in `after`, code made it from what had finished before.
        """
        agent, causes = agent and fit_name(agent), names_of(after)
        past = [] if causes else self._binder.past(agent, name)
        facts, content = self._facts("question", None, question=question), self.clean(shown)
        return self._done(self._drafter.evidence(agent, name, content, "question", facts, causes or past, bool(past)))

    @_once
    def approval(
        self,
        answer: Any,
        questions: Sequence[str],
        *,
        person: str = "human",
        identity: str | None = None,
        name: str = "",
    ) -> RecordRef:
        """Record a person's answer. `person` is a permanent name for their role; `identity` can be erased."""
        person, drafter = fit_name(person), self._drafter
        shown = [self.state.questions.get(question) for question in questions]
        if not shown or None in shown:
            shown.append(drafter.gap(person, f"{name}/shown", "What was shown to this person was not recorded."))
        facts, cited = self._facts("approval", None, questions=list(questions)), names_of(shown)
        author = drafter.author(person, "human", identity)
        author.decide(self.clean(answer), name=name, evidence=drafter.refs(cited), shown=True, metadata=facts)
        return self._done(self.state.note("decision", name, person, None, facts, cited))

    def written(self, agent: str | None, messages: Sequence[Message], *, name: str) -> None:
        """Record those of the messages that the agent's own code made: all that are not known."""
        for each in self._binder.written(agent and fit_name(agent), name, messages):
            self._done(self.state.ref(each))

    @_once
    def output(
        self,
        agent: str | None,
        content: Any,
        *,
        source: str = "state",
        name: str = "",
        after: After = (),
        metadata: Metadata = None,
    ) -> RecordRef:
        """Record what the agent's code made, such as a node's addition to the state or a guardrail's verdict."""
        agent = fit_name(agent or APPLICATION)
        past, facts = self._binder.past(agent, name), self._facts("output", metadata)
        cited, content = [*names_of(after), *past], self.clean(content)
        return self._done(self._drafter.evidence(agent, name, content, source, facts, cited, bool(past), "tool"))

    def restored(self, variables: Mapping[str, Any], *, name: str) -> None:
        """Record those values of a saved state that the lane's records do not show: they were changed from outside."""
        changed = {
            key: value
            for (key, value), (clean_key, clean) in zip(variables.items(), self.clean(variables).items(), strict=True)
            if not any(_holds(clean, written) for written in self.lane.writes.get(clean_key, [None]))
        }
        if changed:
            self.output(APPLICATION, changed, source="checkpoint", name=name)

    @_once
    def result(
        self, agent: str | None, content: Any, *, name: str = "", after: After = (), metadata: Metadata = None
    ) -> RecordRef | None:
        """Record what the program returned, a message or any data, and return the lane's default outcome.

        If it is just the last answer, that model call stands for it, unless the outcome must rest on an argument too.
        """
        agent, lane, drafter = fit_name(agent or APPLICATION), self.lane, self._drafter
        content = self.clean(content.body if isinstance(content, Message) else content)
        if is_stop_word(content):
            return lane.outcome
        last = lane.outcome
        is_last_word = last == lane.decision and not lane.has_declarations
        if last and is_last_word and last.name in lane.said.get(key_of("assistant", content), ())[-1:]:
            return last
        past = self._binder.past(agent, name)
        facts, cited = self._facts("result", metadata, **self._callers_facts()), [*names_of(after), *past]
        drafter.author(agent, "tool").decide(
            content, name=name, evidence=(), derived_from=drafter.refs(cited), inferred=bool(past), metadata=facts
        )
        return self._done(self.state.note("decision", name, agent, content, facts, cited))

    def mark_outcome(self, decision: RecordRef, *, name: str | None = None) -> None:
        """Mark a decision of this run as its outcome."""
        self._drafter.emit(handle := draft_outcome(self.run, decision.name, name))
        self.state.note("outcome", handle.name, None, None, {}, [decision.name])

    def end(self, agent: str | None) -> None:
        """Record that the invocation is over, as a set of its last records, unless it has no id or recorded nothing."""
        invocation = self._drafter.invocation.id or ""
        if self.state.unended.get(invocation) is not None and self.run in map(self.state.names.get, self.lane.heads):
            self._drafter.group(fit_name(agent or APPLICATION), END + invocation, list(self.lane.heads))

    def give_up(self) -> None:
        """Record a gap for each invocation of the run that never ended, and for each of its tool calls with no result.

        It is for a run whose program is gone, and needs only what `catch_up` has read.
        """
        for invocation, lane in self.state.unended.items():
            for number, call in enumerate(lane.waiting):
                reason = "A tool was called, and its result was never recorded."
                about = {"tool": call.tool, "call_id": call.id, "asked_by": call.decision.name}
                self.gap(call.agent, reason, name=f"{call.decision.name}/unfinished/{number}", metadata=about)
            reason = "An invocation began and never ended. A model call that was under way was not recorded."
            self.gap(None, reason, name=f"{invocation}/unfinished")

    def seal(self, note: Any = None) -> None:
        """Draft the run's seal. Nothing may follow before `catch_up`."""
        self._drafter.emit(draft_seal(self.run, note))

    def failure(
        self, agent: str | None, error: Failure, *, name: str = "", after: After = (), metadata: Metadata = None
    ) -> RecordRef:
        """Record a failure outside a model call or a tool."""
        return self.evidence(
            agent, describe_error(error), source="failure", name=name, after=after, metadata=metadata, mapped="failure"
        )

    @_once
    def evidence(
        self,
        agent: str | None,
        content: Any,
        *,
        source: str | None = None,
        name: str = "",
        after: After = (),
        metadata: Metadata = None,
        mapped: str = "evidence",
    ) -> RecordRef:
        """Record anything else, such as a span of an unknown convention."""
        agent, facts = agent and fit_name(agent), self._facts(mapped, metadata)
        return self._done(self._drafter.evidence(agent, name, self.clean(content), source, facts, names_of(after)))

    @_once
    def gap(self, agent: str | None, reason: str, *, name: str = "", metadata: Metadata = None) -> RecordRef:
        """Record that something existed and is missing, such as a parent span. `reason` is not redacted."""
        reported = self.clean(metadata) if metadata else None
        return self._done(self._drafter.gap(agent and fit_name(agent), name, reason, reported=reported))

    def _done(self, record: RecordRef) -> RecordRef:
        if branch := self._drafter.branch:
            branch.done.append(record)
            self.state.branches[record.name] = ref(branch)
        return record

    def _facts(self, mapped: str, metadata: Metadata, /, **own: Any) -> dict[str, Any]:
        return self._drafter.facts(mapped, **own, reported=self.clean(metadata) if metadata else None)

    def _callers_facts(self) -> dict[str, Any]:
        invocation = self._drafter.invocation
        metadata, tags = self.clean(mask_variables(invocation.metadata or {})), self.clean(invocation.tags)
        return {"metadata": metadata or None, "tags": tags or None, "thread": invocation.thread}
