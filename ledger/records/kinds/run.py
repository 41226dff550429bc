"""The operator's records inside a run: whom it concerns, what it continues, its outcome and its seal."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from ledger.errors import InputError
from ledger.records.kinds.base import UNSET_HASH, Count, Hash, Relation, RuleView, RunMark
from ledger.records.roots import RunTrees


class Subjects(RunMark, tag="subjects"):
    """Its body lists the people whom the run concerns."""

    BODY = "always"


class Continuation(RunMark, tag="continuation"):
    RELATIONS: ClassVar = {"continues": Relation(frozenset({"seal"}), least=1, most=1)}


class Outcome(RunMark, tag="outcome"):
    """Marks a decision as the run's outcome after the decision was recorded."""

    RELATIONS: ClassVar = {"marks": Relation(frozenset({"decision"}), same_run=True, least=1, most=1)}


class Seal(RunMark, tag="seal"):
    """Closes a run, and commits to three trees over it: see `RunTrees`."""

    records: Count
    records_root: Hash
    steps: Count
    attribution_dag_hash: Hash
    decisions: Count
    evidence_aggregation_tree: Hash

    BODY = "optional"

    @classmethod
    def draft(cls) -> Self:
        return cls(0, UNSET_HASH, 0, UNSET_HASH, 0, UNSET_HASH, v=1)

    def derive(self, view: RuleView) -> Mapping[str, Any] | None:
        if not view.holds_whole(self.run):
            return None
        trees = RunTrees(view.run_entries(self.run))
        if not trees.ids:
            raise InputError(f"run {self.run!r} has no records to seal")
        return {
            "records": len(trees.ids),
            "records_root": trees.records_root,
            "steps": len(trees.revisions),
            "attribution_dag_hash": trees.attribution_dag_hash,
            "decisions": len(trees.decisions),
            "evidence_aggregation_tree": trees.evidence_aggregation_tree,
        }
