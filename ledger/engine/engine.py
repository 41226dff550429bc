"""An open ledger's store, keys and writer, on which each family of calls builds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from threading import Thread
from typing import TypeVar

from ledger.engine.keys.keyring import Keyring, keys_place, load_secret
from ledger.engine.keys.rollback import Guard, state_places
from ledger.engine.writer import Writer
from ledger.errors import ClosedError, InputError, LedgerError, StorageError
from ledger.lineage.queries import Queries
from ledger.recording.adapters import adapters_of
from ledger.recording.builder import Builder
from ledger.recording.group_commit import Job, job_for
from ledger.records.handle import Handle
from ledger.records.memory import StagedView
from ledger.records.view import Entry
from ledger.store.address import Address, Identity, local_folder, open_backend
from ledger.store.log import Log
from ledger.store.view import StoredView
from ledger.tlog.keys import Signer
from ledger.util.locks import REENTERED, Mutex, ensure, holds_a_mutex

T = TypeVar("T")


class Core(Queries):
    """Implements `Sink`."""

    def __init__(
        self,
        address: Address,
        *,
        readonly: bool = False,
        keys: Address | None = None,
        state: Address | None = None,
        signer: Signer | None = None,
    ) -> None:
        self.backend = open_backend(address, for_writing=not readonly)
        self.closed = False
        self._maintaining = Mutex()  # which `close` waits for
        self._unreleased = [self.backend]
        self._log = Log(self.backend)
        self._writer: Writer | None = None
        try:
            self.identity = Identity.read(self.backend)
            self.origin = self.identity.origin
            if not readonly:
                self._start_writing(address, keys, state, signer)
        except BaseException:
            self._release()
            raise

    def _start_writing(
        self, address: Address, keys: Address | None, state: Address | None, signer: Signer | None
    ) -> None:
        folder = local_folder(address)
        self.keys_place = keys_place(folder, keys)
        keyring = Keyring(self.identity, load_secret(self.keys_place), signer)
        guard = Guard(state_places(folder, self.keys_place, state), self.identity.id)
        self._writer = Writer(self.origin, self.backend, self._log, keyring, guard)
        self._writer.update(
            lambda *_: None
        )  # a wrong key or a rolled-back store is refused here, not at the first record

    def _require_open(self) -> None:
        if self.closed:
            raise ClosedError
        if self.backend.is_reading():
            raise StorageError(REENTERED)

    def require_writable(self) -> Writer:
        """Return the writer. Raises InputError if the ledger is closed or read-only."""
        self._require_open()
        if self._writer is None:
            raise InputError("the ledger was opened read-only")
        return self._writer

    @property
    def writer(self) -> Writer:
        return self.require_writable()

    def maintain(self, work: Callable[[], T], wait: bool = True) -> T:
        """Do as `Backend.maintain`, and keep the ledger from being closed until the work has ended."""

        def if_open() -> T:
            self._require_open()
            return self.backend.maintain(work, wait)

        return self._maintaining.run(if_open)

    def view(self) -> StoredView:
        self._require_open()
        self.backend.refresh()
        return StoredView(self.origin, self._log.snapshot())

    @property
    def retired(self) -> bool:
        """Whether the ledger has been moved to another store."""
        self.view()
        return self._log.retired

    def rehearsal(self) -> Builder:
        return Builder(StagedView(self.view()), self.writer.keyring.agent_key)

    def pseudonym(self, text: str) -> str:
        return self.writer.keyring.pseudonym(text)

    def commit(self, handles: Sequence[Handle]) -> None:
        """Record drafts, all or none, sharing the commit with other callers."""
        self.writer.submit(job_for(handles))

    async def commit_async(self, handles: Sequence[Handle]) -> None:
        await self.writer.queue.submit_async(job_for(handles))

    def commit_stream(
        self, drafts: Callable[[], Iterable[Handle]], refused: Callable[[Handle], str] | None = None
    ) -> int:
        """Record any number of drafts, all or none, in bounded memory, and return the number of leaves added.

        `drafts` may be called again to start over. `refused` says where a draft came from, for the error about it.
        """

        def work(builder: Builder) -> Sequence[Entry]:
            try:
                builder.add_all(drafts())
            except InputError as error:
                if refused is None or builder.refused is None:
                    raise
                raise type(error)(f"{refused(builder.refused)}: {error}") from None
            return ()

        return self.writer.commit(work, receipts=False).added

    def close(self) -> None:
        """Wait for the writes that are under way, and let go of the store. All that was recorded is already durable."""
        if self.closed:
            return
        if holds_a_mutex() or (self._writer and self._writer.queue.has_own_job()):
            # A signal handler or a finaliser has broken into a call, which cannot end before this one does.
            Thread(target=self.close, name="ledger-close").start()
            return
        for adapter in adapters_of(self):  # if this is interrupted the ledger stays open, for what they still owe
            adapter.before_close()
        self._maintaining.run(ensure, self._finish_writing, self._release)

    def _finish_writing(self) -> None:
        if self._writer is not None:
            with suppress(LedgerError):  # only housekeeping is left, which the next writer can do as well
                self._writer.queue.submit(Job(lambda _: ()))
                self._writer.update(lambda txn, _: txn.tidy())

    def _release(self) -> None:
        self.closed = True
        if self._writer is not None:
            self._writer.close()
        with suppress(IndexError):  # a backend may be shared, and counts its closings
            self._unreleased.pop().close()
