"""The half of an audit that needs no state: each leaf's form, its body, agents' signatures, and the tree."""

from collections.abc import Iterator

from msgspec import Struct

from ledger.errors import InputError, VerificationError
from ledger.limits import MAX_STORED_BODY_BYTES
from ledger.records.body import commitment
from ledger.records.codec import AnyKind, decode_canonical
from ledger.records.kinds.base import Record
from ledger.records.kinds.signing import AgentSignature
from ledger.records.view import describe, is_malformed
from ledger.tlog.merkle import leaf_hash, pair_up, root_of
from ledger.verify.audit.source import LogSource

GROUP_HEIGHT = 8
GROUP = 1 << GROUP_HEIGHT  # leaves under one of the hashes that an audit keeps
CHUNK = 4 * GROUP

NO_BODY, PRESENT, ABSENT, MALFORMED, PRUNED, ERASED = range(6)


class BrokenRuleError(VerificationError):
    """The fault is in a record itself, and not in the files that hold it."""


class Hashes(Struct, array_like=True):
    """All that an audit keeps of the tree: the root of each full group, and the ids of the leaves after those."""

    roots: list[bytes] = []
    tail: list[bytes] = []

    @property
    def size(self) -> int:
        return len(self.roots) * GROUP + len(self.tail)

    @property
    def root(self) -> bytes:
        return root_of([*self.roots, root_of(self.tail)] if self.tail else self.roots)

    def extended(self, ids: list[bytes]) -> "Hashes":
        row = self.tail + ids
        full = len(row) - len(row) % GROUP
        return Hashes(self.roots + [root_of(row[at : at + GROUP]) for at in range(0, full, GROUP)], row[full:])


class Checked(Struct, array_like=True):
    """The rules are applied to these very leaves, so a source cannot show them one log and the tree another."""

    leaves: list[bytes]
    ids: list[bytes]
    records: list[AnyKind]  # the leaves decoded, which are quicker to pass on than to decode again
    hashes: Hashes  # of the groups that these leaves lie in
    bodies: bytes  # one of NO_BODY, PRESENT, ABSENT and MALFORMED for each leaf


class IndexRange(Struct, frozen=True):
    """The records that are to be checked. `before` has the ids of the earlier ones in the first one's group."""

    origin: str
    start: int
    stop: int
    before: list[bytes]

    @property
    def chunks(self) -> range:
        return range(self.start // CHUNK, -(-self.stop // CHUNK) if self.start < self.stop else 0)


def read_leaves(source: LogSource, start: int, stop: int) -> list[bytes]:
    leaves = source.leaves(start, stop)
    if len(leaves) != stop - start:
        raise VerificationError(f"records {start} to {stop - 1} are not all there")
    return leaves


def check_chunks(source: LogSource, span: IndexRange) -> Iterator[Checked]:
    return (check_chunk(source, span, number) for number in span.chunks)


def check_chunk(source: LogSource, span: IndexRange, number: int) -> Checked:
    start, stop = max(number * CHUNK, span.start), min((number + 1) * CHUNK, span.stop)
    before = span.before if start == span.start else []
    leaves = read_leaves(source, start, stop)
    ids = list(map(leaf_hash, leaves))
    row = before + ids
    roots = check_tree(source, row, 0, start - len(before), GROUP_HEIGHT)
    records, states = check_leaves(span.origin, start, leaves, source.bodies(start, stop))
    return Checked(leaves, ids, records, Hashes(roots, row[len(roots) * GROUP :]), states)


def check_leaves(
    origin: str, start: int, leaves: list[bytes], bodies: Iterator[bytes | None]
) -> tuple[list[Record], bytes]:
    """Check each leaf's form, its body, and its signature if it is one. Return the records and their bodies' states."""
    records, states = list[Record](), bytearray()
    try:
        for at, leaf in enumerate(leaves):  # noqa: B007 (an error names it)
            records.append(record := decode_canonical(leaf))
            stored, committed = next(bodies), record.body
            if stored is None:
                states.append(NO_BODY if committed is None else ABSENT)
            elif commitment(stored) == committed and len(stored) <= MAX_STORED_BODY_BYTES:
                states.append(MALFORMED if is_malformed(stored) else PRESENT)
            else:
                raise VerificationError("its body does not match its commitment")
        # These come last, together: each would push the code above out of the processor's cache.
        for at, record in enumerate(records):  # noqa: B007
            if type(record) is AgentSignature:
                record.check_signature(origin)
    except (InputError, VerificationError) as error:
        what = f" ({describe(records[at])})" if at < len(records) else ""
        kind = BrokenRuleError if isinstance(error, InputError) else VerificationError
        raise kind(f"record {start + at}{what} breaks a rule: {error}") from None
    return records, bytes(states)


def check_tree(source: LogSource, row: list[bytes], level: int, start: int, top: int | None = None) -> list[bytes]:
    """Compare an aligned row of nodes, and the full nodes above it, with the stored ones. Return the row at `top`."""
    while row and level != top:
        stored = source.nodes(level, start, start + len(row))
        if stored is not None and stored != b"".join(row):
            at = next((at for at, node in enumerate(row) if stored[32 * at : 32 * at + 32] != node), len(row) - 1)
            what = f"record {start + at}" if level == 0 else f"node {start + at} of level {level}"
            raise VerificationError(f"{what} does not match the hash that is stored for it: one of them was changed")
        row, level, start = pair_up(row), level + 1, start >> 1
    return row
