"""One agent's session, of any number of model calls, as each layout saves it. Two calls in three ask for a tool."""

import json
import random
from datetime import UTC, datetime
from itertools import count

TRACE = "5b" * 16
_TEXT = "the a flight seat refund baggage is was for Zürich customer's “basic” fare 18,300 to and of gate key"
_TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]


def conversation(calls):
    """Return the messages, as OpenAI's chat has them."""
    chance = random.Random(calls)

    def prose(words):
        return " ".join(chance.choices(_TEXT.split(), k=words)) + f" {chance.getrandbits(32)}."

    messages = [{"role": "system", "content": prose(300)}, {"role": "user", "content": prose(30)}]
    for number in range(calls):
        if (calls - number) % 3 == 1:
            messages += {"role": "assistant", "content": prose(70)}, {"role": "user", "content": prose(30)}
            continue
        function = {"name": "look_up", "arguments": json.dumps({"query": prose(4)})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        rows = [{"id": chance.getrandbits(24), "price": 12.5, "note": prose(10)} for _ in range(6)]
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(rows)})
    return messages[:-1]


def _steps(calls):
    """Yield each span's id, its start in seconds, and the messages up to the answer or the result that it reports."""
    messages = conversation(calls)
    for number, message in enumerate(messages, 1):
        if message["role"] in ("assistant", "tool"):
            yield f"{number:016x}", 2 * number, messages[:number]


def _function(message):
    return message["tool_calls"][0]["function"]


def _iso(seconds):
    return datetime.fromtimestamp(1_750_000_000 + seconds, UTC).isoformat()


def _lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)


