"""Verifies a proof file or a receipt, with nothing but its bytes and what the auditor brings."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from ledger.errors import InputError, VerificationError
from ledger.limits import MAX_KEY_FILE_BYTES, MAX_PROOF_BYTES, MAX_STORED_BODY_BYTES
from ledger.lineage.walk import upstream
from ledger.records import roots
from ledger.records.codec import decode_canonical
from ledger.records.hashing import bind_count
from ledger.records.kinds.base import Contribution, Notice
from ledger.records.kinds.compression import Compression, compressions_of, decision_leaves
from ledger.records.kinds.log_key import LogKey, log_key_history
from ledger.records.kinds.reasoning import Decision, Edit
from ledger.records.kinds.run import Seal
from ledger.records.kinds.signing import STRETCH, AgentSignature
from ledger.records.memory import MemoryView
from ledger.records.rules import check_derived, check_links, check_place, check_record
from ledger.records.stretches import check_distance
from ledger.records.view import Entry
from ledger.tlog.checkpoint import Checkpoint, check_extends
from ledger.tlog.merkle import leaf_hash, subset_root
from ledger.tlog.note import Note
from ledger.tlog.proof import HEADER, TlogProof
from ledger.verify.agents import Signers
from ledger.verify.annex import Annex
from ledger.verify.checkpoint import Standing
from ledger.verify.inputs import PathLike, read_limited, tidy_lines
from ledger.verify.proof_file import Consistency, Membership, Proof, Subject
from ledger.verify.receipt import Receipt
from ledger.verify.result import Verified, plural
from ledger.verify.trust import Keys, Trust

_NEEDS_AUDIT = (
    "That the run has only one seal and that it matches the log, or that no quarantine, revocation, erasure or "
    "compression was left out: that takes an audit of the whole log."
)


class ProofView(MemoryView):
    complete = False
    handed_over = True
    whole_run: str | None = None

    def holds_whole(self, run: str) -> bool:
        return run == self.whole_run


def verify_proof(proof: PathLike | bytes | Proof | Receipt, key: Keys | Trust | None = None, **trust: Any) -> Verified:
    """Verify a proof or a receipt, given as a file, as bytes or as the object. Raises VerificationError.

    `key` and the other arguments are those of `Trust`.
    """
    brought = key if isinstance(key, Trust) else Trust(key, **trust)
    if isinstance(proof, str | os.PathLike):
        proof = read_limited(proof, MAX_PROOF_BYTES, "proof")
        if len(proof) <= MAX_KEY_FILE_BYTES and (lines := tidy_lines(proof)).startswith(HEADER):
            proof = lines  # a receipt is short enough to be pasted into a mail
    raw = bytes(proof)
    if brought.state is not None:
        from ledger.verify.state import State

        State(brought.state)  # a state file that cannot be read is no fault of the proof
    try:
        if raw.startswith(HEADER[:-1]):
            if len(raw) > MAX_KEY_FILE_BYTES:
                raise VerificationError(f"the receipt is larger than the limit of {MAX_KEY_FILE_BYTES:,} bytes")
            return _verify_receipt(TlogProof.parse(raw), brought)
        return _verify_proof_file(Proof.parse(raw), brought)
    except InputError as error:  # by now, whatever is wrong is wrong with the proof
        raise VerificationError(f"the proof is incomplete or breaks a rule: {error}") from None


def _verify_receipt(receipt: TlogProof, trust: Trust) -> Verified:
    standing = Standing(trust, receipt.checkpoint, Annex())
    checkpoint = standing.checkpoint
    if receipt.extra is None:
        raise VerificationError("the receipt does not carry its record")
    receipt.check(receipt.extra, checkpoint)
    view = ProofView(checkpoint.origin)
    entry = _decode(receipt.index, receipt.extra, leaf_hash(receipt.extra))
    view.add(entry, (), None)
    view.closed = False
    if isinstance(entry.record, LogKey) and entry.record.previous == standing.succession.trusted.public_key:
        raise VerificationError(f"the receipt is signed by the key that {entry} retired")
    _check_since(standing, None)
    signers = Signers(trust)
    if isinstance(entry.record, Contribution):
        signers.count_unsigned(entry, "a receipt carries no agent's signature; a proof file does")
    result = Verified("receipt", view, standing, signers)
    result.subject = entry
    result.run, result.name, result.count = entry.record.run, entry.record.name, 1
    result.shown.append(f"The log {checkpoint.origin!r} holds {entry}, with the id {entry.id}.")
    result.not_shown.append("The record's text, who signed it and what it rests on: that takes a proof file.")
    result.conclude(entry.index)
    return result


def _verify_proof_file(proof: Proof, trust: Trust) -> Verified:
    standing = Standing(trust, proof.checkpoint.encode(), proof.annex or Annex())
    checkpoint = standing.checkpoint
    leaves = [record.leaf.encode() for record in proof.records]
    placed = [(record.index, leaf_hash(leaf)) for record, leaf in zip(proof.records, leaves, strict=True)]
    entries = [_decode(index, leaf, digest) for (index, digest), leaf in zip(placed, leaves, strict=True)]
    if subset_root(placed, checkpoint.size, proof.path) != checkpoint.root:
        raise VerificationError(_explain_other_root(entries))
    view = _apply_rules(proof, entries, checkpoint)
    standing.succession.check_followed(log_key_history(view))
    _check_since(standing, proof.consistency)
    signers = _check_signatures(proof, view, trust)
    result = Verified(proof.subject.scope, view, standing, signers)
    result.count = len(entries)
    result.shown.append(
        f"{plural(len(entries), 'record')} of the {checkpoint.size:,} in the log {checkpoint.origin!r}: "
        "in the log, unchanged, and within its rules."
    )
    _check_bodies(view, result)
    _check_subject(proof, view, result)
    result.not_shown.append(_NEEDS_AUDIT)
    result.conclude(entries[-1].index)
    return result


def _decode(index: int, leaf: bytes, digest: bytes) -> Entry:
    try:
        return Entry(index, digest, leaf, decode_canonical(leaf))
    except InputError as error:
        raise VerificationError(f"record {index} breaks a rule: {error}") from None


def _explain_other_root(entries: list[Entry]) -> str:
    """One path covers all records, so only their links can say which of them was changed."""
    by_name = {(entry.record.run, entry.record.name): entry for entry in entries}
    links = (link for entry in entries for link in entry.record.links)
    changed = next((to for link in links if (to := by_name.get((link.run, link.name))) and to.hash != link.id), None)
    suspect = f"; {changed} is not the record that later ones link to" if changed else ""
    return f"the records are not those in the signed log: one was changed, moved or dropped{suspect}"


def _apply_rules(proof: Proof, entries: list[Entry], checkpoint: Checkpoint) -> ProofView:
    subject = proof.subject
    view = ProofView(checkpoint.origin)
    view.whole_run = subject.run if subject.scope == "run" else None
    for entry, proved in zip(entries, proof.records, strict=True):
        view.size = entry.index
        try:
            if subject.scope == "history" and entry.record.kind in ("step", "edit"):
                targets = _check_revision(view, entry)
            else:
                targets = check_record(view, entry.record)
        except InputError as error:
            raise VerificationError(f"{entry} breaks a rule, or the proof is incomplete: {error}") from None
        view.add(entry, targets, proved.stored_body())
    view.size = checkpoint.size
    view.closed = subject.scope != "history"
    return view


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


def _check_signatures(proof: Proof, view: ProofView, trust: Trust) -> Signers:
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
    for covered in waiting.values():
        raise VerificationError(f"no agent signature covers {covered[0]}")
    if unused:
        raise VerificationError("the proof has a path for a signature that it does not hold")
    signers.follow_pins(view)
    return signers


def _check_bodies(view: ProofView, result: Verified) -> None:
    for entry in view.added:
        stored, removed = view.bodies.get(entry.index), view.removed_state(entry.index)
        if stored is not None and (entry.record.body is None or removed or len(stored) > MAX_STORED_BODY_BYTES):
            raise VerificationError(
                f"{entry} comes with a body that it cannot have" + (f": it was {removed}" * bool(removed))
            )
        if entry.record.body is not None:
            result.bodies["present" if view.checked_body(entry) is not None else removed or "withheld"] += 1


def _check_subject(proof: Proof, view: ProofView, result: Verified) -> None:
    """Check that the proof holds what it says it is about, nothing besides, and that the seal agrees."""
    subject = proof.subject
    entry = view.find(subject.run, subject.name)
    if entry is None or entry.hash != subject.id:
        raise VerificationError(f"the proof does not hold the record that it is about, {subject.name!r:.300}")
    result.subject = entry
    result.run, result.name = subject.run, None if subject.scope == "run" else subject.name
    sealed = view.seal(subject.run) if subject.run else None
    seal = sealed.record if sealed and isinstance(sealed.record, Seal) else None
    check = {"record": _check_record_scope, "history": _check_history_scope, "run": _check_run_scope}[subject.scope]
    own, trees = check(proof, view, entry, seal, result)
    if trees != set(proof.sealed):
        raise VerificationError("the proof has a path to a seal that it does not need")
    _check_nothing_else(view, subject, [*own, *([sealed] if sealed else [])])


def _check_record_scope(
    proof: Proof, view: ProofView, entry: Entry, seal: Seal | None, result: Verified
) -> tuple[Iterable[Entry], set[str]]:
    record = entry.record
    result.shown.append(f"The proof holds {entry} and all that it rests on.")
    if isinstance(record, Decision):
        count = len(view.expand(record, "evidence"))
        bound = f"exactly {plural(count, 'piece')} of evidence, all here" if count else "no evidence at all"
        result.shown.append(f"The decision bound {bound}; none can have been added or swapped since.")
        if record.shown:
            result.not_shown.append("That the decision relied on its evidence: that is what its agent was shown.")
    if any(isinstance(each.record, Contribution) and each.record.inferred for each in view.added):
        result.not_shown.append("That the agents declared these links: an importer inferred some or all of them.")
    if seal is None or seal is record:
        result.not_shown.append("What else the run holds: that takes a proof of the run.")
        return [entry], _check_receipt_tree(proof, view, entry, result)
    failure = f"the seal of run {record.run!r} does not list {entry}"
    paths = proof.sealed
    _check_membership(roots.RECORDS, [entry.hash], seal.records, seal.records_root, paths.get("records"), failure)
    trees = {"records"}
    if isinstance(record, Decision):
        _check_aggregated(entry, seal, paths.get("decisions"), failure)
        trees.add("decisions")
    result.shown.append(
        f"Run {record.run!r} is sealed with {plural(seal.records, 'record')}, and its seal lists this one."
    )
    result.not_shown.append("What else the run holds: that takes a proof of the run.")
    return [entry], trees


def _check_aggregated(entry: Entry, holder: Seal | Compression, membership: Membership | None, failure: str) -> None:
    leaves, root = list(decision_leaves([entry]).values()), holder.evidence_aggregation_tree
    _check_membership(roots.AGGREGATION, leaves, holder.decisions, root, membership, failure)


def _check_receipt_tree(proof: Proof, view: ProofView, entry: Entry, result: Verified) -> set[str]:
    """A compression's receipt gives the decisions of an open run their tree."""
    receipts = list(compressions_of(view, [entry.index])) if isinstance(entry.record, Decision) else []
    for receipt in receipts:
        assert isinstance(receipt.record, Compression)
        _check_aggregated(entry, receipt.record, proof.sealed.get("receipt"), f"{receipt} does not list {entry}")
        result.shown.append(f"Its binding is in the evidence_aggregation_tree of compression {receipt.record.number}.")
    return {"receipt"} if receipts else set()


