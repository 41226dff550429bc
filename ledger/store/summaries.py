"""What a search needs to know of a complete block without reading it: its times, and where its lists of subjects lie.

A summary follows from the leaves alone, so it holds nothing that an erasure must reach. Earlier versions wrote none.
A block without one is read instead, which gives the same answer more slowly.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Protocol

import msgspec

from ledger.store.log import NUMBER_BYTES

SUMMARY = b"B"
CHECK_BYTES = 8


class Summarised(Protocol):
    """The fields of a record that a summary is made of."""

    @property
    def kind(self) -> str: ...
    @property
    def time(self) -> int: ...
    @property
    def body(self) -> bytes | None: ...


class ListPlace(msgspec.Struct, array_like=True, gc=False):
    """Where the body of a list of subjects lies. `check` is the start of its commitment."""

    slot: int
    offset: int
    size: int
    check: bytes


class BlockSummary(msgspec.Struct, array_like=True, gc=False):
    earliest: int  # both are 0 if no record has a time
    latest: int
    lists: list[ListPlace]

    def spans(self, after: int | None, before: int | None) -> bool:
        """Tell whether the block may have a record from `after` on, and one before `before`."""
        return (after is None or self.latest >= after) and (before is None or 0 < self.earliest < before)


decode_summary = msgspec.msgpack.Decoder(BlockSummary).decode


def summary_key(number: int) -> bytes:
    return SUMMARY + number.to_bytes(NUMBER_BYTES)


def summarise(records: Sequence[Summarised], offsets: Sequence[int]) -> BlockSummary:
    times = [record.time for record in records if record.time] or [0]
    lists = [
        ListPlace(slot, offsets[slot], offsets[slot + 1] - offsets[slot], (record.body or b"")[:CHECK_BYTES])
        for slot, record in enumerate(records)
        if record.kind == "subjects"
    ]
    return BlockSummary(min(times), max(times), lists)


def summary_items(summaries: Iterable[tuple[int, BlockSummary]]) -> dict[bytes, bytes]:
    return {summary_key(number): msgspec.msgpack.encode(summary) for number, summary in summaries}
