"""The span mapping, on spans made for each case."""

import gzip
import json
from base64 import b64encode

import pytest

from ledger import InputError
from ledger.importers import import_otlp
from ledger.importers.traces import importing
from tests.importers.helpers import (
    TRACE,
    all_text,
    chat,
    lines,
    load,
    of_kind,
    records,
    request,
    said,
    shown,
    sid,
    span,
)

QUESTION = [said("system", "Be brief"), said("user", "Assess Bob")]
CALL = {"role": "assistant", "parts": [{"type": "tool_call", "id": "c1", "name": "score", "arguments": {"who": "Bob"}}]}
RESULT = {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": {"score": 612}}]}
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "score", "gen_ai.tool.call.id": "c1"}


def agent(name, **more):
    return {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name, **more}


LOAN = [
    span(2, 1, chat(QUESTION, CALL)),
    span(3, 1, {**TOOL, "gen_ai.tool.call.result": {"score": 612}}),
    span(4, 1, chat([*QUESTION, CALL, RESULT], "Decline")),
    span(1, None, agent("analyst", **{"gen_ai.output.messages": [said("assistant", "Decline")]})),
]


@pytest.fixture
def recorded(ledger, tmp_path):
    def record(*spans, **options):
        return records(ledger, load(ledger, tmp_path / "trace.json", request(*spans), **options).runs[0])

    return record


def in_base64(each):
    ids = {key: b64encode(bytes.fromhex(each[key])).decode() for key in ("traceId", "spanId", "parentSpanId")}
    return {**each, **ids}


def check_loan(ledger):
    found = records(ledger, TRACE)
    assert [each.record.name for each in of_kind(found, "decision")] == [sid(2), sid(4)]
    assert found[sid(4)].evidence == [f"{sid(2)}/0", f"{sid(2)}/1", sid(2), sid(3)] and found[sid(4)].record.shown
    assert found[sid(3)].derived_from == [sid(2)]
    assert found[sid(1)].derived_from == [sid(2), sid(3), sid(4)]
    mapped = repr([(each.content, each.metadata) for name, each in found.items() if not name.startswith("waiting/")])
    assert [mapped.count(text) for text in ("Assess Bob", "Decline", '"score": 612')] == [1, 1, 1]
    return found


SAVED = {
    "document": request(*LOAN),
    "parents first": request(*reversed(LOAN)),
    "repeats": [request(*LOAN[:2]), request(*LOAN)],
    "lines": lines(request(each) for each in LOAN).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "gzip": gzip.compress(json.dumps(request(*LOAN)).encode()),
    "base64": request(*map(in_base64, LOAN)),
    "upper case": request(*({**each, "traceId": TRACE.upper()} for each in LOAN)),
    "wrapped": {"trace": request(*LOAN)},
    "with logs": lines([{"resourceLogs": []}, {}, request(*LOAN)]),
}


@pytest.mark.parametrize("how", SAVED)
def test_each_layout_gives_the_same_sealed_run(ledger, tmp_path, how):
    assert load(ledger, tmp_path / "trace", SAVED[how]).runs == [TRACE]
    assert list(check_loan(ledger))[-2:] == ["outcome", "@seal"]


def test_requests_of_one_span_each_give_the_same_open_run(ledger):
    for each in LOAN:
        assert import_otlp(ledger, request(each)).records > 0
        assert import_otlp(ledger, request(each))[1:3] == (0, [TRACE])
    assert "@seal" not in check_loan(ledger)
    assert import_otlp(ledger, {})[1:3] == (0, [])


def test_a_late_span_goes_to_a_continuation(ledger, recorded):
    recorded(*LOAN)
    assert import_otlp(ledger, request(*LOAN, span(9, 1))).runs == [TRACE, f"{TRACE}+1"]
    assert [each.kind for each in records(ledger, f"{TRACE}+1").values()] == ["continuation", "evidence"]


def test_an_absent_parent_is_a_gap_and_the_run_stays_open(recorded):
    found = recorded(span(2, 7, chat(QUESTION, "No")), span(3, 7))
    [gap] = of_kind(found, "gap")
    assert found[sid(2)].derived_from == found[sid(3)].derived_from == [gap.record.name]
    assert "@seal" not in found


