"""What is said of one run in a table of outcomes, and that table as CSV."""

import csv
import io
import re
from base64 import b64encode
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from ledger.errors import InputError
from ledger.lineage.caveats import Caveat, Code, rules_out
from ledger.lineage.outcome import RunOutcome
from ledger.lineage.recorded import Recorded
from ledger.report.content import as_text
from ledger.report.findings import RunVerdicts, findings_on
from ledger.report.markup import Html, tag
from ledger.report.sheet import Sheet
from ledger.report.text import HIDDEN, UNSEEN, one_line, spelled

_CELL_CHARACTERS = 2_000

# Where a spreadsheet would see a formula: at the start of a cell, which in many countries a semicolon begins too.
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')

_COLUMNS = (
    *("run", "sealed", "records", "outcome_record", "outcome", "outcome_text_state", "decided_by", "decided_at"),
    *("attribution_verdict", "attribution_directive", "lineage_verdict", "lineage_directive", "objections"),
    *("outcome_id", "source_verified", "scope", "outcome_word", "outcome_replaced", "continued_in", "warnings"),
)


class RunDigest(NamedTuple):
    """`outcome` is None also if only a part of the run is here, since a later one may have replaced it."""

    run: str
    records: int
    outcome: RunOutcome | None
    findings: RunVerdicts
    warnings: list[Caveat]
    csv: bytes = b""  # its line

    @property
    def urgency(self) -> int:
        """2 if a guard halts on the run, 1 if something else needs attention, and otherwise 0."""
        return max({"bad": 2, "warn": 1}.get(each.tone, 0) for each in self.findings)

    @property
    def continued_in(self) -> list[str]:
        return [later for each in self.warnings if each.code is Code.CONTINUED for later in each.runs]


def summarise(sheet: Sheet, run: str) -> RunDigest:
    outcome = None
    if sheet.view.holds_whole(run):
        with suppress(InputError):  # the proof of an open run, with no outcome so far
            outcome = sheet.source.outcome(run)
    findings = findings_on(sheet, run)
    found = (each for finding in findings for each in finding.warnings)
    warnings = list(dict.fromkeys([*sheet.warnings, *found, *(outcome.warnings if outcome else ())]))
    digest = RunDigest(run, sum(1 for _ in sheet.view.run_entries(run)), outcome, findings, warnings)
    return digest._replace(csv=_csv_line(sheet, digest))


def no_outcome(sheet: Sheet, run: str) -> str:
    return "No outcome is marked" if rules_out(sheet.view, Code.MISSING_RECORDS, run) else "Not known from this proof"


def _line(values: Iterable[object]) -> bytes:
    text = io.StringIO()
    spelled_out = (HIDDEN.sub(spelled, "" if value is None else str(value)) for value in values)
    csv.writer(text, quoting=csv.QUOTE_ALL).writerow(_FORMULA.sub(r"\1'", each) for each in spelled_out)
    return text.getvalue().encode()


CSV_START = "\ufeff".encode() + _line(_COLUMNS)  # without the byte-order mark, Excel does not read UTF-8


def _csv_line(sheet: Sheet, summary: RunDigest) -> bytes:
    run, records, kept, (_, attribution, evidence, objections), warnings, _ = summary
    outcome = kept and Recorded(sheet.view, kept.entry)  # a fresh one, so that its text is not held
    decided: list[object] = [None] * 5
    if outcome:
        text = one_line(as_text(outcome.content), _CELL_CHARACTERS) if outcome.body == "present" else None
        agent = outcome.agent and UNSEEN.sub(spelled, outcome.agent)
        decided = [outcome.name, text, outcome.body, agent, outcome.time and outcome.time.isoformat()]
    sealed = "yes" if sheet.view.seal(run) else "no" if rules_out(sheet.view, Code.MISSING_RECORDS, run) else "unknown"
    is_whole = sheet.view.holds_whole(run)
    # A row speaks for its run, so a verdict on a part of it has no place here.
    guards = [attribution.verdict, attribution.directive, evidence.verdict, evidence.directive]
    row = [run, sealed, records, *decided, *(each if is_whole else None for each in guards)]
    row += [objections.brief, outcome and outcome.id, "yes" if sheet.verified else "no"]
    row += ["whole run" if is_whole else "part of the run", kept and kept.word]
    row.append(kept and ", ".join(each.name for each in kept.replaced))
    return _line([*row, ", ".join(summary.continued_in), " | ".join(warnings)])


def csv_button(summaries: Iterable[RunDigest]) -> Html:
    table = CSV_START + b"".join(each.csv for each in summaries)
    return tag("button.interactive", "Save as CSV", data_csv=b64encode(table).decode())
