"""import."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice

import click

from ledger.cli.output import json_option, print_json, progress_bar, say
from ledger.cli.sources import ledger_argument, open_ledger
from ledger.errors import InputError
from ledger.importers.files import import_file
from ledger.importers.summary import Imported, sum_of
from ledger.lineage.phrases import plural

_MOST_LISTED = 5
_MOST_LINES = 10


def _advance(bar: Callable[[int, int], None], before: int, total: int, done: int, _: int) -> None:
    bar(before + done, total)


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more


def _understood(result: Imported) -> str:
    agents = plural(len(result.agents), "agent") + (f" ({_listed(result.agents)})" if result.agents else "")
    calls = [] if result.format == "events" else [plural(result.model_calls, "model call")]
    decisions, gaps = plural(result.decisions, "decision"), plural(result.gaps, "gap")
    return ", ".join([plural(len(result.runs), "run"), agents, *calls, decisions, gaps])


def _tell(path: str, result: Imported) -> None:
    added = f"{plural(result.records, 'record')} added to"
    if not result.records:  # a note may say that something was left out
        added = "nothing added to" if result.notes else "already in"
    say(f"{path} ({result.format}): {added} {'run' if len(result.runs) == 1 else 'runs'} {_listed(result.runs)}")
    if result.agents or result.records:
        say(f"  Understood: {_understood(result)}.")
    for heading, counts in (("Guessed", result.guesses), ("Kept unread", result.unread)):
        for what, count in islice(counts.items(), _MOST_LINES):
            say(f"  {heading}: {what} ({count:,}).")
        if len(counts) > _MOST_LINES:
            say(f"  {heading}: {len(counts) - _MOST_LINES:,} more, which --json lists.")
    for note in result.notes:
        say(f"  {note}")
    for warning in result.warnings:
        say(f"  Warning: {warning}")


@click.command("import")
@ledger_argument
@click.argument(
    "files", metavar="FILE...", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, allow_dash=True)
)
@click.option("--name", metavar="RUN", help="The permanent name for the run of a transcript or a trace.")
@click.option("--person", "people", multiple=True, metavar="NAME", help="A transcript's speaker who is no agent.")
@click.option("--skip-erased", is_flag=True, help="Leave out conversations that may be ones whose text was erased.")
@click.option("--differs-from", multiple=True, metavar="RUN", help="An erased run that held another conversation.")
@json_option
def import_command(
    address: str,
    files: tuple[str, ...],
    name: str | None,
    people: tuple[str, ...],
    skip_erased: bool,
    differs_from: tuple[str, ...],
    as_json: bool,
) -> None:
    """Record events, chat transcripts or traces.

    Each file is known by its shape, and goes in whole or not at all. Importing it again adds nothing. The file - is
    standard input. The import ends by saying what it understood, what it guessed and what it kept unread.
    """
    ledger = open_ledger(address)
    paths = ["/dev/stdin" if file == "-" else file for file in files]
    sizes = [os.path.getsize(path) for path in paths]
    before, size_of_all = 0, sum(sizes)
    results: list[Imported] = []
    try:
        with progress_bar("Importing") as bar:
            for path, size in zip(paths, sizes, strict=True):
                progress = bar and partial(_advance, bar, before, size_of_all)
                results.append(
                    import_file(
                        ledger,
                        path,
                        name=name,
                        people=people,
                        skip_erased=skip_erased,
                        differs_from=differs_from,
                        progress=progress,
                    )
                )
                before += size
    except InputError as error:
        earlier = f" The {plural(len(results), 'file')} before it went in, and none after it." if results else ""
        raise type(error)(
            f"{error}{'' if str(error).endswith('?') else '.'} Nothing of this file was added.{earlier}"
        ) from None
    finally:
        if not as_json:
            for file, result in zip(files, results, strict=False):
                _tell(file, result)
    total = sum_of(results)
    warnings = [f"{file}: {each}" for file, result in zip(files, results, strict=True) for each in result.warnings]
    if as_json:
        each = [{"file": file, **result._asdict()} for file, result in zip(files, results, strict=True)]
        fields = {field: value for field, value in total._asdict().items() if field != "format"}
        print_json({**fields, "warnings": warnings, "files": each})
    elif len(files) > 1:
        say(f"{plural(total.records, 'record')} added; the {len(files):,} files hold {_understood(total)}.")
        if warnings:
            say(f"See {plural(len(warnings), 'warning')} above.")
