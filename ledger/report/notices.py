"""What the operator did to the log after the fact: compression, erasure, holds, quarantines and changes of keys."""

from collections import deque
from collections.abc import Iterable
from itertools import islice
from typing import Any

from ledger.lineage.attribution.faults import quarantined
from ledger.lineage.caveats import Code, could_be_missing
from ledger.lineage.phrases import plural
from ledger.lineage.recorded import Recorded
from ledger.records.codec import KINDS
from ledger.records.graph import in_log_order
from ledger.records.kinds.base import Notice
from ledger.records.kinds.compression import Compression
from ledger.records.kinds.log_key import LogKey
from ledger.records.kinds.removal import Removal
from ledger.records.kinds.review import DOCUMENTS
from ledger.records.kinds.signing import AgentKey
from ledger.records.view import Entry, LogView
from ledger.report.content import as_text
from ledger.report.markup import Child, Html, cells, listed, name, table, tag
from ledger.report.sheet import Sheet
from ledger.report.text import one_line
from ledger.tlog.keys import VerifierKey
from ledger.util.times import show_time

MAX_NOTICES = 2_000
LONGEST_REASON = 600  # characters on one line
_NOTICES_OF_RUN = 100
_RECORDS_NAMED = 6
_KINDS = [kind for kind in KINDS if issubclass(kind, Notice)]

_EVENTS = {
    "compression_transformation_receipt": "Compressed without loss",
    "summary": "Texts pruned and summarised",
    "verification": "Compression checked",
    "erasure": "Texts erased",
    "hold": "Legal hold placed",
    "quarantine": "Marked as faulty",
    "lift": "Quarantine lifted",
    "informational": "Declared informational",
    "rederivation": "Declared re-derived",
    "agent_key": "Agent's key changed",
    "log_key": "Log's key changed",
}


def history(sheet: Sheet, notices: Iterable[Entry], run: str | None) -> Child:
    """List notices about one run, or about all."""
    last: deque[tuple[int, Entry]] = deque(maxlen=MAX_NOTICES if run is None else _NOTICES_OF_RUN)
    last.extend(enumerate((each for each in notices if type(each.record) is not AgentKey or each.record.generation), 1))
    missing = could_be_missing(sheet.view, run, Code.MISSING_NOTICES)
    if not last:
        unknown = "It is not known what the operator logged about these records later: this proof has no such notice."
        nothing = "No compression, erasure, hold, quarantine or change of key is logged for these records."
        return tag("p.lead", unknown if missing else nothing, (f" {each}" for each in missing))
    total = last[-1][0]
    cut = f"These are the last {len(last):,} of {total:,}; “ledger log” lists all. " if total > len(last) else None
    rows = (_row(sheet, Recorded(sheet.view, entry), run) for _, entry in last)
    return [
        tag("p.lead", cut, missing),
        table(("When, on the operator's word", "Event", "Concerns", "Statement"), rows),
    ]


def bearing_on(view: LogView, runs: Iterable[Iterable[Entry]]) -> list[Entry]:
    """Return the notices that a proof of these runs would carry, and those filed under them or their agents."""
    found: dict[bytes, Entry] = {}
    for entries in map(list, runs):
        agents = {entry.record.agent for entry in entries}
        fresh = [*view.notices(LogKey), *(key for agent in agents if agent for key in view.notices(AgentKey, agent))]
        fresh += (each for kind in _KINDS if kind is not AgentKey for each in view.notices(kind, entries[0].record.run))
        fresh += (each for kind in _KINDS for each in kind.bearing_on(view, entries))
        fresh += quarantined(view, entries).values()  # that of a document also reaches later copies
        while fresh := [each for each in fresh if each.hash not in found]:
            found.update((each.hash, each) for each in fresh)
            fresh = [each for kind in _KINDS for each in kind.bearing_on(view, fresh)]
    return in_log_order(found.values())


def reason_for(record: Recorded) -> Child:
    """Give the reason in an edit or a notice."""
    if record.body != "present":
        return f"The reason is {record.body}." if record.body else "No reason recorded."
    reason = _stated(record).get("summary" if record.kind == "summary" else "reason")
    return (
        ["Reason: “", tag("bdi", one_line(as_text(reason), LONGEST_REASON)), "”"] if reason else "No reason recorded."
    )


