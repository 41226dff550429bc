import json

import msgspec
import pytest
import rfc8785
from hypothesis import given
from hypothesis import strategies as st
from pymerkle import InmemoryTree

from ledger import InputError
from ledger.records.body import is_bare_ascii, pack_body, unpack_body
from ledger.records.codec import KINDS, decode_canonical, encode
from ledger.records.kinds.reasoning import Evidence
from ledger.tlog.edge import Edge
from ledger.tlog.merkle import leaf_hash, memory_reader, prove_inclusion, root_at, root_of
from tests.support import record_loan


def test_leaves_are_rfc_8785(ledger):
    record_loan(ledger, name='é "\\ \u2028 😀')
    leaves = [entry.leaf for entry in ledger._engine.view().entries()]
    assert leaves == [rfc8785.dumps(json.loads(leaf)) for leaf in leaves]


@given(st.text(), st.integers(0, 2**53 - 1))
def test_any_text_and_integer_encode_as_rfc_8785(text, number):
    leaf = encode(Evidence(v=1, name=text, time=number))
    assert leaf == rfc8785.dumps(json.loads(leaf))


@pytest.mark.parametrize(
    ("case", "in_subset"),
    [("arrays", True), ("french", True), ("unicode", True), ("structures", False), ("values", False), ("weird", False)],
)
def test_jcs_vectors_agree_exactly_where_they_are_in_our_subset(data, case, in_subset):
    """Floats and keys beyond U+FFFF are where msgspec and RFC 8785 part, and no leaf can hold either."""
    value = json.loads((data / f"vectors/jcs/input/{case}.json").read_bytes())
    assert (encode(value) == (data / f"vectors/jcs/output/{case}.json").read_bytes()) is in_subset


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.kind)
def test_every_kind_stays_in_the_subset(kind):
    described = msgspec.inspect.type_info(kind)
    assert described.forbid_unknown_fields
    assert all(field.encode_name.isascii() for field in described.fields)
    assert not any(name in repr(described) for name in ("FloatType", "DictType", "AnyType", "IntType(gt=None, ge=None"))
    # msgspec omits a default only if the value is the same object, which is certain only for these.
    assert all(field.required or field.default in (None, False, "", ()) for field in described.fields)


GOOD = b'{"body":"' + b"A" * 43 + b'=","kind":"evidence","name":"e","run":"r","v":1}'


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"name":"e"', b'"name":"x","name":"e"', "not canonical"),
        (b'"name":"e"', b'"name": "e"', "not canonical"),
        (b'"name":"e"', b'"name":"\\u0065"', "not canonical"),
        (b'"name":"e","run":"r"', b'"run":"r","name":"e"', "not canonical"),
        (b'"kind"', b'"imported":false,"kind"', "not canonical"),
        (b'"kind"', b'"actor":null,"kind"', "not canonical"),
        (b"A=", b"B=", "not canonical"),
        (b'"v":1', b'"v":2', "newer version"),
        (b',"v":1', b"", "missing required field `v`"),
        (b'"v":1', b'"v":1,"w":1', "unknown field `w`"),
        (b"evidence", b"rumour", "rumour"),
        (b'"v":1', b'"time":1.5,"v":1', "Expected `int`"),
        (b'"v":1', b'"time":' + b"9" * 31 + b',"v":1', "time"),
        (b'"name":"e"', b'"name":"\xff"', "not a valid record"),
        (b'{"body"', b'{"a":' + b"[" * 5000 + b"]" * 5000 + b',"body"', "not a valid record"),
        (b'"name":"e"', b'"name":"' + b"e" * 65_535 + b'"', "the limit is 65,535"),
    ],
    ids=range(16),
)
def test_only_the_one_encoding_of_a_known_record_is_read(old, new, cause):
    assert decode_canonical(GOOD).name == "e"
    with pytest.raises(InputError, match=cause):
        decode_canonical(GOOD.replace(old, new))


@given(st.lists(st.sampled_from([0, 1, 2, 61, 63, 64, 65, 128, 1000, 4096]), max_size=8))
def test_the_tiled_tree_is_the_plain_one(steps):
    edge, tiles, hashes = Edge(), {}, []
    for count in steps:
        fresh = [leaf_hash(b"%d" % (len(hashes) + n)) for n in range(count)]
        edge, completed = edge.extended(fresh)
        hashes += fresh
        tiles |= completed
    size, plain = len(hashes), memory_reader(hashes)
    loaded = Edge.load(size, hashes[size - size % 64 :], tiles.__getitem__)
    assert edge.root() == loaded.root() == root_of(hashes)
    for level in range(size.bit_length()):
        row = b"".join(plain(level, index) for index in range(size >> level))
        assert loaded.nodes(level, 0, size >> level, tiles.__getitem__) == row
    for index in range(0, size, 97):
        needed = {key: tiles[key] for key in edge.tiles_above(index)}
        assert prove_inclusion(index, size, edge.reader(needed.__getitem__)) == prove_inclusion(index, size, plain)


def test_the_stored_tree_is_pymerkles_at_every_size(ledger):
    agent = ledger.run("r").agent("a")
    for number in range(150):
        agent.evidence(number)
    view, oracle = ledger._engine.view(), InmemoryTree()
    for entry in view.entries():
        size = oracle.append_entry(entry.leaf)
        assert root_at(size, view.snapshot.read_node) == oracle.get_root()
        assert (
            prove_inclusion(size // 2, size, view.snapshot.read_node) == oracle.prove_inclusion(size // 2 + 1).path[1:]
        )


def test_a_body_that_passes_for_bare_text_unpacks_as_text():
    stored = pack_body("two\nlines")
    assert is_bare_ascii(stored)
    for at in range(len(stored) + 1):
        for byte in (b"", *(bytes([value]) for value in range(256))):
            for changed in (stored[:at] + byte + stored[at + 1 :], stored[:at] + byte + stored[at:]):
                if is_bare_ascii(changed):
                    body = unpack_body(changed)
                    assert isinstance(body.content, str) and not body.details