def test_an_unknown_span_keeps_all_its_values(recorded):
    values = {
        "text": ({"stringValue": "x" * 3_000_000}, "x" * 3_000_000),
        "empty": ({"stringValue": ""}, ""),
        "count": ({"intValue": "0"}, 0),
        "flag": ({"boolValue": False}, False),
        "odd": ({"doubleValue": "NaN"}, "nan"),
        "half": ({"stringValue": "\ud83d"}, "\\ud83d"),
        "none": ({}, None),
        "list": ({"arrayValue": {"values": [{"doubleValue": 1.5}]}}, [1.5]),
        "map": ({"kvlistValue": {"values": [{"key": "a", "value": {"intValue": 1}}]}}, {"a": 1}),
    }
    unknown = {**span(1), "attributes": [{"key": key, "value": given} for key, (given, _) in values.items()]}
    found = recorded(unknown, unknown)
    assert list(found) == [sid(1), "@seal"]
    assert found[sid(1)].content["attributes"] == {key: kept for key, (_, kept) in values.items()}


def test_two_spans_of_one_id_are_both_kept(recorded):
    found = recorded(span(1, None, {"n": "first"}), span(1, None, {"n": "second"}))
    assert [each.content["attributes"]["n"] for each in of_kind(found, "evidence")] == ["first", "second"]


def test_a_cycle_and_a_deep_chain_of_parents_end(recorded):
    chain = [span(number, number + 1) for number in range(10, 3010)]
    assert len(of_kind(recorded(span(1, 2), span(2, 1), span(3, 3), *chain), "evidence")) == 3003


def test_openinference_calls_and_a_tool_without_an_id(recorded):
    def call(prefix):
        prefix += ".message"
        asked = f"{prefix}.tool_calls.0.tool_call"
        return {f"{prefix}.role": "assistant", f"{asked}.id": "c1", f"{asked}.function.name": "score"}

    llm = {"openinference.span.kind": "LLM"}
    for number in range(11):
        llm[f"llm.input_messages.{number}.message.role"] = "user"
        llm[f"llm.input_messages.{number}.message.contents.0.message_content.type"] = "text"
        llm[f"llm.input_messages.{number}.message.contents.0.message_content.text"] = f"part {number}"
    result = {f"llm.input_messages.12.message.{key}": value for key, value in (("role", "tool"), ("content", "612"))}
    found = recorded(
        span(2, 1, {**llm, **call("llm.output_messages.0")}),
        span(3, 1, {"openinference.span.kind": "TOOL", "tool.name": "score", "output.value": "612"}),
        span(4, 1, {**llm, **call("llm.input_messages.11"), **result, "llm.output_messages.0.message.content": "No"}),
        span(1, None, {"openinference.span.kind": "AGENT", "agent.name": "analyst"}),
    )
    assert shown(found, found[sid(2)]) == [f"part {number}" for number in range(11)]
    assert found[sid(3)].derived_from == [sid(2)]
    assert (found[sid(4)].agent, found[sid(4)].evidence[-2:]) == ("analyst", [sid(2), sid(3)])


def test_messages_in_span_events(recorded):
    def event(name, key, text):
        return {"name": name, "attributes": [{"key": key, "value": {"stringValue": json.dumps([{"text": text}])}}]}

    events = [event("gen_ai.user.message", "content", "Hello"), event("gen_ai.choice", "message", "Hi")]
    found = recorded(span(1, None, {"gen_ai.operation.name": "chat"}, events=events))
    assert (shown(found, found[sid(1)]), found[sid(1)].content) == (["Hello"], "Hi")


def test_an_agent_inside_another_is_a_handoff(recorded):
    found = recorded(
        span(2, 1, chat(QUESTION, "Ask billing", agent=None)),
        span(4, 3, chat([said("user", "Refund?")], "Refunded", agent=None)),
        span(3, 1, agent("billing")),
        span(1, None, agent("triage")),
    )
    [handoff] = of_kind(found, "step")
    assert (handoff.agent, handoff.derived_from) == ("triage", [sid(2)])
    assert (found[sid(4)].agent, found[sid(4)].derived_from) == ("billing", [handoff.record.name])


