"""The routes that give checkpoints, tiles, proofs and records."""

from __future__ import annotations

from typing import Any

from starlette.responses import Response

from ledger.engine.anchors.stored import annex_of
from ledger.engine.keys.keyring import log_key
from ledger.errors import InputError, NotFoundError
from ledger.limits import MAX_LOOKUP, MAX_REQUEST_BYTES
from ledger.records.kinds.base import Count
from ledger.records.view import Entry
from ledger.server.service.endpoint import TEXT, Call, Endpoint, Query, data, require
from ledger.store.view import StoredView
from ledger.tlog.merkle import NodeReader, prove_consistency, prove_inclusion, prove_subset
from ledger.tlog.tiles import TILE_HEIGHT, TILE_WIDTH, Bundle, encode_bundle, hash_tile, parse_path
from ledger.wire import JSON, Described, FoundLeaf, HashPath, LookedUp, Lookup

_BYTES = "application/octet-stream"


def consistency(since: int, size: int, read: NodeReader) -> list[bytes]:
    """A caller that saw a longer log gets no proof, but the signed checkpoint that shows the loss."""
    return prove_consistency(since, size, read) if 0 < since < size else []


class Since(Query):
    since: Count = 0


def describe_log(call: Call) -> Described:
    """Describe the log and the caller's token. Get the log's key by another route before you trust it."""
    ledger, view = call.ledger, call.engine.view()
    return Described(
        ledger.origin,
        str(log_key(call.engine.identity, view)),
        list(annex_of(view, ()).keys),
        call.grant,
        checkpoint=view.snapshot.checkpoint.decode(),
        consistency=consistency(call.query.since, view.size, view.snapshot.read_node),
    )


def get_checkpoint(call: Call) -> Response:
    """Get the latest checkpoint, with the cosignatures that it has (C2SP tlog-tiles)."""
    view = call.engine.view()
    return Response(annex_of(view, ()).cosigned(view.snapshot.checkpoint), media_type=TEXT)


def get_tile(call: Call) -> Response:
    """Get a tile or an entry bundle (C2SP tlog-tiles), such as `0/x001/234` or `entries/005.p/17`."""
    try:
        file = parse_path(call.path.removeprefix("/"))
    except InputError as error:
        raise NotFoundError(str(error)) from None
    view = call.engine.view()
    height = 0 if isinstance(file, Bundle) else file.level * TILE_HEIGHT
    if file.index * TILE_WIDTH + file.width > view.size >> height:
        raise NotFoundError(f"a log of {view.size:,} records has no {file.path}")
    if isinstance(file, Bundle):
        content = encode_bundle([entry.leaf for entry in view.entries(file.leaves.start, file.leaves.stop)])
    else:
        content = hash_tile(file, view.snapshot.read_node)
    return Response(content, media_type=_BYTES, headers={"cache-control": "private, max-age=31536000, immutable"})


def _reader_at(call: Call, size: int) -> NodeReader:
    view = call.engine.view()
    if size > view.size:
        raise NotFoundError(f"the log has {view.size:,} records, not {size:,}")
    return view.snapshot.read_node


class InclusionQuery(Query):
    index: Count
    size: Count


def get_inclusion(call: Call) -> HashPath:
    """Prove that the leaf at `index` is in the log of `size` records."""
    return HashPath(prove_inclusion(call.query.index, call.query.size, _reader_at(call, call.query.size)))


class ConsistencyQuery(Query):
    since: Count
    size: Count


def get_consistency(call: Call) -> HashPath:
    """Prove that the log of `size` records extends that of `since` records."""
    return HashPath(prove_consistency(call.query.since, call.query.size, _reader_at(call, call.query.size)))


class RecordQuery(Query):
    run: str
    record: str


def get_receipt(call: Call) -> Response:
    """Get a record's receipt, a C2SP tlog-proof."""
    return Response(bytes(call.ledger.receipt(call.query.record, run=call.query.run)), media_type=TEXT)


