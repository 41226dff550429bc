"""Makes receipts and proofs from the store."""

from __future__ import annotations

from functools import partial

from msgspec.structs import replace

from ledger.engine.anchors.monitored import completion
from ledger.engine.anchors.stored import annex_of, cosigned_checkpoint
from ledger.engine.assemble_proof import ProofRequest, Signed, assemble
from ledger.errors import InputError, VerificationError
from ledger.lineage.reading import RunRef, find_record
from ledger.recording.proof import Proof
from ledger.recording.receipt import Receipt
from ledger.records.refs import Ref
from ledger.store.address import Address
from ledger.store.view import StoredView
from ledger.tlog.checkpoint import Checkpoint, check_extends
from ledger.tlog.merkle import prove_consistency
from ledger.verify.proof_file import Consistency
from ledger.verify.trust import load_checkpoint


def receipt(view: StoredView, record: Ref, run: RunRef | None) -> Receipt:
    entry = find_record(view, record, run)
    return Receipt.of(entry, cosigned_checkpoint(view, entry.index), view.snapshot.read_node)


def prove(
    view: StoredView, request: ProofRequest, withhold: bool, other_runs: bool, since: bytes | Address | None
) -> Proof:
    """Prove a record, the history of its step, or a run."""
    snapshot = view.snapshot
    log = Signed(snapshot.checkpoint, snapshot.read_node, partial(annex_of, view), partial(completion, view))
    proof = assemble(view, log, request, withhold, other_runs)
    return proof if since is None else replace(proof, consistency=_consistency(view, load_checkpoint(since)))


def _consistency(view: StoredView, since: bytes) -> Consistency:
    snapshot = view.snapshot
    try:
        earlier = Checkpoint.unverified(since)
    except VerificationError as error:
        raise InputError(f"the earlier checkpoint cannot be read: {error}") from None
    path = prove_consistency(earlier.size, view.size, snapshot.read_node) if 0 < earlier.size < view.size else []
    check_extends(earlier, Checkpoint.unverified(snapshot.checkpoint), path)
    return Consistency(since.decode(), path)
