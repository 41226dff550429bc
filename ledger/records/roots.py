"""The three Merkle trees that a seal commits to. An open run has them too."""

from collections.abc import Iterable, Sequence

from ledger.records.hashing import counted_root, tag
from ledger.records.kinds.base import Entry
from ledger.records.kinds.reasoning import Decision, Edit
from ledger.tlog.merkle import leaf_hash, root_of

RECORDS = tag("run-records")
ATTRIBUTION = tag("attribution-dag")
AGGREGATION = tag("evidence-aggregation")
_STEP = tag("attribution-step")
_DECISION = tag("aggregated-decision")

STEP_KINDS = frozenset({"step", "decision", "message", "gap"})


def step_leaf(revision_ids: Sequence[bytes]) -> bytes:
    """Hash all revisions of one step. Each id covers that revision's contributor and edges."""
    return leaf_hash(_STEP + len(revision_ids).to_bytes(8) + root_of(revision_ids))


def decision_leaf(decision_id: bytes, binding: bytes) -> bytes:
    return leaf_hash(_DECISION + decision_id + binding)


class RunTrees:
    """The leaves of the three trees over `entries`, which are in log order. A seal among them is passed over."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self.ids: list[bytes] = []
        self.revisions: dict[str, list[bytes]] = {}
        self.decisions: dict[bytes, bytes] = {}
        for entry in entries:
            record = entry.record
            if (kind := record.kind) != "seal":
                self.ids.append(entry.hash)
            if kind in STEP_KINDS:
                self.revisions[record.name] = [entry.hash]
                if type(record) is Decision:
                    self.decisions[entry.hash] = decision_leaf(entry.hash, record.decision_evidence_binding_hash)
            elif type(record) is Edit:
                self.revisions[record.step].append(entry.hash)

    @property
    def step_leaves(self) -> list[bytes]:
        return list(map(step_leaf, self.revisions.values()))

    @property
    def records_root(self) -> bytes:
        return counted_root(RECORDS, self.ids)

    @property
    def attribution_dag_hash(self) -> bytes:
        return counted_root(ATTRIBUTION, self.step_leaves)

    @property
    def evidence_aggregation_tree(self) -> bytes:
        return counted_root(AGGREGATION, list(self.decisions.values()))
