"""backup and move."""

import click

from ledger.api.ledger import Ledger, engine_of
from ledger.cli.output import json_option, print_json, progress_bar, say
from ledger.cli.sources import ledger_argument, open_ledger
from ledger.engine.keys.keyring import keys_place
from ledger.store.address import local_folder, public_name


@click.command("backup")
@ledger_argument
@click.option("-o", "--output", required=True, metavar="OUT", help="A new folder, or a postgresql:// address.")
@json_option
def backup_command(address: str, output: str, as_json: bool) -> None:
    """Make a consistent, audited copy of a ledger while writers go on."""
    ledger = open_ledger(address, signing=False)
    with progress_bar("Checking the copy") as progress:
        copied = ledger.backup(output, progress=progress)
    if as_json:
        return print_json(copied._asdict())
    say(f"Copied {copied.records:,} records to {copied.place}, and verified them there.")
    say(f"The secret is not in the copy. Back up {engine_of(ledger).keys_place} apart from it.")


@click.command("move")
@ledger_argument
@click.argument("to")
@json_option
def move_command(address: str, to: str, as_json: bool) -> None:
    """Move a ledger to a new folder or a postgresql:// address. Its keys and all proofs stay valid."""
    with progress_bar("Checking the copy") as progress:
        copied = Ledger.move(address, to, progress=progress)
    if as_json:
        return print_json(copied._asdict())
    say(f"Moved {copied.records:,} records to {copied.place}, and verified them there.")
    say(f"Its writers need LEDGER_KEYS={keys_place(local_folder(address), None)}")
    say(f"{public_name(address)} takes no more records, but still holds the text: delete it.")
