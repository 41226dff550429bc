"""A text that mostly repeats an earlier agent's is a revision of it, though nobody declared that."""

import json
import random
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ledger import verify_proof
from ledger.lineage.text import alignment
from ledger.lineage.text.alignment import Comparison, WordChange, matches
from tests.attribution.test_real_data import rounds

DRAFT = "Claim 17 is for a burst pipe.\nThe loss comes to 1,830 EUR.\nWe should pay it in full."
REVIEWED = DRAFT.replace("1,830", "18,300")


def calls(ledger, *answers, run="r"):
    """Record a model call for each (agent, answer), shown all before it. They are named d0, d1 and so on."""
    names = []
    for agent, answer in answers:
        ledger.run(run).agent(agent).decide(answer, name=f"d{len(names)}", evidence=names, shown=True)
        names = [*names, f"d{len(names)}"]
    return run, names[-1]


def rewritten(blame):
    return {each.name: diff.against for each, diff in blame.rewrites.items()}


def roles(credit):
    return {each.agent: (each.role, each.inferred) for each in credit.agents}


def test_blame_and_credit_take_a_rewrite_as_an_edit(ledger, cli, address):
    last = calls(ledger, ("drafter", DRAFT), ("reviewer", REVIEWED), ("critic", "Where does that sum come from?"))
    for source in (ledger, verify_proof(ledger.prove(last), ledger.verifier_key)):
        blame = source.blame("d1", run="r")
        assert [line.agent for line in blame.history.lines()] == ["drafter", "reviewer", "drafter"]
        _, diff = blame.history.diffs()
        assert (diff.against, diff.inferred, diff.changes) == ("d0", True, [WordChange(2, "1,830", "18,300")])
        assert "+The loss comes to 18,300 EUR." in diff.lines
        assert "inferred_revisions" in blame.as_json()["warning_codes"]
        assert rewritten(source.blame(last)) == {"d1": "d0"}
        for decision in (last, ("r", "d1")):
            credit = source.credit(decision)
            assert (roles(credit)["drafter"], roles(credit)["reviewer"]) == (("originated", False), ("edited", True))
            assert 0 < credit.agents[1].share < 0.2
    assert [each.name for each in ledger.step_history("d1", run="r").versions] == ["d1"]
    for record in ("d1", "d2"):
        shown = cli("blame", address, "--run", "r", "--record", record).out
        assert (
            "d1: rewrite by reviewer, against d0 (inferred from the text)" in shown and "'1,830' -> '18,300'" in shown
        )
    assert "edited (inferred from the text)" in cli("credit", address, "--run", "r", "--record", "d2").out


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        ("Loss 1,830", "Loss 18,300", ("1,830", "18,300")),
        ("因水管爆裂造成的损失为1830元,应当全额赔付。", "因水管爆裂造成的损失为1830元,不应全额赔付。", ("", "不")),
        ({"note": DRAFT, "pay": 1830}, {"note": DRAFT, "pay": 18300}, ("1830", "18300")),
        (DRAFT, DRAFT.rpartition("\n")[0], ("We should pay it in full.", "")),
    ],
)
def test_other_rewrites(ledger, old, new, change):
    last = calls(ledger, ("a", old), ("b", new))
    (diff,) = ledger.blame(last).rewrites.values()
    assert (diff.changes[0].old, diff.changes[0].new) == change
    assert roles(ledger.credit(last))["b"] == ("edited", True)


def tool_call(city):
    return {"content": None, "tool_calls": [{"id": "c", "name": "look", "arguments": {"to": city, "on": "a fine day"}}]}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (DRAFT, "I object: the loss of 18,300 EUR is ten times what the invoice says."),
        (DRAFT * 3, "We should pay it in full."),
        ("Approve", "Approve"),
        (tool_call("Oslo"), tool_call("Bern")),
        ({"the_verdict": "pay", "a": 1, "b": 2, "c": 3}, {"the_verdict": "refuse it", "a": 7, "b": 8, "c": 9}),
    ],
)
def test_what_is_no_rewrite(ledger, old, new):
    assert ledger.blame(calls(ledger, ("a", old), ("b", new))).rewrites == {}


def test_a_rewrite_rests_on_what_it_revises(ledger):
    run = ledger.run("r")
    run.agent("drafter").decide(DRAFT, name="draft")
    for number in range(5):
        earlier = [f"aside{number - 1}" if number else "draft"]
        run.agent("clerk").decide(str(number) * 9, name=f"aside{number}", evidence=earlier, shown=True)
    for name in ("left", "right"):
        run.agent(name).decide(REVIEWED, name=name, evidence=["aside4"], shown=True)
    run.agent("apart").decide(REVIEWED, name="apart")
    last = run.agent("chair").decide("Go on", evidence=["left", "right", "apart"])
    assert rewritten(ledger.blame(last)) == {"left": "draft", "right": "draft"}


