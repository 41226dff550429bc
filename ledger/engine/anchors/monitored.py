"""The monitors' latest statements, and the operator's own copy of the index that they sign.

    Ih                                         the size that both are of, the copy's number, and the statements
    Ii <copy> <key>                            an item of `ledger.verify.slots.Index`
    If <copy> <slot> <chain> <first position>  what one round of anchoring filed in a chain

The copy is worked out from the ledger's leaves and not taken from a monitor, so a false statement is never stored.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct

from ledger.engine.assemble_proof import Completion
from ledger.engine.engine import Engine
from ledger.errors import StorageError, VerificationError
from ledger.limits import MAX_STATEMENTS
from ledger.recording.proof import Proof
from ledger.records.kinds.retention import run_of
from ledger.records.kinds.review import decision_from
from ledger.records.view import Entry
from ledger.store.backend import Reader, Transaction
from ledger.store.log import NUMBER_BYTES
from ledger.store.view import StoredView
from ledger.tlog.merkle import prove_consistency, subset_root
from ledger.verify.annex import Stated
from ledger.verify.completeness import Due
from ledger.verify.proof_file import Completeness, Leaf, OpenedSlot
from ledger.verify.slots import EMPTY_CHAIN, Chain, Filing, Index, Key, index_root

_HEAD = b"Ih"
_ATTEMPTS = 8


class OutdatedError(StorageError):
    """The stored index has moved on to a longer log than a view's."""


def retry_if_outdated(prove: Callable[[], Proof]) -> Proof:
    """Return `prove()`, which takes a new view each time."""
    for _ in range(_ATTEMPTS - 1):
        with suppress(OutdatedError):
            return prove()
    return prove()


class _Head(Struct, frozen=True, array_like=True):
    copy: int = 0  # a store deletes no key, so an index that is made anew gets the next number
    size: int = 0
    root: bytes = b""
    statements: dict[str, bytes] = {}  # by the monitor's address

    @classmethod
    def read(cls, reader: Reader) -> _Head:
        raw = reader.get(_HEAD)
        try:
            return cls() if raw is None else msgspec.msgpack.decode(raw, type=cls)
        except ValueError:
            raise VerificationError("the ledger's statements from monitors are damaged") from None

    def index(self, reader: Reader) -> Index:
        prefix = self.prefix(b"Ii")

        def read(keys: Sequence[bytes]) -> dict[bytes, bytes]:
            return {key[len(prefix) :]: value for key, value in reader.get_many([prefix + key for key in keys]).items()}

        return Index(read)

    def prefix(self, table: bytes) -> bytes:
        return table + self.copy.to_bytes(4)

    def chain_prefix(self, slot: int, chain: Chain) -> bytes:
        return self.prefix(b"If") + slot.to_bytes(NUMBER_BYTES) + chain[:2].encode()

    def stated(self, view: StoredView) -> tuple[Stated, ...]:
        if not self.statements or self.size > view.size:
            return ()
        path = tuple(prove_consistency(self.size, view.size, view.snapshot.read_node))
        return tuple(Stated(signed.decode(), path) for signed in list(self.statements.values())[-MAX_STATEMENTS:])


def statements_of(view: StoredView) -> tuple[Stated, ...]:
    """Return the latest statements, if the view's log has all the records that they are about."""
    return _Head.read(view.snapshot.reader).stated(view)


def forget_statements(txn: Transaction) -> None:
    """Have the next round of anchoring make the index anew."""
    if (head := _Head.read(txn)).statements:
        txn.put_many({_HEAD: msgspec.msgpack.encode(_Head(head.copy + 1))})


