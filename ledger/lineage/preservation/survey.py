"""The facts behind a lineage verdict: the state of each body, and the decisions that rest on one which is gone."""

from __future__ import annotations

from collections.abc import Container, Iterable
from hashlib import sha256

from ledger.errors import InputError, VerificationError
from ledger.records.graph import RESTS_ON
from ledger.records.kinds.base import Contribution
from ledger.records.kinds.reasoning import Decision, Gap
from ledger.records.kinds.retention import Summary
from ledger.records.outcomes import needs_evidence
from ledger.records.rules import check_derived
from ledger.records.view import Entry, LogView, is_malformed

LISTED = 8
_LOST, _ERASED = 1, 2  # what a record passes on to all that rest on it
_STATES = {"present": b"p", "withheld": b"w", "pruned": b"s", "erased": b"e", "damaged": b"d"}


class Survey:
    """One pass over records in log order. It remembers only those that rest on a body which is gone.

    The records at `recomputed` have just been through another survey. The bodies at `doomed` are taken as pruned.
    With `within`, no other body is read, and one that the log does not say is gone is not counted.
    """

    def __init__(
        self,
        view: LogView,
        run: str | None = None,
        recomputed: Container[int] = (),
        doomed: Container[int] = (),
        within: range | None = None,
    ) -> None:
        self.bodies = dict.fromkeys(_STATES, 0)
        self.damage: list[str] = []
        self.decisions = self.exempt = self.withheld = self.gaps = 0
        self.malformed: list[Entry] = []  # lost to decisions, but no damage that would stop a compression
        self.concluding: list[Entry] = []  # the records of `run` that may make a decision its outcome
        self.lost: list[Entry] = []
        self.erased: list[Entry] = []
        self.digest = sha256()
        self.view = view
        self.run = run
        self.within = within
        self.recomputed = recomputed
        self._doomed = doomed
        self._marks: dict[bytes, int] = {}

    def take(self, entries: Iterable[Entry]) -> Survey:
        marks = self._marks
        for entry in entries:
            record, own, inherited = entry.record, 0, 0
            self.digest.update(entry.hash)
            if record.body is not None and (state := self._state(entry)):
                self.bodies[state] += 1
                self.digest.update(_STATES[state])
                if state != "present":
                    own = self._mark(entry, state)
            if marks:
                for link in record.links:
                    if link.id in marks and link.relation in RESTS_ON:
                        inherited |= marks[link.id]
            if type(record) is Decision:
                own |= self._check_binding(entry)
                if self.run in (None, record.run):
                    self._count(entry, inherited | own & _LOST)
            if record.kind in ("decision", "outcome") and record.run == self.run:
                self.concluding.append(entry)
            self.gaps += type(record) is Gap
            if own or inherited:
                marks[entry.hash] = own | inherited
        return self

    def fail(self, cause: object) -> None:
        if len(self.damage) < LISTED:
            self.damage.append(str(cause))

    def _state(self, entry: Entry) -> str | None:
        view, index = self.view, entry.index
        if index in self._doomed:
            return view.removed_state(index) or "pruned"
        if self.within is not None and index not in self.within:
            return view.removed_state(index)
        if index in self.recomputed:
            return view.removed_state(index) or "present"
        try:
            stored = view.checked_body(entry)
        except VerificationError as error:
            view.removal(index)  # damage to the index is raised, and is no verdict
            self.fail(error)
            return "damaged"
        if stored is None:
            return view.removed_state(index) or "withheld"
        if is_malformed(stored):
            self.malformed.append(entry)
            return "damaged"
        return "present"

    def _mark(self, entry: Entry, state: str) -> int:
        if state == "withheld":
            self.withheld += isinstance(entry.record, Contribution)
            return 0
        if state == "erased":
            return _ERASED | (_LOST if Summary.covering(self.view, [entry]) else 0)
        return _LOST

    def _check_binding(self, entry: Entry) -> int:
        try:
            if entry.index not in self.recomputed:
                check_derived(self.view, entry.record)
        except InputError as error:
            self.fail(f"{entry} breaks a rule: {error}")
            return _LOST
        return 0

    def _count(self, entry: Entry, marks: int) -> None:
        if not needs_evidence(self.view, entry):
            self.exempt += 1
            return
        self.decisions += 1
        if marks & _LOST:
            self.lost.append(entry)
        if marks & _ERASED:
            self.erased.append(entry)
