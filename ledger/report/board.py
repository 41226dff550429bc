"""A run's records as rows of a graph, beside the card of the one that is chosen."""

from collections.abc import Container, Iterator

from ledger.lineage.phrases import plural
from ledger.lineage.recorded import Recorded
from ledger.records.graph import RESTS_ON
from ledger.records.kinds.base import Contribution
from ledger.report.cards import IN_SET, Cards
from ledger.report.graph import COLOURS, LONGEST_LINE, Drawing, Node, legend
from ledger.report.markup import Html, tag
from ledger.report.sheet import Sheet
from ledger.report.speakers import is_transcript_turn, sort_of, speaker

_OPERATOR = ("operator",)  # a lane that no agent's name can take
_MEMBERS_DRAWN = 6  # the last ones of a set get lines, in its place


def _who(record: Recorded) -> str | tuple[str] | None:
    return record.agent if isinstance(record.entry.record, Contribution) else _OPERATOR


class Board:
    """Sets, and spans that are no call or message, would crowd the graph, so their rows are folded away below it."""

    def __init__(self, sheet: Sheet, cards: Cards) -> None:
        self._sheet, self._cards = sheet, cards
        self._drawn: list[Recorded] = []
        self._folded: list[Recorded] = []
        for key, record in cards.records.items():
            is_aside = record.kind == "set" or (sort_of(record) == "span" and not cards.flags.get(key))
            (self._folded if is_aside else self._drawn).append(record)
        if not self._drawn:
            self._drawn, self._folded = self._folded, []
        self._rows = {record.entry.hash: row for row, record in enumerate([*self._drawn, *self._folded])}
        agents = sorted(dict.fromkeys(map(_who, self._drawn)), key=lambda who: who is _OPERATOR)
        self._lanes = {who: lane for lane, who in enumerate(agents)}

    def _colour(self, who: str | tuple[str] | None) -> str:
        return f"c{self._lanes[who] % COLOURS}" if isinstance(who, str) and who in self._lanes else "plain"

    def _lines(self, record: Recorded) -> Iterator[tuple[int, bool]]:
        for link in self._cards.links(record):
            target = self._cards.records.get(link.id)
            for each in target.entry.record.links[-_MEMBERS_DRAWN:] if target and target.kind == "set" else [link]:
                if (row := self._rows.get(each.id, len(self._rows))) < len(self._drawn):
                    yield row, link.relation in RESTS_ON

    def html(self) -> Html:
        nodes = [
            Node(each.kind, self._lanes[_who(each)], self._colour(_who(each)), self._row(each), list(self._lines(each)))
            for each in self._drawn
        ]
        lanes = [
            (who if isinstance(who, str) else "(operator)" if who else "(unknown)", self._colour(who))
            for who in self._lanes
        ]
        far = any(row - earlier > LONGEST_LINE for row, node in enumerate(nodes) for earlier, _ in node.links)
        aside = tag("summary", f"{plural(len(self._folded), 'technical record')}: lists of links, and spans of no call")
        folded = tag("details.folded", aside, map(self._row, self._folded)) if self._folded else None
        in_full = map(self._cards.card, [*self._drawn, *self._folded])
        return tag(
            "div",
            tag("h3", "Who did what, and on what grounds"),
            tag(
                "p.lead",
                "Records are in log order, each in its agent's lane. A line leads up to what a record rests on.",
                f" A link across more than {LONGEST_LINE} rows is drawn as two dotted ends." if far else None,
                tag("span.interactive", " Choose a record to light up its grounds and to read it."),
            ),
            legend(node.kind for node in nodes),
            tag("p.lit", role="status"),
            tag(
                "div.board",
                tag("div.graph", Drawing(nodes, lanes), folded),
                tag("div.cards", tag("h3", "The records in full"), in_full, tabindex=0),
            ),
        )

    def _row(self, record: Recorded) -> Html:
        cards, who, sort = self._cards, _who(record), sort_of(record)
        links = [link for link in cards.links(record) if link.id in self._rows]
        may_quote = self._sheet.may_quote(record.run)

        def rows(relations: Container[str]) -> str | None:
            return " ".join(str(self._rows[link.id]) for link in links if link.relation in relations) or None

        return tag(
            "a.row.focus" if record.entry.hash == cards.focus else "a.row",
            tag(
                f"span.who.{self._colour(who)}",
                tag("i", "operator") if who is _OPERATOR else speaker(record, may_quote),
            ),
            tag("span.kind", sort),
            tag("span.gist", cards.flags.get(record.entry.hash), cards.gist(record)),
            href=f"#{cards.anchor(record)}",
            data_rests=rows(RESTS_ON),
            data_binds=rows(IN_SET if record.kind == "set" else {"evidence"}),
            data_kind=record.kind if record.kind in ("set", "decision") else None,
            data_turn="" if is_transcript_turn(record) else None,
            data_beyond="" if len(links) < len(record.entry.record.links) else None,
        )
