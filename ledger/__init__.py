"""An append-only Merkle provenance ledger for AI agents.

Names are imported on first use, so that verifying a proof loads no database.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ledger.errors import (
    ConflictError,
    ForbiddenError,
    InputError,
    LedgerError,
    LossError,
    MissingExtraError,
    NotFoundError,
    RollbackError,
    StorageError,
    VerificationError,
)

if TYPE_CHECKING:
    from ledger.api.file_references import check_file, file_reference
    from ledger.api.ledger import AsyncLedger, Ledger
    from ledger.api.verify_path import verify_path
    from ledger.client import AsyncClient, Client
    from ledger.integrations.swarm.tracer import SwarmTracer
    from ledger.lineage.argument.trace import SwarmTrace
    from ledger.lineage.attribution.guard import AttributionPolicy, AttributionVerdict
    from ledger.lineage.preservation.manifest import LineageLostError, LineagePolicy, LineageVerdict
    from ledger.lineage.recorded import Recorded
    from ledger.recording.handle import Handle
    from ledger.recording.proof import Proof
    from ledger.recording.receipt import Receipt
    from ledger.recording.run import Agent, AsyncAgent, AsyncRun, Run
    from ledger.report.page import make_report
    from ledger.tlog.keys import Ed25519Signer, Signer, VerifierKey
    from ledger.verified.result import Verified
    from ledger.verified.verify_proof import verify_proof
    from ledger.verify.trust import Trust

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

__all__ = [  # noqa: RUF022 (in the order of the API reference)
    "Ledger",
    "Run",
    "Agent",
    "Handle",
    "Receipt",
    "Proof",
    "verify_proof",
    "verify_path",
    "Verified",
    "Trust",
    "Recorded",
    "AsyncLedger",
    "AsyncRun",
    "AsyncAgent",
    "Client",
    "AsyncClient",
    "AttributionPolicy",
    "AttributionVerdict",
    "LineagePolicy",
    "LineageVerdict",
    "SwarmTracer",
    "SwarmTrace",
    "make_report",
    "file_reference",
    "check_file",
    "Signer",
    "Ed25519Signer",
    "VerifierKey",
    "LedgerError",
    "InputError",
    "NotFoundError",
    "ConflictError",
    "LineageLostError",
    "ForbiddenError",
    "MissingExtraError",
    "VerificationError",
    "StorageError",
    "RollbackError",
    "LossError",
]


if not TYPE_CHECKING:  # or a type checker would take any misspelt name for one of ours

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'ledger' has no attribute {name!r}")
        return getattr(import_module(f"ledger.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
