"""trace: where each value came from."""

import click

from ledger.cli.output import json_option, print_json, say, section, table
from ledger.cli.sources import source_argument
from ledger.lineage.queries import Queries
from ledger.lineage.recorded import Recorded
from ledger.lineage.text.texts import ValueStatus, opening, shortened
from ledger.lineage.text.trace import Trace, Value

_TITLES: dict[ValueStatus, str] = {
    "model": "First stated by a model, which may have worked it out:",
    "unknown": "Not known, since a text on the way is absent:",
    "evidence": "From evidence:",
}
_SHOWN_LISTED = 12


def _agents(agents: list[str | None]) -> str:
    return ", ".join(agent or "(unknown)" for agent in agents)


def _place(record: Recorded, run: str) -> str:
    return record.name + ("" if record.run == run else f" (run {record.run})")


def _source(record: Recorded) -> str | None:
    return shortened(source, 40) if isinstance(source := record.details.get("source"), str) else None


def _say_all(trace: Trace, run: str) -> None:
    listed = [(title, values) for status, title in _TITLES.items() if (values := trace.with_status(status))]
    for number, (title, values) in enumerate(listed):
        if number:
            say()
        say(title)
        rows = (
            (
                *(shortened(each.value, 48), each.kind, _place(each.first, run), each.first.agent),
                *(_source(each.first), _agents(each.passed_on_by) or None),
            )
            for each in values
        )
        table(("value", "kind", "first in", "agent", "source", "passed on by"), rows)


def _say_origin(value: Value, run: str) -> None:
    """Say who introduced one value, who passed it on, and what its author had been shown."""
    first, agent = value.first, value.first.agent or "an unknown agent"
    lead = {
        "model": f"was first stated by a model: {agent}",
        "evidence": f"comes from evidence: {_source(first) or agent}",
        "unknown": f"may come from a text that is absent. The first that could be read is by {agent}",
    }[value.status]
    say(f"{shortened(value.value, 80)} {lead}, in {first.kind} {_place(first, run)}.")
    place = value.occurrences[0]
    say(f"  | {opening(first, 100, place.span[0] if (place.record, place.field) == (first, 'content') else 0)}")
    if value.passed_on_by:
        say(f"Passed on by: {_agents(value.passed_on_by)}.")
    if unshown := list(dict.fromkeys(each.record.agent for each in value.occurrences if each.unshown)):
        say(f"Stated without it being in the call's own context: {_agents(unshown)}.")
    if value.status == "evidence":
        return
    if shown := value.shown:
        part = f". The last {_SHOWN_LISTED} of {len(shown):,}" if len(shown) > _SHOWN_LISTED else ""
        say(f"What {agent} had been shown or cited{part}:")
        rows = ((_place(each, run), each.agent, opening(each, 70)) for each in shown[-_SHOWN_LISTED:])
        table(("name", "agent", "text"), rows)
    else:
        say("That record cites nothing.")


@click.command("trace")
@source_argument
@click.option("--run", metavar="RUN", help="The run's name, which is required.")
@click.option("--record", metavar="NAME", help="A record's name or id. By default, all that the run's agents said.")
@click.option("--value", metavar="TEXT", help="Follow only this value, or these words.")
@json_option
def trace_command(source: Queries, run: str | None, record: str | None, value: str | None, as_json: bool) -> None:
    """Where did each identifier, number, date, address and passage come from?"""
    if run is None:
        raise click.UsageError("name the run with --run; `ledger runs SRC --grep TEXT` lists those that have a text")
    trace = source.trace(run, record, value=value)
    if as_json:
        print_json(trace.as_json())
        return
    if not trace.values:
        wanted = "a value or a repeated passage" if value is None else repr(value)
        say(f"Not known: no text that could be read has {wanted}." if trace.unread else f"No text here has {wanted}.")
    elif value is None:
        _say_all(trace, run)
    else:
        for number, each in enumerate(trace.values):
            if number:
                say()
            _say_origin(each, run)
    section("Not shown:", trace.not_shown)
