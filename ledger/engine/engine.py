"""An open ledger's store, keys and writer, on which each family of calls builds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from ledger.engine.keys.keyring import Keyring, keys_place, load_secret
from ledger.engine.keys.rollback import Guard, state_places
from ledger.engine.writer import Commit, Writer
from ledger.errors import InputError, LedgerError
from ledger.lineage.queries import Queries
from ledger.recording.adapters import adapters_of
from ledger.recording.builder import Builder
from ledger.recording.group_commit import Job
from ledger.records.handle import Handle
from ledger.records.memory import StagedView
from ledger.records.view import Entry
from ledger.store.address import Address, Identity, local_folder, open_backend
from ledger.store.log import Log
from ledger.store.view import StoredView
from ledger.tlog.keys import Signer


def job_for(handles: Sequence[Handle]) -> Job:
    def work(builder: Builder) -> list[Entry]:
        builder.add_all(handles)
        return [handle.entry for handle in handles if handle.entry]

    def settle(commit: Commit | None) -> None:
        for handle in handles:
            if commit is None:
                handle.abandon()
            else:
                handle.settle(commit)

    job = Job(work, settle)
    if len(handles) == 1:  # a batch reads its own names, a chunk at a time
        job.names = [(handles[0].run, handles[0].name)]
    return job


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
        with self._writer.exclusive():  # a wrong key or a rolled-back store is refused here, not at the first record
            pass

    def _require_open(self) -> None:
        if self.closed:
            raise InputError("the ledger is closed")

    @property
    def writer(self) -> Writer:
        self._require_open()
        if self._writer is None:
            raise InputError("the ledger was opened read-only")
        return self._writer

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
        self.writer.queue.submit(job_for(handles))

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
        """Wait for commits that are under way, and let go of the store. All that was recorded is already durable."""
        if self.closed:
            return
        try:
            for adapter in adapters_of(self):
                adapter.before_close()
            if self._writer is not None:
                # Only housekeeping is left, which the next writer can do as well.
                with suppress(LedgerError):
                    self._writer.queue.submit(Job(lambda _: ()))
                    with self._writer.exclusive() as (txn, _):
                        txn.tidy()
        finally:
            self._release()

    def _release(self) -> None:
        self.closed = True
        if self._writer is not None:
            self._writer.guard.close()
        self.backend.close()
