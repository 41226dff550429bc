"""The proof file: one JSON document. docs/format-files.md specifies it."""

from __future__ import annotations

from typing import Annotated, Literal, Self

import msgspec
from msgspec import Meta, Struct

from ledger.errors import InputError, VerificationError
from ledger.limits import MAX_PROOF_BYTES, MAX_PROOF_RECORDS
from ledger.records.kinds.base import Count, Hash
from ledger.verify.annex import Annex
from ledger.verify.slots import Key, Kind, Slot, chained

FORMAT = "lineage-ledger/proof/1"
COMPLETE_FORMAT = "lineage-ledger/proof/2"  # with monitors' statements, and the slots of their index

Tree = Literal["records", "steps", "decisions", "receipt"]  # a seal's three, and a compression receipt's


class _Part(Struct, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Leaf(_Part, gc=False):
    index: Count
    leaf: str


class ProvedRecord(Leaf, gc=False):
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


class OpenedSlot(_Part):
    """A slot of the monitor's index, with what its chains file. `citations` may be just the head of its chain."""

    number: Count
    kind: Kind
    name: str
    first: Hash
    records: Count = 0
    seal: Count = 0
    notices: list[tuple[Count, Count]] = []
    continuations: list[tuple[Count, Count]] = []
    citations: list[tuple[Count, Count]] | Hash = []

    @property
    def key(self) -> Key:
        return self.kind, self.name

    def opened_citations(self) -> list[tuple[int, int]]:
        if isinstance(self.citations, bytes):
            raise VerificationError(f"the proof is NOT complete: it does not show what cites run {self.name!r}")
        return self.citations

    def hash(self) -> bytes:
        citations = self.citations if isinstance(self.citations, bytes) else chained(self.citations)
        chains = chained(self.notices), chained(self.continuations), citations
        return Slot(self.number, self.first, self.records, self.seal, *chains).hash(self.key)


class Completeness(_Part):
    """Some of the index's `slots`, with their subset path, and the leaves that are shown `beside` the records."""

    slots: Count
    opened: list[OpenedSlot]
    path: list[Hash]
    beside: list[Leaf] = []


class ProofFile(_Part):
    """The fields of a proof file."""

    format: str
    subject: Subject
    checkpoint: str
    records: Annotated[list[ProvedRecord], Meta(min_length=1, max_length=MAX_PROOF_RECORDS)]
    path: list[Hash]
    signed: dict[Count, Membership] = {}  # by the index of each signature of which only some records are here
    sealed: dict[Tree, Membership] = {}
    consistency: Consistency | None = None
    annex: Annex | None = None
    completeness: Completeness | None = None

    @classmethod
    def parse(cls, raw: bytes) -> Self:
        """Read a proof file without verifying it. Raises VerificationError if it is malformed."""
        raw = raw.removeprefix(b"\xef\xbb\xbf")
        if raw.count(b'"index"') > MAX_PROOF_RECORDS:  # the decoder would count them only once it holds them all
            raise VerificationError(f"the proof has more than the limit of {MAX_PROOF_RECORDS:,} records")
        try:
            proof = msgspec.json.decode(raw, type=cls)
        except (ValueError, RecursionError) as error:
            _refuse_other_format(raw)
            raise VerificationError(f"this is not a well-formed proof: {error}") from None
        if proof.format not in (FORMAT, COMPLETE_FORMAT) or not _same_json(raw, _encode(proof)):
            _refuse_other_format(raw)
            raise VerificationError("the proof is not in canonical form: it was changed after it was made")
        is_complete = proof.format == COMPLETE_FORMAT
        if is_complete != bool(proof.completeness) or is_complete != bool(proof.annex and proof.annex.statements):
            raise VerificationError(
                f"a proof has statements and slots if its format is {COMPLETE_FORMAT!r}, and only then"
            )
        return proof

    def __bytes__(self) -> bytes:
        raw = msgspec.json.format(_encode(self), indent=1) + b"\n"
        if len(raw) > MAX_PROOF_BYTES or len(self.records) > MAX_PROOF_RECORDS:
            raise InputError("the proof is too large to verify: withhold the bodies, or export the log instead")
        return raw


class _Versioned(Struct):
    format: str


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
    if found not in (FORMAT, COMPLETE_FORMAT):
        known = f"{FORMAT!r} and {COMPLETE_FORMAT!r}"
        raise VerificationError(f"the proof's format is {found!r:.80}; this version of lineage-ledger reads {known}")
