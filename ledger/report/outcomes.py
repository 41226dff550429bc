"""One line for each run, sealed or not: on the page, and as CSV."""

import csv
import io
import re
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from ledger.errors import InputError
from ledger.lineage.caveats import Caveat, Code, rules_out
from ledger.lineage.outcome import RunOutcome
from ledger.lineage.phrases import plural
from ledger.lineage.recorded import Recorded
from ledger.report.findings import TITLES, Finding, Findings, Tone, findings_on
from ledger.report.markup import Child, Html, listed, table, tag
from ledger.report.sheet import MAX_DRAWN_RECORDS, Sheet, agent_name
from ledger.report.text import HIDDEN, gist, spelled

MAX_TABLE_ROWS = 5_000  # on the page; the CSV has all
_CELL_CHARACTERS = 2_000
_REPLACED_NAMED = 4
_WORDS = {
    "pinned": "Its agent signed it as the outcome, with the key that you pinned.",
    "operator": "It was signed as the outcome with a key that the operator says is its agent's.",
    "importer": "It is the outcome on an importer's word.",
}

# Where a spreadsheet would see a formula: at the start of a cell, which in many countries a semicolon begins too.
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')

_COLUMNS = (
    *("run", "sealed", "records", "outcome_record", "outcome", "outcome_text_state", "decided_by", "decided_at"),
    *("attribution_verdict", "attribution_directive", "lineage_verdict", "lineage_directive", "objections"),
    *("outcome_id", "source_verified", "scope", "outcome_word", "outcome_replaced", "continued_in", "warnings"),
)


class RunSummary(NamedTuple):
    """`outcome` is None also if only a part of the run is here, since a later one may have replaced it."""

    run: str
    outcome: RunOutcome | None
    findings: Findings


def summarise(sheet: Sheet, run: str) -> RunSummary:
    outcome = None
    if sheet.view.holds_whole(run):
        with suppress(InputError):  # the proof of an open run, with no outcome so far
            outcome = sheet.source.outcome(run)
    return RunSummary(run, outcome, findings_on(sheet, run))


def no_outcome(sheet: Sheet, run: str) -> str:
    return "No outcome is marked" if rules_out(sheet.view, Code.MISSING_RECORDS, run) else "Not known from this proof"


def whose_word(sheet: Sheet, outcome: RunOutcome) -> Html:
    """Say on whose word a decision is the outcome, and what it replaced."""
    replaced = [sheet.link(each.entry) for each in outcome.replaced[-_REPLACED_NAMED:]]
    more = len(outcome.replaced) - len(replaced)
    return tag(
        "p.caution" if _is_overruled(outcome) else "p.muted",
        "It is the outcome on the operator's word: no agent signed that." if outcome.mark else _WORDS[outcome.word],
        [" It replaced ", listed(replaced), f" and {more:,} earlier." if more else "."] if replaced else None,
    )


def _is_overruled(outcome: RunOutcome | None) -> bool:
    return outcome is not None and any(each.code is Code.REPLACED_OUTCOME for each in outcome.warnings)


def warnings_on(sheet: Sheet, summary: RunSummary) -> list[Caveat]:
    found = (each for finding in summary.findings for each in finding.warnings)
    return list(dict.fromkeys([*sheet.first_line, *found, *(summary.outcome.warnings if summary.outcome else ())]))


def _cell(value: object) -> str:
    return _FORMULA.sub(r"\1'", HIDDEN.sub(spelled, "" if value is None else str(value)))


