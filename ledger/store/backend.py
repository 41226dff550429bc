"""What the log needs from a place to keep it: ordered keys that are never deleted, and a stream of bodies."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Literal, NamedTuple, Protocol, TypeVar

T = TypeVar("T")
Dump = Callable[[], Iterator[dict[bytes, bytes]]]
Form = Literal["pack", "segment"]
GroupOf = Callable[[bytes], bytes | None]  # gives the prefix of the keys that are often wanted with this one
Places = Sequence[tuple[int, int]]  # offsets in ascending order, each with a size

UNFINISHED_KEY = b"w"  # not empty while an erasure or a compression is under way
UNPURGED_KEY = b"wp"  # not empty while a server may keep copies of what the erasures from this index on destroyed


class Busy(Exception):
    """Another holds the maintenance lock, and the caller would not wait."""


class Container(NamedTuple):
    """Holds the stream from `start` on: a pack as it is, a segment compressed."""

    start: int
    form: Form

    @property
    def name(self) -> str:
        return f"{self.start:012x}.pack" + (".zst" if self.form == "segment" else "")


class Blob(Protocol):
    """A container's bytes. A segment stays as it was when it was opened, even if it is replaced meanwhile."""

    size: int

    @property
    def version(self) -> Hashable:
        """Differs once a segment's bytes do."""

    def read(self, offset: int, size: int) -> bytes:
        """Return fewer bytes only at the end."""

    def read_many(self, places: Places) -> list[bytes]:
        """Read many small parts in one request. Any of them may come back short."""


class BlobStore(Protocol):
    """A store's containers. Changes need the maintenance lock but not the write lock, and are durable on return."""

    def containers(self) -> list[Container]:
        """List them in order, the open pack included. A pack and a segment, or two packs, may overlap."""

    def open(self, container: Container) -> AbstractContextManager[Blob | None]:
        """Give None if it is not there."""

    def put(self, container: Container, parts: Iterable[bytes], check: Callable[[Blob], None] | None = None) -> None:
        """Add or replace a container, whole or not at all. `check` reads what was written, and refuses by raising.

        Producing `parts` may read this store.
        """

    def zero(self, pack: Container, spans: Sequence[tuple[int, int]]) -> None:
        """Overwrite committed bytes of a pack, open or closed. The spans are half-open and count from its start."""

    def drop(self, container: Container) -> None:
        """Delete a segment or a closed pack."""

    def sweep(self) -> None:
        """Destroy what `put`, `zero` and `drop` left behind, finished or not: drafts, and old copies of bytes."""

    def purge(self) -> str | None:
        """Clear the copies that a server keeps of what was destroyed. If some stay, return why, and what to do."""


class Reader(Protocol):
    """Safe to share between threads. A read may see a later commit than the last `refresh` did, never an earlier."""

    def refresh(self) -> None:
        """Catch up with every commit that was acknowledged before this call, by any process. All are durable."""

    def get(self, key: bytes) -> bytes | None: ...

    def get_many(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Return the values of those keys that exist."""

    def scan(self, prefix: bytes) -> dict[bytes, bytes]:
        """Return all keys that start with `prefix`, in no particular order."""

    def read_bodies(self, offset: int, size: int) -> bytes:
        """Return exactly `size` bytes of the stream. Raises VerificationError if they are missing or damaged."""

    def read_scattered(self, places: Places) -> list[bytes]:
        """Do as `read_bodies` for many small parts, in few requests."""

    def reading_ahead(self, group_of: GroupOf) -> "Reader":
        """Return a reader for one view. It may fetch a group of keys at once, and miss later changes to them."""


class Transaction(Reader, Protocol):
    """Reads its own writes. Those that are not committed are undone."""

    def put_many(self, items: Mapping[bytes, bytes]) -> None: ...

    def append_bodies(self, data: bytes) -> int:
        """Add to the stream, and return the offset of the first byte. An offset never changes, nor is it reused."""

    def close_pack(self, at: int | None = None) -> None:
        """Once this is committed, all bodies so far are in packs that no writer touches again.

        A copy of a ledger says `at` which offset its stream goes on, and then puts the containers before that.
        """

    def commit(self) -> None:
        """Return once all is durable. After a StorageError it may or may not have landed, but only as a whole."""

    def confirm(self) -> None:
        """In place of a commit: return once all that was read is as durable as a commit would make it."""

    def tidy(self) -> None:
        """Wipe what belongs to no commit, and second copies of bodies. Call it only after the rollback guard."""


class Backend(Reader, Protocol):
    address: str

    @property
    def blobs(self) -> BlobStore: ...

    def write(self, work: Callable[[Transaction], T], wanted: Sequence[bytes] | None = None) -> T:
        """Return `work(txn)`, excluding all other writers in any process. It starts refreshed, and may start over.

        However the work ends, the lock passes on, and nothing in memory is trusted that the store does not hold.
        `wanted` are keys that the work will read. By giving them, even none, it says that it has no use for `txn` or
        the lock after its commit. Both spare a remote store round trips.
        """

    def maintain(self, work: Callable[[], T], wait: bool = True) -> T:
        """Return `work()`, excluding other compressions, erasures and backups in any process. Never call it in `write`.

        A reader may call it too. Without `wait` it raises Busy if another is at work.
        """

    def dump(self, work: Callable[[Dump], T]) -> T:
        """Return `work(start)`. Call `start` in `write`, straight after `tidy`, to get all keys as they are then.

        They come a few at a time, and may be read after `write` has returned.
        """

    def disk(self) -> tuple[int, int | None]:
        """Return the bytes that the store takes, and those that are free for it if that is known."""

    def is_reading(self) -> bool:
        """Tell whether this thread is in the middle of a read, which other threads may be waiting for."""

    def check_structure(self) -> None:
        """Raise VerificationError if the store is damaged, even where no record is affected."""

    def close(self) -> None:
        """Wait for the reads that are under way. Later ones raise ClosedError."""
