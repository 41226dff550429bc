"""Verifies whatever is at a path. It loads a database only for a ledger."""

from __future__ import annotations

import os
import weakref
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from ledger.errors import InputError
from ledger.lineage.queries import source_of
from ledger.util.files import PathLike
from ledger.verified.result import Verified, verify_with
from ledger.verified.verify_proof import verify_proof
from ledger.verify.trust import Keys, Trust, TrustOptions

if TYPE_CHECKING:
    from ledger.verify.audit.audit import Progress


def is_export(path: PathLike) -> bool:
    """Either name is enough, so that a damaged export is never handed to a database."""
    return os.path.isdir(path) and any(os.path.lexists(os.path.join(path, name)) for name in ("export.json", "tile"))


def is_ledger_address(path: PathLike) -> bool:
    """Tell a ledger, or something that should have been one, from a proof file or an export."""
    return not is_export(path) and (os.path.isdir(path) or "://" in os.fspath(path))


def verify_path(
    path: PathLike,
    key: Keys | Trust | None = None,
    *,
    progress: Progress | None = None,
    **options: Unpack[TrustOptions],
) -> Verified:
    """Verify a proof file, a receipt, an export or a ledger.

    Args:
        path: The file, the folder, or a ledger's address.
        key: As for `verify_proof`.
        progress: Called during an audit with the number of records done and their total.
        options: Those of `Trust`.

    Raises:
        VerificationError: It does not verify.
        InputError: The path, the key or an option cannot be read.
    """
    trust = Trust.of(key, **options)
    if trust.cache is not None and Path(trust.cache).resolve().is_relative_to(os.path.realpath(path)):
        raise InputError(f"the cache {trust.cache} is among the files that it is to check; keep it apart")
    if is_export(path):
        from ledger.verify.export.read import verify_export

        if trust.state is not None and Path(trust.state).parent.resolve().is_relative_to(os.path.realpath(path)):
            raise InputError(
                f"the state file {trust.state} is inside the export, which the operator made; keep it apart"
            )
        return verify_with(trust, partial(verify_export, path, progress=progress))
    if not is_ledger_address(path):
        return verify_proof(path, trust)
    from ledger.api.ledger import Ledger

    ledger = Ledger.open(path, readonly=True)
    try:
        verified = ledger.verify(trust, progress=progress)
    except BaseException:
        ledger.close()
        raise
    weakref.finalize(source_of(verified).view, ledger.close)  # queries go on reading from it
    return verified
