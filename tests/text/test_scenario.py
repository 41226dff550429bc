"""A LangGraph program with a drafter, a reviewer and a critic, and three lines of set-up."""

import subprocess
import sys

import pytest

pytest.importorskip("langgraph")

from langchain_core.documents import Document
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.retrievers import BaseRetriever
from langgraph.graph import START, StateGraph

from ledger import Ledger
from ledger.integrations.langchain import LedgerCallbackHandler

SOURCE = "s3://kb/water.pdf"
POLICY = "Water damage from a burst pipe is covered in full, whatever the invoice says."
DRAFT = f"The claim is for a burst pipe.\nThe loss is 1,830 EUR.\n{POLICY}"
CASES = [f"case-{number}" for number in range(13)]


class Policies(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [
            Document(POLICY, id="POL-W7", metadata={"source": SOURCE}),
            Document("Fire is covered too.", id="POL-F2", metadata={"source": "s3://kb/fire.pdf"}),
            Document("Floods are never covered.", id="POL-X9", metadata={"source": "s3://kb/flood.pdf"}),
        ]


def ask(prompt, answer):
    return GenericFakeChatModel(messages=iter([answer])).invoke(prompt).content


def drafter(state):
    context = "\n".join(each.page_content for each in Policies().invoke(state["claim"])[:2])
    return {**state, "text": ask(f"{context}\n\nAssess: {state['claim']}", DRAFT)}


def reviewer(state):
    return {**state, "text": ask(f"Polish this:\n{state['text']}", state["text"].replace("1,830", "18,300"))}


def critic(state):
    return {**state, "objection": ask(f"Check this:\n{state['text']}", "That sum is far too high, see POL-X9.")}


def assess(handler, case):
    graph = StateGraph(dict).add_node(drafter).add_node(reviewer)
    graph.add_node(critic, metadata={"ledger_act": "challenge", "ledger_relationship": "contradicts"})
    graph.add_edge(START, "drafter").add_edge("drafter", "reviewer").add_edge("reviewer", "critic")
    config = {"callbacks": [handler], "metadata": {"ledger_run": case}}
    graph.compile().invoke({"claim": "A pipe burst. Invoice: 1830.00"}, config)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The ledger's folder and key. The policy was quarantined before the last case."""
    folder = tmp_path_factory.mktemp("claims")
    with Ledger.create(folder / "ledger", keys=folder / "keys", state=folder / "keys") as ledger:
        handler = LedgerCallbackHandler(ledger)
        for case in CASES:
            if case == CASES[-1]:
                ledger.quarantine(source=SOURCE, reason="Poisoned")
            assess(handler, case)
            handler.mark_outcome(run=case)
            handler.seal(case)
        ledger.prove(run=CASES[-1]).save(folder / "case.proof")
        return folder, ledger.verifier_key


@pytest.fixture(params=["ledger", "proof"])
def answer(request, recorded, cli):
    folder, key = recorded
    source = [folder / "ledger"] if request.param == "ledger" else [folder / "case.proof", "--key", key]

    def call(command, *options, run=CASES[-1]):
        return cli(command, *source, *(["--run", run] if run else []), *options, "--json")

    call.kind = request.param
    return call


def call_of(answer, agent):
    return answer("log", "--agent", agent, "--kind", "decision").lines[0]["name"]


def test_the_changed_figure_is_found(answer):
    (figure,) = answer("trace", "--value", "18,300").json["values"]
    assert (figure["kind"], figure["status"], figure["first"]["agent"]) == ("number", "model", "reviewer")
    values = {each["value"]: (each["status"], each["first"]["agent"]) for each in answer("trace").json["values"]}
    assert values["1,830"][0] == values[POLICY[:-1]][0] == "evidence"
    assert values["POL-X9"] == ("model", "critic")  # it was retrieved, and no model was shown it
    assert figure["passed_on_by"] == []
    for words, agent in (("1,830", "drafter"), ("burst pipe", "drafter"), ("18,300", "reviewer")):
        assert answer("argument", "--first", words).json["first_claim"]["agent"] == agent

    blame = answer("blame", "--record", reviewed := call_of(answer, "reviewer")).json
    assert [line["agent"] for line in blame["lines"][reviewed]] == ["drafter", "reviewer", "drafter"]
    assert blame["diffs"][-1]["inferred"]
    assert blame["diffs"][-1]["changes"] == [{"line": 2, "old": "1,830", "new": "18,300"}]
    for options in ([], ["--record", reviewed]):
        credit = answer("credit", *options).json
        assert credit["edited"] == ["reviewer"] and "drafter" in credit["originated"]


def test_the_objection_is_unanswered(answer):
    argument = answer("argument").json
    claim, rebuttal = argument["chain"]
    assert [(each["agent"], each["toulmin_role"]) for each in (claim, rebuttal)] == [
        *(("reviewer", "Claim"), ("critic", "Rebuttal"))
    ]
    assert argument["unresolved"] == [rebuttal["name"]] and argument["grounded"]["defeated"] == [claim["name"]]


def test_the_document_is_followed(answer):
    impact = answer("impact", "--source", SOURCE, run=None).json
    assert sorted({each["run"] for each in impact["records"]}) == sorted(
        CASES if answer.kind == "ledger" else CASES[-1:]
    )
    assert ("missing_runs" in impact["warning_codes"]) == (answer.kind == "proof")
    assert answer("impact", "--source", "POL-W7", run=None).json["records"] == impact["records"]
    assert answer("attribution").json["directive"].startswith("HALT: rests on what is in quarantine")

    asked = ("dispute", "--record", call_of(answer, "drafter"), "--evidence")
    for words, quoted in (("s3://kb/water", True), ("s3://kb/fire", False)):
        document = answer("log", "--grep", words).lines[0]["name"]
        dispute = answer(*asked, document).json
        assert (dispute["relation"], dispute["quoted"]) == ("direct", quoted)


def test_verifying_a_proof_loads_no_alignment(recorded):
    folder, key = recorded
    program = (
        "import sys, ledger; verified = ledger.verify_proof(*sys.argv[1:]); verified.attribution('case-12');"
        "print([name for name in sys.modules if 'rapidfuzz' in name or name.endswith('text.values')])"
    )
    done = subprocess.run([sys.executable, "-c", program, folder / "case.proof", key], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[]\n", "")


def test_the_outcome_has_the_lines_of_the_answers_in_the_graphs_state(answer):
    outcome = next(each["outcome"] for each in answer("runs", run=None).lines if each["run"] == CASES[-1])
    blame = answer("blame", "--record", outcome).json
    assert [line["agent"] for line in blame["lines"][outcome]] == ["drafter", "reviewer", "drafter", "critic"]
    assert blame["lines"][outcome][1]["text"] == "The loss is 18,300 EUR."
    assert outcome not in [diff["revision"] for diff in blame["diffs"]]


def test_the_seams_of_what_code_put_together_are_no_passages(answer):
    passages = [each["value"] for each in answer("trace").json["values"] if each["kind"] == "passage"]
    assert POLICY[:-1] in passages and not [each for each in passages if '":' in each]
