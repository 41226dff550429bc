import shutil

import pytest

from ledger import ConflictError, Ledger, VerificationError, verify_path
from tests.export.helpers import files_of, fill, holds, states_during
from tests.support import record_loan


def inodes(folder):
    return {str(path.relative_to(folder)): path.stat().st_ino for path in folder.rglob("*") if path.is_file()}


def test_an_update_writes_only_what_is_new(ledger, out):
    fill(ledger, "first", 300)
    ledger.export(out)
    before, since = inodes(out), ledger.checkpoint
    fill(ledger, "second", 10)
    assert ledger.export(out).added == 11
    after = inodes(out)
    assert all(after[path] == before[path] for path in ("tile/0/000", "tile/entries/000", "bodies/000"))
    assert before.keys() - after.keys() == {"bodies/001.p/46", "annex/302.json"}
    verified = verify_path(out, ledger.verifier_key, since=since)
    assert verified.summary == "verified" and not any("other file" in line for line in verified.not_shown)


def test_earlier_partial_tiles_go_once_the_full_one_is_there(ledger, out, tmp_path):
    for number, count in enumerate((10, 10, 300)):
        fill(ledger, f"run-{number}", count)
        ledger.export(out)
    ledger.export(tmp_path / "fresh")
    assert files_of(out) == files_of(tmp_path / "fresh")
    assert not (out / "tile/0/000.p").exists()


@pytest.mark.parametrize("narrower", [{"withhold": True}, {"run": "public"}])
def test_no_text_is_left_that_the_new_selection_withholds(ledger, out, narrower):
    fill(ledger, "private", 300)
    ledger.export(out)
    fill(ledger, "public", 5)
    ledger.export(out, **narrower)
    assert not holds(out, "<private")
    assert verify_path(out, ledger.verifier_key).bodies["withheld"] >= 300


def test_an_update_mends_damage(ledger, out):
    fill(ledger, "bulk", 300)
    ledger.export(out)
    sound = files_of(out)
    (out / "tile/0/000").unlink()
    (out / "tile/entries/000").write_bytes(sound["tile/entries/000"] + b"more")
    (out / "bodies/000").write_bytes(sound["bodies/000"].replace(b"text 7>", b"text 8>"))
    (out / "bodies/001.p/46").write_bytes(b"")
    ledger.export(out)
    assert files_of(out) == sound


@pytest.mark.parametrize(
    ("origin", "count"), [("example.com/other", 5), ("example.com/test", 1), ("example.com/test", 50)]
)
def test_another_logs_export_is_left_alone(ledger, out, tmp_path, origin, count):
    fill(ledger, "bulk", 5)
    with Ledger.create(tmp_path / "other", origin=origin) as other:
        fill(other, "bulk", count)
        other.export(out)
    theirs = files_of(out)
    with pytest.raises(ConflictError, match="another log"):
        ledger.export(out)
    assert files_of(out) == theirs


def test_files_beside_the_export_stay_and_files_inside_it_stop_the_update(ledger, out):
    record_loan(ledger)
    ledger.export(out)
    (out / "cover-letter.txt").write_text("Dear auditor")
    (out / "tile/.DS_Store").write_text("")
    ledger.export(out)
    assert (out / "cover-letter.txt").read_text() == "Dear auditor"
    shutil.copytree(out / "bodies/000.p", out / "bodies/copy")
    with pytest.raises(ConflictError, match=r"bodies/copy/.* is no part of an export"):
        ledger.export(out, withhold=True)


@pytest.mark.parametrize("path", ["bodies", "tile/0", "annex", "checkpoint"])
def test_an_update_does_not_write_through_a_link(ledger, out, tmp_path, path):
    record_loan(ledger)
    ledger.export(out)
    (tmp_path / "outside").mkdir()
    (out / path).symlink_to((out / path).rename(tmp_path / "outside/moved"))
    outside = files_of(tmp_path / "outside")
    fill(ledger, "more", 3)
    with pytest.raises(ConflictError):
        ledger.export(out)
    assert files_of(tmp_path / "outside") == outside


@pytest.mark.parametrize(
    ("old", "new"),
    [({}, {}), ({}, {"withhold": True}), ({"withhold": True}, {"all_texts": True}), ({}, {"run": "second"})],
)
def test_a_killed_update_still_verifies_and_the_next_one_finishes_it(ledger, out, monkeypatch, old, new):
    fill(ledger, "first", 260)
    ledger.export(out, **old)
    earlier = files_of(out)
    fill(ledger, "second", 260)
    sizes = set()
    for killed in states_during(monkeypatch, out, lambda: ledger.export(out, **new)):
        verified = verify_path(killed, ledger.verifier_key)
        sizes.add(verified.count)
        state = {path: data for path, data in files_of(killed).items() if path != ".export.tmp"}
        assert state in (earlier, files_of(out)) or "has not finished" in verified.not_shown[0]
        ledger.export(killed, **new)
        assert files_of(killed) == files_of(out)
    assert sizes == {262, ledger.size}


def test_a_killed_first_export_is_refused_or_whole_and_can_be_finished(ledger, out, monkeypatch):
    record_loan(ledger)
    for killed in states_during(monkeypatch, out, lambda: ledger.export(out)):
        if (killed / "checkpoint").exists():
            assert verify_path(killed, ledger.verifier_key).summary == "verified"
        elif (killed / "export.json").exists():
            with pytest.raises(VerificationError, match="checkpoint is missing"):
                verify_path(killed, ledger.verifier_key)
        ledger.export(killed)
        assert files_of(killed) == files_of(out)


@pytest.mark.parametrize("old", [None, {}, {"run": "mine"}])
@pytest.mark.parametrize("selection", [{"run": "mine"}, {"withhold": True}])
def test_a_killed_selective_update_does_not_become_a_full_one(ledger, out, monkeypatch, old, selection):
    fill(ledger, "mine", 3)
    if old is not None:
        ledger.export(out, **old)
    fill(ledger, "private", 3)
    refused = 0
    for killed in states_during(monkeypatch, out, lambda: ledger.export(out, **selection)):
        manifest = killed / "export.json"
        if manifest.exists() and '"all"' not in manifest.read_text():
            with pytest.raises(ConflictError, match="withholds texts"):
                ledger.export(killed)
            refused += 1
    assert refused > 3


def test_a_selection_outlasts_an_unfinished_full_export_before_it(ledger, out):
    def interrupt(*_):
        raise KeyboardInterrupt

    mine = record_loan(ledger).run
    for options in ({}, {"run": mine}, {"run": [mine]}):
        with pytest.raises(KeyboardInterrupt):
            ledger.export(out, progress=interrupt, **options)
    with pytest.raises(ConflictError, match="withholds texts"):
        ledger.export(out)
    assert ledger.export(out, run=mine).withheld == 0
