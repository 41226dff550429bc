import os
from pathlib import Path

import pytest
from msgspec.structs import replace

from ledger import Ed25519Signer, InputError, Ledger, StorageError, VerificationError, verify_path, verify_proof
from ledger.recording.receipt import Receipt
from ledger.records.kinds import log_key
from ledger.records.kinds.base import Link
from ledger.records.kinds.log_key import LogKey, log_key_history
from ledger.records.kinds.reasoning import Evidence
from ledger.server.witness import WitnessServer
from ledger.store.log import Log
from ledger.tlog.keys import VerifierKey
from ledger.tlog.merkle import memory_reader, prove_inclusion
from ledger.tlog.note import Note, signature_line
from ledger.verify.annex import Annex, KeyChange
from ledger.verify.audit.audit import audit
from ledger.verify.key_chain import LogKeyChain
from ledger.verify.trust import Trust
from tests.anchors.helpers import note, said
from tests.forge import ORIGIN, Forge


def test_any_key_of_the_log_verifies_what_is_made_later(ledger, address, tmp_path):
    first = note(ledger, "first")
    old_proof, since = ledger.prove(first), ledger.checkpoint
    for name in ("second", "third"):
        ledger.rotate_key()
        record = note(ledger, name)
    keys = ledger.verifier_keys
    assert (len(set(keys)), keys[-1]) == (3, ledger.verifier_key)
    ledger.prove(first, since=since).save(tmp_path / "proof")
    ledger.export(tmp_path / "export")
    for key in keys:
        for path in (tmp_path / "proof", tmp_path / "export", address):
            verified = verify_path(path, key, since=since)
            assert (str(verified.key), str(verified.signing_key)) == (key, keys[-1])
            assert said(verified.not_shown, "thief") == (key != keys[-1])
    assert verify_proof(old_proof, keys[0]).name == verify_proof(old_proof, keys).name == "first"
    assert record.receipt.verify(keys[-1]).name == "third"
    notice = ledger.get(LogKey.name_of(1))
    assert verify_proof(ledger.prove(notice), keys[0]).name == notice.name


def test_the_first_secret_alone_cannot_sign_after_a_rotation(ledger, address, tmp_path):
    file = Path(ledger.rotate_key().secret)
    assert file.stat().st_mode & 0o077 == 0
    file.rename(tmp_path / "away")
    with pytest.raises(InputError, match="holds its new secret"):
        Ledger.open(address)


def test_other_writers_follow(ledger, address):
    with Ledger.open(address) as other:
        note(other, "before")
        key = ledger.rotate_key().key
        assert note(other, "after").receipt.verify(key)
    assert ledger.verify(key).count == ledger.size


def test_a_rotation_that_did_not_land_changes_nothing(ledger, monkeypatch):
    key = ledger.verifier_key

    def fail(*_):
        raise StorageError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(Log, "commit", fail)
        with pytest.raises(StorageError):
            ledger.rotate_key()
    assert note(ledger, "after").receipt.verify(key)
    ledger.rotate_key()
    assert ledger.verify(key).count == ledger.size


def test_signers(address):
    first, second = Ed25519Signer.generate(), Ed25519Signer.generate()
    with Ledger.create(address, signer=first) as ledger:
        key = ledger.verifier_key
        with pytest.raises(InputError, match="give the next signer"):
            ledger.rotate_key()
        assert ledger.rotate_key(second).secret is None
        with pytest.raises(InputError, match="never returns"):
            ledger.rotate_key(first)
    with pytest.raises(InputError, match="wrong key"):
        Ledger.open(address, signer=first)
    with Ledger.open(address, signer=second) as ledger:
        note(ledger, "after")
        assert ledger.verify(key).signing_key.public_key == second.public_key


