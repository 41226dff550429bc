"""What each convention's spans become, and what a trace's shape says of links and speakers."""

import json
from datetime import UTC, datetime

import pytest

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
from tests.importers.promises import any_value

ASK, ANSWER, FACT = "Is room 4 free?", "No, room 4 is taken.", "Room 4: booked until noon"
CALL = {"role": "assistant", "parts": [{"type": "tool_call", "id": "c1", "name": "rooms", "arguments": {"n": 4}}]}
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "rooms", "gen_ai.tool.call.result": FACT}


def during(start, end, *arguments, **fields):
    return span(*arguments, startTimeUnixNano=start * 1000, endTimeUnixNano=end * 1000, **fields)


def agent(name, **more):
    return {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name, **more}


def llm(question, answer, **more):
    return {
        "openinference.span.kind": "LLM",
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.content": question,
        "llm.output_messages.0.message.content": answer,
        **more,
    }


@pytest.fixture
def recorded(ledger, tmp_path):
    def record(*spans):
        run = load(ledger, tmp_path / "trace.json", request(*spans)).runs[0]
        assert load(ledger, tmp_path / "trace.json", request(*spans)).records == 0
        return records(ledger, run)

    return record


def rests_on(ledger, later, earlier, run=TRACE):
    return sid(earlier) in [each.name for each in ledger.blame((run, sid(later))).records]


def outcome(found):
    return found[found["outcome"].record.links[0].name]


def people(found):
    return [each.content for each in found.values() if getattr(each.record, "actor", None) == "human"]


def test_the_vercel_ai_sdk(ledger, recorded):
    asked = [{"toolCallId": "c1", "toolName": "rooms", "input": '{"n": 4}'}]
    first = [{"role": "user", "content": [{"type": "text", "text": ASK}]}]
    result = {"type": "tool-result", "toolCallId": "c1", "toolName": "rooms", "output": {"type": "text", "value": FACT}}
    replayed = {"role": "assistant", "content": [{"type": "tool-call", **asked[0], "input": {"n": 4}}]}
    call = {"ai.operationId": "ai.generateText.doGenerate", "ai.model.id": "m", "ai.settings.maxOutputTokens": "9"}
    tool = {"ai.operationId": "ai.toolCall", "ai.toolCall.name": "rooms", "ai.toolCall.id": "c1"}
    outer = {"ai.operationId": "ai.generateText", "ai.telemetry.functionId": "desk", "ai.prompt": {"prompt": ASK}}
    second = {"ai.prompt.messages": [*first, replayed, {"role": "tool", "content": [result]}]}
    found = recorded(
        span(2, 1, {**call, "ai.prompt.messages": first, "ai.response.toolCalls": asked}),
        span(3, 1, {**tool, "ai.toolCall.result": json.dumps(FACT)}),
        span(4, 1, {**call, **second, "ai.response.text": ANSWER, "ai.usage.promptTokens": 12}),
        span(1, None, {**outer, "ai.response.text": ANSWER, "ai.telemetry.metadata.ledger_subjects": "guest-1"}),
    )
    assert [(each.record.name, each.agent) for each in of_kind(found, "decision")] == [
        (sid(2), "desk"),
        (sid(4), "desk"),
    ]
    assert outcome(found).content == ANSWER and outcome(found).evidence[1:] == [sid(2), sid(3)]
    assert outcome(found).metadata["usage"] == {"input_tokens": 12}
    assert outcome(found).metadata["settings"] == {"max_output_tokens": "9"}
    assert people(found) == [ASK] and of_kind(found, "subjects")[0].content == ["guest-1"]


def node(name, step, given, returned):
    metadata = {"langgraph_node": name, "langgraph_step": step}
    return {"openinference.span.kind": "CHAIN", "metadata": metadata, "input.value": given, "output.value": returned}


def test_a_graphs_nodes_are_agents_and_its_result_is_the_outcome(ledger, recorded):
    graph = {"openinference.span.kind": "CHAIN", "input.value": {"question": ASK}}
    found = recorded(
        during(11, 12, 3, 2, {"openinference.span.kind": "TOOL", "output.value": FACT}, name="rooms"),
        during(10, 13, 2, 1, node("look", 1, ASK, {"fact": FACT}), name="look"),
        during(21, 22, 5, 4, llm(f"{ASK} {FACT.upper()}", "Give it away", metadata={"langgraph_node": "clerk"})),
        during(20, 23, 4, 1, node("clerk", 2, FACT, {"verdict": "Refuse"}), name="clerk"),
        during(1, 30, 1, None, {**graph, "output.value": {"question": ASK, "verdict": "Refuse"}}),
    )
    assert (found[sid(3)].agent, found[sid(5)].agent) == ("look", "clerk") and rests_on(ledger, 5, 3)
    assert outcome(found).content["verdict"] == "Refuse" and people(found) == [ASK]


