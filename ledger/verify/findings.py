"""What a verification found: facts, which `ledger.verified.claims` puts into words."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from ledger.records.body import BodyState
from ledger.records.view import Entry, LogView
from ledger.verify.agents import Signers
from ledger.verify.checkpoint import VerifiedCheckpoint
from ledger.verify.trust import EarlierAudit

Scope = Literal["receipt", "record", "history", "run", "log"]
Restart = Literal["no audit", "other log", "other key", "other terms", "damage", "older statement"]


class Findings(Struct, frozen=True, kw_only=True):
    """The facts about files that passed every check. `view` holds the verified records and nothing else."""

    scope: Scope
    view: LogView
    checkpoint: VerifiedCheckpoint
    signers: Signers
    records: int
    last: int  # the highest index among the records
    subject: Entry | None = None  # what a proof or a receipt names
    own: tuple[Entry, ...] = ()  # the records that it is about, in log order
    bodies: Mapping[BodyState, int] = {}
    malformed: Entry | None = None  # the first record whose body is so
    listed_in: tuple[int, ...] = ()  # the numbers of the compressions whose tree holds the subject
    seals: int = 0  # of a whole log
    marked_outcomes: int = 0
    true_statements: int = 0  # the monitors' statements whose index an audit has recomputed
    resumed_at: int = 0  # the records before it were checked by an earlier audit, and not again
    restart: Restart | None = None  # why an audit with a cache began at the first record
    to_keep: EarlierAudit | None = None  # for the cache, if this audit adds to it
    is_updating: bool = False  # an export whose update has not finished
    other_files: tuple[str, ...] = ()  # in an export's folder, and checked by nothing
    is_destroying: bool = False  # a ledger whose files still hold removed bodies that are queued for destruction
