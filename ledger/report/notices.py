"""What the operator did to the log after the fact: compression, erasure, holds, quarantines and changes of keys."""

from itertools import islice

from ledger.lineage.caveats import Code, could_be_missing
from ledger.lineage.phrases import plural
from ledger.lineage.recorded import Recorded
from ledger.records.codec import KINDS
from ledger.records.kinds.base import Notice
from ledger.records.kinds.compression import Compression
from ledger.records.kinds.log_key import LogKey
from ledger.records.kinds.removal import Removal
from ledger.records.kinds.signing import AgentKey
from ledger.records.names import NO_RUN
from ledger.records.view import Entry
from ledger.report.markup import Child, Html, listed, name, table, tag
from ledger.report.sheet import Sheet
from ledger.report.text import as_text, one_line, when
from ledger.tlog.keys import VerifierKey

MAX_NOTICES = 2_000
_RECORDS_NAMED = 6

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


def notices(sheet: Sheet) -> Html:
    found = [entry for entry in _bearing(sheet) if not (type(entry.record) is AgentKey and not entry.record.generation)]
    missing = could_be_missing(sheet.view, None, Code.MISSING_NOTICES)
    lead = (
        "What the operator logged about these records after they were made."
        if found
        else "It is not known what the operator logged about these records later: this proof has no such notice."
        if missing
        else "No compression, erasure, hold, quarantine or change of key is logged for these records."
    )
    return tag(
        "section",
        tag("h2", "Compression, erasure and other history"),
        tag(
            "p.lead",
            lead,
            (f" {each}" for each in missing),
            f" These are the last {MAX_NOTICES:,} of {len(found):,}; “ledger log” lists all."
            if len(found) > MAX_NOTICES
            else None,
        ),
        table(
            ("When, on the operator's word", "Event", "Concerns", "Statement"),
            (_row(sheet, Recorded(sheet.view, entry)) for entry in found[-MAX_NOTICES:]),
            ids="notice",
        )
        if found
        else None,
        id="notices",
        data_name="History",
    )


def _bearing(sheet: Sheet) -> list[Entry]:
    """For chosen runs: the notices that a proof of them would carry, and those filed under them or their agents."""
    view = sheet.view
    every = list(view.run_entries(NO_RUN))
    if not sheet.narrowed:
        return every
    entries = [entry for run in sheet.runs for entry in view.run_entries(run)]
    agents = {entry.record.agent for entry in entries}
    kinds = [kind for kind in KINDS if issubclass(kind, Notice)]
    carried = {notice.hash for kind in kinds for notice in kind.bearing_on(view, entries)}
    kept = []
    for entry in every:
        record = entry.record
        assert isinstance(record, Notice)
        filed = record.agent in agents if type(record) is AgentKey else record.about in sheet.runs
        if filed or entry.hash in carried or record.kind == "log_key" or any(to.id in carried for to in record.links):
            carried.add(entry.hash)
            kept.append(entry)
    return kept


def _row(sheet: Sheet, notice: Recorded) -> list[Child]:
    record = notice.entry.record
    event = _EVENTS.get(notice.kind, notice.kind.replace("_", " ").capitalize())
    if type(record) is AgentKey and record.key is None:
        event = "Agent's key revoked"
    elif notice.fields.get("release"):
        event = "Legal hold released"
    elif notice.fields.get("lost_size"):
        event = f"Restored from an old copy, giving up a signed state of {plural(notice.lost_size, 'record')}"
    return [
        [tag("time", when(notice.time)), tag("p.muted", f"record {notice.index}")],
        tag("b", event),
        _concerns(sheet, notice),
        _statement(sheet, notice),
    ]


def _concerns(sheet: Sheet, notice: Recorded) -> Child:
    record = notice.entry.record
    assert isinstance(record, Notice)
    if isinstance(record, Compression):
        return f"records {record.start} to {record.stop - 1}, with {plural(record.decisions, 'decision')}"
    if isinstance(record, Removal):
        count = sum(stop - start for start, stop in record.targets)
        entries = (entry for start, stop in record.targets for entry in sheet.view.entries(start, stop))
        named = [
            _named(sheet, entry)
            for entry in islice((e for e in entries if sheet.may_quote(e.record.run)), _RECORDS_NAMED)
        ]
        return [
            plural(count, "record"),
            ": " if named else None,
            listed(named),
            ", …" if named and count > len(named) else None,
        ]
    targets = [sheet.view.target(link) for link in record.links] if sheet.view.closed else []
    if targets:
        return listed(_named(sheet, entry) for entry in targets)
    if not record.about or (record.links and not targets):
        return None
    agent = record.agent or notice.fields.get("of_agent")
    run = None if record.about == agent else ["run ", sheet.link_to_run(record.about)]
    return listed(filter(None, [agent and ["agent ", name(agent)], run]), " in ")


def _named(sheet: Sheet, entry: Entry) -> Child:
    if not entry.record.run:
        what = {"summary": "the pruning in ", Compression.kind: "the compression in "}.get(entry.record.kind, "")
        return f"{what}record {entry.index}"
    is_plain = len(sheet.runs) == 1 and entry.record.run in sheet.runs
    return [sheet.link(entry), None if is_plain else [" in ", name(entry.record.run)]]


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
        tag("p", key and tag("span.muted", name(key), ": "), tag("bdi", one_line(as_text(value), 600)))
        for key, value in islice((*parts.items(), *notice.details.items()), 20)
        if value not in (None, "")
    ]
