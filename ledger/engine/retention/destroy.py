"""Destroys what the log says is gone, and finishes what a killed erasure or compression left undone.

One key holds a place in the log, and the removals from there on are the queue of destruction. The transaction that logs
a removal opens the queue if it is closed. `begin`, `finish` and `purge` need the maintenance lock.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress

from ledger.engine.engine import Engine
from ledger.errors import LedgerError, StorageError, VerificationError
from ledger.lineage.preservation.attestation import Attestation
from ledger.lineage.preservation.survey import Survey
from ledger.recording.builder import Builder
from ledger.recording.handle import Handle
from ledger.records.graph import upstream
from ledger.records.kinds.compression import Verification
from ledger.records.kinds.removal import Removal
from ledger.records.kinds.retention import Erasure, Summary
from ledger.records.view import Entry, LogView
from ledger.store.address import local_folder
from ledger.store.backend import UNFINISHED_KEY, UNPURGED_KEY, Busy, Transaction
from ledger.store.bodies import destroy
from ledger.store.segment import ByteRange, frame_spans
from ledger.store.view import StoredView

_SIGNED_TOGETHER = 256


def begin(engine: Engine, *, close_pack: bool = False, again: bool = False) -> StoredView:
    """Open the queue, and return the log as of that moment. With `again`, all earlier removals join it too."""

    def note(txn: Transaction, view: StoredView) -> StoredView:
        txn.put_many({UNFINISHED_KEY: bytes(8) if again else txn.get(UNFINISHED_KEY) or view.size.to_bytes(8)})
        if close_pack:
            txn.close_pack()
        txn.commit()
        return view

    return engine.writer.update(note)


def finish(engine: Engine) -> None:
    """Work off the queue, if it is open, and close it. Damage stops only the part of the work that it is in."""
    view = engine.view()
    begun = engine.backend.get(UNFINISHED_KEY)
    if not begun:
        return
    erasures, summaries = (view.notices_since(kind, int.from_bytes(begun)) for kind in (Erasure, Summary))
    try:
        _verify_summaries(engine, view, summaries)
    except LedgerError:  # also if the signer is down
        _destroy(engine, view, erasures)
        raise
    _destroy(engine, view, erasures + summaries)

    def close(txn: Transaction, now: StoredView) -> None:
        has_more = any(now.notices_since(kind, view.size) for kind in (Erasure, Summary))
        txn.put_many({UNFINISHED_KEY: view.size.to_bytes(8) if has_more else b""})
        if erasures and not local_folder(engine.backend.address):
            txn.put_many({UNPURGED_KEY: min(begun, txn.get(UNPURGED_KEY) or begun)})
        txn.commit()

    engine.writer.update(close)


def purge(engine: Engine) -> str | None:
    """Clear a server's copies of what was destroyed. If some stay, return why, and what to do."""

    def note(txn: Transaction, _: StoredView) -> None:
        txn.put_many({UNPURGED_KEY: b""})
        txn.commit()

    unfinished = engine.backend.blobs.purge()
    if not unfinished and engine.backend.get(UNPURGED_KEY):
        engine.writer.update(note)
    return unfinished


def finish_if_idle(engine: Engine) -> None:
    """Finish what was left undone, unless another process is at it. A failure is logged, so that recording goes on."""
    try:
        with suppress(Busy):
            engine.maintain(lambda: finish(engine), wait=False)
    except LedgerError as error:
        logging.getLogger("ledger").warning("An erasure or a compression is still unfinished: %s", error)


def scrub(engine: Engine) -> None:
    """Destroy again all that was ever erased or pruned."""

    def destroy_all() -> None:
        begin(engine, again=True)
        finish(engine)
        if unfinished := purge(engine):
            raise StorageError(f"the text is not all destroyed: {unfinished}")

    engine.require_writable()
    engine.maintain(destroy_all)


def _destroy(engine: Engine, view: StoredView, notices: Sequence[Entry]) -> None:
    blobs = engine.backend.blobs
    blobs.sweep()  # first, which frees room on a full disk
    if notices:
        engine.writer.update(lambda txn, _: txn.tidy())  # now the containers hold the only copies
        try:
            destroy(blobs, [span for notice in notices for span in _spans(view, notice)])
        finally:
            blobs.sweep()


def _spans(view: StoredView, notice: Entry) -> list[ByteRange]:
    assert isinstance(notice.record, Removal)
    spans = [stream_span(view, start, stop) for start, stop in notice.record.targets]
    return [(start, end) for start, end in spans if start < end]


def stream_span(view: StoredView, start: int, stop: int) -> ByteRange:
    """Return where the bodies of the records from `start` to `stop` lie."""
    return view.body_span(start)[0], view.snapshot.body_end(stop - 1)


def check_destroyed(engine: Engine, log: LogView, start: int = 0) -> bool:
    """Check that what the log says is gone has left the ledger's files, where an audit never looks.

    Returns False if removals are still in the queue. Any other body that is left raises VerificationError.
    Finished removals that were logged before `start` are passed over.
    """
    stored = engine.view()
    begun = engine.backend.get(UNFINISHED_KEY)
    queued_from = int.from_bytes(begun) if begun else log.size
    if start:
        notices = [each for each in log.entries(min(start, queued_from)) if isinstance(each.record, Removal)]
    else:
        notices = log.notices(Erasure) + log.notices(Summary)
    done = (entry.record for entry in notices if entry.index < queued_from)
    for targets in sorted(pair for each in done if isinstance(each, Removal) for pair in each.targets):
        for begin, end in frame_spans(*stream_span(stored, *targets)):
            if left := engine.backend.read_bodies(begin, end - begin).lstrip(b"\0"):
                index = next(index for index in range(*targets) if stored.snapshot.body_end(index) > end - len(left))
                raise VerificationError(
                    f"the body of {log.entry(index)} was {log.removed_state(index)}, but the ledger's files still "
                    "hold it, perhaps from a backup; `ledger scrub` destroys it"
                )
    return all(entry.index < queued_from for entry in notices)


def read_back(view: StoredView, entries: Iterable[Entry]) -> list[Entry]:
    """Check each body against its commitment, and recompute each binding. Raises VerificationError.

    Returns the records whose bodies match and yet cannot be read, which stops no compression.
    """
    survey = Survey(view).take(entries)
    if survey.damage:
        raise VerificationError(f"the compression was not signed, and its originals are kept: {survey.damage[0]}")
    return survey.malformed


def _verify_summaries(engine: Engine, view: StoredView, summaries: Sequence[Entry]) -> None:
    unsigned = [entry for entry in summaries if not view.notices(Verification, entry.record.name)]
    for at in range(0, len(unsigned), _SIGNED_TOGETHER):
        group = unsigned[at : at + _SIGNED_TOGETHER]
        for run in {entry.record.of_run for entry in group if isinstance(entry.record, Summary)}:
            read_back(view, [*upstream(view, view.run_entries(run)), *view.notices(Summary, run)])
        sign_verified(engine, group)


def sign_verified(engine: Engine, receipts: Sequence[Entry]) -> None:
    """Log the operator's word, under the log's own key, that these compressions were read back."""
    writer = engine.writer

    def work(builder: Builder) -> Sequence[Entry]:
        signer = writer.keyring.in_office(builder.view)[1]
        builder.add_all(Handle(*Attestation.of(engine.origin, receipt, signer).draft()) for receipt in receipts)
        return ()

    writer.commit(work, receipts=False)
