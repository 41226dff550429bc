import gzip
import io
import json
import subprocess
import sys
import tracemalloc

import pytest

from ledger import InputError, verify_path
from ledger.importers import documents, import_events, import_file
from tests.importers.helpers import lines, load, of_kind, records


def event(kind, name, **fields):
    return {"kind": kind, "run": "r", "name": name, "agent": "a", "content": f"text of {name}", **fields}


EVENTS = [
    event("evidence", "e1", source="bureau", agent="分析", content="Zürich\u2028 ✅"),
    event("step", "s1", derived_from=["e1"], rejected=["low"], confidence=0.7),
    event("edit", "s1b", agent="b", of="s1", action="correct", confidence=0.9),
    event("decision", "d1", agent=None, evidence=["e1"], derived_from=["s1b"]),
    event("message", "m1", act="assert", relationship="none", thesis="so"),
    event("message", "m2", agent="b", trigger="m1", responding_to=["m1"], act="challenge", relationship="contradicts"),
    {"kind": "link", "run": "r", "name": "l1", "agent": "a", "from": "m1", "to": "m2", "relationship": "contradicts"},
    {"kind": "seal", "run": "r"},
    event("step", "later", run="r2", derived_from=[{"run": "r", "name": "d1"}]),
]
TEXT = lines(EVENTS)


def test_every_kind_is_recorded(ledger, address, tmp_path):
    result = load(ledger, tmp_path / "e.jsonl", TEXT)
    assert (result.format, result.records, result.runs) == ("events", ledger._engine.view().size, ["r", "r2"])
    found = records(ledger, "r")
    assert [each.kind for each in found.values()] == [each["kind"] for each in EVENTS[:-1]]
    assert (found["e1"].agent, found["e1"].content) == ("分析", "Zürich\u2028 ✅")
    assert (found["d1"].agent, found["d1"].evidence, found["d1"].derived_from) == (None, ["e1"], ["s1b"])
    assert found["s1"].record.confidence == 700_000 and found["s1"].record.imported
    assert records(ledger, "r2")["later"].derived_from == ["d1"]
    verify_path(address, ledger.verifier_key)


