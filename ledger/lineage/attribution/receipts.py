"""Three of the four recorded elements. Each is a reading of signed records, so a proof file yields the same."""

from typing import Any

from msgspec import Struct

from ledger.lineage.caveats import Result
from ledger.records.view import Assurance


class Act(Struct, frozen=True):
    """One revision. `rejected` is None if its body is absent, and empty if nothing was rejected."""

    name: str
    id: str
    agent: str | None
    assurance: Assurance
    action: str
    rejected: list[Any] | None


class ContributionReceipt(Result):
    """Who proposed a step, and who edited it. `proposal` is None if its first revision was not recorded."""

    run: str
    step: str
    proposal: Act | None
    edits: list[Act]


class SignedRevision(Struct, frozen=True):
    """`revises` are ids inside this revision's leaf. `signature`, in record `signature_index`, covers its id."""

    name: str
    id: str
    agent: str | None
    assurance: Assurance
    action: str
    revises: list[str]
    key: str
    signature: str
    signature_index: int


class EditLineage(Result):
    """A step's signed revisions. `root` is the step's leaf in the tree of the `attribution_dag_hash`.

    `whole` is False if the first revision was not recorded, or if a proof cannot show that no edit is left out.
    """

    run: str
    step: str
    revisions: list[SignedRevision]
    heads: list[str]
    root: str
    whole: bool


class Belief(Struct, frozen=True):
    """None means that no confidence was stated, which is not the same as 0."""

    run: str
    name: str
    agent: str | None
    assurance: Assurance
    confidence: float | None


class ConfidenceReceipt(Result):
    """Each contributor's confidence. Only a decision has a `chain_confidence`, and it is never computed."""

    contributions: list[Belief]
    chain_confidence: float | None
