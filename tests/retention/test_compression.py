import shutil
import subprocess
import threading
import tracemalloc
from datetime import timedelta
from pathlib import Path
from zlib import crc32

import pytest

from ledger import InputError, Ledger, StorageError, VerificationError, verify_path, verify_proof
from ledger.engine.retention import segments as compressor
from ledger.recording.handle import Handle
from ledger.records.kinds.reasoning import Evidence
from ledger.store import scan
from ledger.store.backend import Container
from ledger.store.segment import FRAME_BYTES, Frame, encode_segment
from ledger.util.zstd import zstd
from tests.retention.helpers import audited, days_ago, fill, forms, prose, proved, segments
from tests.support import needs, record_loan


@pytest.fixture
def small_segments(monkeypatch):
    monkeypatch.setattr(compressor, "SEGMENT_BYTES", 20_000)


def answers(source):
    return [
        [each.as_json() for each in source.records(run="loan")],
        [each.id for each in source.records(grep="risk is")],
        source.dispute("verdict", "income", run="loan"),
        source.attribution("loan").manifest_digest,
    ]


def test_reading_proving_and_querying_are_the_same_afterwards(ledger, address, tmp_path):
    loan = record_loan(ledger)
    before, old, checkpoint = answers(ledger), ledger.prove(loan.decision), ledger.checkpoint
    ledger.compress()
    assert forms(ledger) == ["segment"]
    ledger.export(tmp_path / "export")
    export = verify_path(tmp_path / "export", ledger.verifier_key, since=checkpoint.encode())
    with Ledger.open(address, readonly=True) as reader:
        for source in (reader, audited(ledger), proved(ledger, loan.run), export):
            assert answers(source) == before
            assert source.lineage().verdict == "LINEAGE_PRESERVED"
            assert len(source.compression_transformation_receipts()) == 1
    assert verify_proof(old, ledger.verifier_key).lineage().verdict == "NO_COMPRESSION"
    assert record_loan(ledger).decision.id == loan.decision.id  # a repeat is compared with the compressed body


def test_receipts_tile_the_log_and_a_proof_carries_only_its_own(ledger, small_segments):
    texts = fill(ledger, "r", 40)
    done = ledger.compress(level=3)
    fill(ledger, "later", 1)
    assert ledger.lineage("later").verdict == "NO_COMPRESSION"
    ledger.compress(level=3)
    receipts = ledger.compression_transformation_receipts()
    assert len(receipts) == done.segments + 1 > 3
    assert [each.start for each in receipts] == [0, *(each.stop for each in receipts[:-1])]
    assert sum(each.decisions for each in receipts) == 5
    assert sum(each.plain_bytes for each in receipts[:-1]) == done.plain_bytes > 4 * done.packed_bytes
    assert {(each.algorithm, each.level, each.frame_bytes) for each in receipts} == {("zstd", 3, FRAME_BYTES)}
    assert {name: ledger.get(name, run="r").content for name in texts} == texts
    assert proved(ledger, "d0", run="r").compression_transformation_receipts() == receipts[:1]
    audited(ledger)


def test_a_decision_of_an_open_run_is_proved_in_the_receipts_tree(ledger):
    fill(ledger, "r", 30, words=3)
    ledger.compress()
    proof = ledger.prove("d10", run="r")
    assert any("evidence_aggregation_tree" in claim for claim in verify_proof(proof, ledger.verifier_key).shown)
    proof.sealed["receipt"].positions = [0]
    with pytest.raises(VerificationError, match="does not list"):
        verify_proof(proof, ledger.verifier_key)
    proof.sealed.clear()
    with pytest.raises(VerificationError, match="does not list"):
        verify_proof(proof, ledger.verifier_key)


def test_bodies_that_span_frames(ledger):
    agent, text = ledger.run("r").agent("a"), prose(1, 450_000)
    assert len(text) > 2 * FRAME_BYTES
    handles = [agent.evidence(each) for each in ("first", text, "last")]
    ledger.compress(level=1)
    assert [ledger.get(each).content for each in handles] == ["first", text, "last"]
    ledger.erase(handles[1], reason="Request")
    assert [audited(ledger).get(each).content for each in handles] == ["first", None, "last"]


