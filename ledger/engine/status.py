"""A ledger's health: what an operator watches, and the limits that it may pass."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from msgspec import Struct, to_builtins

from ledger.engine.anchors.monitored import statements_of
from ledger.engine.anchors.stored import annex_of
from ledger.engine.copies import last_backup
from ledger.engine.engine import Engine
from ledger.errors import InputError, MissingExtraError
from ledger.records.kinds.retention import Erasure, Summary
from ledger.store.backend import UNFINISHED_KEY, UNPURGED_KEY
from ledger.store.view import StoredView
from ledger.tlog.cosignature import claimed_times
from ledger.tlog.note import Note
from ledger.util.durations import Duration, parse_duration, time_ago
from ledger.verify.statement import Statement


class Status(Struct, frozen=True, kw_only=True):
    """A ledger's state at one moment. Ages are in seconds, and None for what has never happened."""

    size: int
    disk_bytes: int
    free_disk_bytes: int | None  # not known of a database's server
    runs: int
    open_runs: int
    oldest_open_run: str | None
    oldest_open_age: float | None  # since its first record
    gaps: int
    unfinished_erasures: int  # notices of erasure or pruning whose text may still be in the store, or in its WAL
    anchor_age: float | None
    monitor_age: float | None
    backup_age: float | None

    def problems(
        self,
        *,
        max_size: int | None = None,
        max_disk: int | None = None,
        min_free_disk: int | None = None,
        max_open_runs: int | None = None,
        max_open_age: Duration | None = None,
        max_gaps: int | None = None,
        max_unfinished_erasures: int | None = None,
        max_anchor_age: Duration | None = None,
        max_monitor_age: Duration | None = None,
        max_backup_age: Duration | None = None,
    ) -> list[str]:
        """Return a sentence for each limit that is passed. What has never happened is past any limit on its age.

        Raises:
            InputError: An age cannot be read, or the free space is asked for and is not known.
        """
        problems = [
            f"{what}: {count:,}, above the limit of {most:,}"
            for what, count, most in (
                ("Records", self.size, max_size),
                ("Bytes on disk", self.disk_bytes, max_disk),
                ("Open runs", self.open_runs, max_open_runs),
                ("Gaps", self.gaps, max_gaps),
                ("Unfinished erasures", self.unfinished_erasures, max_unfinished_erasures),
            )
            if most is not None and count > most
        ]
        if min_free_disk is not None:
            if self.free_disk_bytes is None:
                raise InputError("a database does not tell its free space; watch that on its server")
            if self.free_disk_bytes < min_free_disk:
                problems.append(f"Bytes free on disk: {self.free_disk_bytes:,}, below the limit of {min_free_disk:,}")
        for what, age, limit in (
            ("Oldest open run", self.oldest_open_age or 0, max_open_age),
            ("Last anchor", self.anchor_age, max_anchor_age),
            ("Last statement of a monitor", self.monitor_age, max_monitor_age),
            ("Last backup", self.backup_age, max_backup_age),
        ):
            if limit is not None:
                if isinstance(limit, str):
                    time_ago(limit)  # which refuses a bare `m` or a bare number, as in any age
                seconds = parse_duration(limit, "the limit on an age")
                if age is None or age > seconds:
                    problems.append(f"{what}: {ago(age)}, past the limit of {limit}")
        return problems

    def as_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = to_builtins(self)
        return fields


def ago(age: float | None) -> str:
    return "never" if age is None else f"{timedelta(seconds=round(age))} ago"


def status(engine: Engine) -> Status:
    view = engine.view()
    runs = view.listed_runs()
    unsealed = view.unsealed(runs)
    first = next(iter(view.run_entries(unsealed[0]))).record if unsealed else None
    begun, unpurged = map(engine.backend.get, (UNFINISHED_KEY, UNPURGED_KEY))
    erasing = min(filter(None, (begun, unpurged)), default=None)
    queued = view.notices_since(Summary, int.from_bytes(begun)) if begun else []
    queued += view.notices_since(Erasure, int.from_bytes(erasing)) if erasing else []
    statements = [Statement.open(each.statement.encode())[0] for each in statements_of(view)]
    used, free = engine.backend.disk()
    return Status(
        size=view.size,
        disk_bytes=used,
        free_disk_bytes=free,
        runs=len(runs),
        open_runs=len(unsealed),
        oldest_open_run=first.run if first else None,
        oldest_open_age=_age(first.time / 1e6) if first else None,
        gaps=sum(1 for _ in view.by_kind("gap")),
        unfinished_erasures=len(queued),
        anchor_age=_age(max(_anchor_times(view), default=0)),
        monitor_age=_age(max((each.seconds for each in statements), default=0)),
        backup_age=_age(last_backup(engine.backend) / 1e6),
    )


def _age(moment: float) -> float | None:
    """Return the seconds since a time in seconds since 1970, where 0 means never."""
    return round(max(0.0, time.time() - moment), 3) if moment else None


def _anchor_times(view: StoredView) -> Iterator[float]:
    """Yield what the latest cosignatures and time stamps say. Each was checked before it was stored."""
    for anchor in annex_of(view, ()).anchors:
        note = Note.parse(anchor.checkpoint.encode())
        yield from claimed_times(note)
        for token in anchor.tokens:
            try:
                from ledger.verify.timestamps import claimed_time
            except MissingExtraError as error:  # the other figures are still wanted, and this one errs toward alarm
                logging.getLogger("ledger").warning("Time stamps do not count as anchors here: %s", error)
            else:
                yield claimed_time(token, note.text).timestamp()
