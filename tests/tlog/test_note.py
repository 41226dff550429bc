import pytest

from ledger.errors import InputError, VerificationError
from ledger.tlog.note import MAX_SIGNATURES, Note, Signature, check_signatures, sign_note, signature_line

TEXT = b"first\n\nafter an empty line\n"
DASH = "\N{EM DASH}".encode()
LINE = DASH + b" name AAAAAAA=\n"


def signers(raw, keys):
    return check_signatures(Note.parse(raw), keys)


def test_a_signed_note_opens_and_survives_parsing(log):
    raw = log.sign(TEXT)
    assert signers(raw, [log.key]) == (log.key,)
    assert Note.parse(raw).text == TEXT
    assert bytes(Note.parse(raw)) == raw


def test_any_changed_byte_is_refused(log):
    raw = log.sign(TEXT)
    for at in range(len(raw)):
        with pytest.raises(VerificationError):
            signers(raw[:at] + bytes([raw[at] ^ 1]) + raw[at + 1 :], [log.key])


def test_lines_that_match_only_a_name_or_only_an_id_are_skipped(log):
    decoys = [Signature(log.name, bytes(4), bytes(5000)), Signature("other", log.key.key_id, bytes(64))] * 8
    raw = bytes(Note(TEXT, (*decoys, *Note.parse(log.sign(TEXT)).signatures)))
    assert signers(raw, [log.key]) == (log.key,)


def test_each_trusted_signer_is_reported_once(log, party):
    new = party("example.com/new")
    raw = log.sign(TEXT) + signature_line(new.key, new.signer.sign(TEXT)) * 2
    assert signers(raw, [log.key, new.key, log.key]) == (log.key, new.key)


def test_a_bad_line_by_a_trusted_key_spoils_a_good_one(log):
    with pytest.raises(VerificationError, match="not valid"):
        signers(log.sign(TEXT) + signature_line(log.key, bytes(64)), [log.key])


def test_an_untrusted_signer_is_named(log, witness):
    with pytest.raises(VerificationError, match=f"no trusted key.*{log.name}"):
        signers(log.sign(TEXT), [witness.key])


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (b"", "end with a newline"),
        (b"\xff\n\n" + LINE, "UTF-8"),
        (b"a\tb\n\n" + LINE, "0x09"),
        (b"a\r\n\r\n" + LINE, "line endings"),
        (b"a\n" + LINE, "no signature lines"),
        (b"a\n\n", "no signature lines"),
        (b"a\n\n" + LINE + b"\n", "no signature lines"),
        (b"a\n\n" + LINE[:-1], "end with a newline"),
        (b"a\n\n- name AAAAAAA=\n", "em dash"),
        (b"a\n\n" + DASH + b" na+me AAAAAAA=\n", "em dash"),
        (b"a\n\n" + DASH + b"  AAAAAAA=\n", "em dash"),
        (b"a\n\n" + DASH + b" name AAAAAAA= \n", "em dash"),
        (b"a\n\n" + DASH + b" name AAAAAAA\n", "base64"),
        (b"a\n\n" + DASH + b" name AAAAAAB=\n", "base64"),
        (b"a\n\n" + DASH + b" name AAAAAA==\n", "too short"),
        pytest.param(b"a\n\n" + LINE * (MAX_SIGNATURES + 1), "more than", id="too many lines"),
    ],
)
def test_malformed_notes(raw, cause):
    with pytest.raises(VerificationError, match=cause):
        Note.parse(raw)


@pytest.mark.parametrize("text", [b"", b"no newline", b"tab\t\n", b"\xff\n"])
def test_text_that_nobody_could_open_is_not_signed(text, log):
    with pytest.raises(InputError):
        log.sign(text)


def test_the_key_must_be_the_signers(log, witness):
    for key in (witness.key, log.witness_key):
        with pytest.raises(InputError, match="not the signer's"):
            sign_note(TEXT, key, log.signer)