@pytest.mark.parametrize(
    "attributes",
    [
        {"gen_ai.operation.name": "chat"},
        {"openinference.span.kind": "LLM", "input.value": "__REDACTED__", "output.value": "__REDACTED__"},
        {"gcp.vertex.agent.llm_request": "{}", "gcp.vertex.agent.llm_response": "{}"},
    ],
)
def test_a_call_without_content_says_so(recorded, attributes):
    found = recorded(span(1, None, attributes))
    [gap] = of_kind(found, "gap")
    assert "no content" in gap.content and found[sid(1)].evidence == [gap.record.name]
    assert not of_kind(found, "evidence")


def test_a_context_without_its_history_is_a_gap(recorded):
    found = recorded(span(1, None, chat([RESULT], "No")))
    assert found[sid(1)].derived_from == [of_kind(found, "gap")[0].record.name]


def test_attributes_that_the_sdk_dropped_are_a_gap(recorded):
    found = recorded(span(1, None, chat(QUESTION, "No"), droppedAttributesCount=4))
    assert found[sid(1)].derived_from == [of_kind(found, "gap")[0].record.name]


def test_a_failed_call_is_no_decision_and_leaves_no_outcome(recorded):
    failed = {"status": {"code": "STATUS_CODE_ERROR", "message": "overloaded"}}
    found = recorded(span(2, 1, chat(QUESTION, "Wait")), span(3, 1, chat(QUESTION, "No"), **failed), span(1))
    assert (found[sid(3)].kind, found[sid(3)].content) == ("evidence", "overloaded")
    assert "outcome" not in found


def test_credentials_are_never_recorded(ledger, recorded):
    leaks = {
        "http.request.header.authorization": "Bearer SECRET1",
        "http.request.header.helicone_auth": "SECRET2",
        "llm.headers": "{'X-Own': 'SECRET3'}",
        "url.full": "https://ada:SECRET4@example.com/v1",
        "http.url": "https://example.com/v1?key=SECRET5",
        "llm.invocation_parameters": {"temperature": 0.5, "odd_name": "SECRET6"},
        "metadata": {"openai_api_key": "SECRET7"},
        "gen_ai.request.extra": {"api_key": "SECRET8"},
        "gcp.vertex.agent.llm_request": {"config": {"http_options": {"headers": {"x-own": "SECRET9"}}}},
        "input.value": {"messages": [], "api_key": "SECRET10"},
    }
    error = {"status": {"code": 2, "message": "401 for api_key=SECRET11"}}
    unknown = {key: value for key, value in leaks.items() if not key.startswith("gcp")}
    found = recorded(span(2, 1, {**leaks, **chat(QUESTION, "No")}), span(1, None, unknown, **error))
    assert "SECRET" not in all_text(ledger)
    assert found[sid(2)].metadata["settings"] == {"temperature": 0.5}


def test_redaction_reaches_every_text(ledger, recorded):
    found = recorded(*LOAN, span(5, 1, {"user": "Bob"}, name="Bob"), redact=lambda text: text.replace("Bob", "X"))
    assert "Bob" not in all_text(ledger) and "Assess X" in shown(found, found[sid(4)])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"spanId": "not an id"}, "is no span id"),
        ({"traceId": None}, "traceId"),
        ({"endTimeUnixNano": "noon"}, "endTimeUnixNano"),
        ({"attributes": {"a": 1}}, "attributes"),
    ],
)
def test_a_malformed_span_keeps_the_whole_file_out(ledger, tmp_path, change, cause):
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        load(ledger, tmp_path / "t", lines([request(*LOAN), request({**span(9), **change})]))
    assert ledger._engine.view().size == 0


def test_too_many_spans_are_refused(recorded, monkeypatch):
    monkeypatch.setattr(importing, "MAX_FILE_SPANS", 3)
    with pytest.raises(InputError, match="may have 3 spans"):
        recorded(*LOAN)


ODD = [None, 7, "", "[cut", [], {}, [None], [[7]], [{"role": [], "parts": {"type": []}}], [{"tool_calls": [7]}]]
ODD += [[{"parts": [{"type": "tool_call", "id": [], "name": None}, {"type": "tool_result"}, {"text": None}]}]]


