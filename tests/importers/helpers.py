import json
from itertools import count
from types import SimpleNamespace

from ledger.importers import import_file


def records(ledger, run):
    """A run's records by name, with their links by relation and sets expanded."""
    view, found = ledger._engine.view(), {}
    for entry in view.run_entries(run):
        record, body = entry.record, view.body(entry)
        details = body.details if body else {}
        found[record.name] = SimpleNamespace(
            record=record,
            kind=record.kind,
            agent=record.agent,
            content=body and body.content,
            metadata=details.get("metadata") or {},
            evidence=[each.record.name for each in view.cited(record, "evidence")],
            derived_from=[each.record.name for each in view.cited(record, "derived_from")],
        )
    return found


def of_kind(found, kind):
    return [each for each in found.values() if each.kind == kind]


def shown(found, decision):
    return [found[name].content for name in decision.evidence]


def all_text(ledger):
    view = ledger._engine.view()
    return b"".join(entry.leaf + (view.stored_body(entry) or b"") for entry in view.entries()).decode()


def lines(values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


def load(ledger, path, value, **options):
    """Save bytes, text or a JSON document, and import it."""
    path.parent.mkdir(exist_ok=True)
    text = value if isinstance(value, str | bytes) else json.dumps(value, indent=1)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return import_file(ledger, path, **options)


TRACE = "ab" * 16
_clock = count(1)


def sid(number):
    return f"{number:016x}"


def span(number, parent=None, attributes=None, **fields):
    """An OTLP span that ends after all that were made before it."""
    pairs = [
        {"key": key, "value": {"stringValue": value if isinstance(value, str) else json.dumps(value)}}
        for key, value in (attributes or {}).items()
    ]
    time = next(_clock) * 10
    return {
        "traceId": TRACE,
        "spanId": sid(number),
        "parentSpanId": sid(parent) if parent else "",
        "name": "span",
        "startTimeUnixNano": str(time - 5),
        "endTimeUnixNano": str(time),
        "attributes": pairs,
        **fields,
    }


def request(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def said(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def chat(context, answer, agent="analyst"):
    named = {"gen_ai.agent.name": agent} if agent else {}
    output = said("assistant", answer) if isinstance(answer, str) else answer
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": context,
        "gen_ai.output.messages": [output],
        **named,
    }
