"""What a record rests on, and what rests on it. No walk recurses, and each takes time in proportion to its reach."""

from collections.abc import Callable, Container, Iterable
from operator import attrgetter

from ledger.records.kinds.base import Entry, RuleView

# The relations by which a record depends on another. The rest only describe or mark their targets.
RESTS_ON = frozenset({"evidence", "derived_from", "revises", "trigger", "responding_to", "member", "subset"})


def in_log_order(entries: Iterable[Entry]) -> list[Entry]:
    """Log order is a causal order, since links lead only to earlier records."""
    return sorted(entries, key=attrgetter("index"))


def upstream(view: RuleView, starts: Iterable[Entry], relations: Container[str] | None = RESTS_ON) -> list[Entry]:
    """Return `starts` and all that they reach by `relations` (None for every link), sets included."""
    found = {entry.hash: entry for entry in starts}
    waiting = list(found.values())
    while waiting:
        for link in waiting.pop().record.links:
            if link.id not in found and (relations is None or link.relation in relations):
                target = found[link.id] = view.target(link)
                waiting.append(target)
    return in_log_order(found.values())


def downstream(view: RuleView, starts: Iterable[Entry], relations: Container[str] = RESTS_ON) -> list[Entry]:
    """Return `starts` and all that reaches them by `relations`, in any run, sets included."""
    found = {entry.hash: entry for entry in starts}
    waiting = list(found.values())
    while waiting:
        entry = waiting.pop()
        for later in view.dependants(entry):
            if later.hash not in found and any(
                link.id == entry.hash and link.relation in relations for link in later.record.links
            ):
                found[later.hash] = later
                waiting.append(later)
    return in_log_order(found.values())


def continued(view: RuleView, runs: Iterable[str], follows: Callable[[str], bool] = bool) -> list[str]:
    """Return `runs` and the runs that continue them, as far as `follows` accepts those."""
    found = list(dict.fromkeys(runs))
    seen = set(found)
    for run in found:
        for later in view.continuations(run):
            if later not in seen and follows(later):
                seen.add(later)
                found.append(later)
    return found
