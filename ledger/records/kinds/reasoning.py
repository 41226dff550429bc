"""Evidence, steps, edits and decisions, with the sets and gaps that they may cite."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from ledger.errors import InputError
from ledger.limits import MAX_DIRECT_LINKS
from ledger.records.hashing import tag, tagged_hash
from ledger.records.kinds.base import Contribution, Hash, Relation, RuleView

Millionths = Annotated[int, Meta(ge=0, le=1_000_000)]
Action = Literal["refine", "correct", "reframe"]
Exemption = Literal["exploratory", "reverifiable"]

CITABLE = frozenset({"evidence", "step", "edit", "decision", "message", "gap"})
CITATIONS = Relation(CITABLE | {"set"})

_BINDING = tag("decision-evidence-binding")


def binding_hash(evidence_ids: bytes) -> bytes:
    """Return the `decision_evidence_binding_hash` of distinct ids that are sorted and joined."""
    return tagged_hash(_BINDING, evidence_ids)


class Evidence(Contribution, tag="evidence"):
    RELATIONS: ClassVar = {"derived_from": CITATIONS}


class Step(Contribution, tag="step"):
    """A step as it was first proposed."""

    confidence: Millionths | None = None

    RELATIONS: ClassVar = {"derived_from": CITATIONS}


class Edit(Contribution, tag="edit"):
    """A revision of a step. Revising several revisions merges them; revising a gap admits a lost history."""

    action: Action
    step: str
    confidence: Millionths | None = None

    RELATIONS: ClassVar = {
        "revises": Relation(frozenset({"step", "edit", "gap"}), same_run=True, least=1, most=MAX_DIRECT_LINKS),
        "derived_from": CITATIONS,
    }

    def derive(self, view: RuleView) -> Mapping[str, Any]:
        revised = [view.target(link).record for link in self.links if link.relation == "revises"]
        steps = {record.step if isinstance(record, Edit) else record.name for record in revised}
        if len(steps) > 1:
            raise InputError(f"an edit can merge only revisions of one step, not of {sorted(steps)}")
        return {"step": steps.pop()}


class Decision(Contribution, tag="decision"):
    decision_evidence_binding_hash: Hash
    confidence: Millionths | None = None
    outcome: bool = False
    exemption: Exemption | None = None  # not open to dispute, so its evidence may be pruned
    shown: bool = False  # the evidence is what the agent was shown, which may be more than it relied on

    RELATIONS: ClassVar = {"evidence": CITATIONS, "derived_from": CITATIONS}

    def check(self, view: RuleView) -> None:
        if self.exemption == "reverifiable" and any(link.relation == "evidence" for link in self.links):
            raise InputError("a decision that binds evidence depends on it, so it cannot be declared reverifiable")

    def derive(self, view: RuleView) -> Mapping[str, Any]:
        return {"decision_evidence_binding_hash": binding_hash(view.expanded_ids(self, "evidence"))}


class Set(Contribution, tag="set"):
    """A list of records and of earlier sets. A link to it stands for a link to each member."""

    RELATIONS: ClassVar = {"member": Relation(CITABLE), "subset": Relation(frozenset({"set"}))}
    BODY = "never"


class Gap(Contribution, tag="gap"):
    """Stands for something that is known to have existed and was not recorded."""
