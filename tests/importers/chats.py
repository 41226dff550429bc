"""One conversation in each layout of messages: instructions, a question, a tool's call, its result and an answer."""

import json

RULE, ASK, RESULT, ANSWER = "Be brief", "Is room 4 free?", "Room 4: taken until noon", "Not before noon."
ARGUMENTS = {"room": 4}
_JSON = json.dumps(ARGUMENTS)

_LANGCHAIN = [
    ("system", "SystemMessage", {"content": RULE}),
    ("human", "HumanMessage", {"content": ASK, "additional_kwargs": {}, "name": None}),
    ("ai", "AIMessage", {"content": "", "tool_calls": [{"name": "rooms", "args": ARGUMENTS, "id": "c1"}]}),
    ("tool", "ToolMessage", {"content": RESULT, "tool_call_id": "c1", "status": "success"}),
    ("ai", "AIMessage", {"content": ANSWER, "tool_calls": [], "invalid_tool_calls": []}),
]


def _parts(role, **part):
    return {"role": role, "parts": [part]}


def _content(role, **part):
    return {"role": role, "content": [part]}


def _pydantic(kind, part_kind, **part):
    return {"kind": kind, "parts": [{"part_kind": part_kind, **part}]}


def _gemini(call, response):
    return [
        _parts("user", text=ASK),
        _parts("model", text=None, **{call: {"id": "c1", "name": "rooms", "args": ARGUMENTS}}),
        _parts("user", **{response: {"name": "rooms", "response": RESULT}}),
        _parts("model", text=ANSWER),
    ]


LAYOUTS = {
    "OpenAI chat": [
        {"role": "system", "content": RULE},
        {"role": "user", "content": ASK},
        {"role": "assistant", "tool_calls": [{"id": "c1", "function": {"name": "rooms", "arguments": _JSON}}]},
        {"role": "tool", "tool_call_id": "c1", "content": RESULT},
        {"role": "assistant", "content": ANSWER, "refusal": None},
    ],
    "OpenAI Responses": {
        "instructions": RULE,
        "input": [
            _content("user", type="input_text", text=ASK),
            {"type": "function_call", "call_id": "c1", "name": "rooms", "arguments": _JSON},
            {"type": "function_call_output", "call_id": "c1", "output": RESULT},
            {"type": "message", **_content("assistant", type="output_text", text=ANSWER, annotations=[])},
        ],
    },
    "Anthropic": {
        "system": [{"type": "text", "text": RULE}],
        "messages": [
            {"role": "user", "content": ASK},
            _content("assistant", type="tool_use", id="c1", name="rooms", input=ARGUMENTS),
            _content("user", type="tool_result", tool_use_id="c1", content=[{"type": "text", "text": RESULT}]),
            _content("assistant", type="text", text=ANSWER),
        ],
    },
    "Gemini": {
        "systemInstruction": {"parts": [{"text": RULE}]},
        "contents": _gemini("functionCall", "functionResponse"),
    },
    "Gemini's SDK": {"config": {"system_instruction": RULE}, "contents": _gemini("function_call", "function_response")},
    "Bedrock": {
        "system": [{"text": RULE}],
        "messages": [
            _content("user", text=ASK),
            _content("assistant", toolUse={"toolUseId": "c1", "name": "rooms", "input": ARGUMENTS}),
            _content("user", toolResult={"toolUseId": "c1", "content": [{"text": RESULT}]}),
            _content("assistant", text=ANSWER),
        ],
    },
    "LangChain dumpd": [
        {"lc": 1, "type": "constructor", "id": ["langchain", "schema", "messages", name], "kwargs": fields}
        for _, name, fields in _LANGCHAIN
    ],
    "LangChain to_dict": [{"type": kind, "data": {"type": kind, **fields}} for kind, _, fields in _LANGCHAIN],
    "LangGraph state": {"messages": [{"type": kind, **fields} for kind, _, fields in _LANGCHAIN]},
    "Pydantic AI": [
        {**_pydantic("request", "user-prompt", content=ASK), "instructions": RULE},
        _pydantic("response", "tool-call", tool_name="rooms", args=_JSON, tool_call_id="c1"),
        _pydantic("request", "tool-return", tool_name="rooms", content=RESULT, tool_call_id="c1"),
        _pydantic("response", "text", content=ANSWER),
    ],
    "ShareGPT": [
        {"from": "system", "value": RULE},
        {"from": "human", "value": ASK},
        {"from": "function_call", "value": json.dumps({"id": "c1", "name": "rooms", "arguments": ARGUMENTS})},
        {"from": "observation", "value": RESULT},
        {"from": "gpt", "value": ANSWER},
    ],
    "OpenTelemetry": [
        _parts("system", type="text", content=RULE),
        _parts("user", type="text", content=ASK),
        _parts("assistant", type="tool_call", id="c1", name="rooms", arguments=ARGUMENTS),
        _parts("tool", type="tool_call_response", id="c1", response=RESULT),
        _parts("assistant", type="text", content=ANSWER),
    ],
    "Vercel": [
        {"role": "system", "content": RULE},
        _content("user", type="text", text=ASK),
        _content("assistant", type="tool-call", toolCallId="c1", toolName="rooms", input=ARGUMENTS),
        _content("tool", type="tool-result", toolCallId="c1", output={"type": "text", "value": RESULT}),
        _content("assistant", type="text", text=ANSWER),
    ],
}


def damaged(value, chance):
    """A copy in which some values are of the wrong type, and some fields are missing."""
    if chance.random() < 0.08:
        return chance.choice([None, 0, 1.5, True, "", "x", "[", [], [[]], [None], {}, {"type": []}, {"role": "tool"}])
    if isinstance(value, dict):
        return {key: damaged(item, chance) for key, item in value.items() if chance.random() > 0.04}
    return [damaged(item, chance) for item in value] if isinstance(value, list) else value
