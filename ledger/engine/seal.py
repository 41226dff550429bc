"""The operator's sealing of runs that their programs left open.

A run is read and sealed under the write lock, so a record that arrives meanwhile is either seen or refused.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from datetime import timedelta
from functools import partial

from msgspec import Struct

from ledger.engine.engine import Engine
from ledger.engine.retention.age import Age
from ledger.engine.retention.pauses import pause_between_commits
from ledger.errors import InputError
from ledger.lineage.reading import RunRef, run_name
from ledger.lineage.selection import microseconds
from ledger.lineage.text.texts import facts_of
from ledger.mapping.mapper import Mapper
from ledger.mapping.raw_spans import awaited_runs, unmapped_spans
from ledger.mapping.state import END, RunState
from ledger.recording.adapters import adapters_of
from ledger.recording.builder import Builder
from ledger.recording.handle import Handle
from ledger.records.kinds.reasoning import Decision
from ledger.records.view import Entry, LogView
from ledger.util.durations import time_ago

_TOGETHER = 2_048  # records that are read for one commit, so that writers get their turns
_NO_RESULT = "A model asked for a tool, and neither its result nor anything later was recorded."
_UNREADABLE = "The metadata of this run is not as an adapter writes it, so unfinished calls could not be looked for."
_UNMAPPED = "Spans still waited as raw evidence. What they hold is not in this run's graph."


class Sealed(Struct):
    """What a sealing did, or with `dry_run` what it would do."""

    dry_run: bool
    runs: list[str] = []
    gaps: dict[str, int] = {}  # by run, those that were recorded for calls that never finished
    outcomes: dict[str, str] = {}  # by run, the name of the decision that was marked

    def count(self, run: str, drafts: list[Handle]) -> None:
        self.runs.append(run)
        for draft in drafts:
            if draft.kind == "gap":
                self.gaps[run] = self.gaps.get(run, 0) + 1
            elif draft.kind == "outcome":
                self.outcomes[run] = str(draft.refs[0][1])


def seal(
    engine: Engine, run: RunRef | Iterable[RunRef] | None, idle: timedelta | str | None, outcome: bool, dry_run: bool
) -> Sealed:
    """Carry out `Ledger.seal`."""
    if (run is None) == (idle is None):
        raise InputError("say what to seal: either runs by name, or all that have been idle for some time")
    writer, done = None if dry_run else engine.require_writable(), Sealed(dry_run)
    if idle is None:
        given = run if isinstance(run, Iterable) and not isinstance(run, str) else [run]
        runs, note = list(dict.fromkeys(map(run_name, given))), "Sealed by the operator."
        for name in runs:
            for adapter in () if dry_run else adapters_of(engine):
                adapter.before_seal(name)
            engine.view().require_run(name)
        waiting, awaited = deque[tuple[str, int | None]]((name, None) for name in runs), set[str]()
    else:
        before, note = microseconds(time_ago(idle)), f"Sealed by the operator, after it had been idle for {idle}."
        waiting = deque(_idle_runs(engine.view(), before))
        awaited = awaited_runs(engine.view()) if waiting else set()

    def plan(view: LogView) -> dict[str, list[Handle]]:
        """Return the drafts for the first runs that wait. One that is no longer idle or open has none."""
        plans: dict[str, list[Handle]] = {}
        read = 0
        for name, idle_size in waiting:
            entries = list(view.run_entries(name))
            is_due = entries[-1].record.kind != "seal" and idle_size in (None, len(entries))
            plans[name] = _closing(view, entries, note, outcome, name in awaited) if is_due else []
            if (read := read + len(entries)) >= _TOGETHER:
                break
        return plans

    def commit(plans: dict[str, list[Handle]], builder: Builder) -> list[Entry]:
        plans.clear()
        plans.update(plan(builder.view))
        builder.add_all(draft for drafts in plans.values() for draft in drafts)
        return []

    while waiting:
        if writer is None:
            plans = plan(engine.view())
        else:
            writer.commit(partial(commit, plans := {}), receipts=False)
            pause_between_commits()
        for name, drafts in plans.items():
            waiting.popleft()
            if drafts:
                done.count(name, drafts)
    return done


def _idle_runs(view: LogView, before: int) -> Iterator[tuple[str, int]]:
    """Yield each open run that has gained nothing since `before`, with its number of records."""
    age = None
    for run in view.unsealed(view.listed_runs()):
        view.require_run(run)
        entries = list(view.run_entries(run))
        age = age or Age(view, before, entries[0].index)  # a writer's clock may be slow, and its run busy
        if all(age.is_old(entry) if entry.record.body else age.may_be_old(entry) for entry in entries):
            yield run, len(entries)


def _closing(view: LogView, entries: list[Entry], note: str, mark_outcome: bool, is_awaited: bool) -> list[Handle]:
    """Return the gaps for what an adapter began and never finished, or else any mark of the outcome, and the seal."""
    drafts: list[Handle] = []

    def emit(handle: Handle) -> None:
        handle.draft.agent = None  # this is the operator's word, and an agent may have a key of its own
        drafts.append(handle)

    mapper = Mapper(entries[0].record.run, emit, imported=True)
    facts = {entry.record.name: _mapped_as(view, entry) for entry in entries}
    if any(facts.values()):  # a program that records by itself says what is missing by itself
        try:
            mapper.catch_up(view)
            mapper.give_up()
        except (AttributeError, KeyError, TypeError, InputError):  # one odd run must not keep all others open
            mapper.gap(None, _UNREADABLE)
        if not drafts and not any(name.startswith(END) for name in mapper.state.names):
            _give_up_last_calls(mapper)
    if is_awaited or ("waiting" in facts.values() and unmapped_spans(view, mapper.run)):
        mapper.gap(None, _UNMAPPED)
    state = mapper.state
    if mark_outcome and not drafts and state.outcome and not state.marked and _has_ended_well(state, facts, entries):
        mapper.mark_outcome(state.outcome)
    mapper.seal(note)
    return drafts


def _mapped_as(view: LogView, entry: Entry) -> object:
    body = view.body(entry)
    return facts_of(body.details).get("mapped") if body else None


def _give_up_last_calls(mapper: Mapper) -> None:
    """Spans and earlier versions do not say where an invocation ends, so only a call at the very end is in doubt."""
    for lane in list(mapper.state.lanes.values()):
        for call in [call for call in lane.waiting if call.decision == lane.decision]:
            about = {"tool": call.tool, "call_id": call.id, "asked_by": call.decision.name}
            mapper.gap(None, _NO_RESULT, metadata=about)


def _has_ended_well(state: RunState, facts: dict[str, object], entries: list[Entry]) -> bool:
    """Tell whether the run ends in an answer that leaves no question or tool call open, or in an answered trace."""
    last = next(name for name in reversed(facts) if facts[name])
    is_waiting = state.questions or any(lane.waiting for lane in state.lanes.values())
    times = [entry.record.time for entry in entries if type(entry.record) is Decision]
    is_in_order = times[-1:] == sorted(times)[-1:]  # spans may be recorded in another order than they ended
    is_answered = not is_waiting and facts[last] in ("model_call", "result")
    return is_in_order and (is_answered or state.ends_in_answered_trace())
