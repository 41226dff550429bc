"""Puts a proof together from any view of a whole log. It loads no store, so an export can give one too."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ledger.errors import InputError
from ledger.lineage.reading import RunLike, RunRef, find_record, run_name
from ledger.recording.proof import Proof
from ledger.records.codec import KINDS
from ledger.records.graph import in_log_order, upstream
from ledger.records.kinds.base import Contribution, Notice
from ledger.records.kinds.compression import Compression, compressions_of, decision_leaves
from ledger.records.kinds.reasoning import Decision, Edit
from ledger.records.kinds.removal import Removal
from ledger.records.kinds.retention import Summary
from ledger.records.kinds.review import DOCUMENTS, Quarantine, lift_of
from ledger.records.kinds.signing import AgentSignature, key_history
from ledger.records.refs import Ref
from ledger.records.roots import RunTrees
from ledger.records.stretches import covered_by, signature_of
from ledger.records.view import Entry, LogView
from ledger.tlog.merkle import NodeReader, memory_reader, prove_subset
from ledger.verify.annex import Annex, Stated
from ledger.verify.proof_file import (
    COMPLETE_FORMAT,
    FORMAT,
    Completeness,
    Membership,
    ProvedRecord,
    Subject,
    Tree,
)

ProofScope = Literal["record", "history", "run"]
SealPaths = dict[Tree, Membership]


class ProofRequest(NamedTuple):
    """What a caller wants proved. `record` is None for a whole run."""

    scope: ProofScope
    run: str | None
    record: Ref | None

    @classmethod
    def of(cls, record: Ref | RunRef | None, run: RunRef | None, history: bool) -> ProofRequest:
        """Check the arguments of `Ledger.prove`."""
        if isinstance(record, RunLike):
            record, run = None, record
        if record is None and (run is None or history):
            raise InputError("say which record or which run to prove; a history needs a record")
        scope: ProofScope = "run" if record is None else "history" if history else "record"
        return cls(scope, None if run is None else run_name(run), record)

    def entry(self, view: LogView) -> Entry:
        """Return the record, or the run's first."""
        if self.record is not None:
            return find_record(view, self.record, self.run)
        view.require_run(self.run or "")
        return next(iter(view.run_entries(self.run or "")))


class Completion(Struct):
    """What makes a proof complete. `records` are all that it must hold, apart from agents' signatures."""

    statements: tuple[Stated, ...]
    part: Completeness
    records: dict[int, Entry]


class Signed(NamedTuple):
    """What a proof needs beside records: the checkpoint, its tree, and what others signed about some indexes."""

    checkpoint: bytes
    read_node: NodeReader
    annex: Callable[[Iterable[int]], Annex]
    completion: Callable[[Sequence[Entry], Sequence[Entry], bool], Completion | None] = lambda *_: None


def assemble(
    view: LogView, log: Signed, request: ProofRequest, withhold: bool = False, other_runs: bool = False
) -> Proof:
    """Make a proof from any view of a whole log."""
    scope, entry = request.scope, request.entry(view)
    run = entry.record.run
    entry, entries, sealed = {"record": _record, "history": _history, "run": _run}[scope](view, entry)
    found = {each.index: each for each in entries}
    documents = [] if scope == "history" else _quarantined_documents(view, in_log_order(entries))
    found.update({each.index: each for each in documents})
    _add_notices(view, found, Removal if scope == "history" else Notice)
    signed, complete = _add_signatures(view, found), None
    if run and scope != "history":
        own = [entry] if scope == "record" else [each for each in entries if each.record.run == run]
        if complete := log.completion(own, list(found.values()), scope == "run"):
            if added := {each.index: each for each in complete.records.values() if each.index not in found}:
                found |= added
                signed = _add_signatures(view, found, keys=False)
            # It carries every quarantine of a document, and only their texts show that they do not bear on it.
            documents = [each for each in view.notices(Quarantine, DOCUMENTS) if not lift_of(view, each)]

    def body(each: Entry) -> bytes | None:
        record = each.record
        wanted = (
            other_runs or each is entry or (record.about if isinstance(record, Notice) else record.run) == run != ""
        )
        if isinstance(record, Summary) and each is not entry and not any(map(record.covers, found)):
            wanted = False  # it tells of records that this proof does not show
        wanted = wanted or each in documents
        return view.checked_body(each) if wanted and not withhold else None

    ordered = in_log_order(found.values())
    beside = [each.index for each in complete.part.beside] if complete else []
    annex = replace(log.annex(found), statements=complete.statements if complete else ())
    return Proof(
        format=COMPLETE_FORMAT if complete else FORMAT,
        subject=Subject(scope, run, entry.record.name, entry.hash),
        checkpoint=log.checkpoint.decode(),
        records=[ProvedRecord.of(each.index, each.leaf, body(each)) for each in ordered],
        path=prove_subset(sorted([*found, *beside]), view.size, log.read_node),
        signed=signed,
        sealed=sealed,
        annex=annex or None,
        completeness=complete.part if complete else None,
    )


