"""Checks a checkpoint against all that the auditor brings: keys, earlier checkpoints, witnesses and clocks."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from ledger.errors import VerificationError
from ledger.tlog.checkpoint import Checkpoint, check_extends
from ledger.tlog.keys import VerifierKey
from ledger.tlog.note import Note
from ledger.util.times import show_time
from ledger.verify.annex import Anchor, Annex
from ledger.verify.key_chain import LogKeyChain
from ledger.verify.statement import Statement
from ledger.verify.times import IndependentTime, Monitored, Witnessed, check_age
from ledger.verify.trust import Trust

if TYPE_CHECKING:
    from ledger.verify.witnesses import Witnessing


class VerifiedCheckpoint(Struct, frozen=True, kw_only=True):
    """A checkpoint that was checked with its annex. The caller must show that the log extends each of `earlier`."""

    trust: Trust
    signed: bytes
    head: Checkpoint
    key_chain: LogKeyChain
    anchored: tuple[Checkpoint, ...]  # it is shown to extend these
    earlier: tuple[Checkpoint, ...]
    cosigned: bool  # by anyone
    witnessing: Witnessing | None
    witnessed: Witnessed | None
    tokens: int
    refused_tokens: tuple[str, ...]
    stamps: tuple[tuple[int, IndependentTime], ...]  # in order of size, the earliest of each size first
    statements: tuple[Statement, ...]  # whoever signed them
    to_check: tuple[Statement, ...]  # those of them that the auditor brought
    monitored: Monitored | None  # the latest of them by a monitor of the auditor's

    def require_witnessed(self, last: int) -> None:
        """Under a quorum, refuse records up to index `last` unless it covers them all or the auditor said otherwise."""
        witnessed = self.witnessed
        if witnessed and last >= witnessed.size and not self.trust.allow_unwitnessed:
            raise VerificationError(
                f"the witness quorum covers only the first {witnessed.size:,} records, as of "
                f"{show_time(witnessed.time)}, and these files reach record {last}. Ask for files made after a new "
                "`ledger anchor`, or take the rest on the log's key alone with --allow-unwitnessed"
            )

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

    @property
    def stamped(self) -> int:
        """The number of records, from the first, that one of the auditor's authorities has seen."""
        return self.stamps[-1][0] if self.stamps else 0

    @property
    def dated(self) -> int:
        """The same, for any independent clock."""
        return max(self.witnessed.size if self.witnessed else 0, self.stamped)

    def existed_by(self, index: int) -> IndependentTime | None:
        at = bisect_right(self.stamps, index, key=lambda each: each[0])
        times = [stamp for _, stamp in self.stamps[at : at + 1]]
        if self.witnessing and (cosigned := self.witnessing.existed_by(index)):
            times.append(cosigned)
        return min(times, key=lambda each: each.time, default=None)


def check_checkpoint(trust: Trust, signed: bytes, annex: Annex) -> VerifiedCheckpoint:
    """Check a signed checkpoint and its annex. Raises VerificationError."""
    key_chain = LogKeyChain(trust.keys, signed, annex.keys)
    head = key_chain.checkpoint
    anchors = [_open_anchor(key_chain, anchor) for anchor in annex.anchors]
    earlier = list(_open_earlier(key_chain, trust))
    notes = [(head.size, Note.parse(signed)), *((checkpoint.size, note) for checkpoint, note, _ in anchors)]
    witnessing, witnessed = _check_witnesses(trust, notes)
    stamps, refused_tokens = _check_tokens(trust, anchors)
    carried = list(_open_statements(trust, head, annex))
    brought = [Statement.open(each, trust.monitors) for each in trust.statements]
    monitored = [Monitored(each.log.size, each.time, key.name) for each, key in carried + brought if key]
    return VerifiedCheckpoint(
        trust=trust,
        signed=signed,
        head=head,
        key_chain=key_chain,
        anchored=tuple(checkpoint for checkpoint, _, _ in anchors),
        earlier=(*earlier, *(each.log for each, _ in brought)),
        cosigned=any(len(note.signatures) > 1 for _, note in notes),
        witnessing=witnessing,
        witnessed=witnessed,
        tokens=sum(len(anchor.tokens) for anchor in annex.anchors),
        refused_tokens=tuple(refused_tokens),
        stamps=tuple(stamps),
        statements=tuple(each for each, _ in carried + brought),
        to_check=tuple(each for each, _ in brought),
        monitored=max(monitored, key=lambda each: (each.size, each.time), default=None),
    )