@pytest.mark.parametrize(("beside", "is_codes"), [({}, False), ({"approved": False}, True), ({"to": "clerk"}, True)])
def test_a_result_is_the_last_answer_only_if_code_added_nothing(recorded, beside, is_codes):
    state = {"question": ASK, "approved": True}
    graph = {"openinference.span.kind": "CHAIN", "input.value": state}
    returned = {**state, "answer": ANSWER, **beside}
    found = recorded(span(2, 1, llm(ASK, ANSWER)), span(1, None, {**graph, "output.value": returned}))
    assert outcome(found).content == (returned if is_codes else ANSWER)


@pytest.mark.parametrize("how", ["overlapping", "in one step"])
def test_a_branch_does_not_rest_on_one_beside_it(ledger, recorded, how):
    end, step = (40, 2) if how == "overlapping" else (19, 1)
    recorded(
        during(11, 12, 3, 2, llm("Left?", "The left one is free")),
        during(10, end, 2, 1, node("left", 1, ASK, "free"), name="left"),
        during(21, 22, 5, 4, llm("Right?", "The right one is taken")),
        during(20, 23, 4, 1, node("right", step, ASK, "taken"), name="right"),
        during(51, 52, 6, 1, llm("Sum up", "One is free")),
        during(1, 60, 1, None, {"openinference.span.kind": "CHAIN", "input.value": ASK}),
    )
    assert not rests_on(ledger, 5, 3) and rests_on(ledger, 6, 3) and rests_on(ledger, 6, 5)


def test_traces_that_share_a_run_share_no_handoff(ledger, recorded):
    transfer = {"role": "assistant", "parts": [{"type": "tool_call", "id": "c1", "name": "transfer_to_billing"}]}
    other = {"traceId": "cd" * 16}
    found = recorded(
        span(2, 1, chat([said("user", "Ann's bill")], transfer, None)),
        span(1, None, agent("triage", **{"ledger.run": "day", "ledger.subjects": ["ann"]})),
        span(4, 1, chat([said("user", "Bob's scan")], "Fine", None), **other),
        span(1, None, agent("medical", **{"ledger.run": "day", "ledger.subjects": "bob"}), **other),
    )
    assert ledger.runs() == ["day"] and not of_kind(found, "step") and not rests_on(ledger, 4, 2, "day")
    assert [each.content for each in of_kind(found, "subjects")] == [["ann"], ["bob"]]
    assert found[f"{sid(1)}~2"].derived_from == [sid(4)]


def test_an_outer_agent_writes_its_subagents_prompts(ledger, recorded):
    def run(name, given, returned):
        return {"openinference.span.kind": "AGENT", "agent.name": name, "input.value": given, "output.value": returned}

    found = recorded(
        span(3, 2, llm(f"Find out: {ASK}", FACT)),
        span(2, 1, run("finder", f"Find out: {ASK}", FACT)),
        span(4, 1, {"openinference.span.kind": "AGENT", "output.value": "Finish(...)"}, name="ToolsAgentOutputParser"),
        span(1, None, run("lead", ASK, FACT)),
    )
    assert people(found) == [ASK] and [found[name].agent for name in found[sid(3)].evidence] == ["lead"]
    assert of_kind(found, "decision") == [outcome(found)] == [found[sid(3)]]


def test_a_result_with_another_id_than_its_call(ledger, recorded):
    first = [{"role": "user", "parts": [{"text": ASK}]}]
    asked = {"role": "model", "parts": [{"function_call": {"name": "rooms", "args": {}}}]}
    result = {"role": "user", "parts": [{"function_response": {"name": "rooms", "response": {"result": FACT}}}]}

    def call(contents, answer):
        return {
            "gcp.vertex.agent.llm_request": {"contents": contents},
            "gcp.vertex.agent.llm_response": {"content": answer},
        }

    tool = {**TOOL, "gen_ai.tool.call.id": "adk-1", "gen_ai.tool.call.result": {"result": FACT}}
    last = call([*first, asked, result], {"role": "model", "parts": [{"text": ANSWER}]})
    found = recorded(span(2, 1, call(first, asked)), span(3, 1, tool), span(4, 1, last), span(1, None, agent("desk")))
    assert found[sid(3)].derived_from == [sid(2)] and found[sid(4)].evidence[1:] == [sid(2), sid(3)]


