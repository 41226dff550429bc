"""Everything that commands print goes through here, so that recorded text cannot control the terminal."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

import click
import msgspec

EXIT_NOT_VERIFIED = 1  # also HALT and WAIT
EXIT_BAD_INPUT = 2
EXIT_COULD_NOT_RUN = 3
EXIT_INTERRUPTED = 130  # these two are what a shell reports for SIGINT and SIGPIPE
EXIT_OUTPUT_CLOSED = 141

_ROWS_HELD = 5_000

json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON.")

# Control codes, line and paragraph separators, and the marks that reorder text.
_UNSAFE = "\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069"
_UNSAFE_IN_LINE = re.compile(f"[\x00-\x08\x0a-\x1f{_UNSAFE}]")
_UNSAFE_IN_JSON = re.compile(f"[{_UNSAFE}]")


def _escape(match: re.Match[str]) -> str:
    return "\\n" if match[0] == "\n" else f"\\u{ord(match[0]):04x}"


def say(line: object = "", *, error: bool = False) -> None:
    """Print one line. A newline inside it is shown escaped, so that recorded text cannot pose as our output."""
    (sys.stderr if error else sys.stdout).write(_UNSAFE_IN_LINE.sub(_escape, str(line)) + "\n")


def quote(content: Any, indent: str = "  | ") -> None:
    """Print recorded content of any number of lines, each behind `indent`."""
    if isinstance(content, bytes):
        content = f"({len(content):,} bytes; --json gives them in base64)"
    elif not isinstance(content, str):
        content = msgspec.json.format(msgspec.json.encode(content)).decode()
    for line in content.split("\n"):
        say(indent + line)


def section(title: str, lines: Sequence[str]) -> None:
    if lines:
        say()
        say(title)
        for line in lines:
            say(f"  - {line}")


def add_to_json(keys: dict[str, Any]) -> None:
    """Give these keys to every object that the command prints, unless it has its own of that name."""
    click.get_current_context().meta[__name__] = keys


def print_json(value: Any) -> None:
    """Print one line of JSON. Iterators among the values of an outermost object become lists, piece by piece."""
    context = click.get_current_context(silent=True)
    if context and isinstance(value, dict) and (keys := context.meta.get(__name__)):
        value = {**keys, **value}
    sys.stdout.flush()
    for piece in _json_pieces(value):
        sys.stdout.buffer.write(_UNSAFE_IN_JSON.sub(_escape, piece).encode())
    sys.stdout.buffer.write(b"\n")


def _json_pieces(value: Any) -> Iterator[str]:
    if isinstance(value, Iterator):
        yield "["
        for number, items in enumerate(iter(lambda: list(islice(value, _ROWS_HELD)), [])):
            yield "," * bool(number) + _json_text(items)[1:-1]
        yield "]"
    elif isinstance(value, dict) and any(isinstance(each, Iterator) for each in value.values()):
        for number, (key, each) in enumerate(value.items()):
            yield f"{',' if number else '{'}{_json_text(key)}:"
            yield from _json_pieces(each)
        yield "}"
    else:
        yield _json_text(value)


def _json_text(value: Any) -> str:
    try:
        return msgspec.json.encode(value).decode()
    except UnicodeEncodeError:  # a file name that is not UTF-8
        import json

        return json.dumps(value)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], widths: Sequence[int] | None = None) -> None:
    """Print aligned columns. Without `widths`, the first rows are measured for them."""
    cells = (["-" if cell is None else str(cell) for cell in row] for row in rows)
    first: list[Sequence[str]] = [header]
    if widths is None:
        from rich.cells import cell_len

        first += islice(cells, _ROWS_HELD)
        widths = [max(map(cell_len, column)) for column in zip(*first, strict=True)]
    else:
        cell_len = len  # type: ignore[assignment]
    for row in chain(first, cells):
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        say("  ".join(padded).rstrip())


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """Yield a function of (done, total) that draws a bar, or None if there is no terminal to draw on."""
    if not sys.stderr.isatty():
        yield None
        return
    bar = None

    def advance(done: int, total: int) -> None:
        nonlocal bar
        if bar is None and done < total:  # work that ends in one step does not pay for loading rich
            from rich.console import Console
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            bar.add_task(label)
            bar.start()
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done, total=total)

    try:
        yield advance
    finally:
        if bar is not None:
            bar.stop()
