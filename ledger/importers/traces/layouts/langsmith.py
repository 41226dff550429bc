"""LangSmith's runs, as `langsmith.schemas.Run` has them. Each becomes a span with OpenInference's attributes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from ledger.importers.traces.layouts.fields import kind_of, nanoseconds, present, vendors_id
from ledger.importers.traces.span import Attributes, Span, fields_in

KINDS = {
    **{"llm": "LLM", "chat_model": "LLM", "tool": "TOOL", "retriever": "RETRIEVER", "embedding": "EMBEDDING"},
    **dict.fromkeys(("chain", "prompt", "parser"), "CHAIN"),
}


class LangSmithRun(Struct, gc=False):
    id: str
    trace_id: str
    name: str
    run_type: str
    start_time: str
    end_time: str | None = None
    parent_run_id: str | None = None
    child_runs: list[LangSmithRun] | None = None
    inputs: Any = None
    outputs: Any = None
    error: str | None = None
    extra: Attributes | None = None
    tags: Any = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None


def _unwrapped(value: Any, name: str) -> Any:
    """Inputs and outputs are always objects, so a single value has a name made up for it."""
    return value[name] if type(value) is dict and value.keys() == {name} else value


def _spans(run: LangSmithRun, parent: str | None) -> Iterator[Span]:
    extra, parent = run.extra or {}, run.parent_run_id or parent
    metadata, settings = fields_in(extra.get("metadata")), fields_in(extra.get("invocation_params"))
    attributes = {
        "openinference.span.kind": kind_of(run.run_type, KINDS),
        "input.value": _unwrapped(_unwrapped(run.inputs, "input"), "prompts"),
        "output.value": _unwrapped(run.outputs, "output"),
        "metadata": metadata,
        "tag.tags": run.tags,
        "llm.model_name": metadata.get("ls_model_name"),
        "llm.invocation_parameters": settings,
        "gen_ai.usage.input_tokens": run.prompt_tokens or None,
        "gen_ai.usage.output_tokens": run.completion_tokens or None,
        "gen_ai.usage.total_tokens": run.total_tokens or None,
    }
    yield Span(
        vendors_id(run.trace_id),
        vendors_id(run.id),
        vendors_id(parent) if parent else None,
        run.name,
        nanoseconds(run.start_time),
        nanoseconds(run.end_time or run.start_time),
        present(attributes),
        error=run.error or None,
    )
    for child in run.child_runs or ():
        yield from _spans(child, run.id)


def read(value: Attributes) -> Iterator[Span]:
    for run in msgspec.convert(value.get("runs", [value]), list[LangSmithRun]):
        yield from _spans(run, None)
