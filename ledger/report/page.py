"""The report: one HTML file that loads nothing, with the verdicts first."""

import os
from base64 import b64encode
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from hashlib import sha256
from importlib.resources import files
from typing import Any

from msgspec import Struct

from ledger.api.verified import Verified
from ledger.errors import InputError, VerificationError
from ledger.lineage.caveats import Caveat, Code
from ledger.lineage.phrases import plural
from ledger.lineage.queries import Queries, source_of
from ledger.lineage.reading import RunLike, RunRef, run_name
from ledger.lineage.selection import Moment, Selection
from ledger.records.kinds.base import Contribution
from ledger.report.argument import argument
from ledger.report.edits import edits
from ledger.report.findings import TITLES
from ledger.report.markup import Child, Html, facts, listed, name, tag
from ledger.report.notices import notices
from ledger.report.outcomes import RunSummary, no_outcome, outcomes, summarise, tallies, to_csv, warnings_on, whose_word
from ledger.report.records import RunRecords
from ledger.report.sheet import MAX_DRAWN_RECORDS, Sheet, agent_name, still
from ledger.report.text import HIDDEN, spelled, when
from ledger.util.files import PathLike, write_private

START = b"<!doctype html>\n"
_LONG_RUN = 500  # records; of a longer run, the browser lays out only what is in sight

_SCOPES = {
    "log": "the whole log",
    "run": "a proof of one run",
    "record": "a proof of one record and its grounds",
    "history": "a proof of one step's history",
    "receipt": "a receipt for one record",
}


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
    source = still(source)
    given = [run] if isinstance(run, str | RunLike) else run
    named = None if given is None else list(dict.fromkeys(map(run_name, given)))
    criteria = {"subject": subject, "after": after, "before": before}
    criteria = {key: value for key, value in criteria.items() if value is not None}
    sheet = Sheet(source, _runs(source, named, criteria), narrowed=named is not None or bool(criteria))
    summaries = [summarise(sheet, each) for each in sheet.runs]
    as_csv = to_csv(sheet, summaries)
    html = _page(sheet, summaries, as_csv, criteria)
    warnings = dict.fromkeys([*sheet.first_line, *(each for one in summaries for each in warnings_on(sheet, one))])
    counts = len(sheet.runs), len(sheet.drawn), sheet.shortened
    return Report(html, as_csv, sheet.verified is not None, *counts, list(warnings))


def _runs(source: Queries, named: list[str] | None, criteria: dict[str, Any]) -> list[str]:
    view = source_of(source).view
    for run in named or ():
        view.require_run(run)
    # A proof is about one run. What it holds of others is drawn after that one.
    proved = source.run if isinstance(source, Verified) else None
    runs = named if named is not None else sorted(view.runs(), key=lambda run: run != proved)
    if criteria:
        runs = [run for run in runs if next(Selection(run=run, **criteria).entries(view), None)]
    if not runs and (criteria or named is not None):
        raise InputError("no run matches the selection")
    return runs


def refusal(error: VerificationError) -> bytes:
    """Return the page for files that did not verify. It shows nothing of them."""
    advice = "Rely on nothing in these files. Keep them, and ask for a fresh copy in case they were damaged."
    banner = _banner("bad", "✕", "Not verified", tag("bdi", str(error)), advice)
    return _document("Not verified", tag("body", tag("main", _title("Audit report"), banner)))


def _document(title: str, body: Html) -> bytes:
    """The policy lets the page load nothing, and run no script and no style but these."""
    style, script = _asset("report.css"), _asset("report.js")
    own = [b64encode(sha256(each.encode()).digest()).decode() for each in (style, script)]
    policy = "default-src 'none'; base-uri 'none'; form-action 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy.format(*own)),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", HIDDEN.sub(spelled, title)),
        tag("style", Html(style)),
        tag("script", Html(script)),
    )
    return START + tag("html", head, body, lang="en").encode()


def _asset(file: str) -> str:
    return files("ledger.report").joinpath(file).read_text(encoding="utf-8")


def _title(title: Child, *about: Child) -> Html:
    made = f"made on {when(datetime.now(UTC))}"
    return tag("header", tag("h1", title), tag("p.muted", listed([*about, made], " · ")), id="top")


def _banner(tone: str, sign: str, headline: str, *lines: Child) -> Html:
    text = tag("div", tag("strong", headline), (tag("p", line) for line in lines))
    return tag(f"div.verdict.{tone}", tag("span.sign", sign, aria_hidden="true"), text)


def _page(sheet: Sheet, summaries: list[RunSummary], as_csv: bytes, criteria: dict[str, Any]) -> bytes:
    verified, origin = sheet.verified, sheet.view.origin
    is_about_one = len(summaries) == 1 or (summaries and verified and summaries[0].run == verified.run)
    alone = summaries[0] if is_about_one else None
    title = "Audit report" if verified else "Unverified report"
    about = [
        ["Log ", name(origin)],
        f"from {_SCOPES[verified.scope]}" if verified else "from the operator's own ledger",
        *([f"{len(summaries):,} of {plural(len(sheet.view.runs()), 'run')}"] if sheet.narrowed else []),
        *([f"{key} ", name(str(value))] for key, value in criteria.items()),
    ]
    main = tag(
        "main",
        _title([title, ": run ", name(alone.run)] if alone else title, *about),
        _verdict(verified),
        _findings(sheet, alone) if alone else tag("div.findings", tallies(summaries)) if summaries else None,
        None if summaries else tag("p", "There are no runs here."),
        _claims(verified) if verified else None,
        outcomes(sheet, summaries, as_csv) if len(summaries) > 1 else None,
        tag("div", (_run(sheet, each, each is not alone) for each in summaries if each.run in sheet.drawn), id="runs"),
        _too_large(sheet.runs[alone.run]) if alone and alone.run not in sheet.drawn else None,
        notices(sheet),
        _basis(sheet),
    )
    body = tag("body" if verified else "body.unverified", _bar(sheet, len(summaries) > 1), main)
    return _document(f"{title}: {alone.run if alone else origin}", body)


