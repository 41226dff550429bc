"""What all records have, and their three families: contributions, the operator's records in a run, and notices.

No module of kinds postpones its annotations: msgspec would have to evaluate them, which costs every command 10 ms.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Protocol

from msgspec import Meta, Struct

from ledger.errors import InputError
from ledger.limits import MAX_INTEGER
from ledger.records.hashing import topic
from ledger.records.names import NO_RUN, check_name

Hash = Annotated[bytes, Meta(min_length=32, max_length=32)]
Signature = Annotated[bytes, Meta(min_length=64, max_length=64)]
Count = Annotated[int, Meta(ge=0, le=MAX_INTEGER)]
Actor = Literal["model", "human", "tool"]
BodyRule = Literal["always", "optional", "never"]

UNSET_HASH = bytes(32)  # stands in a draft for what `Record.derive` will give


class Link(Struct, array_like=True, frozen=True, forbid_unknown_fields=True, gc=False):
    """An edge to an earlier record. The id binds it; run and name find it without an index of all ids."""

    relation: str
    run: str
    name: str
    id: Hash


class Relation(NamedTuple):
    """What one kind's links of one relation may point to."""

    kinds: frozenset[str]
    same_run: bool = False
    least: int = 0
    most: int | None = None


class Record(Struct, tag_field="kind", kw_only=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """A leaf of the log. Rules read only these fields; all free text is in the body.

    A default must be None, False, 0, "" or (): msgspec omits a field only if its value is that very object.
    """

    v: Literal[1]
    run: str = NO_RUN
    name: str = ""
    agent: str | None = None
    time: Count = 0  # microseconds since 1970, on the writer's word
    links: tuple[Link, ...] = ()
    body: Hash | None = None

    kind: ClassVar[str]  # the tag; `codec` sets it
    RELATIONS: ClassVar[Mapping[str, Relation]] = {}
    STATE: ClassVar[Literal["pruned", "erased"] | None] = None  # of the bodies that it removes, if it does
    BODY: ClassVar[BodyRule] = "never"
    # `codec` works these out, so that the common kinds skip calls that would do nothing.
    counted: ClassVar[tuple[tuple[str, Relation], ...]]  # the relations with a least or a most
    has_check: ClassVar[bool]
    has_derived: ClassVar[bool]

    def check(self, view: "RuleView") -> None:
        """Raise InputError if this record may not follow the records in `view`. Its links are already checked."""

    def derive(self, view: "RuleView") -> Mapping[str, Any] | None:
        """Return the fields that follow from earlier records. The writer fills them in; the verifier compares."""
        return None


class Entry(Struct, frozen=True, gc=False):
    """A record at its place in the log. `hash` is its leaf hash, and `id` the same in hex."""

    index: int
    hash: bytes
    leaf: bytes
    record: Record

    @property
    def id(self) -> str:
        return self.hash.hex()

    def __str__(self) -> str:
        return f"record {self.index} ({describe(self.record)})"


def describe(record: Record) -> str:
    name = f" {record.name!r}" if record.name else ""
    return f"{record.kind}{name}" + (f" in run {record.run!r}" if record.run else "")


class RuleView(Protocol):
    """All that a kind's rules may read of a log. `records.view.LogView` implements it, and describes each member."""

    origin: str
    size: int
    complete: bool

    def find(self, run: str, name: str) -> Entry | None: ...
    def target(self, link: Link) -> Entry: ...
    def entries(self, start: int = 0, stop: int | None = None) -> Iterator[Entry]: ...
    def run_entries(self, run: str, prefix: str = "") -> Iterable[Entry]: ...
    def notices(self, kind: "type[Notice]", about: str | None = None) -> list[Entry]: ...
    def dependants(self, entry: Entry) -> list[Entry]: ...
    def continuations(self, run: str) -> list[str]: ...
    def removal(self, index: int) -> Entry | None: ...
    def holds_whole(self, run: str) -> bool: ...
    def require_run(self, run: str) -> None: ...
    def expand(self, record: Record, relation: str) -> dict[bytes, Link]: ...
    def expanded_ids(self, record: Record, relation: str) -> bytes: ...


class Contribution(Record, kw_only=True):
    """What an agent adds to a run. Exactly one agent signature covers it. No `agent` means an unknown one."""

    actor: Literal["human", "tool"] | None = None  # None is a model
    imported: bool = False
    inferred: bool = False  # an importer guessed the links, from the order of messages, say

    BODY: ClassVar[BodyRule] = "always"

    @property
    def signer(self) -> str | None:
        """The agent whose key signs this record, or None for the importer's key."""
        return None if self.imported else self.agent


class RunMark(Record):
    """What the operator records about a run, inside it. Only the checkpoint signs it."""


class Notice(Record):
    """What the operator records outside any run. Its name starts with `kind/topic/`, by which it is found."""

    @property
    def about(self) -> str:
        """The run or agent under whose topic this notice is filed."""
        return ""

    @classmethod
    def prefix(cls, about: str | None = None) -> str:
        return f"{cls.kind}/" if about is None else f"{cls.kind}/{topic(about)}/"

    @classmethod
    def bearing_on(cls, view: RuleView, entries: Sequence[Entry]) -> Iterable[Entry]:
        """Return the notices of this kind that a proof of `entries` carries."""
        return ()

    def check(self, view: RuleView) -> None:
        if self.about:
            check_name(self.about, "name of the target")
        if not self.name.startswith(self.prefix(self.about)):
            raise InputError(f"the name of this {self.kind} record must start with {self.prefix(self.about)}")
