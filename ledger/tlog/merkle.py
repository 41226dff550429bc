"""Merkle tree hashes and proofs (RFC 9162 section 2.1).

The RFC splits a tree from the top. Pairing nodes from the bottom, with an odd last node moving up unchanged, gives
the same tree without recursion. Node (level, index) covers the 2**level leaves from `index << level`; only the last
node of a level can be incomplete. The loops spell out `node_hash`, because a call is dear beside one SHA-256.
"""

from collections.abc import Callable, Sequence
from hashlib import sha256
from operator import lt

from ledger.errors import InputError, VerificationError
from ledger.tlog.encoding import HASH_SIZE

EMPTY_ROOT = sha256().digest()

NodeReader = Callable[[int, int], bytes]
"""Maps (level, index) to the hash of that subtree. It is asked for complete subtrees only."""

Paths = dict[tuple[int, int], list[bytes]]  # the siblings of a node and of its ancestors, by its level and index


def leaf_hash(entry: bytes) -> bytes:
    return sha256(b"\x00" + entry).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def pair_up(hashes: Sequence[bytes]) -> list[bytes]:
    """Return the parents of the complete pairs. An odd last hash is left out."""
    nodes = iter(hashes)
    return [sha256(b"\x01" + left + right).digest() for left, right in zip(nodes, nodes, strict=False)]


def root_of(leaf_hashes: Sequence[bytes]) -> bytes:
    """Return the root over these leaves (section 2.1.1)."""
    nodes = leaf_hashes
    while len(nodes) > 1:
        nodes = [*pair_up(nodes), nodes[-1]] if len(nodes) & 1 else pair_up(nodes)
    return nodes[0] if nodes else EMPTY_ROOT


def memory_reader(leaf_hashes: Sequence[bytes]) -> NodeReader:
    """Hash every complete subtree now, at one hash a leaf, and serve them from memory."""
    levels = [list(leaf_hashes)]
    while len(levels[-1]) > 1:
        levels.append(pair_up(levels[-1]))
    return lambda level, index: levels[level][index]


def root_at(size: int, read: NodeReader) -> bytes:
    """Return the root over the first `size` leaves. Reads one node for each set bit of `size`."""
    if size < 0:
        raise InputError(f"a tree cannot have {size} leaves")
    return _tail_root(0, size, read) if size else EMPTY_ROOT


def prove_inclusion(index: int, size: int, read: NodeReader) -> list[bytes]:
    """Return the leaf's siblings from the bottom up (section 2.1.3.1)."""
    if not 0 <= index < size:
        raise InputError(f"a tree of size {size} has no leaf {index}")
    return _path(0, index, size, read)


def check_inclusion(leaf_hash: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes) -> None:
    """Raise VerificationError unless the leaf is at `index` under `root` (section 2.1.3.2).

    A path does not pin the size, so `size` and `root` must both come from a verified checkpoint.
    """
    if not 0 <= index < size:
        raise VerificationError(f"a tree of size {size} has no leaf {index}")
    inner, length = _path_shape(index, size - 1)
    if len(proof) != length:
        raise VerificationError(f"the inclusion proof has {len(proof)} hashes; leaf {index} of {size} needs {length}")
    _check_hash_sizes((leaf_hash, *proof))
    node, turns = leaf_hash, index | (-1 << inner)
    for sibling in proof:
        node = sha256(b"\x01" + sibling + node if turns & 1 else b"\x01" + node + sibling).digest()
        turns >>= 1
    if node != root:
        raise VerificationError(f"the inclusion proof for leaf {index} does not lead to the root at size {size}")


def prove_consistency(old_size: int, size: int, read: NodeReader) -> list[bytes]:
    """Return the proof that the tree of `old_size` is a prefix of the tree of `size` (section 2.1.4.1).

    It is the old tree's last complete subtree and that node's path. It is empty from size 0 and between equal sizes.
    """
    if not 0 <= old_size <= size:
        raise InputError(f"a tree of size {size} does not extend one of size {old_size}")
    if old_size in (0, size):
        return []
    level, index = _last_subtree(old_size)
    path = _path(level, index, size, read)
    # At index 0 the subtree is the whole old tree, whose root the verifier has.
    return [read(level, index), *path] if index else path


def check_consistency(old_size: int, size: int, proof: Sequence[bytes], old_root: bytes, root: bytes) -> None:
    """Raise VerificationError unless the old tree is a prefix of the new one (section 2.1.4.2).

    The RFC defines no proof from size 0, so that is refused here. `checkpoint.check_extends` allows it.
    """
    if not 0 < old_size <= size:
        raise VerificationError(f"no consistency proof leads from size {old_size} to size {size}")
    if old_size == size:
        if old_root != root:
            raise VerificationError(f"two trees of size {size} have different roots")
        if proof:
            raise VerificationError("the consistency proof between equal sizes must be empty")
        return
    level, index = _last_subtree(old_size)
    inner, length = _path_shape(index, (size - 1) >> level)
    length += index > 0
    if len(proof) != length:
        raise VerificationError(
            f"the consistency proof has {len(proof)} hashes; size {old_size} to size {size} needs {length}"
        )
    hashes = proof if index else (old_root, *proof)
    _check_hash_sizes(hashes)
    old = new = hashes[0]
    turns = index | (-1 << inner)
    for sibling in hashes[1:]:
        if turns & 1:
            old, new = node_hash(sibling, old), node_hash(sibling, new)
        else:
            new = node_hash(new, sibling)
        turns >>= 1
    if old != old_root:
        raise VerificationError(f"the consistency proof does not lead to the older root, at size {old_size}")
    if new != root:
        raise VerificationError(f"the consistency proof does not lead to the newer root, at size {size}")


