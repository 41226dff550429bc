"""Draws a run as rows in log order, with a lane and a colour for each agent and a line for each link.

The drawing is cut into strips of a few rows. Of a long run a browser lays out only the strips in sight, and a printer
can break the page between any two.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ledger.report.markup import Child, Html, tag
from ledger.report.text import UNSEEN, one_line, spelled

ROW = 30  # pixels; report.css has the same
STRIP = 10  # rows; report.css has the same
LONGEST_LINE = 60  # rows. A longer link is drawn as two loose ends, or the picture would be all lines
COLOURS = 8
MOST_LANES = 12  # further agents share them

_MARGIN = 34
_NAMES_HEIGHT = 74
_CIRCLE = "m-6 0a6 6 0 1 0 12 0a6 6 0 1 0-12 0z"
_SHAPES = {
    "evidence": "m-5.5-5.5h11v11h-11z",
    "step": _CIRCLE,
    "edit": "m-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0z",
    "message": "m0-7l7 12h-14z",
    "decision": "m0-9l9 9l-9 9l-9-9z",
    "gap": _CIRCLE,
}
_SMALL = "m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0z"


class Node(NamedTuple):
    kind: str
    lane: int
    colour: str  # a class of report.css
    row: Html
    links: Sequence[tuple[int, bool]]  # each earlier row that it links to, and whether it rests on that


def _shape(kind: str, colour: str, x: int, y: int) -> Html:
    selector = f"path.node.{colour}" + (f".{kind}" if kind in _SHAPES else "")
    return tag(selector, d=f"M{x} {y}{_SHAPES.get(kind, _SMALL)}")


def legend(kinds: Iterable[str]) -> Html:
    present = set(kinds)
    return tag(
        "p.legend",
        (
            tag("span", tag("svg", _shape(kind, "plain", 10, 10), width=20, height=20, aria_hidden="true"), kind)
            for kind in _SHAPES
            if kind in present
        ),
        tag("span.key-lit.direct", "bound as evidence"),
        tag("span.key-lit.indirect", "rested on otherwise"),
    )


class Drawing:
    """`lanes` gives each lane's name and colour."""

    def __init__(self, nodes: Sequence[Node], lanes: Sequence[tuple[str, str]]) -> None:
        self._nodes, self._lanes = nodes, lanes
        self._count = min(len(lanes), MOST_LANES)
        self._pitch = 40 if self._count <= 5 else 28 if self._count <= 8 else 20
        self._width = _MARGIN + self._pitch * (self._count - 1) + 20

    def _x(self, lane: int) -> int:
        return _MARGIN + self._pitch * (lane % MOST_LANES)

    def _place(self, row: int) -> tuple[int, int]:
        return self._x(self._nodes[row].lane), row * ROW + ROW // 2

    def _curve(self, earlier: int, later: int) -> str:
        """A line runs down beside the earlier record's lane, where it meets no node, and turns in at the later row."""
        (x0, y0), (x1, y1) = self._place(earlier), self._place(later)
        if later == earlier + 1:
            return f"M{x0} {y0}C{x0} {y0 + 20} {x1} {y1 - 20} {x1} {y1}"
        side = x0 + (1 if x1 > x0 else -1) * (9 + later % 3 * self._pitch // 9)
        return f"M{x0} {y0}Q{side} {y0 + 3} {side} {y0 + 16}V{y1 - 18}Q{side} {y1 - 2} {x1} {y1}"

    def _lines(self) -> dict[int, list[Html]]:
        """Return, for each strip, the lines that cross it."""
        lines = defaultdict(list)
        loose: set[tuple[int, int]] = set()
        for later, node in enumerate(self._nodes):
            for earlier, rests in node.links:
                if later - earlier > LONGEST_LINE:
                    loose |= {(earlier, 1), (later, -1)}
                    continue
                curve = self._curve(earlier, later)
                line = (
                    tag("path.line", d=curve, data_rows=f"{earlier} {later}") if rests else tag("path.remark", d=curve)
                )
                for strip in range(earlier // STRIP, later // STRIP + 1):
                    lines[strip].append(line)
        for row, direction in sorted(loose):
            x, y = self._place(row)
            lines[row // STRIP].append(tag("path.loose", d=f"M{x} {y}l-18 {13 * direction}"))
        return lines

    def _names(self) -> Html:
        labels = [
            tag(
                f"text.{colour}",
                one_line(UNSEEN.sub(spelled, label), 15),
                transform=f"translate({self._x(lane) - 2} {_NAMES_HEIGHT - 6}) rotate(-35)",
            )
            for lane, (label, colour) in enumerate(self._lanes)
            if len(self._lanes) <= MOST_LANES  # a shared lane has no one name
        ]
        return tag("div.lanes", tag("svg", labels, width=self._width + 100, height=_NAMES_HEIGHT)) if labels else Html()

    def __iter__(self) -> Iterator[Child]:
        yield self._names()
        lines = self._lines()
        for first in range(0, len(self._nodes), STRIP):
            nodes = self._nodes[first : first + STRIP]
            top, height = first * ROW, len(nodes) * ROW
            picture = tag(
                "svg",
                tag("path.lane", d="".join(f"M{self._x(lane)} {top}v{height}" for lane in range(self._count))),
                lines[first // STRIP],
                (_shape(node.kind, node.colour, *self._place(row)) for row, node in enumerate(nodes, first)),
                viewBox=f"0 {top} {self._width} {height}",
                width=self._width,
                height=height,
                aria_hidden="true",
            )
            yield tag("div.strip", picture, tag("div.rows", (node.row for node in nodes)))
