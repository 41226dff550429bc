"""Recorded content as lines, and what changed between two lists of lines or of words."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from difflib import Match, SequenceMatcher
from itertools import accumulate
from typing import Any

from msgspec import Struct

from ledger.lineage.text.folding import UNSPACED
from ledger.lineage.text.texts import text_of

_WINDOW = 4096  # items that are aligned at a time, since time and memory grow with the product of two lengths
_PIECE = rf"(?:[^\W{UNSPACED}]+(?:[.,](?=\d))?)+\s*|\S\s*|\s+"  # a figure stays whole


class WordChange(Struct, frozen=True, gc=False):
    """Words that gave way to others, on this `line` of the new text, from 1. Either may be empty."""

    line: int
    old: str
    new: str


def lines_of(content: Any) -> list[str] | None:
    """Return the lines of `text_of(content)`."""
    if not (text := text_of(content)):
        return None if text is None else []
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n")


class Comparison(SequenceMatcher[str]):
    """Two lists, aligned by `matches`. difflib only lays the result out: its own search takes quadratic time."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        self.old, self.new = old, new

    def get_matching_blocks(self) -> list[Match]:
        return [*map(Match._make, matches(self.old, self.new)), Match(len(self.old), len(self.new), 0)]

    def unified(self) -> list[str]:
        """Return the hunks of a unified diff."""
        lines = []
        for group in self.get_grouped_opcodes():
            first, last = group[0], group[-1]
            lines.append(f"@@ -{_span(first[1], last[2])} +{_span(first[3], last[4])} @@")
            for kind, old_start, old_stop, new_start, new_stop in group:
                lines += [(" " if kind == "equal" else "-") + line for line in self.old[old_start:old_stop]]
                if kind != "equal":
                    lines += ["+" + line for line in self.new[new_start:new_stop]]
        return lines

    def changes(self) -> list[WordChange]:
        """Return what differs within the lines that were replaced, word by word."""
        found: list[WordChange] = []
        for kind, old_start, old_stop, new_start, new_stop in self.get_opcodes():
            if kind != "equal":
                old, new = "\n".join(self.old[old_start:old_stop]), "\n".join(self.new[new_start:new_stop])
                found += (
                    _changed_words(old, new, new_start + 1) if old and new else [WordChange(new_start + 1, old, new)]
                )
        return found


def _changed_words(old: str, new: str, line: int) -> Iterator[WordChange]:
    before, after = re.findall(_PIECE, old), re.findall(_PIECE, new)
    words = list(map(str.rstrip, before)), list(map(str.rstrip, after))
    ends = [0, *accumulate(map(len, after))]
    a = b = counted = 0
    for next_a, next_b, size in (*matches(*words), (len(before), len(after), 0)):
        if a < next_a or b < next_b:
            line, counted = line + new.count("\n", counted, ends[b]), ends[b]
            yield WordChange(line, "".join(before[a:next_a]).rstrip(), new[ends[b] : ends[next_b]].rstrip())
        a, b = next_a + size, next_b + size


def _span(start: int, stop: int) -> str:
    return f"{start + (stop > start)},{stop - start}"


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """Return the places of the longest series of lines that occur once in each text, in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: at for at, line in enumerate(new) if in_new[line] == in_old[line] == 1}
    sources = {places[line]: at for at, line in enumerate(old) if line in places}
    ends: list[int] = []  # for each length, the least place in `new` at which such a series ends
    before: dict[int, int] = {}
    for place in sources:
        length = bisect_left(ends, place)
        ends[length : length + 1] = [place]
        if length:
            before[place] = ends[length - 1]
    series = ends[-1:]
    while series and series[-1] in before:
        series.append(before[series[-1]])
    return [(sources[place], place) for place in reversed(series)]


def matches(old: list[str], new: list[str]) -> list[tuple[int, int, int]]:
    """Return the blocks that both lists have, in order, as (place in `old`, place in `new`, length).

    Long lists are first cut at the items that each has once, as in a patience diff.
    """
    blocks: list[tuple[int, int, int]] = []

    def add(a: int, b: int, size: int) -> None:
        if blocks and a - (last := blocks[-1])[0] == b - last[1] == last[2]:
            blocks[-1] = last[0], last[1], last[2] + size
        else:
            blocks.append((a, b, size))

    a = b = 0
    for next_a, next_b in (*(_anchors(old, new) if max(len(old), len(new)) > _WINDOW else ()), (len(old), len(new))):
        if a < next_a and b < next_b:
            for x, y, size in _common(old[a:next_a], new[b:next_b]):
                add(a + x, b + y, size)
        if next_a < len(old):
            add(next_a, next_b, 1)
        a, b = next_a + 1, next_b + 1
    return blocks


def _common(old: list[str], new: list[str]) -> Iterator[tuple[int, int, int]]:
    """Yield a longest common subsequence, a window at a time. The end of a window is aligned again with the next."""
    if old == new:
        yield 0, 0, len(old)
        return
    if set(old).isdisjoint(new):
        return
    from rapidfuzz.distance import Indel  # here, since verifying a proof must not load it

    a = b = 0
    while a < len(old) and b < len(new):
        is_last = len(old) - a <= _WINDOW >= len(new) - b
        start_a, start_b = a, b
        for block in Indel.editops(old[a : a + _WINDOW], new[b : b + _WINDOW]).as_matching_blocks()[:-1]:
            if not is_last and (a, b) != (start_a, start_b) and max(block.a, block.b) > _WINDOW // 2:
                break
            yield start_a + block.a, start_b + block.b, block.size
            a, b = start_a + block.a + block.size, start_b + block.b + block.size
        if is_last:
            return
        if (a, b) == (start_a, start_b):  # nothing in common here, so go on in the list that has more left
            a, b = (a + _WINDOW, b) if len(old) - a > len(new) - b else (a, b + _WINDOW)
