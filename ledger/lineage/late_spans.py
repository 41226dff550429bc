"""Spans may come after a later part of their trace was mapped, and a record cannot gain links to them."""

import re

from ledger.lineage.caveats import Caveat, Code
from ledger.records.kinds.base import Contribution
from ledger.records.view import Entry, LogView

LATE_SPANS = "late-spans"  # the name of the record that says so

_SPAN_ID = re.compile(r"[0-9a-f]{16}\b")


def late_spans(view: LogView, run: str, proved: Entry | None) -> list[Caveat]:
    """Warn if spans came late to a run, or if a proof of the one record `proved` cannot show that none did."""
    if view.find(run, LATE_SPANS):
        words = f"Spans came late to run {run!r}, so earlier records may rest on more than their links show."
        return [Caveat(Code.GAPS, words, [run])]
    record = proved and proved.record
    if isinstance(record, Contribution) and record.signer is None and _SPAN_ID.match(record.name):
        words = "This record is an imported span. Only a proof of its whole run shows whether spans came late for it."
        return [] if view.holds_whole(run) else [Caveat(Code.MISSING_RECORDS, words, [run])]
    return []