def _quarantined_documents(view: LogView, entries: Sequence[Entry]) -> list[Entry]:
    """Return the quarantines of documents of which `entries` have a copy or the name, or may have a later copy."""
    from ledger.lineage.attribution.faults import quarantined_copies

    return [
        notice
        for notice, (found, absent, mentioning) in quarantined_copies(view, entries)
        if found or mentioning or any(each.index > notice.index for each in absent)
    ]


def _membership(positions: list[int], leaves: Sequence[bytes]) -> Membership:
    return Membership(positions, prove_subset(positions, len(leaves), memory_reader(leaves)))


def _record(view: LogView, entry: Entry) -> tuple[Entry, list[Entry], SealPaths]:
    run = entry.record.run
    entries, seal = upstream(view, [entry], None), view.seal(run)
    if seal is None or seal.hash == entry.hash:
        return entry, entries, _in_receipt(view, entry)
    trees = RunTrees(view.run_entries(run))
    sealed: SealPaths = {"records": _membership([trees.ids.index(entry.hash)], trees.ids)}
    if isinstance(entry.record, Decision):
        sealed["decisions"] = _membership([list(trees.decisions).index(entry.hash)], list(trees.decisions.values()))
    return entry, [*entries, seal], sealed


def _in_receipt(view: LogView, entry: Entry) -> SealPaths:
    """An open run has no seal, so its decisions are placed in the tree of the compression that took them."""
    for receipt in compressions_of(view, [entry.index]) if isinstance(entry.record, Decision) else ():
        assert isinstance(receipt.record, Compression)
        leaves = decision_leaves(view.entries(receipt.record.start, receipt.record.stop))
        return {"receipt": _membership([list(leaves).index(entry.hash)], list(leaves.values()))}
    return {}


def _history(view: LogView, entry: Entry) -> tuple[Entry, list[Entry], SealPaths]:
    record, seal = entry.record, view.seal(entry.record.run)
    if record.kind not in ("step", "edit"):
        raise InputError(f"only a step has a history, and this is {entry}")
    if seal is None:
        raise InputError(f"a history is proved against the seal, and run {record.run!r} is not sealed")
    step = view.lookup(record.run, record.step) if isinstance(record, Edit) else entry
    entries = list(view.run_entries(record.run))
    trees = RunTrees(entries)
    revisions = set(trees.revisions[step.record.name])
    membership = _membership([list(trees.revisions).index(step.record.name)], trees.step_leaves)
    return step, [*(each for each in entries if each.hash in revisions), seal], {"steps": membership}


def _run(view: LogView, entry: Entry) -> tuple[Entry, list[Entry], SealPaths]:
    entries = list(view.run_entries(entry.record.run))
    return entries[-1], upstream(view, entries, None), {}


def _add_notices(view: LogView, found: dict[int, Entry], family: type[Notice]) -> None:
    """Add the notices that bear on the records, what they link to, and so on until nothing is new."""
    kinds = [kind for kind in KINDS if issubclass(kind, family)]
    fresh = list(found.values())
    while fresh:
        notices = [notice for kind in kinds for notice in kind.bearing_on(view, fresh) if notice.index not in found]
        fresh = [entry for entry in upstream(view, notices, None) if entry.index not in found]
        found.update({entry.index: entry for entry in fresh})


def _add_signatures(view: LogView, found: dict[int, Entry], keys: bool = True) -> dict[int, Membership]:
    """Add the signatures that cover the records, and with `keys` all keys that their signers have had."""
    latest: dict[tuple[str, str | None], Entry] = {}
    signatures: list[tuple[Entry, AgentSignature]] = []
    for entry in in_log_order(found.values()):
        record = entry.record
        if isinstance(record, Contribution):
            known = latest.get((record.run, record.signer))
            if known is None or known.index < entry.index:
                signatures.append(signature_of(view, entry))
                latest[record.run, record.signer] = signatures[-1][0]
    memberships = {}
    for entry, signature in signatures:
        covered = covered_by(view, entry.index, signature)
        positions = [position for position, each in enumerate(covered) if each.index in found]
        if len(positions) < len(covered):
            memberships[entry.index] = _membership(positions, [each.hash for each in covered])
    found.update({entry.index: entry for entry, _ in signatures})
    for agent in {agent for _, agent in latest} if keys else ():
        found.update({entry.index: entry for entry in key_history(view, agent)})
    return dict(sorted(memberships.items()))
