"""Lets an edit, a message or a link refer to a recorded model call.

A model call is a decision, but the format lets only a step be edited and only a message be answered. So its answer is
recorded again as one of those, in its agent's name and derived from the call, in the same commit.
"""

from __future__ import annotations

from typing import Any

from ledger.errors import NotFoundError
from ledger.recording.adapters import call_recorders_of
from ledger.recording.agent import Author
from ledger.recording.batch import Sink
from ledger.recording.handle import Handle
from ledger.records.hashing import topic
from ledger.records.kinds.argument import Message, MessageLink
from ledger.records.kinds.reasoning import Decision, Edit
from ledger.records.refs import resolve
from ledger.records.view import Entry, LogView

DECLARATIONS = frozenset({Edit, Message, MessageLink})  # the kinds that may refer to a model call

_KIND_WANTED = {"revises": "step", **dict.fromkeys(("responding_to", "trigger", "from", "to"), "message")}


def may_need_stand_ins(handle: Handle) -> bool:
    """Tell it without reading the store."""
    return any(
        relation in _KIND_WANTED and (type(target) is not Handle or target.kind == "decision")
        for relation, target in handle.refs
    )


def with_stand_ins(sink: Sink, handle: Handle) -> list[Handle]:
    """Point the draft's links to model calls at their stand-ins. Return those that are new, and then the draft."""
    view, drafts, refs = sink.view(), list[Handle](), list[tuple[str, Any]]()
    for relation, target in handle.refs:
        if relation not in _KIND_WANTED or (call := _model_call(view, target, handle.run)) is None:
            refs.append((relation, target))
            continue
        home, name, kind = call.record.run, call.record.name, _KIND_WANTED[relation]
        if relation in ("responding_to", "trigger") and view.find(home, f"{name}/{kind}"):
            refs.append((relation, (home, f"{name}/{kind}")))
            continue
        name = f"{name}/{kind}" if home == handle.run else f"{topic(home)}/{name}/{kind}"
        if not view.find(handle.run, name):
            _draft(sink, view, call, name, kind, handle, drafts)
        refs.append((relation, name))
        if drafts and drafts[-1].kind == "gap" and "derived_from" in handle.draft.RELATIONS:
            refs.append(("derived_from", target))
    handle.refs = refs
    return [*drafts, handle]


def _model_call(view: LogView, target: Any, run: str) -> Entry | None:
    try:
        entry = resolve(view, target, run)
    except NotFoundError:  # it waits in a batch, or the commit will say what is wrong
        return None
    record = entry.record
    return entry if isinstance(record, Decision) and record.shown and record.actor is None else None


def _draft(
    sink: Sink, view: LogView, call: Entry, name: str, kind: str, wanted_by: Handle, drafts: list[Handle]
) -> None:
    record, body = call.record, view.body(call)
    assert isinstance(record, Decision)
    keys = (adapter.keys.get(record.agent or "") for adapter in call_recorders_of(sink))
    key = wanted_by.key if wanted_by.draft.agent == record.agent else next(filter(None, keys), None)
    author = Author(wanted_by.run, record.agent, drafts.append, key=key, imported=record.imported)
    if body is None or body.state != "present":
        author.gap("The text of this model call could not be read.", name=name)
        return
    match body.content:
        case {"content": str(answer), "reasoning": _, **others} if not others:
            pass
        case answer:
            pass
    origin = [(record.run, record.name)]
    if kind == "step":
        author.propose(answer, name=name, derived_from=origin)
    else:
        author.message(answer, name=name, derived_from=origin, act="assert")
