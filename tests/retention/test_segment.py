"""Segments that are wrong in one way only. A checksum finds damage, but whoever alters a file can work it out anew."""

import os
import struct
from zlib import crc32

import pytest

from ledger import VerificationError
from ledger.limits import MAX_SEGMENT_BYTES
from ledger.store.segment import FRAME_BYTES, Frame, Segment, encode_segment

TEXT = b"some text"
SIZE = len(TEXT)
FRAME = Frame.pack(TEXT, 3)


def checksummed(packed):
    return Frame(packed, crc32(packed))


def segment(*frames, start=0, size=SIZE):
    return b"".join(encode_segment(start, start + size, 3, frames))


def unpack(raw):
    return Segment(lambda at, size: raw[at : at + size], len(raw), 0).unpack(0)


GOOD = segment(FRAME)
FAULTS = {
    "damaged frame": (segment(FRAME._replace(checksum=0)), "does not match its checksum"),
    "short text": (segment(FRAME, size=SIZE + 1), "does not hold just"),
    "unfinished frame": (segment(checksummed(FRAME.packed[:-1])), "does not hold just"),
    "text after the frame": (segment(checksummed(FRAME.packed + b"kept")), "does not hold just"),
    "too large": (segment(FRAME, size=MAX_SEGMENT_BYTES + 1), "more than the limit"),
    "empty": (segment(size=0), "table of frames is altered"),
    "other magic": (GOOD.replace(struct.pack("<I", 0x184D2A5C), bytes(4)), "table of frames is altered"),
    "other level": (GOOD[:-5] + b"\x04" + GOOD[-4:], "table of frames is altered"),
    "moved": (segment(FRAME, start=7), "belongs at byte 7"),
    "text before the table": (FRAME.packed + b"kept" + GOOD[len(FRAME.packed) :], "not as long as its table says"),
    "long frame": (segment(checksummed(FRAME.packed + bytes(2 * FRAME_BYTES))), "not as long as its table says"),
}


def test_a_sound_segment_unpacks():
    assert unpack(GOOD) == TEXT


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_refused_and_named(fault):
    raw, cause = FAULTS[fault]
    with pytest.raises(VerificationError, match=cause):
        unpack(raw)


def test_a_table_longer_than_the_file_is_not_sought_before_its_start(tmp_path):
    raw = GOOD[-25:]
    (tmp_path / "cut").write_bytes(raw)
    with (tmp_path / "cut").open("rb") as file, pytest.raises(VerificationError, match="cut short"):
        Segment(lambda at, size: os.pread(file.fileno(), size, at), len(raw), 0)
