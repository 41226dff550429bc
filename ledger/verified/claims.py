"""Puts the verifier's findings into plain words: the first line, and what was and was not shown."""

from collections.abc import Iterable, Iterator

from ledger.lineage.caveats import Caveat, Code, could_be_missing
from ledger.lineage.phrases import listed, plural
from ledger.records.body import BodyState
from ledger.records.kinds.base import Contribution
from ledger.records.kinds.reasoning import Decision
from ledger.records.kinds.run import Seal
from ledger.records.view import Entry
from ledger.util.times import show_time
from ledger.verify.checkpoint import VerifiedCheckpoint
from ledger.verify.findings import Findings, Restart

Claims = Iterator[tuple[bool, str]]  # whether it is shown, and the sentence

_UNREADABLE: dict[BodyState, str] = {
    "withheld": "withheld by whoever made this copy; what is handed over later can still be checked",
    "pruned": "pruned by a logged compression",
    "erased": "erased by a logged erasure",
    "malformed": "recorded in a form that cannot be read",
}
_RESTARTS: dict[Restart, str] = {
    "no audit": "held no audit that could be read",
    "other log": "held the audit of a log with another name",
    "other key": "held the audit of a log with another key",
    "other terms": "was made under other pins, by another version, or from a copy with other texts",
    "damage": "was damaged",
    "older statement": "could not check a statement that you brought, which is older than itself",
}


def first_line(found: Findings) -> Iterator[Caveat]:
    """Yield the warnings that hold for every answer from these files."""
    checked, newest = found.checkpoint, found.own[-1].index if found.own else found.last
    texts = plural(sum(found.bodies.values()), "text")
    for state in _UNREADABLE:
        if (count := found.bodies.get(state)) and state == "malformed":
            yield Caveat(Code.MALFORMED_TEXTS, f"{count:,} of {texts} MALFORMED, first that of {found.malformed}")
        elif count:
            yield Caveat(Code.ABSENT_TEXTS, f"{count:,} of {texts} {state}")
    if found.subject and found.scope != "receipt":
        run = found.subject.record.run
        if run and found.view.seal(run) is None and not (found.view.vouched and found.scope == "run"):
            yield Caveat(Code.NO_SEAL, "NO seal, so records of the run could be missing", [run])
        if checked.earlier and newest >= max(earlier.size for earlier in checked.earlier):
            yield Caveat(Code.NEWER_THAN_CHECKPOINT, f"record {newest} is NEWER than your earlier checkpoint")
    if counts := found.signers.unpinned:
        whose = f"{plural(counts.total(), 'record')} of {_agents(counts)}"
        yield Caveat(Code.UNPINNED, f"{whose} NOT signed by a pinned key")
    if any(change.lost_size for change in checked.key_chain.changes):
        yield Caveat(Code.RESTORED, "the log LOST records in a restore")
    if checked.trust.time_roots and checked.stamped <= newest:
        since = f" from record {checked.stamped} on" if checked.stamped and not found.subject else ""
        yield Caveat(Code.UNSTAMPED, f"NO time stamp{since}")
    if found.is_destroying:
        yield Caveat(Code.UNDESTROYED, "some removed texts may NOT be destroyed yet")
    if checked.witnessed and found.last >= checked.witnessed.size:
        yield Caveat(Code.UNWITNESSED, "later records NOT witnessed")
    if checked.monitored and found.last >= checked.monitored.size:
        yield Caveat(Code.UNWITNESSED, "later records NOT seen by the monitor")
    if later := _after_statement(found):
        yield Caveat(Code.LATER_RECORDS, f"the log has {plural(later, 'later record')}, NOT covered by this proof")
    if found.restart == "other key" and (audited := checked.trust.earlier_audit):
        yield Caveat(
            Code.REPLACED_LOG,
            f"NOT the log of this name that your cache held, which had another key, the size {audited.log.size:,} "
            f"and the root {audited.log.root.hex()}",
        )
    if found.resumed_at:
        old = plural(found.resumed_at, "record")
        yield Caveat(Code.NOT_READ_AGAIN, f"the old files, of the first {old}, were NOT read again")


