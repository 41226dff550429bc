"""Imports a file, which is known by the shape of its first value."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, TYPE_CHECKING

from ledger.errors import InputError
from ledger.importers.documents import Placed, read_values, spread
from ledger.importers.events import is_event, placed_drafts
from ledger.importers.stream import Imported, commit_drafts
from ledger.importers.transcripts.read import TranscriptDrafts, is_transcript
from ledger.limits import MAX_NAME_BYTES

if TYPE_CHECKING:
    from ledger.engine.engine import Core

Progress = Callable[[int, int], None]  # bytes read, and the file's size

FORMATS = (
    "events (objects with 'kind' and 'run'), chat transcripts (a list of messages with 'role', bare or under "
    "'messages' or 'history') and traces (OTLP JSON, downloads from Tempo and Jaeger, the Python SDK's JSON)"
)
_SUFFIXES = re.compile(r"(?<=.)(\.(jsonl?|ndjson|txt|gz))+$", re.IGNORECASE)
_ROOM_FOR_NUMBERS = 24  # bytes of a run's name


def import_file(
    ledger: Core,
    path: str | os.PathLike[str],
    *,
    name: str | None = None,
    people: Collection[str] = (),
    redact: Callable[[str], str] | None = None,
    progress: Progress | None = None,
) -> Imported:
    """Record a file of events, transcripts or spans, whole or not at all. What is already there is not added again.

    A transcript's run takes `name`, by default the file's, and a trace's by default the trace id. `people` are those of
    a transcript's named speakers who are persons. `redact` rewrites each text of a trace.
    """
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(open(path, "rb", buffering=1 << 16))
        if not file.seekable():  # a commit may start over, and must not wait for a pipe while it holds the lock
            import shutil
            import tempfile

            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
        try:
            return _import(ledger, lambda: _values(file, progress), path, name, people, redact)
        except InputError as error:
            raise type(error)(f"{os.fspath(path)}: {error}") from None


def _run_name(path: str | os.PathLike[str]) -> str:
    """The file's own name: its folders differ from machine to machine, and a name is permanent."""
    stem = "".join(letter if letter.isprintable() else "_" for letter in _SUFFIXES.sub("", Path(path).name))
    return stem.encode()[: MAX_NAME_BYTES - _ROOM_FOR_NUMBERS].decode(errors="ignore")


def _values(file: IO[bytes], progress: Progress | None) -> Iterator[Placed]:
    return read_values(file) if progress is None else _reporting(file, progress)


def _reporting(file: IO[bytes], progress: Progress) -> Iterator[Placed]:
    size, reported = file.seek(0, os.SEEK_END), 0
    for value in read_values(file):
        yield value
        if (done := file.tell()) != reported:
            progress(reported := done, size)


def _import(
    ledger: Core,
    read: Callable[[], Iterator[Placed]],
    path: str | os.PathLike[str],
    name: str | None,
    people: Collection[str],
    redact: Callable[[str], str] | None,
) -> Imported:
    begun = read()
    head = next((placed for placed in begun if placed[1] != []), None)
    if head is None:
        raise InputError("it is empty")
    first = next(spread([head]))[1]
    unread = [begun]

    def values() -> Iterator[Placed]:
        """Go on from the value that gave the shape, which may be the whole file, or start over."""
        if unread:
            yield head
        yield from unread.pop() if unread else read()

    transcript = is_transcript(first)
    if not transcript and not is_event(first):
        from ledger.importers.traces import importing, layouts

        if layouts.is_trace(first):
            return importing.import_traces(ledger, spread(values()), name, redact)
        found = f"an object with the fields {list(first)!r:.200}" if isinstance(first, dict) else f"{first!r:.80}"
        raise InputError(f"its layout is not known: line {head[0]} has {found}. These are read: {FORMATS}")
    if redact is not None:
        raise InputError("only traces can be redacted; events and transcripts are recorded as they are")
    if transcript:
        drafts = TranscriptDrafts(ledger, _run_name(path) if name is None else name, people)
        added, _ = commit_drafts(ledger, lambda: drafts(values()))
        return Imported("transcript", added, drafts.runs, tuple(drafts.notes))
    return Imported("events", *commit_drafts(ledger, lambda: placed_drafts(spread(values()))))
