"""Did this decision rest on this evidence?"""

from collections import deque
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any, Literal, Self

from ledger.errors import InputError, NotFoundError
from ledger.lineage.caveats import Caveat, Code, Result, link_doubts, rules_out
from ledger.lineage.recorded import Recorded
from ledger.lineage.source import Source, require_links
from ledger.records.graph import RESTS_ON, upstream
from ledger.records.kinds.reasoning import Decision
from ledger.records.names import as_id
from ledger.records.refs import Ref, resolve
from ledger.records.view import Entry, LogView

PathTo = Callable[[int], list[Entry] | None]  # from the decision to the record at this index


class Dispute(Result):
    """Whether a decision rested on a record. `path` leads from the one to the other.

    `inferred` says that an importer guessed a link on it. With no path, `gaps` counts the places behind the decision
    where something is known to have gone unrecorded.
    """

    relation: Literal["direct", "indirect", "none"]
    path: list[Recorded]
    inferred: bool = False
    gaps: int = 0

    @property
    def only_shown(self) -> bool:
        """Tell whether a decision on the path bound all that its agent was shown, relied on or not."""
        return any(each.code is Code.SHOWN_EVIDENCE for each in self.warnings)

    def read_from(self, view: LogView) -> Self:
        self._view = view
        return self

    @cached_property
    def quotations(self) -> list[str] | None:
        """What the decision's text takes from the record's. None if there is no path, or either text is absent."""
        from ledger.lineage.text.quoting import quotations

        return quotations(self._view, self.path[0].entry, self.path[-1].entry) if self.path else None

    @property
    def quoted(self) -> bool | None:
        """True if the decision quotes the record, False if it only had it behind it, and None as for `quotations`."""
        return None if self.quotations is None else bool(self.quotations)

    def as_json(self) -> dict[str, Any]:
        """Return what `ledger dispute --json` prints."""
        return {
            "relation": self.relation,
            "path": [record.name for record in self.path],
            "records": [record.brief() for record in self.path],
            "inferred": self.inferred,
            "only_shown": self.only_shown,
            "quoted": self.quoted,
            "quotations": self.quotations,
            "gaps": self.gaps,
            **self.limits_json(),
        }


def settle(source: Source, decision: Entry, evidence: Ref) -> Dispute:
    view, run = source.view, decision.record.run
    require_links(view)
    if not isinstance(decision.record, Decision):
        raise InputError(f"a dispute is about a decision, and this is {decision}")
    path_to = cache(partial(_path, view, decision))  # finding the evidence by its name may need the same path
    target, warnings = _find_evidence(view, decision, evidence, path_to), source.warnings(run)
    if target and (path := path_to(target.index)):
        warnings += link_doubts(path[:-1])
        is_direct = target.hash in view.expand(decision.record, "evidence")
        inferred = any(each.code is Code.INFERRED_LINKS for each in warnings)
        records = [Recorded(view, entry) for entry in path]
        return Dispute("direct" if is_direct else "indirect", records, inferred).read_from(view).warning_of(warnings)
    basis = upstream(view, [decision])
    if target is None:
        words = "This proof has no such record, so check the name. It holds all that the decision rests on."
        warnings.append(Caveat(Code.NOT_JUDGED, words))
    if gaps := sum(entry.record.kind == "gap" for entry in basis):
        warnings.append(Caveat(Code.GAPS, f"The decision also rests on what went unrecorded. Gaps: {gaps:,}."))
    warnings += [each for each in link_doubts(basis) if each.code is Code.INFERRED_LINKS]
    return Dispute("none", [], gaps=gaps).warning_of(warnings)


def _path(view: LogView, decision: Entry, index: int) -> list[Entry] | None:
    target = next(view.entries(index, index + 1))
    if target.hash in view.expand(decision.record, "evidence"):
        return [decision, target]
    return None if target.hash == decision.hash else _shortest_path(view, decision, target)


def _shortest_path(view: LogView, start: Entry, goal: Entry) -> list[Entry] | None:
    """Return a shortest chain by which `start` rests on `goal`, both included and sets left out."""
    reached_from: dict[bytes, Entry | None] = {start.hash: None}
    waiting = deque([start])
    while waiting and goal.hash not in reached_from:
        entry = waiting.popleft()
        for link in entry.record.links:
            if link.relation in RESTS_ON and link.id not in reached_from:
                target = view.target(link)
                if target.index >= goal.index:
                    reached_from[link.id] = entry
                    (waiting.appendleft if target.record.kind == "set" else waiting.append)(target)
    if goal.hash not in reached_from:
        return None
    path = [goal]
    while (previous := reached_from[path[-1].hash]) is not None:
        path.append(previous)
    return [entry for entry in reversed(path) if entry.record.kind != "set" or entry is goal]


def _find_evidence(view: LogView, decision: Entry, evidence: Ref, path_to: PathTo) -> Entry | None:
    """Return None for a record that a proof lacks. A proof holds all that the decision rests on, so not that one."""
    run, own = decision.record.run, None
    try:
        own = resolve(view, evidence, run)
    except NotFoundError as error:
        absence = error
    found = _by_bare_name(view, decision, evidence, own, path_to) if isinstance(evidence, str) else own
    if found is None and view.complete:
        raise absence
    return found


def _by_bare_name(view: LogView, decision: Entry, wanted: str, own: Entry | None, path_to: PathTo) -> Entry | None:
    """A name could mean the run's `own` record, or one of another run on which the decision rests.

    The operator can add a record of any name to the run, so its own never answers "no" for another.
    """
    digest = as_id(wanted)
    if own and (own.hash == digest or (not digest and path_to(own.index))):
        return own
    basis = upstream(view, [decision])
    if found := next((entry for entry in basis if entry.hash == digest), None):
        return found
    if own and path_to(own.index):  # it has the form of an id for a name
        return own
    matches = [entry for entry in basis[:-1] if entry.record.name == wanted]
    may_have_own = own is not None or not rules_out(view, Code.MISSING_RECORDS, decision.record.run)
    if len(matches) > 1 or (matches and (digest or may_have_own)):
        raise InputError(
            f"{wanted!r} could mean more than one record: the decision rests on {matches[0]}, which is of another "
            "run. Give the evidence's run or its id"
        )
    return matches[0] if matches else own