def _after_statement(found: Findings) -> int:
    """Count the records that are known to follow a complete proof's statement. Any of them could be a quarantine."""
    checked = found.checkpoint
    if not (found.view.vouched and checked.monitored):
        return 0
    audited = checked.trust.earlier_audit
    cached = audited.log.size if audited and audited.log.origin == checked.head.origin else 0
    return max(checked.head.size, cached) - checked.monitored.size


def claims(found: Findings) -> Claims:
    """Yield all that the findings show, and all that they do not."""
    checked = found.checkpoint
    if found.is_updating:
        yield False, "That this export is as its maker meant it: an update of it has not finished."
    yield from _about_proof(found, found.subject) if found.subject else _about_log(found)
    yield from _about_monitor(found)
    yield from _about_cache(found)
    yield from _about_bodies(found)
    yield from _about_signers(found)
    yield from _about_keys(checked)
    yield from _about_earlier(checked)
    yield from _about_witnesses(checked, found.last)
    yield from _about_time(checked, found.own[-1] if found.own else None)
    yield False, "That the runtime recorded all that happened, or truthfully. No log can show that."
    if found.is_destroying:
        yield False, "That the latest erased or pruned texts are destroyed: `ledger scrub` finishes that."
    if others := found.other_files:
        yield False, f"Anything about {plural(len(others), 'other file')} in the folder, such as {min(others)!r:.300}."


def _agents(names: Iterable[str | None]) -> str:
    return listed(sorted(names, key=repr))


def _about_log(found: Findings) -> Claims:
    runs = len(found.view.runs())
    records = plural(found.records, "record")
    yield True, f"All {records} of the log {found.view.origin!r}: unchanged, and within its rules."
    yield True, "Each decision is bound to exactly the evidence that it names, all recorded before it."
    if found.seals:
        yield True, f"{found.seals:,} of {plural(runs, 'run')}: sealed once, by a seal that matches the run."
    yield True, "No quarantine, hold, revocation, erasure or compression that is in this log was left out."
    if unsealed := runs - found.seals:
        yield False, f"That {plural(unsealed, 'run')} with no seal had ended: more may be added."


def _about_proof(found: Findings, subject: Entry) -> Claims:
    view, run = found.view, subject.record.run
    if found.scope == "receipt":
        yield True, f"The log {view.origin!r} holds {subject}, with the id {subject.id}."
        yield False, "The record's text, who signed it and what it rests on: that takes a proof file."
    else:
        part = f"{plural(found.records, 'record')} of the {view.size:,} in the log {view.origin!r}"
        yield True, f"{part}: in the log, unchanged, and consistent with each other."
    sealed = view.seal(run)
    seal = sealed.record if sealed and isinstance(sealed.record, Seal) else None
    if found.scope == "record":
        yield from _about_record(found, subject, seal)
    elif found.scope == "history":
        edits = plural(len(found.own) - 1, "edit")
        yield True, f"Step {subject.record.name!r} with {edits}: its whole history, as the run's seal lists it."
        yield False, "What the revisions derive from, or any other step: that takes a proof of the record."
    elif found.scope == "run":
        if seal:
            yield True, f"These are all {plural(seal.records, 'record')} that the seal of run {run!r} lists."
        yield True, "Each decision comes with exactly the evidence that it bound."
    omissions = (Code.MISSING_RECORDS, Code.MISSING_NOTICES, Code.MISSING_DEPENDANTS, Code.UNCHECKED_RULES)
    for caveat in could_be_missing(view, run or None, *(omissions[:1] if view.vouched else omissions)):
        yield False, caveat


