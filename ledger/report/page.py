"""The report: one HTML file that loads nothing, with the verdicts first."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from ledger.errors import InputError
from ledger.lineage.caveats import Caveat, Code
from ledger.lineage.phrases import plural
from ledger.lineage.queries import Queries
from ledger.lineage.reading import RunLike, RunRef, run_name
from ledger.lineage.selection import Moment
from ledger.records.names import NO_RUN
from ledger.report.document import page
from ledger.report.markup import Html, name, tag
from ledger.report.notices import bearing_on, history
from ledger.report.overview import attention, outcomes, row
from ledger.report.run import run_view
from ledger.report.sheet import Sheet
from ledger.report.summary import CSV_START, RunDigest, csv_button, summarise
from ledger.util.files import PathLike, write_private

MAX_DRAWN_RECORDS = 20_000  # in all runs together; a browser slows down beyond
MAX_DRAWN_RUNS = 1_000
MAX_TABLE_ROWS = 5_000  # on the page; the CSV has all


class Report(Struct, frozen=True):
    """A page and its table of outcomes, with the `warnings` that they give on any run.

    `drawn` counts the runs that the page shows in full, and `shortened` the texts that it had to cut.
    """

    html: bytes
    csv: bytes
    verified: bool
    runs: int
    drawn: int
    shortened: int
    warnings: list[Caveat]

    def save(self, path: PathLike) -> None:
        """Write the page, or the table of outcomes if the name ends in .csv."""
        write_private(path, self.csv if names_csv(path) else self.html)


def names_csv(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith(".csv")


def make_report(
    source: Queries,
    run: RunRef | Iterable[RunRef] | None = None,
    *,
    subject: str | None = None,
    after: Moment | None = None,
    before: Moment | None = None,
) -> Report:
    """Report on a ledger or on what a verification returned: on all runs, or on those that meet all the criteria.

    Args:
        source: The ledger, or the `Verified`.
        run: Only this run, or these.
        subject: Only runs that concern this person.
        after: Only runs with a record from this date or time on.
        before: Only runs with a record before it.

    Raises:
        NotFoundError: There is no such run.
        InputError: No run meets the criteria, or a date cannot be read.
    """
    given = [run] if isinstance(run, str | RunLike) else run
    named = None if given is None else list(dict.fromkeys(map(run_name, given)))
    criteria = {"subject": subject, "after": after, "before": before}
    criteria = {key: value for key, value in criteria.items() if value is not None}
    sheet = Sheet(source)
    runs = _runs(sheet, named, criteria)
    about = None
    if named is not None or criteria:
        sheet.chosen = set(runs)
        chosen_by = ([f" · {key} ", name(str(value))] for key, value in criteria.items())
        about = [f" · {len(runs):,} of {plural(len(sheet.view.listed_runs()), 'run')}", *chosen_by]
    survey = _Survey(sheet, runs)
    is_about_one = len(runs) == 1 or bool(runs and sheet.verified and runs[0] == sheet.verified.run)
    places = {} if len(runs) == 1 else {"Runs": "#overview", "History": "#notices"}
    title = runs[0] if is_about_one else sheet.view.origin
    html = page(sheet, title, _views(sheet, runs, survey, is_about_one), places, _search(sheet, survey), about)
    counts = len(runs), len(sheet.drawn), sheet.shortened
    return Report(html, bytes(survey.csv), sheet.verified is not None, *counts, list(survey.warnings))


def _runs(sheet: Sheet, named: list[str] | None, criteria: dict[str, Any]) -> list[str]:
    view = sheet.view
    for run in named or ():
        view.require_run(run)
    # A proof is about one run. What it holds of others is drawn after that one.
    proved = sheet.verified and sheet.verified.run
    runs = named if named is not None else sorted(view.runs(), key=lambda run: run != proved)
    unread: list[Caveat] = []
    if criteria:
        found = sheet.source.find_runs(**criteria)
        matching = {each.run for each in found}
        runs = [run for run in runs if run in matching]
        sheet.warnings += (unread := [each for each in found.warnings if each.code is Code.UNREAD_TEXTS])
    if not runs and (criteria or named is not None):
        raise InputError(". ".join(["no run is known to match" if unread else "no run matches the selection", *unread]))
    return runs


class _Survey:
    """One pass over all runs. It keeps only those that fit on the page, the most urgent first, and places them."""

    def __init__(self, sheet: Sheet, runs: list[str]) -> None:
        self.csv = bytearray(CSV_START)
        self.warnings = dict.fromkeys(sheet.warnings)
        self.flagged = 0
        kept: list[RunDigest] = []
        for run in runs:
            kept.append(summary := summarise(sheet, run))
            self.csv += summary.csv
            self.warnings.update(dict.fromkeys(summary.warnings))
            self.flagged += summary.urgency > 0
            if len(kept) > MAX_TABLE_ROWS * 3 // 2 or run == runs[-1]:
                proved = sheet.verified and sheet.verified.run
                kept = sorted(kept, key=lambda each: (each.run != proved, -each.urgency))[:MAX_TABLE_ROWS]
        for each in kept:
            if sheet.drawn_records + each.records <= MAX_DRAWN_RECORDS and len(sheet.drawn) < MAX_DRAWN_RUNS:
                sheet.draw(list(sheet.view.run_entries(each.run)))
        by_name = {each.run: each for each in kept}
        self.listed = [by_name[run] for run in runs if run in by_name]
        self.undrawn = len(runs) - len(sheet.drawn)


def _views(sheet: Sheet, runs: list[str], survey: _Survey, is_about_one: bool) -> Iterator[Html]:
    """The first view is the one that opens."""
    if not is_about_one:
        yield _overview(sheet, len(runs), survey)
    for summary in survey.listed:
        if summary.run in sheet.drawn:
            yield run_view(sheet, summary, list(sheet.view.run_entries(summary.run)))
        elif is_about_one and summary.run == runs[0]:
            note = f"A report holds {MAX_DRAWN_RECORDS:,} records and the run has more, so it is not drawn."
            yield run_view(sheet, summary, [], tag("p.caution", note, " “ledger view” shows it in parts."))
    if len(runs) != 1:
        if is_about_one:
            yield _overview(sheet, len(runs), survey)
        view = sheet.view
        notices = view.run_entries(NO_RUN) if sheet.chosen is None else bearing_on(view, map(view.run_entries, runs))
        yield tag("section.view", tag("h2", "History"), history(sheet, notices, None), id="notices")


def _overview(sheet: Sheet, total: int, survey: _Survey) -> Html:
    if not total:
        return tag("section.view", tag("p", "There are no runs here."), id="overview")
    listed = survey.listed
    unlisted = f"The table has {len(listed):,} runs, the flagged ones first; “ledger report --csv” gives all. "
    undrawn = (
        f"{survey.undrawn:,} not drawn, for lack of room: open such a run with “ledger view”, or report on it alone."
    )
    return tag(
        "section.view",
        attention(sheet, listed, survey.flagged, plural(total, "run")),
        outcomes([row(sheet, each) for each in listed], csv_button(listed)),
        tag("p.caution", unlisted if len(listed) < total else None, undrawn if survey.undrawn else None),
        id="overview",
    )


def _search(sheet: Sheet, survey: _Survey) -> Html:
    note = "Texts that are withheld, pruned, erased or cut" + (", or not on this page," if survey.undrawn else "")
    return tag(
        "div.search.interactive",
        tag("input", id="search", type="search", placeholder="Search the records", aria_label="Search the records"),
        tag("div", id="results", hidden="", data_note=f"{note} cannot be searched."),
        role="search",
    )
