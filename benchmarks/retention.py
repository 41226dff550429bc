"""Compression, on the transcripts of the shared data: size, the time of one read, and the time and memory it takes."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.export import peak_megabytes
from benchmarks.harness import Row, duration, medians, shared_data, timed
from ledger import Ledger
from ledger.api.ledger import DEFAULT_LEVEL
from ledger.importers import import_file
from ledger.store.segment import FRAME_BYTES
from ledger.util.zstd import zstd

COPIES = 10, 40  # of the transcripts, for ledgers in which a cost that grows would show


def megabytes(count):
    return f"{count / 1e6:.2f} MB"


def disk_usage(folder):
    return 1024 * int(subprocess.run(["du", "-sk", folder], capture_output=True, check=True).stdout.split()[0])


def joined(address, pattern):
    return b"".join(file.read_bytes() for file in sorted(address.glob(f"bodies/{pattern}")))


def message_bytes(files):
    return sum(
        len(message["content"].encode()) for file in files for message in json.loads(file.read_bytes())["history"]
    )


def size_rows(address, files):
    packs = len(joined(address, "*.pack"))
    with Ledger.open(address) as ledger:
        ledger.compress()
    segments, text, used = len(joined(address, "*.zst")), message_bytes(files), disk_usage(address)
    yield Row("Segments of the transcripts", megabytes(segments), f"packs, {megabytes(packs)}", packs / segments, 6)
    against = f"their message text, {megabytes(text)}"
    yield Row("The whole folder after `compress`, by `du`", megabytes(used), against, used / text, 0.6, at_most=True)


def read_row(address):
    """A fresh opening has no frame unpacked. The file may still be in the system's cache, as is the bare frame."""
    frame = zstd.compress(zstd.decompress(joined(address, "*.zst"))[:FRAME_BYTES], DEFAULT_LEVEL)

    def read_one():
        with Ledger.open(address, readonly=True) as ledger:
            record = next(each for each in ledger.records() if each.entry.record.body)
            return timed(lambda: record.content)

    ours, bare = medians(read_one, lambda: timed(lambda: zstd.decompress(frame)), rounds=51)
    against = f"unpacking one frame, {duration(bare)}"
    return Row("Read one body from a cold segment", duration(ours), against, ours / bare, 2, at_most=True)


def copy_of(address):
    """The copy gets a guard of its own, since it is a rollback of the last one."""
    place = address.with_name("copy")
    shutil.rmtree(place, ignore_errors=True)
    shutil.copytree(address, place / "ledger")
    shutil.copytree(f"{address}.keys", place / "ledger.keys")
    return place / "ledger"


def time_row(address):
    packs = joined(address, "*.pack")

    def compress():
        with Ledger.open(copy_of(address)) as ledger:
            return timed(ledger.compress)

    ours, bare = medians(compress, lambda: timed(lambda: zstd.compress(packs, DEFAULT_LEVEL)))
    against = f"zstd alone at level {DEFAULT_LEVEL}, on one thread, {duration(bare)}"
    return Row(f"Compress {megabytes(len(packs))}", duration(ours), against, ours / bare, 1.5, at_most=True)


def memory_rows(folder, files):
    """The resident size also counts the pages of LMDB's file that were read, which the system can take back."""
    command = Path(sys.executable).with_name("ledger"), "compress"
    addresses = [imported(folder / f"times-{copies}", files, copies) for copies in COPIES]
    for field, what, target in (("RssAnon", "Allocated memory", 1.2), ("VmHWM", "Memory with mapped files", None)):
        few, many = (peak_megabytes(*command, copy_of(address), field=field) for address in addresses)
        work = f"{what} to compress {COPIES[1]} copies of the transcripts"
        yield Row(work, f"{many:.0f} MB", f"{COPIES[0]} copies, {few:.0f} MB", many / few, target, at_most=True)


def imported(address, files, copies=1):
    with Ledger.create(address) as ledger:
        for copy in range(copies):
            for file in files:
                import_file(ledger, file, name=f"{copy}/{file.parent.name}/{file.stem}")
    return address


def rows(folder):
    if data := shared_data():
        files = sorted(data.glob("transcripts/*/*.json"))
        address = imported(folder / "ledger", files)
        timing = time_row(address)
        yield from size_rows(address, files)
        yield read_row(address)
        yield timing
        if sys.platform == "linux":
            yield from memory_rows(folder, files)
