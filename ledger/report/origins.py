"""Where each value in a run's texts came from: marked in the text, and listed below it."""

from collections import defaultdict
from functools import partial

from ledger.lineage.attribution.faults import quarantined
from ledger.lineage.caveats import Caveat
from ledger.lineage.recorded import Recorded
from ledger.lineage.text.trace import Occurrence, Value
from ledger.report.content import Mark, apart
from ledger.report.markup import Child, Html, cells, flag, listed, name, table, tag
from ledger.report.sheet import Sheet
from ledger.report.speakers import agent_name, title
from ledger.report.text import one_line

_MOST_MARKED = 300  # values in one text; doubtful ones have precedence
_MOST_LISTED = 12
_ORDER = ("model", "unknown", "evidence")


class OriginMarks:
    """`warnings` are those of the trace."""

    def __init__(self, sheet: Sheet, run: str) -> None:
        self._sheet = sheet
        self._in: defaultdict[int, list[tuple[Value, Occurrence]]] = defaultdict(list)
        self.warnings: list[Caveat] = []
        self._faulty: set[bytes] = set()
        if sheet.view.closed:
            trace = sheet.source.trace(run)
            self.warnings = trace.not_shown
            firsts = {value.first.index: value.first.entry for value in trace.values}
            self._faulty = set(quarantined(sheet.view, [firsts[index] for index in sorted(firsts)]))
            found = ((value, at) for value in trace.values for at in value.occurrences)
            for value, at in sorted(found, key=lambda each: (self._rank(each[0]), each[1].span)):
                if value.status != "evidence" or value.first != at.record:
                    self._in[at.record.index].append((value, at))

    def _is_faulty(self, value: Value) -> bool:
        return value.first.entry.hash in self._faulty

    def _rank(self, value: Value) -> int:
        return -1 if self._is_faulty(value) else _ORDER.index(value.status)

    def marks(self, record: Recorded) -> list[Mark]:
        found = [(value, at) for value, at in self._in.get(record.index, ()) if at.field == "content"]
        return apart([Mark(*at.span, partial(self._marked, value)) for value, at in found[:_MOST_MARKED]])

    def _marked(self, value: Value, text: str) -> Html:
        style = f".value.{value.status}" + (".passage" if value.kind == "passage" else "")
        words = {"model": "First stated by a model", "unknown": "Origin not known", "evidence": "From evidence"}
        href = self._sheet.href(value.first.entry)
        hint = words[value.status]
        if self._is_faulty(value):
            style, hint = f"{style}.faulty", f"{hint}, in quarantine"
        return tag(("a" if href else "span") + style, text, href=href, title=hint)

    def table(self, record: Recorded) -> Child:
        values = list({id(value): value for value, _ in self._in.get(record.index, ())}.values())
        if not values:
            return None
        rest = len(values) - _MOST_LISTED
        return tag(
            "div.origins.cited",
            table(("Value", "First found in", "Passed on by"), map(self._row, values[:_MOST_LISTED])),
            tag("p.muted", f"“ledger trace” lists {rest:,} more.") if rest > 0 else None,
        )

    def _row(self, value: Value) -> Html:
        first, sheet = value.first, self._sheet
        doubt = {"model": flag("warn", "a model stated it first"), "unknown": flag("neutral", "or in an absent text")}
        origin = [sheet.link(first.entry, title(first, sheet.may_quote(first.run))), " ", doubt.get(value.status)]
        origin += [" ", flag("bad", "in quarantine")] if self._is_faulty(value) else []
        return cells(name(one_line(value.value, 60)), origin, listed(map(agent_name, value.passed_on_by)))


def legend() -> Html:
    return tag(
        "p.muted",
        "A value ",
        tag("span.value.evidence", "from evidence"),
        " leads to its source. One that ",
        tag("span.value.model", "a model stated first"),
        " is in no evidence behind it: the model may have computed it, known it or got it wrong.",
    )
