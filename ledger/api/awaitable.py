"""Makes the awaitable twin of a blocking class: each call runs on a thread, and keeps its types and its docstring."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Generator, Iterable
from contextlib import suppress
from functools import cache, cached_property, partial, wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from ledger.errors import LedgerError
from ledger.lineage.packed import PackedRecords
from ledger.lineage.recorded import Recorded
from ledger.recording.batch import AsyncBatch, Destination
from ledger.recording.run import AsyncRun

P = ParamSpec("P")
T = TypeVar("T")
Blocking = TypeVar("Blocking", bound=Destination)
Twin = TypeVar("Twin", bound="AsyncTwin[Any]")


async def off_loop(call: Callable[[], T]) -> T:
    """Return `call()`, made on a thread, with the texts of all the records in it read."""
    from asyncio import to_thread  # which a program that does not await should not pay for

    def call_and_read() -> T:
        result = call()
        _read_ahead(result)
        return result

    return await to_thread(call_and_read)


def _read_ahead(result: object) -> None:
    """Ask for every attribute of an answer that reads the store on first use, which would be on the event loop."""
    waiting, seen = [result], dict[int, object]()
    while waiting:
        item = waiting.pop()
        kind: type = type(item)
        if id(item) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, PackedRecords):
            item.unpack()
        if isinstance(item, dict | list | tuple | PackedRecords):
            waiting += item.values() if isinstance(item, dict) else item
        if kind.__module__.startswith(("ledger.lineage.", "ledger.engine.retention.")):
            if isinstance(item, Struct):
                waiting += astuple(item)
            for name in ["body"] if kind is Recorded else _properties(kind):
                with suppress(LedgerError):  # it is raised again for whoever asks
                    waiting.append(getattr(item, name))
            if kind is not Recorded:
                waiting += [value for name, value in getattr(item, "__dict__", {}).items() if name[0] != "_"]


@cache
def _properties(kind: type) -> list[str]:
    members = (member for each in kind.__mro__ for member in vars(each).items())
    return [name for name, value in members if isinstance(value, property | cached_property) and name[0] != "_"]


def awaitable(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """Return a method that awaits `method` of its object's `blocking`."""

    @wraps(method)
    async def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await off_loop(partial(method, self.blocking, *args, **kwargs))

    return call


def awaitable_function(function: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Return a function that awaits `function`."""

    @wraps(function)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return await off_loop(partial(function, *args, **kwargs))

    return call


class AsyncTwin(Destination, Generic[Blocking]):
    """What an awaitable ledger and an awaitable client share.

    Attributes:
        blocking: The same ledger or client, with calls that block.
        origin: The log's permanent, public name.
    """

    def __init__(self, blocking: Blocking) -> None:
        self.blocking = blocking
        self.origin = blocking.origin
        self._sink = blocking._sink

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Wait for the writes that are under way, and close it."""
        await off_loop(self._sink.close)

    def run(
        self, name: str | None = None, *, subjects: str | Iterable[str] | None = None, continues: str | None = None
    ) -> AsyncRun:
        """Begin a run, or go on with it, as `Ledger.run` does. Nothing is written before its first record."""
        return AsyncRun(self._sink, name, subjects=subjects, continues=continues)

    def batch(self) -> AsyncBatch:
        """Make all records in an `async with` block, of any run, one atomic commit."""
        return AsyncBatch(self._sink, None)

    async def refresh(self) -> None:
        """Bring `size`, `checkpoint` and `verifier_key` up to date with what other processes have written."""
        await off_loop(self._sink.refresh)

    @property
    def size(self) -> int:
        """The number of leaves in the log, as of the last call or `refresh`."""
        return self._sink.last_seen().size

    @property
    def checkpoint(self) -> str:
        """The latest signed checkpoint, as of the last call or `refresh`."""
        return self._sink.last_seen().checkpoint

    @property
    def verifier_key(self) -> str:
        """The log's public key as a C2SP vkey, as of the last write or `refresh`."""
        return self._sink.last_seen().keys[-1]


class Opening(Generic[Twin]):
    """A ledger or a client that is being opened. Await it, or use it with `async with`, which also closes it."""

    def __init__(self, open_twin: Callable[[], Twin]) -> None:
        self._open_twin = open_twin

    def __await__(self) -> Generator[Any, None, Twin]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Twin:
        self._twin = await off_loop(self._open)
        return self._twin

    def _open(self) -> Twin:
        twin = self._open_twin()
        twin._sink.last_seen()  # the first time, this may read the store
        return twin

    async def __aexit__(self, *_: object) -> None:
        await self._twin.close()


def opening(open_blocking: Callable[P, Blocking], twin: Callable[[Blocking], Twin]) -> Callable[P, Opening[Twin]]:
    """Return a function with the arguments of `open_blocking`, which gives an `Opening` of its result's twin."""

    @wraps(open_blocking, updated=())
    def begin(*args: P.args, **kwargs: P.kwargs) -> Opening[Twin]:
        return Opening(lambda: twin(open_blocking(*args, **kwargs)))

    return begin
