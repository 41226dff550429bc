"""Quarantining contributions, and declaring the exemptions from full attribution."""

from ledger.engine.engine import Engine
from ledger.errors import ConflictError, InputError, NotFoundError
from ledger.lineage.reading import RunRef, find_record, run_name
from ledger.records.body import pack_body
from ledger.records.handle import Handle, Ref, Refs
from ledger.records.kinds.review import (
    REASONING,
    Informational,
    Lift,
    Quarantine,
    Rederivation,
    Review,
    decision_from,
    lift_of,
)
from ledger.records.names import NO_RUN
from ledger.records.view import Entry, LogView


def _place(entry: Entry) -> tuple[str, str]:
    return entry.record.run, entry.record.name


def _draft(notice: Review, refs: Refs, reason: str, by: str | None) -> Handle:
    if not isinstance(reason, str) or not reason.strip():
        raise InputError(f"a {notice.kind} record needs a reason, as text")
    return Handle.of_notice(notice, refs, pack_body(reason, None if by is None else {"by": by}))


def _quarantine_of(
    view: LogView, record: Ref | None, run: RunRef | None, agent: str | None
) -> tuple[Quarantine, Entry]:
    """Return the draft, and the first record that it marks."""
    from ledger.lineage.attribution.reach import targeted

    first = targeted(view, record, run, agent)[0]
    return Quarantine(first.record.run if agent is None or run is not None else "", agent or "", v=1), first


def _note(engine: Engine, draft: Handle) -> Handle:
    engine.commit([draft])
    return draft


def place(
    engine: Engine, record: Ref | None, run: RunRef | None, agent: str | None, reason: str, by: str | None
) -> Handle:
    notice, first = _quarantine_of(engine.view(), record, run, agent)
    return _note(engine, _draft(notice, [] if agent else [("faulty", _place(first))], reason, by))


def lift(
    engine: Engine, record: Ref | None, run: RunRef | None, agent: str | None, reason: str, by: str | None
) -> list[Handle]:
    view = engine.view()
    named = None if record is None else find_record(view, record, run)
    if named is not None and agent is None and type(named.record) is Quarantine:
        placed = [named]
    else:
        like, first = _quarantine_of(view, record, run, agent)
        wanted = (like.of_run, like.of_agent, [] if agent else [first.hash])
        placed = [
            entry
            for entry in view.notices(Quarantine, like.about)
            if isinstance(mark := entry.record, Quarantine)
            and (mark.of_run, mark.of_agent, [link.id for link in mark.links]) == wanted
        ]
    drafts = [
        _draft(Lift.of(entry), [("lifts", (NO_RUN, entry.record.name))], reason, by)
        for entry in placed
        if lift_of(view, entry) is None
    ]
    if not drafts:
        raise NotFoundError("no quarantine of exactly this is in force; one is lifted as it was placed, and whole")
    engine.commit(drafts)
    return drafts


def declare_informational(engine: Engine, run: RunRef, reason: str, by: str | None) -> Handle:
    view, name = engine.view(), run_name(run)
    view.require_run(name)
    if decision := decision_from(view, name):
        raise ConflictError(f"run {name!r} is not informational: {decision} derives from it")
    return _note(engine, _draft(Informational(name, v=1), (), reason, by))


def declare_rederived(engine: Engine, original: Ref, again: Ref, reason: str, by: str | None) -> Handle:
    from ledger.lineage.attribution.exemptions import difference

    view = engine.view()
    first, second = find_record(view, original, None), find_record(view, again, None)
    for entry in (first, second):
        if entry.record.kind not in REASONING:
            raise InputError(f"{entry} is no conclusion; name one of: {', '.join(sorted(REASONING))}")
    if flaw := difference(view, first, second):
        raise InputError(f"this is no re-derivation: {flaw}")
    refs = [("original", _place(first)), ("rederived", _place(second))]
    return _note(engine, _draft(Rederivation(first.record.run, v=1), refs, reason, by))
