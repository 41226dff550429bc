"""Batches: the records of one `with` block as one atomic commit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar
from weakref import ref

from ledger.errors import InputError, LedgerError
from ledger.recording.builder import Builder
from ledger.recording.handle import Handle
from ledger.records.view import LogView
from ledger.util.forks import reset_in_child

T = TypeVar("T")


class Head(NamedTuple):
    """The end of a log."""

    size: int
    checkpoint: str
    keys: list[str]  # the log's, oldest first


class Sink(Protocol):
    """Where drafts go: an embedded ledger or a remote one."""

    def commit(self, handles: Sequence[Handle]) -> None:
        """Record all of `handles` or none, durably, and settle or abandon each."""

    async def commit_async(self, handles: Sequence[Handle]) -> None: ...

    def view(self) -> LogView: ...

    def rehearsal(self) -> Builder:
        """Return a builder on the present log whose work is thrown away."""

    def pseudonym(self, text: str) -> str:
        """Return a name that is always the same for `text` in this ledger, and that only its secret links to it."""

    def refresh(self) -> None:
        """Look at the log's end."""

    def last_seen(self) -> Head:
        """Return the log's end as this process last saw it, without waiting for the store."""

    def close(self) -> None: ...


class Destination:
    """A ledger or a client as a program holds it, blocking or awaitable."""

    origin: str
    _sink: Sink


def sink_of(ledger: object) -> Sink:
    """Return where a ledger's or a client's drafts go. Raises InputError for anything else."""
    if not isinstance(ledger, Destination):
        raise InputError(f"an adapter records into an open ledger or one of its runs, not {ledger!r:.80}")
    return ledger._sink


def commit(sink: Sink, handles: Sequence[Handle]) -> None:
    """Commit a program's own drafts. Those for a run that an adapter has sealed go to its continuation."""
    try:
        sink.commit(handles)
    except InputError:
        if (moved := _moved(sink, handles)) is None:
            raise
        sink.commit(moved)


async def commit_async(sink: Sink, handles: Sequence[Handle]) -> None:
    """`commit`, to await."""
    try:
        await sink.commit_async(handles)
    except InputError:
        if (moved := await in_thread(partial(_moved, sink, handles))) is None:
            raise
        await sink.commit_async(moved)


async def in_thread(work: Callable[[], T]) -> T:
    from asyncio import to_thread  # which a blocking program does not load

    return await to_thread(work)


def _moved(sink: Sink, handles: Sequence[Handle]) -> list[Handle] | None:
    from ledger.recording.late import move_late  # which loads `logging`

    try:
        return move_late(sink.view(), handles)
    except LedgerError:  # a token may not allow reading, and the first error is what the caller must hear of
        return None


# A context variable, so that one thread's or task's batch takes no other's records. A task started inside joins it.
# The innermost comes first.
_open: ContextVar[tuple[AsyncBatch, ...]] = ContextVar("ledger_batches", default=())


def enclosing_batch(sink: Sink, run: str | None) -> AsyncBatch | None:
    """Return the innermost open batch that takes records of `run`, or with None of any run."""
    for batch in _open.get():
        if batch.sink is sink and batch._in_block() and (batch.run == run or batch.run is None or run is None):
            return batch
    return None


def _never() -> None:
    return None


def _always() -> bool:
    return True


class _Exit:
    """A batch's `__exit__`. Only the `with` statement holds the function that it gives out.

    An interrupt can end a block without running that function. It is then freed, and so the batch knows that it is
    over. Otherwise it would go on taking records, and never commit them.
    """

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, batch: AsyncBatch | None, _: type) -> Callable[..., Any]:
        if batch is None:
            return self._method
        bound = partial(self._method, batch)
        batch._latest_exit = ref(bound)
        return bound


class AsyncBatch:
    """The records of one `async with` block, which are committed together when it ends.

    An exception in the block records nothing. A batch inside another becomes part of the outer one when it ends.
    """

    def __init__(self, sink: Sink, run: str | None) -> None:
        self.sink = sink
        self.run = run
        self._latest_exit: Callable[[], object] = _never
        self._in_block: Callable[[], object] = _never
        self._handles: list[Handle] = []
        self._outer: AsyncBatch | None = None
        self._rehearsal: Builder | None = None
        self._rehearsed = 0
        reset_in_child(self, AsyncBatch._take_no_more)  # a worker that is forked in the block never reaches its end

    def _take_no_more(self) -> None:
        self._in_block = _never

    @property
    def is_open(self) -> bool:
        return self._in_block() is not None

    def add(self, handle: Handle) -> None:
        handle.preview = self
        self._handles.append(handle)

    def _drafts(self) -> list[Handle]:
        return (self._outer._drafts() if self._outer else []) + self._handles

    def rehearse(self) -> None:
        builder, self._rehearsal = self._rehearsal, None
        drafts = self._drafts() if builder is None else self._handles[self._rehearsed :]
        builder = builder or self.sink.rehearsal()
        builder.add_all(drafts)
        self._rehearsal, self._rehearsed = builder, len(self._handles)

    def _begin(self) -> None:
        if self.is_open:
            raise InputError("this batch is already open")
        self._outer = enclosing_batch(self.sink, self.run)
        while self._handles:  # of a block that was interrupted
            self._handles.pop().abandon()
        self._token = _open.set((self, *(batch for batch in _open.get() if batch.is_open)))
        self._in_block = self._latest_exit if self._latest_exit() else _always  # with no `with`, as in an ExitStack

    def _end(self, failed: bool) -> list[Handle]:
        """Return what is to be committed now."""
        self._take_no_more()
        _open.reset(self._token)
        handles, self._handles, self._rehearsal = self._handles, [], None
        if failed:
            for handle in handles:
                handle.abandon()
        elif self._outer is not None and self._outer.is_open:
            for handle in handles:
                self._outer.add(handle)
        else:
            return handles
        return []

    async def __aenter__(self) -> None:
        self._begin()

    @_Exit
    async def __aexit__(self, error_type: object, *_: object) -> None:
        if handles := self._end(error_type is not None):
            await commit_async(self.sink, handles)


class Batch(AsyncBatch):
    """The same for a `with` block, whose end blocks until the commit is durable."""

    def __enter__(self) -> None:
        self._begin()

    @_Exit
    def __exit__(self, error_type: object, *_: object) -> None:
        if handles := self._end(error_type is not None):
            commit(self.sink, handles)
