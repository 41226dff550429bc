"""Drafts a run's records in the names of its agents, and opens its continuation once it is sealed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ledger.mapping.state import Made, Recall
from ledger.recording.agent import Author
from ledger.recording.marks import draft_continuation, draft_subjects
from ledger.records.handle import Handle
from ledger.records.kinds.base import Actor
from ledger.records.names import CONTINUATION, fresh_name
from ledger.tlog.keys import Signer

After = Iterable[Made | None]


def given(**facts: Any) -> dict[str, Any]:
    return {name: fact for name, fact in facts.items() if fact is not None}


class Drafter:
    def __init__(
        self, recall: Recall, emit: Callable[[Handle], object], imported: bool, keys: Mapping[str, Signer]
    ) -> None:
        self.recall = recall
        self._emit = emit
        self._imported = imported
        self._keys = keys
        self._authors: dict[tuple[str, str | None, Actor, str | None], Author[object]] = {}

    def afresh(self) -> Drafter:
        """Return a drafter like this one that knows nothing of the run."""
        return Drafter(type(self.recall)(self.recall.first_run), self._emit, self._imported, self._keys)

    def author(self, agent: str | None, actor: Actor = "model", identity: str | None = None) -> Author[object]:
        run = self.recall.run
        author = self._authors.get((run, agent, actor, identity))
        if author is None:
            self._open()
            key = self._keys.get(agent or "")
            author = self._authors[run, agent, actor, identity] = Author(
                run, agent or None, self._emit, actor=actor, key=key, identity=identity, imported=self._imported
            )
        return author

    def evidence(
        self,
        agent: str | None,
        name: str,
        content: Any,
        source: str | None,
        facts: dict[str, Any],
        cited: Sequence[Any] = (),
        inferred: bool = False,
        actor: Actor = "model",
    ) -> Made:
        self.author(agent, actor).evidence(
            content, name=name, source=source, derived_from=cited or None, metadata=facts, inferred=inferred
        )
        return self.recall.note("evidence", name, agent, content, facts, cited)

    def group(self, agent: str | None, name: str, members: list[str]) -> None:
        self.author(agent).group(members, name=name)
        self.recall.note("set", name, agent, None, {})

    def concerns(self, subjects: Iterable[str]) -> None:
        """Add to the people whom the run concerns."""
        if unlisted := [subject for subject in subjects if subject not in self.recall.subjects_listed]:
            self._emit(draft_subjects(self.recall.run, unlisted, name := fresh_name()))
            self.recall.note("subjects", name, None, unlisted, {})

    def refs(self, records: After) -> list[Any]:
        run = self.recall.run
        return [made.name if made.run == run else made for made in records if made]

    def _open(self) -> None:
        recall = self.recall
        if recall.sealed_run is not None and recall.names.get(CONTINUATION) != recall.run:
            self._emit(draft_continuation(recall.run, recall.sealed_run))
            recall.names[CONTINUATION] = recall.run
            self.concerns(recall.subjects)  # or erasing a person would miss the continuation
