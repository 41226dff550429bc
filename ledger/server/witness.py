"""A witness (c2sp.org/tlog-witness) for an audit department. It needs nothing beyond the standard library's server.

Its folder holds `secret`, `witness.vkey`, and in `logs/` the checkpoint that it last cosigned for each origin, under
the hex SHA-256 of that origin.
"""

from __future__ import annotations

import fcntl
import hmac
import io
import logging
import os
import re
import socket
import sys
import threading
import time
from contextlib import suppress
from hashlib import sha256
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any, Self

from ledger.engine.keys.keyring import load_secret
from ledger.errors import ConflictError, InputError, LedgerError, StorageError
from ledger.limits import MAX_HEAD_BYTES, MAX_KEY_FILE_BYTES, MAX_WAIT_SECONDS, MAX_WITNESS_CONNECTIONS
from ledger.records.hashing import tag
from ledger.server.connections import Connections
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.cosignature import cosign
from ledger.tlog.keys import ED25519_COSIGNATURE, LOG_ALGORITHMS, Ed25519Signer, VerifierKey, check_key_name
from ledger.tlog.note import Note, signature_line
from ledger.tlog.witness import AddCheckpoint, Refusal, decide
from ledger.util.files import PathLike, make_folder, open_private, storage_errors, write_atomic
from ledger.verify.trust import Keys, load_keys

_WITNESS_KEY = tag("derive-witness-key")
_KEY_FILE = "witness.vkey"
_LEFT_BY_CREATION = {"lock", "logs", "secret", "lost+found"}
_TEXT = "text/plain; charset=utf-8"
_logger = logging.getLogger("ledger.witness")


class Witness:
    """Cosigns the logs whose keys are `logs`. A key speaks for the origin that is its name."""

    def __init__(self, folder: PathLike, logs: Keys, name: str | None = None) -> None:
        self.folder = Path(folder).resolve()
        self.logs: dict[str, list[VerifierKey]] = {}
        for key in load_keys(logs):
            if key.algorithm not in LOG_ALGORITHMS:
                raise InputError(f"{key.name} has a witness's key, not a log's")
            self.logs.setdefault(key.name, []).append(key)
        if not self.logs:
            raise InputError("a witness needs the key of at least one log")
        if name is not None:
            check_key_name(name)
        self._mutex = threading.Lock()
        with storage_errors(f"open the witness in {self.folder}"):
            self._check_folder(name)
            make_folder(self.folder)
            self._lock = open_private(self.folder / "lock")
            try:
                self._open(name)
            except BaseException:
                self.close()
                raise

    def _check_folder(self, name: str | None) -> None:
        if (self.folder / _KEY_FILE).exists():
            return
        if self.folder.is_file() or {child.name for child in self.folder.glob("*")} - _LEFT_BY_CREATION:
            raise ConflictError(f"{self.folder} is not empty and holds no witness; choose another folder")
        if (self.folder / "secret").exists() and not (self.folder / "logs").exists():
            raise ConflictError(f"{self.folder} holds a secret that is not a witness's; choose another folder")
        if name is None:
            raise InputError("a new witness needs a name, such as audit.example.com/witness")

    def _open(self, name: str | None) -> None:
        try:  # two processes would each compare with a state that the other is replacing
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StorageError(f"another witness is running in {self.folder}") from None
        key_file = self.folder / _KEY_FILE
        is_new = not key_file.exists()
        if is_new:
            make_folder(self.folder / "logs")
        elif not (self.folder / "logs").is_dir():
            raise StorageError(f"{self.folder / 'logs'} is gone, and without it the witness would cosign a rollback")
        self._signer = Ed25519Signer(hmac.digest(load_secret(self.folder, create=is_new), _WITNESS_KEY, "sha256"))
        if is_new and name is not None:
            write_atomic(key_file, f"{VerifierKey.of(name, ED25519_COSIGNATURE, self._signer.public_key)}\n".encode())
        self.key = load_keys(key_file)[0]
        if name not in (None, self.key.name):  # a cosignature does not cover the name, so one key has only one
            raise ConflictError(f"the witness in {self.folder} is named {self.key.name!r}, not {name!r}")
        if self.key.public_key != self._signer.public_key:
            raise InputError(f"the secret in {self.folder} is not that of the witness {self.key.name}")

    def _file(self, origin_hash: str) -> Path:
        return self.folder / "logs" / origin_hash

    def cosigned(self, origin_hash: str) -> bytes | None:
        """Return the checkpoint last cosigned for the origin with this hash."""
        with storage_errors("read the witness's state"), suppress(FileNotFoundError):
            return self._file(origin_hash).read_bytes()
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
            line = cosign(decided, self.key, self._signer, int(time.time()))
            signatures = Note.parse(AddCheckpoint.parse(body).checkpoint).claims(self.logs[decided.origin])
            checked = b"".join(signature_line(key, value) for key, value in dict(signatures).items())
            with storage_errors("store the witness's state"):
                write_atomic(self._file(hash_of(decided.origin)), decided.text + b"\n" + checked + line)
            return line

    def policy(self, url: str) -> str:
        """Return a tlog-policy that trusts this witness's logs, with this witness as the quorum."""
        logs = "".join(f"log {key}\n" for keys in self.logs.values() for key in keys)
        return f"{logs}witness {self.key.name} {self.key} {url}\nquorum {self.key.name}\n"

    def close(self) -> None:
        with self._mutex:
            if self.logs:
                os.close(self._lock)
            self.logs = {}  # a connection that is still open must not write once the lock is gone


