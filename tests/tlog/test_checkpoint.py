from base64 import b64encode

import pytest

from ledger.errors import InputError, VerificationError
from ledger.tlog.checkpoint import Checkpoint, check_extends, open_checkpoint
from ledger.tlog.merkle import EMPTY_ROOT, prove_consistency
from ledger.tlog.note import signature_line

ROOT = b64encode(EMPTY_ROOT)


@pytest.mark.parametrize("extensions", [(), ("one",), ("one", "two\u2028lines to some")])
def test_a_checkpoint_survives_signing(extensions, log):
    checkpoint = Checkpoint(log.name, 2**63 - 1, bytes(32), extensions)
    raw = log.sign(checkpoint.text)
    assert open_checkpoint(raw, [log.key]) == Checkpoint.unverified(raw) == checkpoint


@pytest.mark.parametrize(
    "size", [b"+1", b"-1", b"01", b"1_0", b" 1", b"1 ", b"1.0", "\u0661".encode(), b"%d" % 2**63, b"9" * 5000], ids=len
)
def test_a_size_has_one_spelling(size):
    with pytest.raises(VerificationError, match="size"):
        Checkpoint.parse(b"log\n%b\n%b\n" % (size, ROOT))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"log\n1\n", "three lines"),
        (b"log\n1\n" + ROOT, "newline"),
        (b"\n1\n%b\n" % ROOT, "empty line"),
        (b"log\n1\n%b\n\nextension\n" % ROOT, "empty line"),
        (b"log\n1\n%b\n" % b64encode(bytes(31)), "31 bytes"),
        (b"log\n1\n%b\n" % ROOT.replace(b"+", b"-"), "base64"),
        (b"log\n1\n%b\n" % ROOT.replace(b"U=", b"V="), "base64"),
    ],
)
def test_malformed_checkpoints(text, cause):
    with pytest.raises(VerificationError, match=cause):
        Checkpoint.parse(text)


@pytest.mark.parametrize(
    "fields",
    [
        ("", 0, EMPTY_ROOT),
        ("log\n7", 0, EMPTY_ROOT),
        ("log", -1, EMPTY_ROOT),
        ("log", 2**63, EMPTY_ROOT),
        ("log", 0, b""),
        ("log", 0, EMPTY_ROOT, ("",)),
    ],
)
def test_a_checkpoint_that_would_not_parse_cannot_be_built(fields):
    with pytest.raises(InputError):
        Checkpoint(*fields)


def test_a_key_speaks_only_for_its_own_origin(log, party, checkpoint_at):
    other = party("example.com/other")
    raw = other.sign(checkpoint_at(3).text)
    with pytest.raises(VerificationError, match="trusted for"):
        open_checkpoint(raw, [log.key, other.key])


def test_a_witness_key_never_counts_as_the_logs(log, checkpoint_at):
    checkpoint = checkpoint_at(3)
    for line in (log.cosign(checkpoint, 1), signature_line(log.witness_key, log.signer.sign(checkpoint.text))):
        with pytest.raises(VerificationError, match="no trusted key"):
            open_checkpoint(checkpoint.text + b"\n" + line, [log.witness_key])


def test_size_zero_must_have_the_empty_root(log):
    with pytest.raises(VerificationError, match="size 0"):
        open_checkpoint(log.sign(Checkpoint(log.name, 0, bytes(32)).text), [log.key])


def test_a_log_extends_each_earlier_state_by_exactly_one_proof(checkpoint_at, read):
    for size in range(10):
        for old_size in range(size + 1):
            old, new, proof = checkpoint_at(old_size), checkpoint_at(size), prove_consistency(old_size, size, read)
            check_extends(old, new, proof)
            with pytest.raises(VerificationError):
                check_extends(old, new, [*proof, EMPTY_ROOT])


def test_a_broken_history_is_explained(log, checkpoint_at, read):
    new = checkpoint_at(7)
    cases = [
        (Checkpoint("other", 7, new.root), [], "different logs"),
        (checkpoint_at(8), [], "shrank from 8 entries to 7"),
        (Checkpoint(log.name, 7, bytes(32)), [], "forked"),
        (Checkpoint(log.name, 0, bytes(32)), [], "size 0"),
        (Checkpoint(log.name, 3, bytes(32)), prove_consistency(3, 7, read), "history was rewritten"),
    ]
    for old, proof, cause in cases:
        with pytest.raises(VerificationError, match=cause):
            check_extends(old, new, proof)
