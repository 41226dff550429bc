"""Puts together what several sources report of one model call: its log records, and the spans of other layers."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from ledger.importers.traces.conventions.reading import fullest
from ledger.importers.traces.operation import Operation, has_content, words_of
from ledger.mapping.messages import NOT_SENT, Message

NEARBY = 32  # calls. The layers around one call end one after another.


def with_logs(operations: Iterable[Operation]) -> list[Operation]:
    """Return the spans' operations with the content of their log records, which may have come in any order."""
    spans, logs = list[Operation](), dict[tuple[str, str], list[Operation]]()
    for each in operations:
        (logs.setdefault((each.trace, each.id), []) if each.role == "log" else spans).append(each)
    for number, span in enumerate(list(spans)) if logs else ():
        calls = _calls(logs.pop((span.trace, span.id), ()))
        if len(calls) == 1 and span.role != "other":
            spans[number] = _filled(span, calls[0])
        else:  # the instrumentation made no span for each call
            spans += _beneath(calls, span.service)
    return [*spans, *(call for orphans in logs.values() for call in _beneath(_calls(orphans), None))]


def _calls(logs: Sequence[Operation]) -> list[Operation]:
    """A message that is shown after an answer begins the next call."""
    calls: list[Operation] = []
    last = None
    for log in sorted(logs, key=lambda log: (log.start, not log.context)):
        if not calls or (log.context and calls[-1].output):
            context, output, last = list[Message](), list[Message](), None
            calls.append(replace(log, context=context, output=output, details={}))
        about = replace(log, start=0, end=0, name="", context=(), output=())
        if about != last or "events" in about.details:  # most of a call's records differ only in their messages
            calls[-1], last = _filled(replace(calls[-1], context=(), output=()), about), about
        context += log.context
        output += log.output
        calls[-1].context, calls[-1].output, calls[-1].end = context, output, log.end
    return calls


def _beneath(calls: list[Operation], service: str | None) -> list[Operation]:
    return [
        replace(call, id=f"{call.id}/log{call.start}", parent=call.id, service=service, role=role)
        for call in calls
        for role in ["model" if call.context or call.output else "other"]
    ]


def _filled(span: Operation, log: Operation) -> Operation:
    details = {**log.details, **span.details}
    if "attributes" in details:
        details["attributes"] = log.details.get("attributes", {}) | details["attributes"]
    if events := [*span.details.get("events", ()), *log.details.get("events", ())]:
        details["events"] = events
    names = ("agent", "model", "settings", "usage", "response_id", "subjects", "discourse")
    filled = replace(span, details=details, **{name: getattr(span, name) or getattr(log, name) for name in names})
    filled.tools = max(span.tools, log.tools, key=lambda tools: len(str(tools or "")))  # ADK shortens the span's
    filled.context, filled.output = (
        fullest([form for form in forms if form]) for forms in ((span.context, log.context), (span.output, log.output))
    )
    if span.role == "tool" and span.result is NOT_SENT and has_content(log.output):
        filled.result = log.output[-1].content
    return filled


def mark_repeats(operations: Iterable[Operation]) -> None:
    """Find the spans that report one call side by side, as two instrumentations do that know nothing of each other.

    The first that has the context stands for the call. Calls that one layer reports are never merged, however alike.
    """
    recent: deque[Operation] = deque(maxlen=NEARBY)
    for call in sorted((each for each in operations if each.role == "model"), key=lambda each: (each.end, each.id)):
        for distance, other in enumerate(reversed(recent)) if call.repeats is None else ():
            if other.repeats is None and _is_same_call(other, call, is_next=distance == 0):
                poorer, fuller = (other, call) if call.has_context and not other.has_context else (call, other)
                poorer.repeats = fuller.id
                break
        recent.append(call)


def _is_same_call(first: Operation, second: Operation, is_next: bool) -> bool:
    overlap = first.start < second.end and second.start < first.end
    if not (overlap or is_next) or first.id == second.id:
        return False
    if first.response_id and second.response_id:  # some servers give every response the same id
        is_blind = not (first.has_context and second.has_context)
        is_same = overlap and first.response_id == second.response_id and _are_other_layers(first, second)
        return is_same and (is_blind or _words(first.output) == _words(second.output))
    models = sorted([first.model or "", second.model or ""], key=len)
    if first.trace != second.trace or models[0] not in models[1]:
        return False
    if not (overlap and _are_other_layers(first, second)) and (
        first.parent == second.parent or _has_ids(first) == _has_ids(second)
    ):
        return False
    said = _words(first.output)
    return bool(said) and said == _words(second.output) and _words(first.context) == _words(second.context)


def _are_other_layers(first: Operation, second: Operation) -> bool:
    if first.library and second.library:
        return first.library != second.library
    return bool(first.details.get("attributes", {}).keys() != second.details.get("attributes", {}).keys())


def _has_ids(call: Operation) -> bool:
    return any(tool.id for message in (*call.context, *call.output) for tool in message.calls)


def _words(messages: Sequence[Message]) -> set[str]:
    return words_of(each for each in messages if each.role != "system")
