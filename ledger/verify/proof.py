"""Verifies a proof file or a receipt, with nothing but its bytes and what the auditor brings.

The numbers are those of the checks in docs/format-files.md and docs/format-monitor.md.
"""

from __future__ import annotations

from bisect import insort
from collections import Counter
from collections.abc import Iterable, Sequence
from heapq import merge
from operator import attrgetter
from types import MappingProxyType

from msgspec.structs import replace

from ledger.errors import InputError, VerificationError
from ledger.limits import MAX_KEY_FILE_BYTES, MAX_STORED_BODY_BYTES
from ledger.records import roots
from ledger.records.body import BodyState
from ledger.records.codec import decode_canonical
from ledger.records.graph import upstream
from ledger.records.hashing import bind_count
from ledger.records.kinds.base import Contribution, Notice
from ledger.records.kinds.compression import Compression, compressions_of, decision_leaves
from ledger.records.kinds.log_key import LogKey, log_key_history
from ledger.records.kinds.reasoning import Decision, Edit
from ledger.records.kinds.removal import Removal
from ledger.records.kinds.retention import Hold, holds_in_force, on_hold
from ledger.records.kinds.run import Seal
from ledger.records.kinds.signing import STRETCH, AgentSignature, describe_signer
from ledger.records.memory import MemoryView
from ledger.records.rules import check_derived, check_links, check_place, check_record
from ledger.records.stretches import check_distance
from ledger.records.view import Entry, is_malformed
from ledger.tlog.checkpoint import Checkpoint, check_extends
from ledger.tlog.merkle import leaf_hash, subset_root
from ledger.tlog.note import Note
from ledger.tlog.proof import HEADER, TlogProof
from ledger.verify.agents import Signers
from ledger.verify.annex import Annex
from ledger.verify.checkpoint import VerifiedCheckpoint, check_checkpoint, check_prefix
from ledger.verify.completeness import check_complete
from ledger.verify.findings import Findings
from ledger.verify.proof_file import Consistency, Leaf, Membership, ProofFile, Subject
from ledger.verify.trust import Trust


class ProofView(MemoryView):
    """The records that a proof holds."""

    complete = False
    handed_over = True
    whole_run: str | None = None

    def holds_whole(self, run: str) -> bool:
        return run == self.whole_run

    def add_citing(self, entries: Sequence[Entry]) -> None:
        """Let records that the proof shows as bare leaves be found as dependants, and in no other way."""
        for entry in entries:
            for link in {link.id: link for link in entry.record.links}.values():
                if target := self.find(link.run, link.name):
                    insort(self.citations.setdefault(target.index, []), entry, key=attrgetter("index"))


def check_proof(raw: bytes, trust: Trust) -> Findings:
    """Check a proof file or a receipt. Raises VerificationError."""
    if trust.statements:
        raise InputError("it takes the whole log to check that a statement is true: verify an export or the ledger")
    try:
        if raw.startswith(HEADER[:-1]):
            if len(raw) > MAX_KEY_FILE_BYTES:
                raise VerificationError(f"the receipt is larger than the limit of {MAX_KEY_FILE_BYTES:,} bytes")
            return _check_receipt(TlogProof.parse(raw), trust)
        return _check_proof_file(ProofFile.parse(raw), trust)
    except InputError as error:  # by now, whatever is wrong is wrong with the proof
        raise VerificationError(f"the proof is incomplete or breaks a rule: {error}") from None


def _check_receipt(receipt: TlogProof, trust: Trust) -> Findings:
    verified = check_checkpoint(trust, receipt.checkpoint, Annex())
    checkpoint = verified.head
    if receipt.extra is None:
        raise VerificationError("the receipt does not carry its record")
    receipt.check(receipt.extra, checkpoint)
    view = ProofView(checkpoint.origin)
    entry = _decode(receipt.index, receipt.extra)
    view.add(entry, (), None)
    view.closed = False
    if isinstance(entry.record, LogKey) and entry.record.previous == verified.key_chain.trusted.public_key:
        raise VerificationError(f"the receipt is signed by the key that {entry} retired")
    _check_since(verified, None)
    signers = Signers(trust)
    if isinstance(entry.record, Contribution):
        signers.count_unsigned(entry, "a receipt carries no agent's signature; a proof file does")
    verified.require_witnessed(entry.index)
    verified.require_monitored(entry.index)
    return Findings(
        scope="receipt",
        view=view,
        checkpoint=verified,
        signers=signers,
        records=1,
        last=entry.index,
        subject=entry,
        own=(entry,),
    )


