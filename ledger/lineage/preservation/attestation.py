"""A `post_compression_verification_signature` on its way into the log."""

from __future__ import annotations

import hmac

from msgspec import Struct

from ledger.errors import InputError, VerificationError
from ledger.lineage.caveats import Code
from ledger.lineage.preservation.guard import judge
from ledger.records.hashing import tag
from ledger.records.kinds.base import Hash, Signature
from ledger.records.kinds.compression import Verification
from ledger.records.names import NO_RUN
from ledger.records.refs import Refs
from ledger.records.view import Entry, LogView
from ledger.tlog.keys import Ed25519Signer, Signer


class Attestation(Struct, frozen=True, forbid_unknown_fields=True):
    """A second party's signature that a compression was read back and lost nothing."""

    receipt: str  # its name
    key: Hash
    post_compression_verification_signature: Signature

    @classmethod
    def of(cls, origin: str, receipt: Entry, signer: Signer) -> Attestation:
        return cls(receipt.record.name, signer.public_key, Verification.sign(origin, receipt, signer))

    def draft(self) -> tuple[Verification, Refs]:
        name = Verification.name_of(self.receipt, self.key)
        record = Verification(self.key, self.post_compression_verification_signature, v=1, name=name)
        return record, [("verifies", (NO_RUN, self.receipt))]


def attester(secret: bytes) -> Signer:
    """Derive a second party's key from its secret."""
    return Ed25519Signer(hmac.digest(secret, tag("derive-attester-key"), "sha256"))


def attest(view: LogView, signer: Signer) -> list[Attestation]:
    if not view.complete:
        raise InputError("a proof file does not hold all that a compression covers; attest a ledger or an export")
    manifest = judge(view, None)
    if manifest.damage:
        raise VerificationError(f"nothing was signed: {manifest.damage[0]}")
    if manifest.bodies["damaged"]:
        unread = next(each for each in manifest.warnings if each.code is Code.UNREAD_TEXTS)
        raise VerificationError(f"nothing was signed. {unread}")
    if manifest.bodies["withheld"]:
        raise InputError("nothing was signed: bodies are withheld, so the compression cannot be checked")
    return [Attestation.of(view.origin, each.record.entry, signer) for each in manifest.receipts if each.verified_by]
