"""The records of spans that are durable as raw evidence, and wait for the rest of their trace before they are mapped.

The content of each is the JSON text of one of these:

    {"received": seconds since 1970, "run": the one that it names, "after": the packer's size, "span": the packed span}
    {"mapped": the runs into which spans were mapped}

`waiting/N` came over OTLP, and one that says "mapped" stands for all before it. `waiting/live/...` are a span
processor's. Such a span was mapped if the run has a record named by its id, or else `waiting/live/ID`.
"""

from __future__ import annotations

from collections.abc import Iterable

import msgspec
from msgspec import Struct

from ledger.mapping.mapper import APPLICATION, Mapper
from ledger.records.view import LogView

WAITING = "waiting/"  # starts the name of a raw record
LIVE = WAITING + "live/"
WAITED = "waited/"  # and that of a note, in another run, of the run that has the raw records. Erasure follows it.


class _Span(Struct):
    id: object = None


class Raw(Struct):
    """What a raw record says outside its packed part."""

    run: str | None = None
    span: _Span = msgspec.field(default_factory=_Span)
    mapped: list[str] | None = None


def draft_raw(mapper: Mapper, name: str, content: str, subjects: Iterable[str] = ()) -> None:
    mapper.evidence(APPLICATION, content, source="span", name=name, mapped="waiting")
    mapper.concerns(subjects)


def draft_waited(mapper: Mapper, raw_run: str) -> None:
    mapper.evidence(
        APPLICATION, f"Spans waited as raw evidence in run {raw_run}.", source="span", name=WAITED + raw_run
    )


def mapped_into(runs: Iterable[str]) -> str:
    """Return the content of the record that says where spans went."""
    return msgspec.json.encode({"mapped": list(runs)}).decode()


def unmapped_spans(view: LogView, run: str) -> list[Raw]:
    """Return the raw spans in a run of which it does not show that they were mapped. Erased ones are left out."""
    sent, live = list[Raw](), list[Raw]()
    for entry in sorted(view.run_entries(run, WAITING), key=lambda entry: entry.index):
        body = view.body(entry)
        if body is None or body.details.get("metadata") != {"mapped": "waiting"}:
            continue
        try:
            raw = msgspec.json.decode(body.content, type=Raw)
        except (TypeError, ValueError):
            continue
        if entry.record.name.startswith(LIVE):
            if raw.mapped is None and not any(view.find(run, f"{start}{raw.span.id}") for start in ("", LIVE)):
                live.append(raw)
        elif raw.mapped is None:
            sent.append(raw)
        else:
            sent.clear()
    return sent + live


def awaited_runs(view: LogView) -> set[str]:
    """Return the runs that are named by raw spans which still wait in open runs."""
    return {raw.run for run in view.unsealed(view.listed_runs()) for raw in unmapped_spans(view, run) if raw.run}
