"""Agreement with files written by other implementations. `vectors/SOURCES.md` in the test data says whose."""

import json
from base64 import b64decode

import pytest

from ledger.errors import VerificationError
from ledger.tlog.checkpoint import Checkpoint, check_extends, open_checkpoint
from ledger.tlog.cosignature import check_cosignatures
from ledger.tlog.keys import VerifierKey
from ledger.tlog.merkle import (
    check_consistency,
    check_inclusion,
    leaf_hash,
    memory_reader,
    prove_consistency,
    prove_inclusion,
)
from ledger.tlog.note import Note, check_signatures
from ledger.tlog.policy import Policy
from ledger.tlog.proof import TlogProof
from ledger.tlog.tiles import bundles_for, encode_bundle, hash_tile, tile_reader, tiles_for
from tests.tlog.readers import open_under, read_bundle


@pytest.fixture(scope="module")
def vectors(data):
    return data / "vectors"


def hashes(case):
    return [b64decode(node) for node in case["proof"] or []]


def check_verdicts(folder, count, check):
    cases = {str(path.relative_to(folder)): json.loads(path.read_bytes()) for path in folder.rglob("*.json")}
    assert len(cases) == count
    refused = set()
    for name, case in cases.items():
        try:
            check(case)
        except VerificationError:
            refused.add(name)
    assert refused == {name for name, case in cases.items() if case["wantErr"]}


def signed_note(vectors, name):
    lines = (vectors / f"checkpoints/{name}.vkeys").read_text().splitlines()
    keys = [VerifierKey.parse(line) for line in lines]
    assert [str(key) for key in keys] == lines
    return (vectors / f"checkpoints/{name}.note").read_bytes(), keys


def test_inclusion_probes(vectors):
    def check(case):
        leaf, root = b64decode(case["leafHash"] or ""), b64decode(case["root"] or "")
        check_inclusion(leaf, case["leafIdx"], case["treeSize"], hashes(case), root)

    check_verdicts(vectors / "merkle/inclusion", 98, check)


def test_consistency_probes(vectors):
    def check(case):
        roots = b64decode(case["root1"] or ""), b64decode(case["root2"] or "")
        check_consistency(case["size1"], case["size2"], hashes(case), *roots)

    check_verdicts(vectors / "merkle/consistency", 98, check)


def test_rekor_proofs(vectors):
    def check(case):
        proof = TlogProof(case["index"], hashes(case), case["checkpoint"].encode())
        proof.check(b64decode(case["entry"]), open_checkpoint(proof.checkpoint, [VerifierKey.parse(case["vkey"])]))

    check_verdicts(vectors / "rekor-v2", 11, check)


def test_the_specifications_example_note(vectors):
    raw, keys = signed_note(vectors, "c2sp-example")
    assert check_signatures(Note.parse(raw), keys) and Note.parse(raw).text == b"This is an example message.\n"


@pytest.mark.parametrize(
    ("name", "origin", "size"),
    [
        ("sigsum-test", None, 1),
        ("go-sumdb", "go.sum database tree", 35225469),
        ("pixel-armored-witness", "developers.google.com/android/binary_transparency/0", 611),
    ],
)
def test_other_logs_checkpoints(name, origin, size, vectors):
    raw, keys = signed_note(vectors, name)
    checkpoint = Checkpoint.unverified(raw)
    assert check_signatures(Note.parse(raw), keys)
    assert (checkpoint.origin, checkpoint.size) == (origin or keys[0].name, size)
    assert bytes(Note.parse(raw)) == raw
    with pytest.raises(VerificationError, match="not valid"):
        open_checkpoint(raw.replace(b"\n%d\n" % size, b"\n%d\n" % (size + 1)), keys)


@pytest.mark.parametrize(
    ("name", "times"), [("pixel-armored-witness", [0x67A2AAEC, 0x67A2AAE5]), ("sunlight-cosigned", [0x69546780])]
)
def test_other_witnesses_cosignatures(name, times, vectors):
    raw, keys = signed_note(vectors, name)
    assert [cosignature.time for cosignature in check_cosignatures(Note.parse(raw), keys)] == times


def test_a_real_policy(vectors):
    policy = Policy.parse((vectors / "policy/real-4-of-7.policy").read_bytes())
    assert [log.key.name for log in policy.logs] == ["markovianprotocol.com/log"]
    assert [(group.name, group.threshold, len(group.members)) for group in policy.groups] == [(policy.quorum, 4, 7)]


@pytest.mark.parametrize(("name", "sizes"), [("tiles-tessera", range(16)), ("tiles-300-witnessed", [100, 300])])
def test_tesseras_logs_are_read_and_their_files_reproduced(name, sizes, vectors):
    folder = vectors / name
    key = VerifierKey.parse((folder / "log.vkey").read_text())
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.glob("tile/**/*") if path.is_file()}
    checkpoints = {open_checkpoint(path.read_bytes(), [key]) for path in folder.glob("checkpoint*")}
    assert {checkpoint.size for checkpoint in checkpoints} == set(sizes)
    written = {}
    for new in checkpoints:
        tiled = tile_reader(new, files.get)
        entries = []
        for bundle in bundles_for(new.size):
            entries += read_bundle(bundle, files.get, tiled)
            written[bundle.path] = encode_bundle(entries[bundle.leaves.start :])
        read = memory_reader([leaf_hash(entry) for entry in entries])
        written |= {tile.path: hash_tile(tile, read) for tile in tiles_for(new.size)}
        for old in checkpoints:
            if old.size <= new.size:
                check_extends(old, new, prove_consistency(old.size, new.size, tiled))
    assert written == files


@pytest.mark.parametrize(("name", "size"), [("checkpoint.100", 100), ("checkpoint", 300)])
def test_the_logs_and_the_witnesss_signatures_are_reproduced(name, size, vectors, log, witness, checkpoint_at):
    folder = vectors / "tiles-300-witnessed"
    raw, checkpoint = (folder / name).read_bytes(), checkpoint_at(size)
    opened = open_under(Policy.parse((folder / "policy").read_bytes()), raw)
    assert opened.checkpoint == Checkpoint.unverified(raw) == checkpoint
    assert log.sign(checkpoint.text) + witness.cosign(checkpoint, opened.time) == raw
    assert str(witness.witness_key) == (folder / "witness.vkey").read_text().strip()


@pytest.mark.parametrize(
    ("name", "index", "extra"),
    [("0", 0, None), ("255", 255, None), ("256", 256, None), ("299-extra", 299, b"entry 299")],
)
def test_proof_files_are_checked_and_reproduced(name, index, extra, vectors, entries, read):
    folder = vectors / "tiles-300-witnessed"
    raw = (folder / f"proofs/{name}.tlog-proof").read_bytes()
    proof = TlogProof.parse(raw)
    proof.check(entries[index], open_under(Policy.parse((folder / "policy").read_bytes()), proof.checkpoint).checkpoint)
    ours = TlogProof(index, prove_inclusion(index, 300, read), (folder / "checkpoint").read_bytes(), extra)
    assert bytes(ours) == raw
