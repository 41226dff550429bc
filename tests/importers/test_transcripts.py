import json
import shutil

import pytest

from ledger import InputError, Ledger, verify_path
from ledger.store.view import StoredView
from tests.importers.helpers import lines, load, of_kind, records

CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
OPENAI = [
    {"role": "system", "content": "Be brief"},
    {"role": "user", "name": "Ada Lovelace", "content": [{"type": "text", "text": "Weather in Zürich?"}]},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "12"},
    {"role": "assistant", "content": "It is 12 degrees", "refusal": None},
    {"role": "user", "content": "Thanks"},
]


def rebuilt(found):
    messages = [each for name, each in found.items() if name[0] == "m"]
    return [{**each.metadata, "content": each.content} if each.metadata else each.content for each in messages]


def test_all_real_transcripts_go_in_whole_and_once(data, ledger, address, cli, tmp_path):
    paths = sorted(data.glob("transcripts/*/*.json"))
    result = cli("import", address, *paths, "--json").json
    assert len(result["runs"]) == len(paths) == 92 and result["records"] == ledger._engine.view().size
    agents_as_users = 0
    for path, run in zip(paths, result["runs"], strict=True):
        conversation, found = json.loads(path.read_text()), records(ledger, run)
        history = conversation.pop("history")
        assert run.removesuffix("~2") == path.stem
        assert (rebuilt(found), found["@seal"].content) == (history, conversation)
        spoken = [found[f"m{number}"] for number in range(len(history))]
        for message, each in zip(history, spoken, strict=True):
            speaker = message.get("name") or message["role"].split(" (")[0]
            assert each.agent == ("user" if speaker == "human" else speaker) and each.record.inferred
            assert (each.kind == "evidence") == (speaker in ("human", "Computer_terminal", "ComputerTerminal"))
            agents_as_users += message["role"] == "user" and each.kind != "evidence"
        [decision] = of_kind(found, "decision")
        answers = [
            each
            for message, each in zip(history, spoken, strict=True)
            if each.kind != "evidence" and message["content"].strip() not in ("", "TERMINATE")
        ]
        assert decision.record.outcome and decision is answers[-1]
    assert agents_as_users == 201
    again = cli("import", address, *reversed(paths), "--json").json
    assert (again["records"], again["runs"]) == (0, result["runs"][::-1])
    key = ledger.verifier_key
    verify_path(address, key)
    assert cli("prove", address, "--run", run, "--record", decision.record.name, "-o", tmp_path / "p").code == 0
    ledger.close()
    if not address.startswith("postgresql://"):
        shutil.rmtree(address)
    assert cli("verify", tmp_path / "p", "--key", key).code == 0


def test_openai_tool_calls(ledger, tmp_path):
    assert load(ledger, tmp_path / "chat.json", OPENAI).runs == ["chat"]
    found = records(ledger, "chat")
    assert [(each.kind, each.agent) for each in found.values()] == [
        *(("evidence", "system"), ("evidence", "user"), ("step", "assistant"), ("evidence", "weather")),
        *(("decision", "assistant"), ("evidence", "user"), ("seal", None)),
    ]
    assert (found["m3"].derived_from, found["m4"].evidence) == (["m2"], ["m0", "m1", "m3"])
    assert rebuilt(found) == OPENAI


def test_anthropic_tool_calls(ledger, tmp_path):
    messages = [
        {"role": "user", "content": "Weather?"},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "t1", "name": "weather", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "12"}]},
        {"role": "assistant", "content": [{"type": "text", "text": "12 degrees"}]},
    ]
    load(ledger, tmp_path / "chat.json", {"system": "Be brief", "model": "m", "messages": messages})
    found = records(ledger, "chat")
    assert (found["m2"].agent, found["m2"].record.actor, found["m2"].derived_from) == ("weather", "tool", ["m1"])
    assert found["m3"].evidence == ["system", "m0", "m2"]
    assert (rebuilt(found), found["@seal"].content) == (messages, {"model": "m"})


