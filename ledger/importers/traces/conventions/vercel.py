"""The Vercel AI SDK's `ai.*`."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

from ledger.importers.traces.conventions.reading import Reading, items_in, text
from ledger.importers.traces.operation import Role
from ledger.importers.traces.span import fields_in
from ledger.mapping.json_text import decode_from

ROLES: dict[str, Role] = {"ai.toolcall": "tool"}
for _function in ("generatetext", "streamtext", "generateobject", "streamobject"):
    ROLES[f"ai.{_function}"] = "agent"
    ROLES[f"ai.{_function}.do{'stream' if _function.startswith('stream') else 'generate'}"] = "model"


def _snake_case(fields: dict[str, Any]) -> dict[str, Any]:
    return {re.sub("(?=[A-Z])", "_", name).lower(): value for name, value in fields.items()}


def conversation(reading: Reading) -> None:
    """Before version 4 the response was called the result."""
    reading.shown(reading.take("ai.prompt.messages"))
    if prompt := reading.take("ai.prompt"):
        reading.shown({"model": None, **fields_in(prompt)} if fields_in(prompt) else prompt)
    answer = {
        "content": reading.take("ai.response.text", "ai.response.object", "ai.result.text", "ai.result.object"),
        "reasoning": reading.take("ai.response.reasoning"),
        "tool_calls": items_in(reading.take("ai.response.toolCalls", "ai.result.toolCalls")),
    }
    if not any(answer.values()) and reading.first("ai.response.finishReason") == "tool-calls":
        answer["tool_calls"] = items_in(reading.take("output.value"))  # where Langfuse moves them
    if any(answer.values()):
        reading.said({"role": "assistant", **answer})
    reading.describe_tools(reading.take("ai.prompt.tools"))


def call(reading: Reading) -> None:
    reading.operation.model = text(reading.first("ai.response.model", "ai.model.id")) or reading.operation.model
    reading.settings.update(_snake_case(reading.take_prefixed("ai.settings.")))
    reading.usage.update(_snake_case(reading.take_prefixed("ai.usage.")))


def tool(reading: Reading) -> None:
    """It writes a result as JSON, even one that is text."""
    if isinstance(result := reading.first("ai.toolCall.result"), str) and result.startswith('"'):
        with suppress(ValueError):
            reading.rest["ai.toolCall.result"] = decode_from(result, 0)[0]
