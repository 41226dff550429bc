"""What the mapping remembers of a run. All of it follows from the records, so a new process can read it back."""

from __future__ import annotations

import weakref
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from ledger.errors import InputError
from ledger.lineage.late_spans import LATE_SPANS
from ledger.mapping.branches import Branch, RecordRef
from ledger.mapping.messages import key_of, texts_in, without_reasoning
from ledger.recording.late import continuation_name
from ledger.records.kinds.reasoning import Decision
from ledger.records.view import Entry, LogView

INPUT = "input"  # the role of data that an invocation was given
END = "end/"  # starts the name of the set that closes an invocation

_DOCUMENTS = 512  # the latest ones are looked for in each new message
_ANSWERS = 64  # likewise
_WAITING = 256  # calls with no result, from before the latest model call
_WRITES = 4  # not just the last, since those of a step that was interrupted are not in the saved state yet
_SHORTEST_QUOTE = 16  # letters; a shorter answer turns up in other text by chance
_WITH_TEXT = ("evidence", "step", "edit", "message", "decision", "subjects")


class AskedCall(NamedTuple):
    """A tool call that a model asked for."""

    agent: str | None
    tool: str
    decision: RecordRef
    id: str | None = None
    lane: str | None = None
    arguments: Any = None


class Spoken(NamedTuple):
    """Who last said a message, and where."""

    agent: str | None
    record: RecordRef
    is_answer: bool  # of a recorded call
    is_repeat: bool = False  # an earlier call gave the same words


class Lane(Struct):
    """One conversation of those that share a run. What one of them was handed or allowed is nothing to the others."""

    latest: dict[str | None, RecordRef] = {}  # each agent's last decision
    decision: RecordRef | None = None
    outcome: RecordRef | None = None  # the default one: the program's result, or else the last answer
    handed: dict[str | None, list[RecordRef]] = {}  # what each agent's next model call follows from
    approvals: list[RecordRef] = []  # those since the last model call
    calls: dict[str, AskedCall] = {}
    waiting: list[AskedCall] = []  # those with no result yet
    results: dict[str, tuple[RecordRef, bool]] = {}  # by call id; True if it was seen only in a context
    returned: dict[Hashable, str] = {}  # tools' results, by their content alone
    said: dict[Hashable, list[str]] = {}  # the answers and results of each wording
    assembled: dict[Hashable, list[str]] = {}  # messages that rest on this lane's work, and so serve no other
    declared: dict[str, None] = {}  # the edits and messages that the program itself made of this lane's records
    has_declarations: bool = False  # those, or answers that have a part in the argument
    writes: dict[str, list[Any]] = {}  # the last few values that each key of the program's state was given or had added
    heads: dict[str, None] = {}  # the records that no later one of the lane rests on
    has_root: bool = False  # it is a trace, and its root span has ended
    has_failed: bool = False  # the span of a model call, an agent or a node failed after the last decision

    def handoffs_to(self, agent: str | None, places: Iterable[str]) -> list[RecordRef]:
        return [record for name in (agent, *places) for record in self.handed.get(name, ())]

    def take_handoffs(self, agent: str | None, places: Iterable[str]) -> None:
        for name in (agent, *places):
            self.handed.pop(name, None)

    def waiting_call(self, agent: str | None, tool: str) -> AskedCall | None:
        """Return the call that a result with no id answers: the first of that tool by the last decision to ask."""
        asked = [call for call in self.waiting if call.tool == tool]
        asked = [call for call in asked if call.agent == agent] or asked
        return next((call for call in asked if call.decision == asked[-1].decision), None)


def is_stop_word(content: Any) -> bool:
    """Tell whether an answer only ends a chat between agents."""
    said = without_reasoning(content)
    return isinstance(said, str) and len(said) < 16 and said.strip(" .!*\n") == "TERMINATE"


