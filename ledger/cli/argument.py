"""argument: the digest, the zoom and the contradiction audit."""

from contextlib import suppress

import click

from ledger.cli.output import EXIT_NOT_VERIFIED, json_option, print_json, say, section, table
from ledger.cli.sources import run_option, source_argument
from ledger.errors import InputError
from ledger.lineage.argument.contradictions import Contradiction
from ledger.lineage.argument.first_claim import FirstClaim
from ledger.lineage.argument.toulmin import ROLES, Zoom, gist
from ledger.lineage.argument.trace import SwarmTrace
from ledger.lineage.caveats import Listing
from ledger.lineage.queries import Queries
from ledger.lineage.recorded import Recorded


def _who(record: Recorded) -> str:
    return f"{record.name} [{record.agent or 'unknown'}]"


def _section(title: str, lines: list[str]) -> None:
    say(f"{title}:" if lines else f"{title}: none")
    for line in lines:
        say(f"  {line}")


def _quoted(records: list[Recorded]) -> list[str]:
    return [f"{_who(record)} {gist(record)}" for record in records]


def contradiction_line(each: Contradiction) -> str:
    target = _who(each.contradicts) if each.contradicts else "no recorded message"
    line = f"{_who(each.message)} contradicts {target}" + (f", says link {_who(each.link)}" if each.link else "")
    if each.resolved_by is None:
        return f"{line}: UNRESOLVED"
    how = "which answers it directly" if each.direct else "which descends from it but does not answer it directly"
    return f"{line}: resolved by {_who(each.resolved_by)}, {how}"


def _say_audit(trace: SwarmTrace) -> None:
    contradictions = list(map(contradiction_line, trace.find_contradictions()))
    if contradictions or (trace.complete and trace.has_discourse):
        _section("Contradictions", contradictions)
    else:
        say("Contradictions: not known")
    grounded, stats = trace.grounded, trace.stats
    say()
    say(
        f"Grounded labels: {len(grounded.accepted):,} accepted, {len(grounded.defeated):,} defeated, "
        f"{len(grounded.undecided):,} undecided"
    )
    for name in grounded.attacked:
        say(f"  {name} {grounded.labels[name]}: {grounded.reasons[name]}")
    say()
    say(
        f"Messages: {stats.message_count:,}. Depth: {stats.max_lineage_depth:,}. Syntheses: {stats.synthesis_count:,}. "
        f"Contradictions: {stats.contradiction_count:,}, of them unresolved: {stats.unresolved_count:,}."
    )
    counts = stats.discourse_relationship_counts
    say("Relationships: " + ", ".join(f"{word} {count:,}" for word, count in counts.items()))
    if stats.gap_count:
        say(f"Parents that are known to be missing: {stats.gap_count:,}")
    table(
        ("agent", "messages", "contradictions", "syntheses", "turns", "failed"),
        ((a.agent, a.messages, a.contradictions, a.syntheses, a.turns, a.failed_turns) for a in stats.agent_counts),
    )
    if trace.convergence_reason is not None:
        say(f"Ended because: {trace.convergence_reason}")


def _say_zoom(zoom: Zoom) -> None:
    say(f"Zoom on {_who(zoom.focus)} {gist(zoom.focus)}")
    for element, role in ROLES.items():
        _section(role, list(map(str, getattr(zoom, element))))
    _section("Lineage, from the seed", _quoted(zoom.lineage))
    _section("Evidence", _quoted(zoom.evidence))


def _say_first_claim(first: FirstClaim) -> None:
    if first.message is None:
        say("No message that could be read has these words.")
    elif first.found == "stated":
        say(f"Undeclared; by the text it first stood in {_who(first.message)} {gist(first.message)}")
    else:
        lead = "First claimed in" if first.found == "claimed" else "Never declared as a claim; first mentioned in"
        say(f"{lead} {_who(first.message)} {gist(first.message)}")
        _section("Triggered by", _quoted([first.trigger] if first.trigger else []))
        _section("Responding to", _quoted(first.responding_to))


def _conclusion(source: Queries, trace: SwarmTrace) -> Recorded:
    """Return the outcome if it rests on the debate, or else the last message that carries discourse."""
    with suppress(InputError):  # a proof that shows no outcome
        outcome = source.outcome(trace.run)
        if outcome is not None and trace.get_argument_chain(outcome):
            return outcome
    if chain := trace.get_argument_chain():
        return chain[-1].message
    raise InputError(f"no message in run {trace.run!r} carries discourse; name one to zoom on with --record")


@click.command("argument")
@source_argument
@run_option
@click.option("--record", metavar="NAME", help="Show the argument that leads to this message or decision.")
@click.option("--zoom", is_flag=True, help="Break the record, or else the conclusion, into Toulmin's six elements.")
@click.option("--impact", is_flag=True, help="List the messages that descend from the record.")
@click.option("--first", metavar="WORDS", help="Say who first claimed this, and on what trigger. Exits with 1 if none.")
@json_option
def argument_command(
    source: Queries, run: str, record: str | None, zoom: bool, impact: bool, first: str | None, as_json: bool
) -> int:
    """Why did the swarm conclude what it did?"""
    if impact and record is None:
        raise InputError("--impact needs --record")
    trace = source.argument(run)
    zoomed = trace.zoom(_conclusion(source, trace) if record is None else record) if zoom else None
    descendants = trace.impact_analysis(record) if impact and record is not None else None
    claim = None if first is None else trace.first_claim(first)
    parts = [part for part in (trace.get_argument_chain(record), zoomed, claim) if part is not None]
    limits = Listing(parts, list(dict.fromkeys(each for part in parts for each in part.warnings)))
    if as_json:
        answer = {**trace.as_json(record), **limits.limits_json()}
        if record is not None:
            answer["lineage"] = [each.brief() for each in trace.trace_lineage(record)]
        if zoomed is not None:
            answer["zoom"] = zoomed.as_json()
        if descendants is not None:
            answer["impact"] = [each.brief() for each in descendants]
        if claim is not None:
            answer["first_claim"] = claim.as_json()
        print_json(answer)
    else:
        if claim is not None:
            _say_first_claim(claim)
        if descendants is not None:
            _section(f"Descending from {record}", _quoted(descendants))
        if zoomed is not None:
            _say_zoom(zoomed)
            say()
        elif claim is None and descendants is None:
            _section("Messages" if record is None else f"Messages that lead to {record}", trace.digest(record))
            say()
        if zoomed is not None or (claim is None and descendants is None):
            _say_audit(trace)
        section("Not shown:", limits.not_shown)
    return EXIT_NOT_VERIFIED if claim is not None and not claim else 0