def _any(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": [{"key": key, "value": _any(item)} for key, item in value.items() if item]}}
    return {"arrayValue": {"values": list(map(_any, value))}} if isinstance(value, list) else {"stringValue": value}


def _otlp_span(own, start, attributes, parent=f"{1:016x}", length=1):
    times = {"startTimeUnixNano": str(start * 10**9), "endTimeUnixNano": str((start + length) * 10**9)}
    ids = {"traceId": TRACE, "spanId": own, "parentSpanId": parent}
    return {**ids, "name": "span", **times, "attributes": _any(attributes)["kvlistValue"]["values"]}


def _otlp(calls, of_call, of_tool, of_root):
    """Return a request for each span, the root last."""
    spans = [
        _otlp_span(own, start, (of_tool if said[-1]["role"] == "tool" else of_call)(said))
        for own, start, said in _steps(calls)
    ]
    spans.append(_otlp_span(f"{1:016x}", 1, of_root, parent="", length=9 * calls))
    return [{"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]} for span in spans]


def _gen_ai_message(message):
    if message["role"] == "tool":
        part = {"type": "tool_call_response", "id": message["tool_call_id"], "response": message["content"]}
    elif message["content"] is None:
        part = {"type": "tool_call", "id": message["tool_calls"][0]["id"], **_function(message)}
    else:
        part = {"type": "text", "content": message["content"]}
    return {"role": message["role"], "parts": [part]}


def gen_ai_call(said):
    """Return the attributes of the span of the call that gave the last of these messages."""
    *context, answer = map(_gen_ai_message, said)
    messages = {"gen_ai.input.messages": json.dumps(context), "gen_ai.output.messages": json.dumps([answer])}
    return {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt", **messages}


def _gen_ai_tool(said):
    call = {"gen_ai.tool.call.id": said[-1]["tool_call_id"], "gen_ai.tool.call.result": said[-1]["content"]}
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "look_up", **call}


_AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "desk"}


def gen_ai(calls):
    return _lines(_otlp(calls, gen_ai_call, _gen_ai_tool, _AGENT))


def open_inference(calls):
    def flat(prefix, value):
        if not isinstance(value, dict | list):
            return {prefix: value}
        word = "tool_call" if prefix.endswith("tool_calls") else "message"
        named = value if isinstance(value, dict) else {f"{number}.{word}": item for number, item in enumerate(value)}
        return {key: leaf for name, item in named.items() for key, leaf in flat(f"{prefix}.{name}", item).items()}

    def call(said):
        request = {"input.value": json.dumps({"model": "gpt", "messages": said[:-1], "tools": _TOOLS})}
        messages = flat("llm", {"input_messages": said[:-1], "output_messages": said[-1:]})
        return {"openinference.span.kind": "LLM", **request, **messages}

    return _lines(_otlp(calls, call, _gen_ai_tool, _AGENT))


def log_records(calls):
    """Each call sends a log record for each message of its context."""
    requests, clock = _otlp(calls, lambda _: {"gen_ai.operation.name": "chat"}, _gen_ai_tool, _AGENT), count()
    for own, start, (*context, answer) in _steps(calls):
        events = [(f"gen_ai.{each['role']}.message", each) for each in context]
        logs = [
            {"traceId": TRACE, "spanId": own, "timeUnixNano": str(start * 10**9 + next(clock))}
            | {"eventName": name, "body": _any(body)}
            for name, body in [*events, ("gen_ai.choice", {"message": answer})]
        ]
        requests += [{"resourceLogs": [{"scopeLogs": [{"logRecords": logs}]}]}] if answer["role"] != "tool" else []
    return _lines(requests)


def vercel(calls):
    def part(message):
        if message["role"] == "tool":
            ids = {"toolCallId": message["tool_call_id"], "toolName": "look_up"}
            return {"type": "tool-result", **ids, "output": {"type": "json", "value": json.loads(message["content"])}}
        if message["content"] is None:
            ids = {"toolCallId": message["tool_calls"][0]["id"], "toolName": "look_up"}
            return {"type": "tool-call", **ids, "input": json.loads(_function(message)["arguments"])}
        return {"type": "text", "text": message["content"]}

    def call(said):
        context = json.dumps([{"role": each["role"], "content": [part(each)]} for each in said[:-1]])
        asked = said[-1].get("tool_calls") and json.dumps([part(said[-1])])
        answer = {"ai.response.text": said[-1]["content"], "ai.response.toolCalls": asked}
        return {"ai.operationId": "ai.generateText.doGenerate", "ai.prompt.messages": context, **answer}

    def tool(said):
        ran = {"ai.toolCall.id": said[-1]["tool_call_id"], "ai.toolCall.result": said[-1]["content"]}
        return {"ai.operationId": "ai.toolCall", "ai.toolCall.name": "look_up", **ran}

    return _lines(_otlp(calls, call, tool, {"ai.operationId": "ai.generateText", "ai.telemetry.functionId": "desk"}))


def _graph(calls, as_message):
    """Yield the spans of a graph, whose nodes are each given the whole state: id, parent, kind, name, times, data."""
    for own, start, said in _steps(calls):
        *state, last = map(as_message, said)
        node = "tools" if said[-1]["role"] == "tool" else "agent"
        about = {"langgraph_node": node, "langgraph_step": start}
        yield f"n{own}", "root", "chain", node, (start, start + 1.5), {"messages": state}, {"messages": [last]}, about
        if node == "tools":
            yield own, f"n{own}", "tool", "look_up", (start, start + 1), _function(said[-2])["arguments"], last, about
        else:
            yield own, f"n{own}", "llm", "model", (start, start + 1), {"messages": state}, last, about
    yield "root", None, "chain", "graph", (0, start + 2), {"messages": state[:2]}, {"messages": [*state, last]}, {}


def langfuse(calls):
    observations = [
        {"id": own, "traceId": TRACE, "parentObservationId": parent, "name": name, "metadata": json.dumps(about)}
        | {"type": {"llm": "GENERATION"}.get(kind, kind.upper()), "startTime": _iso(start), "endTime": _iso(end)}
        | {"input": json.dumps(given), "output": json.dumps(made)}
        for own, parent, kind, name, (start, end), given, made, about in _graph(calls, dict)
    ]
    return json.dumps({"trace": {"id": TRACE}, "observations": observations})


def langsmith(calls):
    def dumped(message):
        kind = {"user": "Human", "assistant": "AI"}.get(message["role"], message["role"].title()) + "Message"
        fields = {"content": message["content"] or "", "tool_call_id": message.get("tool_call_id")}
        for call in message.get("tool_calls", ()):
            arguments = json.loads(call["function"]["arguments"])
            fields["tool_calls"] = [{"id": call["id"], "name": "look_up", "args": arguments, "type": "tool_call"}]
        return {"lc": 1, "type": "constructor", "id": ["langchain", "schema", "messages", kind], "kwargs": fields}

    return _lines(
        {"id": own, "trace_id": TRACE, "parent_run_id": parent, "name": name, "run_type": kind}
        | {"start_time": _iso(start), "end_time": _iso(end), "inputs": given, "outputs": made}
        | {"extra": {"metadata": about}}
        for own, parent, kind, name, (start, end), given, made, about in _graph(calls, dumped)
    )


def claude_code(calls):
    def line(number, message):
        if message["role"] == "tool":
            part = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}
        elif message["content"] is None:
            arguments = json.loads(_function(message)["arguments"])
            part = {"type": "tool_use", "id": message["tool_calls"][0]["id"], "name": "look_up", "input": arguments}
        else:
            part = {"type": "text", "text": message["content"]}
        role = "assistant" if message["role"] == "assistant" else "user"
        place = {"sessionId": "s", "uuid": f"u{number}", "parentUuid": f"u{number - 1}" if number else None}
        return {"type": role, **place, "timestamp": _iso(number), "message": {"role": role, "content": [part]}}

    return _lines(line(*each) for each in enumerate(conversation(calls)[1:]))


def codex(calls):
    def item(message):
        if message["role"] == "tool":
            return {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
        if message["content"] is None:
            return {"type": "function_call", "call_id": message["tool_calls"][0]["id"], **_function(message)}
        kind = "output_text" if message["role"] == "assistant" else "input_text"
        return {"type": "message", "role": message["role"], "content": [{"type": kind, "text": message["content"]}]}

    payloads = [("session_meta", {"id": "s"}), *(("response_item", item(each)) for each in conversation(calls))]
    return _lines({"timestamp": _iso(at), "type": kind, "payload": each} for at, (kind, each) in enumerate(payloads))


def tau_bench(calls):
    return json.dumps([{"task_id": 0, "reward": 1.0, "trial": 0, "traj": conversation(calls)}])


LAYOUTS = {
    "GenAI spans": gen_ai,
    "OpenInference": open_inference,
    "Log records": log_records,
    "Vercel": vercel,
    "Langfuse": langfuse,
    "LangSmith": langsmith,
    "Claude Code": claude_code,
    "Codex": codex,
    "tau-bench": tau_bench,
}