@pytest.mark.parametrize("kind", ["LLM", "AGENT", "TOOL", "RETRIEVER"])
def test_attributes_of_any_shape_are_recorded(ledger, kind):
    keys = [
        *("gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.system_instructions", "gen_ai.agent.name"),
        *("gcp.vertex.agent.llm_request", "gcp.vertex.agent.llm_response", "input.value", "output.value"),
        *("gen_ai.retrieval.documents", "llm.input_messages.0.message.tool_calls", "gen_ai.prompt.0", "tool.name"),
    ]
    cases = [{key: value} for key in keys for value in ODD] + [dict.fromkeys(keys, value) for value in ODD]
    spans = [span(n, None, {"openinference.span.kind": kind, **case}) for n, case in enumerate(cases, 1)]
    import_otlp(ledger, request(*spans))
    ledger.run(TRACE).seal()
    assert {each["spanId"] for each in spans} <= records(ledger, TRACE).keys()


def changed_calls():
    asked, first = [said("user", "May I?")], span(1, None, chat([said("user", "May I?")], "No"))
    for attributes in (chat(asked, "Yes"), chat([said("user", "Must I?")], "No"), {**chat(asked, "No"), "n": "1"}):
        yield first, {**first, "attributes": span(1, None, attributes)["attributes"]}
    yield first, {**first, "status": {"code": 2}}
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.result": "612"}
    first = span(1, None, tool)
    yield first, {**first, "attributes": span(1, None, {**tool, "gen_ai.tool.call.result": "613"})["attributes"]}


@pytest.mark.parametrize(("first", "second"), list(changed_calls()))
def test_a_recorded_id_with_other_data_is_refused_in_a_file_and_kept_from_a_request(ledger, recorded, first, second):
    recorded(first)
    with pytest.raises(InputError, match=f"already has span {sid(1)}, with other data"):
        recorded(second)
    assert import_otlp(ledger, request(second)).runs == [f"{TRACE}+1"]
    assert f"{sid(1)}~2" in records(ledger, f"{TRACE}+1")
    assert import_otlp(ledger, request(second, first)).records == 0


def test_a_redacted_trace_can_be_imported_again_but_not_in_the_clear(ledger, recorded):
    recorded(*LOAN, redact=str.upper)
    size = ledger.size
    recorded(*LOAN, redact=str.upper)
    with pytest.raises(InputError, match="another redaction"):
        recorded(*LOAN)
    assert ledger.size == size


@pytest.mark.parametrize("record", [None, f"{sid(2)}/1", sid(2), sid(3)])
def test_importing_again_brings_back_nothing_that_was_erased(ledger, recorded, record):
    recorded(*LOAN)
    ledger.erase(record, run=TRACE, reason="asked")
    before = all_text(ledger)
    recorded(*LOAN)
    assert import_otlp(ledger, request(*LOAN)).records == 0
    assert all_text(ledger) == before


def test_a_request_reads_only_what_is_new_in_its_run(ledger, monkeypatch):
    import_otlp(ledger, request(*[span(number, 1) for number in range(2, 30)]))
    ledger.run(TRACE).agent("other").evidence("from another writer", name="aside")
    view, read = type(ledger._engine.view()), []
    body = view.body
    monkeypatch.setattr(view, "body", lambda self, entry: read.append(entry.record.name) or body(self, entry))
    import_otlp(ledger, request(span(1)))
    assert read == ["aside"]
    assert len(records(ledger, TRACE)[sid(1)].derived_from) == 28


def test_a_request_that_failed_is_not_taken_as_recorded(ledger, monkeypatch):
    import_otlp(ledger, request(LOAN[0]))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("ledger.recording.builder.Builder.sign", lambda _: 1 / 0)
        import_otlp(ledger, request(*LOAN))
    import_otlp(ledger, request(*LOAN))
    check_loan(ledger)


def test_a_first_prompt_may_rest_on_the_plain_spans_before_it(ledger, tmp_path):
    query, call = span(2, 1, {"db.statement": "select score"}), span(3, 1, chat([said("user", "They have 612")], "No"))
    load(ledger, tmp_path / "trace", request(query, call, span(4, 1), span(1)))
    decision = records(ledger, TRACE)[sid(3)]
    assert decision.derived_from == [sid(2)] and decision.record.inferred


def test_a_guardrails_own_call_is_not_the_outcome(ledger, tmp_path):
    answer, check = span(2, 1, chat([said("user", "May I?")], "No")), span(4, 3, chat([said("user", "Safe?")], "safe"))
    load(
        ledger,
        tmp_path / "trace",
        request(answer, check, span(3, 1, {"openinference.span.kind": "GUARDRAIL"}), span(1)),
    )
    assert ledger.outcome(TRACE).content == "No"
