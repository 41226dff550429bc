"""One call of `compress`: the plan, the summaries if any were asked for, the segments, and the verdict."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from datetime import timedelta
from typing import Any

from msgspec import Struct, to_builtins

from ledger.engine.engine import Engine
from ledger.engine.retention import destroy
from ledger.engine.retention.arguments import references
from ledger.engine.retention.prune import Planner, Pruning, Summariser, log_summaries, sealed_before, write_summaries
from ledger.engine.retention.segments import Compressor, SegmentPlan, plan_segments
from ledger.errors import InputError
from ledger.lineage.preservation.attestation import Attestation
from ledger.lineage.preservation.guard import judge, judge_part
from ledger.lineage.preservation.manifest import LineageManifest
from ledger.lineage.reading import run_name
from ledger.lineage.selection import microseconds
from ledger.recording.handle import Handle
from ledger.records.graph import downstream
from ledger.records.kinds.compression import compression, count_compressions
from ledger.records.kinds.removal import Removal
from ledger.records.kinds.retention import Erasure, Summary
from ledger.records.refs import Ref
from ledger.records.view import Entry
from ledger.store.scan import ScanView
from ledger.store.view import StoredView
from ledger.util.durations import time_ago

_LEVELS = range(1, 23)


class CompressionRequest(Struct, frozen=True):
    before: int | None  # microseconds since 1970
    level: int
    summary: Summariser
    run: str | None
    planner: Planner

    @classmethod
    def of(
        cls,
        older_than: timedelta | str | None,
        level: int,
        summary: Summariser,
        run: object,
        drop: Ref | Iterable[Ref] | None,
        skip_held: bool,
    ) -> CompressionRequest:
        """Check the arguments of `Ledger.compress`."""
        before = None if older_than is None else microseconds(time_ago(older_than))
        return cls(before, level, summary, None if run is None else run_name(run), Planner(references(drop), skip_held))

    def __post_init__(self) -> None:
        if type(self.level) is not int or self.level not in _LEVELS:
            raise InputError(f"the level must be from {_LEVELS[0]} to {_LEVELS[-1]}, not {self.level!r:.80}")
        if self.summary is None and (self.run is not None or self.planner.drop is not None):
            raise InputError("lossless compression covers all runs; to prune one, give the summary that replaces it")
        if self.summary is not None and self.run is None and (self.before is None or self.planner.drop is not None):
            raise InputError("say which run to summarise, or, with no records named, how old the runs must be")

    def plans(self, view: StoredView) -> list[Pruning]:
        if self.summary is None:
            return []
        runs = [] if self.run is None else [self.run]
        if self.before is not None:
            old = sealed_before(view, self.before)
            runs = old if self.run is None else [run for run in runs if run in old or not view.seal(run)]
        return [self.planner.plan(view, run) for run in runs]


class Compressed(Struct, frozen=True):
    """What was done, or with `dry_run` what would be. `lineage` judges that part of the ledger as it is now."""

    dry_run: bool
    records: int
    segments: int
    plain_bytes: int
    packed_bytes: int | None  # unknown in a dry run
    prunings: list[Pruning]
    lineage: LineageManifest

    def as_json(self) -> dict[str, Any]:
        own = {name: to_builtins(getattr(self, name)) for name in self.__struct_fields__ if name != "lineage"}
        return {**self.lineage.as_json(), **own}


def compress(
    engine: Engine, request: CompressionRequest, dry_run: bool, progress: Callable[[int, int], None] | None
) -> Compressed:
    if dry_run:
        view = engine.view()
        return _report(engine, plan_segments(view, request.before), request.plans(view), dry_run, False)
    engine.require_writable()
    planned_on = engine.view()
    plans = request.plans(planned_on)
    summaries = write_summaries(planned_on, plans, request.summary)  # before the lock, since a summariser may be slow

    def prune_and_pack() -> tuple[list[SegmentPlan], bool]:
        if summaries:
            try:
                done = log_summaries(engine, planned_on, request.planner, summaries)
            finally:
                destroy.finish(engine)
            plans[:] = [done.get(plan.run, plan) for plan in plans]
        destroy.finish(engine)  # so that no text which is gone gets into a segment
        closed = destroy.begin(engine, close_pack=True)
        segments = plan_segments(closed, request.before)
        compressor = Compressor(engine, closed, request.level)
        compressor.resume()
        compressor.run(segments, progress)
        destroy.finish(engine)
        return segments, not compressor.found_malformed

    segments, is_sound = engine.maintain(prune_and_pack)
    return _report(engine, segments, plans, dry_run, is_sound)


def add_attestations(engine: Engine, attestations: Iterable[Attestation]) -> list[Handle]:
    handles = [Handle(*attestation.draft()) for attestation in attestations]
    engine.commit(handles)
    return handles


def _report(
    engine: Engine, segments: list[SegmentPlan], plans: list[Pruning], dry_run: bool, is_sound: bool
) -> Compressed:
    """`is_sound` says that all bodies in `segments` were just read back, so that the verdict need not read them."""
    view = ScanView(engine.origin, engine.view().snapshot)
    covered = range(segments[0].start, segments[-1].stop) if segments else range(0)
    start, end = destroy.stream_span(view, covered.start, covered.stop) if covered else (0, 0)
    packed = None if dry_run else sum(compression(view, each.number)[1].packed_bytes for each in segments)
    lineage = _judge(view, covered or _last_compressed(view), covered if is_sound else ())
    return Compressed(dry_run, len(covered), len(segments), end - start, packed, plans, lineage)


def _last_compressed(view: StoredView) -> range:
    if not (count := count_compressions(view)):
        return range(0)
    _, receipt = compression(view, count - 1)
    return range(receipt.start, receipt.stop)


def _judge(view: StoredView, part: range, recomputed: Container[int]) -> LineageManifest:
    """Judge `part`, with what was erased or summarised since it began. Older segments are not read."""
    if part.start == 0:
        return judge(view, None, recomputed=recomputed)
    touched: list[Entry] = []
    for kind in (Erasure, Summary):
        for notice in (entry.record for entry in view.notices_since(kind, part.start)):
            assert isinstance(notice, Removal)
            touched += view.run_entries(notice.of_run) if isinstance(notice, Summary) else notice.removed(view)
    return judge_part(view, part, downstream(view, touched), recomputed=recomputed)
