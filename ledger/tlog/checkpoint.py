"""Checkpoints (c2sp.org/tlog-checkpoint): a log's signed statement of its size and root.

The note's text is the origin, the size in decimal, the root in base64 and any extension lines. No line is empty.
"""

from collections.abc import Iterable, Sequence
from typing import Self

import msgspec

from ledger.errors import InputError, VerificationError
from ledger.tlog.encoding import HASH_SIZE, MAX_NUMBER, encode_base64, parse_hash, parse_number
from ledger.tlog.keys import VerifierKey
from ledger.tlog.merkle import EMPTY_ROOT, check_consistency
from ledger.tlog.note import Note, check_signatures, text_fault


class Checkpoint(msgspec.Struct, frozen=True):
    """What a checkpoint says. It is trustworthy only when it came from `open_checkpoint`."""

    origin: str
    size: int
    root: bytes
    extensions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # A newline inside a field would let the signed text be read as another checkpoint.
        for line in (self.origin, *self.extensions):
            if not line or "\n" in line:
                raise InputError(f"a checkpoint's origin or extension must be one non-empty line, not {line!r}")
        if not 0 <= self.size <= MAX_NUMBER:
            raise InputError(f"a checkpoint's size is from 0 to 2^63-1, not {self.size}")
        if len(self.root) != HASH_SIZE:
            raise InputError(f"a checkpoint's root is {HASH_SIZE} bytes long, not {len(self.root)}")

    @property
    def text(self) -> bytes:
        """The bytes that the log signs."""
        text = b"%b\n%d\n%b\n" % (self.origin.encode(), self.size, encode_base64(self.root))
        return text + "\n".join(self.extensions).encode() + b"\n" if self.extensions else text

    @classmethod
    def parse(cls, text: bytes) -> Self:
        """Read a note's text, or raise VerificationError. `text` of the result is the same bytes."""
        if fault := text_fault(text):
            raise VerificationError(f"the checkpoint {fault}")
        lines = text[:-1].split(b"\n")
        if len(lines) < 3:
            raise VerificationError("the checkpoint lacks one of its three lines: origin, size and root")
        if not all(lines):
            raise VerificationError("the checkpoint has an empty line")
        return cls(
            lines[0].decode(),
            parse_number(lines[1], "the checkpoint's size"),
            parse_hash(lines[2], "the checkpoint's root"),
            tuple(line.decode() for line in lines[3:]),
        )

    @classmethod
    def unverified(cls, raw_note: bytes) -> Self:
        """Read a signed checkpoint WITHOUT checking who signed it."""
        return cls.parse(Note.parse(raw_note).text)


def open_checkpoint(raw: bytes, keys: Iterable[VerifierKey]) -> Checkpoint:
    """Return the checkpoint that one of the log keys in `keys` signed, or raise VerificationError.

    A key speaks only for the origin that is its name. A witness key never counts as the log's.
    """
    return open_parsed_checkpoint(Note.parse(raw), keys)


def open_parsed_checkpoint(note: Note, keys: Iterable[VerifierKey]) -> Checkpoint:
    """Do as `open_checkpoint`, for a caller that also needs the note's other signatures."""
    trusted = [key.name for key in check_signatures(note, keys)]
    checkpoint = Checkpoint.parse(note.text)
    if checkpoint.origin not in trusted:
        raise VerificationError(
            f"the checkpoint is for the log {checkpoint.origin!r}, but its key is trusted for {trusted[0]!r}"
        )
    _check_empty_root(checkpoint)
    return checkpoint


def check_extends(old: Checkpoint, new: Checkpoint, proof: Sequence[bytes]) -> None:
    """Raise VerificationError unless `new` holds every entry of `old`, unchanged and in the same order."""
    if old.origin != new.origin:
        raise VerificationError(f"the checkpoints are from different logs: {old.origin!r} and {new.origin!r}")
    if new.size < old.size:
        raise VerificationError(
            f"the log shrank from {old.size} entries to {new.size}: "
            "entries were removed, or the checkpoints were given in the wrong order"
        )
    _check_empty_root(old)
    if old.size == new.size and old.root != new.root:
        raise VerificationError(f"the log forked: two checkpoints of size {new.size} have different roots")
    if old.size in (0, new.size):
        if proof:
            raise VerificationError(f"the consistency proof from size {old.size} to size {new.size} must be empty")
        return
    try:
        check_consistency(old.size, new.size, proof, old.root, new.root)
    except VerificationError as error:
        raise VerificationError(
            f"the log at size {new.size} is not shown to keep its first {old.size} entries: "
            f"history was rewritten, or the proof is wrong ({error})"
        ) from None


def _check_empty_root(checkpoint: Checkpoint) -> None:
    if checkpoint.size == 0 and checkpoint.root != EMPTY_ROOT:
        raise VerificationError("the checkpoint has size 0, but its root is not that of an empty log")
