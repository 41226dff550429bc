"""A monitor: a witness that also reads the leaves, and signs an index of them. docs/format-monitor.md has the call.

For each log, its folder holds these under `logs/` and the hex SHA-256 of the origin:

    leaves       all that it has read
    checkpoint   the last one that it vouched for. Later leaves are dropped at the next start
    audit        the audit of some earlier checkpoint, to spare reading all leaves at a start
    refused      why it refuses the log for good, and beside it `refused.request` with the signed leaves that show it
"""

from __future__ import annotations

import logging
import os
import time
from contextlib import suppress
from itertools import repeat
from pathlib import Path

from ledger.errors import ClosedError, LedgerError, StorageError, VerificationError
from ledger.limits import MAX_MONITOR_BYTES, MAX_MONITOR_CONNECTIONS
from ledger.records.kinds.log_key import log_key_history
from ledger.server.home import Home, hash_of, keys_by_origin
from ledger.server.leaves import Leaves
from ledger.server.threaded import Handler, ThreadedServer
from ledger.tlog.checkpoint import Checkpoint, check_extends
from ledger.tlog.keys import VerifierKey
from ledger.tlog.merkle import EMPTY_ROOT, leaf_hash
from ledger.tlog.note import sign_note
from ledger.util.files import PathLike, make_folder, storage_errors, write_atomic
from ledger.util.locks import Mutex
from ledger.verified.cache import Cache
from ledger.verify.audit.audit import Audit, AuditState
from ledger.verify.audit.chunks import GROUP, BrokenRuleError, Checked, Hashes, check_chunks, check_leaves
from ledger.verify.key_chain import LogKeyChain
from ledger.verify.statement import AddLeaves, Statement
from ledger.verify.trust import EarlierAudit, Keys, Trust

Reply = tuple[int, bytes]  # an HTTP status and a body

_KEEP_EVERY = 65_536  # records, or an eighth of the log if that is more, since keeping the audit writes all of it
_NO_CHECKPOINT = b"none yet\n"  # so that a file that was lost does not pass for a new log
_logger = logging.getLogger("ledger.monitor")


def _reply(status: int, text: object) -> Reply:
    return status, f"{text}\n".encode()


