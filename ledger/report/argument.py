"""A debate as a digest of one line a message, each of which opens into Toulmin's six elements."""

from collections.abc import Iterator

from ledger.lineage.argument.contradictions import Contradiction
from ledger.lineage.argument.graph import thesis_of
from ledger.lineage.argument.toulmin import ROLES, Move, Zoom
from ledger.lineage.argument.trace import SwarmTrace
from ledger.lineage.recorded import Recorded
from ledger.report.markup import Child, Html, cells, facts, flag, listed, name, table, tag
from ledger.report.sheet import Sheet
from ledger.report.speakers import agent_name
from ledger.report.text import one_line

# A zoom reads the whole run, so all zooms of a long debate would take quadratic time and space.
MAX_ZOOMS = 1_000  # in a report
MAX_ZOOM_WORK = 200_000  # zooms times records, in a run
_LISTED = 4

_TONES = {"accepted": "neutral", "defeated": "bad", "undecided": "warn"}


def argument(sheet: Sheet, run: str, records: int) -> Html | None:
    if not sheet.view.closed:
        return None
    trace = sheet.argument(run)
    moves, contradictions = trace.get_argument_chain(), trace.find_contradictions()
    if not moves and not contradictions:
        return None
    zoomed = _worth_a_zoom(sheet, records, moves)
    unresolved = {each.message.id for each in contradictions if not each.resolved}
    lines = (_line(sheet, trace, move, move.id in zoomed, move.id in unresolved) for move in moves)
    return tag(
        "div",
        tag("h3", "The argument"),
        tag(
            "p.lead",
            "The agents declared these moves themselves. A message is accepted if every attack on it is defeated, and "
            "defeated if an accepted one attacks it. That says nothing of its truth.",
            tag("span.interactive", " Open a line to zoom in."),
        ),
        None if trace.complete else tag("p.caution", "This may not be the whole debate: a dissent may be missing."),
        tag("div.digest", lines),
        table(("Objection", "To", "Resolution"), (_dispute(sheet, each) for each in contradictions))
        if contradictions
        else None,
    )


def _worth_a_zoom(sheet: Sheet, records: int, moves: list[Move]) -> set[str]:
    """If not all fit, prefer the last word, then what is contested, then what is late."""
    room = max(1, min(MAX_ZOOM_WORK // records, MAX_ZOOMS * records // max(records, sheet.drawn_records)))
    ranked = sorted(moves, key=lambda move: (move is not moves[-1], move.label == "accepted", -move.message.index))
    return {move.id for move in ranked[:room]}


def _said(sheet: Sheet, message: Recorded) -> Html:
    thesis = thesis_of(message) if sheet.may_quote(message.run) else None
    return tag("bdi", one_line(thesis, 200)) if thesis else sheet.gist(message)


def _cited(sheet: Sheet, message: Recorded) -> list[Child]:
    return [sheet.link(message.entry, agent_name(message.agent)), ": ", _said(sheet, message)]


def _line(sheet: Sheet, trace: SwarmTrace, move: Move, is_zoomed: bool, is_unresolved: bool) -> Html:
    targets = move.targets
    stance = [f"{move.relationship} ", _some([name(each) for each in targets], ", ")] if targets else None
    hint = tag("p.muted", "In a debate this long, “ledger argument --zoom” gives the six elements.")
    return tag(
        "details.move",
        tag(
            "summary",
            tag("span.role", move.toulmin_role),
            tag("b", agent_name(move.agent)),
            tag("span", _said(sheet, move.message)),
            flag("warn", "unresolved objection") if is_unresolved else flag(_TONES[move.label], move.label),
        ),
        facts(
            [
                ("Message", [sheet.link(move.message.entry), stance and [", which ", stance]]),
                (f"Why {move.label}", tag("bdi", move.reason)),
                *(_elements(sheet, trace.zoom(move.name)) if is_zoomed else ()),
            ]
        ),
        None if is_zoomed else hint,
    )


def _some(items: list[Html], separator: str, total: int | None = None) -> list[Child]:
    more = (len(items) if total is None else total) - _LISTED
    return [listed(items[-_LISTED:], separator), tag("span.muted", f" and {more:,} earlier") if more > 0 else None]


def _elements(sheet: Sheet, zoom: Zoom) -> Iterator[tuple[Child, Child]]:
    def latest(records: list[Recorded]) -> Child:
        lines = [tag("div", _cited(sheet, record)) for record in records[-_LISTED:]]
        return _some(lines, "", len(records)) if records else tag("span.muted", "none")

    for element, role in ROLES.items():
        yield role, latest([move.message for move in getattr(zoom, element)])
    yield "Evidence", latest(zoom.evidence)
    yield "Seed message", latest(zoom.lineage[:1])


def _dispute(sheet: Sheet, each: Contradiction) -> Html:
    resolution: Child = flag("warn", "unresolved")
    if each.resolved_by is not None:
        how = "Answered directly by " if each.direct else "Answered only through other messages, by "
        resolution = [how, _cited(sheet, each.resolved_by)]
    target = _cited(sheet, each.contradicts) if each.contradicts else "No recorded message"
    declared = tag("span.muted", " (declared afterwards by ", agent_name(each.link.agent), ")") if each.link else None
    return cells([_cited(sheet, each.message), declared], target, resolution)