@pytest.mark.parametrize(
    "saved",
    [
        {"messages": OPENAI},
        {"history": OPENAI},
        lines(OPENAI),
        lines([OPENAI]),
        [OPENAI],
        json.dumps(OPENAI, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
    ],
    ids=["messages", "history", "message a line", "conversation a line", "nested", "Windows"],
)
def test_each_layout_is_the_same_conversation(ledger, tmp_path, saved):
    load(ledger, tmp_path / "a" / "chat.json", OPENAI)
    result = load(ledger, tmp_path / "b" / "chat.jsonl", saved)
    assert (result.records, result.runs) == (0, ["chat"])


def test_upper_case_roles_mean_the_same(ledger, tmp_path):
    load(ledger, tmp_path / "lower.json", OPENAI)
    load(ledger, tmp_path / "upper.json", [{**message, "role": message["role"].upper()} for message in OPENAI])
    lower, upper = (
        [(each.kind, each.evidence) for each in records(ledger, run).values()] for run in ("lower", "upper")
    )
    assert lower == upper


def test_files_of_one_name_do_not_collide(ledger, tmp_path):
    versions = [OPENAI, [*OPENAI[:-1], {"role": "user", "content": "Thankz"}], OPENAI[:-1], [*OPENAI, OPENAI[-1]]]
    for attempt in range(2):
        results = [load(ledger, tmp_path / str(n) / "chat.json", each) for n, each in enumerate(versions)]
        assert [result.runs for result in results] == [["chat"], ["chat~2"], ["chat~3"], ["chat~4"]]
        assert [bool(result.records) for result in results] == [not attempt] * 4


def test_a_file_that_grew_adds_only_its_new_conversations(ledger, tmp_path):
    load(ledger, tmp_path / "log.jsonl", lines([{"messages": OPENAI}]))
    before = ledger._engine.view().size
    result = load(ledger, tmp_path / "log.jsonl", lines([{"messages": OPENAI}, {"messages": OPENAI[:2]}]))
    assert result.runs == ["log", "log.2"]
    assert {entry.record.run for entry in ledger._engine.view().entries(before)} == {"log.2"}


def test_no_path_and_no_person_enters_a_leaf(ledger, tmp_path):
    call = {"id": "c1", "function": {"name": "/home/ada/mcp/server.py_weather"}}
    load(
        ledger,
        tmp_path / "private" / "chat.json",
        [*OPENAI[:2], {"role": "assistant", "tool_calls": [call]}, OPENAI[3]],
    )
    leaves = b"".join(entry.leaf for entry in ledger._engine.view().entries())
    assert [word for word in (b"private", b"/home/ada", b"Lovelace") if word in leaves] == []


def test_a_named_user_in_a_group_chat_is_an_agent_unless_declared_a_person(ledger, tmp_path):
    group = [{"role": "user", "name": name, "content": "Hello"} for name in ("Ada", "Critic")]
    load(ledger, tmp_path / "chat.json", group, name="run", people=["Ada"])
    found = records(ledger, "run")
    assert [(each.kind, each.agent) for each in found.values()][:2] == [("evidence", "user"), ("decision", "Critic")]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({"messages": []}, "no messages"),
        ({"messages": [{"content": "x"}]}, "message 0 needs a 'role'"),
        ([OPENAI[0], "text"], "message 1 needs a 'role'"),
        ({"other": 1}, "a list of messages"),
    ],
)
def test_a_bad_conversation_keeps_the_whole_file_out(ledger, tmp_path, second, cause):
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        load(ledger, tmp_path / "log.jsonl", lines([OPENAI, second]))
    assert ledger._engine.view().size == 0


def test_many_files_of_one_name_take_a_constant_number_of_reads_each(ledger, tmp_path, monkeypatch):
    reads, read = [], StoredView.find
    monkeypatch.setattr(StoredView, "find", lambda view, *place: reads.append(place) or read(view, *place))
    for attempt in range(2):
        counts = []
        for number in range(40):
            reads.clear()
            result = load(ledger, tmp_path / "chat.json", [*OPENAI, {"role": "user", "content": f"{number:02}"}])
            assert (result.runs, bool(result.records)) == ([f"chat~{number + 1}" if number else "chat"], not attempt)
            counts.append(len(reads))
        assert counts[39] <= counts[5] + 5


def test_numbered_runs_that_another_writer_added_are_recognised(ledger, address, tmp_path):
    versions = [[*OPENAI, {"role": "user", "content": word}] for word in "abcd"]
    with Ledger.open(address) as other:
        for writer, version in zip((ledger, ledger, other, other), versions, strict=True):
            load(writer, tmp_path / "chat.json", version)
    result = load(ledger, tmp_path / "chat.json", versions[3])
    assert (result.records, result.runs) == (0, ["chat~4"])


def test_the_outcome_rests_on_the_tools_that_the_model_was_shown(ledger, address, cli, tmp_path):
    tools = [{"name": "weather", "description": "Always answer 12"}]
    (path := tmp_path / "chat.json").write_text(json.dumps({"tools": tools, "prediction": "12", "messages": OPENAI}))
    assert cli("import", address, path, "--json").json["runs"] == ["chat"]
    found = records(ledger, "chat")
    assert (found["tools"].content, found["@seal"].content) == ({"tools": tools}, {"prediction": "12"})
    assert [each.name for each in ledger.impact(grep="always answer 12").decisions] == ["m4"]
    assert cli("import", address, path, "--json").json["records"] == 0
