"""Going on from an old copy. That forks the log, so it is done in the open: the log says what it gave up, and the key
that signed the lost part signs nothing more."""

from __future__ import annotations

from contextlib import suppress

from msgspec import Struct

from ledger.engine.engine import Core
from ledger.engine.keys.rotation import Rotated, hand_over
from ledger.errors import InputError, RollbackError, VerificationError
from ledger.records.kinds.log_key import log_keys
from ledger.store.address import Address
from ledger.store.view import StoredView
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.keys import Signer
from ledger.tlog.merkle import root_at
from ledger.verify.trust import load_checkpoint


class Recovered(Struct, frozen=True):
    size: int  # of the copy
    lost_size: int  # of the signed state that the copy does not hold; 0 if none is known
    rotated: Rotated | None = None  # None if the log was not changed


class Recovery(Core):
    """A ledger that is open although the rollback guard has tripped."""

    def _start_writing(
        self, address: Address, keys: Address | None, state: Address | None, signer: Signer | None
    ) -> None:
        with suppress(RollbackError):
            super()._start_writing(address, keys, state, signer)
        self.writer.guard.overruled = True

    def _lost_checkpoint(self, view: StoredView, lost: bytes | Address) -> tuple[int, bytes]:
        try:  # its key may have been lost with it, and it is only the operator's own admission
            checkpoint = Checkpoint.unverified(load_checkpoint(lost))
        except VerificationError as error:
            raise InputError(f"the lost checkpoint cannot be read: {error}") from None
        if checkpoint.origin != self.origin:
            raise InputError(f"the lost checkpoint is from another log, {checkpoint.origin!r:.300}")
        size, root = checkpoint.size, checkpoint.root
        if size == 0 or (size <= view.size and root == root_at(size, view.snapshot.read_node)):
            raise InputError(f"the ledger holds all {size:,} records of that checkpoint, so it shows no loss")
        return size, root

    def run(
        self, lost: bytes | Address | None, dry_run: bool, signer: Signer | None, secret: Address | None
    ) -> Recovered:
        guard = self.writer.guard

        def survey(_: object, view: StoredView) -> tuple[StoredView, tuple[int, bytes] | None]:
            known = [guard.missing(view.snapshot), None if lost is None else self._lost_checkpoint(view, lost)]
            return view, max(filter(None, known), default=None)

        view, missing = self.writer.update(survey)
        size, declared = view.size, {(change.lost_size, change.lost_root) for change in log_keys(view)}
        if missing is None or dry_run:
            return Recovered(size, missing[0] if missing else 0)
        # After a crash between these two steps the guard trips again, and only the second is left to do.
        rotated = None if missing in declared else hand_over(self, signer, secret, *missing)
        self.writer.update(lambda _, view: guard.reset(view.size, view.snapshot.edge.root()))
        return Recovered(size, missing[0], rotated)

    def abandon(self) -> None:
        """Close without tidying, which could wipe lost records' bodies before the operator has given them up."""
        self._release()
