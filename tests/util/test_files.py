import os
from unittest.mock import Mock

import pytest

from ledger.util.files import read_limited, write_atomic
from ledger.verify.export.safe_folder import Confined


def test_parts_are_written_whole_through_short_writes(tmp_path, monkeypatch):
    write = os.write
    monkeypatch.setattr(os, "write", lambda descriptor, data: write(descriptor, data[:2]))
    write_atomic(tmp_path / "file", iter([b"first ", b"", b"second"]))
    assert (tmp_path / "file").read_bytes() == b"first second"
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o600


def test_a_refused_or_late_draft_leaves_the_old_file_and_nothing_else(tmp_path):
    def refuse(descriptor):
        raise ValueError(os.pread(descriptor, 9, 0))

    write_atomic(tmp_path / "file", b"old", replace=False)
    write_atomic(tmp_path / "file", b"new", replace=False)
    with pytest.raises(ValueError, match="new"):
        write_atomic(tmp_path / "file", b"new", check=refuse)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_link_in_the_drafts_place_is_not_written_through(tmp_path):
    (tmp_path / "other").write_bytes(b"kept")
    (tmp_path / "draft").symlink_to(tmp_path / "other")
    write_atomic(tmp_path / "file", b"new", draft=tmp_path / "draft")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"other": b"kept", "file": b"new"}


def test_the_programs_own_time_limit_is_no_fault_of_the_disk(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("text")
    folder = Confined(str(tmp_path))
    for call, read in (
        ("fstat", lambda: read_limited(tmp_path / "file", 9, "key")),
        ("open", lambda: folder.read("file", 9)),
        ("scandir", lambda: list(folder.walk())),
    ):
        with pytest.raises(TimeoutError), monkeypatch.context() as patch:
            patch.setattr(os, call, Mock(side_effect=TimeoutError))
            read()
