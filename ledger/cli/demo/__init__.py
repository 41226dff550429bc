"""demo: the whole story on a built-in scenario, a chapter in each module."""

import contextlib
import io
import os
import tempfile
from pathlib import Path

import click

from ledger.api.ledger import Ledger
from ledger.cli.demo import anchors, attribution, claims, debate, decision, monitor, report, retention
from ledger.cli.output import json_option, print_json, say

_CHAPTERS = [claims, decision, attribution, debate, retention, anchors, monitor, report]


def _tell(folder: Path) -> None:
    place = folder / "ledger"
    # The demo's keys stay with it, whatever LEDGER_KEYS and LEDGER_STATE say about a real ledger's.
    keys = folder / "ledger.keys"
    with Ledger.create(place, origin="example.com/loans", keys=keys, state=keys) as ledger:
        for number, chapter in enumerate(_CHAPTERS, 1):
            say(f"{number}. {chapter.TITLE}")
            chapter.tell(ledger, folder)
            say()


@click.command("demo")
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(file_okay=False, path_type=Path))
@json_option
def demo_command(folder: Path | None, as_json: bool) -> None:
    """Run the whole story on a built-in scenario. With DIR, keep the ledger, proofs and report there."""
    with contextlib.ExitStack() as stack:
        if signer := os.environ.pop("LEDGER_SIGNER", None):  # a real log's key must sign no other log
            stack.callback(os.environ.__setitem__, "LEDGER_SIGNER", signer)
        story = stack.enter_context(contextlib.redirect_stdout(io.StringIO())) if as_json else None
        _tell(folder or Path(stack.enter_context(tempfile.TemporaryDirectory())))
        say(
            f"All of it is in {folder}. Try: ledger log {folder / 'ledger'}"
            if folder
            else "To keep the files: ledger demo DIR"
        )
    if story is not None:
        print_json({"folder": folder and str(folder), "story": story.getvalue().splitlines()})
