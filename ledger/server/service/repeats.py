"""Keeps a repeat from confirming a guess.

A write under a name that is taken succeeds if it has the same text and fails if not, which tells the sender that text.
So the two are compared only for a token that may read it, that writes as its agent, or that sent it. The last shows in
the body's salt: see `ledger.wire.with_sender`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ledger.errors import ConflictError
from ledger.recording.builder import Builder, free_or_listed
from ledger.recording.handle import Handle
from ledger.records.body import same_body
from ledger.records.hashing import topic
from ledger.records.kinds.base import Record
from ledger.records.kinds.run import Subjects
from ledger.records.names import SUBJECTS
from ledger.records.view import LogView, describe
from ledger.server.service.endpoint import Call
from ledger.server.service.tokens import id_of
from ledger.wire import with_sender

_OWN_NAMES = 64  # for one token in one run


def guard_drafts(call: Call, view: LogView, drafts: Iterable[Handle]) -> None:
    """Note the sender in the drafts' bodies, and rename or refuse those that would be a guess."""
    for handle in drafts:
        if handle.stored is not None and not call.grant.knows_text_of(handle.draft.agent):
            handle.stored = with_sender(handle.stored, call.token)
            if type(handle.draft) is Subjects:
                handle.name = handle.draft.name = free_or_listed(view, handle.run, handle.name)
            if _is_guess(call, view, handle.draft, handle.stored):
                handle.name = handle.draft.name = _own_name(call, view, handle.draft, handle.stored)


def guard_leaves(
    call: Call, builder: Builder, records: Sequence[Record], bodies: Sequence[bytes | None]
) -> Sequence[bytes | None]:
    """Return the bodies that may be compared. A list of subjects that would be a guess is added under another name."""
    if all(map(call.grant.knows_text_of, {record.agent for record in records})):
        return bodies
    allowed = list(bodies)
    for at, (record, stored) in enumerate(zip(records, bodies, strict=True)):
        if stored and not call.grant.knows_text_of(record.agent) and _is_guess(call, builder.view, record, stored):
            name = _own_name(call, builder.view, record, stored)
            builder.add(Handle(Subjects(v=1, run=record.run, name=name), (), with_sender(stored, call.token)))
            allowed[at] = None
    return allowed


def _kept(view: LogView, run: str, name: str) -> bytes | None:
    first = view.find(run, name)
    return view.checked_body(first) if first else None


def _is_guess(call: Call, view: LogView, record: Record, stored: bytes) -> bool:
    kept = _kept(view, record.run, record.name)
    # Only someone who has the body knows its salt.
    return kept is not None and kept != stored and kept != with_sender(kept, call.token)


def _own_name(call: Call, view: LogView, record: Record, stored: bytes) -> str:
    """Several hosts may list a run's subjects, so each token has names to do it under. Other guesses are refused."""
    for number in range(_OWN_NAMES if type(record) is Subjects else 0):
        name = free_or_listed(view, record.run, f"{SUBJECTS}/{topic(f'{id_of(call.token)} {number}')}")
        kept = _kept(view, record.run, name)
        if kept is None or (kept == with_sender(kept, call.token) and same_body(kept, stored)):
            return name
    raise ConflictError(
        f"cannot record {describe(record)}: the name is already used in its run, by a record that this token did "
        "not send; only a token made with --bodies may repeat that"
    )
