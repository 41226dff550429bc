"""The rollback guard: the highest size and root that this host has committed, noted outside the ledger.

It is best effort. The note is not synced with each commit, so after a power loss it may lag; it is never ahead.
"""

import os
import struct
from pathlib import Path
from zlib import crc32

from ledger.errors import InputError, RollbackError, StorageError
from ledger.store.address import Address
from ledger.store.log import Snapshot
from ledger.tlog.merkle import root_at
from ledger.util.files import (
    best_effort,
    make_folder,
    open_private,
    opened,
    pass_time_limit,
    storage_errors,
    sync,
    write_at,
)

_NOTE = struct.Struct(">Q32s")


def state_places(folder: Path | None, keys: Path, state: Address | None) -> list[Path]:
    """Return the folders for the note, best first. All are read; the first that can be is written."""
    given = state or os.environ.get("LEDGER_STATE")
    if not given:
        beside_keys = keys.parent if keys.is_file() else keys
        return [beside_keys, *([folder.with_name(folder.name + ".state")] if folder else [])]
    place = Path(given).resolve()
    if folder is not None and place.is_relative_to(folder):
        raise InputError(f"the rollback guard's state must be outside {folder}, or a restore would roll it back too")
    return [place]


def _pack(size: int, root: bytes) -> bytes:
    note = _NOTE.pack(size, root)
    return note + crc32(note).to_bytes(4)


def _read_note(path: Path) -> tuple[int, bytes] | None:
    with storage_errors(f"read the rollback guard {path}"):
        note = path.read_bytes() if path.exists() else b""
    if not note.strip(b"\0"):  # new, or lost with the power before its first sync
        return None
    if len(note) != _NOTE.size + 4 or crc32(note[:-4]).to_bytes(4) != note[-4:]:
        raise RollbackError(f"the rollback guard {path} is damaged; delete it if you know the ledger is current")
    size, root = _NOTE.unpack(note[:-4])
    return size, root


class RollbackGuard:
    def __init__(self, places: list[Path], ledger_id: str) -> None:
        self.overruled = False  # while a recovery logs the loss, the note neither stops it nor changes
        self._noted = b""
        self.paths = [place / f"{ledger_id}.guard" for place in places]
        for path in self.paths:
            with best_effort():
                make_folder(path.parent)
                self._file = open_private(path)
                return
        raise StorageError(
            f"the rollback guard cannot write in {places[0]}; give it a place with state= or LEDGER_STATE"
        )

    def missing(self, snapshot: Snapshot) -> tuple[int, bytes] | None:
        """Return the highest size, with its root, that this host has seen committed and the store does not hold."""
        return max(
            (
                (size, root)
                for size, root in filter(None, map(_read_note, self.paths))
                if size > snapshot.size or root_at(size, snapshot.read_node) != root
            ),
            default=None,
        )

    def check(self, snapshot: Snapshot) -> None:
        """Raise RollbackError unless the store holds all that this host has seen committed."""
        if not self.overruled and (missing := self.missing(snapshot)):
            size = missing[0]
            found = f"has only {snapshot.size:,}" if size > snapshot.size else "has other records in their place"
            raise RollbackError(
                f"rollback: this host committed {size:,} records, and the store {found}. It looks restored from an "
                "old copy, and writing would fork the log. Put the newest copy back, or see `ledger recover`"
            )

    def reset(self, size: int, root: bytes) -> None:
        """Forget what was lost, in every place. Call it under the write lock, once the log itself records the loss."""
        for path in filter(Path.exists, self.paths):
            with storage_errors(f"reset the rollback guard {path}"), opened(path) as file:
                write_at(file, _pack(size, root), 0)
                sync(file)

    def note(self, size: int, root: bytes) -> None:
        """Call it under the write lock, once the commit is durable, which no failure here can undo."""
        if self.overruled:
            return
        self._noted = _pack(size, root)
        try:
            os.pwrite(self._file, self._noted, 0)
        except OSError as error:
            pass_time_limit(error)

    def has_moved(self) -> bool:
        """Tell whether someone else wrote the note, perhaps for a commit to another copy of this ledger."""
        try:
            return os.pread(self._file, len(self._noted), 0) != self._noted
        except OSError as error:
            pass_time_limit(error)
            return True

    def close(self) -> None:
        file, self._file = self._file, -1  # first, since the number may soon be that of another file
        if file >= 0:
            with best_effort():
                sync(file)
            os.close(file)
