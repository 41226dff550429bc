"""The file in which an audit is kept, so that the next one can go on from it.

It has two parts, each after its length and its CRC-32: the checkpoint and the log's keys, then all else. The first is
short, so it outlives most damage, and a fork is refused even when the audit must start again.
"""

import io
import struct
import zlib
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from ledger.errors import InputError
from ledger.tlog.checkpoint import Checkpoint
from ledger.util.files import PathLike, make_folder, storage_errors
from ledger.verified.state import replace_unless_changed
from ledger.verify.trust import EarlierAudit

_FRAME = struct.Struct(">QI")


def _read_part(file: BinaryIO) -> bytes:
    """Return the next part, or nothing if it is damaged."""
    frame, start = file.read(_FRAME.size), file.tell()
    length, checksum = _FRAME.unpack(frame.ljust(_FRAME.size, b"\xff"))
    if length > file.seek(0, io.SEEK_END) - start:
        return b""
    file.seek(start)
    part = file.read(length)
    return part if zlib.crc32(part) == checksum else b""


class Cache:
    """The folder of a kept audit. Whoever can write to it can make a later audit pass, so it is the auditor's own."""

    def __init__(self, folder: PathLike) -> None:
        self._file = Path(folder).resolve() / "audit"
        self._head = b""  # as it was read
        if self._file.parent.exists() and not self._file.parent.is_dir():
            raise InputError(f"the cache {self._file.parent} is a file; name a folder")

    def read(self) -> EarlierAudit | None:
        """Return the audit that is kept, without its state if that is damaged, or None if nothing is left of it."""
        with storage_errors(f"read the cache {self._file}"), suppress(FileNotFoundError), self._file.open("rb") as file:
            self._head = _read_part(file)
            with suppress(ValueError):
                return EarlierAudit(
                    *msgspec.msgpack.decode(self._head, type=tuple[Checkpoint, list[bytes]]), _read_part(file)
                )
        return None

    def _read_head(self) -> bytes:
        with suppress(FileNotFoundError), self._file.open("rb") as file:
            return _read_part(file)
        return b""

    def keep(self, audit: EarlierAudit) -> None:
        """Replace the audit that was read, whole or not at all. Raises StorageError if another took its place."""
        head = msgspec.msgpack.encode((audit.log, audit.keys))
        parts = [each for part in (head, audit.packed) for each in (_FRAME.pack(len(part), zlib.crc32(part)), part)]
        with storage_errors(f"write the cache {self._file}"):
            make_folder(self._file.parent)
        replace_unless_changed(self._file, parts, "cache", lambda: self._read_head() in (self._head, head))
        self._head = head
