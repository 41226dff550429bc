"""The proof file: one JSON document. docs/format.md specifies it."""

from __future__ import annotations

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from ledger.errors import InputError, VerificationError
from ledger.limits import MAX_PROOF_BYTES, MAX_PROOF_RECORDS
from ledger.records.kinds.base import Count, Hash
from ledger.util.files import PathLike, write_private
from ledger.verify.annex import Annex

FORMAT = "lineage-ledger/proof/1"

Tree = Literal["records", "steps", "decisions", "receipt"]  # a seal's three, and a compression receipt's


class _Part(Struct, omit_defaults=True, forbid_unknown_fields=True):
    pass


class ProvedRecord(_Part, gc=False):
    index: Count
    leaf: str
    body: str | None = None
    body_base64: bytes | None = None  # in place of `body`, for one that is not UTF-8

    @classmethod
    def of(cls, index: int, leaf: bytes, stored: bytes | None) -> ProvedRecord:
        try:
            return cls(index, leaf.decode(), None if stored is None else stored.decode())
        except UnicodeDecodeError:
            return cls(index, leaf.decode(), None, stored)

    def stored_body(self) -> bytes | None:
        if self.body is not None and self.body_base64 is not None:
            raise VerificationError(f"record {self.index} comes with two bodies")
        return self.body_base64 if self.body is None else self.body.encode()


class Membership(_Part):
    """Places some leaves in one of the smaller trees: a signature's, a seal's or a receipt's."""

    positions: list[Count]
    path: list[Hash]


class Subject(_Part):
    """What the proof claims to prove. For a run, `name` and `id` are those of its last record."""

    scope: Literal["record", "history", "run"]
    run: str
    name: str
    id: Hash


class Consistency(_Part):
    checkpoint: str  # the earlier one
    path: list[Hash]


class Proof(_Part):
    format: str
    subject: Subject
    checkpoint: str
    records: Annotated[list[ProvedRecord], Meta(min_length=1, max_length=MAX_PROOF_RECORDS)]
    path: list[Hash]
    signed: dict[Count, Membership] = {}  # by the index of each signature of which only some records are here
    sealed: dict[Tree, Membership] = {}
    consistency: Consistency | None = None
    annex: Annex | None = None

    @classmethod
    def parse(cls, raw: bytes) -> Proof:
        """Read a proof file without verifying it. Raises VerificationError if it is malformed."""
        raw = raw.removeprefix(b"\xef\xbb\xbf")
        if raw.count(b'"index"') > MAX_PROOF_RECORDS:  # the decoder would count them only once it holds them all
            raise VerificationError(f"the proof has more than the limit of {MAX_PROOF_RECORDS:,} records")
        try:
            proof = _decode(raw)
        except (ValueError, RecursionError) as error:
            _refuse_other_format(raw)
            raise VerificationError(f"this is not a well-formed proof: {error}") from None
        if proof.format != FORMAT or not _same_json(raw, _encode(proof)):
            _refuse_other_format(raw)
            raise VerificationError("the proof is not in canonical form: it was changed after it was made")
        return proof

    def __bytes__(self) -> bytes:
        raw = msgspec.json.format(_encode(self), indent=1) + b"\n"
        if len(raw) > MAX_PROOF_BYTES or len(self.records) > MAX_PROOF_RECORDS:
            raise InputError("the proof is too large to verify: withhold the bodies, or export the log instead")
        return raw

    def save(self, path: PathLike) -> None:
        """Write the proof to a file that only its owner can read, since it holds recorded text."""
        write_private(path, bytes(self))


class _Versioned(Struct):
    format: str


_decode = msgspec.json.Decoder(Proof).decode
_encode = msgspec.json.Encoder().encode


def _same_json(raw: bytes, canonical: bytes) -> bool:
    """Layout, escapes and key order may differ. A repeated key may not: it could show a reader another text."""
    if msgspec.json.format(raw, indent=-1) == canonical:
        return True
    import json

    def distinct(pairs: list[tuple[str, object]]) -> dict[str, object] | None:
        return dict(pairs) if len(dict(pairs)) == len(pairs) else None

    return bool(json.loads(raw, object_pairs_hook=distinct) == json.loads(canonical))


def _refuse_other_format(raw: bytes) -> None:
    try:
        found = msgspec.json.decode(raw, type=_Versioned).format
    except (ValueError, RecursionError):
        return
    if found != FORMAT:
        raise VerificationError(f"the proof's format is {found!r:.80}; this version of lineage-ledger reads {FORMAT!r}")
