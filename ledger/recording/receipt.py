"""A record's receipt: a C2SP tlog-proof whose `extra` line is the leaf."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.merkle import NodeReader, leaf_hash, prove_inclusion
from ledger.tlog.proof import TlogProof
from ledger.util.files import write_private

if TYPE_CHECKING:
    from ledger.records.view import Entry
    from ledger.util.files import PathLike
    from ledger.verified.result import Verified
    from ledger.verify.trust import Keys


class Receipt:
    """The log's signed word that it holds one record. An agent that keeps it can expose a log that drops the record.

    Receipts for one record are equal, whichever checkpoint they were made at.
    """

    def __init__(self, proof: TlogProof) -> None:
        self.proof = proof
        self.index = proof.index
        self.checkpoint = proof.checkpoint
        self.id = leaf_hash(proof.extra or b"").hex()

    @classmethod
    def of(cls, entry: Entry, checkpoint: bytes, read: NodeReader) -> Receipt:
        """Return the receipt of `entry` under a signed checkpoint. @private"""
        path = prove_inclusion(entry.index, Checkpoint.unverified(checkpoint).size, read)
        return cls(TlogProof(entry.index, path, checkpoint, entry.leaf))

    def verify(self, key: Keys) -> Verified:
        """Verify the receipt against the log's key. Raises VerificationError."""
        from ledger.verified.verify_proof import verify_proof  # which a program that only records does not need

        return verify_proof(bytes(self), key=key)

    def save(self, path: PathLike) -> None:
        """Write the receipt to a file."""
        write_private(path, bytes(self))

    def __bytes__(self) -> bytes:
        return bytes(self.proof)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Receipt) and (self.index, self.id) == (other.index, other.id)

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<receipt for record {self.index}, id {self.id}>"
