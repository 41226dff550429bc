"""The Merkle log alone, with no records and no signatures on either side."""

import random
from contextlib import closing
from functools import partial

from pymerkle import SqliteTree

from benchmarks.harness import Row, duration, rate, timed
from ledger import Ledger
from ledger.store.address import open_backend
from ledger.store.log import Log
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.keys import Ed25519Signer, VerifierKey
from ledger.tlog.merkle import leaf_hash, prove_inclusion
from ledger.tlog.note import sign_note

SIZE, EVERY, PROOFS = 1 << 20, 8_192, 1_000


def rows(folder):
    source = random.Random(1)
    groups = [[source.randbytes(256) for _ in range(EVERY)] for _ in range(SIZE // EVERY)]
    indexes = [source.randrange(SIZE) for _ in range(PROOFS)]
    signer = Ed25519Signer.generate()
    key = VerifierKey.ed25519("example.com/log", signer.public_key)
    Ledger.create(folder / "ours").close()
    roots = {}

    def append():
        with closing(open_backend(folder / "ours", for_writing=True)) as backend:
            log = Log(backend)

            def commit(leaves, txn):
                hashes = list(map(leaf_hash, leaves))
                after, _ = log.snapshot().append(txn, leaves, hashes, [b""] * EVERY, [None] * EVERY, {})
                roots["ours"] = root = after.edge.root()
                log.commit(txn, after, sign_note(Checkpoint(key.name, after.size, root).text, key, signer))

            for leaves in groups:
                backend.write(partial(commit, leaves))

    def peer_append():
        with SqliteTree(str(folder / "peer")) as tree:
            for leaves in groups:
                tree.append_entries(leaves)
                roots["peer"] = tree.get_root()

    def prove():
        with closing(open_backend(folder / "ours", for_writing=False)) as backend:
            backend.refresh()
            read = Log(backend).snapshot().read_node
            for index in indexes:
                prove_inclusion(index, SIZE, read)

    def peer_prove():
        with SqliteTree(str(folder / "peer")) as tree:
            for index in indexes:
                tree.prove_inclusion(index + 1)

    ours, peer = timed(append), timed(peer_append)
    if roots["ours"] != roots["peer"]:
        raise AssertionError("the two logs have different roots")
    work = "log layer: 2^20 entries of 256 B, a root every 8,192"
    yield Row(work, rate(SIZE, ours), f"pymerkle: {rate(SIZE, peer)}", peer / ours, 3)
    ours, peer = timed(prove) / PROOFS, timed(peer_prove) / PROOFS
    work = "a random inclusion proof at 2^20 leaves, 1,000 after reopening"
    yield Row(work, duration(ours), f"pymerkle: {duration(peer)}", peer / ours, 100)
