"""Going on from an old copy. That forks the log, so it is done in the open: the log says what it gave up, and the key
that signed the lost part signs nothing more."""

from __future__ import annotations

from functools import partial

from msgspec import Struct

from ledger.engine.engine import Engine
from ledger.engine.keys.rotation import Rotated, hand_over
from ledger.errors import InputError, VerificationError
from ledger.records.kinds.log_key import log_keys
from ledger.store.address import Address
from ledger.store.view import StoredView
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.keys import Signer
from ledger.tlog.merkle import root_at
from ledger.util.locks import ensure
from ledger.verify.trust import load_checkpoint


class Recovered(Struct, frozen=True):
    """What a recovery found and did."""

    size: int  # of the copy
    lost_size: int  # of the signed state that the copy does not hold; 0 if none is known
    rotated: Rotated | None = None  # None if the log was not changed


def recover(
    engine: Engine, lost: bytes | Address | None, dry_run: bool, signer: Signer | None, secret: Address | None
) -> Recovered:
    """Carry out `Ledger.recover`, and close without tidying: that could wipe bodies that are not yet given up."""
    return ensure(partial(_log_loss, engine, lost, dry_run, signer, secret), engine.release)


def _lost_checkpoint(view: StoredView, lost: bytes | Address) -> tuple[int, bytes]:
    try:  # its key may have been lost with it, and it is only the operator's own admission
        checkpoint = Checkpoint.unverified(load_checkpoint(lost))
    except VerificationError as error:
        raise InputError(f"the lost checkpoint cannot be read: {error}") from None
    if checkpoint.origin != view.origin:
        raise InputError(f"the lost checkpoint is from another log, {checkpoint.origin!r:.300}")
    size, root = checkpoint.size, checkpoint.root
    if size == 0 or (size <= view.size and root == root_at(size, view.snapshot.read_node)):
        raise InputError(f"the ledger holds all {size:,} records of that checkpoint, so it shows no loss")
    return size, root


def _log_loss(
    engine: Engine, lost: bytes | Address | None, dry_run: bool, signer: Signer | None, secret: Address | None
) -> Recovered:
    guard = engine.writer.guard

    def survey(_: object, view: StoredView) -> tuple[StoredView, tuple[int, bytes] | None]:
        known = [guard.missing(view.snapshot), None if lost is None else _lost_checkpoint(view, lost)]
        return view, max(filter(None, known), default=None)

    view, missing = engine.writer.update(survey)
    size, declared = view.size, {(change.lost_size, change.lost_root) for change in log_keys(view)}
    if missing is None or dry_run:
        return Recovered(size, missing[0] if missing else 0)
    # After a crash between these two steps the guard trips again, and only the second is left to do.
    rotated = None if missing in declared else hand_over(engine, signer, secret, *missing)
    engine.writer.update(lambda _, view: guard.reset(view.size, view.snapshot.edge.root()))
    return Recovered(size, missing[0], rotated)
