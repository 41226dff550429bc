"""What all parts of one report share: the source, which runs are drawn, and how much text still fits."""

from collections.abc import Iterable
from typing import Any

from ledger.api.verified import Verified
from ledger.lineage.attribution.signed import Signatures
from ledger.lineage.preservation.manifest import Receipted
from ledger.lineage.queries import Queries, source_of
from ledger.lineage.recorded import Recorded
from ledger.lineage.source import Source
from ledger.records.names import NO_RUN
from ledger.records.view import Entry
from ledger.report.markup import Child, Html, name, tag
from ledger.report.text import ABSENT, as_text, gist

MAX_DRAWN_RECORDS = 20_000  # in all runs together; a browser slows down beyond
MAX_TEXT = 200_000  # characters of one text
MAX_TOTAL_TEXT = 20_000_000  # of all texts, after which each gets only SHORT_TEXT
SHORT_TEXT = 600


class _Still(Queries):
    """A live ledger at one moment, so that all parts of a report agree."""

    def __init__(self, source: Source) -> None:
        self._moment = source

    def _source(self) -> Source:
        return self._moment


def still(source: Queries) -> Queries:
    return source if isinstance(source, Verified) else _Still(source_of(source))


class Sheet:
    """`runs` are those that the report is about. `drawn` gives the place on the page of those that it shows in full."""

    def __init__(self, source: Queries, runs: Iterable[str], narrowed: bool) -> None:
        self.source = source
        self.verified = source if isinstance(source, Verified) else None
        self.view = source_of(source).view
        self.first_line = self.verified.warnings if self.verified else []
        self.signatures = Signatures(source_of(source))
        self.narrowed = narrowed  # whether the reader asked for only some of the runs
        self.runs = {run: sum(1 for _ in self.view.run_entries(run)) for run in runs}
        self.drawn: dict[str, str] = {}
        self.sound_receipts: dict[bytes, Receipted] = {}  # one may cover a thousand runs
        self.shortened = 0
        self._text_left = MAX_TOTAL_TEXT
        self.drawn_records = 0
        for run, count in self.runs.items():
            if self.drawn_records + count <= MAX_DRAWN_RECORDS:
                self.drawn[run] = f"run{len(self.drawn)}"
                self.drawn_records += count

    def proved(self, run: str) -> Recorded | None:
        """Return the one record of `run` that the source is a proof of, if it is."""
        verified = self.verified
        if verified and verified.run == run and verified.name is not None:
            return verified.get(verified.name, run=run)
        return None

    def may_quote(self, run: str) -> bool:
        """Another run's text may be about other people, so a report on chosen runs leaves it out."""
        return not self.narrowed or run in self.runs or run == NO_RUN

    def fit(self, text: str) -> list[Child]:
        limit = MAX_TEXT if self._text_left > 0 else SHORT_TEXT
        self._text_left -= min(limit, len(text))
        if len(text) <= limit:
            return [text]
        self.shortened += 1
        return [text[:limit], tag("span.cut", f"{len(text) - limit:,} more characters; “ledger show” gives them all")]

    def quote(self, content: Any) -> Html:
        if content == "":
            return tag("p.absent", "Empty text")
        return tag("div.quote", self.fit(as_text(content)), dir="auto")

    def gist(self, record: Recorded, limit: int = 200) -> Html:
        if record.body == "present" and not self.may_quote(record.run):
            return tag("span.absent", "Text of another run, left out")
        if record.body in ABSENT:
            return tag("span.absent", ABSENT[record.body])
        return tag("bdi", gist(record, limit))

    def link(self, entry: Entry, label: Child = None) -> Html:
        label = label or name(entry.record.name)
        return tag("a", label, href=f"#r{entry.index}") if entry.record.run in self.drawn else tag("span", label)

    def link_to(self, run: str, record: str) -> Html:
        entry = self.view.find(run, record)
        return self.link(entry) if entry else name(record)

    def link_to_run(self, run: str) -> Html:
        return tag("a", name(run), href=f"#{self.drawn[run]}") if run in self.drawn else name(run)


def agent_name(agent: str | None) -> Html:
    return tag("i", "unknown") if agent is None else name(agent)
