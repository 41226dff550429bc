"""A run's records: a row for each in the graph, and a card with all that is known about it."""

from collections import defaultdict
from collections.abc import Iterator

from ledger.lineage.attribution.faults import quarantined
from ledger.lineage.phrases import plural
from ledger.lineage.recorded import Recorded
from ledger.lineage.walk import RESTS_ON, in_log_order, upstream
from ledger.records.kinds.base import Contribution, Link
from ledger.records.kinds.reasoning import Set
from ledger.records.view import Entry
from ledger.report.graph import COLOURS, LONGEST_LINE, Drawing, Node, legend
from ledger.report.markup import Child, Html, facts, listed, name, tag
from ledger.report.sheet import Sheet, agent_name
from ledger.report.text import when

_IN_SET = frozenset({"member", "subset"})
_RELATIONS = {"evidence": "Bound evidence", "member": "Members", "subset": "Includes sets", "trigger": "Triggered by"}
_DETAILS = {"rejected": "Rejected alternatives", "identity": "Identity of the person"}
_FIELDS = {
    "decision_evidence_binding_hash": "Evidence binding",
    "evidence_aggregation_tree": "Evidence tree",
    "attribution_dag_hash": "Attribution hash",
    "duration": "Microseconds",
}
_SAID_IN_WORDS = frozenset({"actor", "imported", "inferred", "outcome", "shown", "confidence"})
_ASSURANCES = {
    "pinned": "A key that the auditor pinned for this agent",
    "operator": "A key that the operator says is this agent's",
    "importer": "An importer, on whose word the agent is named",
}
_EVIDENCE_QUOTED = 10
_OPERATOR = ("operator",)  # a lane that no agent's name can take


def _label(word: str) -> str:
    return word.replace("_", " ").capitalize()


