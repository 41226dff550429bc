"""Checks that what the log says is gone has left the ledger's files. The audit itself never looks there."""

from ledger.engine.engine import Core
from ledger.engine.retention.destroy import stream_span
from ledger.errors import VerificationError
from ledger.records.kinds.removal import Removal
from ledger.records.kinds.retention import Erasure, Summary
from ledger.records.segment import frame_spans
from ledger.records.view import LogView
from ledger.store.backend import UNFINISHED_KEY


def check_destroyed(ledger: Core, log: LogView) -> bool:
    """Return False if removals are still in the queue of destruction. Any other body left raises VerificationError."""
    stored = ledger.view()
    begun = ledger.backend.get(UNFINISHED_KEY)
    queued_from = int.from_bytes(begun) if begun else log.size
    notices = log.notices(Erasure) + log.notices(Summary)
    done = (entry.record for entry in notices if entry.index < queued_from)
    for targets in sorted(pair for each in done if isinstance(each, Removal) for pair in each.targets):
        for start, end in frame_spans(*stream_span(stored, *targets)):
            if left := ledger.backend.read_bodies(start, end - start).lstrip(b"\0"):
                index = next(index for index in range(*targets) if sum(stored.body_span(index)) > end - len(left))
                raise VerificationError(
                    f"the body of {log.entry(index)} was {log.removed_state(index)}, but the ledger's files still "
                    "hold it, perhaps from a backup; `ledger scrub` destroys it"
                )
    return all(entry.index < queued_from for entry in notices)
