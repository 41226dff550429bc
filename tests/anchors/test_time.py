import importlib
import sys
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from ledger import InputError, VerificationError, verify_path, verify_proof
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.witness import AddCheckpoint
from tests.anchors.helpers import Cosigner, note, policy_of, said, serving


@pytest.fixture
def timestamps(authority):
    from ledger.verify import timestamps

    return timestamps


@pytest.fixture
def stamped(ledger, authority):
    record = note(ledger, "first")
    with serving(authority.answer) as url:
        assert ledger.anchor(tsa=url, time_roots=authority.root).complete
    return record


def with_tokens(proof, *tokens):
    return replace(proof, annex=replace(proof.annex, anchors=(replace(proof.annex.anchors[0], tokens=tokens),)))


def test_proofs_and_exports_carry_tokens(ledger, authority, stamped, tmp_path, cli):
    late = note(ledger, "late", run="later")
    ledger.prove(stamped).save(tmp_path / "proof")
    ledger.export(tmp_path / "export")
    for path in (tmp_path / "proof", tmp_path / "export"):
        verified = verify_path(path, ledger.verifier_key, time_roots=authority.root)
        assert verified.existed_by(stamped).time > ledger.get(stamped).time
        assert said(verified.shown, "existed by", "CN=Clock")
        assert said(verify_path(path, ledger.verifier_key).not_shown, "you named no authority")
    assert verified.existed_by(late) is None
    assert said(verified.not_shown, "no independent clock")
    done = cli("verify", tmp_path / "proof", "--key", ledger.verifier_key, "--time-roots", authority.root, "--json")
    assert "CN=Clock" in done.json["existed_by"]["source"]


def test_openssl_accepts_the_token_for_the_checkpoints_text(ledger, authority, stamped):
    anchor = ledger.prove(stamped).annex.anchors[0]
    (authority.folder / "text").write_bytes(Checkpoint.unverified(anchor.checkpoint.encode()).text)
    (authority.folder / "token").write_bytes(anchor.tokens[0])
    assert b"OK" in authority.openssl("ts", "-verify", "-data", "text", "-in", "token", "-CAfile", "root.pem")


@pytest.mark.parametrize(("cosigned_at", "source"), [(1000, "witness quorum"), (4_000_000_000, "CN=Clock")])
def test_the_earliest_time_wins(ledger, authority, stamped, cosigned_at, source):
    witness = Cosigner("w")
    with serving(lambda body, _: (200, witness.line(AddCheckpoint.parse(body).checkpoint, cosigned_at))) as url:
        policy = policy_of(ledger.verifier_key, [witness], urls=[url])
        ledger.anchor(policy)
    assert source in ledger.verify(policy=policy, time_roots=authority.root).existed_by(stamped).source


def test_the_operators_own_authority_counts_for_nothing(ledger, authority, stamped, make_authority, timestamps):
    proof, key = ledger.prove(stamped), ledger.verifier_key
    text = Checkpoint.unverified(ledger.checkpoint.encode()).text
    own = make_authority("Clock").stamp(bytes(timestamps.Request(text)))
    with pytest.raises(VerificationError, match="no time stamp verifies"):
        verify_proof(with_tokens(proof, own), key, time_roots=authority.root)
    mixed = verify_proof(with_tokens(proof, own, *proof.annex.anchors[0].tokens), key, time_roots=authority.root)
    assert said(mixed.not_shown, "1 of 2 time stamps")


@pytest.mark.parametrize(
    ("purpose", "cause"), [("emailProtection", "purpose"), ("critical,timeStamping", "exactly one")]
)
def test_a_decoy_certificate_cannot_stand_in_for_the_signers(make_authority, timestamps, purpose, cause):
    """The root issued the operator a certificate. To OpenSSL, but not to Python, its issuer 'Root' is also 'ROOT'."""
    authority = make_authority("Clock")
    openssl, folder = authority.openssl, authority.folder
    (folder / "real").write_bytes(authority.stamp(bytes(timestamps.Request(b"text"))))
    openssl("ts", "-reply", "-config", "config", "-in", "real", "-token_out", "-out", "token")
    openssl("cms", "-verify", "-noverify", "-inform", "DER", "-in", "token", "-out", "info")
    authority.certify("own", "/CN=Operator", "-CA", "root.pem", "-CAkey", "root.key", "-set_serial", "7", use=purpose)
    authority.certify("decoy", "/CN=ROOT", "-set_serial", "7", "-addext", "nsComment=" + "sorts last " * 20)
    signed = openssl(
        *("cms", "-sign", "-binary", "-nodetach", "-outform", "DER", "-in", "info", "-certfile", "decoy.pem"),
        *("-econtent_type", "id-smime-ct-TSTInfo", "-signer", "own.pem", "-inkey", "own.key"),
    )
    content = bytes.fromhex("3003020100") + b"ROOT".join(signed.rsplit(b"Root", 1))
    token = b"\x30\x82" + len(content).to_bytes(2) + content
    with pytest.raises(VerificationError, match=cause):
        timestamps.check_token(token, b"text", timestamps.load_roots([authority.root]))