def _check_proof_file(proof: ProofFile, trust: Trust) -> Findings:
    # 1. The checkpoint, the annex, and the link to each earlier checkpoint.
    verified = check_checkpoint(trust, proof.checkpoint.encode(), proof.annex or Annex())
    _check_since(verified, proof.consistency)
    # 2. The leaves give its root.
    entries, beside = _entries(proof.records), _entries(proof.completeness.beside if proof.completeness else ())
    placed = [(entry.index, entry.hash) for entry in merge(entries, beside, key=attrgetter("index"))]
    if subset_root(placed, verified.head.size, proof.path) != verified.head.root:
        raise VerificationError(_explain_other_root(entries))
    # 3. The rules, and that the annex has each change of key among the records.
    view = _apply_rules(proof, entries, verified.head)
    verified.key_chain.check_followed(log_key_history(view))
    # 4. The stretches, and the auditor's pins.
    signers = _check_signatures(proof, view, trust)
    # 5. The bodies.
    bodies, malformed = _check_bodies(view)
    # 6. The subject and its scope.
    subject, own = _check_subject(proof, view)
    # 8 to 11. All that the monitor's index files for these records.
    vouched, continuations = None, list[Entry]()
    if proof.completeness:
        if proof.subject.scope == "history" or not proof.subject.run:
            raise VerificationError("only the proof of a run, or of a record in one, can be complete")
        vouched, continuations = check_complete(proof.completeness, verified.statements, view, own, beside)
    # 7. Nothing else.
    _check_nothing_else(view, proof.subject, [*own, *continuations])
    # The auditor's own demands, which are not the format's.
    verified.require_witnessed(entries[-1].index)
    verified.require_monitored(entries[-1].index)
    if verified.monitored:  # without the auditor's monitor, the slots are the operator's word
        view.vouched = vouched
        view.add_citing(beside)
    listed_in = _receipts_of(view, subject) if "receipt" in proof.sealed else []
    return Findings(
        scope=proof.subject.scope,
        view=view,
        checkpoint=verified,
        signers=signers,
        records=len(entries),
        last=entries[-1].index,
        subject=subject,
        own=tuple(own),
        bodies=MappingProxyType(bodies),
        malformed=malformed,
        listed_in=tuple(compression.number for _, compression in listed_in),
        marked_outcomes=sum(entry.record.kind == "outcome" for entry in entries),
    )


def _entries(records: Iterable[Leaf]) -> list[Entry]:
    return [_decode(record.index, record.leaf.encode()) for record in records]


def _decode(index: int, leaf: bytes) -> Entry:
    try:
        return Entry(index, leaf_hash(leaf), leaf, decode_canonical(leaf))
    except InputError as error:
        raise VerificationError(f"record {index} breaks a rule: {error}") from None


def _explain_other_root(entries: list[Entry]) -> str:
    """One path covers all records, so only their links can say which of them was changed."""
    by_name = {(entry.record.run, entry.record.name): entry for entry in entries}
    links = (link for entry in entries for link in entry.record.links)
    changed = next((to for link in links if (to := by_name.get((link.run, link.name))) and to.hash != link.id), None)
    suspect = f"; {changed} is not the record that later ones link to" if changed else ""
    return f"the records are not those in the signed log: one was changed, moved or dropped{suspect}"


def _apply_rules(proof: ProofFile, entries: list[Entry], checkpoint: Checkpoint) -> ProofView:
    subject = proof.subject
    view = ProofView(checkpoint.origin)
    view.whole_run = subject.run if subject.scope == "run" else None
    # An honest proof shows a hold only as its subject, and then without the release.
    shows_hold = any(type(each.record) is Hold for each in entries) and not any(
        type(each.record) is Hold and each.hash == subject.id for each in entries
    )
    for entry, proved in zip(entries, proof.records, strict=True):
        view.size = entry.index
        try:
            if subject.scope == "history" and entry.record.kind in ("step", "edit"):
                targets = _check_revision(view, entry)
            else:
                targets = check_record(view, entry.record)
            if shows_hold and isinstance(entry.record, Removal):
                _check_unheld(view, entry.record)
        except InputError as error:
            raise VerificationError(f"{entry} breaks a rule, or the proof is incomplete: {error}") from None
        view.add(entry, targets, proved.stored_body())
    view.size = checkpoint.size
    view.closed = subject.scope != "history"
    return view


