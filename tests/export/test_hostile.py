import errno
import os
import shutil
import struct
from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

import pytest

from ledger import Ledger, StorageError, Trust, VerificationError, verify_path
from ledger.limits import MAX_STORED_BODY_BYTES
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.note import sign_note
from ledger.verify.annex import Annex
from ledger.verify.export import read as export
from ledger.verify.export import safe_folder
from ledger.verify.export.layout import FORMAT, Manifest, annex_path, encode_bodies
from tests.export.helpers import files_of, fill
from tests.forge import ORIGIN, Forge
from tests.support import record_loan


@pytest.fixture
def check(ledger, out):
    """Export twice, so that the folder has full files, partial ones and those of an earlier checkpoint."""
    fill(ledger, "bulk", 260)
    ledger.export(out)
    record_loan(ledger)
    ledger.export(out)
    key = ledger.verifier_key
    assert verify_path(out, key).summary == "verified"
    return lambda **trust: verify_path(out, key, **trust)


@pytest.fixture(params=["beneath", "by path"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(safe_folder, "_CAN_OPEN_BENEATH", request.param == "beneath")


def test_every_file_is_checked(check, out):
    for path, data in files_of(out).items():
        places = {0, 1, len(data) // 3, len(data) // 2, len(data) - 2, len(data) - 1}
        flipped = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in places]
        for changed in (*flipped, data[:-1], data + b"\n", b""):
            (out / path).write_bytes(changed)
            with pytest.raises(VerificationError):
                check()
        (out / path).write_bytes(data)


@pytest.mark.parametrize("criteria", [{}, {"run": "bulk"}, {"withhold": True}])
def test_a_lost_file_does_not_pass_as_withheld(ledger, out, criteria):
    fill(ledger, "bulk", 260)
    ledger.export(out, **criteria)
    for path, data in files_of(out).items():
        (out / path).unlink()
        with pytest.raises(VerificationError, match=f"{path} is missing"):
            verify_path(out, ledger.verifier_key)
        (out / path).write_bytes(data)


def test_a_changed_text_is_named(check, out):
    (path,) = (out / "bodies/001.p").iterdir()
    path.write_bytes(path.read_bytes().replace(b"612", b"812"))
    with pytest.raises(VerificationError, match=r"'score' in run 'loan'.* does not match its commitment"):
        check()


def test_a_text_cannot_be_dropped_from_a_full_export_or_added_to_a_record_without_one(check, ledger, out):
    stored = [ledger._engine.view().stored_body(entry) for entry in ledger._engine.view().entries(0, 256)]
    for index, body, reason in [(5, None, "is missing"), (stored.index(None), stored[5], "does not match")]:
        (out / "bodies/000").write_bytes(b"".join(encode_bodies([*stored[:index], body, *stored[index + 1 :]])))
        with pytest.raises(VerificationError, match=reason):
            check()


def test_a_cut_tail_is_refused_by_who_saw_more(check, ledger):
    fill(ledger, "later", 1)
    with pytest.raises(VerificationError, match="shrank"):
        check(since=ledger.checkpoint)


def test_another_key_is_refused(check, out, tmp_path):
    with Ledger.create(tmp_path / "other", origin="example.com/test") as other, pytest.raises(VerificationError):
        verify_path(out, other.verifier_key)


@pytest.mark.parametrize(
    "path", ["export.json", "checkpoint", "annex", "tile", "tile/0", "tile/entries/000", "bodies", "bodies/000"]
)
def test_a_link_is_not_followed_even_to_the_right_bytes(either_way, check, out, tmp_path, path):
    (out / path).symlink_to((out / path).rename(tmp_path / "outside"))
    with pytest.raises(VerificationError, match="links are not followed"):
        check()


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_only_plain_files_are_opened(either_way, check, out, make):
    (out / "tile/0/000").unlink()
    make(out / "tile/0/000")
    with pytest.raises(VerificationError, match="not a plain file"):
        check()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A folder that is read as on Windows, with a look-alike beside it."""
    monkeypatch.setattr(safe_folder, "_CAN_OPEN_BENEATH", False)
    for name in ("inside", "outside"):
        (tmp_path / name / "tile").mkdir(parents=True)
        (tmp_path / name / "tile/000").write_text(name)
    return safe_folder.Confined(str(tmp_path / "inside"))


@pytest.mark.parametrize("part", ["tile", "tile/000"])
@pytest.mark.parametrize("put_back", [False, True])
def test_a_link_that_appears_while_a_file_is_opened_is_not_read(folder, tmp_path, part, put_back):
    place, real_open = tmp_path / "inside" / part, os.open

    def swap_and_open(*arguments):
        place.rename(tmp_path / "aside")
        place.symlink_to(tmp_path / "outside" / part)
        descriptor = real_open(*arguments)
        if put_back:
            place.unlink()
            (tmp_path / "aside").rename(place)
        return descriptor

    assert folder.read("tile/000", 9) == b"inside"
    with mock.patch("os.open", swap_and_open), pytest.raises(VerificationError, match="links are not followed"):
        folder.read("tile/000", 9)


def test_what_is_not_plain_is_not_even_opened(folder, tmp_path):
    os.mkfifo(tmp_path / "inside/pipe")
    with mock.patch("os.open", side_effect=AssertionError), pytest.raises(VerificationError, match="not a plain file"):
        folder.open("pipe")


@pytest.mark.parametrize(("tag", "is_link"), [(0xA0000003, True), (0x9000001A, False)], ids=["junction", "cloud"])
def test_a_junction_is_a_link_and_a_folder_in_cloud_storage_is_not(folder, tag, is_link):
    def tagged(found):
        return SimpleNamespace(st_mode=found.st_mode, st_ino=found.st_ino, st_dev=found.st_dev, st_reparse_tag=tag)

    is_plain = safe_folder._is_plain
    with mock.patch.object(safe_folder, "_is_plain", lambda found, is_kind: is_plain(tagged(found), is_kind)):
        assert list(folder.walk()) == ([("tile", False)] if is_link else [("tile/000", False), ("tile", True)])
        with pytest.raises(VerificationError) if is_link else nullcontext():
            assert folder.read("tile/000", 9) == b"inside"


@pytest.mark.parametrize("pattern", ["export.json", "checkpoint", "annex/*", "tile/0/000", "tile/entries/000"])
def test_an_oversized_file_is_refused_unread(check, out, pattern):
    os.truncate(next(out.glob(pattern)), 1 << 36)
    with pytest.raises(VerificationError, match="can have at most"):
        check()


def test_an_oversized_body_is_refused_unread(check, out):
    with open(out / "bodies/000", "wb") as file:
        file.seek(MAX_STORED_BODY_BYTES + 1)
        file.write(struct.pack(">256I", MAX_STORED_BODY_BYTES + 1, *[0] * 255))
    with pytest.raises(VerificationError, match="above the limit"):
        check()


@pytest.mark.parametrize(
    "manifest", [b"[" * 100_000, b'{"a":' * 100_000, b"\xff", b'{"format":"lineage-ledger/export/2"}']
)
def test_a_manifest_that_cannot_be_used(check, out, manifest):
    (out / "export.json").write_bytes(manifest)
    with pytest.raises(VerificationError, match=r"export\.json cannot be used"):
        check()


def test_a_signed_size_without_files_costs_nothing(out):
    forge, size = Forge(), 2**63 - 1
    (out / "annex").mkdir(parents=True)
    (out / annex_path(size)).write_bytes(bytes(Annex()))
    (out / "export.json").write_bytes(bytes(Manifest(FORMAT, ORIGIN, "none")))
    (out / "checkpoint").write_bytes(sign_note(Checkpoint(ORIGIN, size, bytes(32)).text, forge.key, forge.signer))
    with pytest.raises(VerificationError, match="tile/entries/000 is missing"):
        verify_path(out, forge.key)


def test_other_files_are_named_as_unchecked_and_limited(check, out, monkeypatch):
    shutil.copy(out / "bodies/000", out / "bodies/007")
    (out / "loop").symlink_to(out)
    (out / "/".join("d" * 40)).mkdir(parents=True)
    assert check().not_shown[-1] == "Anything about 3 other files in the folder, such as 'bodies/007'."
    monkeypatch.setattr(export, "MAX_OTHER_FILES", 20)
    with pytest.raises(VerificationError, match="more than 20"):
        check()


def test_a_text_that_is_changed_after_the_audit_is_not_returned(check, out):
    verified = check()
    (out / "bodies/000").write_bytes((out / "bodies/000").read_bytes().replace(b"text 7>", b"text 8>"))
    with pytest.raises(VerificationError):
        verified.get("e7", run="bulk").content  # noqa: B018


@pytest.mark.parametrize(
    ("path", "change", "cause"),
    [
        ("export.json", lambda data: data.replace(b"/test", b"/other"), "name different logs"),
        ("tile/0/000", lambda data: data[:-32], "cut short of its 256 hashes"),
        ("tile/0/000", lambda data: data + bytes(32), "can have at most 8,192"),
        ("bodies/000", lambda data: data[:-1024] + b"unsigned text" + data[-1024:], "not what its table of sizes says"),
    ],
)
def test_a_file_that_does_not_fit_is_named(check, out, path, change, cause):
    (out / path).write_bytes(change((out / path).read_bytes()))
    with pytest.raises(VerificationError, match=cause):
        check()


def test_an_export_without_texts_reads_none_that_are_put_into_it(check, out):
    (out / "export.json").write_bytes(bytes(Manifest(FORMAT, "example.com/test", "none")))
    assert check().bodies["present"] == 0


def test_a_failing_disk_is_not_taken_for_a_forgery(either_way, tmp_path):
    failing = mock.patch("os.lstat", side_effect=OSError(errno.EIO, "Input/output error"))
    with failing, pytest.raises(StorageError, match="Input/output error"):
        export.verify_export(tmp_path, Trust(Forge().key))