def test_monocles_answer_is_not_its_status(recorded):
    def event(name, **attributes):
        return {
            "name": name,
            "attributes": [{"key": key, "value": any_value(item)} for key, item in attributes.items()],
        }

    events = [
        event("data.input", input=[json.dumps({"user": ASK})]),
        event("data.output", status_code="completed", response=json.dumps({"assistant": ANSWER})),
    ]
    found = recorded(span(1, None, {"monocle_apptrace.version": "1", "span.type": "inference"}, events=events))
    assert outcome(found).content == ANSWER and people(found) == [ASK]


@pytest.mark.parametrize(
    "more",
    [
        {"input.value": {"model": "m", "system": "Never bargain", "messages": [{"role": "user", "content": ASK}]}},
        {"llm.invocation_parameters": {"instructions": "Never bargain"}},
        {"gen_ai.system_instructions": [{"type": "text", "content": "Never bargain"}]},
    ],
)
def test_instructions_beside_the_messages_are_bound(recorded, more):
    found = recorded(span(1, None, llm(ASK, ANSWER, **more)))
    assert shown(found, found[sid(1)]) == ["Never bargain", ASK]


def test_instructions_beside_a_system_message_are_bound_too(recorded):
    context = [said("system", "Be brief"), said("user", ASK)]
    found = recorded(span(1, None, {**chat(context, ANSWER), "gen_ai.system_instructions": "Never bargain"}))
    assert shown(found, found[sid(1)]) == ["Never bargain", "Be brief", ASK]


def test_a_stored_prompts_variables_are_bound_and_its_text_is_a_gap(recorded):
    stored = {"id": "pmpt_1", "variables": {"guest": "Ann"}}
    found = recorded(span(1, None, llm(ASK, ANSWER, **{"llm.invocation_parameters": {"prompt": stored}})))
    assert {"prompt": stored} in shown(found, found[sid(1)]) and "provider holds" in of_kind(found, "gap")[0].content


def test_reasoning_that_only_the_raw_response_has_is_kept(recorded):
    message = {"role": "assistant", "content": ANSWER, "reasoning_content": "It is booked."}
    found = recorded(span(1, None, llm(ASK, ANSWER, **{"output.value": {"choices": [{"message": message}]}})))
    assert found[sid(1)].content == {"content": ANSWER, "reasoning": "It is booked."}


def test_a_context_that_was_cut_keeps_its_roles_and_has_a_gap(ledger, recorded):
    context = json.dumps([said("system", "Be brief"), said("user", ASK), said("user", f"I read: {FACT}")])[:-15]
    found = recorded(span(2, 1, TOOL), span(3, 1, chat(context, ANSWER)), span(1, None, agent("desk")))
    assert shown(found, found[sid(3)])[:2] == ["Be brief", ASK] and rests_on(ledger, 3, 2)
    assert "cut" in of_kind(found, "gap")[0].content and not ledger.attribution(TRACE).proceed


def test_a_result_keeps_its_digits_and_its_nan(ledger, recorded):
    result = '{"fare": 12345678901234567.89, "delay": NaN}'
    carried = '[{"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": ' + result + "}]}]"
    context = json.dumps([said("user", ASK), CALL])[:-1] + ", " + carried[1:]
    found = recorded(
        span(2, 1, chat([said("user", ASK)], CALL)),
        span(3, 1, {**TOOL, "gen_ai.tool.call.result": result}),
        span(4, 1, chat(context, ANSWER)),
        span(1),
    )
    assert found[sid(3)].content == result and found[sid(4)].evidence[1:] == [sid(2), sid(3)]


def test_the_console_exporters_128_attributes_are_a_gap(ledger, tmp_path):
    attributes = {f"llm.input_messages.{n}.message.content": f"turn {n}" for n in range(127)}
    saved = {
        "context": {"trace_id": "1", "span_id": "1"},
        "attributes": {**attributes, "openinference.span.kind": "LLM"},
    }
    found = records(ledger, load(ledger, tmp_path / "spans", saved).runs[0])
    assert all("limit" in each.content for each in [*of_kind(found, "gap"), outcome(found)])


def layer(library, *spans):
    return {"resourceSpans": [{"scopeSpans": [{"scope": {"name": library}, "spans": list(spans)}]}]}


FULL, BLIND = chat([said("user", ASK)], ANSWER), {"gen_ai.operation.name": "chat"}


def answered(call, number):
    return {**call, "gen_ai.response.id": f"r{number}"}


@pytest.mark.parametrize(
    ("first", "second", "library", "expected"),
    [
        (answered(BLIND, 1), answered(FULL, 1), "other", [3]),
        (answered(FULL, 1), answered(FULL, 1), "other", [2]),
        (FULL, FULL, "other", [2]),
        (FULL, FULL, "same", [2, 3]),
        (answered(FULL, 1), answered(FULL, 2), "other", [2, 3]),
        (FULL, chat([said("user", ASK)], "Yes"), "other", [2, 3]),
    ],
)
def test_calls_that_overlap_are_one_only_if_two_layers_report_them(ledger, tmp_path, first, second, library, expected):
    saved = [layer("same", during(11, 12, 2, 1, first), during(1, 20, 1)), layer(library, during(10, 13, 3, 1, second))]
    load(ledger, tmp_path / "trace", saved)
    assert [each.record.name for each in of_kind(records(ledger, TRACE), "decision")] == [*map(sid, expected)]


