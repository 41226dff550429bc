"""A run, blocking and awaitable."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Coroutine, Iterable, Sequence
from typing import Any, Generic

from ledger.recording import marks
from ledger.recording.adapters import adapters_of, observer
from ledger.recording.agent import Author, Result
from ledger.recording.batch import Batch, Sink, enclosing_batch
from ledger.records.handle import Handle, Ref
from ledger.records.kinds.base import Actor
from ledger.records.names import SEAL, check_name, fresh_name
from ledger.tlog.keys import Signer

Pending = Coroutine[Any, Any, Handle]
Agent = Author[Handle]
AsyncAgent = Author[Pending]


class _Run(ABC, Generic[Result]):
    def __init__(
        self,
        sink: Sink,
        name: str | None = None,
        *,
        subjects: str | Iterable[str] | None = None,
        continues: str | None = None,
    ) -> None:
        self.sink = sink
        self.name = fresh_name() if name is None else check_name(name, "run's name")
        opening = [marks.draft_subjects(self.name, subjects)] if subjects else []
        if continues is not None:
            opening.append(marks.draft_continuation(self.name, continues))
        self._open(opening)

    @abstractmethod
    def _open(self, opening: Sequence[Handle]) -> None: ...

    @abstractmethod
    def record(self, handle: Handle) -> Result:
        """Commit a draft, or add it to the batch that is open."""

    def agent(
        self, name: str | None, *, actor: Actor = "model", key: Signer | None = None, identity: str | None = None
    ) -> Author[Result]:
        """Return the recording calls of an agent, or with None of an unknown contributor.

        `key` is the agent's own signer; by default the ledger derives one. `identity` says who a human agent is, and
        unlike `name` it can be erased.
        """
        return Author(self.name, name, self.record, actor=actor, key=key, identity=identity)

    def batch(self) -> Batch:
        """Make this run's records in a `with` block one atomic commit."""
        return Batch(self.sink, self.name)

    def concerns(self, subjects: str | Iterable[str]) -> Result:
        """Add to the people whom the run concerns."""
        return self.record(marks.draft_subjects(self.name, subjects, fresh_name()))

    def mark_outcome(self, decision: Ref, *, name: str | None = None) -> Result:
        return self.record(marks.draft_outcome(self.name, decision, name))

    def seal(self, note: Any = None) -> Result:
        """Close the run for good. Sealing it again returns the first seal."""
        return self.record(marks.draft_seal(self.name, note))

    def _before_seal(self) -> None:
        for adapter in adapters_of(self.sink):
            adapter.before_seal(self.name)

    @property
    def sealed(self) -> bool:
        return self.sink.view().seal(self.name) is not None

    def __repr__(self) -> str:
        return f"<run {self.name!r}>"


class Run(_Run[Handle]):
    """Outside a batch, each call is durable when it returns."""

    def _open(self, opening: Sequence[Handle]) -> None:
        if opening:
            with self.batch():
                for handle in opening:
                    self.record(handle)

    def record(self, handle: Handle) -> Handle:
        if handle.name == SEAL:
            self._before_seal()
        if (scope := observer.get()) is not None:
            scope.observe(self.sink, handle)
        batch = enclosing_batch(self.sink, self.name)
        if batch is None:
            self.sink.commit((handle,))
        else:
            batch.add(handle)
        return handle


class AsyncRun(_Run[Pending]):
    """The same calls, awaited. Its subjects are recorded with its first record, since making it cannot wait."""

    def _open(self, opening: Sequence[Handle]) -> None:
        self._opening = opening

    async def record(self, handle: Handle) -> Handle:
        if self._opening:
            # Fresh copies each time: tasks may race here, and repeats are harmless.
            await self.sink.commit_async([each.copy() for each in self._opening])
            self._opening = ()
        if handle.name == SEAL and adapters_of(self.sink):
            from asyncio import to_thread

            await to_thread(self._before_seal)
        if (scope := observer.get()) is not None:
            scope.observe(self.sink, handle)
        batch = enclosing_batch(self.sink, self.name)
        if batch is None:
            await self.sink.commit_async((handle,))
        else:
            batch.add(handle)
        return handle