def _about_monitor(found: Findings) -> Claims:
    checked, vouched = found.checkpoint, found.view.vouched
    if found.true_statements:
        yield True, f"{plural(found.true_statements, 'statement')} by monitors: true, by an index worked out anew."
    if found.scope == "log" and found.true_statements < len(checked.statements):
        yield (
            False,
            "That the index in a monitor's statement is true: it is older than your cache. Verify without that.",
        )
    if (monitored := checked.monitored) is None:
        if checked.statements and found.scope != "log":
            yield False, "What the monitor's statement in this proof says: you gave no --monitor key to check it by."
        return
    when = show_time(monitored.time)
    yield (
        True,
        f"Your monitor {monitored.monitor!r} has read the log's first {monitored.size:,} records and found them within "
        f"the rules; at {when} it knew of no later one.",
    )
    if vouched:
        what = "this record" if found.scope == "record" else f"run {vouched.run!r}"
        yield (
            True,
            f"Up to there, on its word, the proof has every notice that bears on its records, every continuation of "
            f"the run, and every record of another run that links to {what}.",
        )
        if found.view.seal(vouched.run) is None:
            yield False, f"That run {vouched.run!r} had ended: it had no seal, so more may be added."
        if vouched.resting:
            yield False, f"The texts and authors of what rests on {what} in {listed(vouched.resting)}: ask there."
    unlimited = "" if checked.trust.max_age else ", and you set no limit on the statement's age"
    yield False, f"Anything logged after {when}, or kept from the monitor until then{unlimited}."


def _about_cache(found: Findings) -> Claims:
    if found.resumed_at:
        old, new = plural(found.resumed_at, "record"), plural(found.records - found.resumed_at, "new record")
        yield True, f"{new} checked now, and {old} by the audit in your cache."
        yield (
            False,
            "That the old files are still whole: they were not read again, so their texts are counted as that audit "
            "found them. Whatever an answer reads is checked against the root. Without --cache, all is read.",
        )
    elif found.restart:
        yield True, f"All records were checked now, since the cache {_RESTARTS[found.restart]}."


def _about_record(found: Findings, subject: Entry, seal: Seal | None) -> Claims:
    record = subject.record
    yield True, f"The proof holds {subject} and all that it rests on."
    if isinstance(record, Decision):
        count = len(found.view.expand(record, "evidence"))
        bound = f"exactly {plural(count, 'piece')} of evidence, all here" if count else "no evidence at all"
        yield True, f"The decision with the id {subject.id} bound {bound}."
        if record.shown:
            yield False, "That the decision relied on its evidence: that is what its agent was shown."
    if any(isinstance(each.record, Contribution) and each.record.inferred for each in found.view.entries()):
        yield False, "That the agents declared these links: an importer inferred some or all of them."
    for number in found.listed_in:
        yield True, f"Its binding is in the evidence_aggregation_tree of compression {number}."
    if seal and seal is not record:
        yield True, f"Run {record.run!r} is sealed with {plural(seal.records, 'record')}, and its seal lists this one."


def _about_bodies(found: Findings) -> Claims:
    texts = plural(sum(found.bodies.values()), "text")
    if present := found.bodies.get("present"):
        yield True, f"{present:,} of {texts}: present, and exactly as first recorded."
    for state, reason in _UNREADABLE.items():
        if count := found.bodies.get(state):
            yield False, f"The wording of {count:,} of {texts}: {reason}."


def _about_signers(found: Findings) -> Claims:
    signers, tally = found.signers, found.signers.tally()
    if counts := tally.get("pinned"):
        yield (
            True,
            f"{plural(counts.total(), 'record')} by {_agents(counts)}: signed by the keys that you pinned. "
            "That excludes the operator if each agent alone holds its key.",
        )
    if counts := tally.get("operator"):
        yield (
            False,
            f"Who made {plural(counts.total(), 'record')} by {_agents(counts)}: the signatures are valid, but "
            "you pinned none of these keys, so whose they are is the operator's word.",
        )
    if counts := tally.get("importer"):
        yield (
            False,
            f"Who made {plural(counts.total(), 'imported or unattributed record')}: "
            "an importer signed, so any agent that is named is the importer's word.",
        )
    if found.marked_outcomes:
        marked = plural(found.marked_outcomes, "outcome")
        yield False, f"That any agent chose the {marked} that the operator marked: a mark is the operator's word."
    if found.scope != "receipt" and (idle := signers.idle_pins()):
        yield False, f"Anything by {_agents(idle)}: the keys that you pinned signed no record here."
    if counts := signers.revoked(found.view):
        yield (
            False,
            f"That the keys of {_agents(counts)} were still safe when they signed "
            f"{plural(counts.total(), 'record')}: they were revoked afterwards.",
        )


