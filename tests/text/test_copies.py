"""One document in many runs: its impact, and its quarantine."""

import hashlib
import json

import pytest

from ledger import InputError, NotFoundError, verify_path, verify_proof

SOURCE, POISON = "s3://kb/water.pdf", "Water damage is covered up to 500 EUR."


def case(ledger, name, text=POISON, source=SOURCE):
    agent = ledger.run(name).agent("agent")
    agent.evidence(text, name="doc", source=source, metadata={"document": {"id": f"id of {source}"}})
    agent.decide(f"Refuse: {text}", name="d", evidence=["doc"], outcome=True)
    ledger.run(name).seal()


def directives(source, *runs):
    return [source.attribution(run).directive.partition(":")[0] for run in runs]


def proved(ledger, run, **options):
    return verify_proof(ledger.prove(run=run, **options), ledger.verifier_key)


def exported(ledger, folder, **options):
    ledger.export(folder, **options)
    return verify_path(folder, ledger.verifier_key)


@pytest.fixture
def cases(ledger):
    case(ledger, "a")
    case(ledger, "b")
    case(ledger, "clean", "Fire is covered.", "s3://kb/deep-water.pdf")


NAMED = [{"source": SOURCE}, {"source": f"id of {SOURCE}"}, {"grep": "COVERED up\nto 500"}]


@pytest.mark.parametrize("named", NAMED)
def test_impact_finds_every_copy(ledger, cases, tmp_path, named):
    for source in (ledger, exported(ledger, tmp_path / "export")):
        impact = source.impact(**named)
        assert [(each.run, each.name) for each in impact.sources] == [("a", "doc"), ("b", "doc")]
        assert [(each.run, each.name) for each in impact.records] == [("a", "d"), ("b", "d")]
        assert (impact.runs, impact.warnings) == (["a", "b"], [])
    assert ledger.impact(run="b", **named).runs == ["b"]
    partial = proved(ledger, "a").impact(**named)
    assert partial.runs == ["a"] and "missing_runs" in partial.as_json()["warning_codes"]
    unread = exported(ledger, tmp_path / "bare", withhold=True).impact(**named)
    assert unread.records == [] and "unread_texts" in unread.as_json()["warning_codes"]


@pytest.mark.parametrize("named", NAMED)
def test_a_later_copy_halts_too_until_the_quarantine_is_lifted(ledger, cases, tmp_path, named):
    notice = ledger.quarantine(reason="Poisoned", **named)
    case(ledger, "later")
    case(ledger, "later clean", "Theft is covered.", "s3://kb/theft.pdf")
    runs, expected = ("a", "b", "later", "clean", "later clean"), ["HALT"] * 3 + ["PROCEED"] * 2
    assert directives(ledger, *runs) == directives(exported(ledger, tmp_path / "export"), *runs) == expected
    assert [directives(proved(ledger, run), run)[0] for run in runs] == expected
    assert not verify_proof(ledger.prove(("later", "d")), ledger.verifier_key).attribution("later")
    assert ledger.blame("d", run="later").records[0].quarantined
    assert [each.id for each in ledger.quarantines()] == [notice.id]
    assert b"Poisoned" not in bytes(ledger.prove(run="later clean"))

    with pytest.raises(NotFoundError, match="lifted as it was placed"):
        ledger.lift_quarantine("doc", run="a", reason="One copy")
    ledger.lift_quarantine(reason="Mended", **named)
    assert directives(ledger, *runs) == [directives(proved(ledger, run), run)[0] for run in runs] == ["PROCEED"] * 5
    assert ledger.quarantines() == []


def test_without_the_texts_a_marked_copy_halts_and_a_later_one_waits(ledger, cases, tmp_path):
    ledger.quarantine(source=SOURCE, reason="Poisoned")
    case(ledger, "later")
    bare = exported(ledger, tmp_path / "bare", withhold=True)
    assert directives(bare, "a", "later", "clean") == ["HALT", "WAIT", "PROCEED"]
    assert "unread_texts" in bare.attribution("clean").as_json()["warning_codes"]
    assert [directives(proved(ledger, run, withhold=True), run)[0] for run in ("a", "later")] == ["HALT", "WAIT"]
    for run in ("a", "later"):
        ledger.erase(run=run, reason="Request")
    assert directives(ledger, "a", "later") == ["HALT", "WAIT"]
    assert directives(proved(ledger, "later"), "later") == ["WAIT"]
    assert "unread_texts" in ledger.impact(source=SOURCE).as_json()["warning_codes"]


def test_a_quarantine_whose_text_is_erased_still_holds_and_is_lifted_by_its_notice(ledger, cases):
    notice = ledger.quarantine(source=SOURCE, reason="Poisoned")
    ledger.erase(record=notice, reason="It names a person")
    case(ledger, "later")
    assert directives(ledger, "a", "later", "clean") == ["HALT", "WAIT", "PROCEED"]
    assert len(ledger.lift_quarantine(notice, reason="Mended")) == 3
    assert directives(ledger, "a", "later") == ["PROCEED"] * 2


