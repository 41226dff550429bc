"""attribution, blame, impact and credit."""

from typing import Any

import click

from ledger.cli.listing import Sieve, all_option, start_of, when
from ledger.cli.output import EXIT_NOT_VERIFIED, json_option, print_json, quote, say, section, table
from ledger.cli.sources import run_option, source_argument, together
from ledger.errors import InputError
from ledger.lineage.attribution.guard import PROBLEMS, AttributionPolicy
from ledger.lineage.attribution.history import Diff, StepHistory
from ledger.lineage.outcome import RunOutcome
from ledger.lineage.phrases import listed, plural
from ledger.lineage.queries import Queries
from ledger.lineage.recorded import Recorded
from ledger.lineage.text.copies import Document
from ledger.lineage.text.texts import facts_of, shortened

_WORD_OF = {"pinned": "pinned key", "operator": "operator's word", "importer": "importer's word"}
_UNKNOWN = "(unknown)"
_CHANGES_LISTED = 10

target_options = together(
    click.option("--run", metavar="RUN", help="The record's run. Otherwise, only this run's contributions."),
    click.option("--record", metavar="NAME", help="A record's name or id."),
    click.option("--agent", metavar="AGENT", help="All of this agent's contributions."),
    click.option("--source", "document", metavar="SOURCE", help="Every copy of the document with this source or id."),
    click.option("--grep", metavar="TEXT", help="Every contribution that has this text, in any letter case."),
)


@click.command("attribution")
@source_argument
@run_option
@click.option("--record", metavar="NAME", help="Judge only this record and what it rests on.")
@click.option("--require-full-attribution/--no-require-full-attribution", default=True, help="On by default.")
@click.option("--require-edit-lineage/--no-require-edit-lineage", default=True, help="On by default.")
@json_option
def attribution_command(source: Queries, run: str, record: str | None, as_json: bool, **policy: bool) -> int:
    """Is every step attributed, and none in quarantine? Exits with 1 on HALT or WAIT."""
    manifest = source.attribution(run, record=record, policy=AttributionPolicy(**policy))
    if as_json:
        print_json(manifest.as_json())
        return 0 if manifest else EXIT_NOT_VERIFIED
    say(manifest.verdict + (f" (for {manifest.record!r} and what it rests on)" if manifest.record else ""))
    say(manifest.directive)
    say()
    table(
        ("agent", "contributions", "identity"),
        ((each.agent or _UNKNOWN, each.contributions, _WORD_OF[each.assurance]) for each in manifest.contributors),
    )
    if manifest.offences:
        say()
        problems = {**PROBLEMS, "quarantined": "in quarantine"}
        table(
            ("offending step", "run", "agent", "problem", "halts"),
            (
                (each.name, each.run, each.agent or _UNKNOWN, problems[each.problem], "yes" if each.halts else "no")
                for each in manifest.offences
            ),
        )
    section("Resting on a quarantined contribution:", manifest.affected)
    forks = [f"Step {fork.step!r} has {len(fork.heads)} heads: {', '.join(fork.heads)}." for fork in manifest.forks]
    section("Notes:", forks + manifest.notes)
    section("Not shown:", manifest.not_shown)
    say()
    say(f"manifest_digest: {manifest.manifest_digest}")
    if manifest.attribution_dag_hash:
        say(f"attribution_dag_hash: {manifest.attribution_dag_hash}")
    return 0 if manifest else EXIT_NOT_VERIFIED


@click.command("blame")
@source_argument
@run_option
@click.option("--record", required=True, metavar="NAME", help="A record's name or id.")
@all_option
@json_option
def blame_command(source: Queries, run: str, record: str, everything: bool, as_json: bool) -> None:
    """Who contributed what, upstream of a record, and who wrote each line of an edited or rewritten text."""
    blame = source.blame(record, run=run)
    if as_json:
        print_json(blame.as_json())
        return
    sieve, history = Sieve(everything), blame.history
    rewrites = {each: diff for each, diff in blame.rewrites.items() if diff.lines != []}
    table(
        ("time (UTC)", "name", "run", "agent", "role", "confidence", "identity", "text"),
        (
            (
                *(when(each), each.name, each.run, each.agent or _UNKNOWN),
                each.role + ", rewrite" * (each in rewrites) + ", in quarantine" * each.quarantined,
                *(each.confidence, _WORD_OF[each.assurance], start_of(each)),
            )
            for each in (*sieve(blame.records[:-1]), blame.records[-1])
        ),
    )
    sieve.say_rest()
    if history and len(history.versions) == 1 and history.revisions[0].kind not in ("step", "gap"):
        history = None
    for each, diff in rewrites.items():
        if not (history and each in history.versions):
            _print_heading(diff, "rewrite")
            _print_changes(diff)
    if history:
        _print_history(history)
    section("Not shown:", blame.not_shown)


