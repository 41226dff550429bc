"""The ledger's calls, to await. None of them waits for the disk on the event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial, wraps
from typing import Any

from ledger.api.ledger import Ledger
from ledger.recording.batch import Batch
from ledger.recording.run import AsyncRun
from ledger.store.address import Address


class AsyncLedger:
    """Has every method of `Ledger` as a coroutine, apart from `run` and `batch`, which touch no disk."""

    def __init__(self, ledger: Ledger) -> None:
        self.blocking = ledger

    @staticmethod
    def create(address: Address, **options: Any) -> Opening:
        return Opening(partial(Ledger.create, address, **options))

    @staticmethod
    def open(address: Address, **options: Any) -> Opening:
        return Opening(partial(Ledger.open, address, **options))

    async def __aenter__(self) -> AsyncLedger:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def run(
        self, name: str | None = None, *, subjects: str | Iterable[str] | None = None, continues: str | None = None
    ) -> AsyncRun:
        return AsyncRun(self.blocking, name, subjects=subjects, continues=continues)

    def batch(self) -> Batch:
        return self.blocking.batch()

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.blocking, name)
        if not callable(member):
            return member

        def call(*args: Any, **kwargs: Any) -> Any:
            result = member(*args, **kwargs)
            return list(result) if isinstance(result, Iterator) else result

        return wraps(member)(partial(asyncio.to_thread, call))


class Opening:
    """Await it, or use it with `async with`, which also closes the ledger."""

    def __init__(self, open_ledger: Callable[[], Ledger]) -> None:
        self._open_ledger = open_ledger

    def __await__(self) -> Generator[Any, None, AsyncLedger]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> AsyncLedger:
        self._ledger = AsyncLedger(await asyncio.to_thread(self._open_ledger))
        return self._ledger

    async def __aexit__(self, *_: object) -> None:
        await self._ledger.close()
