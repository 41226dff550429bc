"""Recording for any other code: functions whose results are evidence."""

from __future__ import annotations

import inspect
from asyncio import CancelledError
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing
from functools import partial, reduce, wraps
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, overload

from ledger.errors import InputError
from ledger.integrations.recorder import owe_gap
from ledger.integrations.scope import Function, Scope, current_scope, run_of
from ledger.mapping.credentials import mask_variables
from ledger.mapping.redact import Cleaner, Redact, describe_error
from ledger.recording.agent import Author
from ledger.recording.handle import Handle
from ledger.recording.run import AsyncRun, Run

__all__ = ["Scope", "evidence"]

_FAILURES = (Exception, KeyboardInterrupt, CancelledError)  # a program may catch any of these, and go on to decide


class _Call:
    """One call of a decorated function. Its arguments are copied first, since the function may change them."""

    def __init__(
        self, source: str, agent: Author[Any] | None, redact: Redact | None, arguments: dict[str, Any]
    ) -> None:
        scope = current_scope()
        agent = agent or (scope.agent if scope else None)
        if agent is None:
            raise InputError(f"{source} records evidence, and no scope is open: call it in `with Scope(agent):`")
        self._run, self._source = run_of(agent), source
        self._author = Author[Handle](
            agent.run, agent.name, lambda draft: draft, actor=agent.actor, key=agent.key, identity=agent.identity
        )
        self._cleaners = [Cleaner(each) for each in (redact, scope and scope.redact) if each] or [Cleaner()]
        self._arguments = self._cleaned(arguments)

    def _cleaned(self, value: Any) -> Any:
        return reduce(lambda cleaned, clean: clean(cleaned), self._cleaners, value)

    def _draft(self, result: Any, error: BaseException | None) -> Handle:
        ending = {"result": self._cleaned(result)} if error is None else {"error": self._cleaned(describe_error(error))}
        return self._author.evidence({"arguments": self._arguments, **ending}, source=self._source)

    def _lose(self, cause: BaseException, error: BaseException | None) -> None:
        """Owe the run a gap, since a caller may catch `cause` and go on to decide. The call's own error comes first."""
        owe_gap(self._run, cause)
        if error is None or not isinstance(cause, Exception):
            raise cause

    def record(self, result: Any, error: BaseException | None = None) -> None:
        try:
            Run(self._run.sink, self._run.name).record(self._draft(result, error))
        except BaseException as cause:
            self._lose(cause, error)

    async def record_async(self, result: Any, error: BaseException | None = None) -> None:
        run = self._run if isinstance(self._run, AsyncRun) else AsyncRun(self._run.sink, self._run.name)
        try:
            await run.record(self._draft(result, error))
        except Exception as cause:
            self._lose(cause, error)


def _recording(function: Any, begin: Callable[..., _Call]) -> Callable[..., Any]:
    """Return a wrapper of the function's own sort. A generator's items are each recorded before they are used."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        call = begin(args, kwargs)
        try:
            result = function(*args, **kwargs)
        except _FAILURES as error:
            call.record(None, error)
            raise
        # Behind another decorator, a coroutine or a generator looks like a plain function.
        if follow := _FOLLOWERS.get(type(result)):
            return follow(call, result)
        call.record(result)
        return result

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        return await _awaited(begin(args, kwargs), function(*args, **kwargs))

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from _items(begin(args, kwargs), function(*args, **kwargs)))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, None]:
        async with aclosing(_async_items(begin(args, kwargs), function(*args, **kwargs))) as items:
            async for item in items:
                yield item

    if inspect.isasyncgenfunction(function):
        return async_generator
    if inspect.isgeneratorfunction(function):
        return generator
    return awaited if inspect.iscoroutinefunction(function) else plain


async def _awaited(call: _Call, pending: Any) -> Any:
    try:
        result = await pending
    except _FAILURES as error:
        await call.record_async(None, error)
        raise
    await call.record_async(result)
    return result


def _items(call: _Call, items: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    with closing(items):
        resume: Callable[[], Any] = items.__next__
        while True:
            try:
                item = resume()
            except StopIteration as end:
                if end.value is not None:
                    call.record(end.value)
                return end.value
            except Exception as error:
                call.record(None, error)
                raise
            call.record(item)
            try:
                resume = partial(items.send, (yield item))
            except Exception as thrown:
                resume = partial(items.throw, thrown)


async def _async_items(call: _Call, items: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
    async with aclosing(items):
        while True:
            try:
                item = await anext(items)
            except StopAsyncIteration:
                return
            except Exception as error:
                await call.record_async(None, error)
                raise
            await call.record_async(item)
            yield item


_FOLLOWERS: dict[type, Callable[..., Any]] = {
    CoroutineType: _awaited,
    GeneratorType: _items,
    AsyncGeneratorType: _async_items,
}


@overload
def evidence(function: Function, /, *, source: str | None = None, redact: Redact | None = None) -> Function: ...
@overload
def evidence(
    agent: Author[Any] | None = None, /, *, source: str | None = None, redact: Redact | None = None
) -> Callable[[Function], Function]: ...
def evidence(agent: Any = None, /, *, source: str | None = None, redact: Redact | None = None) -> Any:
    """Decorate a function, so that each call's arguments and its result or error are recorded before it returns.

    Args:
        agent: Whose evidence it is. By default that of the scope in which the function is called.
        source: The evidence's source. By default the function's name.
        redact: Rewrites each text before it is committed.

    Raises:
        InputError: `agent` is no agent of a run; or, from a call, there is no agent and no scope is open.
    """
    if callable(agent) or isinstance(agent, classmethod):
        return evidence(source=source, redact=redact)(agent)
    if agent is not None:
        run_of(agent)

    def decorate(function: Any) -> Any:
        if isinstance(function, staticmethod | classmethod):
            return type(function)(decorate(function.__func__))
        signature = inspect.signature(function)
        name = source or getattr(function, "__name__", type(function).__name__)  # a `partial` has none
        rest = next((key for key, each in signature.parameters.items() if each.kind is each.VAR_KEYWORD), None)

        def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            given = mask_variables({key: value for key, value in bound.arguments.items() if key not in ("self", "cls")})
            if rest:
                given[rest] = mask_variables(bound.arguments[rest])
            return _Call(name, agent, redact, given)

        return wraps(function)(_recording(function, begin))

    return decorate