def _check_unheld(view: ProofView, removal: Removal) -> None:
    held = [*on_hold(view, removal.removed(view)).values(), *holds_in_force(view, removal.about)]
    if held:
        raise InputError(f"it removes text under the legal hold on run {held[0]!r}, and no release is shown")


def _check_revision(view: ProofView, entry: Entry) -> list[Entry]:
    """A history shows no other step, so what its revisions derive from stays unresolved."""
    record = entry.record
    shown = replace(record, links=tuple(link for link in record.links if link.relation != "derived_from"))
    targets = [view.target(link) for link in shown.links]
    check_links(shown, targets)
    check_place(view, record)
    check_derived(view, record)
    return targets


def _check_membership(
    domain: bytes, hashes: Sequence[bytes], count: int, root: bytes, membership: Membership | None, failure: str
) -> None:
    """Check that `hashes` are leaves of a counted tree. With no `membership`, and so no path, only all will do."""
    positions, path = (membership.positions, membership.path) if membership else (range(len(hashes)), [])
    if len(positions) != len(hashes):
        raise VerificationError(failure)
    try:
        found = subset_root(list(zip(positions, hashes, strict=True)), count, path)
    except VerificationError as error:
        raise VerificationError(f"{failure}: {error}") from None
    if bind_count(domain, count, found) != root:
        raise VerificationError(failure)


def _check_signatures(proof: ProofFile, view: ProofView, trust: Trust) -> Signers:
    signers, unused = Signers(trust), dict(proof.signed)
    waiting: dict[tuple[str, str | None], list[Entry]] = {}
    for entry in view.added:
        record = entry.record
        if isinstance(record, Contribution):
            waiting.setdefault((record.run, record.signer), []).append(entry)
        elif isinstance(record, AgentSignature):
            covered = waiting.pop((record.run, record.agent), [])
            failure = f"{entry} does not cover " + (str(covered[0]) if covered else "any record of this proof")
            hashes = [each.hash for each in covered]
            _check_membership(STRETCH, hashes, record.count, record.root, unused.pop(entry.index, None), failure)
            try:
                check_distance(covered[0], entry)
                record.check_signature(view.origin)
            except InputError as error:
                raise VerificationError(f"{entry} breaks a rule: {error}") from None
            signers.count(record, covered)
    if waiting:
        raise VerificationError(f"no agent signature covers {next(iter(waiting.values()))[0]}")
    if unused:
        raise VerificationError("the proof has a path for a signature that it does not hold")
    signers.follow_pins(view)
    return signers


def _check_bodies(view: ProofView) -> tuple[Counter[BodyState], Entry | None]:
    """Count the bodies by state, and return the first malformed one's record too."""
    bodies: Counter[BodyState] = Counter()
    malformed = None
    for entry in view.added:
        stored, removed = view.bodies.get(entry.index), view.removed_state(entry.index)
        if stored is not None and (entry.record.body is None or removed or len(stored) > MAX_STORED_BODY_BYTES):
            reason = f": it was {removed}" if removed else ""
            raise VerificationError(f"{entry} comes with a body that it cannot have{reason}")
        if entry.record.body is None:
            continue
        if (checked := view.checked_body(entry)) is None:
            bodies[removed or "withheld"] += 1
        elif is_malformed(checked):
            bodies["malformed"] += 1
            malformed = malformed or entry
        else:
            bodies["present"] += 1
    return bodies, malformed


def _check_subject(proof: ProofFile, view: ProofView) -> tuple[Entry, list[Entry]]:
    """Check that the proof holds what it is about, and that the seal agrees. Return the subject and the own records."""
    subject = proof.subject
    entry = view.find(subject.run, subject.name)
    if entry is None or entry.hash != subject.id:
        raise VerificationError(f"the proof does not hold the record that it is about, {subject.name!r:.300}")
    sealed = view.seal(subject.run)
    seal = sealed.record if sealed and isinstance(sealed.record, Seal) else None
    check = {"record": _check_record_scope, "history": _check_history_scope, "run": _check_run_scope}[subject.scope]
    own, trees = check(proof, view, entry, seal)
    if trees != set(proof.sealed):
        raise VerificationError("the proof has a path to a seal that it does not need")
    return entry, own


