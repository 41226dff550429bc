"""Puts a model's answer into the argument, as a message, where the program has said what part it plays."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Mapping
from typing import Any

from ledger.errors import InputError
from ledger.mapping.drafter import Drafter
from ledger.mapping.messages import without_reasoning
from ledger.mapping.state import RunState
from ledger.records.kinds.argument import ACTS, RELATIONSHIPS, meaning

Fields = Mapping[str, Any]
Discourse = Callable[[str | None, Any], Fields | None]  # of an agent's name and its answer


def check_fields(fields: object) -> dict[str, Any]:
    """Return those of `act`, `relationship` and `thesis` that are set. Raises InputError for anything else."""
    if not isinstance(fields, Mapping) or not set(fields) <= {"act", "relationship", "thesis"}:
        raise InputError(
            f"discourse must be a dict with `act`, `relationship` or `thesis`, or None, not {fields!r:.80}"
        )
    given = {field: value for field, value in fields.items() if value is not None}
    for field, words in (("act", ACTS), ("relationship", RELATIONSHIPS)):
        if field in given:
            meaning(str(given[field]), words, field)
    return given


def declared_in(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields that a caller's metadata gives as `ledger_act`, `ledger_relationship` and `ledger_thesis`."""
    return check_fields({field: metadata.get(f"ledger_{field}") for field in ("act", "relationship", "thesis")})


def voice(drafter: Drafter, call: str, fields: Fields) -> str:
    """Record the message for a model call, in response to the latest answer by another agent that it rests on."""
    state = drafter.state
    target = _latest_by_another(state, call)
    if target is not None and f"{target}/message" not in state.names:
        _message(drafter, target, {"act": "assert"}, [])
    return _message(drafter, call, fields, [] if target is None else [f"{target}/message"])


def _message(drafter: Drafter, call: str, fields: Fields, targets: list[str]) -> str:
    (agent, content), name, refs = drafter.state.answered[call], f"{call}/message", drafter.refs
    drafter.author(agent).message(
        without_reasoning(content), name=name, responding_to=refs(targets), derived_from=refs([call]), **fields
    )
    drafter.state.note("message", name, agent, None, {}, [*targets, call])
    return name


def _latest_by_another(state: RunState, call: str) -> str | None:
    agent, seen = state.answered[call][0], {call}
    waiting = [(0, call)] if len(state.latest) > 1 else []
    while waiting:  # latest first, so the walk is short
        name = heapq.heappop(waiting)[1]
        if name in state.answered and state.answered[name][0] != agent:
            return name
        for cited in state.links[name][1]:
            if cited not in seen and cited in state.links:
                seen.add(cited)
                heapq.heappush(waiting, (-state.links[cited][0], cited))
    return None
