"""What the service and its clients send each other, as JSON with bytes in base64, or as MessagePack."""

from __future__ import annotations

import hmac
import ipaddress
from base64 import b64encode
from typing import Annotated

from msgspec import Meta, Struct

from ledger.limits import MAX_LOOKUP, MAX_REQUEST_LEAVES
from ledger.lineage.caveats import Code
from ledger.records.kinds.base import Count, Hash
from ledger.verify.annex import KeyChange

JSON = "application/json"
MSGPACK = "application/msgpack"

_SENDER = slice(29, 33)  # of a stored body: the last four letters of its salt


class Grant(Struct, frozen=True, forbid_unknown_fields=True):
    """What a token allows.

    It writes as its `agents`, and registers their first keys. Imported records, which the log's importer signs, may
    also name those in `import_as`, where null is an unknown contributor. `runs` allows subjects, outcomes,
    continuations and seals. `bodies` implies `proofs`.
    """

    agents: frozenset[str] = frozenset()
    import_as: frozenset[str | None] = frozenset()
    import_as_anyone: bool = False
    runs: bool = False
    proofs: bool = False
    bodies: bool = False

    @property
    def contributes(self) -> bool:
        return bool(self.agents or self.import_as or self.import_as_anyone)

    def knows_text_of(self, agent: str | None) -> bool:
        return self.bodies or agent in self.agents

    def may_name(self, agent: str | None) -> bool:
        return agent in self.agents or agent in self.import_as or self.import_as_anyone


class Submit(Struct, forbid_unknown_fields=True):
    """Leaves in the order in which they are to be logged, and for each its stored body or null."""

    leaves: Annotated[list[bytes], Meta(min_length=1, max_length=MAX_REQUEST_LEAVES)]
    bodies: Annotated[list[bytes | None], Meta(max_length=MAX_REQUEST_LEAVES)]
    since: Count = 0
    receipts: bool = False


class Lookup(Struct, forbid_unknown_fields=True):
    """Asks for records by [run, name], or for those of `run` from index `start` on whose names begin with `prefix`."""

    names: Annotated[list[tuple[str, str]], Meta(max_length=MAX_LOOKUP)] = []
    run: str | None = None
    prefix: str = ""
    start: Count = 0
    bodies: bool = False
    since: Count = 0


class SignedCheckpoint(Struct, kw_only=True):
    """The log's checkpoint, and the proof that it extends the size given as `since`."""

    checkpoint: str
    consistency: list[Hash]


class HashPath(Struct):
    """An RFC 9162 proof."""

    path: list[Hash]


class Described(SignedCheckpoint):
    """The log, and what the caller's token allows."""

    origin: str
    key: str
    key_changes: list[KeyChange]
    grant: Grant


class Appended(SignedCheckpoint, omit_defaults=True):
    """Each leaf's index, or null for a signature that was not needed, and one `path` that proves them all.

    `completed` has the seals and continuations as the log made them, by their place in the request.
    """

    indexes: list[Count | None]
    path: list[Hash]
    completed: dict[Count, bytes] = {}
    receipts: list[str | None] = []


class FoundLeaf(Struct, omit_defaults=True, gc=False):
    """`removal` is the index of the notice that pruned or erased the body."""

    index: Count
    leaf: bytes
    body: bytes | None = None
    removal: Count | None = None


class LookedUp(SignedCheckpoint):
    """The records that exist, with the notices of their removed bodies, in log order. `next` is the next `start`."""

    records: list[FoundLeaf]
    path: list[Hash]
    next: Count | None = None


class Pseudonym(Struct, forbid_unknown_fields=True):
    text: str


class Problem(Struct):
    """Why a request was refused."""

    error: str


def with_sender(stored: bytes, token: str) -> bytes:
    """Return a stored body whose salt shows that `token` sent it, which allows that token to repeat it.

    The salt keeps 120 random bits, and ends in 24 bits of their HMAC under the token. Nothing depends on the text.
    """
    start = stored[: _SENDER.start]
    return start + b64encode(hmac.digest(token.encode(), start, "sha256")[:3]) + stored[_SENDER.stop :]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class ListedRun(Struct):
    """A run at a glance, as `ledger runs --json` prints it."""

    run: str
    number: int
    time: str | None
    last_time: str | None
    agents: list[str]
    records: int
    gaps: int
    sealed: bool
    outcome: str | None
    continues: str | None


class RunsPage(Struct):
    """`next` is the `start` of the next page, or null after the last."""

    runs: list[ListedRun]
    next: int | None
    warnings: list[str]
    warning_codes: list[Code]
