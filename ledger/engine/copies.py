"""The operator's list of exports and backups, which an erasure cannot reach. It is not part of the signed log.

It is kept twice. The store's goes with the ledger to every host. The one beside the rollback guard outlasts a restore.
"""

import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from ledger.engine.engine import Engine
from ledger.engine.keys.keyring import keys_place
from ledger.engine.keys.rollback import state_places
from ledger.errors import InputError, StorageError
from ledger.store.address import local_folder
from ledger.store.backend import Reader, Transaction
from ledger.util.files import best_effort, pass_time_limit, write_atomic

_PREFIX = b"c"
_BACKED_UP = b"C"  # the time at which the last backup that finished began, or 0


class Copy(msgspec.Struct, frozen=True):
    """An export or a backup that was made of a ledger."""

    kind: Literal["export", "backup"]
    place: str
    size: int  # the records that it holds
    has_bodies: bool
    time: int  # microseconds since 1970


def note_copy(engine: Engine, kind: Literal["export", "backup"], place: str, size: int, has_bodies: bool) -> None:
    """Call it before the copy is written, so that one which stops half way is listed too."""
    files = _files(engine)

    def note(txn: Transaction, _: object) -> None:
        stored = _in_store(txn)
        copies = stored | _in_files(files) | {Copy(kind, place, size, has_bodies, time.time_ns() // 1000)}
        _write(files, copies)
        txn.put_many({_BACKED_UP: last_backup(txn).to_bytes(8)})  # so that this copy does not count before it is done
        txn.put_many({_PREFIX + copy.time.to_bytes(8): msgspec.json.encode(copy) for copy in copies - stored})
        txn.commit()

    engine.writer.update(note)


def note_finished_backup(engine: Engine, began: int) -> None:
    def note(txn: Transaction, _: object) -> None:
        txn.put_many({_BACKED_UP: began.to_bytes(8)})
        txn.commit()

    engine.writer.update(note)


def last_backup(reader: Reader) -> int:
    """Return its time, or 0. Earlier versions noted only that a backup began."""
    if noted := reader.get(_BACKED_UP):
        return int.from_bytes(noted)
    return max((copy.time for copy in _in_store(reader) if copy.kind == "backup"), default=0)


def list_copies(engine: Engine) -> list[Copy]:
    engine.backend.refresh()
    return _by_time(_in_store(engine.backend) | _in_files(_files(engine)))


def _by_time(copies: Iterable[Copy]) -> list[Copy]:
    return sorted(copies, key=lambda copy: copy.time)


def _in_store(reader: Reader) -> set[Copy]:
    return {msgspec.json.decode(value, type=Copy) for value in reader.scan(_PREFIX).values()}


def _files(engine: Engine) -> list[Path]:
    """Return the places of the second list, best first. A reader has no guard, and looks where one usually is."""
    folder, places = local_folder(engine.backend.address), []
    try:
        places = [path.parent for path in engine.writer.guard.paths]
    except InputError:
        with suppress(InputError):
            places = state_places(folder, keys_place(folder, None), None)
    return [place / f"{engine.identity.id}.copies" for place in places]


def _in_files(files: list[Path]) -> set[Copy]:
    copies: set[Copy] = set()
    for file in files:
        try:
            copies |= msgspec.json.decode(file.read_bytes(), type=set[Copy])
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (OSError, ValueError) as error:  # an erasure must not fail for it
            pass_time_limit(error)
            logging.getLogger("ledger").warning("The list of copies in %s cannot be read: %s", file, error)
    return copies


def _write(files: list[Path], copies: set[Copy]) -> None:
    for file in files:
        with best_effort():
            return write_atomic(file, msgspec.json.encode(_by_time(copies)), draft=file.with_suffix(".draft"))
    raise StorageError(f"the list of copies cannot be written to {files[0]}; give it a place with LEDGER_STATE")
