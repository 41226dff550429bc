"""report, and the page that `verify --report` writes."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from ledger.cli.destinations import file_option
from ledger.cli.output import json_option, print_json, say
from ledger.cli.sources import Command, period_options, source_argument, verified_source
from ledger.errors import InputError, VerificationError
from ledger.lineage.caveats import warnings_json
from ledger.lineage.queries import Queries
from ledger.report.document import START, refusal
from ledger.report.page import make_report, names_csv
from ledger.util.files import write_private
from ledger.verified.result import Verified
from ledger.verify.trust import Trust


def _check_output(output: str) -> None:
    """A slip of the hand must not write over the evidence, the key or the state file."""
    if not os.path.isdir(os.path.dirname(output) or "."):
        raise InputError(f"the folder for the report {output} does not exist")
    if not output.lower().endswith((".html", ".htm", ".csv")) and os.path.isfile(output):
        with open(output, "rb") as file:
            if file.read(len(START)) not in (b"", START):
                raise InputError(f"{output} exists and is no report; choose a name that ends in .html")


def _without_password(path: str) -> str:
    return "a ledger in a database" if "://" in path else os.path.abspath(path)


@contextmanager
def reporting_to(page: str, table: str | None = None) -> Iterator[None]:
    """A failed verification gets a page too, or an earlier one that says "verified" would stay in its place."""
    outputs = [page] if table is None else [page, table]
    for output in outputs:
        _check_output(output)
    try:
        yield
    except VerificationError as error:
        given = click.get_current_context().params
        keys = Trust(given["key"], policy=given["policy"]).keys if given["key"] or given["policy"] else []
        refused = refusal(error, _without_password(given.get("src") or given["path"]), keys)
        for output in outputs:
            write_private(output, b"" if output is table or names_csv(output) else refused)
        raise


def verify_and_report(path: str, trust: Trust | None, output: str) -> Verified:
    with reporting_to(output):
        verified = verified_source(path, trust)
        make_report(verified).save(output)
    return verified


def _reporting(command: Command) -> Command:
    """Goes outside `source_argument`, which is where verification fails."""

    @functools.wraps(command)
    def with_outputs(**arguments: Any) -> Any:
        with reporting_to(arguments["output"], arguments["table"]):
            return command(**arguments)

    return with_outputs


@click.command("report")
@_reporting
@source_argument
@click.option("--run", multiple=True, metavar="RUN", help="Only this run. May be repeated.")
@click.option("--subject", metavar="PERSON", help="Only runs that concern this person.")
@period_options("runs with a record")
@file_option("-o", "--output", required=True, help="The page; or, if it ends in .csv, the table.")
@file_option("--csv", "table", help="Also write the table of outcomes here.")
@json_option
def report_command(
    source: Queries, run: tuple[str, ...], output: str, table: str | None, as_json: bool, **criteria: str | None
) -> None:
    """Write a report for people, as one HTML file.

    Without --key or --policy nothing is verified, and the report says that it proves nothing.
    """
    report = make_report(source, run or None, **criteria)
    report.save(output)
    if table:
        write_private(table, report.csv)
    if as_json:
        limits = warnings_json(report.warnings)
        counts = {"runs": report.runs, "drawn": report.drawn, "shortened": report.shortened}
        print_json({"file": output, "csv": table, "verified": report.verified, **counts, **limits})
        return
    say(f"Wrote {output}{f' and {table}' if table else ''}. Runs: {report.runs:,}; shown in full: {report.drawn:,}.")
    if not report.verified:
        say("Nothing was verified, so it proves nothing. An auditor makes one with `ledger verify --report`.")