SAVED = {
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "CRLF": TEXT.replace("\n", "\r\n"),
    "blank lines": "\n \n" + TEXT.replace("\n", "\n\n"),
    "no last newline": TEXT.rstrip(),
    "PowerShell": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "gzip": gzip.compress(TEXT.encode()),
    "array": EVENTS,
    "jq": "\n".join(json.dumps(each, indent=2) for each in EVENTS),
    "null for absent": lines({"metadata": None, **each} if "content" in each else each for each in EVENTS),
    "upper-case keywords": lines(
        {key: value.upper() if key in ("kind", "action") else value for key, value in each.items()} for each in EVENTS
    ),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_has_the_same_records(ledger, tmp_path, how):
    assert load(ledger, tmp_path / "saved", SAVED[how]).records > len(EVENTS)
    assert load(ledger, tmp_path / "clean", TEXT).records == 0


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (event("step", "x", derived_from=["nowhere"]), "unknown reference 'nowhere'"),
        (event("step", "x", derived_from=["after"]), "only earlier records"),
        (event("evidence", "e1"), "already used"),
        (event("step", "x", confidence=1.5), "confidence"),
        (event("step", "x", confidence=float("nan")), "confidence"),
        (event("evidenc", "x"), "did you mean 'evidence'"),
        (event(["step"], "x"), "unknown kind"),
        (event("step", "x", derivedfrom=["e1"]), "did you mean 'derived_from'"),
        (event("step", None), "name must be text"),
        (event("step", "x", run=["r"]), "run's name"),
        (event("step", "x", agent={}), "agent's name"),
        (event("step", "x", actor=[]), "'actor' must be text"),
        (event("step", "x", derived_from=[7]), "names no record"),
        (event("decision", "x", outcome="false"), "true or false"),
        (event("step", "x", content="\ud800"), "surrogate"),
        ({"kind": "step", "run": "r", "name": "x", "content": ""}, '"agent": null'),
        ({"kind": "seal", "run": "empty"}, "no records to seal"),
        ({"run": "r"}, "lacks the field 'kind'"),
        (7, "is a JSON object"),
        (b'{"kind": "step",', "not valid JSON"),
        (b'{"content": "caf\xe9"}', "not UTF-8"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_line_is_named_and_nothing_goes_in(ledger, tmp_path, bad, cause):
    line = bad if isinstance(bad, bytes) else json.dumps(bad).encode()
    with pytest.raises(InputError, match="line 3: ") as refusal:
        load(
            ledger, tmp_path / "e", lines(EVENTS[:2]).encode() + line + b"\n" + lines([event("step", "after")]).encode()
        )
    assert cause in str(refusal.value)
    assert ledger._engine.view().size == 0


def test_an_error_far_into_a_file_undoes_all_of_it(ledger, tmp_path):
    many = [event("evidence", f"e{number}") for number in range(3000)]
    many[2500] = event("step", "bad", derived_from=["nowhere"])
    with pytest.raises(InputError, match="line 2501: "):
        load(ledger, tmp_path / "e", lines(many))
    assert ledger._engine.view().size == 0


def test_a_sealed_run_takes_repeats_and_nothing_new(ledger):
    import_events(ledger, EVENTS)
    assert import_events(ledger, TEXT.encode()).records == 0
    with pytest.raises(InputError, match=r"event 1: .*sealed"):
        import_events(ledger, [event("step", "new")])


def test_events_are_streamed(ledger, tmp_path):
    path = tmp_path / "e"
    path.write_text(lines(event("evidence", f"e{number}", content="x" * 500_000) for number in range(200)))
    tracemalloc.start()
    try:
        import_file(ledger, path)
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size * 0.7
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"[]", "empty"),
        (b"a,b\n1,2\n", "not valid JSON"),
        (b'{"a": 1}', "These are read: events"),
        (gzip.compress(TEXT.encode())[:-20], "cut short"),
        (gzip.compress(b'"' + b"x" * 100_000), "may have"),
    ],
    ids=range(6),
)
def test_an_unreadable_file_is_refused_with_the_cause(ledger, tmp_path, monkeypatch, data, cause):
    monkeypatch.setattr(documents, "MAX_DOCUMENT_CHARACTERS", 10_000)
    monkeypatch.setattr(documents, "_PIECE", 1_000)
    with pytest.raises(InputError, match=cause):
        load(ledger, tmp_path / "e", data)


def test_the_command_says_which_files_went_in(ledger, address, cli, tmp_path):
    (tmp_path / "good").write_text(TEXT)
    (tmp_path / "bad").write_text(lines([event("step", "x", run="r3"), event("step", "y", run="r3", of="x")]))
    done = cli("import", address, tmp_path / "good", tmp_path / "bad")
    assert done.code == 2 and "bad: line 2" in done.err and "1 file before it went in" in done.err
    assert ledger._engine.view().runs() == ["r", "r2"]


def test_the_command_reads_a_pipe(ledger, address):
    command = [sys.executable, "-m", "ledger", "import", address, "-", "--json"]
    done = subprocess.run(command, input=TEXT.encode(), capture_output=True, check=True)
    assert json.loads(done.stdout)["records"] == ledger._engine.view().size
    assert len(of_kind(records(ledger, "r"), "seal")) == 1


@pytest.mark.parametrize(("head", "unit", "line"), [(b'{}\n"', b"x", 2), (b"[\n", b"1,\n", 1)], ids=["line", "array"])
def test_an_oversized_value_is_refused_without_being_held(monkeypatch, head, unit, line):
    monkeypatch.setattr(documents, "MAX_DOCUMENT_CHARACTERS", 4_000_000)
    monkeypatch.setattr(documents, "_PIECE", 10_000)
    file = io.BytesIO(head + unit * 4_000_000)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=f"line {line}: a JSON value may have"):
            list(documents.read_values(file))
        assert tracemalloc.get_traced_memory()[1] < 400_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lines_that_were_measured_are_read_whole(monkeypatch, pack, encoding):
    monkeypatch.setattr(documents, "_PIECE", 8)
    values = ["é" * length for length in (5, 6, 7, 30, 0, 20_000, 14)]
    text = "\r\n".join(f'"{value}"' for value in values)
    assert list(documents.read_values(io.BytesIO(pack(text.encode(encoding))))) == list(enumerate(values, 1))
