"""What an auditor brings, when it cannot be used."""

import pytest

from ledger import InputError, StorageError, Trust
from ledger.limits import MAX_KEY_FILE_BYTES
from ledger.tlog.cosignature import witness_key
from ledger.util.files import read_limited
from tests.forge import Forge

KEY = Forge().key


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"pins": {"a": []}}, "must be an Ed25519 vkey"),
        ({"pins": {"a": witness_key(KEY)}}, "must be an Ed25519 vkey"),
        ({"policy": "quorum none\n", "max_age": "1h"}, "needs a policy with a quorum"),
        ({"max_age": float("inf")}, "is a time above zero"),
    ],
)
def test_an_option_that_would_check_nothing(options, cause):
    with pytest.raises(InputError, match=cause):
        Trust(KEY, **options)


@pytest.mark.parametrize(
    ("encoding", "rest", "cause"),
    [
        ("utf-16", "", "saved as UTF-16"),
        ("latin-1", "\n# caf\xe9", "not UTF-8"),
        ("utf-8", "\n" * MAX_KEY_FILE_BYTES, "larger than the limit"),
    ],
    ids=["utf-16", "latin-1", "large"],
)
def test_a_key_file_that_is_not_read(tmp_path, encoding, rest, cause):
    (tmp_path / "key").write_text(str(KEY) + rest, encoding)
    with pytest.raises(InputError, match=cause):
        Trust(tmp_path / "key")


def test_a_key_file_that_cannot_be_opened(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    with pytest.raises(StorageError, match="could not read the key file"):
        Trust(tmp_path / "loop")


@pytest.mark.parametrize("secret", [b"\xff\xfe" + b"\x01" * 30, bytes(32)], ids=["mark", "zeros"])
def test_a_secret_is_not_taken_for_utf_16(tmp_path, secret):
    (tmp_path / "secret").write_bytes(secret)
    assert read_limited(tmp_path / "secret", 32, "secret") == secret
