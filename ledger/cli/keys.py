"""rotate, revoke and recover."""

import click

from ledger.api.ledger import Ledger
from ledger.cli.output import EXIT_NOT_VERIFIED, json_option, print_json, say
from ledger.cli.sources import ledger_argument, open_ledger
from ledger.engine.keys.rotation import Rotated
from ledger.engine.keys.signers import load_signer
from ledger.errors import InputError
from ledger.records.kinds.signing import AgentKey
from ledger.tlog.keys import Signer
from ledger.verify.trust import load_keys

_secret_option = click.option(
    "--secret",
    metavar="FILE",
    help="The log's new secret, which you have put beside the first. By default one is made.",
)
_signer_option = click.option(
    "--signer", metavar="SIGNER", help="What holds the log's new key: module:factory, or a pkcs11: URI."
)


def _new_signer(name: str | None) -> Signer | None:
    if name is not None and "pin-value" in name:
        raise InputError("other users can see a command's arguments: put the PIN in a file, and give it as pin-source")
    return None if name is None else load_signer(name, "--signer")


def _print_rotated(rotated: Rotated) -> None:
    say(f"From record {rotated.index} on, the log's key is {rotated.key}")
    if rotated.secret is None:
        say("Set LEDGER_SIGNER to the new signer for every writer, and keep the first secret.")
    else:
        say(f"Its secret is {rotated.secret}. Back that up now, copy it to every host that writes, and keep the first.")
    say("Give the new key to the witnesses, which refuse the log until they have it, and to the auditors.")


@click.command("rotate")
@ledger_argument
@click.option("--agent", metavar="AGENT", help="Change this agent's key, not the log's.")
@click.option("--to", metavar="KEY", help="The agent's own new vkey, or its file. By default the ledger derives one.")
@_secret_option
@_signer_option
@json_option
def rotate_command(
    address: str, agent: str | None, to: str | None, secret: str | None, signer: str | None, as_json: bool
) -> None:
    """Change the log's key, or an agent's. Earlier proofs stay valid."""
    if (to if agent is None else secret or signer) is not None:
        raise click.UsageError("--to goes with --agent, and --secret and --signer without")
    ledger = open_ledger(address)
    if agent is None:
        rotated = ledger.rotate_key(_new_signer(signer), secret=secret)
        return print_json(rotated) if as_json else _print_rotated(rotated)
    keys = load_keys(to)
    if to is not None and len(keys) != 1:
        raise InputError(f"--to takes one key, and {to} holds {len(keys)}")
    notice = ledger.rotate_agent_key(agent, keys[0] if keys else None)
    key, endorsed = ledger.agent_key(agent), isinstance(notice.draft, AgentKey) and bool(notice.draft.endorsement)
    if as_json:
        return print_json({"agent": agent, "key": key, "index": notice.index, "endorsed": endorsed})
    say(f"From record {notice.index} on, the key of agent {agent!r} is {key}")
    if not endorsed:
        say("No earlier key signed this change, so an auditor who pins the agent needs the new key from the agent.")


@click.command("revoke")
@ledger_argument
@click.option("--agent", required=True, metavar="AGENT", help="The agent whose key ends.")
@json_option
def revoke_command(address: str, agent: str, as_json: bool) -> None:
    """Revoke an agent's key. The agent can record nothing until `rotate --agent` gives it another."""
    notice = open_ledger(address).revoke_agent_key(agent)
    if as_json:
        print_json({"agent": agent, "index": notice.index})
    else:
        say(f"Record {notice.index} revokes the key of agent {agent!r}. What it signed before stays in the log.")


@click.command("recover")
@ledger_argument
@click.option("--lost", metavar="CHECKPOINT", help="A checkpoint from the lost part: a witness's, or an export's.")
@_secret_option
@_signer_option
@click.option("--yes", is_flag=True, help="Give the lost records up. Without it, nothing is changed.")
@json_option
def recover_command(
    address: str, lost: str | None, secret: str | None, signer: str | None, yes: bool, as_json: bool
) -> int:
    """Go on from a restored copy, after the rollback guard has tripped.

    The loss is logged for auditors to see, and the log gets a new key. Without --yes, exits with 1 if there is a loss.
    """
    found = Ledger.recover(address, lost=lost, dry_run=not yes, new_signer=_new_signer(signer), secret=secret)
    if as_json:
        print_json(found)
    elif not found.lost_size:
        say(f"Nothing to recover: the ledger's {found.size:,} records include all that this host has seen.")
    else:
        say(f"This copy of {found.size:,} records lacks some of the {found.lost_size:,} that the log had signed.")
        if not yes:
            say("If a newer copy exists, put that back. If not, run this again with --yes: it cannot be undone.")
        elif found.rotated is None:
            say("The log already declares this loss. The ledger can be written again.")
        else:
            _print_rotated(found.rotated)
            say("A witness or auditor who saw the lost records will refuse this log until they accept the loss.")
            say("Repeat every erasure, hold, quarantine and revocation made since the copy: they are lost too.")
            say("Of the exports and backups made since, erasure receipts name only those that this host made.")
    return EXIT_NOT_VERIFIED if found.lost_size and not yes else 0