def _bar(sheet: Sheet, has_table: bool) -> Html:
    places = {"top": "Verdicts", "outcomes": "Outcomes", "runs": "Records", "notices": "History", "basis": "Basis"}
    links = (tag("a", label, href=f"#{place}") for place, label in places.items() if has_table or place != "outcomes")
    partly = len(sheet.drawn) < len(sheet.runs) or sheet.shortened
    note = "Texts that are withheld, pruned or erased" + (", or not on this page," if partly else "")
    return tag(
        "div.bar",
        tag(
            "div",
            tag("b", "Verified" if sheet.verified else "Not checked"),
            tag("nav", links),
            tag("input.interactive", id="search", type="search", placeholder="Search the records", aria_label="Search"),
            tag("button.interactive", "Print", id="print"),
            tag("div", id="results", hidden="", data_note=f"{note} cannot be searched."),
        ),
    )


def _verdict(verified: Verified | None) -> Html:
    if verified is None:
        return _banner(
            "warn",
            "!",
            "This report proves nothing",
            "It was made from the operator's own ledger, and nothing in it was checked against a key. For evidence, "
            "get an export or a proof and the log's key, and make the report yourself with “ledger verify --report”.",
        )
    rules = "within the log's rules" if verified.scope == "log" else "consistent with each other"
    return _banner(
        "warn" if any(each.code is not Code.ABSENT_TEXTS for each in verified.warnings) else "good",
        "✓",
        verified.summary.replace("verified", "Verified", 1),
        f"{plural(verified.count, 'record')} checked against the log's key: unchanged, and {rules}. "
        "That says nothing of whether a decision was right.",
    )


def _findings(sheet: Sheet, summary: RunSummary) -> Iterator[Html]:
    proved = sheet.proved(summary.run)
    result: Child = tag("span.absent", no_outcome(sheet, summary.run), ".")
    if record := proved or summary.outcome:
        author = [" by ", agent_name(record.agent)] if isinstance(record.entry.record, Contribution) else None
        result = [
            sheet.gist(record, 300),
            tag("p.muted", record.kind.capitalize(), " ", sheet.link(record.entry), author),
            summary.outcome and whose_word(sheet, summary.outcome),
        ]
    yield tag("div.result", tag("h4", "The proof is about" if proved else "Outcome"), result)
    yield tag("div.findings", (finding.card(title) for title, finding in zip(TITLES, summary.findings, strict=True)))


def _claims(verified: Verified) -> Html:
    columns = (("good", "What was shown", verified.shown), ("warn", "What was not shown", verified.not_shown))
    return tag(
        "div.claims",
        (
            tag(f"div.{tone}", tag("h3", title), tag("ul", (tag("li", claim) for claim in claims)))
            for tone, title, claims in columns
        ),
    )


def _run(sheet: Sheet, summary: RunSummary, with_findings: bool) -> Html:
    run = summary.run
    titled = zip(TITLES, summary.findings, strict=True)
    digests = [(title, tag("code", finding.digest)) for title, finding in titled if finding.digest]
    return tag(
        "section.run.long" if sheet.runs[run] > _LONG_RUN else "section.run",
        tag("h2", "Run ", name(run)),
        _findings(sheet, summary) if with_findings else None,
        RunRecords(sheet, run, summary.outcome).html(),
        edits(sheet, run),
        argument(sheet, run),
        tag("h3", "Digests of the verdicts") if digests else None,
        tag("p.lead", "“ledger attribution” and “ledger lineage” give the same for these files.") if digests else None,
        facts(digests),
        id=sheet.drawn[run],
        data_name=run,
    )


def _too_large(records: int) -> Html:
    return tag(
        "p.caution",
        f"The run has {records:,} records, and a page holds {MAX_DRAWN_RECORDS:,}, so it is not drawn. "
        "A report on the proof of one decision shows that decision's grounds.",
    )


def _basis(sheet: Sheet) -> Html:
    verified = sheet.verified
    checked: list[tuple[Child, Child]] = []
    if verified:
        confirm = "Confirm it with the operator by another route than the one by which the files came."
        checked = [
            ("Root", tag("code", verified.checkpoint.root.hex())),
            ("Key", tag("code", str(verified.key))),
            ("Key fingerprint", [tag("code", verified.key.fingerprint), tag("p.muted", confirm)]),
            ("Signed checkpoint", tag("code.quote", verified.signed_checkpoint.decode().strip())),
        ]
    return tag(
        "section",
        tag("h2", "The basis of this report"),
        facts([("Log", name(sheet.view.origin)), ("Size", plural(sheet.view.size, "record")), *checked]),
        tag(
            "p.muted",
            "This page is not signed, and anyone can alter it. Rely on it only if you made it yourself, and keep the "
            "files that it was made from: they are the evidence. A later erasure does not reach the texts in it.",
            f" {plural(sheet.shortened, 'long text')} had to be cut; each says so." if sheet.shortened else None,
        ),
        id="basis",
    )
