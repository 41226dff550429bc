"""Quarantining contributions, and declaring the exemptions from full attribution."""

from typing import NamedTuple

from ledger.engine.engine import Engine
from ledger.errors import ConflictError, InputError, NotFoundError
from ledger.lineage.reading import RunRef, find_record, run_name
from ledger.lineage.text.copies import Document, mention_warnings
from ledger.recording.handle import Handle
from ledger.records.body import pack_body
from ledger.records.kinds.review import (
    DOCUMENTS,
    REASONING,
    Informational,
    Lift,
    Quarantine,
    Rederivation,
    Review,
    decision_from,
)
from ledger.records.names import NO_RUN
from ledger.records.refs import Ref, Refs
from ledger.records.view import Entry, LogView
from ledger.store.scan import ScanView
from ledger.store.view import StoredView


def _place(entry: Entry) -> tuple[str, str]:
    return entry.record.run, entry.record.name


def _draft(notice: Review, refs: Refs, reason: str, by: str | None, **more: str | None) -> Handle:
    if not isinstance(reason, str) or not reason.strip():
        raise InputError(f"a {notice.kind} record needs a reason, as text")
    details = {field: value for field, value in {"by": by, **more}.items() if value is not None}
    return Handle.of_notice(notice, refs, pack_body(reason, details))


def _document_drafts(view: StoredView, document: Document, reason: str, by: str | None) -> list[Handle]:
    """Draft the notice that names the document, by which a reader finds later copies, and a mark on each copy so far.

    The marks need no text, so they hold where bodies are withheld or erased, and for the first release's verifier.
    """
    found, absent, mentioning = document.everywhere(ScanView(view.origin, view.snapshot))
    if not found:
        unread = f" Texts that are pruned or erased: {len(absent):,}." if absent else ""
        unread += "".join(f" {each}" for each in mention_warnings(mentioning))
        raise NotFoundError(f"no record has {document}. A source is matched whole; grep finds a part of one.{unread}")
    notice = Quarantine("", DOCUMENTS, v=1)
    drafts = [_draft(notice, (), reason, by, **document._asdict())]
    for entry in found:
        run = entry.record.run
        mark = Quarantine(run, v=1, name=f"{Quarantine.prefix(run)}{notice.placing}/{entry.index}")
        drafts.append(_draft(mark, [("faulty", _place(entry))], reason, by))
    return drafts


class Target(NamedTuple):
    """What a quarantine is placed on, as the caller names it."""

    record: Ref | None
    run: RunRef | None
    agent: str | None
    source: str | None
    grep: str | None

    @property
    def document(self) -> Document | None:
        document = Document.of(self.source, self.grep, self.record, self.agent)
        if document and self.run is not None:
            raise InputError("a document is quarantined in all runs; for one copy, name its record")
        return document


def _quarantine_of(view: LogView, target: Target) -> tuple[Quarantine, Entry]:
    """Return the draft, and the first record that it marks."""
    from ledger.lineage.attribution.blame_impact import targeted

    record, run, agent, *_ = target
    first = next(targeted(view, record, run, agent))
    return Quarantine(first.record.run if agent is None or run is not None else "", agent or "", v=1), first


def _note(engine: Engine, draft: Handle) -> Handle:
    engine.commit([draft])
    return draft


def place(engine: Engine, target: Target, reason: str, by: str | None) -> Handle:
    if document := target.document:
        engine.commit(drafts := _document_drafts(engine.view(), document, reason, by))
        return drafts[0]
    notice, first = _quarantine_of(view := engine.view(), target)
    if not target.agent and (body := view.body(first)) and body.details.get("metadata") == {"mapped": "waiting"}:
        raise InputError(
            f"{first.record.name!r} is the raw copy of a span, and nothing rests on it. Quarantine the record that has "
            "the span's id for a name, or every copy of the text with grep"
        )
    return _note(engine, _draft(notice, [] if target.agent else [("faulty", _place(first))], reason, by))


def lift(engine: Engine, target: Target, reason: str, by: str | None) -> list[Handle]:
    from ledger.lineage.attribution.faults import placings

    view, document = engine.view(), target.document
    named = None if target.record is None else find_record(view, target.record, target.run)
    placed = placings(view)
    if document:
        ended = [each for each in placed if Document.named_in(view.body(each[0])) == document]
    elif named is not None and target.agent is None and type(named.record) is Quarantine:
        ended = [each for each in placed if each[0].hash == named.hash]
    else:
        like, first = _quarantine_of(view, target)
        wanted = (like.of_run, like.of_agent, [] if target.agent else [first.hash])
        ended = [
            each
            for each in placed
            if isinstance(mark := each[0].record, Quarantine)
            and (mark.of_run, mark.of_agent, [link.id for link in mark.links]) == wanted
        ]
    lifted = (entry for each in ended for entry in each)
    drafts = [_draft(Lift.of(entry), [("lifts", (NO_RUN, entry.record.name))], reason, by) for entry in lifted]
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
