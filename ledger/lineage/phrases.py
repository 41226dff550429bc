"""Counts and lists as they stand in a sentence."""

from collections.abc import Sequence

_NAMES_LISTED = 8


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def listed(names: Sequence[str | None], most: int = _NAMES_LISTED) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