class RunRecords:
    """The run's own records, and those of other runs that they cite directly."""

    def __init__(self, sheet: Sheet, run: str, outcome: Recorded | None) -> None:
        self._sheet, self._run, self._view = sheet, run, sheet.view
        self._outcome = outcome and outcome.entry.hash
        proved = sheet.proved(run)
        self._focus = proved.entry.hash if proved else self._outcome
        self._entries = self._with_cited(list(self._view.run_entries(run)))
        self._rows = {entry.hash: row for row, entry in enumerate(self._entries)}
        self._quarantined = quarantined(self._view, self._entries)
        agents = (entry.record.agent for entry in self._entries if isinstance(entry.record, Contribution))
        marks = [_OPERATOR] * any(not isinstance(entry.record, Contribution) for entry in self._entries)
        self._lanes = {who: lane for lane, who in enumerate([*dict.fromkeys(agents), *marks])}

    def _with_cited(self, own: list[Entry]) -> list[Entry]:
        links = {link.id: link for entry in own for link in entry.record.links if link.run != self._run}
        cited = upstream(self._view, map(self._view.target, links.values()), _IN_SET) if self._view.closed else []
        return in_log_order([*own, *cited])

    def _who(self, entry: Entry) -> str | tuple[str] | None:
        return entry.record.agent if isinstance(entry.record, Contribution) else _OPERATOR

    def _colour(self, who: str | tuple[str] | None) -> str:
        return f"c{self._lanes[who] % COLOURS}" if isinstance(who, str) else "plain"

    def _anchor(self, entry: Entry) -> str:
        return f"r{entry.index}" + ("" if entry.record.run == self._run else f"-{self._sheet.drawn[self._run]}")

    def _links(self, entry: Entry) -> tuple[Link, ...]:
        return entry.record.links if entry.record.run == self._run or type(entry.record) is Set else ()

    def html(self) -> Html:
        nodes, cards = [], []
        for entry in self._entries:
            record, who = Recorded(self._view, entry), self._who(entry)
            links = [link for link in self._links(entry) if link.id in self._rows]
            earlier = [(self._rows[link.id], link.relation in RESTS_ON) for link in links]
            nodes.append(Node(record.kind, self._lanes[who], self._colour(who), self._row(record, links), earlier))
            cards.append(self._card(record))
        lanes = [
            (who if isinstance(who, str) else "(operator)" if who else "(unknown)", self._colour(who))
            for who in self._lanes
        ]
        far = any(row - earlier > LONGEST_LINE for row, node in enumerate(nodes) for earlier, _ in node.links)
        return tag(
            "section",
            tag("h3", "Who did what, and on what grounds"),
            tag(
                "p.lead",
                "Records are in log order, each in its agent's lane. A line leads up to what a record rests on.",
                f" A link across more than {LONGEST_LINE} rows is drawn as two dotted ends." if far else None,
                tag("span.interactive", " Click a record to light up its grounds and to read it."),
            ),
            legend(node.kind for node in nodes),
            tag("p.lit", role="status"),
            tag(
                "div.board",
                tag("div.graph", Drawing(nodes, lanes)),
                tag("div.cards", tag("h3", "The records in full"), cards),
            ),
        )

    def _author(self, record: Recorded) -> Html:
        who = self._who(record.entry)
        return tag(
            f"span.who.{self._colour(who)}", tag("i", "operator") if who is _OPERATOR else agent_name(record.agent)
        )

    def _flags(self, record: Recorded) -> Iterator[Html]:
        if record.entry.hash == self._outcome:
            yield tag("span.flag.strong", "outcome")
        if record.entry.hash in self._quarantined:
            yield tag("span.flag.bad", "in quarantine")
        if record.kind == "turn" and record.fields["status"] == "failed":
            yield tag("span.flag.warn", "failed")
        if record.run != self._run:
            yield tag("span.flag", "other run")

    def _row(self, record: Recorded, links: list[Link]) -> Html:
        def rows(relations: frozenset[str] | set[str]) -> str | None:
            return " ".join(str(self._rows[link.id]) for link in links if link.relation in relations) or None

        return tag(
            "a.row.focus" if record.entry.hash == self._focus else "a.row",
            self._author(record),
            tag("span.kind", record.kind),
            tag("span.gist", self._flags(record), self._gist(record)),
            href=f"#{self._anchor(record.entry)}",
            data_rests=rows(RESTS_ON),
            data_binds=rows(_IN_SET if record.kind == "set" else {"evidence"}),
            data_kind=record.kind if record.kind in ("set", "decision") else None,
            data_beyond="" if len(links) < len(record.entry.record.links) else None,
        )

    def _gist(self, record: Recorded) -> Child:
        if record.kind == "seal":
            return tag("span.muted", f"Closes the run at {plural(record.fields['records'], 'record')}")
        if record.kind == "subjects":
            return tag("span.muted", "Names the people whom the run concerns")
        if record.kind == "turn":
            seconds = record.fields["duration"] / 1e6
            return tag("span.muted", f"The agent's turn {record.fields['status']} after {seconds:,.3f} s")
        if record.body is None:
            return tag("span.muted", plural(len(record.entry.record.links), "link"))
        return self._sheet.gist(record, 120)

    def _card(self, record: Recorded) -> Html:
        sheet = self._sheet
        quoted = record.body == "present" and sheet.may_quote(record.run)
        details = record.details.items() if quoted else ()
        return tag(
            "article.card",
            tag("h4", tag("span.kind", record.kind), " ", name(record.name), " ", self._flags(record)),
            sheet.quote(record.content) if quoted else record.body and tag("p", sheet.gist(record)),
            facts(self._facts(record)),
            ((tag("h5", _DETAILS.get(key) or name(_label(key))), self._detail(value)) for key, value in details),
            id=self._anchor(record.entry),
        )

    def _detail(self, value: object) -> Child:
        is_texts = isinstance(value, list) and len(value) < 100 and all(isinstance(each, str) for each in value)
        return [self._sheet.quote(each) for each in (value if is_texts and isinstance(value, list) else [value])]

    def _facts(self, record: Recorded) -> Iterator[tuple[Child, Child]]:
        sheet, entry, fields = self._sheet, record.entry, record.fields
        yield "By", [self._author(record), f" ({fields['actor']})" if "actor" in fields else None]
        if record.run != self._run:
            yield "In run", sheet.link(entry, name(record.run))
        if fields.get("confidence") is not None:
            yield "Confidence", f"{fields['confidence']:g}, by its own account"
        yield from self._relations(entry)
        if fields.get("inferred") and entry.record.links:
            yield "Caution", "An importer inferred these links; the agent did not declare them."
        if fields.get("shown"):
            yield "Caution", "The evidence is what the agent was shown, which may be more than it relied on."
        yield "Recorded", f"{when(record.time)}, on the operator's word" if record.time else None
        if sheet.verified and (existed := sheet.verified.existed_by(entry.index)):
            yield "Existed by", str(existed)
        if isinstance(entry.record, Contribution) and (not sheet.verified or sheet.verified.scope != "receipt"):
            yield "Signed with", _ASSURANCES[sheet.signatures.assurance(entry)]
        for key, value in fields.items():
            if key not in _SAID_IN_WORDS and value is not None:
                is_hash = isinstance(getattr(entry.record, key), bytes)
                yield _FIELDS.get(key) or _label(key), tag("code", value) if is_hash else name(str(value))
        yield f"Id of record {record.index}", tag("code", record.id)

    def _relations(self, entry: Entry) -> Iterator[tuple[Child, Child]]:
        related = defaultdict(list)
        for link in self._links(entry):
            related[link.relation].append(link)
        if entry.record.kind == "decision" and entry.record.run == self._run and "evidence" not in related:
            yield _RELATIONS["evidence"], "None"
        for relation, links in related.items():
            is_quoted = relation == "evidence" and len(links) <= _EVIDENCE_QUOTED
            targets = [self._quoted(link) for link in links] if is_quoted else listed(map(self._target, links))
            yield _RELATIONS.get(relation) or _label(relation), targets

    def _target(self, link: Link) -> Html:
        row = self._rows.get(link.id)
        return (
            name(link.name) if row is None else tag("a", name(link.name), href=f"#{self._anchor(self._entries[row])}")
        )

    def _quoted(self, link: Link) -> Html:
        """The evidence may be far up the graph, so the decision's card says what it is."""
        row = self._rows.get(link.id)
        gist = None if row is None else [": ", self._gist(Recorded(self._view, self._entries[row]))]
        return tag("div", self._target(link), gist)
