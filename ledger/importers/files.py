"""Imports a file, which is known by the shape of its first value."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO

from ledger.api.ledger import Ledger, engine_of
from ledger.engine.engine import Engine
from ledger.errors import InputError
from ledger.importers.documents import Placed, read_values, spread
from ledger.importers.events import import_placed, is_event
from ledger.importers.refused_layouts import refused_layout
from ledger.importers.summary import Imported
from ledger.importers.transcripts.chats import usual_list
from ledger.importers.transcripts.importing import TranscriptImport, is_transcript
from ledger.limits import MAX_NAME_BYTES

Progress = Callable[[int, int], None]  # bytes read, and the file's size

_READ = (
    "events (objects with 'kind' and 'run'), chat transcripts (a list of messages, bare or in an object, as OpenAI, "
    "Anthropic, Gemini, Bedrock, LangChain, Pydantic AI or ShareGPT write them), the logs of Claude Code and Codex"
)
_SUFFIXES = re.compile(r"(?<=.)(\.(jsonl?|ndjson|txt|gz))+$", re.IGNORECASE)
_ROOM_FOR_NUMBERS = 24  # bytes of a run's name


def import_file(
    ledger: Ledger,
    path: str | os.PathLike[str],
    *,
    name: str | None = None,
    people: Collection[str] = (),
    skip_erased: bool = False,
    differs_from: Collection[str] = (),
    redact: Callable[[str], str] | None = None,
    progress: Progress | None = None,
) -> Imported:
    """Record a file of events, transcripts or spans, whole or not at all. What is already there is not added again.

    Args:
        ledger: Where to record it.
        path: The file. Its shape says what it holds.
        name: The run's name. By default a transcript's is the file's, and a trace's is its id.
        people: Those of a transcript's named speakers who are persons.
        skip_erased: Leave out the conversations that may be ones whose text was erased.
        differs_from: Runs whose erased text was that of another conversation.
        redact: Rewrites each text of a trace.
        progress: Is called with the bytes read so far and the file's size.

    Raises:
        InputError: The file cannot be read. The error names the line and the cause.
        ConflictError: A conversation cannot be told from one whose text was erased.
    """
    transcripts = TranscriptImport(
        engine_of(ledger), _run_name(path) if name is None else name, _names(people), skip_erased, _names(differs_from)
    )
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(open(path, "rb", buffering=1 << 16))
        if not file.seekable():  # a commit may start over, and must not wait for a pipe while it holds the lock
            import shutil
            import tempfile

            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
        try:
            return _import(engine_of(ledger), partial(_values, file, progress), transcripts, name, redact)
        except InputError as error:
            raise type(error)(f"{os.fspath(path)}: {error}") from None


def _names(names: Collection[str]) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names)


def _run_name(path: str | os.PathLike[str]) -> str:
    """The file's own name: its folders differ from machine to machine, and a name is permanent."""
    stem = "".join(letter if letter.isprintable() else "_" for letter in _SUFFIXES.sub("", Path(path).name))
    return stem.encode()[: MAX_NAME_BYTES - _ROOM_FOR_NUMBERS].decode(errors="ignore")


def _values(file: IO[bytes], progress: Progress | None, lenient: bool) -> Iterator[Placed]:
    values = read_values(file, lenient=lenient)
    return values if progress is None else _reporting(values, file, progress)


def _reporting(values: Iterator[Placed], file: IO[bytes], progress: Progress) -> Iterator[Placed]:
    size, reported = file.seek(0, os.SEEK_END), 0
    for value in values:
        yield value
        if (done := file.tell()) != reported:
            progress(reported := done, size)


def _refusal(cause: str) -> InputError:
    from ledger.importers.traces.layouts import READ

    return InputError(f"{cause}. These are read: {_READ}, and traces ({READ})")


def _import(
    engine: Engine,
    read: Callable[[bool], Iterator[Placed]],
    transcripts: TranscriptImport,
    name: str | None,
    redact: Callable[[str], str] | None,
) -> Imported:
    begun = read(True)
    head = next((placed for placed in begun if placed[1] != []), None)
    if head is None:
        raise InputError("it is empty")
    first = next(spread([head]))[1]
    unread = [begun]

    def values() -> Iterator[Placed]:
        """Go on from the value that gave the shape, which may be the whole file, or start over."""
        if unread:
            yield head
        yield from unread.pop() if unread else read(True)

    if refused := refused_layout(first):
        raise _refusal(f"its layout is not read: it is {refused}")
    is_usual = isinstance(first, dict) and ("role" in first or usual_list(first)) and is_transcript(first)
    if not is_usual and not is_event(first):
        from ledger.importers.traces import importing, layouts

        if layouts.is_trace(first):  # it may hold lists of messages too
            return importing.import_traces(engine, spread(values()), name, redact)
        if not is_transcript(first):
            found = f"an object with the fields {list(first)!r:.200}" if isinstance(first, dict) else f"{first!r:.80}"
            raise _refusal(f"its layout is not known: line {head[0]} has {found}")
    if redact is not None:
        raise InputError("only traces can be redacted, not events or transcripts")
    if is_usual or not is_event(first):
        return transcripts.commit(first, values)
    return import_placed(engine, lambda: spread(read(False)))  # events are written for a ledger, and held to its rules
