"""quarantine and exempt."""

from typing import Any

import click

from ledger.cli.attribution import say_other_copies, target_options
from ledger.cli.output import json_option, print_json, say, section, table
from ledger.cli.sources import ledger_argument, open_ledger, run_option
from ledger.errors import InputError
from ledger.lineage.recorded import Recorded
from ledger.lineage.text.copies import Document
from ledger.records.kinds.review import DOCUMENTS

_by_option = click.option("--by", metavar="WHO", help="Who asked for it.")


@click.command("quarantine")
@ledger_argument
@target_options
@click.option("--reason", metavar="TEXT", help="Why. Needed to place or to lift.")
@_by_option
@click.option("--lift", is_flag=True, help="End the quarantine that was placed with the same options.")
@click.option("--list", "listing", is_flag=True, help="List the quarantines in force.")
@json_option
def quarantine_command(
    address: str, reason: str | None, by: str | None, lift: bool, listing: bool, as_json: bool, **target: Any
) -> None:
    """Mark as faulty one contribution, all of an agent's, or every copy of a document; or lift the mark.

    An agent's later contributions and a document's later copies are marked too.
    """
    target["source"] = target.pop("document")
    if listing:
        if lift or reason or by or target["record"] or target["source"] or target["grep"]:
            raise InputError("--list goes only with --run and --agent")
        notices = open_ledger(address, readonly=True).quarantines(run=target["run"], agent=target["agent"])
        return _list_quarantines(notices, as_json)
    if reason is None:
        raise InputError("say why with --reason")
    ledger = open_ledger(address)
    if lift:
        lifts = [ledger.get(each).brief() for each in ledger.lift_quarantine(reason=reason, by=by, **target)]
        return print_json({"lifts": lifts}) if as_json else say(f"Quarantines lifted: {len(lifts)}.")
    notice = ledger.get(ledger.quarantine(reason=reason, by=by, **target))
    impact, named = ledger.impact(**target), Document.of(target["source"], target["grep"])
    first, reached = impact.sources[0], (*impact.sources, *impact.decisions)
    decisions = [each for each in reached if each.kind == "decision" and each not in impact.corrected]
    if as_json:
        copies = {"copies": [each.brief() for each in impact.sources]} if named else {}
        briefs = [each.brief() for each in decisions]
        return print_json({**_described(notice), **copies, "decisions": briefs, **impact.limits_json()})
    if named:
        say(f"Quarantined all that has {named}, in record {notice.index}. Copies so far: {len(impact.sources):,}.")
        say("A later copy halts its run too, until this is lifted.")
    else:
        what = "the contributions" if target["agent"] else f"{first.kind} {first.name!r}"
        say(f"Quarantined {what} of {first.agent or 'an unknown agent'}, in record {notice.index}.")
    section("Decisions that rest on it:", [f"{each.name} (run {each.run})" for each in decisions])
    if target["record"]:
        say_other_copies(first)
    section("Not shown:", impact.not_shown if named else [])


def _described(notice: Recorded) -> dict[str, Any]:
    faulty = next(iter(notice.linked("faulty")), None)
    return {
        "quarantine": notice.brief(),
        "run": notice.of_run or None,
        "record": faulty.name if faulty else None,
        "agent": faulty.agent if faulty else None if notice.of_agent == DOCUMENTS else notice.of_agent,
        "source": notice.details.get("source"),
        "grep": notice.details.get("grep"),
        "reason": notice.content,
        "by": notice.details.get("by"),
    }


def _marked(row: dict[str, Any]) -> str:
    if row["record"] or row["agent"]:
        return row["record"] or "(all)"
    return f"(all with {Document(row['source'], row['grep']) if row['source'] or row['grep'] else 'an absent text'})"


def _list_quarantines(notices: list[Recorded], as_json: bool) -> None:
    rows = list(map(_described, notices))
    if as_json:
        print_json({"quarantines": rows})
    elif rows:
        table(
            ("run", "record", "agent", "by", "reason"),
            ((row["run"] or "(all)", _marked(row), row["agent"], row["by"], row["reason"]) for row in rows),
        )
    else:
        say("Nothing is in quarantine.")


@click.command("exempt")
@ledger_argument
@run_option
@click.option("--informational", is_flag=True, help="No action depends on the run.")
@click.option("--record", metavar="NAME", help="The conclusion that was re-derived.")
@click.option("--rederived", nargs=2, metavar="RUN NAME", help="Where other agents reached the same conclusion.")
@click.option("--reason", required=True, metavar="TEXT", help="Why. It is logged, and can be erased.")
@_by_option
@json_option
def exempt_command(
    address: str,
    run: str,
    informational: bool,
    record: str | None,
    rederived: tuple[str, str] | None,
    reason: str,
    by: str | None,
    as_json: bool,
) -> None:
    """Declare a chain informational or re-derived, so that it may proceed without full attribution."""
    ledger = open_ledger(address)
    if informational and not (record or rederived):
        notice = ledger.declare_informational(run, reason=reason, by=by)
    elif record and rederived and not informational:
        notice = ledger.declare_rederived((run, record), rederived, reason=reason, by=by)
    else:
        raise InputError("give either --informational, or --record together with --rederived")
    if as_json:
        print_json(ledger.get(notice).brief())
    else:
        say(f"Declared in record {notice.index}.")
