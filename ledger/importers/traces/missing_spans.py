"""Whether a trace is complete. No span says how many children it has, so this goes by the signs that it is not."""

from __future__ import annotations

from collections.abc import Sequence

from ledger.importers.traces.conventions import KIND
from ledger.importers.traces.operation import Operation, has_content, words_of
from ledger.mapping.messages import Message

_REMOTE_CALLS = ("http.method", "http.request.method", "rpc.system", "mcp.method.name")


def lacks_spans(operations: Sequence[Operation]) -> bool:
    """Tell whether a trace's spans speak of others, or of log records, that are not among them."""
    parents, by_id = {each.parent for each in operations}, {each.id: each for each in operations}
    calls = [each for each in operations if each.role == "model" and each.repeats is None]
    ran = {each.tool or each.agent for each in operations if each.role in ("tool", "agent")}
    asked = {call.name for each in calls for message in each.output for call in message.calls}
    said = words_of(message for each in calls for message in each.output)
    is_answered = bool(calls) or any(each.role == "agent" and has_content(each.output) for each in operations)
    last_call = max((each.end for each in calls), default=0)
    has_result = any(each.output for each in operations if each.role != "model")
    for each in operations:
        is_leaf, parent = each.id not in parents, by_id.get(each.parent or "")
        attributes = each.details.get("attributes", ())
        if each.role == "model":
            is_told = each.has_context or not is_leaf or (parent and parent.role == "model" and parent.has_context)
            is_lacking = not each.repeats and not (is_told and said.issuperset(words_of(_own_calls(each.context))))
        elif each.role == "tool":
            is_unseen = each.end > last_call and not has_result and "transfer" not in each.tool
            is_lacking = bool(each.parent) and (is_unseen if each.tool in asked else bool(each.call_id))
        elif each.role == "agent":
            is_lacking = is_leaf and (not has_content(each.output) or "ai.operationId" in attributes)
        elif is_leaf and parent and parent.role != "model" and any(sign in attributes for sign in _REMOTE_CALLS):
            is_lacking = True  # the service that it called sends its own spans, in its own time
        else:
            is_lacking = (is_leaf and each.parent is None) or (KIND in attributes and not is_answered)
        if is_lacking:
            return True
    return any(each.parent for each in calls) and any(name not in ran and "transfer" not in name for name in asked)


def _own_calls(context: Sequence[Message]) -> list[Message]:
    """Return the tool calls since the last request, which a span of the same trace reports as a rule."""
    start = max((number for number, each in enumerate(context) if each.role == "user"), default=0)
    return [Message("assistant", "", each.calls) for each in context[start:] if each.calls]