class _Reading:
    """One log as far as it has been read. After any error it is closed, and opened again from its files."""

    def __init__(self, folder: Path, keys: list[VerifierKey]) -> None:
        make_folder(folder)
        self._file = folder / "checkpoint"
        self._vouched = Checkpoint(keys[0].name, 0, EMPTY_ROOT)
        if not self._file.exists():
            if (folder / "leaves").exists():
                raise StorageError(f"{self._file} is gone, and without it the monitor would vouch for a rollback")
            write_atomic(self._file, _NO_CHECKPOINT)
        if (signed := self._file.read_bytes()) != _NO_CHECKPOINT:
            self._vouched = Checkpoint.unverified(signed)
        self._cache = Cache(folder)
        self._leaves = Leaves(folder / "leaves", self._vouched.size)
        try:
            self._catch_up(Trust(keys))
        except BaseException:
            self.close()
            raise

    def _catch_up(self, trust: Trust) -> None:
        earlier = self._cache.read()
        kept = AuditState.load(earlier.packed if earlier else b"", self._leaves, trust)
        self.audit = Audit(self._leaves, self._vouched.origin, trust, kept, ())
        self._kept_size = self._packed_size = self.audit.view.size
        for chunk in check_chunks(self._leaves, self.audit.span(self._leaves.size)):
            self._take(chunk)
        if self.audit.view.catalogue.hashes.root != self._vouched.root:
            raise StorageError(f"the leaves beside {self._file} are not those that it signs")

    def _take(self, chunk: Checked) -> None:
        self.audit.take(chunk)
        if self._has_grown_since(self._packed_size):  # a long first reading meets no checkpoint to keep it at
            self._packed_size = self.audit.view.pack().hashes.size

    def _has_grown_since(self, earlier: int) -> bool:
        return (size := self.audit.view.size) - earlier >= max(_KEEP_EVERY, size // 8)

    def add(self, leaves: list[bytes], ids: list[bytes], tree: Hashes) -> None:
        """Take leaves that the log's key has signed for, and the tree that they make. Raises BrokenRuleError."""
        view = self.audit.view
        self._leaves.append(leaves)
        records, states = check_leaves(view.origin, view.size, leaves, repeat(None))
        self._take(Checked(leaves, ids, records, Hashes(tree.roots[view.size // GROUP :], tree.tail), states))

    def vouch(self, signed: bytes, key_chain: LogKeyChain) -> Statement:
        """Return the statement on the checkpoint that all leaves so far come to, once that is durable."""
        audit, checkpoint = self.audit, key_chain.checkpoint
        audit.require_signed()
        try:
            key_chain.check_followed(log_key_history(audit.view))
        except VerificationError as error:
            raise _RetiredKeyError(error) from None
        if checkpoint.size > self._vouched.size:
            self._leaves.sync()
            write_atomic(self._file, signed)
            self._vouched = checkpoint
        if self._has_grown_since(self._kept_size):
            audit.account_for_bodies()
            self._cache.keep(EarlierAudit(checkpoint, [], audit.pack()))
            self._kept_size = checkpoint.size
        log = Checkpoint(checkpoint.origin, checkpoint.size, checkpoint.root)
        return Statement(log, audit.index_root(log.size), int(time.time()))

    def close(self) -> None:
        self._leaves.close()


class _RetiredKeyError(Exception):
    """The leaves change the log's key, and the checkpoint that ends them is signed as if they did not."""


class Monitor:
    """Reads the logs whose keys are `logs`, and vouches for those that keep the rules."""

    def __init__(self, folder: PathLike, logs: Keys, name: str | None = None) -> None:
        self.logs = keys_by_origin(logs, "monitor")
        self._mutex = Mutex()
        self._readings: dict[str, _Reading] = {}
        self._home = Home(folder, "monitor", name, f"monitor.invalid/{os.urandom(8).hex()}")
        self._is_closed = False
        self.key, self.key_file = self._home.key, self._home.key_file

    def add_leaves(self, body: bytes) -> Reply:
        """Answer one request. A damaged state raises, and is never reset."""
        try:
            request = AddLeaves.parse(body)
            origin = Checkpoint.unverified(request.checkpoint).origin
        except VerificationError as error:
            return _reply(400, error)
        if origin not in self.logs:
            return _reply(404, "this monitor does not know the log")
        try:
            key_chain = LogKeyChain(self.logs[origin], request.checkpoint, request.keys)
        except VerificationError as error:
            return _reply(403, error)
        with storage_errors("use the monitor's state"):
            return self._mutex.run(self._add, body, request, key_chain)

    def _add(self, body: bytes, request: AddLeaves, key_chain: LogKeyChain) -> Reply:
        origin = key_chain.checkpoint.origin
        folder = self._home.logs / hash_of(origin)
        if self._is_closed:  # a connection that is still open must not write once the lock is gone
            raise ClosedError("the monitor is closed")
        with suppress(FileNotFoundError):
            return 410, (folder / "refused").read_bytes()
        # It is out of the table while it is in use, so that no failure can leave a half-changed one there.
        reading = self._readings.pop(origin, None) or self._open(folder, origin)
        try:
            reply = self._read(reading, request, key_chain)
            self._readings[origin] = reading
            return reply
        except _RetiredKeyError as error:
            return _reply(403, error)
        except BrokenRuleError as error:
            _logger.error("refused the log %r for good: %.2000r", origin, str(error))
            write_atomic(folder / "refused.request", body)
            write_atomic(folder / "refused", _reply(410, error)[1])
            return _reply(410, error)
        finally:
            if origin not in self._readings:
                reading.close()

    def _open(self, folder: Path, origin: str) -> _Reading:
        try:
            return _Reading(folder, self.logs[origin])
        except VerificationError as error:  # all of it passed when it was stored
            raise StorageError(f"the monitor's own copy in {folder} is damaged, and not the log: {error}") from None

    def _read(self, reading: _Reading, request: AddLeaves, key_chain: LogKeyChain) -> Reply:
        """Turn away leaves unless the log's present key has signed for them, or anyone could have the log refused."""
        view, checkpoint = reading.audit.view, key_chain.checkpoint
        if request.start != view.size or checkpoint.size < request.start:
            return _reply(409, view.size)
        ids = list(map(leaf_hash, request.leaves))
        tree = view.catalogue.hashes.extended(ids)
        try:
            check_extends(Checkpoint(checkpoint.origin, tree.size, tree.root), checkpoint, request.path)
        except VerificationError as error:
            # With the one in the log's folder, it may be all the evidence of a fork that anyone has.
            _logger.warning("refused the signed checkpoint %.4000r: %s", request.checkpoint.decode(), error)
            return _reply(422, error)
        try:
            key_chain.check_followed(log_key_history(view))
        except VerificationError as error:
            return _reply(403, error)
        if ids:
            reading.add(request.leaves, ids, tree)
        if view.size < checkpoint.size:
            return _reply(202, view.size)
        return 200, sign_note(reading.vouch(request.checkpoint, key_chain).text, self.key, self._home.signer)

    def close(self) -> None:
        self._mutex.run(self._close)

    def _close(self) -> None:
        self._is_closed = True
        while self._readings:
            self._readings.popitem()[1].close()
        self._home.close()


class _Handler(Handler):
    server: MonitorServer

    def do_POST(self) -> None:
        if (body := self.read_body("/add-leaves", MAX_MONITOR_BYTES)) is not None:
            try:
                reply = self.server.monitor.add_leaves(body)
            except LedgerError as error:
                _logger.error("cannot read the log: %s", error)
                reply = _reply(500, "the monitor cannot use its state")
            self.reply(*reply)


class MonitorServer(ThreadedServer):
    """A monitor on HTTP. It listens once it is made. Call `serve_forever`, or use `with` to serve on a thread.

    Args:
        folder: Where it keeps its key and what it has read. It is made if need be.
        logs: The vkeys of the logs that it reads, or a file of them.
        name: A new monitor's permanent name.
        host: The address to listen on.
        port: The port, or 0 for a free one.

    Attributes:
        url: Its address, for `Ledger.anchor`.
        key: Its vkey, for the option `monitor` of a verification.
    """

    logger = _logger

    def __init__(
        self, folder: PathLike, logs: Keys, *, name: str | None = None, host: str = "127.0.0.1", port: int = 0
    ) -> None:
        self.monitor = Monitor(folder, logs, name)
        self.key = str(self.monitor.key)
        super().__init__(_Handler, host, port, MAX_MONITOR_CONNECTIONS, self.monitor.close)
