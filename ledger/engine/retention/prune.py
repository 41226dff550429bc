"""Summarising compression: which bodies of sealed runs may go, and the receipts that put a summary in their place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec import Struct

from ledger.engine.engine import Engine
from ledger.engine.retention.age import Age
from ledger.engine.retention.destroy import read_back
from ledger.errors import ConflictError, InputError
from ledger.lineage.preservation.guard import judge_part, names_of
from ledger.lineage.preservation.manifest import LineageLostError
from ledger.lineage.recorded import Recorded
from ledger.recording.builder import Builder
from ledger.recording.handle import Handle
from ledger.records.body import pack_body
from ledger.records.graph import downstream, upstream
from ledger.records.kinds.base import UNSET_HASH
from ledger.records.kinds.removal import target_lists
from ledger.records.kinds.retention import Summary, is_prunable, on_hold
from ledger.records.names import SEAL
from ledger.records.outcomes import needs_evidence
from ledger.records.refs import Ref, resolve
from ledger.records.view import Entry, LogView
from ledger.store.view import StoredView

_RUNS_IN_A_COMMIT = 32  # so that writers get their turns

# Text or JSON data, or a function of a run's name and the records that will be pruned, which returns it.
Summariser = Callable[[str, list[Recorded]], Any] | Any


class Pruning(Struct, frozen=True):
    """What becomes of one run's bodies, by their records' names."""

    run: str
    pruned: list[str]
    needed: list[str]  # by a disputable decision
    held: list[str]


class Planner(Struct, frozen=True):
    drop: Sequence[Ref] | None  # None is all that may go
    skip_held: bool

    def plan(self, view: LogView, run: str) -> Pruning:
        """Raises LineageLostError or ConflictError if the plan cannot be carried out."""
        if view.seal(run) is None:
            view.require_run(run)
            raise ConflictError(f"run {run!r} is not sealed, and only a sealed run can be summarised")
        asked = view.run_entries(run) if self.drop is None else self._named(view, run, self.drop)
        candidates = [entry for entry in asked if is_prunable(view, entry)]
        reach = downstream(view, candidates)
        decisions = [entry for entry in reach if needs_evidence(view, entry)]
        if decisions and self.drop is not None:
            manifest = judge_part(view, range(0), reach, doomed={entry.index for entry in candidates})
            raise LineageLostError(f"LINEAGE_LOST: the plan drops text needed by {names_of(decisions)}", manifest)
        needed = {entry.index for entry in upstream(view, decisions)}
        held = on_hold(view, [entry for entry in candidates if entry.index not in needed])
        if held and not self.skip_held:
            raise ConflictError(
                f"bodies of run {run!r} ({len(held):,}) are under the legal hold on run {min(held.values())!r}; "
                "release it, or skip what is held (--skip-held)"
            )
        pruning = Pruning(run, [], [], [])
        for entry in candidates:
            fate = pruning.needed if entry.index in needed else pruning.held if entry.index in held else pruning.pruned
            fate.append(entry.record.name)
        return pruning

    @staticmethod
    def _named(view: LogView, run: str, drop: Sequence[Ref]) -> list[Entry]:
        entries = {entry.index: entry for entry in (resolve(view, record, run) for record in drop)}
        for entry in entries.values():
            if entry.record.run != run or not (is_prunable(view, entry) or view.removal(entry.index)):
                raise InputError(f"{entry} cannot be pruned: it is no agent's text in run {run!r}")
        return list(entries.values())


def sealed_before(view: LogView, before: int) -> list[str]:
    return [entry.record.run for entry in filter(Age(view, before).is_old, view.by_kind("seal"))]


def write_summaries(view: StoredView, plans: Sequence[Pruning], summary: Summariser) -> dict[str, bytes]:
    """Return each run's summary as a stored body. What stays is read first: nothing is pruned around damage."""
    bodies = {}
    for plan in plans:
        if plan.pruned:
            read_back(view, upstream(view, view.run_entries(plan.run)))
            records = [Recorded(view, view.lookup(plan.run, name)) for name in plan.pruned]
            content = summary(plan.run, records) if callable(summary) else summary
            if content is None or (isinstance(content, str) and not content.strip()):
                raise InputError(f"the summary of run {plan.run!r} is empty")
            bodies[plan.run] = pack_body(content)
    return bodies


def log_summaries(engine: Engine, view: StoredView, planner: Planner, bodies: dict[str, bytes]) -> dict[str, Pruning]:
    """Plan again under the write lock, where no new decision or hold can come between, and log the receipts."""
    done: dict[str, Pruning] = {}
    runs = list(bodies)
    for at in range(0, len(runs), _RUNS_IN_A_COMMIT):

        def work(builder: Builder, group: list[str] = runs[at : at + _RUNS_IN_A_COMMIT]) -> Sequence[Entry]:
            for run in group:
                done[run] = planner.plan(builder.view, run)
                builder.add_all(_drafts(view, done[run], bodies[run]))
            return ()

        engine.writer.commit(work, receipts=False)
    return done


def _drafts(view: StoredView, plan: Pruning, stored: bytes) -> Iterator[Handle]:
    for targets in target_lists(view.lookup(plan.run, name).index for name in plan.pruned):
        receipt = Summary(targets, plan.run, "summary", 0, len(stored), UNSET_HASH, 0, UNSET_HASH, v=1)
        receipt.plain_bytes = sum(view.body_span(index)[1] for index in receipt.indexes())
        yield Handle.of_notice(receipt, [("summarises", (plan.run, SEAL))], stored)