def to_csv(sheet: Sheet, summaries: Iterable[RunSummary]) -> bytes:
    """With a byte-order mark, without which Excel does not read UTF-8."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(_COLUMNS)
    for summary in summaries:
        run, kept, (_, attribution, evidence, objections) = summary
        outcome = kept and Recorded(sheet.view, kept.entry)  # a fresh one, so that its text is not held
        decided: list[object] = [None] * 5
        if outcome:
            time = outcome.time and outcome.time.isoformat()
            decided = [outcome.name, gist(outcome, _CELL_CHARACTERS), outcome.body, outcome.agent, time]
        sealed = "yes" if sheet.view.seal(run) else "no" if sheet.view.complete else "unknown"
        is_whole, warnings = sheet.view.holds_whole(run), warnings_on(sheet, summary)
        # A row speaks for its run, so a verdict on a part of it has no place here.
        guards = [attribution.verdict, attribution.directive, evidence.verdict, evidence.directive]
        row = [run, sealed, sheet.runs[run], *decided, *(each if is_whole else None for each in guards)]
        row += [objections.brief, outcome and outcome.id, "yes" if sheet.verified else "no"]
        row += ["whole run" if is_whole else "part of the run", kept and kept.word]
        row.append(kept and ", ".join(each.name for each in kept.replaced))
        row.append(", ".join(later for each in warnings if each.code is Code.CONTINUED for later in each.runs))
        writer.writerow(map(_cell, [*row, " | ".join(warnings)]))
    return text.getvalue().encode("utf-8-sig")


def tallies(summaries: list[RunSummary]) -> Iterator[Html]:
    """For each question, how many runs need attention."""
    total = plural(len(summaries), "run")
    for title, findings in zip(TITLES, zip(*(each.findings for each in summaries), strict=True), strict=True):
        tones = Counter(finding.tone for finding in findings)
        tone: Tone = "bad" if tones["bad"] else "warn" if tones["warn"] else "good" if tones["good"] else "neutral"
        flagged = tones["bad"] + tones["warn"]
        headline = f"{flagged:,} of {total} to look at" if flagged else "No run is flagged"
        counts = Counter(finding.headline for finding in findings).most_common()
        details = [f"{plural(count, 'run')}: {words[0].lower()}{words[1:]}" for words, count in counts]
        yield Finding(tone, "", headline, details).card(title)


def _flag(finding: Finding) -> Html:
    halt = f" · {finding.directive}" if finding.directive not in ("", "PROCEED") else ""
    return tag(f"span.flag.{finding.tone}", finding.brief + halt, title=finding.headline)


def _row(sheet: Sheet, summary: RunSummary) -> list[Child]:
    outcome = summary.outcome and Recorded(sheet.view, summary.outcome.entry)
    flag = tag("span.flag.warn", "put in by the operator") if _is_overruled(summary.outcome) else None
    return [
        sheet.link_to_run(summary.run),
        [sheet.gist(outcome, 90), flag] if outcome else tag("span.absent", no_outcome(sheet, summary.run)),
        outcome and agent_name(outcome.agent),
        tag("time", f"{outcome.time:%Y-%m-%d}") if outcome and outcome.time else None,
        f"{sheet.runs[summary.run]:,}",
        *map(_flag, summary.findings),
    ]


def outcomes(sheet: Sheet, summaries: list[RunSummary], as_csv: bytes) -> Html:
    shown = summaries
    if len(summaries) > MAX_TABLE_ROWS:
        shown = sorted(summaries, key=lambda each: all(one.tone in ("good", "neutral") for one in each.findings))
    undrawn = len(summaries) - len(sheet.drawn)
    return tag(
        "section",
        tag("h2", "Outcomes"),
        tag(
            "p.lead",
            tag("button.interactive", "Save as CSV", id="csv", data_csv=b64encode(as_csv).decode()),
            f"{plural(len(summaries), 'run')}, sealed or not.",
            tag("span.interactive", " Choose one to see it in full below."),
            tag("span.on-paper", " Only the run that was open is printed in full."),
            f" The table has {MAX_TABLE_ROWS:,} of them, the flagged ones first; the CSV has all."
            if shown is not summaries
            else None,
            f" {undrawn:,} not drawn, since a page holds {MAX_DRAWN_RECORDS:,} records: "
            "make a report on such a run with --run."
            if undrawn
            else None,
        ),
        table(
            ("Run", "Outcome", "Decided by", "On (UTC)", "Records", *TITLES),
            (_row(sheet, summary) for summary in shown[:MAX_TABLE_ROWS]),
            ids="outcome",
        ),
        id="outcomes",
        data_name="Table of outcomes",
    )
