"""A run, blocking and awaitable."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Coroutine, Iterable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar, cast

from ledger.recording import marks
from ledger.recording.adapters import adapters_of, bystanders, call_recorders_of, observer
from ledger.recording.agent import Author, Result
from ledger.recording.batch import AsyncBatch, Batch, Sink, commit, commit_async, enclosing_batch, in_thread
from ledger.recording.handle import Handle, Listed
from ledger.recording.stand_ins import DECLARATIONS, may_need_stand_ins, with_stand_ins
from ledger.records.body import unpack_body
from ledger.records.kinds.base import Actor
from ledger.records.names import SEAL, check_name, fresh_name
from ledger.records.refs import Ref
from ledger.tlog.keys import Signer

Pending = Coroutine[Any, Any, Handle]


class Agent(Author[Handle]):
    """An agent in a run, as `Run.agent` returns it. Each call records one thing and returns its `Handle`."""

    owner: Run
    """The run that made it. @private"""


class AsyncAgent(Author[Pending]):
    """An agent in a run, as `AsyncRun.agent` returns it. It has the calls of `Agent`, to await."""

    owner: AsyncRun
    """@private"""


AgentType = TypeVar("AgentType", bound=Author[Any])


class _Run(ABC, Generic[Result, AgentType]):
    _agent_type: type[AgentType]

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
        self._listed: Listed | None = None
        opening = [self._remember(marks.draft_subjects(self.name, subjects))] if subjects else []
        if continues is not None:
            opening.append(marks.draft_continuation(self.name, continues))
        self._open(opening)

    def _remember(self, subjects: Handle) -> Handle:
        self._listed = self._listed or Listed()
        self._listed.drafts.append(subjects.copy())
        return subjects

    @abstractmethod
    def _open(self, opening: Sequence[Handle]) -> None: ...

    @abstractmethod
    def record(self, handle: Handle) -> Result:
        """Commit a draft, or add it to the batch that is open. @private"""

    def agent(
        self, name: str | None, *, actor: Actor = "model", key: Signer | None = None, identity: str | None = None
    ) -> AgentType:
        """Return an agent of this run, whose calls record in its name.

        Args:
            name: Its permanent, public name. None stands for a contributor who is not known.
            actor: "model", "human" or "tool".
            key: Its own signer. By default the ledger derives one.
            identity: Who a human agent is. Unlike `name`, this can be erased.
        """
        agent: Any = self._agent_type(self.name, name, self.record, actor=actor, key=key, identity=identity)
        agent.owner = self
        return cast(AgentType, agent)

    def concerns(self, subjects: str | Iterable[str]) -> Result:
        """Add to the people whom the run concerns."""
        return self.record(self._remember(marks.draft_subjects(self.name, subjects, fresh_name())))

    def mark_outcome(self, decision: Ref, *, name: str | None = None) -> Result:
        """Mark a decision that is already recorded as the run's outcome. The last mark counts."""
        return self.record(marks.draft_outcome(self.name, decision, name))

    def seal(self, note: Any = None) -> Result:
        """Close the run for good. Sealing it again returns the first seal."""
        return self.record(marks.draft_seal(self.name, note))

    def _announce(self, handle: Handle) -> bool:
        """Show a draft to the scope and the adapters, and return whether it may refer to a model call."""
        handle.subjects = self._listed
        if (scope := observer.get()) is not None:
            scope.observe(self.sink, handle)
        for notice in bystanders:
            notice(self.sink, handle)
        if type(handle.draft) not in DECLARATIONS:
            return False
        for adapter in call_recorders_of(self.sink):
            adapter.before_declaration(self.name)
        return may_need_stand_ins(handle)

    def _before_seal(self) -> None:
        for adapter in adapters_of(self.sink):
            adapter.before_seal(self.name)

    @property
    def sealed(self) -> bool:
        """Whether the run is closed for good. It reads the store."""
        return self.sink.view().seal(self.name) is not None

    def __repr__(self) -> str:
        return f"<run {self.name!r}>"


class Run(_Run[Handle, Agent]):
    """One piece of work, such as a case or a conversation, as `Ledger.run` returns it.

    Outside a batch, each call is durable when it returns.
    """

    _agent_type = Agent

    def batch(self) -> Batch:
        """Make this run's records in a `with` block one atomic commit."""
        return Batch(self.sink, self.name)

    def _open(self, opening: Sequence[Handle]) -> None:
        self._opening = opening
        self._sent: Sequence[Handle] = ()
        self._sent_in: AsyncBatch | None = None
        if opening:
            self._send_opening()

    def _send_opening(self) -> None:
        """Record the run's subjects and continuation. If a batch took them and failed, they go with the next record."""
        batch, sent = enclosing_batch(self.sink, self.name), self._sent
        if sent and sent[0].commit:
            self._opening = ()
        elif not (sent and sent[0].preview and batch is self._sent_in):
            self._sent, self._sent_in = [each.copy() for each in self._opening], batch
            self._send(self._sent)

    def _send(self, drafts: Sequence[Handle]) -> None:
        batch = enclosing_batch(self.sink, self.name)
        if batch is None:
            commit(self.sink, drafts)
        else:
            for draft in drafts:
                batch.add(draft)

    def record(self, handle: Handle) -> Handle:
        if self._opening:
            self._send_opening()
        if handle.name == SEAL:
            self._before_seal()
        if self._announce(handle):
            self._send(with_stand_ins(self.sink, handle))
        elif batch := enclosing_batch(self.sink, self.name):
            batch.add(handle)
        else:
            commit(self.sink, (handle,))
        return handle


class AsyncRun(_Run[Pending, AsyncAgent]):
    """A run whose calls are awaited. Making one cannot wait, so its subjects are recorded with its first record."""

    _agent_type = AsyncAgent

    def batch(self) -> AsyncBatch:
        """Make this run's records in an `async with` block one atomic commit."""
        return AsyncBatch(self.sink, self.name)

    def _open(self, opening: Sequence[Handle]) -> None:
        self._opening = opening

    async def record(self, handle: Handle) -> Handle:
        if self._opening:
            # Fresh copies each time: tasks may race here, and repeats are harmless.
            await commit_async(self.sink, [each.copy() for each in self._opening])
            self._opening = ()
        if handle.name == SEAL and adapters_of(self.sink):
            await in_thread(self._before_seal)
        drafts = await in_thread(partial(with_stand_ins, self.sink, handle)) if self._announce(handle) else (handle,)
        batch = enclosing_batch(self.sink, self.name)
        if batch is None:
            await commit_async(self.sink, drafts)
        else:
            for draft in drafts:
                batch.add(draft)
        return handle


def subjects_of(run: Run | AsyncRun) -> list[str]:
    """Return the people that this object was told of."""
    drafts = run._listed.drafts if run._listed else ()
    return [subject for draft in drafts for subject in unpack_body(draft.stored or b"").content]


def unsent_continuation(run: Run | AsyncRun) -> list[Handle]:
    """Return the link to the run that this one continues, if it may still be waiting for a first record."""
    return [each.copy() for each in run._opening if each.kind == "continuation"]
