"""Checks a checkpoint against all that the auditor brings: keys, earlier checkpoints, witnesses and clocks."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ledger.errors import VerificationError
from ledger.tlog.checkpoint import Checkpoint, check_extends
from ledger.tlog.note import Note
from ledger.verify.annex import Anchor, Annex
from ledger.verify.key_chain import LogKeyChain
from ledger.verify.statement import Statement
from ledger.verify.times import IndependentTime, Monitored, Witnessed, check_age, show_time
from ledger.verify.trust import Trust

if TYPE_CHECKING:
    from ledger.verify.witnesses import Witnessing


class VerifiedCheckpoint:
    """A checkpoint that was checked with its annex. The caller must show that the log extends each of `earlier`."""

    def __init__(self, trust: Trust, signed: bytes, annex: Annex) -> None:
        self.trust = trust
        self.signed = signed
        self.key_chain = LogKeyChain(trust.keys, signed, annex.keys)
        self.head = self.key_chain.checkpoint
        self.prefixes = {self.head}  # checkpoints that this one is shown to extend
        self.witnessed: Witnessed | None = None
        self.statements: list[Statement] = []  # whoever signed them
        self.brought: list[Statement] = []  # those of them that the auditor wants checked
        self.monitored: Monitored | None = None  # the latest of them by a monitor of the auditor's
        self.tokens = sum(len(anchor.tokens) for anchor in annex.anchors)
        self.refused_tokens: list[str] = []
        self.earlier: list[Checkpoint] = []
        self._witnessing: Witnessing | None = None
        self._stamps: list[tuple[int, IndependentTime]] = []  # in order of size, the earliest of each size first
        anchors = [(*self._open_anchor(anchor), anchor) for anchor in annex.anchors]
        self._read_earlier()
        notes = [(self.head.size, Note.parse(signed)), *(each[:2] for each in anchors)]
        self.cosigned = any(len(note.signatures) > 1 for _, note in notes)
        self._check_witnesses(notes)
        self._check_tokens(anchors)
        self._read_statements(annex)

    def link(self, note: Note, path: Sequence[bytes]) -> Checkpoint:
        """Check a signed checkpoint, and the proof that this one extends it."""
        linked = self.key_chain.open(note)
        check_extends(linked, self.head, path)
        self.prefixes.add(linked)
        return linked

    def _open_anchor(self, anchor: Anchor) -> tuple[int, Note]:
        try:
            note = Note.parse(anchor.checkpoint.encode())
            return self.link(note, anchor.path).size, note
        except VerificationError as error:
            raise VerificationError(f"an anchored checkpoint does not belong to this log: {error}") from None

    def _read_earlier(self) -> None:
        given = {
            "the earlier checkpoint": self.trust.since,
            f"the checkpoint in the state file {self.trust.state}": self.trust.remembered,
        }
        for what, signed in given.items():
            try:
                self.earlier += [] if signed is None else [self.key_chain.open(Note.parse(signed))]
            except VerificationError as error:
                cause = "It is damaged or another log's, or else these files come from a key that was retired since"
                if losses := [change.lost_size for change in self.key_chain.changes if change.lost_size]:
                    cause = f"The log declares that a restore gave up a signed state of {losses[-1]:,} records"
                raise VerificationError(f"{what} is not valid for this log: {error}. {cause}") from None

    def _read_statements(self, annex: Annex) -> None:
        for stated in annex.statements:
            try:
                check_extends(self._open_statement(stated.statement.encode()), self.head, stated.path)
            except VerificationError as error:
                raise VerificationError(f"a monitor's statement is not valid for this log: {error}") from None
        self.earlier += map(self._open_statement, self.trust.statements)
        self.brought = self.statements[len(annex.statements) :]

    def _open_statement(self, signed: bytes) -> Checkpoint:
        statement, monitor = Statement.open(signed, self.trust.monitors)
        self.statements.append(statement)
        best = self.monitored
        if monitor and (best is None or (statement.log.size, statement.time) > (best.size, best.time)):
            self.monitored = Monitored(statement.log.size, statement.time, monitor.name)
        return statement.log

    def require_monitored(self, last: int, allow_later: bool = False) -> None:
        """If the auditor named a monitor, refuse records up to index `last` unless it has seen them, and lately."""
        monitored, advice = self.monitored, "Ask for files made after a new `ledger anchor --monitor`"
        if not self.trust.monitors:
            return
        if monitored is None:
            found = "is not by your monitor" if self.statements else "is missing"
            raise VerificationError(f"these files are not shown to be complete: the statement {found}. {advice}")
        if last >= monitored.size and not allow_later:
            raise VerificationError(
                f"the monitor has seen only the first {monitored.size:,} records, as of {show_time(monitored.time)}, "
                f"and these files reach record {last}. {advice}, or take the rest without it by --allow-unwitnessed"
            )
        if self.trust.max_age is not None:
            check_age(monitored.time, self.trust.max_age, "the monitor signed its statement")

    def _check_witnesses(self, notes: list[tuple[int, Note]]) -> None:
        policy = self.trust.policy
        if policy is None or policy.quorum is None:
            return
        from ledger.verify.witnesses import Witnessing

        self._witnessing = Witnessing(policy, notes)
        self.witnessed = self._witnessing.quorum()
        if self.trust.max_age is not None:
            check_age(self.witnessed.time, self.trust.max_age, "the witnesses last cosigned")

    def _check_tokens(self, anchors: list[tuple[int, Note, Anchor]]) -> None:
        """The log may use authorities that this auditor does not, so a token that fails only counts for nothing."""
        if not self.trust.time_roots:
            return
        from ledger.verify.timestamps import check_token

        for size, note, anchor in sorted(anchors, key=lambda each: each[0], reverse=True):
            for token in anchor.tokens:
                try:
                    stamp = check_token(token, note.text, self.trust.time_roots)
                except VerificationError as error:
                    self.refused_tokens.append(str(error))
                    continue
                if not self._stamps or stamp.time < self._stamps[-1][1].time:  # or a longer log was stamped sooner
                    self._stamps.append((size, stamp))
        self._stamps.reverse()
        if self.refused_tokens and not self._stamps:
            raise VerificationError(f"no time stamp verifies against your roots: {self.refused_tokens[0]}")

    def require_witnessed(self, last: int) -> None:
        """Under a quorum, refuse records up to index `last` unless it covers them all or the auditor said otherwise."""
        witnessed = self.witnessed
        if witnessed and last >= witnessed.size and not self.trust.allow_unwitnessed:
            raise VerificationError(
                f"the witness quorum covers only the first {witnessed.size:,} records, as of "
                f"{show_time(witnessed.time)}, and these files reach record {last}. Ask for files made after a new "
                "`ledger anchor`, or take the rest on the log's key alone with --allow-unwitnessed"
            )

    @property
    def stamped(self) -> int:
        """The number of records, from the first, that one of the auditor's authorities has seen."""
        return self._stamps[-1][0] if self._stamps else 0

    @property
    def dated(self) -> int:
        """The same, for any independent clock."""
        return max(self.witnessed.size if self.witnessed else 0, self.stamped)

    def existed_by(self, index: int) -> IndependentTime | None:
        at = bisect_right(self._stamps, index, key=lambda each: each[0])
        times = [stamp for _, stamp in self._stamps[at : at + 1]]
        if self._witnessing and (cosigned := self._witnessing.existed_by(index)):
            times.append(cosigned)
        return min(times, key=lambda each: each.time, default=None)
