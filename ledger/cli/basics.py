"""init, key and checkpoint."""

import click

from ledger.api.ledger import Ledger, engine_of
from ledger.cli.output import json_option, print_json, say
from ledger.cli.sources import ledger_argument, open_ledger
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.keys import VerifierKey


@click.command("init")
@ledger_argument
@click.option("--origin", metavar="NAME", help="The log's permanent, public name, such as example.com/loans.")
@json_option
def init_command(address: str, origin: str | None, as_json: bool) -> None:
    """Create a ledger and its secret.

    The secret goes to the folder in LEDGER_KEYS, or else to DIR.keys. If LEDGER_SIGNER is set, the signer that it
    names holds the log's key.
    """
    with Ledger.create(address, origin=origin) as ledger:
        key = ledger.verifier_key
    fingerprint, place = VerifierKey.parse(key).fingerprint, str(engine_of(ledger).keys_place)
    if as_json:
        return print_json({"origin": ledger.origin, "key": key, "key_fingerprint": fingerprint, "keys": place})
    say(f"Created the ledger {ledger.origin}.")
    say(f"Its secret is in {place}. Back that up, and keep it apart from the ledger.")
    say(f"Auditors need its public key: {key}")
    say(f"Key fingerprint: {fingerprint}")


@click.command("key")
@ledger_argument
@click.option("--all", "with_retired", is_flag=True, help="Print its retired keys too, for proofs made under them.")
@click.option("--agent", metavar="AGENT", help="Print the key that the log has for this agent.")
@json_option
def key_command(address: str, with_retired: bool, agent: str | None, as_json: bool) -> None:
    """Print the log's public key, as a vkey."""
    if with_retired and agent is not None:
        raise click.UsageError("--all lists the log's keys, and does not go with --agent")
    ledger = open_ledger(address, readonly=True)
    keys = ledger.verifier_keys if agent is None else [ledger.agent_key(agent)]
    if as_json:
        retired = {"retired": keys[:-1]} if with_retired else {}
        print_json({"key": keys[-1], "key_fingerprint": VerifierKey.parse(keys[-1]).fingerprint, **retired})
    else:
        for key in keys if with_retired else keys[-1:]:
            say(key)


@click.command("checkpoint")
@ledger_argument
@json_option
def checkpoint_command(address: str, as_json: bool) -> None:
    """Print the latest signed checkpoint."""
    signed = open_ledger(address, readonly=True).checkpoint
    if as_json:
        checkpoint = Checkpoint.unverified(signed.encode())
        print_json(
            {"checkpoint": signed, "origin": checkpoint.origin, "size": checkpoint.size, "root": checkpoint.root.hex()}
        )
    else:
        click.echo(signed.encode(), nl=False)  # as bytes, since the signature covers them