def test_a_token_for_another_checkpoint(ledger, authority, stamped, timestamps):
    token = authority.stamp(bytes(timestamps.Request(b"an earlier checkpoint\n")))
    with pytest.raises(VerificationError, match="something other than its checkpoint"):
        verify_proof(with_tokens(ledger.prove(stamped), token), ledger.verifier_key, time_roots=authority.root)


def test_no_damage_to_a_token_changes_its_time(authority, timestamps):
    token, roots = authority.stamp(bytes(timestamps.Request(b"text"))), timestamps.load_roots([authority.root])
    true, refused = timestamps.check_token(token, b"text", roots), 0
    for at in range(len(token)):
        try:
            assert timestamps.check_token(token[:at] + bytes([token[at] ^ 1]) + token[at + 1 :], b"text", roots) == true
        except VerificationError:
            refused += 1
    assert refused > 0.9 * len(token)


@pytest.mark.parametrize("case", ["with-embedded-cert", "without-embedded-cert"])
def test_a_public_authoritys_tokens(data, timestamps, authority, case):
    folder = data / "vectors/rfc3161" / case
    token, text = (folder / "response.tsr").read_bytes(), (folder / "message.bin").read_bytes()
    found = timestamps.check_token(token, text, timestamps.load_roots([folder / "root.pem", folder / "tsa.pem"]))
    assert "sigstore" in found.source
    assert datetime(2025, 1, 1, tzinfo=UTC) < found.time < datetime(2026, 1, 1, tzinfo=UTC)
    with pytest.raises(VerificationError):
        timestamps.check_token(token, text, timestamps.load_roots([authority.root]))


def test_answers_that_are_not_kept(ledger, authority, make_authority, timestamps):
    record = note(ledger, "first")
    replayed = authority.stamp(bytes(timestamps.Request(Checkpoint.unverified(ledger.checkpoint.encode()).text)))
    for answer, message in [
        (lambda *_: (200, replayed), "another request"),
        (lambda *_: (200, b"<html>"), "not valid"),
        (lambda *_: (429, b"slow down"), "HTTP 429"),
        (make_authority("Other").answer, "certificate"),
    ]:
        with serving(answer) as url:
            done = ledger.anchor(tsa=url, time_roots=authority.root)
        assert not done.complete
        assert message in done.answers[0].error
    assert ledger.prove(record).annex is None


def test_a_quiet_log_is_stamped_once_and_a_login_is_not_printed(ledger, authority, address, cli):
    note(ledger, "first")
    logins = []
    with serving(lambda body, headers: logins.append(headers["Authorization"]) or authority.answer(body, {})) as url:
        outcomes = [cli("anchor", address, "--tsa", url.replace("//", "//user:p%40ss@")) for _ in range(2)]
    assert [(done.code, done.out.splitlines()[1]) for done in outcomes] == [(0, f"  authority {url}: stamped")] * 2
    assert logins == ["Basic dXNlcjpwQHNz"]


def test_roots_that_are_not_certificates(ledger, authority, tmp_path):
    (tmp_path / "roots").write_text("hello")
    with pytest.raises(InputError, match=r"does not hold X\.509"):
        ledger.verify(ledger.verifier_key, time_roots=tmp_path / "roots")


def test_an_authority_whose_issuer_has_the_same_serial_number(make_authority, timestamps):
    authority = make_authority("Clock")
    by_root = ("-CA", "root.pem", "-CAkey", "root.key", "-set_serial", "1")
    authority.certify("middle", "/CN=Middle", "-extensions", "root", *by_root, use=None)
    authority.certify("tsa", "/CN=Clock", "-CA", "middle.pem", "-CAkey", "middle.key", "-set_serial", "1")
    token = authority.stamp(bytes(timestamps.Request(b"text")))
    roots = timestamps.load_roots([authority.root, authority.folder / "middle.pem"])
    assert "CN=Clock" in timestamps.check_token(token, b"text", roots).source


