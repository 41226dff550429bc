"""The attribution guard. The verdict states the facts; the policy and the exemptions decide only the directive."""

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any, Literal

from msgspec import Struct, to_builtins

from ledger.errors import InputError
from ledger.lineage.attribution.exemptions import exempted
from ledger.lineage.attribution.faults import affected, marks_on, relied_on
from ledger.lineage.attribution.history import heads_of
from ledger.lineage.attribution.signed import Signatures
from ledger.lineage.caveats import Caveat, Code, link_doubts, rules_out
from ledger.lineage.directive import Directed
from ledger.lineage.outcome import Outcomes, not_withdrawn, replacement
from ledger.lineage.phrases import listed
from ledger.lineage.source import Source, require_links
from ledger.lineage.text.copies import mention_warnings
from ledger.records.graph import RESTS_ON, upstream
from ledger.records.hashing import message, tag, tagged_hash
from ledger.records.kinds.reasoning import CITABLE, Decision, Edit
from ledger.records.kinds.run import Seal
from ledger.records.outcomes import outcomes_in
from ledger.records.roots import RunTrees
from ledger.records.view import Assurance, Entry, LogView

_MANIFEST = tag("attribution-manifest")
_NAMES_LISTED = 5

Problem = Literal["quarantined", "unchecked", "unknown_parent", "no_contributor", "no_lineage"]
PROBLEMS: dict[Problem, str] = {
    "quarantined": "rests on what is in quarantine",
    "unchecked": "a document is in quarantine, and a text that would show whether this is a copy is absent",
    "unknown_parent": "derived from something that was not recorded",
    "no_contributor": "no known contributor",
    "no_lineage": "edit lineage is incomplete",
}


class AttributionVerdict(StrEnum):
    """How much of the work can be traced to its authors."""

    SINGLE_AGENT = "SINGLE_AGENT"
    FULL_ATTRIBUTION = "FULL_ATTRIBUTION"
    PARTIAL_ATTRIBUTION = "PARTIAL_ATTRIBUTION"
    NO_ATTRIBUTION = "NO_ATTRIBUTION"


class AttributionPolicy(Struct, frozen=True):
    """What must hold for PROCEED: that every contributor is known, and that no step lacks a revision."""

    require_full_attribution: bool = True
    require_edit_lineage: bool = True


class Offence(Struct, frozen=True, gc=False):
    """`halts` is False if the policy or an exemption lets it pass."""

    run: str
    name: str
    agent: str | None
    problem: Problem
    halts: bool


class Contributor(Struct, frozen=True):
    agent: str | None
    assurance: Assurance
    contributions: int


class Fork(Struct, frozen=True):
    """A step with several heads."""

    run: str
    step: str
    heads: list[str]


class AttributionManifest(Directed, frozen=True, kw_only=True):
    """The attribution verdict. It is true if the directive is PROCEED. `record` is None if a run was judged.

    `affected` names the decisions and loose ends that rest on a quarantined contribution.
    """

    verdict: AttributionVerdict
    manifest_digest: str
    attribution_dag_hash: str | None
    run: str
    record: str | None
    policy: AttributionPolicy
    offences: list[Offence]
    affected: list[str]
    contributors: list[Contributor]
    forks: list[Fork]
    exemption: str | None
    notes: list[str]

    @property
    def offending_steps(self) -> list[str]:
        """The names of the records in `offences`, each once."""
        return [name for _, name in dict.fromkeys((offence.run, offence.name) for offence in self.offences)]

    def as_json(self) -> dict[str, Any]:
        """Return what `ledger attribution --json` prints."""
        more = {"proceed": self.proceed, "offending_steps": self.offending_steps}
        return {**to_builtins(self, enc_hook=str), **more, **self.limits_json()}


def dag_hash(view: LogView, run: str, whole: Iterable[Entry] | None) -> str | None:
    """Compute it from the `whole` run, or else take the seal's."""
    if whole is not None:
        return RunTrees(whole).attribution_dag_hash.hex()
    seal = view.seal(run)
    return seal.record.attribution_dag_hash.hex() if seal and isinstance(seal.record, Seal) else None


