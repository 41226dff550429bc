"""The secret, kept outside the ledger, and the keys that follow from it.

Each later key of the log follows from a secret of its own, in a file beside the first: `secret.<anything>`.
"""

from __future__ import annotations

import hmac
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ledger.engine.keys.signers import choose_signer
from ledger.errors import InputError, LedgerError, VerificationError
from ledger.limits import MAX_KEY_FILE_BYTES
from ledger.records.hashing import message, tag
from ledger.records.kinds.log_key import LogKey, log_keys
from ledger.records.kinds.signing import AgentKey
from ledger.records.names import NO_RUN
from ledger.records.view import LogView
from ledger.store.address import Address, Identity
from ledger.store.file_names import SECRET_FILE
from ledger.store.local.mounts import mounts
from ledger.tlog.checkpoint import Checkpoint, open_checkpoint
from ledger.tlog.keys import Ed25519Signer, Signer, VerifierKey
from ledger.tlog.note import sign_note
from ledger.util.files import make_folder, read_limited, storage_errors, tidy_lines, write_atomic

_LEAST_SECRET_BYTES = 32
_LOG_KEY = tag("derive-log-key")
_AGENT_KEY = tag("derive-agent-key")
_PSEUDONYM = tag("pseudonym")
_SECRET_CHECK = tag("secret-check")


def keys_place(folder: Path | None, keys: Address | None) -> Path:
    """Return the folder that holds the secret, or the secret's own file."""
    given = keys or os.environ.get("LEDGER_KEYS")
    if given:
        place = Path(given).resolve()
    elif folder is None:
        raise InputError("say where the secret is, with keys= or LEDGER_KEYS")
    elif os.path.ismount(folder) or folder in mounts():
        raise InputError(
            f"{folder} is a mount point, so a container would lose a secret kept beside it; "
            "give a lasting place with keys= or LEDGER_KEYS"
        )
    else:
        place = folder.with_name(folder.name + ".keys")
    if folder is not None and place.is_relative_to(folder):
        raise InputError(f"the secret must be outside {folder}, or every copy of the ledger would hold it")
    return place


class Secret(bytes):
    file: Path

    def __repr__(self) -> str:
        return f"<the secret in {self.file}>"

    def is_beside(self, other: Path) -> bool:
        return other.parent.resolve() == self.file.parent and other.name.startswith(self.file.name + ".")

    def later(self) -> Iterator[Secret]:
        """Yield the secrets beside this one. One that cannot be read may be another ledger's, and is passed over."""
        with storage_errors(f"list the secrets in {self.file.parent}"):
            files = [file for file in self.file.parent.iterdir() if self.is_beside(file) and file.is_file()]
        for file in files:
            with suppress(LedgerError):
                yield load_secret(file)

    def make_later(self) -> Secret:
        file = self.file.with_name(f"{self.file.name}.{os.urandom(4).hex()}")
        with storage_errors(f"write a new secret in {file.parent} (if that is read-only, put one there and name it)"):
            write_secret(file)
        return load_secret(file)


def write_secret(file: Path) -> None:
    write_atomic(file, os.urandom(32).hex().encode() + b"\n", replace=False)


def load_secret(place: Path, *, create: bool = False) -> Secret:
    file = place if place.is_file() else place / SECRET_FILE
    with storage_errors(f"use the secret {file}"):
        if create and not file.exists():
            make_folder(place)
            write_secret(file)
        if not file.is_file():
            raise InputError(f"the ledger's secret is missing: {file} does not exist; set keys= or LEDGER_KEYS")
        raw = read_limited(file, MAX_KEY_FILE_BYTES, "secret")
    with suppress(UnicodeDecodeError):  # only text is tidied: random bytes may well end in a space
        raw.decode()
        raw = tidy_lines(raw).strip()
    secret = Secret(raw)
    secret.file = file
    if len(secret) < _LEAST_SECRET_BYTES:
        raise InputError(f"the secret {file} is shorter than {_LEAST_SECRET_BYTES} bytes")
    return secret


def _derive(secret: bytes, domain: bytes, *path: str) -> Ed25519Signer:
    return Ed25519Signer(hmac.digest(secret, message(domain, *path), "sha256"))


def derive_log_key(secret: bytes, ledger_id: str, generation: int = 0, salt: bytes | None = None) -> Ed25519Signer:
    return _derive(secret, _LOG_KEY, ledger_id, str(generation), *([salt.hex()] if salt else []))


def derive_pseudonym(secret: bytes, ledger_id: str, text: str) -> str:
    named = message(_PSEUDONYM, ledger_id) + text.encode(errors="surrogatepass")
    return hmac.digest(secret, named, "sha256")[:16].hex()


def derive_secret_check(secret: bytes, ledger_id: str) -> bytes:
    return hmac.digest(secret, message(_SECRET_CHECK, ledger_id), "sha256")[:16]


def sign_checkpoint(checkpoint: Checkpoint, key: VerifierKey, signer: Signer) -> bytes:
    signed = sign_note(checkpoint.text, key, signer)
    if type(signer) is not Ed25519Signer:  # a bad signature, once stored, would stop every later write
        try:
            open_checkpoint(signed, [key])
        except VerificationError:
            raise InputError("the signer returned a signature that its own public key does not verify") from None
    return signed


