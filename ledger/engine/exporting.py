"""The call that writes the log out for an auditor."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ledger.engine.engine import Core

if TYPE_CHECKING:
    from ledger.engine.export import Exported
    from ledger.lineage.selection import Moment
    from ledger.store.address import Address
    from ledger.tlog.policy import Policy
    from ledger.verify.audit.audit import Progress


class ExportCalls(Core):
    def export(
        self,
        folder: Address,
        *,
        withhold: bool = False,
        all_texts: bool = False,
        run: object = None,
        subject: str | Iterable[str] | None = None,
        after: Moment | None = None,
        before: Moment | None = None,
        anchor: Policy | bytes | Address | None = None,
        progress: Progress | None = None,
    ) -> Exported:
        """Write the whole log to `folder`, or bring an earlier export there up to date.

        Every leaf is written. A body is written if its record meets all the criteria, of which `run` and `subject` may
        each list alternatives; with `withhold` none is. The criteria of an earlier export are not remembered, so to
        update one that withheld texts, give them again or set `all_texts`.
        `anchor` is a policy whose witnesses must first cosign the very checkpoint that is exported.
        """
        from ledger.engine.disclosure import Disclosure
        from ledger.engine.export import export

        return export(self, folder, Disclosure(withhold, all_texts, run, subject, after, before), anchor, progress)
