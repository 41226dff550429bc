"""An audit that goes on from the one before."""

import os
import shutil
from functools import partial

import pytest

from ledger import Ed25519Signer, InputError, Ledger, StorageError, Trust, VerificationError, VerifierKey, verify_path
from ledger.lineage.caveats import Code
from ledger.records.kinds.reasoning import Evidence
from ledger.records.kinds.retention import Erasure
from ledger.tlog.merkle import pair_up
from ledger.verified.cache import Cache
from ledger.verified.result import verify_with
from ledger.verify.audit import audit as auditing
from tests.export.helpers import fill
from tests.forge import Forge, shrink_groups
from tests.support import record_loan
from tests.verify.test_forgeries import FORGERIES, by, evidence, forge  # noqa: F401


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def grow(log, *names):
    for name in names:
        evidence(log, name)
    log.sign()
    return log


def test_only_new_records_are_checked_and_the_output_says_so(ledger, address, cli, cache):
    arguments = address, "--key", ledger.verifier_key, "--cache", cache
    record_loan(ledger, "first")
    first, before = cli("verify", *arguments, "--json").json, ledger.size
    assert (first["checked"], first["warnings"]) == (before, [])
    record_loan(ledger, "second")
    second = cli("verify", *arguments, "--json").json
    assert (second["checked"], second["records"]) == (ledger.size - before, ledger.size)
    assert second["bodies"] == ledger.verify(ledger.verifier_key).as_json()["bodies"]
    assert "NOT read again" in cli("verify", *arguments).out
    answer = cli("attribution", *arguments, "--run", "first", "--json").json
    assert (answer["checked"], answer["warning_codes"]) == (0, [Code.NOT_READ_AGAIN])
    assert (
        b"Credit score" not in (cache / "audit").read_bytes() and b"customer-88" not in (cache / "audit").read_bytes()
    )


def test_an_export_is_resumed_by_workers_and_its_old_files_are_checked_when_read(ledger, tmp_path, cache):
    export, key = tmp_path / "export", ledger.verifier_key
    record_loan(ledger)
    fill(ledger, "early", 300)
    ledger.export(export)
    before = verify_path(export, key, cache=cache).count
    fill(ledger, "late", 3_200)
    ledger.export(export)
    assert verify_path(export, key, cache=cache).checked == ledger.size - before
    for name, (old, new), cause in (
        ("bodies/000", (b"Credit score 612", b"Credit score 812"), "does not match its commitment"),
        ("tile/entries/000", (b'"name":"unused"', b'"name":"UNUSED"'), "has changed since it was verified"),
    ):
        (export / name).write_bytes((export / name).read_bytes().replace(old, new))
        with pytest.raises(VerificationError, match=cause):
            verify_path(export, key, cache=cache).get("score", run="loan").content  # noqa: B018
        with pytest.raises(VerificationError, match=cause):
            list(verify_path(export, key, cache=cache).records(grep="score 612"))
        with pytest.raises(VerificationError):
            verify_path(export, key)


@pytest.mark.parametrize("cause", [each for each in FORGERIES if "commitment" not in each])
def test_a_new_record_meets_every_rule_against_the_old_ones(forge, cache, cause):  # noqa: F811
    forge.audit(cache=cache)
    kept = (cache / "audit").read_bytes()
    FORGERIES[cause](forge)
    forge.sign()
    with pytest.raises(VerificationError, match=cause):
        forge.audit(cache=cache)
    assert (cache / "audit").read_bytes() == kept


@pytest.mark.parametrize("step", [1, 2, 3, 5])
def test_it_goes_on_from_any_place_in_the_tree(cache, monkeypatch, step):
    shrink_groups(monkeypatch)
    log, seen = Forge(), []
    for number in range(6):
        before = log.view.size
        verified = grow(log, *(f"e{number}.{each}" for each in range(step))).audit(
            cache=cache, since=(seen or [None])[0]
        )
        seen.append(log.checkpoint)
        assert verified.checked == log.view.size - before
        named = [each.id for each in log.view.added if each.record.kind == "evidence"]
        assert [each.id for each in verified.records(kind="evidence")] == named
        assert [each.id for each in verified.records(agent="a") if each.kind == "evidence"] == named


