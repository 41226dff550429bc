"""The receipt of a lossless compression, and the signatures of those who checked a compression afterwards."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal

from ledger.errors import InputError
from ledger.limits import MAX_RECEIPT_RECORDS
from ledger.records.hashing import counted_root, message, tag
from ledger.records.kinds.base import Count, Entry, Hash, Notice, Relation, RuleView, Signature
from ledger.records.kinds.numbered import last_numbered
from ledger.records.kinds.reasoning import Decision
from ledger.records.kinds.signing import check_safe
from ledger.records.names import NO_RUN
from ledger.records.roots import AGGREGATION, decision_leaf
from ledger.tlog.keys import Signer, verify_ed25519

_RECORDS = tag("compressed-records")
_VERIFICATION = tag("post-compression-verification")


def decision_leaves(entries: Iterable[Entry]) -> dict[bytes, bytes]:
    """Return, by id, the leaves of the `evidence_aggregation_tree` over the decisions among `entries`."""
    return {
        entry.hash: decision_leaf(entry.hash, entry.record.decision_evidence_binding_hash)
        for entry in entries
        if type(entry.record) is Decision
    }


def receipt_roots(covered: Sequence[Entry], affected: Iterable[Entry]) -> dict[str, Any]:
    leaves = list(decision_leaves(affected).values())
    return {
        "records_root": counted_root(_RECORDS, [entry.hash for entry in covered]),
        "decisions": len(leaves),
        "evidence_aggregation_tree": counted_root(AGGREGATION, leaves),
    }


class Compression(Notice, tag="compression_transformation_receipt"):
    """Says that the bodies of the records from `start` to `stop` went into one segment.

    Each receipt starts where the last one stopped, so every compressed decision is in exactly one tree, and an audit
    reads each leaf once more at most. No receipt hashes the segment, which an erasure rewrites.
    """

    number: Count
    start: Count
    stop: Count
    algorithm: Literal["zstd"]
    level: Count
    frame_bytes: Count
    plain_bytes: Count  # the parameters and sizes are the operator's word
    packed_bytes: Count
    records_root: Hash
    decisions: Count
    evidence_aggregation_tree: Hash

    @classmethod
    def name_of(cls, number: int) -> str:
        return f"{cls.prefix('')}{number}"

    @classmethod
    def bearing_on(cls, view: RuleView, entries: Sequence[Entry]) -> Iterable[Entry]:
        indexes = sorted(entry.index for entry in entries if entry.record.body and entry.record.run)
        return compressions_of(view, indexes)

    def check(self, view: RuleView) -> None:
        if self.name != self.name_of(self.number):
            raise InputError(f"a receipt must be named after its number, {self.number}")
        if not self.start < self.stop <= min(view.size, self.start + MAX_RECEIPT_RECORDS):
            raise InputError(f"it must cover from 1 to {MAX_RECEIPT_RECORDS:,} earlier records")
        if view.complete and self.start != (compression(view, self.number - 1)[1].stop if self.number else 0):
            raise InputError("it must start where the receipt before it stops")

    def derive(self, view: RuleView) -> Mapping[str, Any] | None:
        covered = list(view.entries(self.start, min(self.stop, self.start + MAX_RECEIPT_RECORDS)))
        return receipt_roots(covered, covered) if view.complete else None


def compression(view: RuleView, number: int) -> tuple[Entry, Compression]:
    entry = view.find(NO_RUN, Compression.name_of(number))
    if entry is None or not isinstance(entry.record, Compression):
        raise InputError(f"there is no compression receipt number {number}")
    return entry, entry.record


def count_compressions(view: RuleView) -> int:
    """Count the receipts of a whole log, reading a logarithmic number of them."""
    last = last_numbered(view, Compression.name_of)
    return last.record.number + 1 if last and type(last.record) is Compression else 0


def compressions_of(view: RuleView, indexes: Sequence[int]) -> Iterator[Entry]:
    """Yield the receipts that cover any of the ascending `indexes`."""
    if not view.complete:
        for entry in view.notices(Compression):
            assert isinstance(entry.record, Compression)
            if bisect_left(indexes, entry.record.start) < bisect_left(indexes, entry.record.stop):
                yield entry
        return
    numbers, position = range(count_compressions(view)), 0
    while position < len(indexes):
        number = bisect_right(numbers, indexes[position], key=lambda number: compression(view, number)[1].stop)
        if number == len(numbers):
            return
        entry, receipt = compression(view, number)
        yield entry
        position = bisect_left(indexes, receipt.stop)


class Verification(Notice, tag="verification"):
    """The holder of `key` says that it read the compressed bodies back and recomputed every binding."""

    key: Hash
    post_compression_verification_signature: Signature

    RELATIONS: ClassVar = {
        "verifies": Relation(frozenset({"compression_transformation_receipt", "summary"}), least=1, most=1)
    }

    @property
    def about(self) -> str:
        return self.links[0].name

    @classmethod
    def name_of(cls, receipt: str, key: bytes) -> str:
        return cls.prefix(receipt) + key.hex()

    @staticmethod
    def sign(origin: str, receipt: Entry, signer: Signer) -> bytes:
        return signer.sign(message(_VERIFICATION, origin, receipt.id))

    @classmethod
    def bearing_on(cls, view: RuleView, entries: Sequence[Entry]) -> Iterable[Entry]:
        kinds = cls.RELATIONS["verifies"].kinds
        return [
            each for entry in entries if entry.record.kind in kinds for each in view.notices(cls, entry.record.name)
        ]

    def check(self, view: RuleView) -> None:
        if self.name != self.name_of(self.about, self.key):
            raise InputError("a verification must be named after its receipt and its key")
        check_safe(self.key, "its key")
        text = message(_VERIFICATION, view.origin, self.links[0].id.hex())
        if not verify_ed25519(self.key, self.post_compression_verification_signature, text):
            raise InputError("its post_compression_verification_signature is not valid")
