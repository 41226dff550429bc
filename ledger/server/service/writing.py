"""The routes that append. Each answers only once its commit is durable, and adds nothing when it is repeated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec import Struct
from starlette.exceptions import HTTPException

from ledger.errors import InputError
from ledger.importers.documents import Place, error_at
from ledger.importers.events import draft_events
from ledger.limits import MAX_REQUEST_RECEIPTS, MAX_REQUEST_VALUES
from ledger.recording.builder import Builder
from ledger.recording.group_commit import Job
from ledger.recording.handle import Handle
from ledger.recording.submission import Submission
from ledger.records.kinds.signing import AgentSignature
from ledger.records.view import Entry
from ledger.server.service.access import check_allowed
from ledger.server.service.endpoint import Call, Endpoint, Query, data
from ledger.server.service.event_schemas import Event
from ledger.server.service.reading import consistency
from ledger.server.service.repeats import guard_drafts, guard_leaves
from ledger.server.service.traces import settle_traces
from ledger.server.service.values import body_values, json_values
from ledger.wire import JSON, Appended, Pseudonym, Submit

_SMALL_BYTES = 16_384  # such a request costs less than the hand-over to a thread

Result = TypeVar("Result")


async def _in_proportion(call: Call, work: Callable[[], Result]) -> Result:
    return work() if len(call.body) <= _SMALL_BYTES else await call.share.in_thread(work)


def _make_room_for_receipts(call: Call, count: int) -> None:
    if count > MAX_REQUEST_RECEIPTS:
        reason = f"an answer may have {MAX_REQUEST_RECEIPTS:,} receipts; send less at a time, or set receipts to false"
        raise HTTPException(413, reason)
    call.share.charge(count * MAX_REQUEST_VALUES // MAX_REQUEST_RECEIPTS)


async def append_records(call: Call) -> Appended:
    """Append leaves that their agents made and signed, all or none."""

    def read() -> tuple[Submit, Submission]:
        request = call.parse(Submit)
        values = len(request.leaves)
        call.share.charge(values)

        def count_values(stored: bytes) -> None:
            nonlocal values
            values += body_values(stored)
            call.share.charge(values)

        if request.receipts:
            _make_room_for_receipts(call, len(request.leaves))
        submission = Submission(request.leaves, request.bodies, count_values)
        check_allowed(call.grant, submission.records)
        return request, submission

    request, submission = await _in_proportion(call, read)
    if call.checker and len(call.body) <= _SMALL_BYTES:
        pairs = zip(request.leaves, submission.records, strict=True)
        call.checker.offer([leaf for leaf, record in pairs if type(record) is AgentSignature])
    await settle_traces(call, submission.records)
    entries: Sequence[Entry | None] = ()

    def work(builder: Builder) -> list[Entry]:
        nonlocal entries
        submission.bodies = guard_leaves(call, builder, submission.records, request.bodies)
        entries = submission.add_to(builder, call.checker or ())
        # The commit keeps the paths of what is returned, and a consistency proof runs along the last old leaf's.
        last_seen = builder.view.entry(request.since - 1) if request.since else None
        return [entry for entry in (*entries, last_seen) if entry]

    job = Job(work)
    job.names = submission.names
    commit = await call.engine.writer.queue.submit_async(job)

    def answer() -> Appended:
        indexes = [entry.index if entry else None for entry in entries]
        proved = sorted({index for index in indexes if index is not None})
        return Appended(
            indexes,
            commit.prove(proved) if proved else [],
            {at: entry.leaf for at, entry in enumerate(entries) if entry and entry.leaf != request.leaves[at]},
            [bytes(commit.receipt(entry)).decode() if entry else None for entry in entries if request.receipts],
            checkpoint=commit.checkpoint.decode(),
            consistency=consistency(request.since, commit.size, commit.read_node),
        )

    return await _in_proportion(call, answer) if request.receipts else answer()


class EventsQuery(Query):
    receipts: bool = True


class EventRecord(Struct, omit_defaults=True):
    run: str
    name: str
    index: int
    id: str
    receipt: str | None = None


class RecordedEvents(Struct):
    """A record for each event, in order. A receipt is a C2SP tlog-proof."""

    checkpoint: str
    records: list[EventRecord]


async def append_events(call: Call) -> RecordedEvents:
    """Append events, all or none. The log's importer signs them, so they only name their agents."""

    def read() -> dict[Handle, Place]:
        call.share.charge(json_values(call.body))
        drafts = draft_events(call.body)
        if not drafts:
            raise InputError("the request holds no event")
        if call.query.receipts:
            _make_room_for_receipts(call, len(drafts))
        for handle, place in drafts.items():
            try:
                check_allowed(call.grant, [handle.draft])
            except InputError as error:
                raise error_at(place, error) from None
        return drafts

    drafts = await _in_proportion(call, read)
    await settle_traces(call, (handle.draft for handle in drafts))

    def work(builder: Builder) -> list[Entry]:
        guard_drafts(call, builder.view, drafts)
        try:
            builder.add_all(drafts)
        except InputError as error:
            raise error if builder.refused is None else error_at(drafts[builder.refused], error) from None
        return [handle.entry for handle in drafts if handle.entry]

    job = Job(work)
    job.names = [(handle.run, handle.name) for handle in drafts]
    commit = await call.engine.writer.queue.submit_async(job)

    def describe(entry: Entry) -> EventRecord:
        receipt = bytes(commit.receipt(entry)).decode() if call.query.receipts else None
        return EventRecord(entry.record.run, entry.record.name, entry.index, entry.id, receipt)

    return RecordedEvents(commit.checkpoint.decode(), await _in_proportion(call, lambda: [*map(describe, job.entries)]))


def get_pseudonym(call: Call) -> Pseudonym:
    """Get the ledger's opaque stand-in for a text, such as a conversation's id, to name a run by."""
    return Pseudonym(call.engine.pseudonym(call.parse(Pseudonym).text))


_EVENTS = {"application/jsonl": str, JSON: list[Event]}

ENDPOINTS = [
    Endpoint("POST", "/v1/records", "write", append_records, data(Appended), takes=data(Submit)),
    Endpoint("POST", "/v1/events", "write", append_events, data(RecordedEvents), EventsQuery, _EVENTS),
    Endpoint("POST", "/v1/pseudonym", "contribute", get_pseudonym, data(Pseudonym), takes=data(Pseudonym)),
]
