"""Audits a whole log as a stream: this process applies the rules in order, while all cores check the contents."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing

from ledger.errors import InputError, VerificationError
from ledger.records.body import BodyState
from ledger.records.codec import decode
from ledger.records.kinds.log_key import log_key_history
from ledger.records.kinds.signing import AgentSignature
from ledger.records.rules import check_record
from ledger.records.stretches import Stretches
from ledger.records.view import Entry
from ledger.tlog.checkpoint import Checkpoint, check_extends
from ledger.tlog.merkle import EMPTY_ROOT, root_of
from ledger.verify.agents import Signers
from ledger.verify.audit.chunks import ABSENT, CHUNK, CHUNK_HEIGHT, MALFORMED, PRESENT, Checked, check_tree
from ledger.verify.audit.index import AuditedView
from ledger.verify.audit.source import LogSource
from ledger.verify.audit.workers import checked_chunks
from ledger.verify.checkpoint import VerifiedCheckpoint
from ledger.verify.findings import Findings
from ledger.verify.trust import Trust

Progress = Callable[[int, int], None]  # done, total


def audit(source: LogSource, trust: Trust, *, progress: Progress | None = None, cores: int | None = None) -> Findings:
    """Recompute every hash, signature, rule and seal of a log. Raises VerificationError."""
    verified = VerifiedCheckpoint(trust, source.checkpoint, source.annex)
    checkpoint = verified.head
    verified.require_witnessed(checkpoint.size - 1)  # before the long part
    work = _Audit(source, checkpoint, Signers(trust))
    with closing(checked_chunks(source, checkpoint.origin, checkpoint.size, cores)) as chunks:
        work.run(chunks, progress)
    verified.key_chain.check_followed(log_key_history(work.view))
    for earlier in verified.earlier:
        # The whole log is at hand, so its root at the earlier size stands in for a consistency proof.
        size = min(earlier.size, checkpoint.size)
        check_extends(earlier, Checkpoint(checkpoint.origin, size, work.root_at(size)), [])
    work.signers.follow_pins(work.view)
    bodies, malformed = work.account_for_bodies()
    return Findings(
        scope="log",
        view=work.view,
        checkpoint=verified,
        signers=work.signers,
        records=checkpoint.size,
        last=checkpoint.size - 1,
        bodies=bodies,
        malformed=malformed,
        seals=work.seals,
        marked_outcomes=work.marked_outcomes,
    )


class _Audit:
    def __init__(self, source: LogSource, checkpoint: Checkpoint, signers: Signers) -> None:
        self.view = AuditedView(checkpoint.origin, source)
        self.signers = signers
        self.seals = self.marked_outcomes = 0
        self._source = source
        self._checkpoint = checkpoint
        self._stretches = Stretches()
        self._roots: list[bytes] = []
        self._bodies = bytearray()

    def run(self, chunks: Iterator[Checked], progress: Progress | None) -> None:
        size = self._checkpoint.size
        for chunk in chunks:
            self._apply_rules(chunk.leaves, chunk.hashes)
            self._roots.append(chunk.root)
            self._bodies += chunk.bodies
            if progress:
                progress(len(self._bodies), size)
        if unsigned := self._stretches.oldest():
            raise VerificationError(f"no agent signature covers {unsigned}")
        whole = size // CHUNK
        tail = self._roots[whole] if size % CHUNK else None
        root = check_tree(self._source, self._roots[:whole], CHUNK_HEIGHT, 0, tail) if size else EMPTY_ROOT
        if root != self._checkpoint.root:
            raise VerificationError("the records are not those that the checkpoint signs: the log was changed")

    def _apply_rules(self, leaves: list[bytes], hashes: list[bytes]) -> None:
        view, follow = self.view, self._stretches.follow
        for leaf, digest in zip(leaves, hashes, strict=True):
            entry = None
            try:
                record = decode(leaf)
                entry = Entry(view.size, digest, leaf, record)
                check_record(view, record)
                covered = follow(entry)
            except InputError as error:
                raise VerificationError(f"{entry or f'record {view.size}'} breaks a rule: {error}") from None
            view.add(entry)
            if type(record) is AgentSignature:
                self.signers.count(record, covered)
            elif record.kind == "seal":
                self.seals += 1
            elif record.kind == "outcome":
                self.marked_outcomes += 1
        view.forget_old(sum(map(len, leaves)))

    def root_at(self, size: int) -> bytes:
        whole = size // CHUNK
        rest = self.view.ids(whole * CHUNK, size)
        return root_of(self._roots[:whole] + ([root_of(rest)] if rest else []))

    def account_for_bodies(self) -> tuple[Counter[BodyState], Entry | None]:
        """Count the bodies by state, and return the first malformed one's record too.

        A body is there, removed by a logged notice, or withheld where that is allowed. Nothing else passes.
        """
        view, states = self.view, self._bodies.copy()
        bodies: Counter[BodyState] = Counter({"present": states.count(PRESENT), "malformed": states.count(MALFORMED)})
        for index in view.removals:
            removed = view.removed_state(index)
            if states[index] in (PRESENT, MALFORMED):
                raise VerificationError(f"{view.at(index)} still has its body, which the log says was {removed}")
            if states[index] == ABSENT and removed:
                bodies[removed] += 1
                states[index] = PRESENT
        if withheld := states.count(ABSENT):
            if not self._source.may_withhold:
                first = view.at(states.index(ABSENT))
                raise VerificationError(f"the body of {first} is missing, and no erasure or compression says why")
            bodies["withheld"] = withheld
        return bodies, view.at(states.index(MALFORMED)) if bodies["malformed"] else None
