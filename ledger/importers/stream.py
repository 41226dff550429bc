"""Commits an importer's drafts, all or none, and says where a refused one came from."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from ledger.importers.documents import Place, describe_place
from ledger.recording.handle import Handle

if TYPE_CHECKING:
    from ledger.engine.engine import Engine

Drafts = Iterable[tuple[Place, Handle]]


def numbered(name: str, number: int) -> str:
    """Name the run of a file's first, second or later conversation or trace."""
    return name if number == 1 else f"{name}.{number}"


def commit_drafts(engine: Engine, drafts: Callable[[], Drafts]) -> int:
    """Return the number of leaves added. `drafts` is called under the write lock, maybe more than once."""
    waiting: deque[tuple[Place, Handle]] = deque()  # the builder reads ahead of the draft that it is adding

    def handles() -> Iterator[Handle]:
        waiting.clear()
        for placed in drafts():
            while waiting and waiting[0][1].entry is not None:
                waiting.popleft()
            waiting.append(placed)
            yield placed[1]

    def place_of(refused: Handle) -> str:
        return next(describe_place(place) for place, handle in waiting if handle is refused)

    return engine.commit_stream(handles, place_of)
