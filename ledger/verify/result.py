"""What a verification returns: the records, and in plain words what was and was not shown about them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal

from ledger.errors import NotFoundError
from ledger.lineage.queries import Queries
from ledger.lineage.reading import find_record
from ledger.lineage.recorded import Assurance
from ledger.records.body import BodyState
from ledger.records.handle import Ref
from ledger.records.stretches import signature_of
from ledger.records.view import Entry, LogView
from ledger.verify import claims
from ledger.verify.agents import Signers
from ledger.verify.checkpoint import Standing
from ledger.verify.times import IndependentTime, show_time

Scope = Literal["receipt", "record", "history", "run", "log"]

_NAMES_LISTED = 8


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def _agents(counts: Iterable[str | None]) -> str:
    names = sorted(map(repr, counts))
    more = f" and {len(names) - _NAMES_LISTED} more" if len(names) > _NAMES_LISTED else ""
    return ", ".join(names[:_NAMES_LISTED]) + more


class Verified(Queries):
    """It exists only if verification passed. All queries on it read verified records and nothing else."""

    def __init__(self, scope: Scope, view: LogView, standing: Standing, signers: Signers) -> None:
        self.scope = scope
        self.checkpoint = standing.checkpoint
        self.signed_checkpoint = standing.signed
        self.key = standing.succession.trusted  # the auditor's own
        self.signing_key = standing.succession.keys[-1]  # another one, if the log's key has changed since
        self.witnessed = standing.witnessed
        self.subject: Entry | None = None
        self.run: str | None = None  # what a proof is about
        self.name: str | None = None
        self.count = 0
        self.bodies: Counter[BodyState] = Counter()
        self.shown: list[str] = []
        self.not_shown: list[str] = []
        self.warnings: list[str] = []  # gaps that belong in the first line
        self._view = view
        self._signers = signers
        self._standing = standing
        self._last = standing.checkpoint.size - 1  # the highest index among the records

    def view(self) -> LogView:
        return self._view

    def assurance(self, entry: Entry) -> Assurance:
        if self.scope == "receipt":
            return super().assurance(entry)
        signature = signature_of(self._view, entry)[1]
        return self._signers.assurance(signature.agent, signature.key)

    def existed_by(self, record: Ref | int, *, run: str | None = None) -> IndependentTime | None:
        """Return the earliest time by which your witnesses or authorities had seen a record, or the one at an index."""
        index = record if isinstance(record, int) else find_record(self._view, record, run).index
        if index < 0:
            raise NotFoundError(f"the log has no record {index}")
        return self._standing.existed_by(index)

    @property
    def summary(self) -> str:
        total = self.bodies.total()
        absent = [
            f"{self.bodies[state]:,} of {plural(total, 'text')} {state}" for state in _ABSENT if self.bodies[state]
        ]
        parts = ["verified", *absent, *self.warnings]
        if witnessed := self.witnessed:
            parts.append(f"the log's first {plural(witnessed.size, 'record')} witnessed at {show_time(witnessed.time)}")
            if self._last >= witnessed.size:
                parts.append("later records NOT witnessed")
        return "; ".join(parts)

    def conclude(self, last: int) -> None:
        """Judge what is alike for a proof and for a whole log, whose records reach index `last`. Call it at the end."""
        standing, self._last = self._standing, last
        standing.require_witnessed(last)
        self._conclude_bodies()
        self._conclude_signers()
        if any(change.lost_size for change in standing.succession.changes):
            self.warnings.append("the log LOST records in a restore")
        if standing.trust.time_roots and standing.stamped <= (self.subject.index if self.subject else last):
            is_partly = standing.stamped and not self.subject
            self.warnings.append("NO time stamp" + (f" from record {standing.stamped} on" if is_partly else ""))
        for shown, claim in (
            *claims.about_keys(standing),
            *claims.about_earlier(standing),
            *claims.about_witnesses(standing, last),
            *claims.about_time(standing, self.subject),
        ):
            (self.shown if shown else self.not_shown).append(claim)
        self.not_shown.append("That the runtime recorded all that happened, or truthfully. No log can show that.")
        standing.remember()

    def _conclude_bodies(self) -> None:
        bodies, total = self.bodies, plural(self.bodies.total(), "text")
        if bodies["present"]:
            self.shown.append(f"{bodies['present']:,} of {total}: present, and exactly as first recorded.")
        for state, reason in _ABSENT.items():
            if bodies[state]:
                self.not_shown.append(f"The wording of {bodies[state]:,} of {total}: {reason}.")

    def _conclude_signers(self) -> None:
        tally = self._signers.tally()
        if counts := tally.get("pinned"):
            self.shown.append(
                f"{plural(counts.total(), 'record')} by {_agents(counts)}: signed by the keys that you pinned. "
                "That excludes the operator if each agent alone holds its key."
            )
        if counts := tally.get("operator"):
            self.not_shown.append(
                f"Who made {plural(counts.total(), 'record')} by {_agents(counts)}: the signatures are valid, but "
                "you pinned none of these keys, so whose they are is the operator's word."
            )
        if counts := tally.get("importer"):
            self.not_shown.append(
                f"Who made {plural(counts.total(), 'imported or unattributed record')}: "
                "an importer signed, so any agent that is named is the importer's word."
            )
        if counts := self._signers.unpinned:
            self.warnings.append(f"{plural(counts.total(), 'record')} of {_agents(counts)} NOT signed by a pinned key")
        if self.scope != "receipt" and (idle := self._signers.idle_pins()):
            self.not_shown.append(f"Anything by {_agents(idle)}: the keys that you pinned signed no record here.")
        if counts := self._signers.revoked(self._view):
            self.not_shown.append(
                f"That the keys of {_agents(counts)} were still safe when they signed "
                f"{plural(counts.total(), 'record')}: they were revoked afterwards."
            )

    def as_json(self) -> dict[str, Any]:
        existed_by = self._standing.existed_by(self.subject.index if self.subject else self._last)
        return {
            "verified": True,
            "summary": self.summary,
            "scope": self.scope,
            "run": self.run,
            "record": self.name,
            "origin": self.checkpoint.origin,
            "size": self.checkpoint.size,
            "root": self.checkpoint.root.hex(),
            "key_fingerprint": self.key.fingerprint,
            "signing_key": str(self.signing_key),
            "witnessed": self.witnessed.as_json() if self.witnessed else None,
            "existed_by": existed_by.as_json() if existed_by else None,
            "records": self.count,
            "bodies": {state: self.bodies[state] for state in ("present", *_ABSENT)},
            "shown": self.shown,
            "not_shown": self.not_shown,
        }


_ABSENT: dict[BodyState, str] = {
    "withheld": "withheld by whoever made this copy; what is handed over later can still be checked",
    "pruned": "pruned by a logged compression",
    "erased": "erased by a logged erasure",
}
