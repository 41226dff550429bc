"""A witness (c2sp.org/tlog-witness) for an audit department. It needs nothing beyond the standard library's server.

Its folder holds `secret`, `witness.vkey`, and in `logs/` the checkpoint that it last cosigned for each origin, under
the hex SHA-256 of that origin.
"""

from __future__ import annotations

import logging
import re
import threading
import time
from contextlib import suppress
from pathlib import Path

from ledger.errors import LedgerError
from ledger.limits import MAX_KEY_FILE_BYTES, MAX_WITNESS_CONNECTIONS
from ledger.server.home import Home, hash_of, keys_by_origin
from ledger.server.threaded import Handler, ThreadedServer
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.cosignature import cosign
from ledger.tlog.note import Note, signature_line
from ledger.tlog.witness import AddCheckpoint, Refusal, decide
from ledger.util.files import PathLike, storage_errors, write_atomic
from ledger.verify.trust import Keys

_logger = logging.getLogger("ledger.witness")


class Witness:
    """Cosigns the logs whose keys are `logs`."""

    def __init__(self, folder: PathLike, logs: Keys, name: str | None = None) -> None:
        self.logs = keys_by_origin(logs, "witness")
        self._mutex = threading.Lock()
        self._home = Home(folder, "witness", name)
        self.folder, self.key = self._home.folder, self._home.key

    def cosigned(self, origin_hash: str) -> bytes | None:
        """Return the checkpoint last cosigned for the origin with this hash."""
        with storage_errors("read the witness's state"), suppress(FileNotFoundError):
            return (self._home.logs / origin_hash).read_bytes()
        return None

    def _latest(self, origin: str) -> Checkpoint | None:
        signed = self.cosigned(hash_of(origin))
        return None if signed is None else Checkpoint.unverified(signed)

    def add_checkpoint(self, body: bytes) -> bytes | Refusal:
        """Return the cosignature line, once the checkpoint is durable. A damaged state raises, and is never reset."""
        with self._mutex:
            decided = decide(body, self.logs, self._latest)
            if isinstance(decided, Refusal):
                return decided
            line = cosign(decided, self.key, self._home.signer, int(time.time()))
            signatures = Note.parse(AddCheckpoint.parse(body).checkpoint).claims(self.logs[decided.origin])
            checked = b"".join(signature_line(key, value) for key, value in dict(signatures).items())
            with storage_errors("store the witness's state"):
                write_atomic(self._home.logs / hash_of(decided.origin), decided.text + b"\n" + checked + line)
            return line

    def close(self) -> None:
        with self._mutex:
            self.logs = {}  # a connection that is still open must not write once the lock is gone
            self._home.close()


class _Handler(Handler):
    server: WitnessServer

    def do_POST(self) -> None:
        if (body := self.read_body("/add-checkpoint", MAX_KEY_FILE_BYTES)) is None:
            return None
        try:
            answer = self.server.witness.add_checkpoint(body)
        except LedgerError as error:
            _logger.error("cannot cosign: %s", error)
            answer = Refusal(500, b"the witness cannot use its state\n")
        if not isinstance(answer, Refusal):
            return self.reply(200, answer)
        if answer.status == 422:  # with the one in `logs/`, it may be all the evidence of a fork that anyone has
            note = AddCheckpoint.parse(body).checkpoint.decode()
            _logger.warning("refused the signed checkpoint %.4000r: %s", note, answer.body.decode().strip())
        self.reply(answer.status, answer.body, answer.content_type)

    def do_GET(self) -> None:
        asked = re.fullmatch("/([0-9a-f]{64})/checkpoint", self.path)
        signed = self.server.witness.cosigned(asked[1]) if asked else None
        self.reply(*((200, signed) if signed else (404, b"nothing is cosigned under this path\n")), close=True)


class WitnessServer(ThreadedServer):
    """A witness on HTTP. It listens once it is made. Call `serve_forever`, or use `with` to serve on a thread.

    Args:
        folder: Where it keeps its key and what it has cosigned. It is made if need be.
        logs: The vkeys of the logs that it cosigns, or a file of them.
        name: A new witness's permanent name.
        host: The address to listen on.
        port: The port, or 0 for a free one.

    Attributes:
        url: Its address.
        policy: A tlog-policy that trusts its logs, with itself as the quorum.
    """

    logger = _logger

    def __init__(
        self, folder: PathLike, logs: Keys, *, name: str | None = None, host: str = "127.0.0.1", port: int = 0
    ) -> None:
        self.witness = Witness(folder, logs, name)
        super().__init__(_Handler, host, port, MAX_WITNESS_CONNECTIONS, self.witness.close)
        key, trusted = self.witness.key, "".join(f"log {key}\n" for keys in self.witness.logs.values() for key in keys)
        self.policy = f"{trusted}witness {key.name} {key} {self.url}\nquorum {key.name}\n"

    def save_policy(self) -> Path:
        """Write `policy` to the witness's folder, and return that file."""
        file = self.witness.folder / "policy"
        with storage_errors(f"write {file}"):
            write_atomic(file, self.policy.encode())
        return file
