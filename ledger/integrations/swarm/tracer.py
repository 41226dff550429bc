"""Records a swarm's turns and messages in one run."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import os
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from functools import wraps
from typing import Any, Generic, TypeVar, Unpack, cast

from ledger.errors import ConflictError, InputError, LedgerError
from ledger.integrations.swarm.publications import (
    Fields,
    MessageFields,
    has_content,
    publications_in,
    read_agent,
    read_message,
    reference,
)
from ledger.integrations.swarm.unpublished import Publication, Unpublished, last_turn
from ledger.lineage.argument.trace import SwarmTrace
from ledger.lineage.argument.turn_text import SALT_BYTES, as_text, commit_to
from ledger.mapping.redact import Cleaner, describe_error
from ledger.recording.agent import Author
from ledger.recording.batch import Destination, sink_of
from ledger.recording.handle import Handle
from ledger.recording.run import Run
from ledger.records.kinds.argument import ACTS, RELATIONSHIPS, Turn, meaning
from ledger.records.names import check_name, fresh_name
from ledger.tlog.keys import Signer

Executor = TypeVar("Executor", bound=Callable[..., Any])
Member = TypeVar("Member")

_FROM_TURN = ("agent", "trigger", "turn")
_NAME_LOCKS = 64
_NO_ID = "the triggering message has no id; give it one, or pass what record_message returned"


class _OpenTurn:
    """All of one turn's state, so that concurrent turns share none."""

    def __init__(self, agent: Any, trigger: Any, prompt: Any) -> None:
        who = read_agent(agent)
        self.name = fresh_name()
        self.agent: str = who["id"]
        self.trigger: Any = None if trigger is None else reference(trigger)
        self.triggering_message = trigger if has_content(trigger) else None
        if self.triggering_message is not None and not isinstance(self.trigger, str):
            raise InputError(_NO_ID)
        self.details = {"skill": who.get("skill")}
        self.prompt_commitment = self.commit_to(prompt, "prompt")
        self.lock = threading.Lock()  # held while its end is recorded, which `finalize` waits for
        self._start = time.perf_counter_ns()
        self._stop: int | None = None

    @property
    def trigger_link(self) -> list[tuple[str, Any]]:
        return [] if self.trigger is None else [("trigger", self.trigger)]

    def commit_to(self, value: Any, what: str) -> bytes:
        salt = os.urandom(SALT_BYTES)
        self.details[f"{what}_salt"] = salt.hex()
        return commit_to(value, salt, what)

    def stop(self) -> int:
        """Stop the clock, if it runs, and return the microseconds taken."""
        self._stop = self._stop or time.perf_counter_ns()
        return (self._stop - self._start) // 1000


class _OfTrace(Generic[Member]):
    """A member of `SwarmTrace` that a tracer has too, with the same type, for the run as it is now."""

    def __init__(self, read: Callable[[SwarmTrace], Member]) -> None:
        self._read = read

    def __set_name__(self, _owner: type, name: str) -> None:
        self.__doc__ = f"The `SwarmTrace.{name}` of the run as it is now."

    def __get__(self, tracer: SwarmTracer | None, _owner: type) -> Member:
        return cast(Member, self) if tracer is None else self._read(tracer.trace)


