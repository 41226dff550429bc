"""One commit: check the store, build the leaves, sign the checkpoint, make it durable."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from ledger.engine.keys.keyring import Keyring
from ledger.engine.keys.rollback import RollbackGuard
from ledger.errors import ClosedError, ConflictError, StorageError, VerificationError
from ledger.recording.builder import Builder
from ledger.recording.group_commit import CommitQueue, Job, Names, Work
from ledger.recording.receipt import Receipt
from ledger.records.names import SEAL
from ledger.records.view import Entry
from ledger.store.backend import Backend, Transaction
from ledger.store.index import name_key, run_key
from ledger.store.log import Log, Snapshot
from ledger.store.view import Appender, Notices, StoredView
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.edge import TileKey
from ledger.tlog.merkle import NodeReader, Paths, prove_subset
from ledger.util.locks import REENTERED, Mutex

T = TypeVar("T")

_NAMES_READ_EARLY = 128  # a remote store reads no more as it takes the lock


class Commit:
    """Keeps the part of the tree that its receipts need, so that they can be made late, even after closing."""

    __slots__ = ("_edge", "_paths", "_tiles", "added", "checkpoint")

    def __init__(self, snapshot: Snapshot, tiles: dict[TileKey, bytes], added: int) -> None:
        self.checkpoint = snapshot.checkpoint
        self.added = added
        self._edge = snapshot.edge
        self._tiles = tiles
        self._paths: Paths = {}

    @property
    def size(self) -> int:
        return self._edge.size

    @property
    def read_node(self) -> NodeReader:
        """Reads the nodes along the paths of the entries that the work returned."""
        return self._edge.reader(self._tiles.__getitem__)

    def prove(self, indexes: Sequence[int]) -> list[bytes]:
        """Return the subset proof for some of those entries. Callers that shared the commit share most of the work."""
        return prove_subset(indexes, self.size, self.read_node, self._paths)

    def receipt(self, entry: Entry) -> Receipt:
        return Receipt.of(entry, self.checkpoint, self.read_node)


class Writer:
    def __init__(self, origin: str, backend: Backend, log: Log, keyring: Keyring, guard: RollbackGuard) -> None:
        self.keyring = keyring
        self.guard = guard
        self._origin = origin
        self._backend = backend
        self._log = log
        self._checked = b""
        self._notices: Notices = {}  # what commits have looked up. It holds for the checkpoint `_checked`
        self._mutex = Mutex()  # which `close` waits for
        self._closed = False
        self.queue = CommitQueue(self.commit)

    def _checked_snapshot(self) -> Snapshot:
        """Nothing is signed or wiped before this has passed. This writer's own last commit needs no check."""
        snapshot = self._log.snapshot()
        if self._log.retired:
            raise ConflictError("this ledger has been moved to another store, and takes no more records here")
        if snapshot.checkpoint != self._checked or self.guard.has_moved():
            self._notices = {}
            checkpoint = self.keyring.check(StoredView(self._origin, snapshot), snapshot.checkpoint)
            if checkpoint.root != snapshot.edge.root():
                raise VerificationError("the stored tree does not match the stored checkpoint: the ledger is damaged")
            self.guard.check(snapshot)
            self.guard.note(checkpoint.size, checkpoint.root)
            self._checked = snapshot.checkpoint
        return snapshot

    def _write(self, work: Callable[[Transaction], T], wanted: Sequence[bytes] | None = None) -> T:
        if self._closed:
            raise ClosedError
        return self._backend.write(work, wanted)

    def update(self, work: Callable[[Transaction, StoredView], T]) -> T:
        """Return `work(txn, view)`, which adds no records and may start over, with a checked store locked."""

        def on_checked(txn: Transaction) -> T:
            self._notices = {}  # the work may mend the index
            return work(txn, StoredView(self._origin, self._checked_snapshot()))

        return self._mutex.run(self._write, on_checked)

    def commit(self, work: Work, names: Names = (), *, receipts: bool = True) -> Commit:
        """Run `work` as one atomic, durable commit. Without `receipts`, its memory does not grow with its size.

        `names` are those that the work will look for, which a remote store reads as it takes the lock.
        """
        first = names[:_NAMES_READ_EARLY]
        wanted = [key for run, name in first for key in (name_key(run, name), name_key(run, SEAL), run_key(run))]
        return self._mutex.run(self._write, partial(self._commit, work, receipts), wanted)

    def submit(self, job: Job) -> Commit:
        """Do as `commit`, sharing the commit with other callers."""
        if self._mutex.is_held:  # their leader would wait for this thread
            raise StorageError(REENTERED)
        return self.queue.submit(job)

    def close(self) -> None:
        """Wait for the write that is under way, and refuse all later ones."""
        self._closed = True
        self._mutex.run(self.guard.close)

    def _commit(self, work: Work, receipts: bool, txn: Transaction) -> Commit:
        before = latest = self._checked_snapshot()
        appender = Appender(self._origin, before, txn, receipts, self._notices)
        builder = Builder(appender, self.keyring.agent_key)
        entries = work(builder)
        builder.sign()
        if appender.size > before.size:
            after = appender.flush()
            root = after.edge.root()
            signed = self.keyring.sign(appender, Checkpoint(self._origin, after.size, root))
            latest = self._log.commit(txn, after, signed)
            self._checked = signed
            self.guard.note(after.size, root)
        elif entries or not receipts:  # all were repeats, and are about to be acknowledged
            txn.confirm()
        tiles = appender.tiles
        for entry in entries:
            if entry.index < before.size:  # a repeat, whose path runs through older tiles
                tiles.update({key: latest.tile(key) for key in latest.edge.tiles_above(entry.index)})
        return Commit(latest, tiles, latest.size - before.size)