class RunState:
    """Follows a run and its continuations. `note` is the one way in, for new records and for stored ones."""

    def __init__(self, run: str) -> None:
        self.first_run = self.run = run
        self.sealed_run: str | None = None  # the one that `run` continues
        self.names: dict[str, str] = {}  # to the run that has the name
        self.links: dict[str, tuple[int, tuple[str, ...]]] = {}  # each record's place in the order, and what it cites
        self.calls: dict[str, AskedCall] = {}
        self.spoken: dict[Hashable, Spoken] = {}
        self.answered: dict[str, tuple[str | None, Any]] = {}  # agent and content of the calls that gave an answer
        self.latest: dict[str | None, RecordRef] = {}  # each agent's last decision, the program's results aside
        self.decision: RecordRef | None = None
        self.outcome: RecordRef | None = None  # the default one
        self.marked: RecordRef | None = None  # the outcome that `run` has
        self.lanes: defaultdict[str | None, Lane] = defaultdict(Lane)
        # Not a WeakValueDictionary, whose callbacks would swallow a signal handler's exception.
        self.branches: dict[str, weakref.ref[Branch]] = {}  # where this process made each record
        self.questions: dict[str, RecordRef] = {}  # those that nobody has answered, oldest first
        self.unended: dict[str, Lane] = {}  # invocations, by id
        self.subjects: set[str] = set()  # of the run and its continuations
        self.unread = 0  # model calls whose text was withheld, so that what follows from them cannot be told
        self._last_lane = Lane()  # of the latest record that names a lane or an invocation
        self._lane_of: dict[str, Lane] = {}
        self._uncited_sets: set[str] = set()
        self._continuations = self._read_until = 0
        self._forget_content()

    def _forget_content(self) -> None:
        """Equal content is shared within a run only, so that each run can be erased alone."""
        self.subjects_listed: dict[str, str] = {}  # in this run itself, with the name of the list
        self.known: dict[Hashable, str] = {}
        self.repeats: dict[Hashable, list[str]] = {}  # several calls gave these same words
        self.by_id: dict[str, str | None] = {}  # None for an id that several answers had
        self.embedded: dict[str, list[str]] = {}  # the documents in a message
        self.documents: deque[tuple[str, str]] = deque(maxlen=_DOCUMENTS)
        self.answers: deque[tuple[str, str]] = deque(maxlen=_ANSWERS)
        self.companions: dict[str, list[str]] = {}  # the edits and messages that have a record's text
        for lane in self.lanes.values():
            lane.said, lane.assembled, lane.returned = {}, {}, {}

    def ref(self, name: str) -> RecordRef:
        return RecordRef(self.names[name], name)

    def branch_of(self, name: str | None) -> Branch | None:
        """Return where a record was made, while its invocation is in use."""
        held = self.branches.get(name or "")
        return held() if held else None

    def exists(self, record: RecordRef) -> bool:
        return self.names.get(record.name) == record.run

    def ends_in_answered_trace(self) -> bool:
        """Tell whether the default outcome is that of the last trace, which is whole and did not fail after it."""
        lane = self._last_lane
        return lane.has_root and not lane.has_failed and lane.outcome == self.outcome and LATE_SPANS not in self.names

    def catch_up(self, view: LogView) -> bool:
        """Read what is new in the run, and move on to its first continuation that is not sealed.

        Returns False if some of what it remembers may have been erased. It is then to be thrown away.
        """
        size = view.size
        while True:
            sealed = False
            if (entries := view.run_since(self.run, self._read_until)) is None:
                return False
            for entry in entries:
                sealed = sealed or entry.record.kind == "seal"
                if self.names.get(entry.record.name) != self.run:
                    self._read(view, entry)
            if not sealed:
                self._read_until = size or 1  # 0 would say that there is nothing to forget
                return True
            self._read_until = 0
            self._continuations += 1
            self.sealed_run, self.run = self.run, continuation_name(self.first_run, self._continuations)
            self.marked, self.unended = None, {}
            self._forget_content()

    def _read(self, view: LogView, entry: Entry) -> None:
        record = entry.record
        body = view.body(entry) if record.kind in _WITH_TEXT else None
        facts = metadata if body and isinstance(metadata := body.details.get("metadata"), dict) else {}
        if isinstance(record, Decision):
            self.unread += bool(record.shown and body and body.state == "withheld")
            facts = {"mapped": "approval", **facts} if record.actor == "human" else facts
        cited = [link.name for link in record.links if self.names.get(link.name) == link.run]
        try:
            noted = self.note(record.kind, record.name, record.agent, body and body.content, facts, cited)
        except (AttributeError, KeyError, TypeError):
            raise InputError(f"{entry} has metadata under 'mapped' that no adapter wrote; use another run") from None
        if isinstance(record, Decision) and record.outcome:
            self.marked = noted

    def note(
        self, kind: str, name: str, agent: str | None, content: Any, facts: Mapping[str, Any], cited: Iterable[str] = ()
    ) -> RecordRef:
        """Learn of a record. `facts` is its metadata, and `cited` has the names that it links to."""
        record, cited, event = RecordRef(self.run, name), tuple(cited), facts.get("mapped")
        self.names[name] = self.run
        self.links[name] = len(self.links), cited
        lane = self.lanes[named if isinstance(named := facts.get("lane"), str) else None]
        if event is None:
            self._note_unmapped(kind, record, content, cited)
        else:
            self._advance(lane, name, cited)
            if isinstance(invocation := facts.get("invocation"), str) and END + invocation not in self.names:
                self.unended[invocation] = lane
        reported = given if isinstance(given := facts.get("reported"), dict) else {}
        if named is not None or "invocation" in facts:
            self._last_lane = lane
        if "holds" in reported:  # only a span says this
            has_error = event == "failure" or (reported.get("role") == "node" and "error" in (content or ()))
            lane.has_failed = lane.has_failed or (has_error and reported.get("role") != "tool")
            lane.has_root = lane.has_root or reported.get("parent") is None
        if kind == "decision":
            lane.has_failed = False
            if event != "result":
                self.decision = lane.decision = self.latest[agent] = lane.latest[agent] = record
            is_check = reported.get("is_check")  # a guardrail's
            if event != "approval" and not is_check and not is_stop_word(content):
                self.outcome = lane.outcome = record
        if (event == "output" or facts.get("role") == INPUT) and isinstance(content, dict):
            for key, value in content.items():
                lane.writes[key] = [*lane.writes.get(key, [None]), value][-_WRITES:]
        match event:
            case "message":
                self._note_message(record, agent, content, facts, lane)
            case "tool_result":
                self._learn(key_of("tool", content, facts.get("call_id")), name, lane)
                lane.returned[key_of("tool", content)] = name
            case "model_call":
                lane.take_handoffs(agent, facts.get("places", ()))
                lane.approvals = []
                self._note_call(record, agent, content, facts, lane)
            case "document":
                self.known[key_of("document", content, facts.get("source"))] = name
                self.documents.append((name, max(texts_in(content), key=len, default="")))
            case "handoff":
                lane.take_handoffs(agent, facts.get("places", ()))
                lane.handed.setdefault(facts.get("to"), []).append(record)
            case "question":
                self.questions.pop(facts["question"], None)
                self.questions[facts["question"]] = record
            case "approval":
                for question in facts.get("questions", ()):
                    self.questions.pop(question, None)
                lane.approvals.append(record)
        if event in ("message", "tool_result", "tool_call", "failure"):
            self._note_result(record, facts, lane, cited)
            if self.documents and (held := {name for name, _ in self.documents}.intersection(cited)):
                self.embedded[name] = sorted(held)
        return record

    def _advance(self, lane: Lane, name: str, cited: Iterable[str]) -> None:
        covered = list(cited)
        for each in covered:
            lane.heads.pop(each, None)
            if each in self._uncited_sets:
                self._uncited_sets.remove(each)
                covered += self.links[each][1]
        lane.heads[name] = None
        self._lane_of[name] = lane

    def _note_unmapped(self, kind: str, record: RecordRef, content: Any, cited: tuple[str, ...]) -> None:
        name = record.name
        if kind == "set":
            self._uncited_sets.add(name)
            if name.startswith(END) and (lane := self.unended.pop(name.removeprefix(END), None)):
                self._advance(lane, name, cited)
        elif kind == "subjects":
            self.subjects.update(content or ())
            self.subjects_listed.update(dict.fromkeys(content or (), name))
        elif kind == "outcome" and cited:
            self.marked = self.ref(cited[0])
        elif kind in ("step", "edit", "message"):
            self._note_declared(kind, name, content, cited)

    def _note_declared(self, kind: str, name: str, content: Any, cited: tuple[str, ...]) -> None:
        """Whatever is later shown the text of an edit or a message rests on it."""
        if lane := next(filter(None, map(self._lane_of.get, cited)), None):
            self._lane_of[name] = lane
            lane.has_declarations = True
        if cited and name == f"{cited[-1]}/{kind}":  # it stands in for that model call
            if kind == "message":
                self.companions.setdefault(cited[-1], []).append(name)
            return
        if lane:
            lane.declared[name] = None
        if kind != "step" and content is not None:
            self._note_quotable(name, content)
            for role in ("assistant", "user", "system"):
                if (said := self.known.setdefault(key_of(role, content), name)) != name:
                    self.companions.setdefault(said, []).append(name)

    def _note_message(
        self, record: RecordRef, agent: str | None, content: Any, facts: Mapping[str, Any], lane: Lane
    ) -> None:
        key = key_of(role := facts.get("role", "tool"), content, facts.get("call_id"))
        if facts.get("assembled"):
            lane.assembled.setdefault(key, []).append(record.name)
        else:
            self._learn(key, record.name, lane)
        if role in ("assistant", "user"):
            self.spoken.setdefault(key, Spoken(agent, record, False))

    def _note_result(self, record: RecordRef, facts: Mapping[str, Any], lane: Lane, cited: tuple[str, ...]) -> None:
        if (call_id := facts.get("call_id")) is not None:
            lane.results[call_id] = record, facts["mapped"] == "message"
        for call in lane.waiting:
            if call.id == call_id if call_id else call.tool == facts.get("tool") and call.decision.name in cited:
                lane.waiting.remove(call)
                break

    def _note_call(
        self, record: RecordRef, agent: str | None, content: Any, facts: Mapping[str, Any], lane: Lane
    ) -> None:
        parts, asked = facts.get("parts", 1), []
        for part in [content] if parts == 1 else content if parts else ():
            self._learn(key := key_of("assistant", part), record.name, lane)
            self.spoken[key] = Spoken(agent, record, True, key in self.spoken)
            self._note_quotable(record.name, without_reasoning(part))
            if isinstance(part, dict) and isinstance(calls := part.get("tool_calls"), list):
                asked += [call for call in calls if isinstance(call, dict)]
        self.by_id.update({each: None if each in self.by_id else record.name for each in facts.get("ids", ())})
        if not asked or facts.get("structured"):
            self.answered[record.name] = agent, content
        # A call that this agent has moved on from will get no result.
        lane.waiting = [call for call in lane.waiting[-_WAITING:] if call.agent != agent or asked]
        arguments = {str(call.get("id")): call.get("arguments") for call in asked}
        for call_id, tool in facts.get("calls", {}).items():
            call = AskedCall(agent, tool, record, call_id, facts.get("lane"), arguments.get(call_id))
            lane.waiting += [] if facts.get("structured") else [call]
            self.calls[call_id] = lane.calls[call_id] = call
            lane.results.pop(call_id, None)  # scripted and local models use an id again
        lane.waiting += [AskedCall(agent, str(each.get("name")), record) for each in asked if not each.get("id")]

    def _note_quotable(self, name: str, content: Any) -> None:
        if isinstance(content, str) and len(quote := content.strip()) >= _SHORTEST_QUOTE:
            self.answers.append((name, quote))

    def _learn(self, key: Hashable, name: str, lane: Lane) -> None:
        if (earlier := self.known.get(key, name)) != name:
            self.repeats.setdefault(key, [earlier]).append(name)
        self.known[key] = name
        lane.said.setdefault(key, []).append(name)