def test_only_what_is_old_enough_is_compressed(ledger):
    with days_ago(40):
        old = fill(ledger, "old", 5)
    new = fill(ledger, "new", 5)
    assert ledger.compress(older_than="2mo").records == 0
    assert ledger.compress(older_than=timedelta(days=30)).records > 0
    assert [ledger.lineage(run).verdict for run in ("old", "new")] == ["LINEAGE_PRESERVED", "NO_COMPRESSION"]
    for _ in range(2):
        verified = audited(ledger)
        assert [verified.get("e4", run=run).content for run in ("old", "new")] == [old["e4"], new["e4"]]
        ledger.compress()
    assert forms(ledger) == ["segment", "segment"]


@pytest.mark.folder
@pytest.mark.parametrize("dry_run", [False, True])
def test_a_later_compression_reads_no_older_segment_and_says_so(ledger, address, dry_run):
    fill(ledger, "old", 20)
    ledger.compress()
    segments(address)[0].unlink()
    ledger.run("new").agent("a").decide("Go", evidence=[("old", "e1")])
    for _ in range(2):  # the second time, nothing is new
        part = ledger.compress(dry_run=dry_run).lineage
        assert (part.decisions, part.damage) == (1, [])
        assert "was not judged" in part.directive and any("older segments" in claim for claim in part.not_shown)
    with Ledger.open(address, readonly=True) as reader:
        assert reader.lineage().verdict == "LINEAGE_LOST"


def test_a_later_compression_sees_what_was_removed_under_its_decisions(ledger):
    loan = record_loan(ledger)
    ledger.compress()
    ledger.erase(loan.income, reason="Request")
    assert ledger.compress().lineage.erased == ["verdict"]
    assert ledger.compress(run="loan", summary="A scan").lineage.bodies["pruned"] == 1
    agent = ledger.run("late").agent("a")
    step = agent.propose("Look", derived_from=[loan.unused])
    assert ledger.compress().lineage.verdict == "LINEAGE_PRESERVED"
    agent.decide("Reopen", name="reopen", derived_from=[step])
    assert ledger.compress().lineage.lost == ["reopen"]


def test_a_sweep_that_only_follows_links_forgets_as_it_goes(ledger, monkeypatch):
    monkeypatch.setattr(scan, "_WINDOW", 20)
    fill(ledger, "r", 200, words=1)
    view = scan.ScanView(ledger.origin, ledger._engine.view().snapshot)
    followed = [view.target(link) for entry in view.entries() for link in entry.record.links]
    assert len(followed) == 20 and len(view.looked_up.get("r", ())) <= 2


def test_an_empty_or_read_only_ledger(ledger, address):
    assert ledger.compress().lineage.verdict == "NO_COMPRESSION"
    with Ledger.open(address, readonly=True) as reader, pytest.raises(InputError, match="read-only"):
        reader.compress()


def test_a_segment_that_reads_back_wrong_is_not_signed_and_the_originals_stay(ledger, monkeypatch):
    record_loan(ledger)
    with monkeypatch.context() as patch:
        patch.setattr(Frame, "pack", lambda plain, level, real=Frame.pack: real(plain.replace(b"612", b"412"), level))
        with pytest.raises(VerificationError, match="'score'"):
            ledger.compress()
    pending = audited(ledger).lineage()
    assert (pending.verdict, pending.directive[:4], bool(pending)) == ("RECONSTRUCTION_AVAILABLE", "WAIT", False)
    assert ledger.get("score", run="loan").content == "Credit score 612"
    assert ledger.compress().lineage.verdict == "LINEAGE_PRESERVED"
    assert forms(ledger) == ["segment"]
    assert audited(ledger).get("score", run="loan").content == "Credit score 612"


def test_an_erasure_between_the_receipt_and_its_signature_reaches_both_copies(ledger, monkeypatch):
    def stop(*_):
        raise StorageError("stopped")

    loan = record_loan(ledger)
    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(compressor, "sign_verified", stop)
        ledger.compress()
    ledger.erase(loan.score, reason="Request")
    assert ledger.lineage().verdict == "RECONSTRUCTION_AVAILABLE"  # which outranks the erasure
    assert ledger.compress().lineage.verdict == "EVIDENCE_ERASED"
    with ledger._engine.backend.blobs.open(Container(0, "segment")) as blob:
        plain = zstd.decompress(blob.read(0, blob.size))
    assert b"Risk is high" in plain and b"score 612" not in plain


