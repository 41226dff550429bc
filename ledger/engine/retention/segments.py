"""Lossless compression, one segment at a time: write it, log its receipt, read it back, sign, drop the originals.

Killed before the receipt, it leaves a segment that the next run writes over. Killed after it, the packs are still
what is read, and the next run goes on from there.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from ledger.engine.engine import Engine
from ledger.engine.retention.age import Age
from ledger.engine.retention.destroy import read_back, sign_verified, stream_span
from ledger.errors import VerificationError
from ledger.limits import MAX_RECEIPT_RECORDS, MiB
from ledger.recording.handle import Handle
from ledger.records.kinds.base import UNSET_HASH
from ledger.records.kinds.compression import Compression, Verification, compression, count_compressions
from ledger.store.backend import Container
from ledger.store.bodies import Stream, size_of
from ledger.store.scan import ScanView, through_segments
from ledger.store.segment import FRAME_BYTES, Frame, encode_segment, frame_spans
from ledger.store.view import StoredView
from ledger.verify.audit.workers import usable_cores

SEGMENT_BYTES = 64 * MiB  # unless one body is larger
_THREADS = 4  # at most; each holds a frame and zstd's tables


class SegmentPlan(NamedTuple):
    """The records whose bodies go into one segment."""

    number: int
    start: int
    stop: int


def plan_segments(view: StoredView, before: int | None) -> list[SegmentPlan]:
    """Divide the records that have no receipt, as far as they are older than `before`."""
    number = count_compressions(view)
    start = compression(view, number - 1)[1].stop if number else 0
    end = view.size
    if before is not None:
        young = view.entries(Age(view, before, start).boundary)
        end = next((entry.index for entry in young if entry.record.body), end)
    segments: list[SegmentPlan] = []
    while start < end and (span := stream_span(view, start, end))[0] < span[1]:
        candidates = range(start + 1, min(end, start + MAX_RECEIPT_RECORDS) + 1)
        fitting = bisect_right(candidates, span[0] + SEGMENT_BYTES, key=lambda stop: view.snapshot.body_end(stop - 1))
        segments.append(SegmentPlan(number + len(segments), start, start + max(1, fitting)))
        start = segments[-1].stop
    return segments


class Compressor:
    """Use it under the maintenance lock, with the pack closed after the last record of `view`."""

    def __init__(self, engine: Engine, view: StoredView, level: int) -> None:
        self._engine = engine
        self._view = view
        self._level = level
        self.found_malformed = False
        self._blobs = engine.backend.blobs
        self._originals = Stream(self._blobs, ["pack"])

    def resume(self) -> None:
        """Finish the compressions that have a receipt and still have their originals, or no signature."""
        view = self._view
        packs = [each.start for each in self._blobs.containers() if each.form == "pack"]
        unfinished = []
        for number in reversed(range(count_compressions(view))):
            entry, receipt = compression(view, number)
            has_originals = packs and packs[0] < stream_span(view, receipt.start, receipt.stop)[1]
            if not has_originals and view.notices(Verification, receipt.name):
                break
            unfinished.append((entry, receipt))
        for entry, receipt in reversed(unfinished):
            try:
                self._read_back(receipt)
            except VerificationError:
                self._write(receipt.start, receipt.stop, receipt.level)
                self._read_back(receipt)
            if not view.notices(Verification, receipt.name):
                sign_verified(self._engine, [entry])
        if unfinished:
            self._drop_originals(unfinished[0][1].stop, split=True)

    def run(self, segments: list[SegmentPlan], progress: Callable[[int, int], None] | None) -> None:
        for done, segment in enumerate(segments, 1):
            sizes = self._write(segment.start, segment.stop, self._level)
            name = Compression.name_of(segment.number)
            receipt = Compression(
                *segment, "zstd", self._level, FRAME_BYTES, *sizes, UNSET_HASH, 0, UNSET_HASH, v=1, name=name
            )
            handle = Handle(receipt)
            self._engine.commit([handle])
            assert handle.entry is not None
            self._read_back(receipt)
            sign_verified(self._engine, [handle.entry])
            self._drop_originals(segment.stop, split=segment is segments[-1])
            if progress:
                progress(done, len(segments))

    def _write(self, start: int, stop: int, level: int) -> tuple[int, int]:
        """Write the segment of these records, and return its sizes, plain and packed."""
        begin, end = stream_span(self._view, start, stop)
        if begin == end:
            return 0, 0
        segment = Container(begin, "segment")
        self._blobs.put(segment, encode_segment(begin, end, level, self._frames(begin, end, level)))
        return end - begin, size_of(self._blobs, segment)

    def _frames(self, begin: int, end: int, level: int) -> Iterator[Frame]:
        threads = min(_THREADS, usable_cores())
        waiting: deque[Future[Frame]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for start, stop in frame_spans(begin, end):
                waiting.append(pool.submit(Frame.pack, self._originals.read(start, stop - start), level))
                if len(waiting) > threads:
                    yield waiting.popleft().result()
            yield from (each.result() for each in waiting)

    def _read_back(self, receipt: Compression) -> None:
        view = ScanView(self._view.origin, through_segments(self._engine.backend, self._view.snapshot))
        self.found_malformed |= bool(read_back(view, view.entries(receipt.start, receipt.stop)))

    def _drop_originals(self, stop: int, split: bool) -> None:
        """Drop the packs that hold only bodies of records before `stop`. With `split`, also that part of the next."""
        blobs, end = self._blobs, self._view.snapshot.body_end(stop - 1)
        for pack in blobs.containers():
            if pack.form == "pack" and pack.start < end:
                pack_end = pack.start + size_of(blobs, pack)
                if pack_end > end and split:
                    rest = (self._originals.read(start, stop - start) for start, stop in frame_spans(end, pack_end))
                    blobs.put(Container(end, "pack"), rest)
                if pack_end <= end or split:
                    blobs.drop(pack)
