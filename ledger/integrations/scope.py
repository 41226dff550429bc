"""A block in which a decision binds all the evidence that was gathered, across threads and tasks."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import cache, partial, wraps
from typing import Any, Generic, Self, TypeVar, cast

from ledger.errors import InputError
from ledger.mapping.redact import Redact
from ledger.recording.adapters import observer
from ledger.recording.agent import Author, Result
from ledger.recording.batch import Sink
from ledger.recording.handle import Handle
from ledger.recording.run import Agent, AsyncAgent, AsyncRun, Run
from ledger.records.kinds.reasoning import Decision, Evidence, Gap

Function = TypeVar("Function", bound=Callable[..., Any])


def run_of(agent: Author[Any]) -> Run | AsyncRun:
    if not isinstance(agent, Agent | AsyncAgent):
        raise InputError(f"expected an agent, as `run.agent(name)` returns it, not {agent!r:.80}")
    return agent.owner


class Scope(Generic[Result]):
    """A `with` block in which each decision binds all the evidence that was recorded in the block before it.

    The tasks, threads and executor jobs that the block starts belong to it. A scope inside another gives its evidence
    to the outer one too.

    Args:
        agent: Whose evidence the decorated functions record.
        redact: Rewrites each text that they record.

    Raises:
        InputError: `agent` is no agent of a run, or the scope is entered while it is open.
    """

    def __init__(self, agent: Author[Result], *, redact: Redact | None = None) -> None:
        self._sink = run_of(agent).sink
        self.agent = agent
        self.redact = redact
        self._outer: Scope[Any] | None = None
        self._gathered: list[Handle] = []
        self._is_open = False
        self.decide = self.carry(agent.decide)
        """The agent's `decide`, which binds this scope's evidence even after the block."""

    def __enter__(self) -> Self:
        if self._is_open:
            raise InputError("this scope is already open; make one for each thread or task")
        _follow_threads()
        self._outer, self._is_open = current_scope(), True
        self.redact = self.redact or (self._outer.redact if self._outer else None)
        self._token = observer.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._is_open = False
        observer.reset(self._token)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    @property
    def evidence(self) -> list[Handle]:
        """What was gathered and is committed, or waits in an open batch."""
        return [handle for handle in self._gathered if handle.commit or handle.preview]

    def carry(self, function: Function) -> Function:
        """Return `function` tied to this scope, for a worker that was running before it, such as a queue's consumer."""

        @wraps(function)
        def carried(*args: Any, **kwargs: Any) -> Any:
            held_open = copy(self)
            held_open._is_open = True
            return _within(held_open, function, *args, **kwargs)

        return cast(Function, carried)

    def observe(self, sink: Sink, handle: Handle) -> None:
        """Gather a draft that is evidence, or bind one that is a decision. A run calls this before it records."""
        scopes = [scope for scope in self._enclosing() if scope._sink is sink]
        if isinstance(handle.draft, Evidence | Gap):
            for scope in scopes:
                scope._gathered.append(handle)
        elif isinstance(handle.draft, Decision) and scopes:
            handle.refs = [*handle.refs, *(("evidence", each) for each in scopes[0].evidence)]

    def _enclosing(self) -> Iterator[Scope[Any]]:
        """A thread or task may outlive the block that started it, and is then no longer part of it."""
        scope: Scope[Any] | None = self
        while scope is not None:
            if scope._is_open:
                yield scope
            scope = scope._outer


def current_scope() -> Scope[Any] | None:
    scope = observer.get()
    return next(scope._enclosing(), None) if isinstance(scope, Scope) else None


def _within(scope: Scope[Any] | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = observer.set(scope)
    try:
        result = function(*args, **kwargs)
    finally:
        observer.reset(token)
    return _awaited_within(scope, result) if scope and inspect.iscoroutine(result) else result


async def _awaited_within(scope: Scope[Any], pending: Any) -> Any:
    token = observer.set(scope)
    try:
        return await pending
    finally:
        observer.reset(token)


@cache
def _follow_threads() -> None:
    """Python gives a new thread or an executor's job an empty context, so its evidence would go unbound unnoticed.

    Both are wrapped once, when the first scope opens. They pass on the scope and no other context.
    """
    start = threading.Thread.start
    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @wraps(start)
    def start_in_scope(thread: threading.Thread) -> None:
        if (scope := current_scope()) is not None:
            thread.run = partial(_within, scope, thread.run)  # type: ignore[method-assign]
        start(thread)

    @wraps(submit)
    def submit_in_scope(pool: ThreadPoolExecutor, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        scope = current_scope()
        # A worker that starts now will serve other scopes too, so it belongs to none.
        return _within(None, submit, pool, job if scope is None else partial(_within, scope, job), *args, **kwargs)

    threading.Thread.start = start_in_scope  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submit_in_scope  # type: ignore[method-assign, assignment]
