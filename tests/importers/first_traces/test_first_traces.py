"""A trace that the first release imported adds nothing when it is imported again, though it is now read otherwise."""

import tarfile
from pathlib import Path

from ledger import Ledger
from ledger.importers import import_file


def test_each_file_adds_nothing(tmp_path):
    with tarfile.open(Path(__file__).with_name("ledger.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    with Ledger.open(tmp_path / "ledger") as ledger:
        results = {path.stem: import_file(ledger, path) for path in tmp_path.glob("*.json")}
        assert {name: result.records for name, result in results.items()} == dict.fromkeys(results, 0)
        assert sorted(run for result in results.values() for run in result.runs) == sorted(ledger.runs())
        assert len(results) == 7
