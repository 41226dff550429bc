"""runs."""

from itertools import islice
from typing import Any

import click

from ledger.cli.output import json_option, print_json, say, table
from ledger.cli.sources import period_options, source_argument
from ledger.lineage.queries import Queries
from ledger.lineage.runs import RunSummary, parse_where
from ledger.util.times import show_time
from ledger.verified.result import Verified


def _row(run: RunSummary) -> tuple[object, ...]:
    time, outcome = show_time(run.time, zone="") or None, run.outcome and run.outcome.name
    return run.run, time, "yes" if run.sealed else "no", run.records, run.gaps, outcome, ", ".join(run.agents) or None


@click.command("runs")
@source_argument
@click.option("--open", "unsealed", is_flag=True, help="Only runs that are not sealed.")
@click.option("--sealed", is_flag=True, help="Only runs that are.")
@click.option("--subject", metavar="PERSON", help="Only runs that concern this person.")
@click.option("--agent", metavar="AGENT", help="Only runs to which this agent contributed.")
@click.option("--where", multiple=True, metavar="KEY=VALUE", help="Only runs with this in a record's metadata.")
@click.option("--thread", metavar="ID", help="Only the runs of this thread, session or conversation.")
@click.option("--grep", metavar="TEXT", help="Only runs with this text in a body, in any letter case.")
@click.option("--name", metavar="TEXT", help="Only runs with this in their name.")
@period_options("runs with a record")
@click.option("--newest-first", is_flag=True, help="By default the oldest comes first.")
@click.option("--start", type=click.IntRange(0), metavar="N", help="Begin at the run with this `number`.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="List at most so many.")
@json_option
def runs_command(
    source: Queries, unsealed: bool, sealed: bool, limit: int | None, as_json: bool, **criteria: Any
) -> None:
    """List runs, with their agents and outcomes."""
    if unsealed and sealed:
        raise click.UsageError("no run is both open and sealed")
    criteria["where"] = parse_where(criteria["where"])
    found = source.find_runs(sealed=sealed if sealed or unsealed else None, **criteria)
    if as_json:
        for run in islice(found, limit):
            print_json({**run.as_json(), **(found.limits_json() if isinstance(source, Verified) else {})})
    else:
        header = ("run", "began (UTC)", "sealed", "records", "gaps", "outcome", "agents")
        table(header, map(_row, islice(found, limit)), widths=(36, 19, 6, 7, 4, 24, 0))
    for warning in found.warnings if as_json else found.not_shown:  # there may be no line to carry them
        say(warning, error=True)
