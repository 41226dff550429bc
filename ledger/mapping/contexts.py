"""Cites a long context in few links, so that a run grows with its calls and not with calls times messages."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, KeysView
from typing import NamedTuple

from ledger.limits import MAX_DIRECT_LINKS

_LOOSE_LINKS = 6  # a decision cites this many records itself before a set is worth a record
_RECENT = 16  # contexts that a new one may extend: those of the agents that take turns
_BLOCK = 16  # messages


class _Set(NamedTuple):
    name: str
    members: frozenset[str]


class Contexts:
    """A context that grew is an earlier one and what is new. One that was trimmed is made of blocks, which outlast it.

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
            cited = self._in_blocks(agent, name, cited, members)
        if base.name:
            cited.insert(0, base.name)
        if len(cited) <= _LOOSE_LINKS:
            return cited
        self._group(agent, name, cited)
        self._recent.append(_Set(name, members))
        return [name]

    def _in_blocks(self, agent: str | None, name: str, uncited: list[str], members: frozenset[str]) -> list[str]:
        cited, new = [], []
        whole: dict[str, bool] = {}
        for member in uncited:
            if (block := self._blocks.get(member)) is None:
                new.append(member)
                continue
            if block.name not in whole:
                whole[block.name] = block.members <= members
            if not whole[block.name]:
                cited.append(member)
        cited += [block for block, is_whole in whole.items() if is_whole]
        in_blocks = len(new) - len(new) % _BLOCK
        for start in range(0, in_blocks, _BLOCK):
            block = _Set(f"{name}/{start // _BLOCK}", frozenset(listed := new[start : start + _BLOCK]))
            self._group(agent, block.name, listed)
            self._blocks.update(dict.fromkeys(listed, block))
            cited.append(block.name)
        return cited + new[in_blocks:]