def test_an_old_body_is_read_again_when_a_notice_removes_it(forge, cache):  # noqa: F811
    forge.audit(cache=cache)
    forge.add(Erasure(((forge.e1.index, forge.e1.index + 1),), v=1, name=Erasure.prefix("") + "1"), "why")
    with pytest.raises(VerificationError, match=r"'e1'.* still has its body"):
        forge.audit(cache=cache)
    del forge.view.bodies[forge.e1.index]
    assert forge.audit(cache=cache).bodies == forge.audit(cache=cache).bodies == {"present": 3, "erased": 1}


def test_an_old_body_that_vanished_fails_the_answer_that_reads_it(forge, cache):  # noqa: F811
    forge.audit(cache=cache)
    del forge.view.bodies[forge.e1.index]
    with pytest.raises(VerificationError, match="no erasure or compression says why"):
        forge.audit(cache=cache).get("e1", run="r").body  # noqa: B018
    view = forge.audit(cache=cache)._findings.view
    assert view.stored_body(view.entry(0)) is None  # a key, which never had one


def twin_of(log):
    twin = Forge()
    twin.signer, twin.key = log.signer, log.key
    twin.nodes = lambda level, start, stop: None if level else b"".join(twin.hashes[start:stop])
    return twin


@pytest.mark.parametrize(("names", "cause"), [("a", "shrank"), ("abc", "forked"), ("abcdef", "forked")])
@pytest.mark.parametrize("then", ["as it is", "damaged", "other pins"])
def test_a_shorter_or_forked_log_is_refused(forge, cache, names, cause, then):  # noqa: F811
    forge.audit(cache=cache)
    if then == "damaged":
        (cache / "audit").write_bytes((cache / "audit").read_bytes()[:-1])
    with pytest.raises(VerificationError, match=cause):
        grow(twin_of(forge), *names).audit(cache=cache, allow_unpinned=then == "other pins")


def test_a_fork_in_an_export_is_named_before_its_records_are_judged(tmp_path, cache):
    signer = Ed25519Signer.generate()
    for name, runs in (("one", ["loan"]), ("two", ["other", "loan"])):
        with Ledger.create(tmp_path / name, origin="example.com/test", signer=signer) as ledger:
            for run in runs:
                record_loan(ledger, run)
            ledger.export(tmp_path / f"{name}.export")
            key = ledger.verifier_key
    verify_path(tmp_path / "one.export", key, cache=cache)
    with pytest.raises(VerificationError, match="forked"):
        verify_path(tmp_path / "two.export", key, cache=cache)


def test_a_retired_key_cannot_start_the_cache_afresh(tmp_path, cache):
    signer = Ed25519Signer.generate()
    with Ledger.create(tmp_path / "real", origin="example.com/test", signer=signer) as ledger:
        key = ledger.verifier_key
        ledger.rotate_key(Ed25519Signer.generate())
        ledger.verify(key, cache=cache)
    with Ledger.create(tmp_path / "thief", origin="example.com/test", signer=signer) as ledger:
        record_loan(ledger)
        with pytest.raises(VerificationError, match="forked"):
            ledger.verify(key, cache=cache)


def test_another_log_under_the_same_key_is_audited_whole(tmp_path, cache):
    signer = Ed25519Signer.generate()
    for name in ("one", "two"):
        with Ledger.create(tmp_path / name, origin=name, signer=signer) as ledger:
            record_loan(ledger)
            assert ledger.verify(ledger.verifier_key, cache=cache).checked == ledger.size


def test_a_fork_in_a_full_group_is_named(cache, monkeypatch):
    shrink_groups(monkeypatch)
    log = grow(Forge(), "a", "b")
    log.audit(cache=cache)
    twin = grow(twin_of(log), "c", "d", "a")
    twin.nodes = lambda level, start, stop: b"".join(pair_up(twin.hashes)[start:stop]) if level == 1 else None
    with pytest.raises(VerificationError, match=r"forked.*node 0 of level 1"):
        twin.audit(cache=cache)


