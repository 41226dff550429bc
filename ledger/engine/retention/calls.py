"""The calls that compress, erase and hold. The work is in modules that load on first use."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from ledger.engine.engine import Core
from ledger.engine.retention.hold import log_hold
from ledger.lineage.selection import Moment
from ledger.records.handle import Handle, Ref
from ledger.store.backend import UNFINISHED_KEY
from ledger.store.scan import ScanView

if TYPE_CHECKING:
    from ledger.engine.retention.compress import Compressed
    from ledger.engine.retention.erase import ErasureReceipt
    from ledger.engine.retention.prune import Summariser
    from ledger.lineage.preservation.attestation import Attestation

DEFAULT_LEVEL = 12  # the last of zstd's levels before its speed drops to a third


class RetentionCalls(Core):
    def _start_writing(self, *arguments: Any) -> None:
        super()._start_writing(*arguments)
        if self.backend.get(UNFINISHED_KEY):
            from ledger.engine.retention.destroy import finish_if_idle

            finish_if_idle(self)

    def _view_for_one_pass(self) -> ScanView:
        return ScanView(self.origin, self.view().snapshot)

    def compress(
        self,
        *,
        older_than: timedelta | str | None = None,
        level: int = DEFAULT_LEVEL,
        summary: Summariser = None,
        run: object = None,
        drop: Ref | Iterable[Ref] | None = None,
        skip_held: bool = False,
        dry_run: bool = False,
        progress: Callable[[int, int], None] | None = None,
    ) -> Compressed:
        """Turn packs into zstd segments, losing nothing, and judge the lineage of those records afterwards.

        With a `summary`, first prune what no disputable decision rests on: in the sealed `run`, or else in every run
        that was sealed `older_than` ago. `drop` names the records to prune; one that is needed raises LineageLostError.
        """
        from ledger.engine.retention.compress import Request, compress

        return compress(self, Request.of(older_than, level, summary, run, drop, skip_held), dry_run, progress)

    def add_attestations(self, attestations: Iterable[Attestation]) -> list[Handle]:
        """Log the signatures that a second party made with `attest`. Each is checked; a repeat is harmless."""
        from ledger.engine.retention.compress import add_attestations

        return add_attestations(self, attestations)

    def erase(
        self,
        record: Ref | Iterable[Ref] | None = None,
        *,
        reason: str,
        by: str | None = None,
        run: object = None,
        subject: str | None = None,
        grep: str | None = None,
        after: Moment | None = None,
        before: Moment | None = None,
        older_than: timedelta | str | None = None,
        skip_held: bool = False,
        dry_run: bool = False,
    ) -> ErasureReceipt:
        """Log who erases what and why, then destroy the bodies and their salts. It cannot be undone.

        Name the records, or give criteria, which must all hold. Raises ConflictError if any of it is on hold, unless
        `skip_held` is set, and VerificationError if the index is damaged. Read the receipt's `warnings`.
        """
        from ledger.engine.retention.erase import erase

        return erase(
            self,
            record,
            reason=reason,
            by=by,
            run=run,
            subject=subject,
            grep=grep,
            after=after,
            before=before,
            older_than=older_than,
            skip_held=skip_held,
            dry_run=dry_run,
        )

    def scrub(self) -> None:
        """Destroy again all that was ever erased or pruned, as is needed after a file was restored from a backup."""
        from ledger.engine.retention.destroy import scrub

        scrub(self)

    def hold(self, run: object, *, reason: str | None = None, by: str | None = None) -> Handle:
        """Place a legal hold: nothing that the run holds or rests on can be erased or pruned until `release`."""
        return log_hold(self, run, reason, by, release=False)

    def release(self, run: object, *, reason: str | None = None, by: str | None = None) -> Handle:
        """Lift every hold on the run. Raises ConflictError if there is none."""
        return log_hold(self, run, reason, by, release=True)