class IndexUpdate:
    """The index of `view`, worked out without a lock from the stored one, or else from nothing."""

    def __init__(self, view: StoredView, anew: bool = False) -> None:
        reader = view.snapshot.reader
        self._found = found = _Head.read(reader)
        head = _Head(found.copy + 1) if anew else found
        if found.size > view.size:
            raise StorageError("a later statement was stored meanwhile; anchor again")
        index = head.index(reader)
        index.file(view, view.entries(head.size))
        changes, items = index.changes, index.flush()
        prefix = head.prefix(b"Ii")
        after = Index(lambda keys: _first_of(items, index, keys))
        self.root = after.root()
        self._items = {prefix + key: value for key, value in items.items()}
        for key, slot in after.slots(key for key, change in changes.items() if change.filed).items():
            for chain, filings in changes[key].filed.items():
                first = filings[0][0].to_bytes(NUMBER_BYTES)
                self._items[head.chain_prefix(slot.number, chain) + first] = msgspec.msgpack.encode(filings)
        self._head = _Head(head.copy, view.size, self.root)

    @classmethod
    def towards(cls, view: StoredView, roots: set[bytes]) -> IndexUpdate:
        """Before a monitor is called false, the fault is looked for in the stored index."""
        try:
            if (update := cls(view)).root in roots:
                return update
        except VerificationError:
            pass
        return cls(view, anew=True)

    def store(self, engine: Engine, statements: Mapping[str, bytes]) -> None:
        def store(txn: Transaction, _: object) -> None:
            now, head = _Head.read(txn), self._head
            is_same = (now.size, now.root) == (head.size, head.root)
            if (now.copy, now.size) != (self._found.copy, self._found.size) and not is_same:
                raise StorageError("another statement was stored meanwhile; anchor again")
            is_stored = is_same and now.copy >= head.copy
            head = _Head(max(now.copy, head.copy), head.size, head.root, dict(now.statements) if is_same else {})
            head.statements.update(statements)
            txn.put_many({**({} if is_stored else self._items), _HEAD: msgspec.msgpack.encode(head)})
            txn.commit()

        engine.writer.update(store)


def _first_of(items: Mapping[bytes, bytes], stored: Index, keys: Sequence[bytes]) -> dict[bytes, bytes]:
    return {**stored.read([key for key in keys if key not in items]), **{k: items[k] for k in keys if k in items}}


def completion(view: StoredView, own: Sequence[Entry], found: Sequence[Entry], is_whole: bool) -> Completion | None:
    """Complete the proof of `own` that holds `found`. Return None unless a monitor has seen all of those."""
    reader = view.snapshot.reader
    head = _Head.read(reader)
    if not head.statements or max(entry.index for entry in found) >= head.size:
        return None
    try:
        if head.size <= view.size:
            return _complete(view, head, own, found, is_whole)
    except VerificationError as error:
        reader.refresh()
        if _Head.read(reader) == head:
            raise VerificationError(f"{error}; `ledger reindex` and then `ledger anchor --monitor` mend it") from None
    raise OutdatedError("a monitor's statement was stored while the proof was being made; ask again")


def _complete(
    view: StoredView, head: _Head, own: Sequence[Entry], found: Sequence[Entry], is_whole: bool
) -> Completion:
    reader, run = view.snapshot.reader, own[-1].record.run
    index = head.index(reader)
    damaged = VerificationError("the ledger's copy of the monitor's index is damaged")

    def open_slot(key: Key) -> OpenedSlot:
        if (slot := index.slots([key]).get(key)) is None:
            raise damaged

        def filings(chain: Chain) -> list[Filing]:
            parts = reader.scan(head.chain_prefix(slot.number, chain)) if getattr(slot, chain) != EMPTY_CHAIN else {}
            try:
                return [each for key in sorted(parts) for each in msgspec.msgpack.decode(parts[key], type=list[Filing])]
            except ValueError:
                raise damaged from None

        is_open = key == ("run", run) or slot.citations == EMPTY_CHAIN
        counts = slot.number, *key, slot.first, slot.records, slot.seal
        citations = filings("citations") if is_open else slot.citations
        return OpenedSlot(*counts, filings("notices"), filings("continuations"), citations)

    def at(position: int) -> Entry:
        if position >= head.size:
            raise damaged
        return view.at(position)

    due = Due(view, run, is_whole, open_slot, at)
    due.gather(own, found, lambda notice: decision_from(view, run_of(notice.record)) is not None)
    opened = sorted(due.slots.values(), key=lambda slot: slot.number)
    count, path = index.count, index.path([slot.number for slot in opened])
    if index_root(count, subset_root([(slot.number, slot.hash()) for slot in opened], count, path)) != head.root:
        raise damaged
    beside = [Leaf(position, entry.leaf.decode()) for position, entry in sorted(due.beside.items())]
    return Completion(head.stated(view), Completeness(count, opened, path, beside), due.records)
