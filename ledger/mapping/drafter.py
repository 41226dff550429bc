"""Drafts a run's records in the names of its agents, and opens its continuation once it is sealed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ledger.limits import MAX_EXPANSION
from ledger.mapping.branches import Branch, Invocation, RecordRef
from ledger.mapping.state import AskedCall, Lane, RunState
from ledger.recording.agent import Author
from ledger.recording.handle import Handle, Listed
from ledger.recording.marks import draft_continuation, draft_subjects
from ledger.records.kinds.base import Actor, Contribution
from ledger.records.names import CONTINUATION, fresh_name
from ledger.tlog.keys import Signer

After = Iterable[RecordRef | None]


def present(**facts: Any) -> dict[str, Any]:
    return {name: fact for name, fact in facts.items() if fact is not None}


def names_of(records: After) -> list[str]:
    return [record.name for record in records if record]


class Drafter:
    """Hands each draft to `emit`, and tells `state` of it. Records are cited by their names alone."""

    def __init__(
        self, state: RunState, emit: Callable[[Handle], object], imported: bool, keys: Mapping[str, Signer]
    ) -> None:
        self.state = state
        self.branch: Branch | None = None  # where the event that is being drafted happened
        self.time: int | None = None  # and when, in microseconds
        self.subjects: tuple[str, ...] = ()  # whom every event concerns
        self._listed: tuple[str, tuple[str, ...], Listed] | None = None
        self._emit = emit
        self._imported = imported
        self._keys = keys
        self._authors: dict[tuple[str, str | None, Actor, str | None], Author[None]] = {}

    def afresh(self) -> Drafter:
        """Return a drafter like this one that knows nothing of the run."""
        return Drafter(type(self.state)(self.state.first_run), self._emit, self._imported, self._keys)

    @property
    def invocation(self) -> Invocation:
        return self.branch.invocation if self.branch else Invocation()

    @property
    def lane(self) -> Lane:
        return self.state.lanes[self.branch.invocation.lane if self.branch else None]

    def caller(self, call_id: str | None) -> AskedCall | None:
        """Return the tool call that has this id: the lane's own, or else the run's latest."""
        return self.lane.calls.get(call_id) or self.state.calls.get(call_id) if call_id else None

    def facts(self, mapped: str, **own: Any) -> dict[str, Any]:
        """Return a record's metadata. `mapped` says what sort of event it stands for."""
        invocation = self.invocation
        facts = {"mapped": mapped, "lane": invocation.lane, "invocation": invocation.id, **own}
        return {name: fact for name, fact in facts.items() if fact is not None}

    def emit(self, handle: Handle) -> None:
        if self.time is not None:
            handle.draft.time = self.time
        if isinstance(handle.draft, Contribution) and (subjects := self._subjects()):
            handle.subjects = self._lists_of(subjects)
        self._emit(handle)

    def author(self, agent: str | None, actor: Actor = "model", identity: str | None = None) -> Author[None]:
        run = self.state.run
        author = self._authors.get((run, agent, actor, identity))
        if author is None:
            self._open()
            key = self._keys.get(agent or "")
            author = self._authors[run, agent, actor, identity] = Author(
                run, agent or None, self.emit, actor=actor, key=key, identity=identity, imported=self._imported
            )
        if subjects := self._subjects():
            self.concerns(subjects)
        return author

    def evidence(
        self,
        agent: str | None,
        name: str,
        content: Any,
        source: str | None,
        facts: dict[str, Any],
        cited: Sequence[str] = (),
        inferred: bool = False,
        actor: Actor = "model",
    ) -> RecordRef:
        self.author(agent, actor).evidence(
            content, name=name, source=source, derived_from=self.refs(cited) or None, metadata=facts, inferred=inferred
        )
        return self.state.note("evidence", name, agent, content, facts, cited)

    def gap(self, agent: str | None, name: str, reason: str, **facts: Any) -> RecordRef:
        self.author(agent).gap(reason, name=name, metadata=self.facts("gap", **facts))
        return self.state.note("gap", name, agent, None, {})

    def group(self, agent: str | None, name: str, members: list[str]) -> RecordRef:
        if len(members) > MAX_EXPANSION:
            rest = self.group(agent, f"{name}+", members[MAX_EXPANSION - 1 :])
            members = [*members[: MAX_EXPANSION - 1], rest.name]
        self.author(agent).group(self.refs(members), name=name)
        return self.state.note("set", name, agent, None, {}, members)

    def concerns(self, subjects: Iterable[str]) -> None:
        """Add to the people whom the run concerns."""
        if unlisted := [subject for subject in subjects if subject not in self.state.subjects_listed]:
            self.emit(draft_subjects(self.state.run, unlisted, name := fresh_name()))
            self.state.note("subjects", name, None, unlisted, {})

    def refs(self, cited: Iterable[str]) -> list[Any]:
        run, names = self.state.run, self.state.names
        return [name if names[name] == run else RecordRef(names[name], name) for name in cited]

    def _subjects(self) -> tuple[str, ...]:
        return (*self.subjects, *self.branch.invocation.subjects) if self.branch else self.subjects

    def _lists_of(self, subjects: tuple[str, ...]) -> Listed:
        """Return what the writer needs to list these people again, should an erasure come before the commit."""
        run = self.state.run
        if self._listed is None or self._listed[:2] != (run, subjects):
            by_list: dict[str, list[str]] = {}
            for subject in subjects:
                by_list.setdefault(self.state.subjects_listed[subject], []).append(subject)
            listed = Listed()
            listed.drafts += [draft_subjects(run, people, name) for name, people in by_list.items()]
            self._listed = run, subjects, listed
        return self._listed[2]

    def _open(self) -> None:
        state = self.state
        if state.sealed_run is not None and state.names.get(CONTINUATION) != state.run:
            self.emit(draft_continuation(state.run, state.sealed_run))
            state.names[CONTINUATION] = state.run
            self.concerns(state.subjects)  # or erasing a person would miss the continuation