def hash_of(origin: str) -> str:
    return sha256(origin.encode()).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    server: WitnessServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def parse_request(self) -> bool:
        """Read the headers first, since the standard library would take a hundred times the limit."""
        stream, head = self.rfile, bytearray()
        room = MAX_HEAD_BYTES - len(self.raw_requestline)  # type: ignore[attr-defined]
        while len(head) <= room:
            head += (line := stream.readline(room + 1 - len(head)))
            if not line:
                self.close_connection = True
                return False
            if line in (b"\r\n", b"\n"):
                break
        if len(head) > room:
            self.requestline, self.request_version = "", self.protocol_version
            self._reply(431, b"the request line and headers are too long\n", close=True)
            return False
        self.rfile = io.BytesIO(head)
        try:
            return super().parse_request()
        finally:
            self.rfile = stream

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if self.path != "/add-checkpoint":
            self._reply(404, b"the only call is /add-checkpoint\n", close=True)
        elif not re.fullmatch("[0-9]{1,18}", length) or "Transfer-Encoding" in self.headers:
            self._reply(411, b"the request needs a Content-Length\n", close=True)
        elif int(length) > MAX_KEY_FILE_BYTES:
            self._reply(413, b"the request is too long\n", close=True)
        else:
            self._add(self.rfile.read(int(length)))

    def _add(self, body: bytes) -> None:
        self.server.connections.serve(self.connection)
        try:
            answer = self.server.witness.add_checkpoint(body)
        except LedgerError as error:
            _logger.error("cannot cosign: %s", error)
            answer = Refusal(500, b"the witness cannot use its state\n")
        if not isinstance(answer, Refusal):
            return self._reply(200, answer)
        if answer.status == 422:  # with the one in `logs/`, it may be all the evidence of a fork that anyone has
            note = AddCheckpoint.parse(body).checkpoint.decode()
            _logger.warning("refused the signed checkpoint %.4000r: %s", note, answer.body.decode().strip())
        self._reply(answer.status, answer.body, answer.content_type)

    def do_GET(self) -> None:
        asked = re.fullmatch("/([0-9a-f]{64})/checkpoint", self.path)
        signed = self.server.witness.cosigned(asked[1]) if asked else None
        self._reply(*((200, signed) if signed else (404, b"nothing is cosigned under this path\n")), close=True)

    def _reply(self, status: int, body: bytes, content_type: str = _TEXT, *, close: bool = False) -> None:
        self.server.connections.wait_for(self.connection, self.server.wait_seconds)  # to read it, and to ask again
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        if close:  # what is left of the request would be read as the next one
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class WitnessServer(ThreadingTCPServer):
    """Listens once it is made. Call `serve_forever`, or use it with `with` to serve on a thread."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1_024
    wait_seconds: float = MAX_WAIT_SECONDS

    def __init__(
        self, folder: PathLike, logs: Keys, *, name: str | None = None, host: str = "127.0.0.1", port: int = 0
    ) -> None:
        self.witness = Witness(folder, logs, name)
        self.connections = Connections(MAX_WITNESS_CONNECTIONS)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except (OSError, TypeError) as error:  # the second is for a host name that cannot be encoded
            self.witness.close()
            raise StorageError(f"could not listen on {host} port {port}: {error}") from None
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}"
        self.policy = self.witness.policy(self.url)

    def save_policy(self) -> Path:
        file = self.witness.folder / "policy"
        with storage_errors(f"write {file}"):
            write_atomic(file, self.policy.encode())
        return file

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self.connections.admit(request, self.wait_seconds)

    def service_actions(self) -> None:
        self.connections.cut_overdue()

    def shutdown_request(self, request: Any) -> None:
        self.connections.remove(request)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # which any stranger could fill the log with
            _logger.warning("a request from %s failed: %r", client_address[0], sys.exception())

    def close(self) -> None:
        self.server_close()
        self.witness.close()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.02], name="ledger-witness", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.close()
