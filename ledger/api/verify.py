"""Verifies whatever is at a path. It loads a database only if that is a ledger."""

from __future__ import annotations

import os
import weakref
from typing import TYPE_CHECKING, Any

from ledger.verify.inputs import PathLike
from ledger.verify.proof import verify_proof as verify_proof
from ledger.verify.trust import Keys, Trust

if TYPE_CHECKING:
    from ledger.verify.audit.audit import Progress
    from ledger.verify.result import Verified


def is_export(path: PathLike) -> bool:
    """Either name is enough, so that a damaged export is never handed to a database."""
    return os.path.isdir(path) and any(os.path.lexists(os.path.join(path, name)) for name in ("export.json", "tile"))


def is_ledger_address(path: PathLike) -> bool:
    """Tell a ledger, or something that should have been one, from a proof file or an export."""
    return not is_export(path) and (os.path.isdir(path) or "://" in os.fspath(path))


def verify_path(
    path: PathLike, key: Keys | Trust | None = None, *, progress: Progress | None = None, **trust: Any
) -> Verified:
    """Verify a proof file, a receipt, an export or a ledger. Raises VerificationError."""
    brought = key if isinstance(key, Trust) else Trust(key, **trust)
    if is_export(path):
        from ledger.verify.export.read import verify_export

        return verify_export(path, brought, progress=progress)
    if not is_ledger_address(path):
        return verify_proof(path, brought)
    from ledger.api.ledger import Ledger

    ledger = Ledger.open(path, readonly=True)
    try:
        verified = ledger.verify(brought, progress=progress)
    except BaseException:
        ledger.close()
        raise
    weakref.finalize(verified.view(), ledger.close)  # queries go on reading from it
    return verified