def _check_record_scope(
    proof: ProofFile, view: ProofView, entry: Entry, seal: Seal | None
) -> tuple[list[Entry], set[str]]:
    record, paths = entry.record, proof.sealed
    if seal is None or seal is record:  # a compression's receipt gives the decisions of an open run their tree
        receipts = _receipts_of(view, entry)
        for receipt, compression in receipts:
            _check_aggregated(entry, compression, paths.get("receipt"), f"{receipt} does not list {entry}")
        return [entry], {"receipt"} if receipts else set()
    failure = f"the seal of run {record.run!r} does not list {entry}"
    _check_membership(roots.RECORDS, [entry.hash], seal.records, seal.records_root, paths.get("records"), failure)
    if not isinstance(record, Decision):
        return [entry], {"records"}
    _check_aggregated(entry, seal, paths.get("decisions"), failure)
    return [entry], {"records", "decisions"}


def _check_aggregated(entry: Entry, holder: Seal | Compression, membership: Membership | None, failure: str) -> None:
    leaves, root = list(decision_leaves([entry]).values()), holder.evidence_aggregation_tree
    _check_membership(roots.AGGREGATION, leaves, holder.decisions, root, membership, failure)


def _receipts_of(view: ProofView, entry: Entry) -> list[tuple[Entry, Compression]]:
    receipts = compressions_of(view, [entry.index]) if isinstance(entry.record, Decision) else ()
    return [(each, each.record) for each in receipts if isinstance(each.record, Compression)]


def _check_history_scope(
    proof: ProofFile, view: ProofView, entry: Entry, seal: Seal | None
) -> tuple[list[Entry], set[str]]:
    run, name = entry.record.run, entry.record.name
    if seal is None or entry.record.kind not in ("step", "gap"):
        raise VerificationError(f"a proof of a history needs a step and its run's seal, and this is {entry}")
    edits = [each for each in view.run_entries(run) if isinstance(each.record, Edit) and each.record.step == name]
    leaf = roots.step_leaf([each.hash for each in (entry, *edits)])
    failure = f"these are not all the revisions that the seal lists for step {name!r}"
    _check_membership(
        roots.ATTRIBUTION, [leaf], seal.steps, seal.attribution_dag_hash, proof.sealed.get("steps"), failure
    )
    return [entry, *edits], {"steps"}


def _check_run_scope(
    proof: ProofFile, view: ProofView, entry: Entry, seal: Seal | None
) -> tuple[list[Entry], set[str]]:
    """The rules have recomputed the seal's roots. But the operator makes the seal, and agents count too."""
    run = entry.record.run
    entries = list(view.run_entries(run))
    if not run or entries[-1] is not entry:
        raise VerificationError("the proof of a run must name the run's last record")
    for index, membership in proof.signed.items() if seal else ():
        signature = next(view.entries(index)).record
        assert isinstance(signature, AgentSignature)
        if signature.run == run:
            raise VerificationError(
                f"the seal of run {run!r} must list all {signature.count:,} records that the signature of "
                f"{describe_signer(signature.agent)} covers, and the proof shows {len(membership.positions):,}"
            )
    return entries, set()


def _check_nothing_else(view: ProofView, subject: Subject, own: list[Entry]) -> None:
    """Otherwise a run's proof with records dropped could be passed off under a smaller claim."""
    if seal := view.seal(subject.run):
        own = [*own, seal]
    bookkeeping = [entry for entry in view.added if isinstance(entry.record, Notice | AgentSignature)]
    needed = upstream(view, bookkeeping if subject.scope == "history" else own + bookkeeping, relations=None)
    expected = {entry.index for entry in (*own, *needed)}
    for entry in view.added:
        if entry.index not in expected:
            raise VerificationError(f"{entry} has no part in what the proof is about")


def _check_since(verified: VerifiedCheckpoint, consistency: Consistency | None) -> None:
    prefixes = [verified.head, *verified.anchored]
    if consistency:
        prefixes.append(check_prefix(verified.key_chain, Note.parse(consistency.checkpoint.encode()), consistency.path))
    by_size = {prefix.size: prefix for prefix in prefixes}
    for earlier in verified.earlier:
        if 0 < earlier.size < verified.head.size and earlier.size not in by_size:
            raise VerificationError(
                f"the proof has no link to your earlier checkpoint of {earlier.size:,} records; "
                "ask for one made with `ledger prove --since`"
            )
        check_extends(earlier, by_size.get(earlier.size, verified.head), [])
