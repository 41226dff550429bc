"""Moves what a program records too late, after an adapter has sealed the run, into the run's continuation.

The program never asked for that seal, so it must not fail its calls. A run that the program sealed still refuses them.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from itertools import count
from typing import Any

from ledger.errors import NotFoundError
from ledger.limits import MAX_NAME_BYTES
from ledger.recording.agent import Author
from ledger.recording.handle import Handle
from ledger.recording.marks import draft_continuation, draft_subjects
from ledger.records.hashing import topic
from ledger.records.names import CONTINUATION, SEAL, fresh_name
from ledger.records.refs import resolve
from ledger.records.view import Entry, LogView

ADAPTERS_NOTE = "Sealed by the adapter, since the run had no name and no thread to resume."
ADAPTERS_OUTCOME = "outcome"  # the name of the mark that goes with that seal
APPLICATION = "application"  # the agent of what code made outside any agent

log = logging.getLogger("ledger")


def continuation_name(run: str, number: int) -> str:
    """Return the name of the run that takes what arrives after `run` and its earlier continuations were sealed."""
    return f"{run if len(run.encode()) < MAX_NAME_BYTES - 12 else topic(run)}+{number}"


def move_late(view: LogView, refused: Sequence[Handle]) -> list[Handle] | None:
    """Change the drafts that came too late, and return all that is to be committed. Return None if none did."""
    runs = {run for run in {handle.run for handle in refused} if _is_sealed_by_adapter(view, run)}
    moves = {run: _Move(view, run) for run in runs}
    drafts: list[Handle] = []
    for handle in refused:
        if move := moves.get(handle.run):
            move.take(handle, drafts)
        drafts.append(handle)
    return drafts if moves else None


def _is_sealed_by_adapter(view: LogView, run: str) -> bool:
    seal = view.seal(run)
    return bool(seal and (note := view.body(seal)) and note.content == ADAPTERS_NOTE)


class _Move:
    """The way from one such run to its continuation."""

    def __init__(self, view: LogView, run: str) -> None:
        self._view = view
        self._first = self._last = run
        for number in count(1):
            self._next = continuation_name(run, number)
            if not _is_sealed_by_adapter(view, self._next):
                break
            self._last = self._next
        self._is_open = view.find(self._next, CONTINUATION) is not None

    def take(self, handle: Handle, before: list[Handle]) -> None:
        """Point `handle` at the continuation, and add to `before` what it needs there."""
        if handle.name != SEAL and self._view.find(self._first, handle.name):
            return  # a retry, or a name that is taken
        cited = [(relation, target, self._find(target)) for relation, target in handle.refs]
        decision = cited[0][2] if handle.kind == "outcome" else None
        if decision and not self._is_open and self._is_marked(decision):
            handle.name = handle.draft.name = ADAPTERS_OUTCOME  # so that it repeats the adapter's mark
            return
        self._open(before)
        log.warning("an adapter sealed run %r, so this goes to %r; see keep_open=True", self._first, self._next)
        handle.run = handle.draft.run = self._next
        handle.subjects = None
        handle.refs = [(relation, _place(found) if found else target) for relation, target, found in cited]
        if decision and decision.record.run != self._next:  # a run's outcome must be a decision of its own
            body, author = self._view.body(decision), Author(self._next, APPLICATION, before.append, actor="tool")
            author.decide(body and body.content, evidence=(), derived_from=[_place(decision)])
            handle.refs = [(cited[0][0], before[-1])]

    def _find(self, target: Any) -> Entry | None:
        try:
            return resolve(self._view, target, self._first)
        except NotFoundError:  # it came late too, or the commit will say what is wrong
            return None

    def _is_marked(self, decision: Entry) -> bool:
        mark = self._view.find(self._first, ADAPTERS_OUTCOME)
        return bool(mark and [(link.run, link.name) for link in mark.record.links] == [_place(decision)])

    def _open(self, before: list[Handle]) -> None:
        if self._is_open:
            return
        self._is_open = True
        before.append(draft_continuation(self._next, self._last))
        lists = [
            self._view.body(entry) for entry in self._view.run_entries(self._last) if entry.record.kind == "subjects"
        ]
        if subjects := [each for body in lists if body for each in body.content or ()]:
            before.append(draft_subjects(self._next, subjects, fresh_name()))  # or erasing a person would miss it


def _place(entry: Entry) -> tuple[str, str]:
    return entry.record.run, entry.record.name
