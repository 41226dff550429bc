"""A monitor's statement, and the request that asks for one. docs/format-monitor.md specifies both."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from ledger.errors import VerificationError
from ledger.limits import MAX_LEAF_BYTES, MAX_MONITOR_LEAVES
from ledger.records.hashing import tag
from ledger.records.kinds.base import Count
from ledger.records.kinds.log_key import MAX_LOG_KEYS
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.encoding import encode_base64, parse_hash, parse_number
from ledger.tlog.keys import VerifierKey
from ledger.tlog.note import Note, check_signatures
from ledger.verify.annex import KeyChange, Path
from ledger.verify.times import LAST_TIME

_DOMAIN = tag("monitor-statement")


class Statement(Struct, frozen=True):
    """A monitor's word that at `time` this was all that it knew of a log, within the rules and with this index."""

    log: Checkpoint
    index_root: bytes
    seconds: int

    @property
    def time(self) -> datetime:
        return datetime.fromtimestamp(self.seconds, UTC)

    @property
    def text(self) -> bytes:
        """The bytes that the monitor signs."""
        return b"%b%b%b\n%d\n" % (_DOMAIN, self.log.text, encode_base64(self.index_root), self.seconds)

    @classmethod
    def parse(cls, text: bytes) -> Statement:
        """Read a note's text, or raise VerificationError."""
        *lines, rest = (line + b"\n" for line in text.split(b"\n"))
        if len(lines) != 6 or rest != b"\n" or lines[0] != _DOMAIN:
            raise VerificationError("this is not a monitor's statement")
        seconds = parse_number(lines[5][:-1], "the statement's time")
        if seconds >= LAST_TIME:
            raise VerificationError("the statement has an impossible time")
        return cls(Checkpoint.parse(b"".join(lines[1:4])), parse_hash(lines[4][:-1], "the index's root"), seconds)

    @classmethod
    def open(cls, signed: bytes, monitors: Iterable[VerifierKey] = ()) -> tuple[Statement, VerifierKey | None]:
        """Return a statement, and the one of `monitors` that signed it, if any did. Raises VerificationError."""
        note = Note.parse(signed)
        named = [key for key, _ in note.claims(monitors)]
        return cls.parse(note.text), check_signatures(note, named)[0] if named else None


class AddLeaves(Struct, frozen=True, forbid_unknown_fields=True):
    """The log's leaves from `start` on. `path` shows that `checkpoint` extends the tree which ends with them."""

    checkpoint: bytes
    keys: Annotated[tuple[KeyChange, ...], Meta(max_length=MAX_LOG_KEYS)]
    start: Count
    leaves: Annotated[list[Annotated[bytes, Meta(max_length=MAX_LEAF_BYTES)]], Meta(max_length=MAX_MONITOR_LEAVES)]
    path: Path

    @classmethod
    def parse(cls, raw: bytes) -> AddLeaves:
        try:
            return msgspec.msgpack.decode(raw, type=cls)
        except (ValueError, RecursionError) as error:
            raise VerificationError(f"the request is not well-formed: {error}") from None

    def __bytes__(self) -> bytes:
        return msgspec.msgpack.encode(self)
