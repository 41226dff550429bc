"""What travels beside a checkpoint: what witnesses, authorities and monitors signed, and changes of the log's key.

It comes from the operator, so nothing in it counts before `ledger.verify.checkpoint` has checked it.
"""

from __future__ import annotations

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from ledger.errors import VerificationError
from ledger.limits import MAX_ANCHORS, MAX_STATEMENTS, MAX_TOKEN_BYTES, MAX_TOKENS
from ledger.records.kinds.base import Hash
from ledger.records.kinds.log_key import MAX_LOG_KEYS
from ledger.tlog.note import Note

Path = Annotated[tuple[Hash, ...], Meta(max_length=64)]
Token = Annotated[bytes, Meta(max_length=MAX_TOKEN_BYTES)]


class _Part(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Anchor(_Part, frozen=True):
    """A signed checkpoint with its cosignature lines and RFC 3161 responses. `path` shows that the log extends it."""

    checkpoint: str
    path: Path
    tokens: Annotated[tuple[Token, ...], Meta(max_length=MAX_TOKENS)] = ()


class KeyChange(_Part, frozen=True):
    """A `log_key` record and its inclusion path."""

    leaf: str
    path: Path


class Stated(_Part, frozen=True):
    """A monitor's signed statement. `path` shows that the log extends the one that it is about."""

    statement: str
    path: Path


class Annex(_Part, frozen=True):
    """Its paths all lead to one checkpoint, and are worthless beside any other. Its lists are oldest first."""

    anchors: Annotated[tuple[Anchor, ...], Meta(max_length=MAX_ANCHORS)] = ()
    keys: Annotated[tuple[KeyChange, ...], Meta(max_length=MAX_LOG_KEYS)] = ()
    statements: Annotated[tuple[Stated, ...], Meta(max_length=MAX_STATEMENTS)] = ()

    @classmethod
    def parse(cls, raw: bytes) -> Annex:
        try:
            return msgspec.json.decode(raw, type=cls)
        except (ValueError, RecursionError) as error:
            raise VerificationError(f"the anchors and key changes are not well-formed: {error}") from None

    def __bytes__(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"

    def __bool__(self) -> bool:
        return bool(self.anchors or self.keys or self.statements)

    def cosigned(self, checkpoint: bytes) -> bytes:
        """Return a signed checkpoint with each witness's latest cosignature on it, for tools that read no annex."""
        note = Note.parse(checkpoint)
        start = note.text.decode() + "\n"
        same = [
            Note.parse(anchor.checkpoint.encode()) for anchor in self.anchors if anchor.checkpoint.startswith(start)
        ]
        lines = {(line.name, line.key_id): line for each in (note, *same) for line in each.signatures}
        return bytes(Note(note.text, tuple(lines.values())))
