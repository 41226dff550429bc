"""What the first release imported adds nothing when it is imported again, though much of it is now read otherwise."""

import json
import tarfile
from pathlib import Path

import pytest

from ledger import ConflictError, Ledger
from ledger.importers import import_file
from tests.importers.helpers import all_text, records

READ_OTHERWISE = {
    "mixed",
    "gemini",
    "items",
    "roles",
    "response",
    "sessions",
    "stop",
    "decimal",
    "several",
    "other/mixed",
}


@pytest.fixture
def old(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("ledger.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    with Ledger.open("ledger") as ledger:
        yield ledger, json.loads(Path("runs.json").read_text())


def test_each_file_adds_nothing_and_says_if_it_was_misread(old):
    ledger, runs = old
    results = {name: import_file(ledger, f"files/{name}.json") for name in runs}
    assert {name: (each.records, each.runs) for name, each in results.items()} == {
        name: (0, listed) for name, listed in runs.items()
    }
    assert {name for name, each in results.items() if "another --name" in str(each.notes)} == READ_OTHERWISE


def test_another_name_gives_the_present_reading(old):
    ledger, _ = old
    import_file(ledger, "files/response.json", name="again")
    assert ledger.outcome("again").content == "It is taken."
    assert records(ledger, "again")["system"].content == "Be brief"


def test_no_file_brings_back_what_was_erased(old):
    ledger, runs = old
    del runs["events"]
    for run in (run for listed in runs.values() for run in listed):
        ledger.erase(run=run, reason="Asked for")
    for name, listed in runs.items():
        with pytest.raises(ConflictError, match=f"run '{listed[0]}'"):
            import_file(ledger, f"files/{name}.json")
        result = import_file(ledger, f"files/{name}.json", skip_erased=True)
        assert (result.records, result.runs) == (0, listed) and "NOT stored" in result.notes[0]
    assert "room 4" not in all_text(ledger)