def judge(source: Source, run: str, record: Entry | None, policy: AttributionPolicy) -> AttributionManifest:
    view = source.view
    own = _own_records(view, run, record)
    chain = upstream(view, own)
    steps = [entry for entry in chain if entry.record.kind in CITABLE]
    outcomes = [] if record else list(outcomes_in(view, own))
    tips = [record] if record else _tips(own, outcomes, not_withdrawn(outcomes, source.assurance))
    signatures = Signatures(source)
    tally = Counter((entry.record.agent, signatures.assurance(entry)) for entry in steps if entry.record.kind != "gap")
    agents = {agent for agent, _ in tally if agent is not None}
    flaws = _flaws(chain, steps)
    verdict = _verdict(len(agents), {problem for _, problem in flaws})

    exemptions, notes = exempted(view, run, chain, tips)
    exemption = exemptions[0].record.kind if exemptions else None
    required = {
        "unknown_parent": True,
        "no_contributor": policy.require_full_attribution,
        "no_lineage": policy.require_edit_lineage,
    }
    marks, unchecked, unread, mentioning = marks_on(view, steps)
    relied = relied_on(chain, tips) if marks or unchecked or unread or mentioning else set()
    faulty = marks.keys() & relied
    reached = affected(chain, faulty) if faulty else set()
    offences = [_offence(entry, "quarantined", True) for entry in steps if entry.hash in faulty]
    if doubtful := (unchecked.keys() & relied) - faulty:
        offences += [_offence(entry, "unchecked", True) for entry in steps if entry.hash in doubtful]
    offences += [_offence(entry, problem, bool(required[problem]) and not exemption) for entry, problem in flaws]
    if spared := [entry.record.name for entry in steps if entry.hash in marks and entry.hash not in faulty]:
        notes.append(f"In quarantine, but corrected, abandoned or unused: {listed(spared, _NAMES_LISTED)}.")

    directive = _directive(offences, len(steps), len(agents), exemption)
    needs_exemption = directive.startswith("PROCEED") and any(required[problem] for _, problem in flaws)
    if needs_exemption and view.vouched and _may_be_void(view, run, exemption):  # an ordinary proof only warns
        directive = (
            f"WAIT: only an audit can show that the run is still informational, and without that: "
            f"{_described(offences)}."
        )
    notices = sorted({notice.hash for notice in (*marks.values(), *unchecked.values(), *exemptions)})
    stated = (verdict, directive.partition(":")[0], run, record.id if record else "")
    flags = (policy.require_full_attribution, policy.require_edit_lineage)
    header = message(_MANIFEST, *stated, *("1" if flag else "0" for flag in flags), str(len(chain)))
    return AttributionManifest(
        verdict=verdict,
        directive=directive,
        manifest_digest=tagged_hash(header, *[entry.hash for entry in chain], *notices).hex(),
        attribution_dag_hash=dag_hash(view, run, None if record else own),
        run=run,
        record=record.record.name if record else None,
        policy=policy,
        offences=offences,
        affected=[tip.record.name for tip in tips if tip.hash in reached],
        contributors=[Contributor(agent, assurance, count) for (agent, assurance), count in tally.items()],
        forks=_forks(steps),
        exemption=exemption,
        notes=notes,
        warnings=[
            *_warnings(source, run, exemption),
            *_unread(len((unread & relied) - faulty)),
            *mention_warnings(each for each in steps if each.hash in mentioning and each.hash in relied),
            *replacement(outcomes, source.assurance),
            *link_doubts(steps),
        ],
    )


def _own_records(view: LogView, run: str, record: Entry | None) -> list[Entry]:
    require_links(view)
    if record is not None:
        if record.record.kind not in CITABLE:
            raise InputError(f"only a contribution has a chain to judge, and this is {record}")
        return [record]
    view.require_run(run)
    if not view.holds_whole(run):
        raise InputError(f"this proof holds only a part of run {run!r}; name a record, or ask for a proof of the run")
    return list(view.run_entries(run))


def _tips(entries: Sequence[Entry], outcomes: Outcomes, kept: Sequence[Entry]) -> list[Entry]:
    """Return what a run stands by: its decisions, and the loose ends on which it may yet act.

    A new outcome withdraws those before it, but for the `kept`. Loose ends from before the outcome were abandoned, as
    were those of a run that made decisions and was sealed.
    """
    decisions = [entry for entry in entries if type(entry.record) is Decision]
    concluded_at = outcomes[-1][1].index if outcomes else -1
    withdrawn = {decision.hash for decision, _ in outcomes} - {decision.hash for decision, _ in outcomes[-1:]}
    withdrawn -= {decision.hash for decision in kept}
    tips = [entry for entry in decisions if entry.hash not in withdrawn]
    if decisions and type(entries[-1].record) is Seal:
        return tips
    cited = {link.id for entry in entries for link in entry.record.links if link.relation in RESTS_ON}
    return tips + [
        entry for entry in entries if entry.hash not in cited and entry.index > concluded_at and _is_work(entry)
    ]


