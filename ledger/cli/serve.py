"""serve and token."""

import gc
import resource
import signal
import sys
from contextlib import suppress
from typing import Any

import click
import msgspec

from ledger.api.ledger import engine_of
from ledger.cli.output import json_option, print_json, say, table
from ledger.cli.sources import ledger_argument, open_ledger
from ledger.errors import InputError, extra
from ledger.limits import MAX_CONNECTIONS, MAX_REQUEST_BYTES, MAX_REQUESTS, MiB
from ledger.server.service.tokens import Token, id_of, issue_token, list_tokens, revoke_token
from ledger.wire import Grant

_NAMED_BY_ADAPTERS = ("user", "system", "human", "application", "history", None)  # beside the program's agents
_FILE = click.Path(exists=True, dir_okay=False)


@click.command("serve")
@ledger_argument
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65_535), default=8471, show_default=True, help="0 takes a free one.")
@click.option("--tls-cert", type=_FILE, help="Serve HTTPS with this PEM certificate chain.")
@click.option("--tls-key", type=_FILE, help="Its private key, unless that is in the same file.")
@click.option("--allow-plaintext", is_flag=True, help="Serve plain HTTP beyond loopback, as behind a TLS proxy.")
@click.option(
    "--max-request-mib", type=click.IntRange(1), default=MAX_REQUEST_BYTES // MiB, help="Larger requests get 413."
)
@click.option("--max-requests", type=click.IntRange(1), default=MAX_REQUESTS, help="At once; one token gets half.")
@click.option(
    "--settle",
    type=click.FloatRange(0, 600),
    default=0,
    metavar="SECONDS",
    help="Map a trace only when no span of it has come for so long.",
)
@json_option
def serve_command(
    address: str,
    host: str,
    port: int,
    tls_cert: str | None,
    tls_key: str | None,
    allow_plaintext: bool,
    max_request_mib: int,
    max_requests: int,
    settle: float,
    as_json: bool,
) -> None:
    """Serve a ledger over HTTP. Every request but /health needs a token from `ledger token create`."""
    with extra("server"):
        from ledger.importers.traces.intake import intake_of
        from ledger.server.service.app import Service
        from ledger.server.service.listening import Listener
    if tls_key and not tls_cert:
        raise InputError("--tls-key needs --tls-cert")
    _allow_connections()
    ledger = open_ledger(address)
    intake_of(engine_of(ledger)).settle = settle
    service = Service(ledger, max_request_bytes=max_request_mib * MiB, max_requests=max_requests)
    listener = Listener(service, host, port, (tls_cert, tls_key) if tls_cert else None, allow_plaintext=allow_plaintext)
    for stop in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises the signal again, and the ledger is yet to be closed
        signal.signal(stop, lambda *_: listener.stop())
    if as_json:
        print_json({"url": listener.url, "origin": ledger.origin, "key": ledger.verifier_key})
    else:
        say(f"Serving {ledger.origin} at {listener.url}")
    if all(token.revoked for token in list_tokens(ledger)):
        say("No request will be admitted until you make a token with `ledger token create`.", error=True)
    sys.stdout.flush()
    _tune_memory()
    listener.run()


def _allow_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < 2 * MAX_CONNECTIONS:
        with suppress(ValueError):  # the hard limit is lower, and the service keeps fewer connections
            resource.setrlimit(resource.RLIMIT_NOFILE, (2 * MAX_CONNECTIONS, hard))


def _tune_memory() -> None:
    gc.freeze()
    bytes(16 * MiB)  # once glibc has freed such a block, it reuses smaller ones and does not map each request's anew


@click.group("token")
def token_command() -> None:
    """Make, list and revoke the service's tokens."""


@token_command.command("create")
@ledger_argument
@click.option("--agent", multiple=True, metavar="NAME", help="It may write as this agent.")
@click.option("--runs", is_flag=True, help="It may give any run subjects, an outcome, a seal and a continuation.")
@click.option("--import-as", multiple=True, metavar="NAME", help="Its imported records may name this agent.")
@click.option("--import-as-anyone", is_flag=True, help="They may name any agent, as a Collector's traces do.")
@click.option("--unknown", is_flag=True, help="It may record for an unknown contributor.")
@click.option("--adapter", is_flag=True, help="--runs, --unknown, and --import-as for the names that adapters use.")
@click.option("--proofs", is_flag=True, help="It may read leaves, proofs and verdicts, which hold no text.")
@click.option("--bodies", is_flag=True, help="It may read those, and the text of every record.")
@click.option("--label", metavar="TEXT", help="Whom or what it is for.")
@json_option
def create_command(
    address: str,
    agent: tuple[str, ...],
    runs: bool,
    import_as: tuple[str, ...],
    import_as_anyone: bool,
    unknown: bool,
    adapter: bool,
    proofs: bool,
    bodies: bool,
    label: str | None,
    as_json: bool,
) -> None:
    """Make a token and print it, once. With no option it reads only checkpoints and metrics."""
    named = frozenset([*import_as, *([None] if unknown else ()), *(_NAMED_BY_ADAPTERS if adapter else ())])
    grant = Grant(frozenset(agent), named, import_as_anyone, runs or adapter, proofs, bodies)
    token = issue_token(open_ledger(address, signing=False), grant, label)
    if as_json:
        print_json({"token": token, "id": id_of(token), "grant": grant})
    else:
        say(token)
        say(f"Token {id_of(token)} allows: {_in_words(grant)}. It cannot be shown again.", error=True)


@token_command.command("list")
@ledger_argument
@json_option
def list_command(address: str, as_json: bool) -> None:
    """List the tokens by id."""
    tokens = list_tokens(open_ledger(address, readonly=True))
    if as_json:
        print_json({"tokens": [_as_json(token) for token in tokens]})
        return
    rows = [
        (each.id, each.label, each.created.date(), each.revoked and each.revoked.date(), _in_words(each.grant))
        for each in tokens
    ]
    table(("id", "label", "created", "revoked", "allows"), rows)


@token_command.command("revoke")
@ledger_argument
@click.argument("token_id", metavar="ID")
@json_option
def revoke_command(address: str, token_id: str, as_json: bool) -> None:
    """Revoke a token. When this returns, running services refuse it."""
    token = revoke_token(open_ledger(address, signing=False), token_id)
    if as_json:
        print_json(_as_json(token))
    else:
        say(f"Revoked token {token.id}.")


def _as_json(token: Token) -> dict[str, Any]:
    return {field: value for field, value in msgspec.structs.asdict(token).items() if field != "digest"}


def _in_words(grant: Grant) -> str:
    named = ["anyone"] if grant.import_as_anyone else sorted(name or "(unknown)" for name in grant.import_as)
    rights = {
        f"write as {', '.join(sorted(grant.agents))}": grant.agents,
        f"import as {', '.join(named)}": named,
        "manage runs": grant.runs,
        "read proofs": grant.proofs or grant.bodies,
        "read bodies": grant.bodies,
    }
    return "; ".join(right for right, given in rights.items() if given) or "read checkpoints and metrics"