class SwarmTracer:
    """The adapter for a swarm, which records its turns and messages in one run. Make it again to go on after a restart.

    It is safe to share between threads and tasks. All questions of `SwarmTrace` can be put to the tracer too, and are
    answered from the log.

    Args:
        ledger: A ledger, embedded or remote.
        swarm_name: The swarm's name, which the seal gives.
        trace_id: The run's name. By default the swarm's.
        subjects: The people whom the run concerns.
        continues: The sealed run that it follows on from.
        keys: The signers of agents that hold their own.

    Raises:
        InputError: If an argument is not of its sort.
        ConflictError: The run began with other subjects.
    """

    trace_lineage = _OfTrace(lambda trace: trace.trace_lineage)
    get_argument_chain = _OfTrace(lambda trace: trace.get_argument_chain)
    impact_analysis = _OfTrace(lambda trace: trace.impact_analysis)
    find_contradictions = _OfTrace(lambda trace: trace.find_contradictions)
    unresolved_contradictions = _OfTrace(lambda trace: trace.unresolved_contradictions)
    first_claim = _OfTrace(lambda trace: trace.first_claim)
    digest = _OfTrace(lambda trace: trace.digest)
    zoom = _OfTrace(lambda trace: trace.zoom)
    as_json = _OfTrace(lambda trace: trace.as_json)
    limits_json = _OfTrace(lambda trace: trace.limits_json)
    messages = _OfTrace(lambda trace: trace.messages)
    spans = _OfTrace(lambda trace: trace.spans)
    edges = _OfTrace(lambda trace: trace.edges)
    stats = _OfTrace(lambda trace: trace.stats)
    grounded = _OfTrace(lambda trace: trace.grounded)
    has_discourse = _OfTrace(lambda trace: trace.has_discourse)
    complete = _OfTrace(lambda trace: trace.complete)
    sealed = _OfTrace(lambda trace: trace.sealed)
    convergence_reason = _OfTrace(lambda trace: trace.convergence_reason)
    agents = _OfTrace(lambda trace: trace.agents)
    warnings = _OfTrace(lambda trace: trace.warnings)
    not_shown = _OfTrace(lambda trace: trace.not_shown)
    continued_in = _OfTrace(lambda trace: trace.continued_in)

    def __init__(
        self,
        ledger: Destination,
        swarm_name: str,
        trace_id: str | None = None,
        *,
        subjects: str | Iterable[str] | None = None,
        continues: str | None = None,
        keys: Mapping[str, Signer] | None = None,
    ) -> None:
        if not isinstance(ledger, Destination):
            raise InputError(f"a swarm is traced into an open ledger, not {ledger!r:.80}")
        self.swarm_name = swarm_name
        self.run = Run(sink_of(ledger), trace_id or swarm_name, subjects=subjects, continues=continues)
        self._sealed = self.run.sink.view().seal(self.run.name) is not None
        self._keys = keys or {}
        self._open: dict[str, _OpenTurn] = {}
        self._unpublished = Unpublished()
        self._batched: dict[str, tuple[Handle, Fields]] = {}  # in the caller's open batch, so not yet in the log
        self._name_locks = [threading.Lock() for _ in range(_NAME_LOCKS)]
        self._loaded: tuple[int, SwarmTrace] | None = None

    @property
    def trace(self) -> SwarmTrace:
        """The run as it is now."""
        view, loaded = self.run.sink.view(), self._loaded
        if loaded is None or loaded[0] != view.size:
            loaded = self._loaded = view.size, SwarmTrace(view, self.run.name)
        return loaded[1]

    def wrap_executor(self, executor: Executor, *, prompt: Callable[..., Any] | None = None) -> Executor:
        """Return a function like `executor`, each call of which is recorded as a turn.

        Args:
            executor: `executor(agent, triggering_message, ...)`, blocking or async, returns the messages that it made.
            prompt: Given the same arguments, returns what the turn commits to. By default all of them but the agent.

        Raises:
            InputError: `executor` is no function, or is an async generator.
        """
        if not callable(executor):
            raise InputError(f"an executor is a function, not {executor!r:.80}")
        if inspect.isasyncgenfunction(executor):
            raise InputError("an async executor must return its messages, not yield them")
        signature = inspect.signature(executor)

        def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _OpenTurn:
            bound = signature.bind(*args, **kwargs)
            agent, *rest = (*bound.args, *([bound.kwargs] if bound.kwargs else ())) or (None,)
            trigger = rest[0] if len(bound.args) > 1 else None
            turn = _OpenTurn(agent, trigger, prompt(*args, **kwargs) if prompt else rest)
            self._check_ahead(turn)
            self._open[turn.name] = turn
            return turn

        @wraps(executor)
        async def traced_async(*args: Any, **kwargs: Any) -> Any:
            return await self._await_turn(begin(args, kwargs), lambda: executor(*args, **kwargs))

        @wraps(executor)
        def traced(*args: Any, **kwargs: Any) -> Any:
            turn = begin(args, kwargs)
            try:
                output = executor(*args, **kwargs)
                if inspect.isawaitable(output):  # a lambda around a coroutine, or an object with an async __call__
                    return self._await_turn(turn, lambda: output)
                output = list(output) if isinstance(output, Iterator) else output
            except BaseException as error:
                self._end(turn, None, error)
                raise
            last_turn.set(turn.name)
            self._end(turn, output, None)
            return output

        return cast(Executor, traced_async if inspect.iscoroutinefunction(executor) else traced)

    def _check_ahead(self, turn: _OpenTurn) -> None:
        """Refuse a turn that could not be recorded, before its agent has done any work."""
        self._author(turn.agent)
        if self._sealed:
            raise ConflictError(f"run {self.run.name!r} is sealed; trace later turns with continues={self.run.name!r}")
        # An id may yet be recorded while the turn runs. Several words are a message's text.
        is_text = isinstance(turn.trigger, str) and " " in turn.trigger and turn.triggering_message is None
        if is_text and self._as_recorded(turn.trigger) is None:
            raise InputError(_NO_ID)

    async def _await_turn(self, turn: _OpenTurn, start: Callable[[], Awaitable[Any]]) -> Any:
        async def end(output: Any, error: BaseException | None) -> None:
            turn.stop()
            loop, context = asyncio.get_running_loop(), contextvars.copy_context()
            # Shielded, so that the turn is recorded even if the task is cancelled while it waits for the disk.
            await asyncio.shield(loop.run_in_executor(None, context.run, self._end, turn, output, error))

        try:
            output = await start()
            output = list(output) if isinstance(output, Iterator) else output
        except GeneratorExit:  # a coroutine that is thrown away may neither wait nor block; `finalize` records it
            raise
        except BaseException as error:
            await end(None, error)
            raise
        last_turn.set(turn.name)
        await end(output, None)
        return output

    def _end(self, turn: _OpenTurn, output: Any, error: BaseException | None) -> None:
        """Record the turn. Nothing that goes wrong here takes the place of the executor's own `error`."""
        turn.stop()
        with turn.lock:
            try:
                if turn.name not in self._open:
                    raise ConflictError(f"run {self.run.name!r} was finalized before this turn ended")
                if error is None:
                    self._complete(turn, output)
                else:
                    self._fail(turn, error)
            except LedgerError as failure:
                if error is None:
                    raise
                error.add_note(f"The ledger could not record this failure: {failure}")
            finally:
                self._open.pop(turn.name, None)

    def _complete(self, turn: _OpenTurn, output: Any) -> None:
        text, named, unnamed = None, [], []
        try:
            text = as_text(output, "output")
            self._record_trigger(turn)
            with self.run.batch():
                for original in publications_in(output):
                    fields = {"agent": turn.agent, "trigger": turn.trigger, **read_message(original)}
                    if "name" in fields:
                        named.append((self.run.record(self._draft(fields)), fields))
                    else:
                        self._check_unnamed(turn, fields)
                        unnamed.append((original, fields))
                draft = Turn("completed", turn.stop(), turn.prompt_commitment, turn.commit_to(output, "output"), v=1)
                refs = [*turn.trigger_link, *(("produced", handle) for handle, _ in named)]
                ended = self.run.record(self._author(turn.agent).record(draft, turn.name, refs, "", turn.details))
        except InputError as error:
            self._fail(turn, error, text)
            raise
        for handle, fields in named:
            self._note_if_batched(handle, fields)
        for original, fields in unnamed:
            self._unpublished.add(Publication(original, fields, ended))

    def _check_unnamed(self, turn: _OpenTurn, fields: Fields) -> None:
        """Refuse now what could not be recorded later."""
        self._draft(fields)
        if fields["agent"] != turn.agent:
            raise InputError(f"a turn of {turn.agent!r} returned a message by {fields['agent']!r}")
        for field, words in (("act", ACTS), ("relationship", RELATIONSHIPS)):
            if field in fields:
                meaning(str(fields[field]), words, field)

    def _fail(self, turn: _OpenTurn, error: BaseException | str, refused_output: str | None = None) -> None:
        def record(refs: list[tuple[str, Any]]) -> None:
            draft = Turn("failed", turn.stop(), turn.prompt_commitment, v=1)
            details = {**turn.details, "error": Cleaner()(describe_error(error))}
            self.run.record(self._author(turn.agent).record(draft, turn.name, refs, refused_output or "", details))

        try:
            self._record_trigger(turn)
            record(turn.trigger_link)
        except InputError:  # the trigger may be the very fault
            record([])

    def _record_trigger(self, turn: _OpenTurn) -> None:
        """Swarms often start from a message that they never publish."""
        if turn.triggering_message is not None and self._as_recorded(turn.trigger) is None:
            self.record_message(turn.triggering_message)

    def _author(self, agent: str | None) -> Author[Handle]:
        return Author(self.run.name, agent, lambda handle: handle, key=self._keys.get(agent or ""))

    def _draft(self, fields: Fields) -> Handle:
        arguments = dict(fields)
        turn = arguments.pop("turn", None)
        handle = self._author(arguments.pop("agent", None)).message(**arguments)
        handle.refs = [*handle.refs, *([] if turn is None else [("turn", turn)])]
        return handle

    def record_message(self, message: object = None, **fields: Unpack[MessageFields]) -> Handle:
        """Record a published message.

        One that a traced turn returned gets that turn's agent and trigger. Recording it again changes nothing.

        Args:
            message: Text, a dictionary or an object.
            fields: They are added to the message's own, or take their place.

        Raises:
            InputError: It has no content, a misspelt field, or a word for its discourse that is not known.
            ConflictError: Its id belongs to another message, or the run is sealed.
        """
        given = read_message(message, fields)
        name = check_name(given["name"], "message's id") if "name" in given else None
        # Of two callers with one id, the second must find what the first took from its turn.
        with self._name_locks[hash(name) % _NAME_LOCKS] if name else nullcontext():
            implied = self._as_recorded(name) if name else None
            source = self._unpublished.take(message, given) if implied is None else None
            whole = {**({**source.fields, "turn": source.turn} if source else implied or {}), **given}
            try:
                handle = self.run.record(self._draft(whole))
            except LedgerError:
                if source is not None:
                    self._unpublished.add(source)
                raise
            self._note_if_batched(handle, whole)
        return handle

    def _note_if_batched(self, handle: Handle, fields: Fields) -> None:
        if handle.commit is None:
            if self._batched and next(iter(self._batched.values()))[0].preview is None:  # that batch has ended
                self._batched = {name: each for name, each in self._batched.copy().items() if each[0].preview}
            self._batched[handle.name] = handle, {key: fields[key] for key in _FROM_TURN if key in fields}

    def _as_recorded(self, name: str) -> Fields | None:
        """Return what a message has from its turn, and so may leave out when it comes again. None if it is new."""
        if (batched := self._batched.get(name)) and batched[0].preview:
            return batched[1]
        known = self.run.sink.view().find(self.run.name, name)
        if known is None:
            return None
        links = (link for link in known.record.links if link.relation in _FROM_TURN)
        return {"agent": known.record.agent, **{link.relation: (link.run, link.name) for link in links}}

    def finalize(self, convergence_reason: str, agents: Iterable[object] = ()) -> SwarmTrace:
        """Seal the run, and return its trace.

        Turns that are still running are recorded as failed, and messages that were never published are recorded.

        Args:
            convergence_reason: Why the swarm stopped.
            agents: Those that took part.

        Raises:
            InputError: `agents` is no list of agents, or a message that was never published is refused.
        """
        if isinstance(agents, str) or not isinstance(agents, Iterable):
            raise InputError(f"the roster is a list of agents, not {agents!r:.80}")
        roster = list(map(read_agent, agents))
        for turn in list(self._open.values()):
            with turn.lock:
                if turn.name in self._open:
                    self._fail(turn, "it had not ended when the run was finalized")
                    del self._open[turn.name]
        self._publish_the_rest()
        self.run.seal({"swarm_name": self.swarm_name, "convergence_reason": convergence_reason, "agents": roster})
        self._sealed = True
        return self.trace

    def _publish_the_rest(self) -> None:
        """One at a time, so that a message that is refused takes no other with it and the next call can seal."""
        waiting = self._unpublished.take_all()[::-1]
        try:
            while waiting:
                publication = waiting.pop()
                self.run.record(self._draft({**publication.fields, "turn": publication.turn}))
        finally:
            for publication in reversed(waiting):
                self._unpublished.add(publication)

    async def record_message_async(self, message: object = None, **fields: Unpack[MessageFields]) -> Handle:
        """Do as `record_message`, without blocking the event loop."""
        return await asyncio.to_thread(self.record_message, message, **fields)

    async def finalize_async(self, convergence_reason: str, agents: Iterable[object] = ()) -> SwarmTrace:
        """Do as `finalize`, without blocking the event loop."""
        return await asyncio.to_thread(self.finalize, convergence_reason, agents)
