"""The operator's list of exports and backups, which an erasure cannot reach. It is not part of the signed log."""

import time
from typing import Literal

import msgspec

from ledger.engine.engine import Core
from ledger.store.backend import Transaction

_PREFIX = b"c"


class Copy(msgspec.Struct, frozen=True):
    kind: Literal["export", "backup"]
    place: str
    size: int  # the records that it holds
    has_bodies: bool
    time: int  # microseconds since 1970


def note_copy(ledger: Core, kind: Literal["export", "backup"], place: str, size: int, has_bodies: bool) -> None:
    """Call it before the copy is written, so that one which stops half way is listed too."""

    def note(txn: Transaction, _: object) -> None:
        copy = Copy(kind, place, size, has_bodies, time.time_ns() // 1000)
        txn.put_many({_PREFIX + copy.time.to_bytes(8): msgspec.json.encode(copy)})
        txn.commit()

    ledger.writer.update(note)


def list_copies(ledger: Core) -> list[Copy]:
    ledger.backend.refresh()
    return [msgspec.json.decode(value, type=Copy) for _, value in sorted(ledger.backend.scan(_PREFIX).items())]
