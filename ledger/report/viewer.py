"""The viewer's pages: the report's parts, made on demand for a source of any size."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any
from urllib.parse import urlencode

from ledger.errors import InputError
from ledger.lineage.caveats import Answer
from ledger.lineage.phrases import plural
from ledger.lineage.preservation.manifest import Receipted
from ledger.lineage.queries import Queries
from ledger.lineage.recorded import Recorded
from ledger.lineage.runs import parse_where
from ledger.lineage.selection import folded, texts_in
from ledger.records.names import NO_RUN
from ledger.records.view import LogView
from ledger.report.document import page
from ledger.report.markup import Child, Html, listed, name, tag
from ledger.report.notices import history
from ledger.report.overview import attention, outcomes, row
from ledger.report.run import run_view
from ledger.report.sheet import Sheet
from ledger.report.speakers import title
from ledger.report.summary import RunDigest, csv_button, summarise
from ledger.report.text import one_line, sentence

PAGE_RUNS = 25
PAGE_RECORDS = 2_000  # that one page judges or draws
PAGE_HITS = 50
_SHORTEST_ID = 8  # digits; fewer are the start of some id by chance

Query = Mapping[str, str]

_FILTERS = {
    "name": ("Name has", "search"),
    "subject": ("Person", "search"),
    "agent": ("Agent", "search"),
    "where": ("Metadata (key=value)", "search"),
    "after": ("From", "date"),
    "before": ("Before", "date"),
}


def _number(query: Query, key: str) -> int | None:
    text = query.get(key)
    if text is not None and not (text.isascii() and text.isdigit() and len(text) < 16):
        raise InputError(f"{key} is a number, not {text!r:.80}")
    return None if text is None else int(text)


class Viewer:
    """Every address that it writes carries `token`. Its pages raise what the queries raise."""

    def __init__(self, source: Queries, token: str) -> None:
        self.source = source
        self._token = token
        self._sound: dict[bytes, Receipted] = {}

    def address(self, **query: object) -> str:
        return "/?" + urlencode(
            {"token": self._token, **{key: each for key, each in query.items() if each is not None}}
        )

    def _sheet(self) -> Sheet:
        sheet = Sheet(self.source, self.address)
        # Recomputing a compression reads all that it covers. One that has been checked cannot become unchecked.
        self._sound = sheet.sound_receipts = {key: each for key, each in self._sound.items() if each.verified_by}
        return sheet

    def page(self, query: Query) -> bytes:
        sheet = self._sheet()
        if "run" in query:
            return self._framed(sheet, query, query["run"], self._run(sheet, query["run"], _number(query, "at")))
        if "history" in query:
            notices = history(sheet, sheet.view.run_entries(NO_RUN), None)
            return self._framed(sheet, query, "history", tag("section.view", tag("h2", "History"), notices))
        if words := query.get("q", "").strip():  # pasted words often bring a space
            return self._framed(sheet, query, "search", self._hits(sheet, words, _number(query, "skip") or 0))
        return self._framed(sheet, query, sheet.view.origin, self._overview(sheet, query))

    def error(self, query: Query, cause: object) -> bytes:
        sheet = self._sheet()
        said = tag("section.view", tag("h2", "This page cannot be shown"), tag("p.note.bad", sentence(f"{cause}.")))
        return self._framed(sheet, query, "error", said)

    def _form(self, selector: str, *fields: Child, **attributes: object) -> Html:
        token = tag("input", type="hidden", name="token", value=self._token)
        return tag(selector, token, fields, action="/", **attributes)

    def _framed(self, sheet: Sheet, query: Query, subject: str, view: Html) -> bytes:
        label = "Search the records"
        words = tag(
            "input", id="search", type="search", name="q", value=query.get("q"), placeholder=label, aria_label=label
        )
        renew = tag("a", "Verify again", href=self.address(verify=1)) if sheet.verified else tag("a", "Reload", href="")
        news = tag(
            "p.note.warn",
            "The ledger has grown since this page was ", "verified. " if sheet.verified else "made. ", renew,
            id="news", role="status", hidden="", data_ask=self.address(size=1), data_size=sheet.view.size,
        )  # fmt: skip
        places = {"Runs": self.address(), "History": self.address(history=1)}
        return page(sheet, subject, [news, view], places, self._form("form.search", words, role="search"))

    def _overview(self, sheet: Sheet, query: Query) -> Html:
        asked = {key: query[key] for key in (*_FILTERS, "open") if key in query}
        criteria: dict[str, Any] = {key: asked[key] for key in _FILTERS if key in asked}
        criteria["where"] = parse_where([asked["where"]] if "where" in asked else [])
        criteria |= {"sealed": False if "open" in asked else None, "start": _number(query, "start")}
        found = sheet.source.find_runs(newest_first=True, **criteria)
        summaries: list[RunDigest] = []
        long: list[Html] = []
        older, room = None, PAGE_RECORDS
        for each in found:
            if len(summaries) + len(long) == PAGE_RUNS or room <= 0:
                older = self.address(**asked, start=each.number)
                break
            room -= each.records
            if each.records > PAGE_RECORDS:
                long.append(tag("li", sheet.link_to_run(each.run), f", with {each.records:,} records"))
            else:
                summaries.append(summarise(sheet, each.run))
        flagged = sum(each.urgency > 0 for each in summaries)
        among = f"the {plural(len(summaries), 'run')} on this page"
        newest = tag("a", "Newest runs", href=self.address(**asked)) if "start" in query else None
        paging = [f"The source has {plural(found.total, 'run')}", newest, older and tag("a", "Older runs", href=older)]
        return tag(
            "section.view",
            self._filters(asked),
            tag(
                "div",
                attention(sheet, summaries, flagged, among) if summaries else None,
                outcomes([row(sheet, each) for each in summaries], csv_button(summaries)) if summaries else None,
                [tag("h2", "Long runs, which are judged when you open them"), tag("ul", long)] if long else None,
                None if summaries or long else tag("p", "No run matches." if asked else "There are no runs here."),
                tag("p", listed(filter(None, paging), " · ")),
                _limits(found),
                id="live" if sheet.verified is None and "start" not in query and not asked else None,
            ),
        )

    def _filters(self, asked: Query) -> Html:
        fields = (
            tag("label", label, tag("input", name=key, type=kind, value=asked.get(key)))
            for key, (label, kind) in _FILTERS.items()
        )
        only_open = tag("input", name="open", type="checkbox", checked="" if "open" in asked else None)
        return self._form(
            "form.filters", fields, tag("label.check", only_open, " Not sealed"), tag("button", "Find runs")
        )

    def _run(self, sheet: Sheet, run: str, at: int | None) -> Html:
        """Of a long run, draw the part that has the record at `at`, or else the last."""
        sheet.view.require_run(run)
        entries = list(sheet.view.run_entries(run))
        firsts = [entry.index for entry in entries[::PAGE_RECORDS]]
        number = max(0, sum(at is None or first <= at for first in firsts) - 1)
        part = entries[number * PAGE_RECORDS :][:PAGE_RECORDS]
        sheet.draw(part)
        others = (
            tag("a", f"{other + 1}", href=self.address(run=run, at=first)) if other != number else f"{other + 1}"
            for other, first in enumerate(firsts)
        )
        note = tag("p.note.neutral", f"The run is drawn in parts of {PAGE_RECORDS:,} records: ", listed(others))
        label = "Download its proof" if sheet.view.complete else "Download this proof"
        proof = tag("a.button", label, href=self.address(proof=run))
        return run_view(sheet, summarise(sheet, run), part, note if len(firsts) > 1 else None, proof)

    def _hits(self, sheet: Sheet, words: str, skip: int) -> Html:
        runs = list(
            islice((run for run in sheet.view.listed_runs() if words.casefold() in run.casefold()), PAGE_RUNS + 1)
        )
        more = tag("a", "all such runs", href=self.address(name=words)) if len(runs) > PAGE_RUNS else None
        found = sheet.source.records(grep=words)
        hits = list(islice(_with_named(sheet.view, found, words), skip, skip + PAGE_HITS + 1))
        by_agent = tag("a", "runs that have an agent of this name", href=self.address(agent=words))
        further = tag("a", "Further results", href=self.address(q=words, skip=skip + PAGE_HITS))
        return tag(
            "section.view",
            tag("h2", "Search for “", name(words), "”"),
            tag("p", "Runs of that name: ", listed(map(sheet.link_to_run, runs[:PAGE_RUNS])), " ", more)
            if runs
            else None,
            tag("ol.hits", (self._hit(each, words) for each in hits[:PAGE_HITS]), start=skip + 1),
            tag(
                "p", further if len(hits) > PAGE_HITS else "No further record has it." if hits else "No record has it."
            ),
            tag("p.muted", "Texts, ids, and the names of records and runs were searched. See also the ", by_agent, "."),
            _limits(found),
        )

    def _hit(self, record: Recorded, words: str) -> Html:
        texts = [*texts_in([*record.details.values(), record.content]), f"Name: {record.name}", f"Id: {record.id}"]
        text, at = next(((each, at) for each in texts if (at := each.lower().find(words.lower())) >= 0), (texts[0], 0))
        place: Child = [tag("b", name(record.run)), ": ", title(record, True)] if record.run else "History"
        where = f"{self.address(run=record.run, at=record.index, q=words)}#r{record.index}"
        href = where if record.run else f"{self.address(history=1, q=words)}#notice{record.index}"
        return tag("li", tag("a", place, href=href), tag("div.snippet", one_line(text[max(0, at - 60) :], 220)))


def _with_named(view: LogView, found: Iterable[Recorded], words: str) -> Iterator[Recorded]:
    """Yield `found`, and between them the records whose id, or a word of whose name, starts with `words`."""
    wanted, start = folded(words), 0
    starts_word, may_be_id = re.compile(rf"(?<![0-9a-z]){re.escape(wanted)}").search, len(wanted) >= _SHORTEST_ID
    for hit in chain(found, [None]):
        for entry in view.entries(start, hit.index if hit else None):
            if (own := entry.record.name) and (starts_word(folded(own)) or (may_be_id and entry.id.startswith(wanted))):
                yield Recorded(view, entry)
        if hit:
            yield hit
            start = hit.index + 1


def _limits(answer: Answer) -> Iterator[Html]:
    return (tag("p.muted", tag("bdi", each)) for each in answer.not_shown)