def test_a_layer_in_a_trace_of_its_own_is_no_second_decision(ledger, tmp_path):
    blind = during(11, 12, 2, None, answered(BLIND, 1), traceId="cd" * 16)
    result = load(
        ledger, tmp_path / "trace", [layer("a", blind), layer("b", during(10, 13, 3, None, answered(FULL, 1)))]
    )
    assert (result.decisions, result.gaps) == (1, 0)


def test_a_call_that_continues_a_response_rests_on_it(ledger, recorded):
    later = llm("Sure?", "Yes", **{"llm.invocation_parameters": {"previous_response_id": "r1"}})
    other = {"traceId": "cd" * 16}
    recorded(
        span(1, None, answered(FULL, 1) | {"ledger.run": "chat"}),
        span(2, None, later | {"ledger.run": "chat"}, **other),
    )
    assert rests_on(ledger, 2, 1, "chat")


def log(number, time, name, body):
    record = {"traceId": TRACE, "spanId": sid(number), "eventName": name, "timeUnixNano": time, "body": any_value(body)}
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}


LOGS = [
    log(1, 1, "gen_ai.system.message", {"content": "Be brief"}),
    log(1, 2, "gen_ai.user.message", {"content": ASK}),
    log(1, 3, "gen_ai.choice", {"index": 0, "message": {"role": "assistant", "content": ANSWER}}),
]


@pytest.mark.parametrize("attributes", [BLIND, {}, None], ids=["a call's span", "the application's", "no span"])
def test_content_in_log_records(ledger, tmp_path, attributes):
    spans = [] if attributes is None else [request(span(1, None, attributes))]
    saved = lines([*reversed(LOGS), log(1, 4, "", "A line of the application's"), *spans, *LOGS])
    result = load(ledger, tmp_path / "trace", saved)
    found = records(ledger, TRACE)
    [decision] = of_kind(found, "decision")
    assert (shown(found, decision), decision.content) == (["Be brief", ASK], ANSWER)
    assert "application's" not in all_text(ledger) and "passed over: 1" in result.notes[-1]
    assert load(ledger, tmp_path / "trace", saved).records == 0


def test_attributes_give_an_answer_its_discourse(ledger, recorded):
    objects = {"ledger.act": "challenge", "ledger.relationship": "contradicts", "ledger.thesis": "It is free"}
    recorded(
        during(2, 3, 2, 1, chat([said("user", ASK)], ANSWER, "clerk")),
        during(5, 6, 4, 3, chat([said("user", f"Check: {ANSWER}")], "The guest has left", "critic")),
        during(4, 7, 3, 1, objects),
        during(1, 9, 1),
    )
    claim, objection = ledger.records(run=TRACE, kind="message")
    assert (claim.agent, objection.agent, objection.content) == ("clerk", "critic", "The guest has left")
    assert objection.linked("responding_to") == [claim]


def test_an_unknown_act_costs_no_call(recorded):
    found = recorded(span(1, None, {**FULL, "ledger.act": "mumble"}))
    assert outcome(found).content == ANSWER and "ledger.act" in of_kind(found, "gap")[0].content


def test_a_records_time_is_when_it_happened(ledger, recorded):
    then = int(datetime(2025, 3, 4, tzinfo=UTC).timestamp()) * 10**6
    found = recorded(during(then - 5, then, 1, None, FULL))
    assert {each.record.time for each in found.values()} == {then}


def test_a_model_in_a_convention_that_is_not_read_is_no_quiet_success(ledger, tmp_path):
    result = load(ledger, tmp_path / "trace", request(span(1, None, {"gen_ai.request.model": "m", "acme.said": "No"})))
    assert (result.model_calls, result.decisions) == (1, 0) and "no decision" in result.warnings[0]


def test_a_graphs_growing_state_is_not_stored_with_every_node(ledger, recorded):
    state, spans = [{"role": "user", "content": ASK}], []
    for number in range(2, 42):
        answer = {"role": "assistant", "content": f"Answer number {number}."}
        spans.append(span(100 + number, number, chat(state, answer, None)))
        spans.append(span(number, 1, node("talk", number, {"messages": state}, {"messages": [answer]}), name="talk"))
        state = [*state, answer]
    recorded(*spans, span(1))
    assert all_text(ledger).count("Answer number 2.") == 2  # as the answer, and as the state has it
