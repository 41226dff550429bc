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

# The sections of docs/commands.md. The command `x` is `x_command` in the module named here, and the text is its line
# in `ledger --help`, which so loads no module.
_SECTIONS = {
    "Record and read": {
        "demo": ("demo", "Run the whole story on a built-in scenario."),
        "init": ("basics", "Create a ledger and its secret."),
        "import": ("importing", "Record events, chat transcripts or traces."),
        "runs": ("runs", "List runs."),
        "log": ("reading", "List records."),
        "show": ("reading", "Show one record with its body."),
        "serve": ("serve", "Serve a ledger over HTTP."),
        "token": ("serve", "Make, list and revoke the service's tokens."),
    },
    "Prove and verify": {
        "key": ("basics", "Print the log's public key, or an agent's."),
        "checkpoint": ("basics", "Print the latest signed checkpoint."),
        "prove": ("proving", "Write the proof of a run or a record, as one file."),
        "export": ("exporting", "Write the whole log as files for an auditor."),
        "verify": ("proving", "Check a proof, a receipt, an export or a ledger."),
        "match": ("references", "Check a file against its recorded reference."),
        "report": ("report", "Write a report for people, as one HTML file."),
        "view": ("view", "Browse a ledger, an export or a proof on this machine."),
        "prov": ("prov", "Write a run as W3C PROV-JSON."),
        "anchor": ("anchoring", "Have the log cosigned, time-stamped or monitored."),
        "witness": ("anchoring", "Run a witness, which cosigns a log only as it grows."),
        "monitor": ("anchoring", "Run a monitor, which vouches that proofs are complete."),
    },
    "Ask": {
        "dispute": ("reading", "Did this decision rest on this evidence?"),
        "trace": ("trace", "Where did each value in a text come from?"),
        "attribution": ("attribution", "Is every step attributed, and none in quarantine?"),
        "blame": ("attribution", "Who contributed what, upstream of a record?"),
        "impact": ("attribution", "What is downstream of a record, an agent or a document?"),
        "credit": ("attribution", "Who originated, edited or only aggregated?"),
        "argument": ("argument", "Why did the swarm conclude what it did?"),
        "lineage": ("lineage", "Does each disputable decision still have its evidence?"),
    },
    "Maintain": {
        "status": ("operating", "Say how the ledger is doing, and check limits."),
        "seal": ("operating", "Close runs that were left open."),
        "quarantine": ("quarantine", "Mark contributions as faulty, or lift the mark."),
        "exempt": ("quarantine", "Let a chain proceed without full attribution."),
        "compress": ("retention", "Compress bodies; with a summary, prune some too."),
        "attest": ("lineage", "Sign for compressions, as a second party."),
        "erase": ("retention", "Destroy bodies, and log who did so and why."),
        "scrub": ("retention", "Destroy again all that was erased or pruned."),
        "hold": ("retention", "Place, lift or list legal holds."),
        "rotate": ("keys", "Change the log's key, or an agent's."),
        "revoke": ("keys", "Revoke an agent's key."),
        "backup": ("copying", "Make an audited copy while writers go on."),
        "reindex": ("operating", "Rebuild a damaged index from the log."),
        "move": ("copying", "Move a ledger to another folder or database."),
        "recover": ("keys", "Go on from a restored copy."),
    },
}
_HOMES = {name: module for commands in _SECTIONS.values() for name, (module, _) in commands.items()}

_NEEDS_POSIX = "this needs Linux, macOS or another POSIX system; here you can verify and question proofs and exports"


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_HOMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _HOMES:
            return None
        command: click.Command = getattr(import_module(f"ledger.cli.{_HOMES[cmd_name]}"), f"{cmd_name}_command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _HOMES))
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), text) for name, (_, text) in commands.items()])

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
    except ImportError as error:
        if error.name != "fcntl":
            raise
        return _report(StorageError(_NEEDS_POSIX), "--json" in arguments)


def _without_passwords(message: str) -> str:
    """A database's address that was given in the wrong place is quoted like any other argument."""
    return re.sub(r"(postgres[\w+]*:/+[^:/\s]*:)\S*(?=@)|(\b(?:password|pin-value)=)[^&\s]*", r"\1\2***", message)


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
    code = _run_apart(arguments) if verifies_folder and hasattr(os, "fork") else run(arguments)
    try:
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()  # or the exit searches all modules for cycles, a tenth of a short command's time
    sys.exit(code)
