"""A segment: a stretch of the stream of bodies as zstd frames that can be read one at a time.

Each frame holds FRAME_BYTES of the stream, the last one the rest. A skippable frame (RFC 8878, section 3.1.2) ends
the segment, so the stock `zstd` tool unpacks it. That frame holds, all little-endian:

    for each frame    its length and its CRC-32, 4 bytes each
    the footer        the stretch's offset and size (8 bytes each), the level (1), a CRC-32 of all the above (4)

The checksums only find damage. What vouches for a body is its record's commitment.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple
from zlib import crc32

from ledger.errors import VerificationError
from ledger.limits import MAX_SEGMENT_BYTES, MiB
from ledger.util.zstd import zstd

_FRAME_BITS = 20
FRAME_BYTES = 1 << _FRAME_BITS
_LONGEST_FRAME = FRAME_BYTES + FRAME_BYTES // 128  # above what zstd makes of data that does not compress

_SKIPPABLE = struct.Struct("<II")
_MAGIC = 0x184D2A5C
_ROW = struct.Struct("<II")
_FOOTER = struct.Struct("<QQB")
_CHECKSUM_BYTES = 4

ByteRange = tuple[int, int]  # half-open, in offsets of the stream


class Frame(NamedTuple):
    packed: bytes
    checksum: int

    @classmethod
    def pack(cls, plain: bytes, level: int) -> "Frame":
        options: dict[int, int] = {
            zstd.CompressionParameter.compression_level: level,
            zstd.CompressionParameter.checksum_flag: 1,
        }
        packed = zstd.compress(plain, options=options)
        return cls(packed, crc32(packed))

    def unpack(self, size: int) -> bytes:
        """Return exactly `size` bytes. No more than that is ever held, whatever the frame says of itself."""
        if crc32(self.packed) != self.checksum:
            raise VerificationError("a frame does not match its checksum")
        unpacker = zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: _FRAME_BITS})
        try:
            plain = unpacker.decompress(self.packed, size + 1)
        except zstd.ZstdError as error:
            raise VerificationError(f"a frame cannot be unpacked: {error}") from None
        if len(plain) > size:
            raise VerificationError(f"a frame unpacks to more than the {size:,} bytes that it declares")
        if len(plain) < size or not unpacker.eof or unpacker.unused_data:
            raise VerificationError(f"a frame does not hold just the {size:,} bytes that it declares")
        return plain


def frame_spans(start: int, end: int) -> list[ByteRange]:
    return [(at, min(at + FRAME_BYTES, end)) for at in range(start, end, FRAME_BYTES)]


def encode_segment(start: int, end: int, level: int, frames: Iterable[Frame]) -> Iterator[bytes]:
    """Yield the parts of a segment, given a frame for each of `frame_spans`."""
    table = b""
    for frame in frames:
        table += _ROW.pack(len(frame.packed), frame.checksum)
        yield frame.packed
    table += _FOOTER.pack(start, end - start, level)
    yield _SKIPPABLE.pack(_MAGIC, len(table) + _CHECKSUM_BYTES) + table + crc32(table).to_bytes(4, "little")


class Segment:
    """Reads a segment of `length` bytes through `read(offset, size)`. Raises VerificationError if it is damaged."""

    def __init__(self, read: Callable[[int, int], bytes], length: int, start: int) -> None:
        self._read = read
        ending = _FOOTER.size + _CHECKSUM_BYTES
        footer = read(max(0, length - ending), _FOOTER.size)
        claimed, size, self.level = _FOOTER.unpack(footer.ljust(_FOOTER.size, b"\0"))
        table_length = _ROW.size * -(-size // FRAME_BYTES) + ending
        frames_end = length - table_length - _SKIPPABLE.size
        if size > MAX_SEGMENT_BYTES:
            raise VerificationError(
                f"it is cut short, or declares more than the limit of {MAX_SEGMENT_BYTES // MiB} MiB"
            )
        if size == 0 or frames_end < 0:
            raise VerificationError("it is cut short, or its table of frames is altered")
        raw = read(frames_end, length - frames_end)
        head, table, checksum = raw[: _SKIPPABLE.size], raw[_SKIPPABLE.size : -_CHECKSUM_BYTES], raw[-_CHECKSUM_BYTES:]
        if head != _SKIPPABLE.pack(_MAGIC, table_length) or crc32(table) != int.from_bytes(checksum, "little"):
            raise VerificationError("it is cut short, or its table of frames is altered")
        if claimed != start:
            raise VerificationError(f"it belongs at byte {claimed:,} of the bodies, not at {start:,}")
        self._rows = list(_ROW.iter_unpack(table[: -_FOOTER.size]))
        self._places = list(accumulate((packed for packed, _ in self._rows), initial=0))
        if self._places[-1] != frames_end or max(self._rows)[0] > _LONGEST_FRAME:
            raise VerificationError("its frames are not as long as its table says")
        self.start: int = start
        self.end: int = start + size

    def frame(self, number: int) -> Frame:
        length, checksum = self._rows[number]
        return Frame(self._read(self._places[number], length), checksum)

    def unpack(self, number: int) -> bytes:
        return self.frame(number).unpack(min(FRAME_BYTES, self.end - self.start - number * FRAME_BYTES))

    def frames_without(self, spans: Sequence[ByteRange]) -> Iterator[Frame]:
        """Yield the frames with zeros in place of `spans`. Those that hold none of them are passed on as they are."""
        for number, (start, end) in enumerate(frame_spans(self.start, self.end)):
            if inside := clip(spans, start, end):
                plain = bytearray(self.unpack(number))
                for begin, stop in inside:
                    plain[begin:stop] = bytes(stop - begin)
                yield Frame.pack(bytes(plain), self.level)
            else:
                yield self.frame(number)


def clip(spans: Sequence[ByteRange], start: int, end: int) -> list[ByteRange]:
    """Return the parts of `spans` that lie from `start` to `end`, counted from `start`."""
    return [
        (max(begin, start) - start, min(stop, end) - start) for begin, stop in spans if begin < end and stop > start
    ]
