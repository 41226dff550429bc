"""Where each key first stood, among the records behind the one that is being read.

Keys that the same records hold share one `Holders`, so a document that is passed on whole costs one step a record
and not one a word.
"""

from collections.abc import Hashable, Iterable, Sequence

from msgspec import Struct

from ledger.lineage.text.texts import Behind


class Holders(Struct, gc=False, eq=False):
    """The records so far that hold some keys. Bit 0 is record `start`; the other fields are about the last of them."""

    start: int
    bits: int
    origins: dict[int, int]  # of each holder; shared with other groups for as long as they agree
    origin: int
    behind: int  # the holders that it rests on, as bits from `start`
    is_cited: bool  # it links to a holder itself


_NOBODY = Holders(0, 0, {}, 0, 0, False)


def lowest(bits: int) -> int:
    return 0 if bits & 1 else (bits & -bits).bit_length() - 1


class Origins:
    """Follows the `wanted` keys through records that are given to `advance` in log order."""

    def __init__(self, wanted: Iterable[Hashable]) -> None:
        self.holders: dict[Hashable, Holders] = dict.fromkeys(wanted, _NOBODY)

    def advance(self, number: int, keys: Sequence[Hashable], behind: Behind, only_seen: bool) -> list[Holders]:
        """Note that record `number` holds `keys`, which are wanted ones, and return the holders of each.

        With `only_seen`, the record is a model call, which cannot have taken a value from what no agent saw.
        """
        before = list(map(self.holders.__getitem__, keys))
        after = {group: _joined(group, number, behind, only_seen) for group in set(before)}
        groups = list(map(after.__getitem__, before))
        self.holders.update(zip(keys, groups, strict=True))
        return groups


def _joined(group: Holders, number: int, behind: Behind, only_seen: bool) -> Holders:
    if group is _NOBODY:
        return Holders(number, 1, {number: number}, number, 0, False)
    start, origins = group.start, group.origins
    earlier = group.bits & (behind.all >> start)
    passed = earlier and (earlier & (behind.seen >> start) or (0 if only_seen else earlier))
    origin = origins[start + lowest(passed)] if passed else number
    if origins.setdefault(number, origin) != origin:
        origins = {**origins, number: origin}
    is_cited = bool(only_seen and passed and passed & (behind.cited >> start))
    return Holders(start, group.bits | 1 << number - start, origins, origin, earlier if passed else 0, is_cited)