def test_the_command_with_a_secret_that_was_handed_out_first(ledger, address, tmp_path, cli):
    old, keys = ledger.verifier_key, ledger._engine.keys_place
    (keys / "secret.copy").write_bytes((keys / "secret").read_bytes())
    (keys / "secret.short").write_text("1234")
    for file in (tmp_path / "elsewhere", keys / "secret.2027"):
        file.write_text(os.urandom(32).hex())
    for file in (tmp_path / "elsewhere", keys / "secret.copy", keys / "secret.short", keys / "secret.none"):
        assert cli("rotate", address, "--secret", file).code == 2
    done = cli("rotate", address, "--secret", keys / "secret.2027", "--json").json
    assert (done["previous"], done["key"]) == (old, cli("key", address).out.strip())
    assert cli("key", address, "--all").out.split() == [old, done["key"]]
    assert note(ledger, "after").receipt.verify(done["key"])


def test_a_witness_goes_on_once_it_has_the_new_key(ledger, tmp_path):
    first = note(ledger, "first")
    with WitnessServer(tmp_path / "w", ledger.verifier_key, name="w") as witness:
        ledger.anchor(witness.policy)
        old_policy, key = witness.policy, ledger.rotate_key().key
        assert "must add the new one" in ledger.anchor(witness.policy).answers[0].error
    assert ledger.receipt(first).verify(key)
    with WitnessServer(tmp_path / "w", key) as witness:
        assert ledger.anchor(witness.policy).complete
    for policy in (old_policy, witness.policy):
        assert ledger.verify(policy=policy).witnessed.size == ledger.size


def hand_over(forge, generation=1, endorser=None, **overrides):
    new = Ed25519Signer.generate()
    fields = {"position": forge.view.size, "previous": forge.signer.public_key, "key": new.public_key, **overrides}
    change = LogKey(generation, endorsement=b"", v=1, **{"name": LogKey.name_of(generation), **fields})
    forge.add(replace(change, endorsement=(endorser or forge.signer).sign(change.endorsed_text(ORIGIN))))
    return new


def evidence(forge):
    entry = forge.add(Evidence(v=1, run="r", name=f"e{forge.view.size}", agent="a"), "text")
    forge.sign()
    return entry


def changes_of(forge, kind="log_key"):
    read = memory_reader(forge.hashes)
    return tuple(
        KeyChange(entry.leaf.decode(), tuple(prove_inclusion(entry.index, forge.view.size, read)))
        for entry in forge.view.by_kind(kind)
    )


def sign_with(forge, signer):
    forge.signer, forge.key = signer, VerifierKey.ed25519(ORIGIN, signer.public_key)


def verify_both(forge, signer, brought, carried=True):
    """Return the errors of an audit and of a proof, when `signer` signs and the auditor has `brought`."""
    subject = evidence(forge)
    forge.annex = Annex(keys=changes_of(forge) * carried)
    sign_with(forge, signer)
    errors = []
    for check in (
        lambda: audit(forge, Trust(brought)),
        lambda: verify_proof(forge.proof(subject, annex=forge.annex), brought),
    ):
        try:
            check()
            errors.append("")
        except VerificationError as error:
            errors.append(str(error))
    return errors


def test_the_forge_can_make_an_honest_handover():
    forge = Forge()
    assert verify_both(forge, hand_over(forge), forge.key) == ["", ""]
    assert len(log_key_history(forge.view)) == 1


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"endorser": Ed25519Signer.generate()}, "did not sign this change"),
        ({"generation": 2}, "next key is number 1"),
        ({"position": 1}, "not valid"),
        ({"key": bytes(32)}, "unsafe"),
        ({"lost_size": 9}, "cannot have"),
        ({"run": "r"}, "cannot have"),
        ({"agent": "a"}, "cannot have"),
        ({"links": (Link("evidence", "r", "e", bytes(32)),)}, "cannot have"),
        ({"body": bytes(32)}, "cannot have"),
        ({"generation": 2, "name": LogKey.name_of(1)}, "next key is number 1"),
    ],
)
def test_a_handover_that_breaks_a_rule(fault, message):
    forge = Forge()
    assert all(message in error for error in verify_both(forge, hand_over(forge, **fault), forge.key))


