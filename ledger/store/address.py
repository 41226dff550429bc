"""From an address to a backend, and the facts about a ledger that never change."""

import os
import re
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType

import msgspec

from ledger.errors import InputError, VerificationError, extra
from ledger.store.backend import Backend, Reader
from ledger.store.file_names import is_ledger
from ledger.store.local.backend import check_vacant, create_folder, open_folder

Address = str | os.PathLike[str]

FORMAT = 1
IDENTITY_KEY = b"m"
COPY_KEY = b"M"  # in a backup or a moved ledger: the identity, which takes its real place once all else is there

_FORMS = "a ledger's address is a folder, or text that starts with postgresql://"


class Identity(msgspec.Struct, frozen=True):
    format: int
    origin: str
    id: str  # random; keeps ledgers that share a secret or a name from sharing keys
    key: bytes  # the log's first public key
    secret_check: bytes = b""  # tells the right secret from a wrong one with no signer at hand; older ledgers lack it

    @classmethod
    def read(cls, reader: Reader) -> "Identity":
        raw = reader.get(IDENTITY_KEY) or b""
        if not raw and reader.get(COPY_KEY):
            raise InputError("this is a backup or a move that did not finish: run it again")
        try:
            version = msgspec.json.decode(raw, type=dict[str, object]).get("format")
            if version != FORMAT:
                raise InputError(f"the ledger is in format {version}; this version of lineage-ledger reads {FORMAT}")
            return msgspec.json.decode(raw, type=cls)
        except msgspec.DecodeError as error:
            raise VerificationError(f"the ledger's description is missing or damaged: {error}") from None


def local_folder(address: Address) -> Path | None:
    """Return the folder that an address names, or None if it names a database."""
    text = os.fspath(address)
    if text.startswith(("postgresql://", "postgres://")):
        return None
    if scheme := re.match(r"[A-Za-z][A-Za-z0-9+]*:/", text):  # pathlib turns :// into :/
        if scheme[0] in ("postgresql:/", "postgres:/"):
            raise InputError("this takes a folder; where a database will do, give postgresql://... as text, not a Path")
        raise InputError(f"{_FORMS}, not {scheme[0]}/")
    if re.search(r"(^|\s)(dbname|password)=", text):  # or a folder would be named after the password
        raise InputError(f"{_FORMS}, not a list of settings")
    return Path(address).resolve()


def public_name(address: Address) -> str:
    """Return an address without its password, for messages and lists."""
    if folder := local_folder(address):
        return str(folder)
    _postgres()
    from ledger.store.postgres.connection import parse

    parts = parse(os.fspath(address))
    place = ":".join(str(parts[part]) for part in ("host", "port") if part in parts)
    options = f" ({parts['options']})" if "options" in parts else ""
    return f"postgresql://{place}/{parts.get('dbname', '')}{options}"


def _postgres() -> ModuleType:
    with extra("postgres"):
        return import_module("ledger.store.postgres.database")


def exists(address: Address) -> bool:
    """Tell whether there is a ledger at `address`. Raises InputError if there is something else."""
    if (folder := local_folder(address)) is None:
        return bool(_postgres().is_ledger(address))
    check_vacant(folder)
    return is_ledger(folder)


def create_backend(address: Address, items: Mapping[bytes, bytes]) -> bool:
    folder = local_folder(address)
    return create_folder(folder, items) if folder else _postgres().create_tables(address, items)


def open_backend(address: Address, for_writing: bool) -> Backend:
    if folder := local_folder(address):
        return open_folder(folder)
    backend: Backend = _postgres().Postgres(address, public_name(address), for_writing)
    return backend
