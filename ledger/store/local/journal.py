"""The journal: small commits, each made durable by one write and one sync, on their way into LMDB and the packs.

A frame is the id of its epoch (16 bytes), the payload's length and CRC-32 (4 bytes each), and the payload. LMDB holds
the id and draws a new one whenever it takes in the frames, which are then dead and are overwritten from the start. The
id is random so that a body left over from an earlier epoch cannot pose as a frame.
"""

import errno
import os
import struct
from pathlib import Path
from zlib import crc32

import msgspec

from ledger.errors import VerificationError
from ledger.limits import MiB
from ledger.util.files import open_private, sync, write_at

JOURNAL_FILE = "journal"
CAPACITY = MiB  # bounds what opening has to read
MAX_FRAME = CAPACITY // 4  # larger commits go straight to LMDB and the packs
_GROWTH = CAPACITY // 16  # written ahead as zeros, since a sync that changes the file's length costs more

_HEADER = struct.Struct(">16sII")
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[dict[bytes, bytes], bytes]).decode


class Epoch(msgspec.Struct):
    """What the frames of one epoch add to LMDB's last commit."""

    id: bytes
    pack_start: int  # offsets in the stream of bodies: where the open pack begins,
    pack_end: int  # and where its committed part ends and `bodies` begins
    items: dict[bytes, bytes] = {}
    bodies: bytearray = msgspec.field(default_factory=bytearray)
    position: int = 0

    def apply(self, items: dict[bytes, bytes], bodies: bytes, length: int) -> None:
        self.bodies += bodies  # first, since another thread may follow the items at once
        self.items.update(items)
        self.position += length


class Journal:
    def __init__(self, folder: Path, writable: bool) -> None:
        self._path = folder / JOURNAL_FILE
        self._flags = os.O_RDWR if writable else os.O_RDONLY
        self._file = -1
        self._length = 0  # a lower bound that matters only for speed

    def open(self) -> None:
        try:
            self._file = open_private(self._path, self._flags)
        except FileNotFoundError:
            raise VerificationError(f"{self._path} is missing: the ledger is damaged") from None

    def catch_up(self, current: Epoch) -> None:
        """Apply the frames that other processes added. A torn frame was never acknowledged, and ends the journal."""
        if os.pread(self._file, len(current.id), current.position) != current.id:
            return
        frames, position = [], current.position
        while len(header := os.pread(self._file, _HEADER.size, position)) == _HEADER.size:
            epoch, length, checksum = _HEADER.unpack(header)
            if epoch != current.id or length > CAPACITY:
                break
            payload = os.pread(self._file, length, position + _HEADER.size)
            if not payload or crc32(payload) != checksum:
                break
            frames.append(payload)
            position += _HEADER.size + length
        if frames:
            self._sync_foreign_frames()
        for payload in frames:
            try:
                current.apply(*_decode(payload), _HEADER.size + len(payload))
            except msgspec.DecodeError as error:
                raise VerificationError(f"the journal is damaged: {error}") from None

    def _sync_foreign_frames(self) -> None:
        """Their writer may have died before its sync, and a checkpoint must be durable before anyone gets it."""
        try:
            sync(self._file)
        except OSError as error:
            if error.errno not in (errno.EROFS, errno.EINVAL):  # read-only media have nothing to sync
                raise

    def append(self, current: Epoch, items: dict[bytes, bytes], bodies: bytes) -> bool:
        """Commit one frame, or return False if there is no room for it."""
        payload = _encode((items, bodies))
        frame = _HEADER.pack(current.id, len(payload), crc32(payload)) + payload
        length = len(frame)
        end = current.position + length
        if end > CAPACITY:
            return False
        if end > self._length or current.position == 0:
            self._length = os.fstat(self._file).st_size
            if end > self._length:
                frame += bytes(_GROWTH)
                self._length = end + _GROWTH
        write_at(self._file, frame, current.position)
        sync(self._file)
        current.apply(items, bodies, length)
        return True

    def wipe(self) -> None:
        """Destroy the dead frames, which hold copies of bodies. No frame may be live."""
        if length := os.fstat(self._file).st_size:
            write_at(self._file, bytes(length), 0)
            sync(self._file)
            os.ftruncate(self._file, 0)

    def close(self) -> None:
        file, self._file = self._file, -1  # first, since the number may soon be that of another file
        if file >= 0:
            os.close(file)
