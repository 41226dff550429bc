"""Verifies a proof or a receipt that a caller holds."""

import os
from functools import partial
from typing import SupportsBytes, Unpack

from ledger.limits import MAX_KEY_FILE_BYTES, MAX_PROOF_BYTES
from ledger.tlog.proof import HEADER
from ledger.util.files import PathLike, read_limited, tidy_lines
from ledger.verified.result import Verified, verify_with
from ledger.verify.proof import check_proof
from ledger.verify.trust import Keys, Trust, TrustOptions


def verify_proof(
    proof: PathLike | bytes | SupportsBytes, key: Keys | Trust | None = None, **options: Unpack[TrustOptions]
) -> Verified:
    """Verify a proof or a receipt.

    Args:
        proof: A file, its bytes, a `Proof` or a `Receipt`.
        key: The log's vkey, several, or a file of them; or a `Trust`, which then holds all options.
        options: Those of `Trust`.

    Raises:
        VerificationError: It does not verify.
        InputError: The file, the key or an option cannot be read.
    """
    trust = Trust.of(key, **options)
    if isinstance(proof, str | os.PathLike):
        proof = read_limited(proof, MAX_PROOF_BYTES, "proof")
        if len(proof) <= MAX_KEY_FILE_BYTES and (lines := tidy_lines(proof)).startswith(HEADER):
            proof = lines  # a receipt is short enough to be pasted into a mail
    return verify_with(trust, partial(check_proof, bytes(proof)))
