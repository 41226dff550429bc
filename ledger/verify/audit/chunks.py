"""The half of an audit that needs no state: each leaf's form, its body, agents' signatures, and the tree."""

from collections.abc import Iterator

from msgspec import Struct

from ledger.errors import InputError, VerificationError
from ledger.limits import MAX_STORED_BODY_BYTES
from ledger.records.body import commitment
from ledger.records.codec import decode_canonical
from ledger.records.kinds.signing import AgentSignature
from ledger.records.view import describe, is_malformed
from ledger.tlog.merkle import leaf_hash, node_hash, pair_up
from ledger.verify.audit.source import LogSource

CHUNK_HEIGHT = 10
CHUNK = 1 << CHUNK_HEIGHT

NO_BODY, PRESENT, ABSENT, MALFORMED = range(4)


class Checked(Struct, array_like=True):
    """The rules are applied to these very leaves, so a source cannot show them one log and the tree another."""

    leaves: list[bytes]
    hashes: list[bytes]
    root: bytes
    bodies: bytes  # one of NO_BODY, PRESENT, ABSENT and MALFORMED for each leaf


def read_leaves(source: LogSource, start: int, stop: int) -> list[bytes]:
    leaves = source.leaves(start, stop)
    if len(leaves) != stop - start:
        raise VerificationError(f"records {start} to {stop - 1} are not all there")
    return leaves


def check_chunks(source: LogSource, origin: str, size: int, first: int, step: int) -> Iterator[Checked]:
    for start in range(first * CHUNK, size, step * CHUNK):
        yield _check_chunk(source, origin, start, min(start + CHUNK, size))


def _check_chunk(source: LogSource, origin: str, start: int, stop: int) -> Checked:
    leaves = read_leaves(source, start, stop)
    hashes = list(map(leaf_hash, leaves))
    root = check_tree(source, hashes, 0, start)
    states = bytearray()
    bodies = source.bodies(start, stop)
    for leaf in leaves:
        record = None
        try:
            record = decode_canonical(leaf)
            stored = next(bodies)
            if stored is None:
                if type(record) is AgentSignature:
                    record.check_signature(origin)
                states.append(NO_BODY if record.body is None else ABSENT)
            elif commitment(stored) == record.body and len(stored) <= MAX_STORED_BODY_BYTES:
                states.append(MALFORMED if is_malformed(stored) else PRESENT)
            else:
                raise InputError("its body does not match its commitment")
        except (InputError, VerificationError) as error:
            what = f" ({describe(record)})" if record else ""
            raise VerificationError(f"record {start + len(states)}{what} breaks a rule: {error}") from None
    return Checked(leaves, hashes, root, bytes(states))


def check_tree(source: LogSource, row: list[bytes], level: int, start: int, tail: bytes | None = None) -> bytes:
    """Return the root over an aligned row of nodes, having compared it and the rows above with the stored ones.

    `tail` is the root of the leaves to the right of the row, too few to fill one of its nodes.
    """
    while row:
        stored = source.nodes(level, start, start + len(row))
        if stored is not None and stored != b"".join(row):
            at = next((at for at, node in enumerate(row) if stored[32 * at : 32 * at + 32] != node), len(row) - 1)
            what = f"record {start + at}" if level == 0 else f"node {start + at} of level {level}"
            raise VerificationError(f"{what} does not match the hash that is stored for it: one of them was changed")
        if len(row) & 1:
            tail = row[-1] if tail is None else node_hash(row[-1], tail)
        row, level, start = pair_up(row), level + 1, start >> 1
    assert tail is not None
    return tail