def who_and_why(sheet: Sheet, entry: Entry, run: str) -> Child:
    """Say who put a notice on a record of `run`, when and why."""
    notice = Recorded(sheet.view, entry)
    if not sheet.may_quote(run):
        return f"on {show_time(notice.time)}."
    by = _stated(notice).get("by")
    return [
        "by ",
        name(one_line(as_text(by), 200)) if by else "the operator",
        f" on {show_time(notice.time)}. ",
        reason_for(notice),
    ]


def _stated(record: Recorded) -> dict[str, Any]:
    if record.kind == "edit":
        return record.details
    field = "summary" if record.kind == "summary" else "reason"
    return {**(record.content if isinstance(record.content, dict) else {field: record.content}), **record.details}


def _row(sheet: Sheet, notice: Recorded, run: str | None) -> Html:
    record = notice.entry.record
    event = _EVENTS.get(notice.kind, notice.kind.replace("_", " ").capitalize())
    if type(record) is AgentKey and record.key is None:
        event = "Agent's key revoked"
    elif notice.fields.get("release"):
        event = "Legal hold released"
    elif lost := notice.fields.get("lost_size"):
        event = f"Restored from an old copy, giving up a signed state of {plural(lost, 'record')}"
    return cells(
        [tag("time", show_time(notice.time)), tag("p.muted", f"record {notice.index}")],
        tag("b", event),
        _concerns(sheet, notice, run),
        _statement(sheet, notice),
        id=f"notice{notice.index}" + (f"-{sheet.drawn[run][0]}" if run in sheet.drawn else ""),
    )


def _concerns(sheet: Sheet, notice: Recorded, run: str | None) -> Child:
    record = notice.entry.record
    assert isinstance(record, Notice)
    if isinstance(record, Compression):
        return f"records {record.start} to {record.stop - 1}, with {plural(record.decisions, 'decision')}"
    if isinstance(record, Removal):
        count = sum(stop - start for start, stop in record.targets)
        view = sheet.view  # a removal may cover thousands of runs, so the page of one looks only at its own
        entries = view.run_entries(run) if run else (each for span in record.targets for each in view.entries(*span))
        covered = (each for each in entries if record.covers(each.index) and sheet.may_quote(each.record.run))
        named = [_named(sheet, entry, run) for entry in islice(covered, _RECORDS_NAMED)]
        return [
            plural(count, "record"),
            ": " if named else None,
            listed(named),
            ", …" if named and count > len(named) else None,
        ]
    targets = [sheet.view.target(link) for link in record.links] if sheet.view.closed else []
    if targets:
        return listed(_named(sheet, entry, run) for entry in targets)
    if not record.about or (record.links and not targets):
        return None
    if notice.fields.get("of_agent") == DOCUMENTS:
        return "every copy of a document"
    agent = record.agent or notice.fields.get("of_agent")
    where = None if record.about == agent else ["run ", sheet.link_to_run(record.about)]
    return listed(filter(None, [agent and ["agent ", name(agent)], where]), " in ")


def _named(sheet: Sheet, entry: Entry, run: str | None) -> Child:
    if not entry.record.run:
        what = {"summary": "the pruning in ", Compression.kind: "the compression in "}.get(entry.record.kind, "")
        return f"{what}record {entry.index}"
    return [sheet.link(entry), None if entry.record.run == run else [" in ", name(entry.record.run)]]


def _statement(sheet: Sheet, notice: Recorded) -> Child:
    record = notice.entry.record
    if isinstance(record, Compression):
        sizes = f"{record.plain_bytes:,} bytes became {record.packed_bytes:,}"
        return f"{sizes} ({record.algorithm}, level {record.level}), on the operator's word"
    if isinstance(record, LogKey):
        return ["New key ", tag("code", str(VerifierKey.ed25519(sheet.view.origin, record.key)))]
    if key := notice.fields.get("key"):
        lead = "Signed with a key that may be the operator's own: " if notice.kind == "verification" else "New key "
        return [lead, tag("code", key)]
    if notice.body != "present":
        return notice.body and sheet.gist(notice)
    parts = notice.content if isinstance(notice.content, dict) else {"": notice.content}
    return [
        tag("p", key and tag("span.muted", name(key), ": "), tag("bdi", one_line(as_text(value), LONGEST_REASON)))
        for key, value in islice((*parts.items(), *notice.details.items()), 20)
        if value not in (None, "")
    ]
