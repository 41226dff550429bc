"""prov."""

import click
import msgspec

from ledger.cli.destinations import file_option
from ledger.cli.output import json_option, print_json, say, section
from ledger.cli.sources import run_option, source_argument
from ledger.lineage.queries import Queries
from ledger.util.files import write_private


@click.command("prov")
@source_argument
@run_option
@click.option("--withhold", is_flag=True, help="Leave all recorded text out.")
@file_option("-o", "--output", required=True, help="The file to write.")
@json_option
def prov_command(source: Queries, run: str, withhold: bool, output: str, as_json: bool) -> None:
    """Write a run as W3C PROV-JSON, for other provenance tools. The file proves nothing."""
    from ledger.report.prov import to_prov

    document = to_prov(source, run, withhold=withhold)
    write_private(output, msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n")
    entities, agents = len(document["entity"]), len(document.get("agent", ()))
    answer = source.records(run=run)
    if as_json:
        print_json({"file": output, "entities": entities, "agents": agents, **answer.limits_json()})
    else:
        say(f"Wrote {output}. Entities: {entities:,}; agents: {agents:,}.")
        section("Not shown:", answer.not_shown)