def log_key_series(identity: Identity, view: LogView) -> list[VerifierKey]:
    """Return every key that has signed the log's checkpoints, oldest first."""
    return [VerifierKey.ed25519(identity.origin, key) for key in (identity.key, *(each.key for each in log_keys(view)))]


def log_key(identity: Identity, view: LogView) -> VerifierKey:
    """Return the key that signs the log's checkpoints now."""
    return log_key_series(identity, view)[-1]


class Keyring:
    """Signs for one ledger. A `signer`, such as a KMS, takes the place of the log's derived key.

    The view says which key is in office, so it follows another writer's rotation and forgets one that was undone.
    Without `signing`, the signer is not looked for until a signature is needed after all.
    """

    def __init__(self, identity: Identity, secret: Secret, signer: Signer | None, signing: bool = True) -> None:
        self.secret = secret
        self.given = choose_signer(signer) if signing else signer
        self._signing = signing
        self._identity = identity
        self._held = {self.given.public_key: self.given} if self.given and signing else {}
        self._generation = 0  # where the search for the latest change starts
        self.series: list[VerifierKey] = []  # all that the log has had, up to the one in office
        self._office: tuple[VerifierKey, Signer] | None = None
        self.agent_key = lru_cache(maxsize=4096)(self._derive_agent_key)

    def pseudonym(self, text: str) -> str:
        return derive_pseudonym(self.secret, self._identity.id, text)

    def _derive_agent_key(self, agent: str | None, generation: int) -> Signer:
        return _derive(self.secret, _AGENT_KEY, self._identity.id, agent or "", str(generation))

    def _derive_log_key(self, change: LogKey | None) -> Signer | None:
        if change is None:
            return derive_log_key(self.secret, self._identity.id)
        keys = (derive_log_key(each, self._identity.id, change.generation, change.salt) for each in self.secret.later())
        return next((key for key in keys if key.public_key == change.key), None)

    def hold(self, signer: Signer) -> None:
        """Be ready to sign with a key that is about to take office."""
        self._held[signer.public_key] = signer

    def _latest_change(self, view: LogView) -> LogKey | None:
        while view.find(NO_RUN, LogKey.name_of(self._generation + 1)):
            self._generation += 1
        while self._generation:
            entry = view.find(NO_RUN, LogKey.name_of(self._generation))
            if entry and isinstance(entry.record, LogKey):
                return entry.record
            self._generation -= 1
        return None

    def in_office(self, view: LogView) -> tuple[VerifierKey, Signer]:
        """Return the log's key at the end of `view`, and its signer. Call it under the write lock."""
        if not self._signing:
            self.given = choose_signer(self.given)
            if self.given:
                self.hold(self.given)
            self._signing = True
        change = self._latest_change(view)
        public_key = change.key if change else self._identity.key
        if self._office is None or self._office[0].public_key != public_key:
            if change and log_keys(view)[0].previous != self._identity.key:  # no rule of the log knows its first key
                raise InputError("the key that hands the log over is not the log's key")
            signer = self._held.get(public_key) or self._derive_log_key(change)
            if signer is None:
                raise InputError(
                    f"wrong key: the key of the ledger {self._identity.origin!r} was changed, and no file "
                    f"{self.secret.file}.* holds its new secret; copy that file here, or give the new signer "
                    "with LEDGER_SIGNER or signer="
                )
            series = log_key_series(self._identity, view)
            known = {key.public_key for key in series}
            if signer.public_key != public_key or (self.given and self.given.public_key not in known):
                raise self._wrong_key()
            self.series, self._office = series, (series[-1], signer)
        return self._office

    def _wrong_key(self) -> InputError:
        return InputError(
            f"wrong key: the secret or signer is not that of the ledger {self._identity.origin!r}; "
            "check LEDGER_KEYS or keys=, and if a signer holds its key, LEDGER_SIGNER or signer="
        )

    def check(self, view: LogView, signed: bytes) -> Checkpoint:
        """Return the stored checkpoint, having checked that the key in office signed it, and is this keyring's."""
        if self._signing or not self._is_own_secret(view):
            return open_checkpoint(signed, [self.in_office(view)[0]])
        self.series = log_key_series(self._identity, view)
        return open_checkpoint(signed, self.series[-1:])

    def _is_own_secret(self, view: LogView) -> bool:
        """Raises InputError if the secret is known to be wrong.

        An older ledger has no check value. There a key that follows from the secret must show it, or the signer.
        """
        identity = self._identity
        if identity.secret_check:
            if identity.secret_check != derive_secret_check(self.secret, identity.id):
                raise self._wrong_key()
            return True
        if derive_log_key(self.secret, identity.id).public_key == identity.key:
            return True
        keys = (entry.record for entry in view.notices(AgentKey) if isinstance(entry.record, AgentKey))
        return any(each.key == self.agent_key(each.agent, each.generation).public_key for each in keys)

    def sign(self, view: LogView, checkpoint: Checkpoint) -> bytes:
        return sign_checkpoint(checkpoint, *self.in_office(view))