def test_declared_and_inferred_revisions_make_one_history(ledger):
    run = ledger.run("r")
    draft = run.agent("drafter").propose(DRAFT)
    edit = run.agent("editor").edit(draft, DRAFT.replace("17", "71"))
    last = run.agent("reviewer").decide(REVIEWED.replace("17", "71"), evidence=[edit], shown=True)
    history = ledger.blame(last).history
    assert [line.agent for line in history.lines()] == ["editor", "reviewer", "drafter"]
    assert [diff.inferred for diff in history.diffs()] == [False, False, True]
    assert [roles(ledger.credit(last))[each] for each in ("editor", "reviewer")] == [
        ("edited", False),
        ("edited", True),
    ]


def test_a_declared_edit_of_a_model_call_counts_once(ledger):
    call = calls(ledger, ("drafter", DRAFT), ("reviewer", REVIEWED))
    edit = ledger.run("r").agent("officer").edit(call, REVIEWED.replace("in full", "by half"))
    last = ledger.run("r").agent("chair").decide("Go on", evidence=[edit])
    assert [line.agent for line in ledger.blame(edit).history.lines()] == ["drafter", "reviewer", "officer"]
    assert rewritten(ledger.blame(last)) == {"d1": "d0"}
    assert sum(each.points for each in ledger.credit(last).records) == pytest.approx(1)


def test_the_lines_of_an_erased_draft_are_not_passed_off_as_the_reviewers(ledger):
    last = calls(ledger, ("drafter", DRAFT), ("reviewer", REVIEWED))
    ledger.erase(run="r", record="d0", reason="Request")
    blame = ledger.blame(last)
    assert not any(line.certain for line in blame.history.lines())
    assert "unread_texts" in blame.as_json()["warning_codes"]


@pytest.mark.parametrize("window", [4096, 4])
@given(*[st.lists(st.sampled_from("aaabbbcdefghij"), max_size=25)] * 2)
def test_matching_blocks_match_and_are_in_order(window, old, new):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(alignment, "_WINDOW", window)
        blocks = matches(old, new)
    assert all(size and old[a : a + size] == new[b : b + size] for a, b, size in blocks)
    assert all(a + size <= c and b + size <= d for (a, b, size), (c, d, _) in pairwise(blocks))


def test_a_long_text_of_few_sorts_of_line_stays_aligned():
    old = random.Random(1).choices("01", k=30_000)
    new = [*old[:9_000], *"new", *old[9_000:20_000], *old[20_050:]]
    assert sum(size for *_, size in matches(old, new)) == len(old) - 50
    assert Comparison(["a b", "c"], ["a", "x", "c"]).changes() == [WordChange(2, "b", "x")]


@pytest.mark.parametrize("sees", ["the last text", "all texts"])
def test_real_revisions_through_a_graph_have_the_authors_of_the_declared_edits(ledger, data, sees):
    pytest.importorskip("langgraph")
    from langchain_core.language_models import GenericFakeChatModel
    from langgraph.graph import START, StateGraph

    from ledger.integrations.langchain import LedgerCallbackHandler

    lines, differing = 0, []
    for path in sorted((data / "revisions").glob("*.json")):
        texts = [
            (f"{agent}-{number}", text.replace(". ", ".\n"))  # the data has each text on one line
            for number, (agent, text, _) in enumerate(rounds(json.loads(path.read_text())))
        ]
        declared, graph = ledger.run(f"declared {path.stem}"), StateGraph(list)
        edits = [declared.agent(texts[0][0]).propose(texts[0][1])]
        for agent, text in texts[1:]:
            edits.append(declared.agent(agent).edit(edits[-1], text))
        for (before, _), (agent, text) in pairwise([(START, ""), *texts]):

            def revise(said, text=text):
                prompt = "Improve this:\n" + "\n---\n".join(said if sees == "all texts" else said[-1:])
                return [*said, GenericFakeChatModel(messages=iter([text])).invoke(prompt).content]

            graph.add_node(agent, revise).add_edge(before, agent)
        graph.compile().invoke([], {"callbacks": [LedgerCallbackHandler(ledger, path.stem)]})

        history = ledger.step_history(edits[0])
        for edit, (agent, _) in zip(edits, texts, strict=True):
            call = next(ledger.records(run=path.stem, agent=agent, kind="decision"))
            pairs = list(zip(history.lines(edit.name), ledger.blame(call).history.lines(), strict=True))
            lines += len(pairs)
            differing += [(path.stem, agent) for one, other in pairs if one.agent != other.agent]
    assert lines == 243 and differing == []


@pytest.mark.parametrize(("letters", "is_rewrite"), [(40, True), (4_000, False)])
def test_the_letters_of_a_short_text_are_compared_and_not_those_of_encoded_data(ledger, letters, is_rewrite):
    run = ledger.run("r")
    first = run.agent("a").propose("7f" * (letters // 2))
    second = run.agent("b").propose("7f" * (letters // 2) + "0", derived_from=[first])
    assert bool(ledger.blame(second).rewrites) == is_rewrite
