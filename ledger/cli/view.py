"""view."""

import sys
from contextlib import suppress
from functools import partial

import click

from ledger.api.verify_path import is_ledger_address
from ledger.cli.output import json_option, print_json, say
from ledger.cli.sources import open_ledger, trust_options, verified_source
from ledger.lineage.caveats import warnings_json
from ledger.lineage.queries import Queries, source_of
from ledger.report.proofs import proof_from
from ledger.report.serving import Viewed, ViewServer
from ledger.verified.result import Verified
from ledger.verify.trust import Trust


def viewed(src: str, trust: Trust | None) -> Viewed:
    verify = partial(verified_source, src, trust)
    if not is_ledger_address(src):
        return Viewed(verify, None, partial(proof_from, src))
    ledger = open_ledger(src, readonly=True)

    def prove(_: Queries, run: str) -> bytes:
        return bytes(ledger.prove(run=run))

    return Viewed(verify if trust else lambda: ledger, lambda: source_of(ledger).view.size, prove)


@click.command("view")
@click.argument("src")
@trust_options
@click.option("--port", type=click.IntRange(0, 65_535), default=0, help="By default, a free one.")
@json_option
def view_command(src: str, trust: Trust | None, port: int, as_json: bool) -> None:
    """Browse a ledger, an export or a proof. The pages are served to this machine alone, until you press Ctrl-C.

    Without --key or --policy nothing is verified, and each page says so.
    """
    with ViewServer(viewed(src, trust), port) as server, suppress(KeyboardInterrupt):
        verified = server.source if isinstance(server.source, Verified) else None
        if as_json:
            print_json(
                {"url": server.url, "verified": bool(verified), **warnings_json(verified.warnings if verified else [])}
            )
        else:
            say(f"({verified.summary if verified else 'not verified: no key was given'})", error=True)
            say(server.url)
            say("Open that address. Whoever has it can read all texts from this machine. Ctrl-C stops.", error=True)
        sys.stdout.flush()
        server.serve_forever()
