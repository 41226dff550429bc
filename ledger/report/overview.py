"""Several runs at a glance: those that need attention, and a line for each."""

from collections.abc import Sequence

from ledger.lineage.phrases import plural
from ledger.lineage.recorded import Recorded
from ledger.report.findings import TITLES, Finding
from ledger.report.markup import Child, Html, flag, listed, table, tag
from ledger.report.sheet import Sheet
from ledger.report.speakers import agent_name
from ledger.report.summary import RunDigest, no_outcome
from ledger.util.times import show_time

_NAMED = 8
_COLUMNS = ("Run", "Outcome", "Decided by", "On (UTC)", "Records", *TITLES)
_RANKS = {"bad": 0, "warn": 1, "neutral": 2, "good": 3}


def attention(sheet: Sheet, summaries: Sequence[RunDigest], flagged: int, among: str) -> Html:
    """Name the most urgent of the `flagged` runs. `among` says how many were looked at."""
    urgent = sorted((each for each in summaries if each.urgency), key=lambda each: -each.urgency)[:_NAMED]
    if not urgent:
        return tag("div.attention", tag("h2", f"Nothing is flagged in {among}"))
    lines = (
        tag(
            "li.bad" if each.urgency == 2 else "li.warn",
            tag("b", sheet.link_to_run(each.run)),
            tag("span", listed((one.headline for one in each.findings if one.needs_attention), ". "), "."),
        )
        for each in urgent
    )
    return tag(
        "div.attention",
        tag("h2", f"{flagged:,} of {among} {'needs' if flagged == 1 else 'need'} attention"),
        tag("ul", lines),
        tag("p.muted", f"The table flags {plural(flagged - _NAMED, 'more run')}.") if flagged > _NAMED else None,
    )


def _cell(title: str, finding: Finding) -> Html:
    halt = f" · {finding.directive}" if finding.directive not in ("", "PROCEED") else ""
    return tag("td", flag(finding.tone, finding.brief + halt), data_label=title, data_order=_RANKS[finding.tone])


def row(sheet: Sheet, summary: RunDigest) -> Html:
    outcome = summary.outcome and Recorded(sheet.view, summary.outcome.entry)
    result: Child = tag("span.absent", no_outcome(sheet, summary.run))
    if outcome and summary.outcome:
        replaced = flag("warn", "replaced an earlier one") if summary.outcome.replaced else None
        result = [sheet.link(outcome.entry, sheet.gist(outcome, 90)), " ", replaced]
    time = outcome.time if outcome else None
    return tag(
        "tr",
        tag("th", sheet.link_to_run(summary.run), scope="row"),
        tag("td", result),
        tag("td", agent_name(outcome.agent) if outcome else None, data_label="Decided by"),
        tag("td", tag("time", show_time(time)[:10]) if time else None, data_label="On", data_order=show_time(time)),
        tag("td", f"{summary.records:,}", data_label="Records", data_order=summary.records),
        map(_cell, TITLES, summary.findings),
        data_flagged="" if summary.urgency else None,
    )


def outcomes(rows: Sequence[Html], *controls: Child) -> Html:
    only_flagged = tag("label.interactive", tag("input", type="checkbox", id="flagged"), " Only flagged runs")
    return tag(
        "div",
        tag("h2", "Runs and their outcomes"),
        tag(
            "div.controls",
            tag("input.interactive", id="filter", type="search", placeholder="Filter this table", aria_label="Filter"),
            only_flagged,
            tag("span.muted", id="listed", role="status"),
            controls,
        ),
        tag("div.scrolls", table(_COLUMNS, rows), tabindex=0, role="group", aria_label="Runs"),
        id="outcomes",
    )
