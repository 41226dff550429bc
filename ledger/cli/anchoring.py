"""anchor, witness and monitor."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import click
from msgspec import to_builtins

from ledger.cli.output import EXIT_COULD_NOT_RUN, EXIT_NOT_VERIFIED, json_option, print_json, say
from ledger.cli.sources import ledger_argument, open_ledger
from ledger.errors import LedgerError
from ledger.store.address import local_folder

if TYPE_CHECKING:
    from ledger.engine.anchors.anchor import Anchored


@contextmanager
def _until_stopped() -> Iterator[None]:
    """Ctrl-C, or a service manager's SIGTERM, is the ordinary end of the block."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _print_round(outcome: Anchored | LedgerError, as_json: bool) -> None:
    if isinstance(outcome, LedgerError):
        say(f"Error: {outcome}", error=True)
        if as_json:
            print_json({"complete": False, "error": str(outcome)})
    elif as_json:
        print_json({**to_builtins(outcome), "conflict": outcome.conflict})
    else:
        verdict = "CONFLICT at" if outcome.conflict else "Anchored" if outcome.complete else "NOT fully anchored:"
        say(f"{verdict} {outcome.size:,} records.")
        for answer in outcome.answers:
            say(f"  {answer}")
    sys.stdout.flush()


@click.command("anchor")
@ledger_argument
@click.option("--policy", metavar="FILE", help="A tlog-policy. Each witness that has an address there is asked.")
@click.option("--tsa", multiple=True, metavar="URL", help="An RFC 3161 time-stamp authority. May be repeated.")
@click.option("--time-roots", multiple=True, metavar="FILE", help="Keep only tokens that verify against these roots.")
@click.option("--monitor", multiple=True, metavar="URL", help="A monitor, which gets the new leaves. May be repeated.")
@click.option("--every", metavar="TIME", help="Go on at this interval, such as 30s or 5m, until stopped.")
@click.option("--timeout", default="10s", show_default=True, metavar="TIME", help="How long to wait for an answer.")
@json_option
def anchor_command(address: str, policy: str | None, every: str | None, as_json: bool, **options: Any) -> int:
    """Get the log cosigned by witnesses, stamped with the time, or read by a monitor.

    Exits with 3 if the quorum, an authority or a monitor did not answer. Exits with 1 if one of them has seen another
    or a longer log, or a monitor refuses this one for good.
    """
    ledger = open_ledger(address, signing=False)
    if every is None:
        done = ledger.anchor(policy, **options)
        _print_round(done, as_json)
        return EXIT_NOT_VERIFIED if done.conflict else 0 if done.complete else EXIT_COULD_NOT_RUN
    with _until_stopped():
        report = partial(_print_round, as_json=as_json)
        with ledger.keep_anchored(policy, every=every, report=report, **options) as anchoring:
            anchoring.wait()
        return EXIT_COULD_NOT_RUN  # the thread ended by itself
    return 0


def _server_command(role: str, port: int) -> Callable[[Callable[..., None]], click.Command]:
    """Declare the command that runs a witness or a monitor."""
    about_name, ports = f"A new {role}'s permanent name, such as audit.example.com/{role}.", click.IntRange(0, 65535)
    parameters = [
        click.Argument(["folder"], metavar="FOLDER", callback=_local),
        click.Option(["--key"], multiple=True, required=True, metavar="KEY", help="A log's vkey, or a file of vkeys."),
        click.Option(["--name"], metavar="NAME", help=about_name),
        click.Option(["--host"], default="127.0.0.1", show_default=True, help="The address to listen on."),
        click.Option(["--port"], default=port, show_default=True, type=ports, help="0 takes a free one."),
    ]
    return click.command(role, params=parameters)


def _local(context: click.Context, _: object, folder: str) -> str:
    if not local_folder(folder):
        raise click.UsageError(f"a {context.info_name} keeps its memory in a local folder: give its path")
    return folder


@_server_command("witness", 7380)
@json_option
def witness_command(folder: str, key: tuple[str, ...], name: str | None, host: str, port: int, as_json: bool) -> None:
    """Run a witness, which cosigns a log only if it extends what the witness saw before.

    FOLDER keeps its key and its memory. It writes FOLDER/policy, for `anchor` and `verify`.
    """
    from ledger.server.witness import WitnessServer

    with _until_stopped(), closing(WitnessServer(folder, key, name=name, host=host, port=port)) as server:
        witness, policy = server.witness, server.save_policy()
        if as_json:
            print_json({"url": server.url, "key": str(witness.key), "logs": list(witness.logs), "policy": str(policy)})
        else:
            say(f"Witnessing {', '.join(witness.logs)} at {server.url}")
            say(f"Its key: {witness.key}")
            say(f"A policy that needs this witness is in {policy}")
        sys.stdout.flush()
        server.serve_forever()


@_server_command("monitor", 7381)
@json_option
def monitor_command(folder: str, key: tuple[str, ...], name: str | None, host: str, port: int, as_json: bool) -> None:
    """Run a monitor, which reads a log's leaves and vouches that a proof leaves nothing out.

    FOLDER keeps its key and the leaves. Auditors give FOLDER/monitor.vkey to `verify --monitor`.
    """
    from ledger.server.monitor import MonitorServer

    with _until_stopped(), closing(MonitorServer(folder, key, name=name, host=host, port=port)) as server:
        logs, key_file = list(server.monitor.logs), str(server.monitor.key_file)
        if as_json:
            print_json({"url": server.url, "key": server.key, "logs": logs, "key_file": key_file})
        else:
            say(f"Monitoring {', '.join(logs)} at {server.url}")
            say(f"Its key: {server.key}")
            say(f"Auditors need that key, which is also in {key_file}")
        sys.stdout.flush()
        server.serve_forever()
