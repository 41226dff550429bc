"""A commit that the service made, from whose one proof each record's receipt is made when it is asked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

from ledger.client.history import Seen
from ledger.recording.receipt import Receipt
from ledger.records.view import Entry
from ledger.tlog.merkle import node_hash
from ledger.tlog.proof import TlogProof


class RemoteCommit:
    """`path` is the subset proof of `hashes`, and has been checked."""

    def __init__(self, seen: Seen, hashes: Mapping[int, bytes], path: Sequence[bytes]) -> None:
        self._seen = seen
        self._hashes = hashes
        self._path = path

    @cached_property
    def _levels(self) -> list[dict[int, bytes]]:
        """For each level below the root, the nodes above the leaves and their siblings."""
        levels, supply = [], iter(self._path)
        nodes, last = dict(self._hashes), self._seen.checkpoint.size - 1
        while last:
            for index in sorted(nodes):
                if index ^ 1 <= last and index ^ 1 not in nodes:
                    nodes[index ^ 1] = next(supply)
            levels.append(nodes)
            nodes = {
                index >> 1: node if index == last else node_hash(node, nodes[index + 1])
                for index, node in nodes.items()
                if not index & 1
            }
            last >>= 1
        return levels

    def receipt(self, entry: Entry) -> Receipt:
        siblings = (nodes.get(entry.index >> level ^ 1) for level, nodes in enumerate(self._levels))
        return Receipt(TlogProof(entry.index, [*filter(None, siblings)], self._seen.signed.encode(), entry.leaf))
