"""The arguments that name a ledger or a proof, and what the auditor trusts."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from ledger.cli.output import add_to_json, progress_bar, say
from ledger.errors import InputError, NotFoundError

if TYPE_CHECKING:
    from ledger.api.ledger import Ledger
    from ledger.lineage.queries import Queries
    from ledger.verified.result import Verified
    from ledger.verify.trust import Trust

Command = Callable[..., Any]

ledger_argument = click.argument("address", metavar="DIR")
run_option = click.option("--run", required=True, metavar="RUN", help="The run's name.")


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Return one decorator that declares all of these options, in this order."""
    return lambda command: functools.reduce(lambda wrapped, option: option(wrapped), reversed(options), command)


def period_options(what: str) -> Callable[[Command], Command]:
    return together(
        click.option("--after", metavar="DATE", help=f"Only {what} from this date or time on (ISO 8601, UTC)."),
        click.option("--before", metavar="DATE", help=f"Only {what} before this date or time."),
    )


_TRUST_OPTIONS = together(
    click.option("--key", multiple=True, metavar="KEY", help="The log's vkey, or a file of vkeys."),
    click.option("--policy", metavar="FILE", help="A tlog-policy: the log's key, and the witnesses that must agree."),
    click.option("--monitor", multiple=True, metavar="KEY", help="A monitor's vkey: nothing may be left out."),
    click.option("--statements-in", multiple=True, metavar="PROOF", help="Audit the monitor's word in this proof too."),
    click.option("--cache", metavar="DIR", help="Keep the audit in this folder, and go on from it next time."),
    click.option("--max-age", metavar="TIME", help="Refuse cosignatures and statements older than this, as 15m or 7d."),
    click.option("--allow-unwitnessed", is_flag=True, help="Accept records that your quorum or monitor has not seen."),
    click.option("--time-roots", multiple=True, metavar="FILE", help="Root certificates of time-stamp authorities."),
    click.option("--since", metavar="CHECKPOINT", help="An earlier checkpoint or receipt, which the log must extend."),
    click.option("--state", metavar="FILE", help="Remember the checkpoint here, and refuse a shorter or forked log."),
    click.option("--pin", multiple=True, metavar="AGENT=KEY", help="An agent's vkey, which you got from the agent."),
    click.option("--allow-unpinned", is_flag=True, help="Accept a pinned agent's imported or older records."),
)
_TRUST_ARGUMENTS = (
    *("key", "policy", "max_age", "allow_unwitnessed", "allow_unpinned", "time_roots", "since", "state"),
    *("monitor", "statements_in", "cache"),
)


def open_ledger(address: str, *, readonly: bool = False, signing: bool = True) -> Ledger:
    """Open a ledger until the command ends."""
    from ledger.api.ledger import Ledger

    return click.get_current_context().with_resource(Ledger.open(address, readonly=readonly, signing=signing))


def _pins(given: tuple[str, ...]) -> dict[str, list[str]]:
    pins: dict[str, list[str]] = {}
    for pin in given:
        agent, equals, key = pin.partition("=")
        if not equals:
            raise InputError(f"--pin takes AGENT=KEY, not {pin!r}")
        pins.setdefault(agent, []).append(key)
    return pins


def trust_options(command: Command) -> Command:
    """Give a command the options for what the auditor brings, as one argument `trust`, which is None without any."""

    @functools.wraps(command)
    def with_trust(pin: tuple[str, ...], **others: Any) -> Any:
        from ledger.verify.trust import Trust

        options = {name: others.pop(name) for name in _TRUST_ARGUMENTS}
        options["monitor"] = options["monitor"] or None
        given = pin or any(value not in (None, False, ()) for value in options.values())
        return command(trust=Trust(**options, pins=_pins(pin)) if given else None, **others)

    return _TRUST_OPTIONS(with_trust)


def verified_source(path: str, trust: Trust | None) -> Verified:
    from ledger.api.verify_path import verify_path

    with progress_bar("Verifying") as progress:
        return verify_path(path, trust, progress=progress)


def source_argument(command: Command) -> Command:
    """Give a command `SRC` as `source`: a ledger as it is, or anything that has been verified."""

    @functools.wraps(command)
    def with_source(src: str, trust: Trust | None, **others: Any) -> Any:
        from ledger.api.verify_path import is_ledger_address

        source: Queries
        if trust is None and is_ledger_address(src):
            source = open_ledger(src, readonly=True)
        else:
            if trust is None and not os.path.exists(src):
                raise NotFoundError(f"{src} is not a ledger, a proof or an export: it does not exist")
            source = verified = verified_source(src, trust)
            if trust and (trust.monitors or trust.cache):
                from ledger.verified.result import extent_json

                add_to_json(extent_json(verified))
            if not others.get("as_json"):
                say(f"({verified.summary})", error=True)
        return command(source=source, **others)

    with_source.__doc__ = f"{inspect.getdoc(command)}\n\nSRC is a ledger or, with --key, also an export or a proof."
    return click.argument("src")(trust_options(with_source))
