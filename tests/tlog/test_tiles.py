import pytest

from ledger.errors import InputError, VerificationError
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.merkle import leaf_hash, memory_reader, prove_inclusion, root_at
from ledger.tlog.tiles import (
    MAX_ENTRY_SIZE,
    Bundle,
    Tile,
    bundles_for,
    decode_bundle,
    encode_bundle,
    hash_tile,
    parse_path,
    tile_reader,
    tiles_for,
)
from tests.tlog.readers import read_bundle


def publish(entries, read, size):
    files = {tile.path: hash_tile(tile, read) for tile in tiles_for(size)}
    return files | {each.path: encode_bundle([entries[at] for at in each.leaves]) for each in bundles_for(size)}


def download(checkpoint, files):
    read = tile_reader(checkpoint, files.get)
    return [entry for bundle in bundles_for(checkpoint.size) for entry in read_bundle(bundle, files.get, read)]


@pytest.mark.parametrize(
    ("file", "path"),
    [
        (Tile(0, 5), "tile/0/005"),
        (Tile(1, 1000, 1), "tile/1/x001/000.p/1"),
        (Tile(63, 2045009), "tile/63/x002/x045/009"),
        (Bundle(0, 255), "tile/entries/000.p/255"),
    ],
)
def test_paths(file, path):
    assert file.path == path
    assert parse_path(path) == file


@pytest.mark.parametrize(
    "name", ["0/5", "00/005", "64/000", "0/x000/005", "0/001/000", "0/000.p/0", "0/000.p/256", "0/000.p/257", "0/../0"]
)
def test_other_spellings_name_no_file(name):
    with pytest.raises(InputError):
        parse_path(f"tile/{name}")


def test_the_files_that_a_size_needs():
    assert list(tiles_for(0)) == list(bundles_for(0)) == []
    assert list(tiles_for(256)) == [Tile(0, 0), Tile(1, 0, 1)]
    assert list(tiles_for(300)) == [Tile(0, 0), Tile(0, 1, 44), Tile(1, 0, 1)]
    assert list(bundles_for(300)) == [Bundle(0), Bundle(1, 44)]


def test_a_bundle_holds_entries_of_any_allowed_length():
    entries = [b"", b"x" * MAX_ENTRY_SIZE, b"\0\1", b""]
    assert decode_bundle(encode_bundle(entries), 4) == entries
    for bad in ([], [b""] * 257, [b"x" * (MAX_ENTRY_SIZE + 1)]):
        with pytest.raises(InputError):
            encode_bundle(bad)


def test_a_bundle_is_exactly_its_entries():
    raw = encode_bundle([b"one", b"", b"three"])
    for end in range(len(raw)):
        with pytest.raises(VerificationError, match="cut short"):
            decode_bundle(raw[:end], 3)
    for bad, width in [(raw + b"\0", 3), (raw, 2)]:
        with pytest.raises(VerificationError, match="spare bytes"):
            decode_bundle(bad, width)


@pytest.mark.parametrize("size", [0, 1, 255, 256, 257, 300])
def test_a_published_log_reads_back(size, entries, read, checkpoint_at):
    assert download(checkpoint_at(size), publish(entries, read, size)) == entries[:size]


def test_three_levels_of_tiles_give_the_same_proofs():
    read = memory_reader([leaf_hash(b"%d" % index) for index in range(66000)])
    for size in (65536, 65537, 66000):
        files = {tile.path: hash_tile(tile, read) for tile in tiles_for(size)}
        tiled = tile_reader(Checkpoint("log", size, root_at(size, read)), files.get)
        for index in (0, 255, 256, 40000, 65535, size - 1):
            assert prove_inclusion(index, size, tiled) == prove_inclusion(index, size, read)


def test_full_files_stand_in_for_deleted_partial_ones(entries, read, checkpoint_at):
    files = publish(entries, read, 300)
    assert download(checkpoint_at(100), files) == entries[:100]
    for index in (-1, 100):
        with pytest.raises(InputError, match="no complete node"):
            tile_reader(checkpoint_at(100), files.get)(0, index)


def test_any_damaged_or_missing_file_is_refused(entries, read, checkpoint_at):
    files = publish(entries, read, 300)
    for path, raw in files.items():
        for bad in (None, b"", raw[:-1], raw + bytes(32), raw[:-1] + bytes([raw[-1] ^ 1])):
            with pytest.raises(VerificationError):
                download(checkpoint_at(300), files | {path: bad})


def test_a_bundle_and_its_tile_cannot_be_replaced_together(entries, read, checkpoint_at):
    altered = [b"altered", *entries[1:256]]
    files = publish(entries, read, 300)
    files |= {Bundle(0).path: encode_bundle(altered), Tile(0, 0).path: b"".join(map(leaf_hash, altered))}
    with pytest.raises(VerificationError, match="tile/0/000 does not match"):
        download(checkpoint_at(300), files)


def test_the_files_of_another_log_do_not_fit_the_checkpoint(entries, leaves, checkpoint_at):
    with pytest.raises(VerificationError, match="do not give the root"):
        download(checkpoint_at(5), publish(entries[1:], memory_reader(leaves[1:]), 5))
