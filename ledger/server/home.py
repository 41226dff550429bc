"""The folder of a witness or of a monitor: `secret`, its vkey, a `lock`, and in `logs/` what it knows of each log."""

import fcntl
import hmac
import os
from hashlib import sha256
from pathlib import Path
from typing import Literal

from ledger.engine.keys.keyring import load_secret
from ledger.errors import ConflictError, InputError, StorageError
from ledger.records.hashing import tag
from ledger.tlog.keys import ED25519, ED25519_COSIGNATURE, LOG_ALGORITHMS, Ed25519Signer, VerifierKey, check_key_name
from ledger.util.files import PathLike, make_folder, open_private, storage_errors, write_atomic
from ledger.verify.trust import Keys, load_keys

Role = Literal["witness", "monitor"]

_KEYS = {
    "witness": (tag("derive-witness-key"), ED25519_COSIGNATURE),
    "monitor": (tag("derive-monitor-key"), ED25519),
}
_LEFT_BY_CREATION = {"lock", "logs", "secret", "lost+found"}


def hash_of(origin: str) -> str:
    return sha256(origin.encode()).hexdigest()


def keys_by_origin(keys: Keys, role: Role) -> dict[str, list[VerifierKey]]:
    """A key speaks for the origin that is its name."""
    logs: dict[str, list[VerifierKey]] = {}
    for key in load_keys(keys):
        if key.algorithm not in LOG_ALGORITHMS:
            raise InputError(f"{key.name} has a witness's key, not a log's")
        logs.setdefault(key.name, []).append(key)
    if not logs:
        raise InputError(f"a {role} needs the key of at least one log")
    return logs


class Home:
    """The folder, made if need be, and locked until it is closed. A new one is named `name`, or else `fallback`."""

    def __init__(self, folder: PathLike, role: Role, name: str | None, fallback: str | None = None) -> None:
        self.folder = Path(folder).resolve()
        self.logs = self.folder / "logs"
        self.key_file = self.folder / f"{role}.vkey"
        self._role = role
        if name is not None:
            check_key_name(name)
        with storage_errors(f"open the {role} in {self.folder}"):
            if not self.key_file.exists():
                self._check_unused(name or fallback)
            make_folder(self.folder)
            self._lock: int | None = open_private(self.folder / "lock")
            try:
                self._open(self._lock, name, fallback)
            except BaseException:
                self.close()
                raise

    def _check_unused(self, name: str | None) -> None:
        role = self._role
        if self.folder.is_file() or {child.name for child in self.folder.glob("*")} - _LEFT_BY_CREATION:
            raise ConflictError(f"{self.folder} is not empty and holds no {role}; choose another folder")
        if (self.folder / "secret").exists() and not self.logs.exists():
            raise ConflictError(f"{self.folder} holds a secret that is not a {role}'s; choose another folder")
        if name is None:
            raise InputError(f"a new {role} needs a name, such as audit.example.com/{role}")

    def _open(self, lock: int, name: str | None, fallback: str | None) -> None:
        role, (domain, algorithm) = self._role, _KEYS[self._role]
        try:  # two processes would each compare with a state that the other is replacing
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StorageError(f"another {role} is running in {self.folder}") from None
        is_new = not self.key_file.exists()
        if is_new:
            make_folder(self.logs)
        elif not self.logs.is_dir():
            raise StorageError(f"{self.logs} is gone, and without it the {role} would cosign a rollback")
        elif not (self.folder / "secret").exists():
            raise InputError(f"the {role}'s secret is missing: put {self.folder / 'secret'} back")
        self.signer = Ed25519Signer(hmac.digest(load_secret(self.folder, create=is_new), domain, "sha256"))
        if is_new and (first_name := name or fallback):
            write_atomic(self.key_file, f"{VerifierKey.of(first_name, algorithm, self.signer.public_key)}\n".encode())
        self.key = load_keys(self.key_file)[0]
        if name not in (None, self.key.name):  # a signature does not cover the name, so one key has only one
            raise ConflictError(f"the {role} in {self.folder} is named {self.key.name!r}, not {name!r}")
        if self.key.public_key != self.signer.public_key:
            raise InputError(f"the secret in {self.folder} is not that of the {role} {self.key.name}")

    def close(self) -> None:
        lock, self._lock = self._lock, None
        if lock is not None:
            os.close(lock)