def _print_heading(diff: Diff, role: str) -> None:
    say()
    against = f", against {diff.against}" if diff.against else ""
    inferred = " (inferred from the text)" if diff.inferred else ""
    role = role if not diff.inferred else "repeated" if diff.lines == [] else "rewrite"
    say(f"{diff.revision}: {role} by {diff.agent or _UNKNOWN}{against}{inferred}")


def _print_changes(diff: Diff) -> None:
    changes = diff.changes or []
    for each in changes[:_CHANGES_LISTED]:
        say(f"  line {each.line}: {shortened(each.old, 50)!r} -> {shortened(each.new, 50)!r}")
    if len(changes) > _CHANGES_LISTED:
        say(f"  and {plural(len(changes) - _CHANGES_LISTED, 'more change')}")


def _print_history(history: StepHistory) -> None:
    revisions = {revision.name: revision for revision in history.revisions}
    last = None
    for diff in history.diffs():
        revision = revisions.get(diff.revision)
        _print_heading(diff, revision.role if revision else "written")
        if revision and revision is not last:
            if "reason" in revision.details:
                quote(revision.details["reason"], "  reason: ")
            for alternative in revision.rejected or ():
                quote(alternative, "  rejected: ")
        for line in ["(no diff: a text is absent, or is bytes)"] if diff.lines is None else diff.lines:
            say(f"  {line}")
        _print_changes(diff)
        last = revision
    if len(history.heads) > 1:
        say()
        say(f"Step {history.name!r} has {len(history.heads)} heads. An edit of all of them would merge them.")
    for head, lines in history.present.items():
        say()
        if lines is None:
            say(f"The present text, {head}, is {'not text' if revisions[head].body == 'present' else 'absent'}.")
            continue
        say(f"Present text, {head}:")
        table(
            ("line", "revision", "agent", ""),
            (
                (number, line.revision + ("" if line.certain else " or earlier"), line.agent, f"| {line.text}")
                for number, line in enumerate(lines, 1)
            ),
        )


@click.command("impact")
@source_argument
@target_options
@all_option
@json_option
def impact_command(source: Queries, document: str | None, everything: bool, as_json: bool, **target: Any) -> None:
    """All that is downstream of a record, an agent or a document's copies, in any run, with the decisions first."""
    impact = source.impact(source=document, **target)
    if as_json:
        print_json(impact.as_json(iter))
        return
    if (named := Document.of(document, target["grep"])) and impact.sources:
        say(f"Copies: {len(impact.sources):,}. They reach {plural(len(impact.runs), 'run')}: {listed(impact.runs)}.")
    elif named:
        say(f"No record that could be read has {named}. A source is matched whole; --grep finds a part of one.")
    say(f"Records downstream: {len(impact.records):,}. Decisions among them: {len(impact.decisions):,}.")
    if impact.records:
        sieve = Sieve(everything)
        table(
            ("time (UTC)", "kind", "run", "name", "agent", "text", ""),
            (
                (
                    *(when(each), each.kind, each.run, each.name, each.agent, start_of(each)),
                    "only through a correction" * (each in impact.corrected),
                )
                for each in sieve(impact.records)
            ),
        )
        sieve.say_rest()
    if target["record"]:
        say_other_copies(impact.sources[0])
    if target["agent"] is not None:
        own = [f"{each.name} (run {each.run})" for each in impact.sources if each.kind == "decision"]
        section("The agent's own decisions:", own)
    section("Not shown:", impact.not_shown)


def say_other_copies(record: Recorded) -> None:
    if facts_of(record.details).get("mapped") == "document":
        say(f"This is one run's copy of a document. For all copies, use --source {record.details.get('source')!r}.")


@click.command("credit")
@source_argument
@run_option
@click.option("--record", metavar="DECISION", help="The decision's name or id. By default, the run's outcome.")
@json_option
def credit_command(source: Queries, run: str, record: str | None, as_json: bool) -> None:
    """Who originated, edited and merely aggregated what a decision rests on."""
    decision = source.outcome(run) if record is None else record
    if decision is None:
        raise InputError(f"run {run!r} has no outcome; name a decision with --record")
    credit = source.credit(decision, run=run)
    if isinstance(decision, RunOutcome):
        credit.warning_of(list(dict.fromkeys([*credit.warnings, *decision.warnings])))
    if as_json:
        print_json(credit.as_json())
        return
    table(
        ("agent", "role", "share", "contributions"),
        (
            (
                each.agent or _UNKNOWN,
                each.role + " (inferred from the text)" * each.inferred,
                None if each.share is None else f"{each.share:.0%}",
                ", ".join(f"{count:,} {role}" for role, count in each.roles.items()),
            )
            for each in credit.agents
        ),
    )
    say()
    for line in click.wrap_text(f"Method: {credit.method}", 100).split("\n"):
        say(line)
    section("Not shown:", credit.not_shown)
