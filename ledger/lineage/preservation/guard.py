"""The lineage verdict. It takes nobody's word: bodies, bindings, roots and signatures are all worked out again."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import chain, pairwise

import msgspec

from ledger.errors import InputError
from ledger.lineage.caveats import Caveat, Code, rules_out
from ledger.lineage.outcome import replacement
from ledger.lineage.preservation.manifest import LineageManifest, LineagePolicy, LineageVerdict, Receipted
from ledger.lineage.preservation.survey import LISTED, Survey
from ledger.lineage.recorded import Recorded
from ledger.lineage.source import Source, require_links
from ledger.records.graph import RESTS_ON, in_log_order, upstream
from ledger.records.hashing import tag, tagged_hash
from ledger.records.kinds.compression import Compression, Verification, compressions_of
from ledger.records.kinds.retention import Erasure, Summary
from ledger.records.names import NO_RUN
from ledger.records.outcomes import outcomes_in
from ledger.records.rules import check_derived
from ledger.records.view import Entry, LogView
from ledger.tlog.keys import VerifierKey

_MANIFEST = tag("lineage-manifest")


def judge(
    view: LogView,
    run: str | None,
    policy: LineagePolicy | None = None,
    *,
    recomputed: Container[int] = (),
    sound: dict[bytes, Receipted] | None = None,
) -> LineageManifest:
    """Judge a run with all that it rests on, or all of `view`. `recomputed` is as for `Survey`.

    `sound` gathers the receipts that recomputed, for a caller who judges many runs of one view that does not change.
    """
    require_links(view)
    survey = Survey(view, run, recomputed)
    if run is None and view.complete:
        survey.take(view.entries())
        return _conclude(survey, view.notices(Compression) + view.notices(Summary), policy, sound)
    if run is not None:
        view.require_run(run)
    entries = list(view.entries()) if run is None else upstream(view, view.run_entries(run))
    # A proof may carry the receipts of other records, and they say nothing of these.
    found = [*Compression.bearing_on(view, entries), *Summary.bearing_on(view, entries)]
    return _conclude(survey.take(view.reading(entries)), found, policy, sound, _lacks_receipt(view, entries))


def judge_part(
    view: LogView, part: range, others: Sequence[Entry], *, recomputed: Container[int] = (), doomed: Container[int] = ()
) -> LineageManifest:
    """Judge the records at `part`, and `others`, of a whole log. No body outside `part` is read."""
    around = list(others)
    if any(next(iter(view.run_entries(NO_RUN, kind.prefix())), None) for kind in (Erasure, Summary)):
        around = upstream(view, chain(others, _cited_before(view, part)))  # what they rest on may be gone
    survey = Survey(view, None, recomputed, doomed, part)
    survey.take(entry for entry in around if entry.index < part.start)
    survey.take(view.entries(part.start, part.stop))
    survey.take(entry for entry in around if entry.index >= part.stop)
    return _conclude(survey, [*compressions_of(view, part), *Summary.bearing_on(view, others)])


def _cited_before(view: LogView, part: range) -> Iterator[Entry]:
    for entry in view.entries(part.start, part.stop):
        targets = (view.target(link) for link in entry.record.links if link.relation in RESTS_ON)
        yield from (target for target in targets if target.index < part.start)


def _lacks_receipt(view: LogView, entries: Sequence[Entry]) -> bool:
    """Receipts leave no gaps, so one in a proof shows that each record before its own has a receipt too."""
    if view.complete:
        return False
    receipts = (entry.record for entry in view.notices(Compression))
    spans = sorted((each.start, each.stop) for each in receipts if isinstance(each, Compression))
    between = ((stop, start) for (_, stop), (start, _) in pairwise([(0, 0), *spans]))
    judged = {entry.index for entry in entries if entry.record.body and entry.record.run}
    return any(entry.index in judged for gap in between for entry in view.entries(*gap))


def _conclude(
    survey: Survey,
    found: Iterable[Entry],
    policy: LineagePolicy | None = None,
    sound: dict[bytes, Receipted] | None = None,
    lacks_receipt: bool = False,
) -> LineageManifest:
    view, policy, sound = survey.view, policy or LineagePolicy(), {} if sound is None else sound
    required = sorted(_public_key(key) for key in policy.verifiers)
    receipts = [sound.get(entry.hash) or _recheck(survey, entry) for entry in in_log_order(found)]
    if not survey.damage:
        sound.update((each.record.entry.hash, each) for each in receipts)
    pending = sum(
        not each.verified_by or not {signed.fields["key"] for signed in each.verified_by}.issuperset(required)
        for each in receipts
    )
    verdict, reason = _decide(survey, len(receipts), pending, lacks_receipt)
    if survey.within is not None:
        reason += " The rest of the ledger was not judged."
    header = [verdict, view.origin, survey.run, policy.require_lineage_preservation, required]
    notices = [record.entry.hash for each in receipts for record in (each.record, *each.verified_by)]
    digest = tagged_hash(_MANIFEST, msgspec.json.encode(header), b"\n", survey.digest.digest(), *notices)
    return LineageManifest(
        verdict=verdict,
        directive=_directive(verdict, reason, policy, bool(survey.damage)),
        manifest_digest=digest.hex(),
        run=survey.run,
        decisions=survey.decisions,
        exempt=survey.exempt,
        affected={how: [Recorded(view, entry) for entry in getattr(survey, how)] for how in ("lost", "erased")},
        bodies=survey.bodies,
        receipts=receipts,
        damage=survey.damage,
        warnings=list(_warnings(survey, bool(receipts))),
    )


def _public_key(key: VerifierKey | str) -> str:
    try:
        return (VerifierKey.parse(key) if isinstance(key, str) else key).public_key.hex()
    except InputError as error:
        raise InputError(f"a verifier's key cannot be read: {error}") from None


def _recheck(survey: Survey, entry: Entry) -> Receipted:
    view = survey.view
    receipt, verifications = entry.record, view.notices(Verification, entry.record.name)
    try:
        if isinstance(receipt, Compression) and receipt.start not in survey.recomputed:
            check_derived(view, receipt)
        elif isinstance(receipt, Summary) and view.complete:
            for field, value in receipt.roots(view, entry.index).items():
                if getattr(receipt, field) != value:
                    raise InputError(f"its {field} does not match the records that it covers")
        for verification in verifications:
            verification.record.check(view)
    except InputError as error:
        survey.fail(f"{entry} or its verification breaks a rule: {error}")
    return Receipted(Recorded(view, entry), [Recorded(view, each) for each in verifications])


def names_of(decisions: Sequence[Entry]) -> str:
    names = ", ".join(f"{each.record.name!r} in run {each.record.run!r}" for each in decisions[:LISTED])
    more = f" and {len(decisions) - LISTED:,} more" if len(decisions) > LISTED else ""
    return f"decision{'s' * (len(decisions) > 1)} {names}{more}"


def _decide(survey: Survey, receipts: int, pending: int, lacks_receipt: bool) -> tuple[LineageVerdict, str]:
    is_proof = not survey.view.complete
    if survey.lost:
        how = "damaged or pruned" if survey.damage or survey.malformed else "pruned"
        return LineageVerdict.LINEAGE_LOST, f"Text is {how} that is needed by {names_of(survey.lost)}."
    if survey.damage:
        return LineageVerdict.LINEAGE_LOST, f"The trail is damaged: {survey.damage[0]}."
    if pending:
        reason = f"Verification is pending for {pending:,} of {receipts:,} compression receipts."
        return LineageVerdict.RECONSTRUCTION_AVAILABLE, reason
    if lacks_receipt:
        return LineageVerdict.RECONSTRUCTION_AVAILABLE, "The proof leaves out a receipt of its records: ask for it."
    if survey.withheld and (receipts or is_proof):  # a proof could pass off a pruned text as withheld
        reason = f"The bindings hold, but texts are withheld ({survey.withheld:,}): ask for them."
        return LineageVerdict.RECONSTRUCTION_AVAILABLE, reason
    if survey.erased:
        reason = f"The bindings are whole, but evidence was erased under {names_of(survey.erased)}."
        return LineageVerdict.EVIDENCE_ERASED, reason
    if receipts:
        where = " in this proof" if is_proof else "" if survey.within is None else " in this part"
        reason = f"Each disputable decision{where} ({survey.decisions:,}) keeps its evidence."
        return LineageVerdict.LINEAGE_PRESERVED, reason
    reason = "The proof shows no compression." if is_proof else "None of these records was compressed."
    return LineageVerdict.NO_COMPRESSION, reason


def _directive(verdict: LineageVerdict, reason: str, policy: LineagePolicy, damaged: bool) -> str:
    stop = {LineageVerdict.LINEAGE_LOST: "HALT", LineageVerdict.RECONSTRUCTION_AVAILABLE: "WAIT"}.get(verdict)
    if stop and not policy.require_lineage_preservation and not damaged:
        return f"PROCEED: {reason} The policy does not require lineage to be preserved."
    return f"{stop or 'PROCEED'}: {reason}"


def _warnings(survey: Survey, compressed: bool) -> Iterator[Caveat]:
    view, run = survey.view, survey.run
    if run is None and not view.complete and len(runs := view.runs()) == 1 and view.holds_whole(runs[0]):
        run = runs[0]  # to judge all of this proof is to judge that run
    if survey.malformed:
        words = f"Bodies that are malformed: {len(survey.malformed):,}, first that of {survey.malformed[0]}."
        yield Caveat(Code.UNREAD_TEXTS, words)
    if not view.handed_over:
        words = "It takes an audit with the log's key to show that the ledger's files hold the log that was signed."
        yield Caveat(Code.OPERATORS_WORD, words)
    if survey.within is not None:
        yield Caveat(
            Code.NOT_JUDGED,
            "The texts in older segments were not read, even where these decisions rest on them, and other decisions "
            "were not judged: `ledger lineage` judges the whole ledger.",
        )
    yield from Source(view).warnings(run, Code.MISSING_NOTICES, Code.MISSING_RECORDS)
    if compressed and not rules_out(view, Code.UNCHECKED_RULES, run):
        words = "It takes an audit of the whole log to show that each receipt matches all the records that it covers."
        yield Caveat(Code.UNCHECKED_RULES, words)
    yield from replacement(list(outcomes_in(view, survey.concluding)))
    if survey.withheld:
        yield Caveat(Code.UNREAD_TEXTS, f"The withheld texts ({survey.withheld:,}) may no longer exist.")
    if survey.gaps:
        yield Caveat(Code.GAPS, f"What the gaps ({survey.gaps:,}) stand for was never recorded.")
    if compressed:
        words = "The sizes in the receipts, and that a summary is faithful, are the operator's word."
        yield Caveat(Code.OPERATORS_WORD, words)