def get_record(call: Call) -> dict[str, Any]:
    """Get a record with its body, as `ledger show --json` prints it."""
    return call.ledger.get(call.query.record, run=call.query.run).as_json()


def list_runs(call: Call) -> list[str]:
    """List the names of all runs."""
    return call.ledger.runs()


class ProofQuery(Query):
    run: str
    record: str | None = None
    history: bool = False
    bodies: bool = False
    other_runs: bool = False
    since: str | None = None


def get_proof(call: Call) -> Response:
    """Get a proof file for a record, its step's `history` or a run. `since` is an earlier signed checkpoint.

    It holds text only with `bodies`, which needs a token that may read bodies.
    """
    query: ProofQuery = call.query
    if query.bodies:
        require(call.grant, "bodies")
    proof = call.ledger.prove(
        query.record,
        run=query.run,
        history=query.history,
        withhold=not query.bodies,
        other_runs=query.other_runs,
        since=None if query.since is None else query.since.encode(),  # as text it would be taken for a file's name
    )
    return Response(bytes(proof), media_type=JSON)


def look_up(call: Call) -> LookedUp:
    """Get leaves with their proof. A writer needs this to cite records; `bodies` needs a token that may read them."""
    request = call.parse(Lookup)
    if request.bodies:
        require(call.grant, "bodies")
    view = call.engine.view()
    entries = [entry for run, name in request.names if (entry := view.find(run, name))]
    following = None
    if request.run is not None:
        for entry in view.named_since(request.run, request.prefix, request.start):
            if len(entries) >= MAX_LOOKUP:
                following = entry.index
                break
            entries.append(entry)
    found = _found(view, entries, request.bodies)
    indexes, read = sorted(found), view.snapshot.read_node
    return LookedUp(
        [found[index] for index in indexes],
        prove_subset(indexes, view.size, read) if found else [],
        following,
        checkpoint=view.snapshot.checkpoint.decode(),
        consistency=consistency(request.since, view.size, read),
    )


def _found(view: StoredView, entries: list[Entry], bodies: bool) -> dict[int, FoundLeaf]:
    found: dict[int, FoundLeaf] = {}
    held = 0
    for entry in entries:
        item = found[entry.index] = FoundLeaf(entry.index, entry.leaf)
        if entry.record.body and (notice := view.removal(entry.index)):
            item.removal = notice.index
            found.setdefault(notice.index, FoundLeaf(notice.index, notice.leaf))
        elif bodies:
            if held > MAX_REQUEST_BYTES:
                raise InputError("these records have too much text for one answer; ask for fewer at a time")
            item.body = view.checked_body(entry)
            held += len(item.body or b"")
    return found


ENDPOINTS = [
    Endpoint("GET", "/v1/log", "token", describe_log, data(Described), Since),
    Endpoint("GET", "/checkpoint", "token", get_checkpoint, {TEXT: str}),
    Endpoint("GET", "/tile/{file:path}", "proofs", get_tile, {_BYTES: None}),
    Endpoint("GET", "/v1/consistency", "token", get_consistency, data(HashPath), ConsistencyQuery),
    Endpoint("GET", "/v1/inclusion", "proofs", get_inclusion, data(HashPath), InclusionQuery),
    Endpoint("GET", "/v1/receipt", "proofs", get_receipt, {TEXT: str}, RecordQuery),
    Endpoint("GET", "/v1/proof", "proofs", get_proof, {JSON: dict[str, Any]}, ProofQuery),
    Endpoint("GET", "/v1/runs", "proofs", list_runs, data(list[str])),
    Endpoint("GET", "/v1/record", "bodies", get_record, data(dict[str, Any]), RecordQuery),
    Endpoint("POST", "/v1/lookup", "leaves", look_up, data(LookedUp), takes=data(Lookup)),
]