def prove_subset(indexes: Sequence[int], size: int, read: NodeReader, paths: Paths | None = None) -> list[bytes]:
    """Return one proof for many leaves: each sibling that the leaves do not determine, given once.

    Hashes go level by level from the bottom, left to right. So one index gives the RFC's inclusion path, and all
    indexes give an empty proof. This format is the project's own. Proofs in one tree that are given the same `paths`
    share the work on their upper parts.
    """
    if fault := _subset_fault(indexes, size):
        raise InputError(fault)
    proof: list[bytes] = []
    level, known = 0, dict.fromkeys(indexes)
    while len(known) > 1:
        wanted = [index ^ 1 for index in known if index ^ 1 not in known]
        complete = size >> level
        proof += [read(level, index) for index in wanted if index < complete]
        if wanted and wanted[-1] == complete and complete << level < size:
            proof.append(_tail_root(complete << level, size, read))
        level, known = level + 1, {index >> 1: None for index in known}
    return proof + _shared_path(level, next(iter(known)), size, read, {} if paths is None else paths)


def subset_root(leaves: Sequence[tuple[int, bytes]], size: int, proof: Sequence[bytes]) -> bytes:
    """Return the root implied by (index, leaf hash) pairs and their `prove_subset` proof, in linear time.

    Nothing is proved until the caller compares the result with the root of a verified checkpoint of this size.
    """
    indexes = [index for index, _ in leaves]
    nodes = [node for _, node in leaves]
    if fault := _subset_fault(indexes, size):
        raise VerificationError(fault)
    _check_hash_sizes(nodes)
    _check_hash_sizes(proof)
    supply = iter(proof)
    take, last = supply.__next__, size - 1
    try:
        while last:
            indexes, nodes = _climb(indexes, nodes, last, take)
            last >>= 1
    except StopIteration:
        raise VerificationError(f"the proof is too short for these leaves in a tree of size {size}") from None
    if next(supply, None) is not None:
        raise VerificationError(f"the proof is too long for these leaves in a tree of size {size}")
    return nodes[0]


def _climb(
    indexes: list[int], nodes: list[bytes], last: int, take: Callable[[], bytes]
) -> tuple[list[int], list[bytes]]:
    """Return the indexes and hashes of the nodes' parents. `last` is the level's last index."""
    parent_indexes, parents = [], []
    at, count = 0, len(indexes)
    while at < count:
        index, node = indexes[at], nodes[at]
        at += 1
        if index & 1:
            node = sha256(b"\x01" + take() + node).digest()
        elif at < count and indexes[at] == index + 1:
            node = sha256(b"\x01" + node + nodes[at]).digest()
            at += 1
        elif index < last:
            node = sha256(b"\x01" + node + take()).digest()
        parent_indexes.append(index >> 1)
        parents.append(node)
    return parent_indexes, parents


def _tail_root(start: int, size: int, read: NodeReader) -> bytes:
    """Return the hash of the node on the tree's right edge that covers leaves [start, size)."""
    node = b""
    while size > start:
        width = size & -size
        size -= width
        level = width.bit_length() - 1
        peak = read(level, size >> level)
        node = sha256(b"\x01" + peak + node).digest() if node else peak
    return node


def _path(level: int, index: int, size: int, read: NodeReader) -> list[bytes]:
    """Return the siblings of node (level, index) and of its ancestors."""
    path = []
    while (size - 1) >> level:
        sibling = index ^ 1
        if sibling < size >> level:
            path.append(read(level, sibling))
        elif sibling << level < size:
            path.append(_tail_root(sibling << level, size, read))
        level += 1
        index >>= 1
    return path


def _shared_path(level: int, index: int, size: int, read: NodeReader, paths: Paths) -> list[bytes]:
    """`_path` with a memory. Without it, the service takes 8% more CPU time on single records from 64 connections."""
    if not (size - 1) >> level:
        return []
    path = paths.get((level, index))
    if path is None:
        sibling, path = index ^ 1, _shared_path(level + 1, index >> 1, size, read, paths)
        if sibling < size >> level:
            path = [read(level, sibling), *path]
        elif sibling << level < size:
            path = [_tail_root(sibling << level, size, read), *path]
        paths[level, index] = path
    return path


def _path_shape(index: int, last: int) -> tuple[int, int]:
    """Return how many steps the path takes to meet the tree's right edge, and its whole length.

    Below that point the bits of `index` give each sibling's side. From there on every sibling is on the left.
    """
    inner = (index ^ last).bit_length()
    return inner, inner + (index >> inner).bit_count()


def _last_subtree(size: int) -> tuple[int, int]:
    """Return (level, index) of the largest complete subtree that ends at `size`."""
    level = (size & -size).bit_length() - 1
    return level, (size - 1) >> level


def _subset_fault(indexes: Sequence[int], size: int) -> str | None:
    if not indexes:
        return "a subset proof needs at least one leaf"
    if not all(map(lt, indexes, indexes[1:])):
        return "the leaf indexes are not strictly ascending"
    if indexes[0] < 0 or indexes[-1] >= size:
        return f"leaves {indexes[0]} to {indexes[-1]} are not all in a tree of size {size}"
    return None


def _check_hash_sizes(hashes: Sequence[bytes]) -> None:
    # Otherwise bytes could move between two siblings without changing their parent.
    if wrong := set(map(len, hashes)) - {HASH_SIZE}:
        raise VerificationError(f"a hash in the proof is {min(wrong)} bytes long, not {HASH_SIZE}")
