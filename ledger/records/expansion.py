"""The members of a set and of all sets below it, and a memory that lets a growing context cost only what is new."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from ledger.errors import InputError
from ledger.limits import MAX_EXPANSION_LINKS, MiB
from ledger.records.kinds.base import Link
from ledger.tlog.encoding import HASH_SIZE

LinksOf = Callable[[Link], Sequence[Link]]  # those of the set that a link leads to

_GENERATION_BYTES = 16 * MiB
_ENTRY_BYTES = 1024  # charged for each remembered set beside its ids
_SEARCH_COST = 16  # finding one id's place costs about as much as sorting this many


class SortedIds(NamedTuple):
    """Distinct ids in order and joined, as a decision hashes them. Adding a few to many costs one copy."""

    joined: bytes = b""

    @property
    def size(self) -> int:
        return len(self.joined) // HASH_SIZE

    def split(self) -> list[bytes]:
        return [self.joined[at : at + HASH_SIZE] for at in range(0, len(self.joined), HASH_SIZE)]

    def _offset_for(self, digest: bytes) -> int:
        joined = self.joined
        offsets = range(0, len(joined), HASH_SIZE)
        return HASH_SIZE * bisect_left(offsets, digest, key=lambda at: joined[at : at + HASH_SIZE])

    def has(self, digest: bytes) -> bool:
        return self.joined.startswith(digest, self._offset_for(digest))

    def plus(self, ids: Collection[bytes]) -> "SortedIds":
        if not ids:
            return self
        if len(ids) * _SEARCH_COST > self.size:
            return SortedIds(b"".join(sorted(dict.fromkeys([*self.split(), *ids]))))
        old, taken = memoryview(self.joined), 0
        parts: list[bytes | memoryview] = []
        for digest in sorted(set(ids)):
            at = self._offset_for(digest)
            if not self.joined.startswith(digest, at):
                parts += old[taken:at], digest
                taken = at
        return SortedIds(b"".join([*parts, old[taken:]]))


NO_IDS = SortedIds()


class _Expansion(NamedTuple):
    members: SortedIds = NO_IDS
    sets: SortedIds = NO_IDS  # the top one and all below it
    links: int = 0  # of all those sets


class _Memory:
    """The latest expansions. A set's follows from its id alone, so all views and threads share them."""

    def __init__(self) -> None:
        self._older: dict[bytes, _Expansion] = {}
        self._newer: dict[bytes, _Expansion] = {}
        self._bytes = 0

    def get(self, digest: bytes) -> _Expansion | None:
        return self._newer.get(digest) or self._older.get(digest)

    def put(self, digest: bytes, expansion: _Expansion) -> None:
        if self._bytes > _GENERATION_BYTES:
            self._older, self._newer, self._bytes = self._newer, {}, 0
        self._newer[digest] = expansion
        self._bytes += len(expansion.members.joined) + len(expansion.sets.joined) + _ENTRY_BYTES


_memory = _Memory()


class _Walk:
    """Goes down from the set `top`, and counts the links of each set once."""

    def __init__(self, top: Link, links_of: LinksOf) -> None:
        self.members: dict[bytes, Link] = {}
        self.sets: dict[bytes, int] = {}  # the number of links of each
        self._top = top
        self._links_of = links_of
        self._followed = 0

    def descend(self, starts: list[Link], stops_at: Callable[[bytes], object]) -> list[Link]:
        """Take in `starts` and the sets below them. Return the sets that it stopped at."""
        waiting, stopped = starts.copy(), []
        while waiting:
            link = waiting.pop()
            if link.id in self.sets:
                continue
            if stops_at(link.id):
                stopped.append(link)
                continue
            links = self._links_of(link)
            self.sets[link.id] = len(links)
            self._followed += len(links)
            self.check_count(self._followed)
            self.members.update({each.id: each for each in links if each.relation == "member"})
            waiting += [each for each in links if each.relation == "subset"]
        return stopped

    def check_count(self, links: int) -> None:
        if links > MAX_EXPANSION_LINKS:
            raise InputError(f"set {self._top.name!r} and the sets in it have more than {MAX_EXPANSION_LINKS:,} links")


def members_of(top: Link, links_of: LinksOf) -> dict[bytes, Link]:
    """Return, by id, the members of the set `top` and of all sets below it."""
    walk = _Walk(top, links_of)
    walk.descend([top], lambda _: False)
    return walk.members


def member_ids_of(top: Link, links_of: LinksOf) -> SortedIds:
    """Return the ids of `members_of`. It builds on the largest set below `top` that it remembers."""
    if known := _memory.get(top.id):
        return known.members
    walk = _Walk(top, links_of)
    stopped = walk.descend([top], _memory.get)
    remembered = filter(None, (_memory.get(link.id) for link in stopped))
    base = max(remembered, key=lambda each: each.links, default=_Expansion())
    others = [link for link in stopped if _memory.get(link.id) is not base]
    walk.descend(others, base.sets.has)
    # The count must not depend on what is remembered, or two verifiers could disagree about the limit.
    new = [digest for digest in walk.sets if digest == top.id or not base.sets.has(digest)]
    links = base.links + sum(walk.sets[digest] for digest in new)
    walk.check_count(links)
    expansion = _Expansion(base.members.plus(walk.members), base.sets.plus(new), links)
    _memory.put(top.id, expansion)
    return expansion.members