def _check_history_scope(
    proof: Proof, view: ProofView, entry: Entry, seal: Seal | None, result: Verified
) -> tuple[Iterable[Entry], set[str]]:
    run, name = entry.record.run, entry.record.name
    if seal is None or entry.record.kind not in ("step", "gap"):
        raise VerificationError(f"a proof of a history needs a step and its run's seal, and this is {entry}")
    edits = [each for each in view.run_entries(run) if isinstance(each.record, Edit) and each.record.step == name]
    leaf = roots.step_leaf([each.hash for each in (entry, *edits)])
    failure = f"these are not all the revisions that the seal lists for step {name!r}"
    _check_membership(
        roots.ATTRIBUTION, [leaf], seal.steps, seal.attribution_dag_hash, proof.sealed.get("steps"), failure
    )
    result.shown.append(
        f"Step {name!r} with {plural(len(edits), 'edit')}: its whole history, as the run's seal lists it."
    )
    result.not_shown.append("What the revisions derive from, or any other step: that takes a proof of the record.")
    return [entry, *edits], {"steps"}


def _check_run_scope(
    proof: Proof, view: ProofView, entry: Entry, seal: Seal | None, result: Verified
) -> tuple[Iterable[Entry], set[str]]:
    run = entry.record.run
    entries = list(view.run_entries(run))
    if not run or entries[-1] is not entry:
        raise VerificationError("the proof of a run must name the run's last record")
    if seal is None:
        result.warnings.append("NO seal, so records of the run could be missing")
        result.not_shown.append(
            f"That these are all the records of run {run!r}: there is no seal in the proof, so any could be left out."
        )
    else:  # the rules have recomputed its roots
        result.shown.append(f"These are all {plural(seal.records, 'record')} that the seal of run {run!r} lists.")
    result.shown.append("Each decision comes with exactly the evidence that it bound.")
    return entries, set()


def _check_nothing_else(view: ProofView, subject: Subject, own: list[Entry]) -> None:
    """Otherwise a run's proof with records dropped could be passed off under a smaller claim."""
    bookkeeping = [entry for entry in view.added if isinstance(entry.record, Notice | AgentSignature)]
    needed = upstream(view, bookkeeping if subject.scope == "history" else own + bookkeeping, relations=None)
    expected = {entry.index for entry in (*own, *needed)}
    for entry in view.added:
        if entry.index not in expected:
            raise VerificationError(f"{entry} has no part in what the proof is about")


def _check_since(standing: Standing, consistency: Consistency | None) -> None:
    if consistency:
        standing.link(Note.parse(consistency.checkpoint.encode()), consistency.path)
    by_size = {prefix.size: prefix for prefix in standing.prefixes}
    for earlier in standing.earlier:
        if 0 < earlier.size < standing.checkpoint.size and earlier.size not in by_size:
            raise VerificationError(
                f"the proof has no link to your earlier checkpoint of {earlier.size:,} records; "
                "ask for one made with `ledger prove --since`"
            )
        check_extends(earlier, by_size.get(earlier.size, standing.checkpoint), [])
