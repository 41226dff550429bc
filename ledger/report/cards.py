"""A card for each record of a run, with all that is known about it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ledger.lineage.attribution.faults import quarantined
from ledger.lineage.attribution.guard import PROBLEMS, Problem
from ledger.lineage.phrases import plural
from ledger.lineage.recorded import Recorded
from ledger.lineage.text.rewrites import Rewrites
from ledger.lineage.text.texts import facts_of
from ledger.records.graph import in_log_order, upstream
from ledger.records.kinds.base import Contribution, Link
from ledger.records.view import Entry
from ledger.report.content import as_text
from ledger.report.markup import Child, Html, facts, flag, name, tag
from ledger.report.notices import LONGEST_REASON, reason_for, who_and_why
from ledger.report.origins import OriginMarks
from ledger.report.sheet import Sheet
from ledger.report.speakers import agent_name, is_answer, is_transcript_turn, sort_of, title
from ledger.report.summary import RunDigest
from ledger.report.text import sentence
from ledger.util.times import show_time

IN_SET = frozenset({"member", "subset"})
DEEDS = {"propose": "proposed", "refine": "refined", "correct": "corrected", "reframe": "reframed"}

_RELATIONS = {"evidence": "Bound as evidence", "member": "Members", "subset": "Includes", "trigger": "Triggered by"}
_DETAILS = {"rejected": "Rejected alternatives", "identity": "Identity of the person"}
_FIELDS = {
    "decision_evidence_binding_hash": "Evidence binding",
    "evidence_aggregation_tree": "Evidence tree",
    "attribution_dag_hash": "Attribution hash",
    "duration": "Microseconds",
}
_SAID_IN_WORDS = frozenset({"actor", "imported", "inferred", "outcome", "shown", "confidence"})
_FLAWS: dict[Problem, str] = {
    "unchecked": "may be a quarantined copy",
    "unknown_parent": "source not recorded",
    "no_contributor": "author unknown",
    "no_lineage": "revision missing",
}
_ASSURANCES = {
    "pinned": "A key that you pinned for this agent",
    "operator": "A key that the operator says is this agent's",
    "importer": "An importer's key, on whose word the agent is named",
}


def _label(word: str) -> str:
    return sentence(word.replace("_", " "))


class Cards:
    """`records` has, by id, the `own` records and those elsewhere that they cite directly.

    `offences` are the records at which the attribution guard stops, wherever they stand, each with its problem.
    """

    def __init__(self, sheet: Sheet, summary: RunDigest, own: Sequence[Entry], origins: OriginMarks) -> None:
        self._sheet, self._origins, view = sheet, origins, sheet.view
        self.run, self.own = summary.run, {entry.hash for entry in own}
        links = {link.id: link for entry in own for link in entry.record.links if link.id not in self.own}
        entries = in_log_order(
            [*own, *(upstream(view, map(view.target, links.values()), IN_SET) if view.closed else ())]
        )
        self.records = {entry.hash: Recorded(view, entry) for entry in entries}
        found = Rewrites(view, upstream(view, own)).found if view.closed else {}
        self.rewrites = {  # a sheer repetition changes nothing
            key: each
            for key, each in found.items()
            if key in self.own and self.records[key].content != Recorded(view, each.of).content
        }
        proved = sheet.proved(self.run) or summary.outcome
        self.focus = proved.entry.hash if proved else None
        self._gists: dict[bytes, Html] = {}
        self._cited: dict[bytes, Html] = {}
        self.flags: defaultdict[bytes, list[Html]] = defaultdict(list)
        self._notes: defaultdict[bytes, list[Html]] = defaultdict(list)
        self.cautions: defaultdict[bytes, list[Html]] = defaultdict(list)  # the notes that cast doubt on a record
        is_stopped = summary.findings.attribution.directive not in ("", "PROCEED")
        self.offences = [
            (entry, each.problem)
            for each in (sheet.source.attribution(self.run).offences if is_stopped else ())
            if each.halts and (entry := view.find(each.run, each.name))
        ]
        for entry, tone, word, note in (*self._fates(entries), *self._flaws(), *self._standing(summary)):
            if (shown := flag(tone, word)) not in self.flags[entry.hash]:
                self.flags[entry.hash].append(shown)
            said = [tag(f"p.note.{tone}", note)] if note else []
            self._notes[entry.hash] += said
            self.cautions[entry.hash] += said if tone in ("warn", "bad") else []

    def _flaws(self) -> Iterator[tuple[Entry, str, str, Child]]:
        for entry, problem in self.offences:
            if problem in _FLAWS:  # a quarantine has its own flag
                yield entry, "bad", _FLAWS[problem], f"The attribution verdict stops here: {PROBLEMS[problem]}."

    def _fates(self, entries: Sequence[Entry]) -> Iterator[tuple[Entry, str, str, Child]]:
        """Yield what happened to each record: the tone and the word for its flag, and who did it and why."""
        sheet, view = self._sheet, self._sheet.view
        marks = quarantined(view, entries)
        for entry in view.reading(entries):
            record = self.records[entry.hash]
            if entry.hash in marks:
                note = ["Marked as faulty ", who_and_why(sheet, marks[entry.hash], record.run)]
                yield entry, "bad", "in quarantine", note
            if record.body in ("erased", "pruned") and (notice := view.removal(entry.index)):
                yield entry, "warn", record.body, [f"Text {record.body} ", who_and_why(sheet, notice, record.run)]
            if record.kind == "turn" and record.fields["status"] == "failed":
                yield entry, "warn", "failed", None
            if entry.hash not in self.own:
                yield entry, "neutral", "other part" if record.run == self.run else "other run", None
            elif record.kind == "edit":
                deed = [f"{DEEDS[record.action].capitalize()} by ", agent_name(record.agent), ". ", reason_for(record)]
                yield entry, "neutral", "revision", deed
                for link in entry.record.links:
                    if link.relation == "revises" and (old := self.records.get(link.id)):
                        yield old.entry, "neutral", "edited", [deed, " ", sheet.link(entry, "See the new text"), "."]
            elif rewrite := self.rewrites.get(entry.hash):
                earlier = sheet.link(rewrite.of, ["a text by ", agent_name(rewrite.of.record.agent)])
                note = ["It mostly repeats ", earlier, ". That is inferred from the wording."]
                yield entry, "neutral", "rewrite", note

    def _standing(self, summary: RunDigest) -> Iterator[tuple[Entry, str, str, Child]]:
        """Likewise for its place among the outcomes and in the argument."""
        sheet = self._sheet
        if outcome := summary.outcome:
            yield outcome.entry, "strong", "outcome", None
            later = sheet.link(outcome.entry, ["a decision by ", agent_name(outcome.agent)])
            how = " The operator made that the outcome." if outcome.mark else None
            for old in outcome.replaced:
                yield old.entry, "warn", "replaced outcome", ["It was the outcome until ", later, " replaced it.", how]
        for each in sheet.argument(self.run).find_contradictions() if sheet.view.closed else ():
            if not each.resolved:
                yield each.message.entry, "warn", "unresolved objection", "No synthesis followed from this objection."
                if each.contradicts:
                    objection = sheet.link(each.message.entry, ["objection by ", agent_name(each.message.agent)])
                    yield each.contradicts.entry, "warn", "contested", ["An ", objection, " was not resolved."]

    def anchor(self, record: Recorded) -> str:
        return f"r{record.index}" + ("" if record.entry.hash in self.own else f"-{self._sheet.drawn[self.run][0]}")

    def links(self, record: Recorded) -> Sequence[Link]:
        return record.entry.record.links if record.entry.hash in self.own or record.kind == "set" else ()

    def gist(self, record: Recorded) -> Html:
        key = record.entry.hash
        return self._gists.get(key) or self._gists.setdefault(key, self._gist(record))

    def _gist(self, record: Recorded) -> Html:
        match record.kind:
            case "seal":
                words = f"Closes the run at {plural(record.fields['records'], 'record')}"
            case "subjects":
                words = "Names the people whom the run concerns"
            case "outcome":
                words = "Marks a decision as the outcome"
            case "continuation":
                words = "Follows on from a sealed run"
            case "turn":
                words = f"The agent's turn {record.fields['status']} after {record.fields['duration'] / 1e6:,.3f} s"
            case _ if record.body is None:
                words = f"Joins {plural(len(record.entry.record.links), 'record')}"
            case _:
                return self._sheet.gist(record, 140)
        return tag("span.muted", words)

    def _title(self, record: Recorded) -> Child:
        return title(record, self._sheet.may_quote(record.run))

    def card(self, record: Recorded) -> Html:
        sheet, key = self._sheet, record.entry.hash
        text: Child = tag("p", self.gist(record))
        details = dict(record.details) if sheet.may_quote(record.run) else {}
        if record.body == "present" and sheet.may_quote(record.run):
            text = sheet.quote(record.content, self._origins.marks(record), is_answer(record))
        if calls := facts_of(details).get("tool_calls"):  # a transcript keeps them there if the answer has words too
            text = [text, sheet.quote({"tool_calls": calls}, as_answer=True)]
        metadata = details.pop("metadata", None)
        values = self._origins.table(record) if record.kind == "decision" else None
        if sort_of(record) != "evidence" and details.get("source") in (sort_of(record), "user", "system", "assistant"):
            del details["source"]  # the title says it
        if record.kind == "edit" and len(as_text(details.get("reason"))) <= LONGEST_REASON:
            details.pop("reason", None)  # its note has all of it
        return tag(
            "article.card",
            tag("h4", tag("span.what", self._title(record)), " ", self.flags.get(key)),
            self._notes.get(key),
            tag("div.text", text),
            (
                [tag("h5", _DETAILS.get(field) or name(_label(field))), sheet.quote(each)]
                for field, each in details.items()
            ),
            self._relations(record),
            values and [tag("h5", "Where its values came from"), values],
            facts(self._facts(record)),
            None if metadata is None else tag("details", tag("summary", "Metadata"), sheet.quote(metadata)),
            id=self.anchor(record),
        )

    def _relations(self, record: Recorded) -> Iterator[Child]:
        related = defaultdict(list)
        for link in self.links(record):
            related[link.relation].append(link)
        if record.kind == "decision" and record.entry.hash in self.own and "evidence" not in related:
            yield tag("h5", "It bound no evidence")
        for relation, links in related.items():
            is_shown = relation == "evidence" and record.fields.get("shown") and not is_transcript_turn(record)
            label = "What it was shown, which may be more than it relied on" if is_shown else _RELATIONS.get(relation)
            yield tag("h5", label or _label(relation))
            yield tag("ol.cited.bound" if relation == "evidence" else "ol.cited", map(self._target, links))
        if record.fields.get("inferred") and related:
            yield tag("p.muted", "The program that recorded it inferred these links; the agent did not declare them.")

    def _target(self, link: Link) -> Html:
        """It may be far up the graph, so the card says what it is."""
        if (record := self.records.get(link.id)) is None:
            return tag("li", name(link.name))
        if link.id not in self._cited:
            what = tag("a.what", self._title(record), href=f"#{self.anchor(record)}")
            self._cited[link.id] = tag("li", what, " ", self.flags.get(link.id), tag("div", self.gist(record)))
        return self._cited[link.id]

    def _facts(self, record: Recorded) -> Iterator[tuple[Child, Child]]:
        sheet, entry, fields = self._sheet, record.entry, record.fields
        yield "Name", [tag("bdi.own-name", record.name), f" ({record.kind}, number {record.index} in the log)"]
        if "actor" in fields:
            is_said = sort_of(record) in (record.kind, "model call") or fields["actor"] != "model"
            actor = f" ({fields['actor']})" if is_said else None
            yield "By" if is_said else "Recorded for", [agent_name(record.agent), actor]
        if entry.hash not in self.own:
            yield "In run", sheet.link(entry, name(record.run))
        if fields.get("confidence") is not None:
            yield "Confidence", f"{fields['confidence']:g}, by its own account"
        yield "Recorded", f"{show_time(record.time)}, on the operator's word" if record.time else None
        if sheet.verified and (existed := sheet.verified.existed_by(entry.index)):
            yield "Existed by", str(existed)
        if isinstance(entry.record, Contribution) and (not sheet.verified or sheet.verified.scope != "receipt"):
            assurance = sheet.moment.assurance(entry)
            yield "Signed with", _ASSURANCES[assurance] if record.agent else "A key that stands for no agent"
        for key, value in fields.items():
            if key not in _SAID_IN_WORDS and value is not None:
                is_hash = isinstance(getattr(entry.record, key), bytes)
                yield _FIELDS.get(key) or _label(key), tag("code", value) if is_hash else name(str(value))
        yield "Id", tag("code", record.id)
