"""One run in full: its outcome, the verdicts, the graph, the edits, the argument and what was logged about it."""

from collections.abc import Iterator, Sequence

from ledger.lineage.caveats import Code, could_be_missing
from ledger.lineage.outcome import RunOutcome
from ledger.lineage.recorded import Recorded
from ledger.records.kinds.base import Contribution
from ledger.records.kinds.retention import holds_in_force
from ledger.records.names import CONTINUATION
from ledger.records.view import Entry
from ledger.report.argument import argument
from ledger.report.board import Board
from ledger.report.cards import Cards
from ledger.report.edits import edits
from ledger.report.findings import TITLES
from ledger.report.markup import Child, Html, facts, listed, name, tag
from ledger.report.notices import bearing_on, history, who_and_why
from ledger.report.origins import OriginMarks, legend
from ledger.report.sheet import Sheet
from ledger.report.speakers import agent_name, is_answer, title
from ledger.report.summary import RunDigest, csv_button, no_outcome
from ledger.util.times import show_time

_LONG_RUN = 500  # records; of a longer run, the browser lays out only what is in sight
_REPLACED_NAMED = 4
_OFFENCES_NAMED = 6
_OMISSIONS = (Code.MISSING_RECORDS, Code.MISSING_NOTICES, Code.UNCHECKED_RULES)
_WORDS = {
    "pinned": "Its agent signed it as the outcome, with the key that you pinned.",
    "operator": "It was signed as the outcome with a key that the operator says is its agent's.",
    "importer": "It is the outcome on an importer's word.",
}


def run_view(
    sheet: Sheet, summary: RunDigest, entries: Sequence[Entry], note: Child = None, action: Child = None
) -> Html:
    """Draw `entries`, which the sheet has placed. `note` says so if they are not the whole run."""
    run, origins = summary.run, OriginMarks(sheet, summary.run)
    cards = Cards(sheet, summary, entries, origins)
    titled = list(zip(TITLES, summary.findings, strict=True))
    digests = [(f"{topic} digest", tag("code", finding.digest)) for topic, finding in titled if finding.digest]
    buttons = [tag("button.interactive", "Print this run", data_print=""), csv_button([summary])]
    return tag(
        "section.view.run.long" if len(entries) > _LONG_RUN else "section.view.run",
        tag("div.controls", tag("h2", "Run ", name(run)), buttons, action),
        tag("div.result", _result(sheet, summary, origins, cards)),
        tag("div.findings", (finding.card(topic) for topic, finding in titled)),
        facts([*_obstacles(sheet, cards), *_extent(sheet, summary)]),
        note,
        [Board(sheet, cards).html(), edits(sheet, summary, cards)] if entries else None,
        argument(sheet, run, summary.records) if entries else None,
        tag("h3", "What was logged about this run later"),
        history(sheet, bearing_on(sheet.view, [sheet.view.run_entries(run)]), run),
        tag("div.cited", facts(digests)),
        id=sheet.drawn[run][0] if entries else "undrawn",
        data_name=run,
    )


def _result(sheet: Sheet, summary: RunDigest, origins: OriginMarks, cards: Cards) -> Iterator[Child]:
    proved, outcome = sheet.proved(summary.run), summary.outcome
    yield tag("h3", "The proof is about" if proved else "Outcome")
    if (kept := proved or outcome) is None:
        yield tag("p.absent", no_outcome(sheet, summary.run), ".")
        return
    record = Recorded(sheet.view, kept.entry)
    is_present, values = record.body == "present", origins.table(record)
    text = sheet.quote(record.content, origins.marks(record), is_answer(record)) if is_present else sheet.gist(record)
    author = [" by ", agent_name(record.agent)] if isinstance(record.entry.record, Contribution) else None
    said = [
        sheet.link(record.entry, [record.kind.capitalize(), author]),
        f", {show_time(record.time)}" if record.time else None,
        ". ",
    ]
    word = tag("p.muted", said, _whose_word(sheet, outcome) if outcome else None)
    doubts = [tag("p.muted", tag("bdi", each)) for each in origins.warnings if each not in summary.warnings]
    left = tag(
        "div", tag("div.text", text, tabindex=0), cards.cautions.get(record.entry.hash), word, values and legend()
    )
    yield tag("div.halves", left, values and tag("div", values, doubts))


def _whose_word(sheet: Sheet, outcome: RunOutcome) -> Child:
    """Say on whose word a decision is the outcome, and what it replaced."""
    last = outcome.replaced[-_REPLACED_NAMED:]
    replaced = listed(["“", sheet.link(each.entry, sheet.gist(each, 60)), "”"] for each in last)
    more = len(outcome.replaced) - len(last)
    return [
        "It is the outcome on the operator's word: no agent signed that." if outcome.mark else _WORDS[outcome.word],
        tag("b.caution", " It replaced ", replaced, f" and {more:,} earlier." if more else ".") if last else None,
    ]


def _obstacles(sheet: Sheet, cards: Cards) -> Iterator[tuple[Child, Child]]:
    """Link to the records that the attribution verdict gives only by name, and say if the run is on hold."""
    entries = list({entry.hash: entry for entry, _ in cards.offences}.values())
    links = [
        sheet.link(each, title(Recorded(sheet.view, each), sheet.may_quote(each.record.run)))
        for each in entries[:_OFFENCES_NAMED]
    ]
    if links:
        rest = len(entries) - len(links)
        yield "Attribution stops at", [listed(links), f" and {rest:,} more" if rest else None]
    if holds := holds_in_force(sheet.view, cards.run).get(cards.run):
        is_unsure = could_be_missing(sheet.view, cards.run, Code.MISSING_NOTICES)
        standing = "This proof cannot show that it still stands." if is_unsure else "In force."
        yield "Legal hold", [standing, " Placed ", who_and_why(sheet, holds[-1], cards.run)]


def _extent(sheet: Sheet, summary: RunDigest) -> Iterator[tuple[Child, Child]]:
    """Say whether this is all that the log has about the run, and which runs belong with it."""
    view = sheet.view
    if could_be_missing(view, summary.run, *_OMISSIONS):
        lead = "Shown in part, by a monitor that you trust" if view.vouched else "Not shown"
        words = f"{lead}. The operator chose what this proof holds; the cards above say what could be missing."
    elif sheet.verified is None:
        words = "Not shown. This is what the operator's ledger holds, and nobody has checked it."
    else:
        whose = (
            "The whole log was checked" if sheet.verified.scope == "log" else "A monitor that you trust vouches for it"
        )
        words = f"Nothing that the log had about this run was left out. {whose}."
    yield "Completeness", words
    if continuation := view.find(summary.run, CONTINUATION):
        yield "Continues", sheet.link_to_run(continuation.record.links[0].run)
    yield "Continued in", listed(map(sheet.link_to_run, summary.continued_in[:50]))
