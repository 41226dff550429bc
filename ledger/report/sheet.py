"""What all parts of one page share: the source, which records are drawn, and how much text still fits."""

from collections.abc import Callable, Container, Sequence
from copy import copy
from functools import lru_cache
from typing import Any

from ledger.lineage.attribution.signed import Signatures
from ledger.lineage.preservation.manifest import Receipted
from ledger.lineage.queries import Queries, source_of
from ledger.lineage.recorded import Recorded
from ledger.lineage.source import Source
from ledger.records.names import NO_RUN
from ledger.records.view import Entry
from ledger.report.content import Mark, Words, as_text, laid_out, opening, spoken, unfolded
from ledger.report.markup import Child, Html, name, tag
from ledger.report.speakers import is_answer
from ledger.report.text import ABSENT
from ledger.verified.result import Verified

MAX_TEXT = 200_000  # characters of one text
MAX_TOTAL_TEXT = 20_000_000  # of all texts, after which each gets only SHORT_TEXT
SHORT_TEXT = 600

Address = Callable[..., str]  # of another page of the viewer, given its query


class _Still(Queries):
    """A source at one moment, so that all parts of a page agree."""

    def __init__(self, source: Source) -> None:
        self._moment = source

    def _source(self) -> Source:
        return self._moment


class Sheet:
    """`drawn` gives, for each run that the page shows in full, its id there and the indexes that it spans.

    `chosen` are the runs that the reader asked for, or None for all. With `address`, what is not drawn has a link too.
    """

    def __init__(self, source: Queries, address: Address | None = None) -> None:
        self.verified = source if isinstance(source, Verified) else None
        self.moment = copy(moment := source_of(source))
        self.moment.assurance = Signatures(moment).assurance  # which works it out once for each key
        self.source = _Still(self.moment)
        self.view = self.moment.view
        self.address = address
        self.warnings = list(self.moment.first_line)  # those that hold for the whole page
        self.argument = lru_cache(maxsize=1)(self.source.argument)
        self.chosen: Container[str] | None = None
        self.drawn: dict[str, tuple[str, range]] = {}
        self.drawn_records = 0
        self.sound_receipts: dict[bytes, Receipted] = {}  # one may cover a thousand runs
        self.shortened = 0
        self._text_left = MAX_TOTAL_TEXT

    def draw(self, entries: Sequence[Entry]) -> None:
        """Give some records of one run, in a row, their place on the page."""
        self.drawn[entries[0].record.run] = f"run{len(self.drawn)}", range(entries[0].index, entries[-1].index + 1)
        self.drawn_records += len(entries)

    def proved(self, run: str) -> Recorded | None:
        """Return the one record of `run` that the source is a proof of, if it is."""
        entry = self.moment.proved(run)
        return Recorded(self.view, entry) if entry else None

    def may_quote(self, run: str) -> bool:
        """Another run's text may be about other people, so a report on chosen runs leaves it out."""
        return self.chosen is None or run in self.chosen or run == NO_RUN

    def fit(self, text: str) -> tuple[str, Html | None]:
        """Return as much of a text as there is room for, and a note if that is not all."""
        limit = MAX_TEXT if self._text_left > 0 else SHORT_TEXT
        self._text_left -= min(limit, len(text))
        if len(text) <= limit:
            return text, None
        self.shortened += 1
        return text[:limit], tag("span.cut", f"{len(text) - limit:,} more characters; “ledger show” gives them all")

    def quote(self, content: Any, marks: Sequence[Mark] = (), as_answer: bool = False) -> Html:
        text = as_text(content)
        kept, note = self.fit(text)
        tree = unfolded(Words(text, marks).part(0, len(kept)))
        return tag("div.quote", (spoken if as_answer else laid_out)(tree), note, dir="auto")

    def gist(self, record: Recorded, limit: int = 200) -> Html:
        if record.body == "present" and not self.may_quote(record.run):
            return tag("span.absent", "Text of another run, left out")
        if record.body in ABSENT:
            return tag("span.absent", ABSENT[record.body])
        return tag("bdi", opening(unfolded(Words(as_text(record.content)[:MAX_TEXT])), limit, is_answer(record)))

    def href(self, entry: Entry) -> str | None:
        run, index = entry.record.run, entry.index
        if run in self.drawn and index in self.drawn[run][1]:
            return f"#r{index}"
        return f"{self.address(run=run, at=index)}#r{index}" if self.address and run else None

    def link(self, entry: Entry, label: Child = None) -> Html:
        return _link(label or name(entry.record.name), self.href(entry))

    def link_to_run(self, run: str) -> Html:
        return _link(
            name(run), f"#{self.drawn[run][0]}" if run in self.drawn else self.address and self.address(run=run)
        )


def _link(label: Child, href: str | None) -> Html:
    return tag("a", label, href=href) if href else tag("span", label)