def _about_keys(checked: VerifiedCheckpoint) -> Claims:
    key_chain = checked.key_chain
    if key_chain.changes:
        yield (
            True,
            f"Each change of the log's key was signed by the key before it. Since record "
            f"{key_chain.changes[-1].position} the key is {key_chain.keys[-1]}.",
        )
    if key_chain.trusted != key_chain.keys[-1]:
        yield (
            False,
            "That the operator, and not a thief of the key that you brought, handed the log over: "
            "confirm the new key, and use it alone for whatever you are sent from now on.",
        )
    for change in key_chain.changes:
        if change.lost_size:
            yield (
                False,
                f"What the log lost: at record {change.position} the operator declared a restore from an old copy, "
                f"and gave up a signed state of {change.lost_size:,} records.",
            )


def _about_earlier(checked: VerifiedCheckpoint) -> Claims:
    if checked.earlier:
        size = max(checkpoint.size for checkpoint in checked.earlier)
        yield True, f"The log extends your earlier checkpoint: its first {size:,} records are unchanged."
    else:
        reason = (
            "the state file is new" if checked.trust.state else "you gave no earlier checkpoint (--since or --state)"
        )
        yield False, f"That the log extends one you saw before: {reason}."


def _about_witnesses(checked: VerifiedCheckpoint, last: int) -> Claims:
    witnessed = checked.witnessed
    if witnessed is None:
        if checked.monitored:  # a monitor is a witness too
            return
        reason = "no witness vouches for it"
        if checked.cosigned:
            reason = "witnesses have signed it, but you named none that you trust (--policy)"
        yield False, f"That this is the latest state of the log, or the one that others see: {reason}."
        return
    when = show_time(witnessed.time)
    yield (
        True,
        f"The log's first {witnessed.size:,} records are what your witness quorum "
        f"({', '.join(map(repr, witnessed.witnesses))}) saw; at {when} it had seen nothing that this log lacks.",
    )
    if last >= witnessed.size:
        yield False, f"That others see the same records from index {witnessed.size} on: no quorum has cosigned them."
    unlimited = "" if checked.trust.max_age else ", and you set no limit on the cosignatures' age"
    yield (
        False,
        f"Anything after {when}, or anything that the operator had kept from the witnesses until then: "
        f"such records could have been cut off{unlimited}.",
    )


def _about_time(checked: VerifiedCheckpoint, subject: Entry | None) -> Claims:
    """`subject` is the last record that a proof is about, and None for a whole log."""
    dated, size = checked.dated, checked.head.size
    time = checked.existed_by(subject.index if subject else dated - 1) if dated else None
    if time is None:
        is_unchecked = checked.tokens and not checked.trust.time_roots
        unchecked = (
            " It has time stamps, but you named no authority that you trust (--time-roots)." if is_unchecked else ""
        )
        which = subject if dated and subject else "any record"
        yield False, f"When {which} was made: the times in records are the operator's word.{unchecked}"
    else:
        what = f"The log up to {subject}" if subject else f"The log's first {dated:,} records all"
        yield True, f"{what} existed by {time}."
        yield False, "How long before that a record was made: the times in records are the operator's word."
        if subject is None and dated < size:
            yield False, f"When the records from index {dated} on were made: no independent clock has seen them."
    if refused := checked.refused_tokens:
        yield False, f"The times in {len(refused):,} of {checked.tokens:,} time stamps: {refused[0]}."
