"""The two grounds on which a chain may proceed without full attribution. Each is checked again at every verdict."""

from collections.abc import Sequence
from typing import NamedTuple

from ledger.lineage.attribution.faults import marks_on, relied_on
from ledger.records.graph import upstream
from ledger.records.kinds.review import Informational, Rederivation, decision_from, dependence
from ledger.records.view import Entry, LogView


class Exempted(NamedTuple):
    """`notices` exempt the chain, if there are any. `refusals` say why other declarations do not."""

    notices: list[Entry]
    refusals: list[str]


def exempted(view: LogView, run: str, chain: Sequence[Entry], tips: Sequence[Entry]) -> Exempted:
    refusals = []
    if declared := view.notices(Informational, run):
        decision = decision_from(view, run)
        if decision is None:
            return Exempted(declared[:1], [])
        refusals.append(f"The run was declared informational, which is void: {decision} derives from it.")
    notices, originals = [], []
    if declared := view.notices(Rederivation, run):
        ids = {entry.hash for entry in chain}
        for notice in declared:
            assert isinstance(notice.record, Rederivation)
            original, again = notice.record.conclusions(view)
            if original.hash not in ids:
                continue
            if flaw := _flaw(view, chain, original, again):
                refusals.append(f"The re-derivation of {original.record.name!r} does not count: {flaw}.")
            else:
                notices.append(notice)
                originals.append(original)
    if originals:
        confirmed = {entry.hash for entry in upstream(view, originals)}
        other = next((tip for tip in tips if tip.hash not in confirmed), None)
        if other is None:
            return Exempted(notices, refusals)
        refusals.append(f"The re-derivation does not cover {other}.")
    return Exempted([], refusals)


def _flaw(view: LogView, chain: Sequence[Entry], original: Entry, again: Entry) -> str | None:
    second = upstream(view, [again])
    marks, relied = marks_on(view, second), relied_on(second, [again])
    if not relied.isdisjoint(marks.certain):
        return "it rests on a quarantined contribution"
    if not relied.isdisjoint(marks.unchecked):
        return "it may rest on a quarantined document"
    return dependence(chain, second) or difference(view, original, again)


def difference(view: LogView, original: Entry, again: Entry) -> str | None:
    """Say why two conclusions cannot be called the same. White space at either end of a text does not count."""
    contents = []
    for entry in (original, again):
        body = view.body(entry)
        assert body is not None
        if body.state != "present":
            advice = " (a proof has other runs' texts with --other-runs)" if body.state == "withheld" else ""
            return f"the text of {entry} is {body.state}, so the conclusions cannot be compared{advice}"
        contents.append(body.content.strip() if isinstance(body.content, str) else body.content)
    # Python's == would take true for 1. Stored JSON has sorted keys, so equal data prints alike.
    return None if repr(contents[0]) == repr(contents[1]) else "the two conclusions differ"
