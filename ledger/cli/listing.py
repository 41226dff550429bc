"""Records as rows for people: each with its time and the start of its text, and without the ledger's plumbing."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import click

from ledger.cli.output import say
from ledger.lineage.recorded import Recorded
from ledger.lineage.text.texts import facts_of, opening
from ledger.util.times import show_time

_PLUMBING = frozenset({"agent_signature", "agent_key", "set"})
_LETTERS = 60

Listed = TypeVar("Listed", bound=Recorded)

all_option = click.option("--all", "everything", is_flag=True, help="Also list signatures, keys, sets and other spans.")


def when(record: Recorded) -> str | None:
    return show_time(record.time, zone="") or None


def start_of(record: Recorded) -> str:
    return opening(record, _LETTERS)


def _is_plumbing(record: Recorded) -> bool:
    """A span that is no model call, tool or retrieval is kept as evidence with the source "span"."""
    if record.kind == "evidence":
        return record.details.get("source") == "span" and "mapped" in facts_of(record.details)
    return record.kind in _PLUMBING


class Sieve:
    """Leaves out what is of no interest to a reader, unless `everything` is asked for, and counts it."""

    def __init__(self, everything: bool) -> None:
        self._everything = everything
        self._left_out = 0

    def __call__(self, records: Iterable[Listed]) -> Iterator[Listed]:
        for record in records:
            if self._everything or not _is_plumbing(record):
                yield record
            else:
                self._left_out += 1

    def say_rest(self) -> None:
        if self._left_out:
            say(f"Signatures, keys, sets and other spans left out: {self._left_out:,}. --all lists them.")
