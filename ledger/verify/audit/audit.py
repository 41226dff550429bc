"""Audits a whole log as a stream: this process applies the rules in order, while all cores check the contents.

An audit can stop at a checkpoint and go on later from what it kept. The auditor's cache and the monitor both do so.
The numbers are those of the checks of an export in docs/format-files.md.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import count
from types import MappingProxyType

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ledger.errors import InputError, VerificationError
from ledger.records.body import BodyState
from ledger.records.kinds.base import Record
from ledger.records.kinds.log_key import log_key_history
from ledger.records.kinds.removal import Removal
from ledger.records.kinds.run import Outcome, Seal
from ledger.records.kinds.signing import AgentSignature
from ledger.records.rules import check_record
from ledger.records.stretches import Stretches
from ledger.records.view import Entry
from ledger.tlog.checkpoint import Checkpoint, check_extends
from ledger.verify.agents import Signers, Tally
from ledger.verify.audit.chunks import (
    ABSENT,
    ERASED,
    GROUP,
    GROUP_HEIGHT,
    MALFORMED,
    NO_BODY,
    PRESENT,
    PRUNED,
    BrokenRuleError,
    Checked,
    IndexRange,
    check_tree,
)
from ledger.verify.audit.source import LogSource
from ledger.verify.audit.view import AuditedView, Catalogue, unexplained_absence
from ledger.verify.audit.workers import checked_chunks
from ledger.verify.checkpoint import VerifiedCheckpoint, check_checkpoint
from ledger.verify.findings import Findings, Restart
from ledger.verify.slots import Index
from ledger.verify.statement import Statement
from ledger.verify.trust import EarlierAudit, Trust

Progress = Callable[[int, int], None]  # done, total

_VERSION = 1  # of `AuditState`, and of the checks: raise it with any change that could give another result
_ROOTS_KEPT = 256  # of the monitor's index, each for one size
_STATES: dict[BodyState, int] = {
    "present": PRESENT,
    "malformed": MALFORMED,
    "pruned": PRUNED,
    "erased": ERASED,
    "withheld": ABSENT,
}
_FORKED = "the log is not the one that was audited before: it forked, or its files were changed"


class AuditState(Struct):
    """All that an audit needs to go on from a checkpoint. It follows from leaves, and holds no text."""

    terms: bytes  # what else the result depended on
    catalogue: Catalogue = msgspec.field(default_factory=Catalogue)
    signers: Tally = msgspec.field(default_factory=Tally)
    bodies: bytearray = msgspec.field(default_factory=bytearray)  # a state for each record
    seals: int = 0
    marked_outcomes: int = 0
    index: bytes = b"\x80"  # the items of the monitor's index, packed, since a question needs none
    index_roots: dict[int, bytes] = {}  # by size

    @classmethod
    def load(cls, packed: bytes, source: LogSource, trust: Trust) -> AuditState:
        """Return what was packed, or else a beginning if it was made on other terms."""
        pins = sorted((agent, sorted(keys)) for agent, keys in trust.pins.items())
        terms = msgspec.msgpack.encode((_VERSION, source.extent, pins, trust.allow_unpinned))
        try:
            kept = msgspec.msgpack.decode(packed, type=cls)
        except ValueError:  # there is none, or another version made it
            return cls(terms)
        return kept if kept.terms == terms else cls(terms)

    def can_check(self, statement: Statement) -> bool:
        """The index cannot be taken back to an earlier size."""
        return statement.log.size >= self.catalogue.hashes.size or statement.log.size in self.index_roots


def audit(
    source: LogSource,
    trust: Trust,
    *,
    progress: Progress | None = None,
    cores: int | None = None,
    observe: Callable[[list[Record]], None] | None = None,
) -> Findings:
    """Recompute every hash, signature, rule and seal of a log, or of its new records. Raises VerificationError.

    In an audit from the log's beginning, `observe` is shown all records in order, a chunk at a time.
    """
    # 1. The checkpoint and the annex.
    verified = check_checkpoint(trust, source.checkpoint, source.annex)
    checkpoint = verified.head
    verified.require_witnessed(checkpoint.size - 1)  # before the long part
    kept, restart = _starting_point(source, verified)
    if trust.earlier_audit and restart not in ("other log", "other key"):  # even if all is done again
        verified = replace(verified, earlier=(*verified.earlier, trust.earlier_audit.log))
    # No answer from a whole log rests on a statement's index, so one that came late is not worth starting again for.
    statements = [each for each in verified.statements if kept.can_check(each)]
    stated = {each.log.size for each in statements}
    work = Audit(source, checkpoint.origin, trust, kept, stated if stated or trust.cache else None)
    span = work.span(checkpoint.size)
    work.check_old_hashes()
    # 2. Every rule, on every record and stretch.
    with closing(checked_chunks(source, span, cores)) as chunks:
        for chunk in chunks:
            work.take(chunk)
            if observe and not span.start:
                observe(chunk.records)
            if progress:
                progress(work.view.size - span.start, span.stop - span.start)
    work.require_signed()
    # 3. The tree, and the link to each earlier checkpoint.
    hashes = kept.catalogue.hashes
    check_tree(source, hashes.roots if span.chunks else [], GROUP_HEIGHT, 0)
    if hashes.root != checkpoint.root:
        raise VerificationError(
            _FORKED if span.start else "the records are not those that the checkpoint signs: the log was changed"
        )
    for earlier in set(verified.earlier) - {checkpoint}:
        # The whole log is at hand, so its root at the earlier size stands in for a consistency proof.
        size = min(earlier.size, checkpoint.size)
        check_extends(earlier, Checkpoint(checkpoint.origin, size, work.view.root_at(size)), [])
    # 2, the rest: the annex has each change of the log's key, and the auditor's pins hold.
    verified.key_chain.check_followed(log_key_history(work.view))
    work.signers.follow_pins(work.view)
    # 4. The bodies.
    bodies, malformed = work.account_for_bodies()
    # 5. The monitors' statements.
    has_news = not span.start or span.start < span.stop or not stated <= kept.index_roots.keys()
    for statement in statements:
        if statement.index_root != work.index_root(statement.log.size):
            raise VerificationError(
                f"a monitor's statement on the first {statement.log.size:,} records is FALSE: they give another "
                "index. Trust no proof that rests on that statement"
            )
    verified.require_monitored(checkpoint.size - 1, trust.allow_unwitnessed)
    keys = [key.public_key for key in verified.key_chain.keys]
    return Findings(
        scope="log",
        view=work.view,
        checkpoint=verified,
        signers=work.signers,
        records=checkpoint.size,
        last=checkpoint.size - 1,
        bodies=MappingProxyType(bodies),
        malformed=malformed,
        seals=kept.seals,
        marked_outcomes=kept.marked_outcomes,
        true_statements=len(statements),
        resumed_at=span.start,
        restart=restart,
        to_keep=EarlierAudit(checkpoint, keys, work.pack()) if trust.cache and has_news else None,
    )


def _starting_point(source: LogSource, verified: VerifiedCheckpoint) -> tuple[AuditState, Restart | None]:
    """Return what to go on from, and why that is not the earlier audit, if it is not."""
    trust, earlier = verified.trust, verified.trust.earlier_audit
    beginning = AuditState.load(b"", source, trust)
    if earlier is None:
        return beginning, "no audit" if trust.cache else None
    keys = [key.public_key for key in verified.key_chain.keys]
    if earlier.log.origin != verified.head.origin:
        return beginning, "other log"
    if set(earlier.keys).isdisjoint(keys):  # a log that changed its key still lists the earlier ones
        return beginning, "other key"
    if earlier.log.size >= verified.head.size:
        check_extends(earlier.log, verified.head, [])
    kept = AuditState.load(earlier.packed, source, trust)
    if kept.catalogue.hashes.size != earlier.log.size:
        return beginning, "other terms" if earlier.packed else "damage"
    if not all(map(kept.can_check, verified.to_check)):
        return beginning, "older statement"
    return kept, None


class Audit:
    """An audit in progress. It computes the monitor's index unless `stated`, the sizes to note its root at, is None."""

    def __init__(
        self, source: LogSource, origin: str, trust: Trust, kept: AuditState, stated: Iterable[int] | None
    ) -> None:
        self.view = AuditedView(origin, source, kept.catalogue)
        self.signers = Signers(trust, kept.signers)
        self._source = source
        self._kept = kept
        self._stretches = Stretches()
        self._resumed_at = self.view.size
        self._removals: list[Removal] = []  # those whose targets are not yet accounted for
        self._stated = set(stated or ())
        self._items: dict[bytes, bytes] | None = None
        self._index = None if stated is None else Index(self._read_items)

    def span(self, stop: int) -> IndexRange:
        """Return the records that are left to check in a log of this size."""
        return IndexRange(self.view.origin, self.view.size, stop, self._kept.catalogue.hashes.tail)

    def check_old_hashes(self) -> None:
        """The root would expose a fork too, but only after its records had failed some rule for no clear reason."""
        hashes = self._kept.catalogue.hashes
        try:
            check_tree(self._source, hashes.roots, GROUP_HEIGHT, 0, GROUP_HEIGHT + 1)
            check_tree(self._source, hashes.tail, 0, len(hashes.roots) * GROUP, 1)
        except VerificationError as error:
            raise VerificationError(f"{_FORKED} ({error})") from None

    def take(self, chunk: Checked) -> None:
        """Check the next records. Raises BrokenRuleError, and is of no use after any error."""
        view, kept, follow, first = self.view, self._kept, self._stretches.follow, self.view.size
        if first in self._stated:
            self.index_root(first)
        entries = list(map(Entry, count(first), chunk.ids, chunk.leaves, chunk.records))
        for entry in entries:
            record = entry.record
            try:
                check_record(view, record)
                covered = follow(entry)
            except InputError as error:
                raise BrokenRuleError(f"{entry} breaks a rule: {error}") from None
            view.add(entry)
            if type(record) is AgentSignature:
                self.signers.count(record, covered)
            elif not record.run and isinstance(record, Removal):
                self._removals.append(record)
        kinds = list(map(type, chunk.records))
        kept.seals += kinds.count(Seal)
        kept.marked_outcomes += kinds.count(Outcome)
        kept.bodies += chunk.bodies
        view.end_chunk(chunk)
        if self._index:
            start = first
            for stop in sorted(size for size in self._stated if first < size < view.size):
                self._index.file(view, entries[start - first : stop - first])
                self.index_root(start := stop)
            self._index.file(view, entries[start - first :])

    def require_signed(self) -> None:
        """A checkpoint must not fall between a record and its agent's signature."""
        if unsigned := self._stretches.oldest():
            raise BrokenRuleError(f"no agent signature covers {unsigned}")

    def index_root(self, size: int) -> bytes:
        """Return the root of the monitor's index at a stated size, or at the size that has been filed."""
        roots = self._kept.index_roots
        if size not in roots:
            assert self._index is not None
            items = self._index.flush()
            self._unpacked_items().update(items)
            for old in [known for known in roots if known not in self._stated][:-_ROOTS_KEPT]:
                del roots[old]
            roots[size] = self._index.root()
        return roots[size]

    def _unpacked_items(self) -> dict[bytes, bytes]:
        if self._items is None:
            self._items = msgspec.msgpack.decode(self._kept.index, type=dict[bytes, bytes])
        return self._items

    def _read_items(self, keys: Iterable[bytes]) -> dict[bytes, bytes]:
        items = self._unpacked_items()
        return {key: items[key] for key in keys if key in items}

    def account_for_bodies(self) -> tuple[Counter[BodyState], Entry | None]:
        """Count the bodies by state, and return the first malformed one's record too.

        A body is there, removed by a logged notice, or withheld where that is allowed. Nothing else passes.
        """
        view, states = self.view, self._kept.bodies
        removals, self._removals = self._removals, []
        for removal in removals:
            for start, stop in removal.targets:
                self._look_again(start, min(stop, self._resumed_at))
                for index in range(start, stop):
                    if states[index] in (PRESENT, MALFORMED):
                        raise VerificationError(
                            f"{view.at(index)} still has its body, which the log says was {view.removed_state(index)}"
                        )
                    states[index] = NO_BODY if states[index] == NO_BODY else _STATES[removal.STATE]
        bodies = +Counter({state: states.count(code) for state, code in _STATES.items()})
        if bodies["withheld"] and not self._source.may_withhold:
            raise unexplained_absence(view.at(states.index(ABSENT)))
        return bodies, view.at(states.index(MALFORMED)) if bodies["malformed"] else None

    def _look_again(self, start: int, stop: int) -> None:
        """An earlier audit saw these bodies, and a notice has removed them since."""
        states = self._kept.bodies
        for index, stored in enumerate(self._source.bodies(start, stop) if start < stop else (), start):
            if states[index] != NO_BODY:
                states[index] = ABSENT if stored is None else PRESENT

    def pack(self) -> bytes:
        """Return what `AuditState.load` goes on from. Call it only at a checkpoint that passed every check."""
        self.index_root(self.view.size)
        self.view.pack()
        self._kept.index = msgspec.msgpack.encode(self._unpacked_items())
        return msgspec.msgpack.encode(self._kept)
