"""The stream of bodies over the packs and segments of any store."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby

from ledger.errors import VerificationError
from ledger.store.backend import Blob, BlobStore, Container, Form, Places
from ledger.store.segment import FRAME_BYTES, ByteRange, Segment, clip, encode_segment

_CACHED_FRAMES = 4


class LostBodies(VerificationError):
    """The bytes from `start` to `end` cannot be read. `end` is None if nothing follows them."""

    def __init__(self, cause: str, start: int, end: int | None) -> None:
        super().__init__(cause)
        self.start = start
        self.end = end


@contextmanager
def _naming(container: Container) -> Iterator[None]:
    try:
        yield
    except VerificationError as error:
        raise VerificationError(f"segment {container.name} is damaged: {error}") from None


class Stream:
    """Reads by offset, beside a compression or an erasure in any process. Safe to share between threads.

    While a pack and a segment hold the same bytes, the pack is the original and is read.
    """

    def __init__(self, blobs: BlobStore, forms: Sequence[Form] = ("pack", "segment")) -> None:
        self._blobs = blobs
        self._starts: dict[Form, list[int]] = {form: [] for form in forms}
        self._frames: dict[tuple[int, Hashable, int], bytes] = {}

    def read(self, offset: int, size: int) -> bytes:
        parts = []
        while size:
            part = self.read_some(offset, size)
            parts.append(part)
            offset, size = offset + len(part), size - len(part)
        return b"".join(parts)

    def read_scattered(self, places: Places) -> list[bytes]:
        """Open each container once. What it does not yield whole is read in the usual way, which names any damage."""
        by_start = {each.start: each for each in reversed(self._blobs.containers()) if each.form in self._starts}
        starts, parts = sorted(by_start), list[bytes]()
        for position, group in groupby(places, lambda place: bisect_right(starts, place[0])):
            wanted = list(group)
            found = [b""] * len(wanted)
            with suppress(VerificationError):
                found = (position and self._read_many(by_start[starts[position - 1]], wanted)) or found
            parts += [part if len(part) == at[1] else self.read(*at) for part, at in zip(found, wanted, strict=True)]
        return parts

    def _read_many(self, container: Container, places: Places) -> list[bytes]:
        with self._blobs.open(container) as blob:
            if blob is None:
                return []
            if container.form == "pack":
                return blob.read_many([(offset - container.start, size) for offset, size in places])
            return [self._from_frame(container, blob, offset, size) for offset, size in places]

    def read_some(self, offset: int, size: int) -> bytes:
        """Stop at the end of a container or a frame."""
        starts = self._starts
        while True:
            cause = f"no pack or segment holds byte {offset:,} of the bodies: one is missing or cut short"
            lost_from = offset
            for form, known in starts.items():
                if position := bisect_right(known, offset):
                    try:
                        if part := self._read_from(Container(known[position - 1], form), offset, size):
                            return part
                    except VerificationError as error:
                        cause, lost_from = str(error), known[position - 1]
            # Only a failure that a fresh listing repeats is real: containers come and go while they are listed.
            listed = self._blobs.containers()
            fresh = {form: [each.start for each in listed if each.form == form] for form in starts}
            if fresh == starts and listed == self._blobs.containers():
                raise LostBodies(cause, lost_from, next((each.start for each in listed if each.start > offset), None))
            starts = self._starts = fresh

    def _read_from(self, container: Container, offset: int, size: int) -> bytes:
        with self._blobs.open(container) as blob:
            if blob is None:
                return b""
            if container.form == "pack":
                return blob.read(offset - container.start, size)
            return self._from_frame(container, blob, offset, size)

    def _from_frame(self, container: Container, blob: Blob, offset: int, size: int) -> bytes:
        number, within = divmod(offset - container.start, FRAME_BYTES)
        return self._frame(container, blob, number)[within : within + size]

    def _frame(self, container: Container, blob: Blob, number: int) -> bytes:
        key = (container.start, blob.version, number)
        plain = self._frames.get(key)
        if plain is None:
            with _naming(container):
                segment = Segment(blob.read, blob.size, container.start)
                if segment.start + number * FRAME_BYTES >= segment.end:
                    return b""
                plain = segment.unpack(number)
            self._frames = dict([*self._frames.items(), (key, plain)][-_CACHED_FRAMES:])
        return plain


def destroy(blobs: BlobStore, spans: Sequence[ByteRange]) -> None:
    """Put zeros in place of `spans` in every container that holds them. Doing it again is harmless.

    A damaged segment cannot be rewritten. It raises VerificationError, but only after all the others are done.
    """
    containers, damage = blobs.containers(), None
    segments = [each.start for each in containers if each.form == "segment"]
    reached: set[int] = set()
    for begin, stop in spans:
        reached.update(segments[max(0, bisect_right(segments, begin) - 1) : bisect_right(segments, stop - 1)])
    for container in containers:
        if container.form == "pack":
            if inside := clip(spans, container.start, container.start + size_of(blobs, container)):
                blobs.zero(container, inside)
        elif container.start in reached:
            try:
                with _naming(container):
                    _rewrite(blobs, container, spans)
            except VerificationError as error:
                damage = error
    if damage:
        raise damage


def pieces(blob: Blob, size: int | None = None) -> Iterator[bytes]:
    """Yield a container's bytes, or its first `size`, in bounded memory."""
    end = blob.size if size is None else min(size, blob.size)
    return (blob.read(at, min(FRAME_BYTES, end - at)) for at in range(0, end, FRAME_BYTES))


def size_of(blobs: BlobStore, container: Container) -> int:
    with blobs.open(container) as blob:
        return blob.size if blob else 0


def _rewrite(blobs: BlobStore, container: Container, spans: Sequence[ByteRange]) -> None:
    with blobs.open(container) as blob:
        if blob is None:
            return
        old = Segment(blob.read, blob.size, container.start)
        inside = [(old.start + begin, old.start + stop) for begin, stop in clip(spans, old.start, old.end)]

        def read_back(draft: Blob) -> None:
            new = Segment(draft.read, draft.size, container.start)
            for number in range(-(-(old.end - old.start) // FRAME_BYTES)):
                if new.frame(number) != old.frame(number):
                    new.unpack(number)

        if inside:
            blobs.put(container, encode_segment(old.start, old.end, old.level, old.frames_without(inside)), read_back)
