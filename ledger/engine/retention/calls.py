"""The calls that compress, erase and hold. The work is in modules that load on first use."""

from __future__ import annotations

import getpass
import logging
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from ledger.engine.engine import Core
from ledger.errors import InputError, LedgerError
from ledger.lineage.reading import run_name
from ledger.lineage.selection import Moment, Selection, microseconds, time_ago
from ledger.records.body import pack_body
from ledger.records.handle import Handle, Ref, related
from ledger.records.kinds.retention import Hold
from ledger.store.backend import UNFINISHED_KEY, Busy
from ledger.store.sweep import SweepView

if TYPE_CHECKING:
    from ledger.engine.retention.compress import Compressed
    from ledger.engine.retention.erase import ErasureReceipt
    from ledger.engine.retention.prune import Summariser
    from ledger.lineage.preservation.attestation import Attestation

DEFAULT_LEVEL = 12  # the last of zstd's levels before its speed drops to a third


def _text(value: object, what: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"the {what} must be text that is not empty")
    return value


def _person(by: str | None) -> str:
    if by is not None:
        return _text(by, "name of who does this")
    with suppress(KeyError, OSError):  # a container's user often has no name
        return getpass.getuser()
    return f"user {os.getuid()}"


def _listed(records: Ref | Iterable[Ref] | None) -> list[Ref] | None:
    return None if records is None else [record for _, record in related("", records)]


class RetentionCalls(Core):
    def _start_writing(self, *arguments: Any) -> None:
        super()._start_writing(*arguments)
        if self.backend.get(UNFINISHED_KEY):
            from ledger.engine.retention.destroy import finish

            try:
                with suppress(Busy):
                    self.maintain(lambda: finish(self), wait=False)
            except LedgerError as error:  # recording must go on; the next opening tries again
                logging.getLogger("ledger").warning("An erasure or a compression is still unfinished: %s", error)

    def _view_for_one_pass(self) -> SweepView:
        return SweepView(self.origin, self.view().snapshot)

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
        from ledger.engine.retention.prune import Planner

        before = None if older_than is None else microseconds(time_ago(older_than))
        name = None if run is None else run_name(run)
        request = Request(before, level, summary, name, Planner(_listed(drop), skip_held))
        return compress(self, request, dry_run, progress)

    def add_attestations(self, attestations: Iterable[Attestation]) -> list[Handle]:
        """Log the signatures that a second party made with `attest`. Each is checked; a repeat is harmless."""
        handles = [attestation.draft() for attestation in attestations]
        self.commit(handles)
        return handles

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
        `skip_held` is set.
        """
        from ledger.engine.retention.erase import erase

        if older_than is not None:
            if before is not None:
                raise InputError("give either an age or a date to erase before, not both")
            before = time_ago(older_than)
        criteria = [subject, grep, after, before]
        if record is not None and any(each is not None for each in criteria):
            raise InputError("either name the records to erase or select them by subject, text or date, not both")
        if all(each is None for each in (record, run, *criteria)):
            raise InputError("say what to erase: records, a run, a subject, a text or an age")
        selection = Selection(
            run=None if run is None else _text(run_name(run), "run's name"),
            subject=None if subject is None else _text(subject, "subject"),
            grep=None if grep is None else _text(grep, "text to search for"),
            after=after,
            before=before,
        )
        return erase(self, selection, _listed(record), _person(by), _text(reason, "reason"), skip_held, dry_run)

    def scrub(self) -> None:
        """Destroy again all that was ever erased or pruned, as is needed after a file was restored from a backup."""
        from ledger.engine.retention import destroy as upkeep

        def destroy_again() -> None:
            upkeep.begin(self, again=True)
            upkeep.finish(self)

        self.maintain(destroy_again)

    def hold(self, run: object, *, reason: str | None = None, by: str | None = None) -> Handle:
        """Place a legal hold: nothing that the run holds or rests on can be erased or pruned until `release`."""
        return self._log_hold(Hold(run_name(run), v=1), reason, by)

    def release(self, run: object, *, reason: str | None = None, by: str | None = None) -> Handle:
        """Lift every hold on the run. Raises ConflictError if there is none."""
        return self._log_hold(Hold(run_name(run), True, v=1), reason, by)

    def _log_hold(self, hold: Hold, reason: str | None, by: str | None) -> Handle:
        self.view().require_run(hold.of_run)
        handle = Handle.of_notice(hold, (), pack_body({"by": _person(by), "reason": reason}))
        self.commit([handle])
        return handle
