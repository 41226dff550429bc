"""The `ledger` command. Each command's module is loaded only when it runs."""

import gc
import io
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import click

from ledger.cli.output import (
    EXIT_BAD_INPUT,
    EXIT_COULD_NOT_RUN,
    EXIT_INTERRUPTED,
    EXIT_NOT_VERIFIED,
    EXIT_OUTPUT_CLOSED,
    print_json,
    say,
)
from ledger.errors import InputError, LedgerError, StorageError, VerificationError

# Each module's commands, in the order of the help text. The command `x` is the function `x_command`.
_MODULES = {
    "demo": ["demo"],
    "basics": ["init", "key", "checkpoint"],
    "importing": ["import"],
    "reading": ["log", "show", "dispute"],
    "argument": ["argument"],
    "proving": ["prove", "verify"],
    "attribution": ["attribution", "blame", "impact", "credit", "quarantine", "exempt"],
    "retention": ["compress", "erase", "scrub", "hold"],
    "lineage": ["lineage", "attest"],
    "exporting": ["export"],
    "prov": ["prov"],
    "report": ["report"],
    "anchoring": ["anchor", "witness"],
    "keys": ["rotate", "revoke", "recover"],
    "serve": ["serve", "token"],
    "copying": ["backup", "move"],
}
_HOMES = {command: module for module, commands in _MODULES.items() for command in commands}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_HOMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _HOMES:
            return None
        command: click.Command = getattr(import_module(f"ledger.cli.{_HOMES[cmd_name]}"), f"{cmd_name}_command")
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click would exit with 1, which here means "not verified"
            return EXIT_OUTPUT_CLOSED


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="lineage-ledger")
def cli() -> None:
    """Record what agents decided and on what evidence, prove it, and verify it offline.

    Exit codes: 0 done, verified or PROCEED; 1 not verified, HALT or WAIT; 2 bad usage or input; 3 could not run.
    """


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit code."""
    try:
        return cli.main(list(arguments), "ledger", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show(shown := io.StringIO())
        sys.stderr.write(_without_passwords(shown.getvalue()))
        if "--json" in arguments:
            print_json({"error": _without_passwords(error.format_message())})
        return EXIT_BAD_INPUT
    except click.Abort:
        say("Interrupted.", error=True)
        return EXIT_INTERRUPTED
    except MemoryError:
        return _report(StorageError("there is not enough memory"), "--json" in arguments)
    except (LedgerError, OSError) as error:
        return _report(error, "--json" in arguments)


def _without_passwords(message: str) -> str:
    """A database's address that was given in the wrong place is quoted like any other argument."""
    return re.sub(r"(postgres[\w+]*:/+[^:/\s]*:)\S*(?=@)|(\bpassword=)[^&\s]*", r"\1\2***", message)


def _report(error: Exception, as_json: bool) -> int:
    unverified, cause = isinstance(error, VerificationError), _without_passwords(str(error))
    say(f"{'NOT VERIFIED' if unverified else 'Error'}: {cause}", error=True)
    if as_json:
        verdict = {"verified": False, "shown": [], "not_shown": [f"Anything: {cause}"]} if unverified else {}
        print_json({**verdict, "error": cause})
    if isinstance(error, InputError | FileNotFoundError | IsADirectoryError | NotADirectoryError):
        return EXIT_BAD_INPUT
    return EXIT_NOT_VERIFIED if unverified else EXIT_COULD_NOT_RUN


def _run_apart(arguments: Sequence[str]) -> int:
    """Run the command in a child, which a damaged LMDB file can kill. Both processes return, each with its code."""
    import signal

    if not (child := os.fork()):
        return run(arguments)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the child gets it too, and answers
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code >= 0:
        return code
    cause = signal.Signals(-code).name
    if cause in ("SIGBUS", "SIGSEGV", "SIGABRT", "SIGFPE"):
        error: LedgerError = VerificationError(f"the ledger's database is damaged: reading it ended in {cause}")
    else:
        error = StorageError(f"the verification was stopped by {cause}")
    return _report(error, "--json" in arguments)


def main() -> NoReturn:
    gc.set_threshold(50_000)  # at the default, the records of one batch are walked many times over
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    arguments = sys.argv[1:]
    verifies_folder = arguments[:1] == ["verify"] and any(map(os.path.isdir, arguments))
    code = _run_apart(arguments) if verifies_folder else run(arguments)
    try:
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()  # or the exit searches all modules for cycles, a tenth of a short command's time
    sys.exit(code)
