"""The four promises of the mapping, as checks of any trace, and the routes by which a trace can come."""

import json
import random
import re
from contextlib import suppress
from hashlib import sha256

from msgspec.structs import replace

from ledger import Ledger
from ledger.importers import import_file, import_otlp
from ledger.importers.documents import read_values, spread
from ledger.importers.traces.intake import intake_of
from ledger.importers.traces.layouts import read_signals
from ledger.importers.traces.span import LogRecord

# The attributes and events in which a model call has what it was shown and what it said.
CONTENT = re.compile(
    r"gen_ai\.((in|out)put\.messages|system_instructions|event\.content|(prompt|completion)\.\d+\.content)"
    r"|llm\.(in|out)put_messages\..*\.(content|text|arguments)|ai\.(prompt\.messages|response\.(text|toolCalls))"
    r"|gcp\.vertex\.agent\.(tool_response|llm_re(quest|sponse))|(in|out)put\.value|response"
)
SAYING = {"content", "text", "system", "system_instruction", "instructions", "output", "result", "response", ""}


def signals_of(path):
    """A file's distinct spans and log records, with ids that OTLP can carry."""

    def in_hex(name, length):
        return name and (
            name if re.fullmatch(f"[0-9a-f]{{{length}}}", name) else sha256(name.encode()).hexdigest()[:length]
        )

    with open(path, "rb") as file:
        found = [each for _, value in spread(read_values(file)) for each in read_signals(value) if each]
    spans = {(each.trace, each.id): each for each in found if not isinstance(each, LogRecord)}.values()
    spans = [replace(s, trace=in_hex(s.trace, 32), id=in_hex(s.id, 16), parent=in_hex(s.parent, 16)) for s in spans]
    return [*spans, *(each for each in found if isinstance(each, LogRecord))]