def test_any_damage_leads_to_a_whole_audit_and_a_sound_cache(forge, cache):  # noqa: F811
    forge.audit(cache=cache)
    sound = (cache / "audit").read_bytes()
    flipped = [sound[:at] + bytes([sound[at] ^ 0x41]) + sound[at + 1 :] for at in range(0, len(sound), 7)]
    for damaged in (b"", sound[:5], sound[:-1], *flipped):
        (cache / "audit").write_bytes(damaged)
        verified = forge.audit(cache=cache)
        assert verified.checked == forge.view.size and any("since the cache" in each for each in verified.shown)
        assert forge.audit(cache=cache).checked == 0


def test_other_trust_gives_what_a_whole_audit_would(forge, cache, monkeypatch):  # noqa: F811
    right, wrong = ({"a": VerifierKey.ed25519("a", each.public_key)} for each in (forge.agent_keys["a"], forge.signer))
    forge.audit(cache=cache)
    with pytest.raises(VerificationError, match="not the pinned one"):
        forge.audit(cache=cache, pins=wrong)
    assert forge.audit(cache=cache, pins=right).checked == forge.view.size
    forge.add(Evidence(**by(name="imported", imported=True)), "text")
    forge.sign()
    for checked in (forge.view.size, 0):
        verified = forge.audit(cache=cache, pins=right, allow_unpinned=True)
        assert verified.checked == checked and "1 record of 'a' NOT signed" in verified.summary
    with pytest.raises(VerificationError, match="an importer signed it"):
        forge.audit(cache=cache, pins=right)
    other = grow(Forge(), "x")
    assert [other.audit(cache=cache).checked for _ in range(2)] == [other.view.size, 0]
    monkeypatch.setattr(auditing, "_VERSION", 0)
    assert other.audit(cache=cache).checked == other.view.size


def test_a_copy_with_other_texts_is_audited_whole(ledger, tmp_path, cache):
    record_loan(ledger)
    for withhold in (True, False, True):
        shutil.rmtree(tmp_path / "export", ignore_errors=True)
        ledger.export(tmp_path / "export", withhold=withhold)
        verified = verify_path(tmp_path / "export", ledger.verifier_key, cache=cache)
        assert (verified.checked, bool(verified.bodies["withheld"])) == (ledger.size, withhold)


def test_a_kill_while_it_is_written_leaves_the_earlier_audit(forge, cache, monkeypatch):  # noqa: F811
    before = forge.audit(cache=cache).count
    grow(forge, "x")
    if not (child := os.fork()):
        os.replace = lambda *_: os._exit(0)
        try:
            forge.audit(cache=cache)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0 and len(os.listdir(cache)) == 2
    monkeypatch.setattr("ledger.verified.state._PATIENCE_SECONDS", 0)
    assert forge.audit(cache=cache).checked == forge.view.size - before
    assert os.listdir(cache) == ["audit"]


def test_two_sides_of_a_fork_cannot_both_pass_at_once(forge, cache):  # noqa: F811
    def audit_beside_another(trust):
        grow(twin_of(forge), "x").audit(cache=cache)
        return auditing.audit(forge, trust)

    with pytest.raises(StorageError, match="another verification changed the cache"):
        verify_with(Trust(forge.key, cache=cache), audit_beside_another)
    assert Cache(cache).read().log.size != forge.view.size


def test_a_cache_that_the_operator_could_have_made_is_refused(ledger, tmp_path):
    ledger.export(export := tmp_path / "export")
    verify = partial(verify_path, export, ledger.verifier_key)
    (tmp_path / "file").touch()
    for cache, cause in ((export / "c", "keep it apart"), (tmp_path / "file", "is a file"), ("", "no name")):
        with pytest.raises(InputError, match=cause):
            verify(cache=cache)


@pytest.mark.parametrize("origin", ["example.com/loans", "example.com/other"])
def test_a_new_log_under_the_cached_logs_name_does_not_pass_for_a_change_of_key(tmp_path, origin):
    for folder, name in (("first", "example.com/loans"), ("second", origin)):
        with Ledger.create(tmp_path / folder, origin=name) as ledger:
            ledger.run("case").agent("a").decide(folder)
            warnings = ledger.verify(ledger.verifier_key, cache=tmp_path / "cache").attribution("case").warnings
    assert [each.code for each in warnings] == (["replaced_log"] if origin == "example.com/loans" else [])
