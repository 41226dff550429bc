"""What is behind an open ledger: its store, its keys and its writer. Each operator's task is a function of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from threading import Thread
from typing import TypeVar

from ledger.engine.keys.keyring import Keyring, derive_pseudonym, keys_place, load_secret, log_key_series
from ledger.engine.keys.rollback import RollbackGuard, state_places
from ledger.engine.writer import Writer
from ledger.errors import ClosedError, InputError, LedgerError, StorageError
from ledger.recording.adapters import adapters_of
from ledger.recording.batch import Head
from ledger.recording.builder import Builder
from ledger.recording.group_commit import Job, job_for
from ledger.recording.handle import Handle
from ledger.records.memory import StagedView
from ledger.records.view import Entry
from ledger.store.address import Address, Identity, local_folder, open_backend
from ledger.store.log import Log
from ledger.store.view import StoredView
from ledger.tlog.keys import Signer, VerifierKey
from ledger.util.locks import REENTERED, Mutex, ensure, holds_a_mutex

T = TypeVar("T")


class Engine:
    """Implements `Sink`. While `recovering`, it opens a store that the rollback guard would refuse."""

    def __init__(
        self,
        address: Address,
        *,
        readonly: bool = False,
        keys: Address | None = None,
        state: Address | None = None,
        signer: Signer | None = None,
        signing: bool = True,
        recovering: bool = False,
    ) -> None:
        self.backend = open_backend(address, for_writing=not readonly)
        self.closed = False
        self._given_keys = keys
        self._maintaining = Mutex()  # which `close` waits for
        self._unreleased = [self.backend]
        self._log = Log(self.backend)
        self._writer: Writer | None = None
        self._keys: list[VerifierKey] = []  # of the log, as a reader last saw them
        try:
            self.identity = Identity.read(self.backend)
            self.origin = self.identity.origin
            if not readonly:
                self._start_writing(state, signer, signing, recovering)
        except BaseException:
            self.release()
            raise

    def _start_writing(self, state: Address | None, signer: Signer | None, signing: bool, recovering: bool) -> None:
        folder = local_folder(self.backend.address)
        self.keys_place = keys_place(folder, self._given_keys)
        keyring = Keyring(self.identity, load_secret(self.keys_place), signer, signing)
        guard = RollbackGuard(state_places(folder, self.keys_place, state), self.identity.id)
        guard.overruled = recovering
        self._writer = Writer(self.origin, self.backend, self._log, keyring, guard)
        self._writer.update(lambda *_: None)  # a wrong key or a rolled-back store is refused now

    def require_open(self) -> None:
        if self.closed:
            raise ClosedError
        if self.backend.is_reading():
            raise StorageError(REENTERED)

    def require_writable(self) -> Writer:
        """Return the writer. Raises InputError if the ledger is closed or read-only."""
        self.require_open()
        if self._writer is None:
            raise InputError("the ledger was opened read-only")
        return self._writer

    @property
    def writer(self) -> Writer:
        return self.require_writable()

    def maintain(self, work: Callable[[], T], wait: bool = True) -> T:
        """Do as `Backend.maintain`, and keep the ledger from being closed until the work has ended."""

        def if_open() -> T:
            self.require_open()
            return self.backend.maintain(work, wait)

        return self._maintaining.run(if_open)

    def view(self) -> StoredView:
        self.require_open()
        self.backend.refresh()
        return StoredView(self.origin, self._log.snapshot())

    def refresh(self) -> None:
        self._keys = log_key_series(self.identity, self.view())

    def last_seen(self) -> Head:
        if not (self._keys or self._writer):
            self.refresh()
        latest = self._log.latest or self.view().snapshot
        keys = max(self._keys, self._writer.keyring.series if self._writer else [], key=len)
        return Head(latest.size, latest.checkpoint.decode(), list(map(str, keys)))

    @property
    def retired(self) -> bool:
        """Whether the ledger has been moved to another store."""
        self.view()
        return self._log.retired

    def rehearsal(self) -> Builder:
        return Builder(StagedView(self.view()), self.writer.keyring.agent_key)

    def pseudonym(self, text: str) -> str:
        return self.writer.keyring.pseudonym(text)

    def pseudonym_if_known(self, text: str) -> str | None:
        """A reader needs no secret, and uses it for this if it is there."""
        try:
            secret = load_secret(keys_place(local_folder(self.backend.address), self._given_keys))
        except LedgerError:
            return None
        return derive_pseudonym(secret, self.identity.id, text)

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
        self._maintaining.run(ensure, self._finish_writing, self.release)

    def _finish_writing(self) -> None:
        if self._writer is not None:
            with suppress(LedgerError):  # only housekeeping is left, which the next writer can do as well
                self._writer.queue.submit(Job(lambda _: ()))
                self._writer.update(lambda txn, _: txn.tidy())

    def release(self) -> None:
        """Let go of the store as it is."""
        self.closed = True
        if self._writer is not None:
            self._writer.close()
        with suppress(IndexError):  # a backend may be shared, and counts its closings
            self._unreleased.pop().close()