@pytest.mark.parametrize("chain", [("middle", "root"), ("root", "middle")])
def test_a_tokens_certificates_may_come_in_any_order(ledger, make_authority, authority, timestamps, chain):
    """Only one of the two orders can be that of DER."""
    clock = make_authority("Clock")
    clock.certify("middle", "/CN=Middle", "-extensions", "root", "-CA", "root.pem", "-CAkey", "root.key", use=None)
    clock.certify("tsa", "/CN=Clock", "-CA", "middle.pem", "-CAkey", "middle.key")
    (clock.folder / "chain.pem").write_text("".join((clock.folder / f"{name}.pem").read_text() for name in chain))

    def answer(query, _headers):
        (clock.folder / "query").write_bytes(query)
        return 200, clock.openssl("ts", "-reply", "-config", "config", "-queryfile", "query", "-chain", "chain.pem")

    record = note(ledger, "first")
    with serving(answer) as url:
        assert ledger.anchor(tsa=url, time_roots=clock.root).complete
    proof = ledger.prove(record)
    assert "CN=Clock" in verify_proof(proof, ledger.verifier_key, time_roots=clock.root).existed_by(record).source
    with pytest.raises(VerificationError, match="no time stamp verifies"):
        verify_proof(proof, ledger.verifier_key, time_roots=authority.root)


def test_digicerts_token_is_read(data, timestamps):
    """The text that it stamps is not known, so being told that it is for another is as far as it can get."""
    with pytest.raises(VerificationError, match="something other than its checkpoint"):
        timestamps.check_token((data / "vectors/rfc3161/digicert.tsr").read_bytes(), b"text", [])


def test_a_token_that_is_cut_short_is_called_so(authority, timestamps):
    token = authority.stamp(bytes(timestamps.Request(b"text")))
    with pytest.raises(VerificationError, match="cut short"):
        timestamps.check_token(token[:-1], b"text", timestamps.load_roots([authority.root]))


def test_the_first_line_says_when_roots_were_brought_in_vain(ledger, authority, stamped):
    key, proof = ledger.verifier_key, ledger.prove(stamped)
    plain = verify_proof(proof, key).summary
    assert verify_proof(proof, key, time_roots=authority.root).summary == plain
    assert verify_proof(with_tokens(proof), key, time_roots=authority.root).summary == f"{plain}; NO time stamp"
    late = note(ledger, "late", run="later")
    assert verify_proof(ledger.prove(late), key, time_roots=authority.root).summary == f"{plain}; NO time stamp"
    verified = ledger.verify(key, time_roots=authority.root)
    assert verified.summary == f"verified; NO time stamp from record {late.index} on"
    with pytest.raises(InputError, match="no record -1"):
        verified.existed_by(-1)


def test_a_refusal_and_an_unknown_hash_are_named(authority, timestamps):
    token, roots = authority.stamp(bytes(timestamps.Request(b"text"))), timestamps.load_roots([authority.root])
    sha256, sha224 = (bytes.fromhex(f"06096086480165030402{last}") for last in ("01", "04"))
    rejection = bytes.fromhex("30053003020102")
    for bad, cause in [(rejection, "refused, with status 2"), (token.replace(sha256, sha224), "something other")]:
        with pytest.raises(VerificationError, match=cause):
            timestamps.check_token(bad, b"text", roots)


def test_the_roots_may_hold_another_authoritys_certificate(authority, make_authority, timestamps):
    token = authority.stamp(bytes(timestamps.Request(b"text")))
    roots = timestamps.load_roots([authority.root, make_authority("Other").folder / "tsa.pem"])
    assert "CN=Clock" in timestamps.check_token(token, b"text", roots).source


@pytest.mark.parametrize(
    ("raised", "seen"), [(type("PanicException", (BaseException,), {}), VerificationError), (SystemExit, SystemExit)]
)
def test_a_panic_refuses_the_token_and_an_exit_does_not(timestamps, monkeypatch, raised, seen):
    def decode(_):
        raise raised

    monkeypatch.setattr(timestamps.tsp, "decode_timestamp_response", decode)
    with pytest.raises(BaseException) as caught:
        timestamps.check_token(b"", b"text", [])
    assert caught.type is seen


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "rfc3161_client", None)
    monkeypatch.delitem(sys.modules, "ledger.verify.timestamps", raising=False)
    with pytest.raises(InputError, match=r"lineage-ledger\[time\]"):
        importlib.import_module("ledger.verify.timestamps")