def check_prefix(key_chain: LogKeyChain, note: Note, path: Sequence[bytes]) -> Checkpoint:
    """Check a signed checkpoint, and the proof that the key chain's own extends it."""
    prefix = key_chain.open(note)
    check_extends(prefix, key_chain.checkpoint, path)
    return prefix


def _open_anchor(key_chain: LogKeyChain, anchor: Anchor) -> tuple[Checkpoint, Note, Anchor]:
    try:
        note = Note.parse(anchor.checkpoint.encode())
        return check_prefix(key_chain, note, anchor.path), note, anchor
    except VerificationError as error:
        raise VerificationError(f"an anchored checkpoint does not belong to this log: {error}") from None


def _open_earlier(key_chain: LogKeyChain, trust: Trust) -> Iterator[Checkpoint]:
    given = {"the earlier checkpoint": trust.since, f"the checkpoint in the state file {trust.state}": trust.remembered}
    for what, signed in given.items():
        try:
            if signed is not None:
                yield key_chain.open(Note.parse(signed))
        except VerificationError as error:
            cause = "It is damaged or another log's, or else these files come from a key that was retired since"
            if losses := [change.lost_size for change in key_chain.changes if change.lost_size]:
                cause = f"The log declares that a restore gave up a signed state of {losses[-1]:,} records"
            raise VerificationError(f"{what} is not valid for this log: {error}. {cause}") from None


def _open_statements(trust: Trust, head: Checkpoint, annex: Annex) -> Iterator[tuple[Statement, VerifierKey | None]]:
    for stated in annex.statements:
        try:
            statement, monitor = Statement.open(stated.statement.encode(), trust.monitors)
            check_extends(statement.log, head, stated.path)
        except VerificationError as error:
            raise VerificationError(f"a monitor's statement is not valid for this log: {error}") from None
        yield statement, monitor


def _check_witnesses(trust: Trust, notes: list[tuple[int, Note]]) -> tuple[Witnessing | None, Witnessed | None]:
    if trust.policy is None or trust.policy.quorum is None:
        return None, None
    from ledger.verify.witnesses import Witnessing

    witnessing = Witnessing(trust.policy, notes)
    witnessed = witnessing.quorum()
    if trust.max_age is not None:
        check_age(witnessed.time, trust.max_age, "the witnesses last cosigned")
    return witnessing, witnessed


def _check_tokens(
    trust: Trust, anchors: list[tuple[Checkpoint, Note, Anchor]]
) -> tuple[list[tuple[int, IndependentTime]], list[str]]:
    """Return the stamps, and why others were refused.

    The log may use authorities that this auditor does not, so a token that fails only counts for nothing.
    """
    if not trust.time_roots:
        return [], []
    from ledger.verify.timestamps import check_token

    stamps, refusals = list[tuple[int, IndependentTime]](), list[str]()
    for checkpoint, note, anchor in sorted(anchors, key=lambda each: each[0].size, reverse=True):
        for token in anchor.tokens:
            try:
                stamp = check_token(token, note.text, trust.time_roots)
            except VerificationError as error:
                refusals.append(str(error))
                continue
            if not stamps or stamp.time < stamps[-1][1].time:  # or a longer log was stamped sooner
                stamps.append((checkpoint.size, stamp))
    if refusals and not stamps:
        raise VerificationError(f"no time stamp verifies against your roots: {refusals[0]}")
    return stamps[::-1], refusals
