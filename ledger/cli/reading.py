"""log, show and dispute."""

from typing import Any, get_args

import click

from ledger.cli.listing import Sieve, all_option, start_of, when
from ledger.cli.output import EXIT_NOT_VERIFIED, json_option, print_json, quote, say, section, table
from ledger.cli.sources import period_options, run_option, source_argument
from ledger.lineage.phrases import listed
from ledger.lineage.queries import Queries
from ledger.lineage.recorded import Recorded
from ledger.lineage.text.texts import shortened
from ledger.records.body import BodyState
from ledger.verified.result import Verified


@click.command("log")
@source_argument
@click.option("--run", metavar="RUN", help="Only this run's records.")
@click.option("--agent", metavar="AGENT", help="Only this agent's records.")
@click.option("--kind", metavar="KIND", help="Such as evidence, step, edit, decision, message or seal.")
@click.option("--grep", metavar="TEXT", help="Text in the body, in any letter case.")
@click.option("--subject", metavar="PERSON", help="Only runs that concern this person.")
@period_options("records")
@click.option("--body", type=click.Choice(get_args(BodyState)), help="Only records whose text is in this state.")
@all_option
@json_option
def log_command(source: Queries, body: BodyState | None, everything: bool, as_json: bool, **criteria: Any) -> None:
    """List records, each with its time and the start of its text. --json lists all of them."""
    found = source.records(body=body, **criteria)
    if as_json:
        limits = found.limits_json() if isinstance(source, Verified) else {}
        for record in found:
            print_json({**record.brief(), **limits})
    else:
        sieve = Sieve(everything or any((criteria["kind"], criteria["grep"], body)))
        rows = (
            (each.index, when(each), each.kind, each.run or None, each.name or None, each.agent, start_of(each))
            for each in sieve(found)
        )
        table(("index", "time (UTC)", "kind", "run", "name", "agent", "text"), rows)
        sieve.say_rest()
    for warning in found.warnings if as_json else found.not_shown:  # there may be no line to carry them
        say(warning, error=True)


@click.command("show")
@source_argument
@click.option("--run", metavar="RUN", help="The run's name. Notices belong to none.")
@click.option("--record", required=True, metavar="NAME", help="The record's name or id.")
@json_option
def show_command(source: Queries, run: str | None, record: str, as_json: bool) -> None:
    """Show one record with its body."""
    found = source.get(record, run=run)
    existed_by = source.existed_by(found.index) if isinstance(source, Verified) else None
    if as_json:
        print_json({**found.as_json(), "existed_by": existed_by and existed_by.as_json(), **found.limits_json()})
        return
    for field, value in {**found.brief(), "existed by": existed_by, **found.fields}.items():
        if value is not None and value is not False:
            say(f"{field}: {value}")
    for link in found.entry.record.links:
        say(f"{link.relation}: {link.name}" + ("" if link.run == found.run else f" (run {link.run})"))
    if found.body is not None:
        say(f"body: {found.body}")
    if found.body == "present":
        for label, value in {"content": found.content, **found.details}.items():
            say(f"{label}:")
            quote(value)
    section("Not shown:", found.not_shown)


def _describe(step: Recorded, run: str) -> str:
    elsewhere = "" if step.run == run else f" of run {step.run!r}"
    return f"{step.kind} {step.name!r}{elsewhere} ({step.agent or 'unknown'})"


@click.command("dispute")
@source_argument
@run_option
@click.option("--record", required=True, metavar="DECISION", help="The decision's name or id.")
@click.option("--evidence", required=True, metavar="NAME", help="The evidence's name or id.")
@click.option("--evidence-run", metavar="RUN", help="The evidence's run, if it is another.")
@json_option
def dispute_command(
    source: Queries, run: str, record: str, evidence: str, evidence_run: str | None, as_json: bool
) -> int:
    """Did this decision rest on this evidence, and did it quote it? Exits with 1 if it did not rest on it."""
    dispute = source.dispute(record, (evidence_run, evidence) if evidence_run else evidence, run=run)
    if as_json:
        print_json(dispute.as_json())
    elif dispute.relation == "none":
        say(f"No: nothing that decision {record!r} rests on is {evidence!r}.")
    else:
        how = "directly: it bound it as evidence" if dispute.relation == "direct" else "indirectly"
        say(f"Yes, {how}.")
        say("  " + " <- ".join(_describe(step, run) for step in dispute.path))
        if dispute.quotations:
            say(f"Quoted: the decision repeats {listed([shortened(each, 80) for each in dispute.quotations])}.")
        elif dispute.quotations is None:
            say("Whether it was quoted is not known: a text is absent, or is bytes.")
        else:
            had = "shown" if dispute.only_shown else "cited"
            say(f"Only {had}: the decision repeats no passage of it, and no value that first stood in it.")
    if not as_json:
        section("Not shown:", dispute.not_shown)
    return EXIT_NOT_VERIFIED if dispute.relation == "none" else 0
