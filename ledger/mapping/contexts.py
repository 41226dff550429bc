"""Cites a long context in few links, so that a run grows with its calls and not with calls times messages."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, KeysView
from typing import NamedTuple

from ledger.limits import MAX_DIRECT_LINKS

_LOOSE_LINKS = 6  # a decision cites this many records itself before a set is worth a record
_RECENT = 16  # contexts that a new one may extend: those of the agents that take turns
_BLOCK = 12  # messages


class _Set(NamedTuple):
    name: str
    members: frozenset[str]
    loose_links: int = _LOOSE_LINKS  # beside it


class Contexts:
    """The sets that stand for a run's contexts.

    A context that grew is an earlier one and what is new. One that was trimmed is made of blocks, which outlast it.
    `group(agent, name, members)` records a set.
    """

    def __init__(self, group: Callable[[str | None, str, list[str]], object]) -> None:
        self._group = group
        self._recent: deque[_Set] = deque(maxlen=_RECENT)
        self._blocks: dict[str, _Set] = {}  # by member

    def cite(self, agent: str | None, name: str, context: KeysView[str]) -> list[str]:
        """Return records and sets that come to exactly `context`. New sets are named after `name`."""
        members, base = frozenset(context), _Set("", frozenset())
        for earlier in reversed(self._recent):
            if len(earlier.members) > len(base.members) and earlier.members <= members:
                base = earlier
        cited = [member for member in context if member not in base.members]
        if len(cited) >= MAX_DIRECT_LINKS:
            is_trimmed = not self._blocks.keys().isdisjoint(cited)
            blocks, loose = self._in_blocks(agent, name, cited, members)
            cited = [*(block.name for block in blocks), *loose]
            if is_trimmed and len(blocks) > 1 and len(loose) < MAX_DIRECT_LINKS:
                # A set of all of it would not serve the next call, which is trimmed again. One of its middle does.
                self._group(agent, name, [each.name for each in (base, *blocks) if each.name])
                self._recent.append(_Set(name, members.difference(loose), MAX_DIRECT_LINKS))
                return [name, *loose]
        if base.name:
            cited.insert(0, base.name)
        if len(cited) <= base.loose_links:
            return cited
        self._group(agent, name, cited)
        self._recent.append(_Set(name, members))
        return [name]

    def _in_blocks(
        self, agent: str | None, name: str, uncited: list[str], members: frozenset[str]
    ) -> tuple[list[_Set], list[str]]:
        """Return the blocks that lie wholly in `members`, and those of `uncited` that are in none of them."""
        known = dict.fromkeys(filter(None, map(self._blocks.get, uncited)))
        blocks = [block for block in known if block.members <= members]
        new = [member for member in uncited if member not in self._blocks]
        for number in range(len(new) // _BLOCK):
            listed = new[number * _BLOCK : (number + 1) * _BLOCK]
            blocks.append(block := _Set(f"{name}/{number}", frozenset(listed)))
            self._group(agent, block.name, listed)
            self._blocks.update(dict.fromkeys(listed, block))
        covered = frozenset[str]().union(*(block.members for block in blocks))
        return blocks, [member for member in uncited if member not in covered]