def test_beside_live_writers_and_readers(ledger, address, small_segments):
    texts, failures, done = fill(ledger, "r", 30), [], threading.Event()

    def until_done(step):
        try:
            with Ledger.open(address) as own:
                while not done.is_set():
                    step(own)
        except Exception as error:
            failures.append(error)

    def write(own):
        written.append(own.run("live").agent("w").evidence("live text"))
        done.wait(0.01)

    def read(own):
        for record in own.records(run="r", kind="evidence"):
            assert record.content == texts[record.name] or record.body == "erased"
        assert own.lineage().verdict != "LINEAGE_LOST"
        proved(own, "d0", run="r")
        audited(own)

    written = []
    threads = [threading.Thread(target=until_done, args=[step]) for step in (write, read)]
    for thread in threads:
        thread.start()
    try:
        for number in range(4):
            ledger.erase(f"e{number}", run="r", reason="Request")
            ledger.compress(level=1)
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert failures == []
    verified = audited(ledger)
    assert {verified.get(each).content for each in written} == {"live text"}
    assert verified.bodies["erased"] == 4


@pytest.mark.folder
def test_the_stock_tool_unpacks_a_segment(ledger, address):
    needs(shutil.which("zstd"), "install zstd")
    texts = fill(ledger, "r", 3, words=100_000)
    done = ledger.compress(level=1)
    plain = subprocess.run(["zstd", "-dc", *segments(address)], capture_output=True, check=True).stdout
    assert len(plain) == done.plain_bytes > FRAME_BYTES
    assert all(text.encode() in plain for text in texts.values())


def flip(path):
    raw = bytearray(path.read_bytes())
    raw[40] ^= 1
    path.write_bytes(raw)


def repack(path, change):
    """Write a well-formed segment, with right checksums, that holds other bytes."""
    plain, start = zstd.decompress(path.read_bytes()), int(path.name[:12], 16)
    packed = zstd.compress(change(plain), options={zstd.CompressionParameter.window_log: 20})
    path.write_bytes(b"".join(encode_segment(start, start + len(plain), 3, [Frame(packed, crc32(packed))])))


def swap(path):
    other = segments(path.parent.parent)[0]
    first, second = path.read_bytes(), other.read_bytes()
    path.write_bytes(second), other.write_bytes(first)


DAMAGE = {
    "missing": Path.unlink,
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "swapped": swap,
    "flipped": flip,
    "rewritten": lambda path: repack(path, lambda plain: plain.replace(b"loan", b"lean")),
}


@pytest.mark.folder
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_segment_fails_and_names_the_records(address, cli, damage):
    with Ledger.create(address) as ledger:
        key = ledger.verifier_key
        for run in ("first", "second", "third"):
            fill(ledger, run, 3)
            ledger.compress()
    DAMAGE[damage](segments(address)[1])
    with pytest.raises(VerificationError, match=f"'e0' in run '{'first' if damage == 'swapped' else 'second'}'"):
        verify_path(address, key)
    judged = cli("lineage", address, "--no-require-lineage-preservation", "--json")
    assert (judged.code, judged.json["verdict"]) == (1, "LINEAGE_LOST")
    assert "second" in [each["run"] for each in judged.json["affected"]["lost"]]
    assert cli("lineage", address, "--run", "third", "--json").json["verdict"] == "LINEAGE_PRESERVED"


@pytest.mark.folder
def test_a_segment_that_unpacks_to_more_than_it_declares_is_refused_in_fixed_memory(address):
    with Ledger.create(address) as ledger:
        fill(ledger, "r", 3)
        ledger.compress()
    repack(segments(address)[0], lambda plain: plain + bytes(100 << 20))
    with Ledger.open(address, readonly=True) as ledger:
        tracemalloc.start()
        try:
            with pytest.raises(VerificationError, match="more than the"):
                ledger.get("e0", run="r").content  # noqa: B018
            assert tracemalloc.get_traced_memory()[1] < 4 * FRAME_BYTES
        finally:
            tracemalloc.stop()


def test_an_outcome_keeps_its_evidence_whatever_its_exemption(ledger):
    run = ledger.run("r")
    agent = run.agent("a")
    agent.evidence("Unused", name="unused")
    run.mark_outcome(agent.decide("Try it", evidence=[agent.evidence("Used", name="used")], exemption="exploratory"))
    run.seal()
    done = ledger.compress(run="r", summary="Short", level=1)
    assert (done.prunings[0].pruned, done.lineage.verdict) == (["unused"], "LINEAGE_PRESERVED")


def test_the_verdict_of_a_compression_sees_a_body_that_cannot_be_read(ledger):
    run = ledger.run("r")
    run.record(Handle(Evidence(v=1, run="r", name="e", agent="a"), (), b"no header"))
    run.agent("a").decide("Decline", evidence=["e"])
    assert ledger.compress(level=1).lineage.verdict == ledger.lineage().verdict == "LINEAGE_LOST"
