"""The mapping's four promises, as properties of every real transcript. The expectations use none of the readers."""

import gzip
import json

import pytest

from ledger import Ledger
from ledger.importers import import_file
from ledger.mapping.layouts import read_messages
from ledger.mapping.messages import texts_in
from tests.importers.helpers import lines, records

PATTERNS = ("transcripts/*/*.json", "tool-calls/*.json", "exports/claude-code.jsonl", "exports/codex*")
TERMINALS = ("Computer_terminal", "ComputerTerminal")
TYPES = {"text", "input_text", "tool_use", "tool_result", "message", "function_call", "function_call_output"}


def conversations(path):
    """Yield each conversation of a file, and its messages."""
    if path.suffix == ".jsonl":
        log = [json.loads(line) for line in path.read_text().splitlines()]
        yield (
            log,
            [line.get("message") or line["payload"] for line in log if line["type"] not in ("summary", "session_meta")],
        )
        return
    document = json.loads(path.read_text())
    for each in document if isinstance(document, list) else [document]:
        yield each, each.get("history") or each.get("traj") or each["items"]


@pytest.fixture(scope="module")
def imported(data, tmp_path_factory):
    """For each conversation: itself, its messages, and its run's records."""
    paths = [path for pattern in PATTERNS for path in sorted(data.glob(pattern))]
    with Ledger.create(tmp_path_factory.mktemp("promises") / "audit") as ledger:
        found = [
            (conversation, messages, records(ledger, run))
            for path in paths
            for (conversation, messages), run in zip(conversations(path), import_file(ledger, path).runs, strict=True)
        ]
        ledger.verify(ledger.verifier_key, cores=1)
    assert (len(paths), len(found)) == (96, 195)
    return found


def spoken(messages, found):
    return [(message, found[f"m{number}"]) for number, message in enumerate(messages)]


def is_result(message):
    return (
        message.get("role") == "tool" or "function_call_output" in message.values() or has_part(message, "tool_result")
    )


def has_part(message, kind):
    return isinstance(message.get("content"), list) and message["content"][0]["type"] == kind


def test_nothing_is_dropped(imported):
    for conversation, _, found in imported:
        stored = {text for each in found.values() for text in texts_in([each.content, each.metadata])}
        for text in set(texts_in(conversation)) - stored - TYPES:
            assert set(texts_in(json.loads(text))) <= stored  # a call's arguments, which were JSON text


def test_no_false_independence_and_no_false_dependence(imported):
    for _, messages, found in imported:
        above, earlier = {}, []
        for message, each in spoken(messages, found):
            name, cited = each.record.name, each.derived_from + each.evidence
            above[name] = set(cited).union(*(above[other] for other in cited))
            assert {link.run for link in each.record.links} <= {each.record.run} and each.record.inferred
            if each.kind != "evidence":
                assert above[name] == set(earlier)
            elif is_result(message):
                call = message.get("tool_call_id") or message.get("call_id") or message["content"][0]["tool_use_id"]
                [caller] = each.derived_from
                assert call in str([found[caller].content, found[caller].metadata])
            earlier.append(name)
        assert sum(len(each.record.links) for each in found.values()) <= 4 * len(messages)


def test_no_guessed_speaker(imported):
    for _, messages, found in imported:
        for message, each in spoken(messages, found):
            who = message.get("name") if message.get("role") == "user" else None
            who = who or message.get("role", "assistant")
            is_person = who in ("user", "human") and not is_result(message)
            is_code = is_result(message) or who == "system" or message.get("name", who) in TERMINALS
            assert each.record.actor == ("human" if is_person else "tool" if is_code else None), message
            assert (each.kind == "evidence") == (is_person or is_code)
        [outcome] = [each for each in found.values() if each.kind == "decision"]
        assert outcome.record.outcome and outcome.content != "TERMINATE"


def graph(found):
    return [(each.kind, each.agent, each.derived_from, each.evidence) for each in found.values()]


def test_one_result_by_every_route(imported, ledger, tmp_path):
    """From a file of another form, and from JSON text as a span holds it."""
    with gzip.open(tmp_path / "all.jsonl.gz", "wt") as file:
        file.write(lines({"state": {"chat": messages}} for _, messages, _ in imported))
    runs = import_file(ledger, tmp_path / "all.jsonl.gz").runs
    for run, (_, messages, found) in zip(runs, imported, strict=True):
        assert graph(records(ledger, run)) == graph(found)
        for message, (_, each) in zip(read_messages(json.dumps(messages)), spoken(messages, found), strict=True):
            assert set(texts_in(message.content)) - {""} <= set(texts_in(each.content))
