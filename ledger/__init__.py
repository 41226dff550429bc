"""An append-only Merkle provenance ledger for AI agents.

Names are imported on first use, so that verifying a proof loads no database.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ledger.errors import (
    ConflictError,
    InputError,
    LedgerError,
    MissingExtraError,
    NotFoundError,
    RollbackError,
    StorageError,
    VerificationError,
)

if TYPE_CHECKING:
    from ledger.api.file_references import check_file as check_file
    from ledger.api.file_references import file_reference as file_reference
    from ledger.api.ledger import AsyncLedger as AsyncLedger
    from ledger.api.ledger import Ledger as Ledger
    from ledger.api.verify_path import verify_path as verify_path
    from ledger.client import AsyncClient as AsyncClient
    from ledger.client import Client as Client
    from ledger.integrations.swarm.tracer import SwarmTracer as SwarmTracer
    from ledger.lineage.argument.trace import SwarmTrace as SwarmTrace
    from ledger.lineage.attribution.guard import AttributionPolicy as AttributionPolicy
    from ledger.lineage.attribution.guard import AttributionVerdict as AttributionVerdict
    from ledger.lineage.preservation.manifest import LineageLostError as LineageLostError
    from ledger.lineage.preservation.manifest import LineagePolicy as LineagePolicy
    from ledger.lineage.preservation.manifest import LineageVerdict as LineageVerdict
    from ledger.lineage.recorded import Recorded as Recorded
    from ledger.recording.handle import Handle as Handle
    from ledger.recording.proof import Proof as Proof
    from ledger.recording.receipt import Receipt as Receipt
    from ledger.recording.run import Agent as Agent
    from ledger.recording.run import AsyncAgent as AsyncAgent
    from ledger.recording.run import AsyncRun as AsyncRun
    from ledger.recording.run import Run as Run
    from ledger.report.page import make_report as make_report
    from ledger.tlog.keys import Ed25519Signer as Ed25519Signer
    from ledger.tlog.keys import Signer as Signer
    from ledger.tlog.keys import VerifierKey as VerifierKey
    from ledger.verified.result import Verified as Verified
    from ledger.verified.verify_proof import verify_proof as verify_proof
    from ledger.verify.trust import Trust as Trust

_MODULES = {
    "client": ["AsyncClient", "Client"],
    "api.ledger": ["AsyncLedger", "Ledger"],
    "recording.run": ["Agent", "AsyncAgent", "AsyncRun", "Run"],
    "integrations.swarm.tracer": ["SwarmTracer"],
    "api.file_references": ["check_file", "file_reference"],
    "api.verify_path": ["verify_path"],
    "verified.verify_proof": ["verify_proof"],
    "lineage.attribution.guard": ["AttributionPolicy", "AttributionVerdict"],
    "lineage.argument.trace": ["SwarmTrace"],
    "lineage.preservation.manifest": ["LineageLostError", "LineagePolicy", "LineageVerdict"],
    "lineage.recorded": ["Recorded"],
    "recording.handle": ["Handle"],
    "report.page": ["make_report"],
    "tlog.keys": ["Ed25519Signer", "Signer", "VerifierKey"],
    "recording.proof": ["Proof"],
    "recording.receipt": ["Receipt"],
    "verified.result": ["Verified"],
    "verify.trust": ["Trust"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

__all__ = [
    "ConflictError",
    "InputError",
    "LedgerError",
    "MissingExtraError",
    "NotFoundError",
    "RollbackError",
    "StorageError",
    "VerificationError",
]
__all__ += list(_HOMES)


if not TYPE_CHECKING:  # or a type checker would take any misspelt name for one of ours

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'ledger' has no attribute {name!r}")
        return getattr(import_module(f"ledger.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