def any_value(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": [any_value(item) for item in value]}}
    kinds = {str: "stringValue", bool: "boolValue", int: "intValue", float: "doubleValue"}
    return {} if value is None else {kinds[type(value)]: value}


def pairs(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items()]


def as_request(signals):
    def event(one):
        return {"name": one.name, "timeUnixNano": one.time, "attributes": pairs(one.attributes)}

    spans, logs = [], []
    for each in signals:
        if isinstance(each, LogRecord):
            logs.append({**event(each.event), "eventName": each.event.name, "traceId": each.trace, "spanId": each.span})
            continue
        span = {
            **{"traceId": each.trace, "spanId": each.id, "parentSpanId": each.parent, "name": each.name},
            **{"startTimeUnixNano": each.start, "endTimeUnixNano": each.end, "attributes": pairs(each.attributes)},
            "events": [event(one) for one in each.events],
            "status": None if each.error is None else {"code": 2, "message": each.error},
        }
        resource = {"attributes": pairs({"service.name": each.service} if each.service else {})}
        spans.append({"resource": resource, "scopeSpans": [{"scope": {"name": each.library}, "spans": [span]}]})
    return {"resourceSpans": spans, "resourceLogs": [{"scopeLogs": [{"logRecords": logs}]}]}


def by_file(folder, signals):
    (folder / "trace.json").write_text(json.dumps(as_request(signals)))
    ledger = Ledger.create(folder / "file")
    import_file(ledger, folder / "trace.json")
    assert import_file(ledger, folder / "trace.json").records == 0
    return ledger


def batches(signals, order):
    """`order` is "ended", as an SDK sends them, or "reversed", or the seed of a shuffle."""
    ordered = sorted(
        signals, key=lambda each: each.event.time if isinstance(each, LogRecord) else each.end + (not each.parent)
    )
    chance = random.Random(order)
    if order == "reversed":
        ordered.reverse()
    elif order != "ended":
        chance.shuffle(ordered)
    while ordered:
        size = chance.randint(1, 1 + len(signals) // 4)
        yield ordered[:size]
        del ordered[:size]


def by_otlp(folder, signals, order, settle=0):
    """Every request is sent twice, and the time limits pass at the end."""
    ledger, requests = Ledger.create(folder / f"otlp-{order}"), [as_request(each) for each in batches(signals, order)]
    intake_of(ledger._engine).settle = settle
    for request in requests:
        import_otlp(ledger, request)
        assert import_otlp(ledger, request).records == 0
    for trace in {each.trace for each in signals}:
        intake_of(ledger._engine).before_seal(trace)
    assert not any(import_otlp(ledger, request).records for request in requests)
    return ledger


def contributions(ledger):
    """All but the raw spans, by run and name."""
    view = ledger._engine.view()
    return {
        (entry.record.run, entry.record.name): (entry.record, view.body(entry))
        for entry in view.entries()
        if entry.record.kind in ("evidence", "step", "decision", "message", "gap", "set")
        and not entry.record.name.startswith(("waiting/", "waited/"))
    }


def picture(ledger, without_times=False):
    """What must be the same by every route: agents, texts and links. The console exporter rounds times."""

    def said(body):
        content = body and body.content
        if without_times and isinstance(content, dict) and "span" in content:
            return {field: value for field, value in content.items() if field not in ("start", "end", "events")}
        return content

    return {
        name: (
            *(record.kind, record.agent, getattr(record, "actor", None), getattr(record, "inferred", None)),
            *(said(body), sorted((link.relation, link.name) for link in record.links)),
        )
        for (_, name), (record, body) in contributions(ledger).items()
    }


def texts(value, keys=None, key=""):
    """Each text in a value, also in JSON that travels as text. With `keys`, only those under one of them."""
    if isinstance(value, str) and value.startswith(("{", "[", '"')):
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, dict):
        return [text for name, item in value.items() for text in texts(item, keys, name)]
    if isinstance(value, list):
        return [text for item in value for text in texts(item, keys, key)]
    return [value] if isinstance(value, str) and (keys is None or key in keys) else []


def upstream(found, key):
    seen, waiting = set(), [key]
    while waiting:
        new = {(link.run, link.name) for link in found[waiting.pop()][0].links} - seen
        seen |= new
        waiting += new
    return seen


def facts(body):
    return (body and body.details.get("metadata")) or {}


def check_nothing_is_dropped(ledger, signals):
    found = contributions(ledger)
    held = "\0".join(text for _, body in found.values() if body for text in texts([body.content, body.details]))
    calls = {
        name
        for (_, name), (_, body) in found.items()
        if facts(body).get("reported", {}).get("role") in ("model", "tool")
    }
    for each in signals:
        events = [each.event] if isinstance(each, LogRecord) else each.events if each.id in calls else None
        for attributes in [] if events is None else [getattr(each, "attributes", {}), *(e.attributes for e in events)]:
            for name in filter(CONTENT.fullmatch, attributes):
                assert not [text for text in texts(attributes[name], SAYING) if text not in held], name


def check_no_false_independence(ledger):
    """A model call whose context has an earlier result or answer of its trace, in whatever form, rests on it."""
    found = contributions(ledger)
    made = [
        (key, facts(body), max(texts(body.content), key=len, default=""))
        for key, (_, body) in found.items()
        if facts(body).get("mapped") in ("tool_result", "model_call") and "reported" in facts(body)
    ]
    view, checked = ledger._engine.view(), 0
    for key, call, _ in made:
        if call["mapped"] == "model_call":
            shown = [view.body(each).content for each in view.cited(found[key][0], "evidence")]
            context, behind = "\0".join(texts(shown)), upstream(found, key)
            for text in {text for _, other, text in made if other["reported"]["end"] <= call["reported"]["start"]}:
                sources = {key for key, other, said in made if said == text and other["lane"] == call["lane"]}
                if sources and len(text) > 6 and text in context and not text.startswith(("call_", "toolu")):
                    assert sources & behind, (key, text)
                    checked += 1
    return checked


def check_no_guessed_speaker(ledger):
    """A person said only what began a trace, and every decision has an agent."""
    found = contributions(ledger)
    for key, (record, body) in found.items():
        if getattr(record, "actor", None) == "human":
            assert facts(body)["role"] == "user" and record.agent == "user"
            assert not any(found[each][0].kind == "decision" for each in upstream(found, key))
        assert record.kind != "decision" or record.agent not in (None, "user", "system")
