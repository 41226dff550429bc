"""How rules and queries read a log, whether it is in a store, in a proof or being written."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from types import MappingProxyType
from typing import Literal

from msgspec import Struct

from ledger.errors import InputError, NotFoundError, VerificationError
from ledger.limits import MAX_EXPANSION
from ledger.records.body import Body, BodyState, commitment, is_bare_ascii, unpack_body
from ledger.records.expansion import NO_IDS, member_ids_of, members_of
from ledger.records.kinds.base import Entry as Entry
from ledger.records.kinds.base import Link, Notice, Record
from ledger.records.kinds.base import describe as describe
from ledger.records.kinds.reasoning import Set
from ledger.records.names import NO_RUN, SEAL, as_id
from ledger.tlog.encoding import HASH_SIZE

Assurance = Literal["pinned", "operator", "importer"]  # on whose word a contribution is its agent's

READ_TOGETHER = 256  # records whose bodies `reading` fetches at once
LONGEST_READ_AHEAD = 16_384  # bytes; a longer body gains nothing by that

BodyTest = Callable[[bytes], bool]  # of a stored body; it may err toward True


class Narrowing(Struct, frozen=True):
    """What a search asks of records, so that a store need not decode those that cannot match."""

    agent: str | None = None
    kind: str | None = None
    after: int | None = None  # microseconds since 1970
    before: int | None = None
    body: BodyTest | None = None


def read_body(stored: bytes) -> Body:
    """Unpack a body that matches its commitment. One that cannot be read must not keep others from being read."""
    try:
        return unpack_body(stored)
    except VerificationError:
        return Body("malformed")


def is_malformed(stored: bytes) -> bool:
    return not is_bare_ascii(stored) and read_body(stored).state == "malformed"


def _check_expansion(relation: str, size: int) -> None:
    if size > MAX_EXPANSION:
        raise InputError(f"its {relation} comes to more than {MAX_EXPANSION:,} records")


class Vouched(Struct, frozen=True):
    """A monitor vouches that the log obeys the rules, and that a proof has every notice that bears on its records.

    The proof also has the continuations of `run`, at any remove, and the records of other runs that link to its own.
    It need not have what rests on those in turn, which are in the runs `resting`. The runs `voided` were declared
    informational, which the operator says that a decision outside the proof has made void.
    """

    run: str
    resting: tuple[str, ...]
    voided: frozenset[str]


class LogView(ABC):
    """The first `size` records of a log, or those of them that a proof holds. All lists are in log order."""

    origin: str
    size: int
    complete = True  # False for a proof, which cannot show that no other record exists
    vouched: Vouched | None = None  # what a proof shows all the same
    closed = True  # False if links may lead to records that are not here, as in a receipt
    looked_up: Mapping[str, Mapping[str, Entry | None]] = MappingProxyType({})  # answers of `find` that are at hand
    handed_over = False  # True for evidence under audit, whose names may be chosen to mislead
    _read_ahead: Mapping[int, bytes] = MappingProxyType({})  # by index, for `stored_body`, while `reading` lasts

    @abstractmethod
    def find(self, run: str, name: str) -> Entry | None: ...

    @abstractmethod
    def entries(self, start: int = 0, stop: int | None = None) -> Iterator[Entry]: ...

    @abstractmethod
    def run_entries(self, run: str, prefix: str = "") -> Iterable[Entry]:
        """Return the run's records whose names start with `prefix`. Agent signatures have no name and are left out."""

    @abstractmethod
    def runs(self) -> list[str]: ...

    @abstractmethod
    def dependants(self, entry: Entry) -> list[Entry]:
        """Return the records that link to `entry`, by any relation and from any run."""

    @abstractmethod
    def removal(self, index: int) -> Entry | None:
        """Return the notice that erased the body at `index`, or else the one that pruned it."""

    @abstractmethod
    def stored_body(self, entry: Entry) -> bytes | None:
        """Return the body's bytes, unchecked, or None if it is removed or withheld."""

    def run_since(self, run: str, start: int) -> list[Entry] | None:
        """Return the run's records from index `start` on, or None if an earlier one may have been erased since."""
        entries = list(self.run_entries(run))
        removals = (self.removal(entry.index) for entry in entries if entry.index < start)
        if any(removal and removal.index >= start and removal.record.kind == "erasure" for removal in removals):
            return None
        return [entry for entry in entries if entry.index >= start]

    def holds_whole(self, run: str) -> bool:
        """Tell whether the view claims to have every record of `run`."""
        return self.complete

    def by_agent(self, agent: str) -> Iterable[Entry]:
        return (entry for entry in self.entries() if entry.record.agent == agent)

    def by_kind(self, kind: str) -> Iterable[Entry]:
        return (entry for entry in self.entries() if entry.record.kind == kind)

    def candidates(self, narrowing: Narrowing) -> Iterable[Entry]:
        """Return the records that may match, also those whose bodies are absent. Others may be among them."""
        if narrowing.agent is not None:
            return self.by_agent(narrowing.agent)
        return self.entries() if narrowing.kind is None else self.by_kind(narrowing.kind)

    def subject_lists(self, test: BodyTest) -> tuple[Iterable[Entry], list[int]]:
        """Return the lists of subjects that may pass `test`, and the indexes of any that were left out as erased."""
        return self.by_kind("subjects"), []

    def listed_runs(self) -> list[str]:
        """Return `runs` without reading a record. Call `require_run` on each that is used."""
        return self.runs()

    def unsealed(self, runs: Iterable[str]) -> list[str]:
        return [run for run in runs if self.seal(run) is None]

    def prefetch(self, names: Iterable[tuple[str, str]]) -> None:  # noqa: B027
        """Say which (run, name) pairs `find` will be asked for next, so that a store can read them together."""

    def reading(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """Yield `entries`, which are in log order, to a caller that reads their bodies. That is then much quicker."""
        rest = iter(entries)
        try:
            while batch := list(islice(rest, READ_TOGETHER)):
                with suppress(VerificationError):  # reading them one by one says whose body is damaged
                    self._read_ahead = self._stored_bodies([entry.index for entry in batch if entry.record.body])
                yield from batch
        finally:
            self._read_ahead = {}

    def _stored_bodies(self, indexes: list[int]) -> dict[int, bytes]:
        """Return those of the bodies that are not removed and are quicker to read together."""
        return {}

    def entry(self, index: int) -> Entry | None:
        return next(self.entries(index, index + 1), None)

    def is_vacant(self, run: str, name: str) -> bool:
        """Tell whether the name is free and the run is not sealed."""
        return self.find(run, name) is None and self.find(run, SEAL) is None

    def seal(self, run: str) -> Entry | None:
        return self.find(run, SEAL)

    def continuations(self, run: str) -> list[str]:
        """Return the runs that continue `run` directly."""
        seal = self.seal(run)
        later = (entry.record for entry in self.dependants(seal)) if seal else ()
        return [record.run for record in later if record.kind == "continuation"]

    def not_found(self, what: str) -> NotFoundError:
        return NotFoundError(what if self.complete else f"{what} in this proof, which holds only a part of the log")

    def notices(self, kind: type[Notice], about: str | None = None) -> list[Entry]:
        return list(self.run_entries(NO_RUN, kind.prefix(about)))

    def require_run(self, run: str) -> None:
        if not run or next(iter(self.run_entries(run)), None) is None:
            raise self.not_found(f"there is no run named {run!r}")

    def find_id(self, run: str, text: str) -> Entry | None:
        """Return the record of `run` with this id in hex. It costs a pass over the run."""
        digest = as_id(text)
        return next((entry for entry in self.run_entries(run) if entry.hash == digest), None) if digest else None

    def lookup(self, run: str, name_or_id: str) -> Entry:
        """Return a record of `run` by its name or by its id in hex. Raises NotFoundError."""
        found = self.find(run, name_or_id) or self.find_id(run, name_or_id)
        if found is None:
            if run:
                self.require_run(run)
            raise self.not_found(f"run {run!r} has no record {name_or_id!r:.300}")
        return found

    def target(self, link: Link) -> Entry:
        found = self.find(link.run, link.name)
        if found is None or found.hash != link.id:
            raise NotFoundError(f"it links to {link.name!r} in run {link.run!r}, and no earlier record has that id")
        return found

    def expand(self, record: Record, relation: str) -> dict[bytes, Link]:
        """Return, by id, the records that `record` links to by `relation`, each set replaced by its members."""
        members: dict[bytes, Link] = {}
        for link in record.links:
            if link.relation != relation:
                continue
            if type(self.target(link).record) is Set:
                members.update(members_of(link, self._links_of))
            else:
                members[link.id] = link
            _check_expansion(relation, len(members))
        return members

    def expanded_ids(self, record: Record, relation: str) -> bytes:
        """Return the ids of `expand`, sorted and joined. For a set that grew from a recent one this is far quicker."""
        largest, others = NO_IDS, set()
        for link in record.links:
            if link.relation != relation:
                continue
            if type(self.target(link).record) is Set:
                members = member_ids_of(link, self._links_of)
                if members.size > largest.size:
                    largest, members = members, largest
                others.update(members.split())
                _check_expansion(relation, len(others))
            else:
                others.add(link.id)
        joined = b"".join(sorted(others)) if largest is NO_IDS else largest.plus(others).joined
        _check_expansion(relation, len(joined) // HASH_SIZE)
        return joined

    def cited(self, record: Record, relation: str) -> list[Entry]:
        """Return the entries behind `expand`."""
        return sorted(map(self.target, self.expand(record, relation).values()), key=lambda entry: entry.index)

    def _links_of(self, link: Link) -> tuple[Link, ...]:
        return self.target(link).record.links

    def removed_state(self, index: int) -> BodyState | None:
        removal = self.removal(index)
        return removal.record.STATE if removal else None

    def checked_body(self, entry: Entry) -> bytes | None:
        """Return `stored_body` after checking it against the record's commitment."""
        stored = self.stored_body(entry) if entry.record.body else None
        if stored is not None and commitment(stored) != entry.record.body:
            raise VerificationError(f"the body of {entry} does not match its commitment")
        return stored

    def body(self, entry: Entry) -> Body | None:
        """Return the record's text or the reason for its absence; None if the record never had any."""
        if entry.record.body is None:
            return None
        stored = self.checked_body(entry)
        return Body(self.removed_state(entry.index) or "withheld") if stored is None else read_body(stored)
