"""Recorded content laid out for reading: JSON as nested lists, also where it travels inside a text.

A mark is a span of the text as `ledger show` prints it. It follows its characters through every level of escapes.
"""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any, NamedTuple

from ledger.lineage.text.texts import text_of
from ledger.report.markup import Child, Html, name, tag
from ledger.report.text import one_line

_DEEPEST = 24  # levels; data that is nested deeper is shown as it was written
_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"(\s*:)?|[^][{},\s]+')
_ESCAPE = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.")


class Mark(NamedTuple):
    start: int
    stop: int
    wrap: Callable[[str], Html]


class Words(NamedTuple):
    """A text or a number, with its marks in order. They do not overlap."""

    text: str
    marks: Sequence[Mark] = ()

    def html(self) -> Iterator[Child]:
        done = 0
        for start, stop, wrap in self.marks:
            yield self.text[done:start], wrap(self.text[start:stop])
            done = stop
        yield self.text[done:]

    def part(self, start: int, stop: int) -> "Words":
        first = bisect_right(self.marks, start, key=lambda mark: mark.stop)
        inside = self.marks[first : bisect_left(self.marks, stop, key=lambda mark: mark.start)]
        marks = [Mark(max(each.start, start) - start, min(each.stop, stop) - start, each.wrap) for each in inside]
        return Words(self.text[start:stop], marks)


Tree = Words | list["Tree"] | dict[str, "Tree"]


def apart(marks: Sequence[Mark]) -> list[Mark]:
    """Return marks that do not overlap. Where two do, the shorter has the place."""
    owners: list[Mark | None] = [None] * max((mark.stop for mark in marks), default=0)
    for mark in sorted(marks, key=lambda mark: mark.start - mark.stop):
        owners[mark.start : mark.stop] = [mark] * (mark.stop - mark.start)
    found, at = [], 0
    for owner, places in groupby(owners):
        start, at = at, at + len(list(places))
        found += [Mark(start, at, owner.wrap)] if owner else []
    return found


def as_text(content: Any) -> str:
    text = text_of(content)
    return f"({len(content):,} bytes of binary data)" if text is None else text


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a repeated key would hide one of its values")
    return found


_decode = json.JSONDecoder(object_pairs_hook=_unique).decode


def _unquoted(token: Words) -> Words:
    if not token.text.startswith('"'):
        return token
    quoted = token.part(1, len(token.text) - 1)
    escapes = list(_ESCAPE.finditer(quoted.text)) if quoted.marks else []
    ends, lost = [each.end() for each in escapes], [0, *accumulate(len(each[0]) - 1 for each in escapes)]
    marks = [
        Mark(a - lost[bisect_right(ends, a)], b - lost[bisect_right(ends, b)], wrap) for a, b, wrap in quoted.marks
    ]
    return Words(_decode(token.text), marks)


def unfolded(words: Words, depth: int = 0) -> Tree:
    """Return the object or the array that a text spells, or else the text. Numbers keep their digits."""
    if not words.text.lstrip().startswith(("{", "[")):
        return words
    scalars = (words.part(*each.span()) for each in _SCALAR.finditer(words.text) if not each[1])

    def placed(data: Any, depth: int) -> Tree:
        if depth > _DEEPEST:
            raise ValueError("nested too deeply")
        if isinstance(data, dict):
            return {key: placed(item, depth + 1) for key, item in data.items()}
        if isinstance(data, list):
            return [placed(item, depth + 1) for item in data]
        return unfolded(_unquoted(next(scalars)), depth)

    try:
        return placed(_decode(words.text), depth)
    except (ValueError, RecursionError):
        return words


def laid_out(tree: Tree) -> Child:
    if isinstance(tree, Words):
        return tree.html() if tree.text else tag("span.absent", "empty")
    if not tree:
        return tag("span.absent", "none")
    if isinstance(tree, list):
        return tag("ol.data", (tag("li", laid_out(item)) for item in tree))
    return tag("ul.data", (tag("li", tag("bdi.key", key), " ", laid_out(item)) for key, item in tree.items()))


def _turn(tree: Tree) -> tuple[Tree | None, list[tuple[str, Tree]], dict[str, Tree]] | None:
    """Take a model's answer apart into its words, its calls of tools and the rest."""
    if not (isinstance(tree, dict) and isinstance(calls := tree.get("tool_calls"), list) and calls):
        return None
    made = []
    for call in calls:
        fields = (
            {key: item for key, item in call.items() if key not in ("id", "type")} if isinstance(call, dict) else {}
        )
        match fields["function"] if list(fields) == ["function"] else fields:
            case {"name": Words(tool), "arguments": arguments, **unknown} if not unknown:
                made.append((tool, arguments))
            case _:
                return None
    said = tree.get("content")
    rest = {key: item for key, item in tree.items() if key not in ("content", "tool_calls", "role")}
    return None if isinstance(said, Words) and said.text == "null" else said, made, rest


def spoken(tree: Tree) -> Child:
    """Lay out a model's answer. The ids of its calls are left out: they only pair a call with its result."""
    if (turn := _turn(tree)) is None:
        return laid_out(tree)
    said, calls, rest = turn
    asked = (
        tag("div.call", "Calls ", tag("b", name(tool)), (given and laid_out(given)) or None) for tool, given in calls
    )
    return [(said and laid_out(said)) or None, asked, laid_out(rest) if rest else None]


def _flat(tree: Tree) -> str:
    if isinstance(tree, Words):
        return tree.text
    return ", ".join(map(_flat, tree) if isinstance(tree, list) else (f"{key}: {_flat(tree[key])}" for key in tree))


def opening(tree: Tree, limit: int, is_answer: bool) -> str:
    """Return the beginning of some content on one line."""
    if is_answer and (turn := _turn(tree)):
        said, calls, _ = turn
        asked = (f"Calls {tool} ({_flat(given)})".removesuffix(" ()") for tool, given in calls)
        return one_line(" ".join([_flat(said or []), *asked]), limit)
    return one_line(_flat(tree), limit) or "(empty)"