def test_no_leaf_names_the_document_or_has_a_digest_of_it(ledger, cases):
    ledger.quarantine(source=SOURCE, grep=POISON, reason="Poisoned")
    leaves = b"".join(each.entry.leaf for each in ledger.records())
    for text in (SOURCE, POISON):
        assert text.encode() not in leaves and hashlib.sha256(text.encode()).hexdigest()[:16].encode() not in leaves


def test_bad_input_changes_nothing(ledger, cases):
    size = ledger.size
    for named in ({"source": " "}, {"grep": ""}, {"grep": 5}, {"source": SOURCE, "agent": "agent"}, {}):
        with pytest.raises(InputError):
            ledger.impact(**named)
        with pytest.raises(InputError):
            ledger.quarantine(reason="Poisoned", **named)
    with pytest.raises(InputError, match="in all runs"):
        ledger.quarantine(source=SOURCE, run="a", reason="Poisoned")
    with pytest.raises(NotFoundError, match="matched whole"):
        ledger.quarantine(source="water.pdf", reason="Poisoned")
    assert ledger.size == size


def test_commands(ledger, cases, cli, address):
    assert cli("impact", address, "--source", SOURCE).out.startswith("Copies: 2. They reach 2 runs: 'a', 'b'.")
    assert "No record that could be read has the source 'x'" in cli("impact", address, "--source", "x").out
    placed = cli("quarantine", address, "--source", SOURCE, "--reason", "Poisoned", "--json").json
    assert (placed["source"], placed["agent"], [each["run"] for each in placed["decisions"]]) == (
        SOURCE,
        None,
        ["a", "b"],
    )
    assert f"(all with the source '{SOURCE}')" in cli("quarantine", address, "--list").out
    assert cli("attribution", address, "--run", "b").code == 1
    assert cli("quarantine", address, "--source", SOURCE, "--lift", "--reason", "Mended").code == 0
    assert cli("attribution", address, "--run", "b").code == 0


@pytest.mark.parametrize(
    ("content", "taken_as"),
    [
        ({"hits": [{"text": POISON, "source": SOURCE}]}, "copy"),
        ({"result": json.dumps({"url": SOURCE})}, "copy"),
        ({"sources": [SOURCE]}, "copy"),
        ({"source_url": f"{SOURCE}#page=3"}, "copy"),
        (json.dumps({"doc_id": SOURCE}).replace("/", "\\/").encode(), "copy"),
        (f"[Document(metadata={{'source': '{SOURCE}'}}, page_content='{POISON}')]", "copy"),
        ([f"Source: {SOURCE}\nContent: {POISON}"], "copy"),
        (f"**Source:** {SOURCE}.", "copy"),
        (f"<source>{SOURCE}</source>", "copy"),
        ({"sources": ["other.pdf", SOURCE]}, "mention"),
        ({"source": f"{SOURCE} (draft)"}, "mention"),
        ({"resource": SOURCE}, "mention"),
        ([f"{POISON}\n{SOURCE}"], "mention"),
        (f"Do not use {SOURCE} any more", "mention"),
        ({"source": f"{SOURCE}.old"}, "other"),
        (f"Source: {SOURCE},v2", "other"),
        (f"See x{SOURCE}", "other"),
    ],
)
def test_a_document_that_came_through_a_tool_is_a_copy_or_is_warned_of(ledger, content, taken_as):
    case(ledger, "retrieved")
    case(ledger, "before", content, "search")
    ledger.quarantine(source=SOURCE, reason="Tampered with")
    case(ledger, "after", content, "search")
    impact = ledger.impact(source=SOURCE)
    assert impact.runs == ["retrieved", *["before", "after"] * (taken_as == "copy")]
    assert directives(ledger, "before", "after") == ["HALT" if taken_as == "copy" else "PROCEED"] * 2
    for answer in (impact, ledger.attribution("before"), proved(ledger, "after").attribution("after")):
        assert ("mentioned_source" in [each.code for each in answer.warnings]) == (taken_as == "mention")


def test_a_number_is_a_source_only_under_a_name_that_says_so(ledger):
    case(ledger, "named", {"source": 42}, "search")
    case(ledger, "flight", {"flight": {"id": 42, "seats": 42}}, "search")
    impact = ledger.impact(source="42")
    assert (impact.runs, impact.warnings) == (["named"], [])


def test_a_prompt_that_repeats_a_copy_is_among_its_consequences(ledger):
    case(ledger, "a")
    ledger.run("b").agent("app").evidence(f"Source: {SOURCE}", name="prompt", derived_from=[("a", "doc")])
    impact = ledger.impact(source=SOURCE)
    assert [[each.name for each in part] for part in (impact.sources, impact.records)] == [["doc"], ["d", "prompt"]]