@pytest.mark.parametrize(("carried", "message"), [(True, "retired before"), (False, "may be signed by a retired key")])
def test_a_retired_key_goes_on_signing(carried, message):
    forge = Forge()
    hand_over(forge)
    assert all(message in error for error in verify_both(forge, forge.signer, forge.key, carried))


def test_a_handover_to_the_same_key_or_for_another_place():
    forge = Forge()
    hand_over(forge, key=forge.signer.public_key)
    assert all("never returns" in error for error in verify_both(forge, forge.signer, forge.key))
    forge = Forge()
    hand_over(forge, position=1)
    assert all("another place" in error for error in verify_both(forge, forge.signer, forge.key, carried=False))


def test_a_retired_key_hands_the_log_over_again():
    forge = Forge()
    hand_over(forge)
    assert all("is not the log's key" in error for error in verify_both(forge, hand_over(forge, 2), forge.key))


def test_handovers_out_of_order():
    forge, second = Forge(), Ed25519Signer.generate()
    third = hand_over(forge, 2, second, previous=second.public_key)
    hand_over(forge, key=second.public_key)
    sign_with(forge, third)
    with pytest.raises(VerificationError, match=r"change 2 .* another place"):
        LogKeyChain([forge.key], forge.checkpoint, changes_of(forge)[::-1])


def test_more_handovers_than_the_limit(monkeypatch):
    monkeypatch.setattr(log_key, "MAX_LOG_KEYS", 1)
    forge = Forge()
    sign_with(forge, hand_over(forge))
    assert all("at most 1 times" in error for error in verify_both(forge, hand_over(forge, 2), forge.key))


def test_a_change_must_be_a_canonical_handover():
    forge = Forge()
    sign_with(forge, hand_over(forge))
    forge.register("a")
    (change,), (other,) = changes_of(forge), changes_of(forge, "agent_key")
    for bad, cause in [(other, "it is a agent_key record"), (replace(change, leaf=change.leaf + " "), "not canonical")]:
        with pytest.raises(VerificationError, match=cause):
            LogKeyChain([forge.key], forge.checkpoint, [bad])


def test_who_must_sign_after_a_handover():
    forge = Forge()
    old_key, old_signer = forge.key, forge.signer
    sign_with(forge, hand_over(forge))
    signed, changes = forge.checkpoint, changes_of(forge)
    by_both = signed + signature_line(old_key, old_signer.sign(Note.parse(signed).text))
    assert LogKeyChain([old_key], by_both, changes).keys == [old_key, forge.key]
    with pytest.raises(VerificationError, match="no trusted key is one of the keys"):
        LogKeyChain([Forge().key], signed, changes)
    sign_with(forge, Ed25519Signer.generate())
    with pytest.raises(VerificationError, match="no trusted key signed"):
        LogKeyChain([old_key], forge.checkpoint, changes)


def test_only_the_new_key_gives_a_receipt_for_its_handover():
    forge = Forge()
    new = hand_over(forge)

    def verify():
        return Receipt.of(forge.view.added[0], forge.checkpoint, memory_reader(forge.hashes)).verify(forge.key)

    with pytest.raises(VerificationError, match=r"signed by the key that record 0 .* retired"):
        verify()
    sign_with(forge, new)
    assert verify().name == LogKey.name_of(1)


def test_a_stranger_cannot_attach_the_auditors_key_to_a_log():
    forge, victim = Forge(), Forge().key
    stranger = forge.signer
    hand_over(forge, key=victim.public_key)
    assert all("retired before" in error for error in verify_both(forge, stranger, victim))
    back = hand_over(forge, 2, previous=victim.public_key)
    assert all("did not sign" in error for error in verify_both(forge, back, victim))
    assert all("no trusted key" in error for error in verify_both(Forge(), stranger, victim))


def test_a_secret_that_has_served_gives_no_further_key(ledger):
    stolen = ledger.rotate_key().secret
    for _ in range(2):
        with pytest.raises(InputError, match="needs a new secret"):
            ledger.rotate_key(secret=stolen)
        ledger.rotate_key()