def _is_work(entry: Entry) -> bool:
    """Evidence that derives from nothing is not yet part of any reasoning."""
    kind = entry.record.kind
    return kind in ("step", "edit", "message", "set") or (kind == "evidence" and bool(entry.record.links))


def _flaws(chain: Sequence[Entry], steps: Sequence[Entry]) -> list[tuple[Entry, Problem]]:
    flaws: list[tuple[Entry, Problem]] = []
    gaps = {entry.hash for entry in steps if entry.record.kind == "gap"}
    accounted: set[bytes] = set()
    missing = set(gaps)  # and the sets that hold one
    for entry in chain if gaps else ():
        links = [link for link in entry.record.links if link.id in missing and link.relation in RESTS_ON]
        if links and entry.record.kind == "set":
            missing.add(entry.hash)
            continue
        accounted.update(link.id for link in links)
        if any(link.relation != "revises" for link in links):
            flaws.append((entry, "unknown_parent"))
        if any(link.relation == "revises" for link in links):
            flaws.append((entry, "no_lineage"))
    for entry in steps:
        # A gap that nothing names directly is a contribution of which not even the author is known.
        if entry.hash not in accounted if entry.hash in gaps else entry.record.agent is None:
            flaws.append((entry, "no_contributor"))
    return flaws


def _verdict(agents: int, problems: set[Problem]) -> AttributionVerdict:
    if not agents or "unknown_parent" in problems:
        return AttributionVerdict.NO_ATTRIBUTION
    if problems:
        return AttributionVerdict.PARTIAL_ATTRIBUTION
    return AttributionVerdict.SINGLE_AGENT if agents == 1 else AttributionVerdict.FULL_ATTRIBUTION


def _offence(entry: Entry, problem: Problem, halts: bool) -> Offence:
    return Offence(entry.record.run, entry.record.name, entry.record.agent, problem, halts)


def _described(offences: Sequence[Offence]) -> str:
    names = {problem: [each.name for each in offences if each.problem == problem] for problem in PROBLEMS}
    return "; ".join(
        f"{PROBLEMS[problem]} ({listed(found, _NAMES_LISTED)})" for problem, found in names.items() if found
    )


def _directive(offences: Sequence[Offence], steps: int, agents: int, exemption: str | None) -> str:
    if not steps:
        return "HALT: the run has no contributions."
    if halting := [offence for offence in offences if offence.halts]:
        return f"{'WAIT' if all(each.problem == 'unchecked' for each in halting) else 'HALT'}: {_described(halting)}."
    if offences:
        grounds = {"informational": "the run is informational", "rederivation": "the conclusion was re-derived"}
        return f"PROCEED: {grounds.get(exemption or '', 'the policy allows it')}, despite: {_described(offences)}."
    if agents == 1:
        return "PROCEED: one agent made every contribution."
    return f"PROCEED: {steps:,} contributions are attributed across {agents:,} agents."


def _forks(steps: Sequence[Entry]) -> list[Fork]:
    edits: dict[tuple[str, str], list[Entry]] = {}
    for entry in steps:
        if type(entry.record) is Edit:
            edits.setdefault((entry.record.run, entry.record.step), []).append(entry)
    heads = {place: heads_of(revisions) for place, revisions in edits.items()}
    return [Fork(*place, [head.record.name for head in found]) for place, found in heads.items() if len(found) > 1]


def _unread(count: int) -> list[Caveat]:
    words = (
        "A document is in quarantine. Texts from before then that cannot be compared with it, and are no copies only "
        f"on the operator's word, or were gone already: {count:,}."
    )
    return [Caveat(Code.UNREAD_TEXTS, words)] if count else []


def _may_be_void(view: LogView, run: str, exemption: str | None) -> bool:
    return exemption == "informational" and not rules_out(view, Code.MISSING_DEPENDANTS, run)


def _warnings(source: Source, run: str, exemption: str | None) -> list[Caveat]:
    warnings = source.warnings(run, Code.MISSING_NOTICES, Code.MISSING_RECORDS)
    if _may_be_void(source.view, run, exemption):
        words = "A decision outside this proof may derive from the run, which would void its exemption."
        warnings.append(Caveat(Code.MISSING_DEPENDANTS, words, [run]))
    if source.view.vouched and run in source.view.vouched.voided:
        words = "The run was declared informational. That a decision has made this void is the operator's word."
        warnings.append(Caveat(Code.OPERATORS_WORD, words, [run]))
    if exemption == "rederivation":
        words = "It is the operator's word that those who re-derived had no unnamed part in the original, nor saw it."
        warnings.append(Caveat(Code.OPERATORS_WORD, words))
    return warnings
