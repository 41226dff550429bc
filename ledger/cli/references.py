"""match."""

import click

from ledger.api.file_references import check_file
from ledger.cli.output import EXIT_NOT_VERIFIED, json_option, print_json, say, section
from ledger.cli.sources import source_argument
from ledger.lineage.queries import Queries

_ANSWERS = {
    True: "Yes: this file is the one that was recorded.",
    False: "No: this file is not what was recorded.",
    None: "Not known: nothing here refers to this file, but texts or records are absent. "
    "To compare it with one reference, give --run and --record.",
}


@click.command("match")
@source_argument
@click.argument("file")
@click.option("--run", metavar="RUN", help="The record's run, or the only run to look in.")
@click.option("--record", metavar="NAME", help="The record that should refer to it. By default, any.")
@json_option
def match_command(source: Queries, file: str, run: str | None, record: str | None, as_json: bool) -> int:
    """Is FILE, byte for byte, one that was recorded by reference? Exits with 1 unless it is."""
    check = check_file(source, file, record=record, run=run)
    if as_json:
        print_json(check.as_json())
    else:
        say(_ANSWERS[check.matches])
        say(f"It has {check.size:,} bytes and the SHA-256 {check.sha256}.")
        references = [(each.entry, each.content) for each in check.records if each.content]
        line = "{}: {address}, {size} bytes, SHA-256 {sha256}"
        section("Recorded:", [line.format(entry, **content) for entry, content in references])
        section("Not shown:", check.not_shown)
    return 0 if check else EXIT_NOT_VERIFIED
