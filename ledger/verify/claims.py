"""In plain words, what a checkpoint's standing shows and does not. Each function yields (shown, sentence)."""

from collections.abc import Iterator

from ledger.records.view import Entry
from ledger.verify.checkpoint import Standing
from ledger.verify.times import show_time

Claims = Iterator[tuple[bool, str]]


def about_keys(standing: Standing) -> Claims:
    succession = standing.succession
    if succession.changes:
        yield (
            True,
            f"Each change of the log's key was signed by the key before it. Since record "
            f"{succession.changes[-1].position} the key is {succession.keys[-1]}.",
        )
    if succession.trusted != succession.keys[-1]:
        yield (
            False,
            "That the operator, and not a thief of the key that you brought, handed the log over: "
            "confirm the new key, and use it alone for whatever you are sent from now on.",
        )
    for change in succession.changes:
        if change.lost_size:
            yield (
                False,
                f"What the log lost: at record {change.position} the operator declared a restore from an old copy, "
                f"and gave up a signed state of {change.lost_size:,} records.",
            )


def about_earlier(standing: Standing) -> Claims:
    if standing.earlier:
        size = max(checkpoint.size for checkpoint in standing.earlier)
        yield True, f"The log extends your earlier checkpoint: its first {size:,} records are unchanged."
    else:
        reason = "the state file is new" if standing.state else "no earlier checkpoint was given"
        yield False, f"That the log extends one you saw before: {reason}."


def about_witnesses(standing: Standing, last: int) -> Claims:
    witnessed = standing.witnessed
    if witnessed is None:
        reason = "no witness vouches for it"
        if standing.cosigned:
            reason = "it comes with cosignatures, but you gave no policy with a quorum"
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
    unlimited = "" if standing.trust.max_age else ", and you set no limit on the cosignatures' age"
    yield (
        False,
        f"Anything after {when}, or anything that the operator had kept from the witnesses until then: "
        f"such records could have been cut off{unlimited}.",
    )


def about_time(standing: Standing, subject: Entry | None) -> Claims:
    """`subject` is the record that a proof is about, and None for a whole log."""
    dated, size = standing.dated, standing.checkpoint.size
    time = standing.existed_by(subject.index if subject else dated - 1) if dated else None
    if time is None:
        unchecked = " It comes with time stamps, but you gave no roots." * bool(
            standing.tokens and not standing.trust.time_roots
        )
        which = subject if dated and subject else "any record"
        yield False, f"When {which} was made: the times in records are the operator's word.{unchecked}"
    else:
        what = f"The log up to {subject}" if subject else f"The log's first {dated:,} records all"
        yield True, f"{what} existed by {time}."
        yield False, "How long before that a record was made: the times in records are the operator's word."
        if subject is None and dated < size:
            yield False, f"When the records from index {dated} on were made: no independent clock has seen them."
    if refused := standing.refused_tokens:
        yield False, f"The times in {len(refused):,} of {standing.tokens:,} time stamps: {refused[0]}."
