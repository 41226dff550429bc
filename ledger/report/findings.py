"""The guards' verdicts on a run, put into plain words. They are asked for here, never worked out."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from ledger.errors import InputError
from ledger.lineage.caveats import Caveat, Code, rules_out
from ledger.lineage.phrases import plural
from ledger.lineage.preservation.guard import judge
from ledger.report.markup import Html, tag
from ledger.report.sheet import Sheet
from ledger.report.text import sentence

Tone = Literal["good", "warn", "bad", "neutral"]


class Finding(NamedTuple):
    """One answer on a run. `brief` is for a table's cell. `verdict`, `directive` and `digest` are the guard's own."""

    tone: Tone
    brief: str
    headline: str
    details: Sequence[str] = ()
    verdict: str = ""
    directive: str = ""
    digest: str = ""
    warnings: Sequence[Caveat] = ()

    @property
    def needs_attention(self) -> bool:
        return self.tone in ("warn", "bad")

    def card(self, title: str) -> Html:
        code = tag("code", f"{self.verdict} · {self.directive}") if self.verdict else None
        details = (tag("p", each) for each in self.details)
        warnings = (tag("p.muted", tag("bdi", each)) for each in self.warnings)
        return tag(f"div.finding.{self.tone}", tag("h3", title), tag("strong", self.headline), details, warnings, code)


class RunVerdicts(NamedTuple):
    seal: Finding
    attribution: Finding
    evidence: Finding
    objections: Finding


TITLES = ("Seal", "Attribution", "Evidence", "Objections")


def findings_on(sheet: Sheet, run: str) -> RunVerdicts:
    """Each warning stands once, under the first answer that has it."""
    findings, said = [], set[str]()
    for ask in (_seal, _attribution, _evidence, _objections):
        finding = _asked(ask, sheet, run)
        findings.append(finding._replace(warnings=[each for each in finding.warnings if each not in said]))
        said.update(finding.warnings)
    return RunVerdicts(*findings)


def _asked(ask: Callable[[Sheet, str], Finding], sheet: Sheet, run: str) -> Finding:
    try:
        return ask(sheet, run)
    except InputError as error:  # a proof that holds too little for this question
        return Finding("neutral", "not judged", "Not judged", [sentence(f"{error}.")])


def _directive(directive: str) -> tuple[str, str]:
    word, _, reason = directive.partition(":")
    return word, sentence(reason.strip())


def _seal(sheet: Sheet, run: str) -> Finding:
    view = sheet.view
    if view.seal(run) is None and rules_out(view, Code.MISSING_RECORDS, run):
        found = Finding("warn", "not sealed", "The run is not sealed", ["It may be unfinished; more may be added."])
    elif view.seal(run) is None:
        found = Finding("warn", "no seal here", "The proof has no seal for this run", ["Any record may be left out."])
    elif view.holds_whole(run):
        listed = "A seal closes a run. All the records that its seal lists are here."
        found = Finding("good", "sealed", "The run is sealed", [listed])
    else:
        found = Finding("neutral", "sealed, in part here", "The run is sealed", ["This proof holds only a part of it."])
    warnings = [
        each for each in sheet.moment.warnings(run, Code.MISSING_RECORDS) if each not in sheet.moment.first_line
    ]
    if any(each.code is Code.CONTINUED for each in warnings):
        found = found._replace(tone="warn", brief="sealed, continued", headline="The run is sealed, and continued")
    return found._replace(warnings=warnings)


_ATTRIBUTION: dict[str, tuple[Tone, str, str]] = {
    "SINGLE_AGENT": ("good", "one agent", "One agent made every contribution"),
    "FULL_ATTRIBUTION": ("good", "full", "Every contribution has a named author"),
    "PARTIAL_ATTRIBUTION": ("warn", "partial", "Some authors or revisions are unknown"),
    "NO_ATTRIBUTION": ("warn", "none", "The work cannot be traced to its authors"),
}


def _attribution(sheet: Sheet, run: str) -> Finding:
    manifest = sheet.source.attribution(run)
    tone, brief, headline = _ATTRIBUTION[manifest.verdict]
    if any(offence.problem == "quarantined" for offence in manifest.offences):
        brief, headline = "quarantined", "It rests on a contribution that is marked as faulty"
    elif any(offence.problem == "unchecked" for offence in manifest.offences):
        brief, headline = "unchecked", "It may rest on a document that is marked as faulty"
    elif any(each.code is Code.REPLACED_OUTCOME for each in manifest.warnings):
        tone, brief, headline = "warn", "outcome replaced", "An agent's outcome was replaced"
    if manifest.record:
        brief, headline = f"{brief}, for one record", f"{headline}, for this record"
    word, reason = _directive(manifest.directive)
    details = [each for each in (reason, *manifest.notes) if each != f"{headline}."]
    tone = tone if manifest.proceed else "bad"
    return Finding(tone, brief, headline, details, manifest.verdict, word, manifest.manifest_digest, manifest.not_shown)


_EVIDENCE: dict[str, tuple[Tone, str, str]] = {
    "NO_COMPRESSION": ("good", "not compressed", "Nothing was compressed"),
    "LINEAGE_PRESERVED": ("good", "preserved", "Compression kept the evidence"),
    "RECONSTRUCTION_AVAILABLE": ("warn", "unconfirmed", "That compression kept the evidence is unconfirmed"),
    "EVIDENCE_ERASED": ("warn", "erased", "Evidence for a decision was erased"),
    "LINEAGE_LOST": ("bad", "lost", "Evidence for a decision is lost"),
}


def _evidence(sheet: Sheet, run: str) -> Finding:
    manifest = judge(sheet.view, run, sound=sheet.sound_receipts)
    tone, brief, headline = _EVIDENCE[manifest.verdict]
    if tone == "good" and manifest.bodies["withheld"]:
        tone, brief, headline = "warn", "withheld", "Texts are withheld from this copy"
    elif tone == "good" and not sheet.view.holds_whole(run):
        brief, headline = f"{brief}, in the part here", f"{headline}, in the part here"
    word, reason = _directive(manifest.directive)
    states = ", ".join(f"{count:,} {state}" for state, count in manifest.bodies.items() if count)
    details = [f"{reason} Texts: {states or 'none'}."]
    return Finding(tone, brief, headline, details, manifest.verdict, word, manifest.manifest_digest, manifest.not_shown)


def _objections(sheet: Sheet, run: str) -> Finding:
    trace = sheet.argument(run)
    made, still_open = trace.stats.contradiction_count, trace.stats.unresolved_count
    if still_open:
        reason = f"No synthesis, which weighs both sides, followed from {still_open:,} of {plural(made, 'objection')}."
        found = Finding("warn", f"{still_open:,} unresolved", "Not every objection was resolved", [reason])
    elif not trace.complete:
        here = f"These records have {plural(made, 'objection')}, and none that is unresolved."
        found = Finding("warn", "not known", "An objection may stand elsewhere", [here])
    elif not trace.has_discourse:
        found = Finding("neutral", "not recorded", "No stances were recorded")
    elif made:
        reason = f"A synthesis followed from {made:,} of {plural(made, 'objection')}."
        found = Finding("good", "all resolved", "Every objection was taken up", [reason])
    else:
        found = Finding("neutral", "none", "No objection is recorded", ["No message declares a contradiction."])
    return found._replace(warnings=trace.not_shown)
