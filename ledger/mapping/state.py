"""What the mapping remembers of a run. All of it follows from the records, so a new process can read it back."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from ledger.limits import MAX_NAME_BYTES
from ledger.mapping.messages import key_of, texts_in
from ledger.records.hashing import topic
from ledger.records.view import LogView

_DOCUMENTS = 512  # the latest ones are looked for in each new message
_ANSWERS = 64  # likewise
_SHORTEST_QUOTE = 16  # letters; a shorter answer turns up in other text by chance


class Made(Struct, frozen=True, gc=False):
    """A record that the mapping drafted or found. It can be cited, read and proved like a handle."""

    run: str
    name: str


class Call(NamedTuple):
    """A tool call that a model asked for."""

    agent: str | None
    tool: str
    decision: Made


class Spoken(NamedTuple):
    """Who last said an assistant's message, and where."""

    agent: str | None
    record: Made
    is_answer: bool  # of a recorded call
    is_repeat: bool = False  # an earlier call gave the same words


class Lane(Struct):
    """One conversation of those that share a run. What one of them was handed or allowed is nothing to the others."""

    latest: dict[str | None, Made] = {}  # each agent's last decision
    handed: dict[str | None, list[Made]] = {}  # what each agent's next model call follows from
    approvals: list[Made] = []  # those since the last model call

    def handoffs_to(self, agent: str | None, places: Iterable[str]) -> list[Made]:
        return [made for name in (agent, *places) for made in self.handed.get(name, ())]

    def take_handoffs(self, agent: str | None, places: Iterable[str]) -> None:
        for name in (agent, *places):
            self.handed.pop(name, None)


def continuation_name(run: str, number: int) -> str:
    """Return the name of the run that takes what arrives after `run` and its earlier continuations were sealed."""
    return f"{run if len(run.encode()) < MAX_NAME_BYTES - 12 else topic(run)}+{number}"


class Recall:
    """Follows a run and its continuations. `note` is the one way in, for new records and for stored ones."""

    def __init__(self, run: str) -> None:
        self.first_run = self.run = run
        self.sealed_run: str | None = None  # the one that `run` continues
        self.names: dict[str, str] = {}  # to the run that has the name
        self.calls: dict[str, Call] = {}
        self.results: dict[str, tuple[Made, bool]] = {}  # by call id; True if it was seen only in a context
        self.spoken: dict[Hashable, Spoken] = {}
        self.latest: dict[str | None, Made] = {}  # each agent's last decision
        self.decision: Made | None = None
        self.lanes: defaultdict[str | None, Lane] = defaultdict(Lane)
        self.questions: dict[str, Made] = {}  # those that nobody has answered, oldest first
        self.subjects: set[str] = set()  # of the run and its continuations
        self.unread = 0  # model calls whose text was withheld, so that what follows from them cannot be told
        self._continuations = self._read_until = 0
        self._forget_content()

    def _forget_content(self) -> None:
        """Equal content is shared within a run only, so that each run can be erased alone."""
        self.subjects_listed: set[str] = set()  # in this run itself
        self.known: dict[Hashable, str] = {}
        self.repeats: dict[Hashable, list[str]] = {}  # several calls gave these same words
        self.by_id: dict[str, str | None] = {}  # None for an id that several answers had
        self.embedded: dict[str, list[str]] = {}  # the documents in a message
        self.documents: deque[tuple[str, str]] = deque(maxlen=_DOCUMENTS)
        self.answers: deque[tuple[str, str]] = deque(maxlen=_ANSWERS)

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
                record = entry.record
                sealed = sealed or record.kind == "seal"
                if self.names.get(record.name) == self.run:
                    continue
                body = view.body(entry) if record.kind in ("evidence", "step", "decision", "subjects") else None
                if body and body.state == "withheld" and getattr(record, "shown", False):
                    self.unread += 1
                facts = body.details.get("metadata") if body else None
                if not isinstance(facts, dict):
                    facts = {}
                cited = (link.name for link in record.links if link.run == self.run)
                self.note(record.kind, record.name, record.agent, body and body.content, facts, cited)
            if not sealed:
                self._read_until = size
                return True
            self._read_until = 0
            self._continuations += 1
            self.sealed_run, self.run = self.run, continuation_name(self.first_run, self._continuations)
            self._forget_content()

    def note(
        self, kind: str, name: str, agent: str | None, content: Any, facts: Mapping[str, Any], cited: Iterable[Any] = ()
    ) -> Made:
        made = Made(self.run, name)
        self.names[name] = self.run
        lane = self.lanes[named if isinstance(named := facts.get("lane"), str) else None]
        if kind == "decision":
            self.decision = self.latest[agent] = lane.latest[agent] = made
        elif kind == "subjects":
            self.subjects.update(content or ())
            self.subjects_listed.update(content or ())
        match facts.get("mapped"):
            case "message" | "tool_result" as event:
                call_id = facts.get("call_id")
                self._learn(key := key_of(role := facts.get("role", "tool"), content, call_id), name)
                if role == "assistant":
                    self.spoken.setdefault(key, Spoken(agent, made, False))
                if call_id is not None:
                    self.results[call_id] = made, event == "message"
                if self.documents and (held := {name for name, _ in self.documents}.intersection(cited)):
                    self.embedded[name] = sorted(held)
            case "model_call":
                lane.take_handoffs(agent, facts.get("places", ()))
                lane.approvals = []
                self._note_call(made, agent, content, facts)
            case "document":
                self.known[key_of("document", content, facts.get("source"))] = name
                self.documents.append((name, max(texts_in(content), key=len, default="")))
            case "handoff":
                lane.take_handoffs(agent, facts.get("places", ()))
                lane.handed.setdefault(facts.get("to"), []).append(made)
            case "question":
                self.questions.pop(facts["question"], None)
                self.questions[facts["question"]] = made
            case "approval":
                for question in facts.get("questions", ()):
                    self.questions.pop(question, None)
                lane.approvals.append(made)
        return made

    def _note_call(self, made: Made, agent: str | None, content: Any, facts: Mapping[str, Any]) -> None:
        parts = facts.get("parts", 1)
        for part in [content] if parts == 1 else content if parts else ():
            self._learn(key := key_of("assistant", part), made.name)
            self.spoken[key] = Spoken(agent, made, True, key in self.spoken)
            if isinstance(part, str) and len(quote := part.strip()) >= _SHORTEST_QUOTE:
                self.answers.append((made.name, quote))
        self.by_id.update({each: None if each in self.by_id else made.name for each in facts.get("ids", ())})
        for call_id, tool in facts.get("calls", {}).items():
            self.calls[call_id] = Call(agent, tool, made)
            self.results.pop(call_id, None)  # scripted and local models use an id again

    def _learn(self, key: Hashable, name: str) -> None:
        if (earlier := self.known.get(key, name)) != name:
            self.repeats.setdefault(key, [earlier]).append(name)
        self.known[key] = name
