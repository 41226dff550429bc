"""The proof of a run, for a viewer that has files and no ledger."""

import os

from msgspec.structs import replace

from ledger.api.verify_path import is_export
from ledger.engine.assemble_proof import ProofRequest, Signed, assemble
from ledger.errors import VerificationError
from ledger.limits import MAX_PROOF_BYTES
from ledger.lineage.queries import Queries, source_of
from ledger.tlog.tiles import TILE_WIDTH, tile_reader
from ledger.util.files import read_limited
from ledger.verified.result import Verified
from ledger.verified.verify_proof import verify_proof
from ledger.verify.export.read import ExportSource
from ledger.verify.export.safe_folder import Confined

_TILE_BYTES = 32 * TILE_WIDTH


def proof_from(path: str, verified: Queries, run: str) -> bytes:
    """Make it from an export. A proof has too little of the tree to make another, so it is handed out itself.

    Raises:
        VerificationError: The files are no longer those that were verified.
    """
    assert isinstance(verified, Verified)
    source_of(verified).view.require_run(run)
    if is_export(path):
        folder, annex = Confined(os.path.realpath(path)), replace(ExportSource(path).annex, statements=())
        nodes = tile_reader(verified.checkpoint, lambda tile: folder.find(tile, _TILE_BYTES))
        log = Signed(verified.signed_checkpoint, nodes, lambda _: annex)
        proof = bytes(assemble(source_of(verified).view, log, ProofRequest("run", run, None)))
    else:
        proof = read_limited(path, MAX_PROOF_BYTES, "proof")
    if verify_proof(proof, verified.key).checkpoint != verified.checkpoint:
        raise VerificationError("the proof has changed since it was verified")
    return proof
