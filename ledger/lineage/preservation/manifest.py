"""What the guard is asked, and what it answers."""

from __future__ import annotations

from enum import StrEnum
from typing import Any

from msgspec import Struct

from ledger.errors import ConflictError
from ledger.lineage.directive import Directed
from ledger.lineage.recorded import Recorded
from ledger.tlog.keys import VerifierKey


class LineageVerdict(StrEnum):
    """What has become of the evidence of the disputable decisions."""

    NO_COMPRESSION = "NO_COMPRESSION"
    LINEAGE_PRESERVED = "LINEAGE_PRESERVED"
    RECONSTRUCTION_AVAILABLE = "RECONSTRUCTION_AVAILABLE"
    EVIDENCE_ERASED = "EVIDENCE_ERASED"
    LINEAGE_LOST = "LINEAGE_LOST"


class LineagePolicy(Struct, frozen=True, kw_only=True):
    """What must hold for PROCEED.

    `require_lineage_preservation` changes only the directive. A receipt is pending until all `verifiers` signed.
    """

    require_lineage_preservation: bool = True
    verifiers: tuple[VerifierKey | str, ...] = ()


class Receipted(Struct, frozen=True):
    """A compression's receipt, and the verifications that follow it."""

    record: Recorded
    verified_by: list[Recorded]

    def as_json(self) -> dict[str, Any]:
        signatures = [each.fields for each in self.verified_by]
        return {**self.record.brief(), **self.record.fields, "verifications": signatures}


class LineageManifest(Directed, frozen=True, kw_only=True):
    """The lineage verdict. It is true if the directive is PROCEED.

    `lost` and `erased` name the disputable decisions whose evidence is so; `affected` has them with their runs.
    """

    verdict: LineageVerdict
    manifest_digest: str
    run: str | None
    decisions: int  # the disputable ones
    exempt: int
    affected: dict[str, list[Recorded]]
    bodies: dict[str, int]
    receipts: list[Receipted]
    damage: list[str]  # the first few things that did not recompute

    @property
    def lost(self) -> list[str]:
        return [decision.name for decision in self.affected["lost"]]

    @property
    def erased(self) -> list[str]:
        return [decision.name for decision in self.affected["erased"]]

    def as_json(self) -> dict[str, Any]:
        return {
            "verdict": str(self.verdict),
            "directive": self.directive,
            "manifest_digest": self.manifest_digest,
            "run": self.run,
            "decisions": self.decisions,
            "exempt": self.exempt,
            "lost": self.lost,
            "erased": self.erased,
            "affected": {how: [each.brief() for each in records] for how, records in self.affected.items()},
            "bodies": self.bodies,
            "compression_transformation_receipt": [each.as_json() for each in self.receipts],
            "damage": self.damage,
            **self.limits_json(),
        }


class LineageLostError(ConflictError):
    """A plan would prune what a disputable decision rests on. Nothing was changed."""

    def __init__(self, message: str, manifest: LineageManifest) -> None:
        super().__init__(message)
        self.manifest = manifest
