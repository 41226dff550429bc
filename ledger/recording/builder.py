"""Turns drafts into leaves: settles names, resolves links, applies the rules and signs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from itertools import islice
from operator import attrgetter

from msgspec.structs import replace

from ledger.errors import ConflictError, InputError, NotFoundError
from ledger.limits import MAX_DIRECT_LINKS, MAX_EXPANSION, MAX_INTEGER, MAX_STORED_BODY_BYTES, SIGN_EVERY, MiB
from ledger.recording.handle import Handle, Listed
from ledger.records.body import commitment, same_body
from ledger.records.codec import decode_canonical, encode
from ledger.records.hashing import topic
from ledger.records.kinds.base import Contribution, Link, Record
from ledger.records.kinds.reasoning import Decision, Evidence, Set, Step
from ledger.records.kinds.retention import Erasure
from ledger.records.kinds.run import Seal, Subjects
from ledger.records.kinds.signing import AgentKey, AgentSignature, current_key, describe_signer
from ledger.records.memory import StagedView
from ledger.records.names import SUBJECTS
from ledger.records.refs import resolve
from ledger.records.rules import check_link, check_link_counts, check_place, check_record
from ledger.records.stretches import Stretches, stretch_root
from ledger.records.view import Entry, LogView, describe
from ledger.tlog.keys import Ed25519Signer, Signer
from ledger.tlog.merkle import leaf_hash

DeriveKey = Callable[[str | None, int], Signer]  # (agent, generation) to the key that the runtime holds for it
Targets = dict[str, dict[bytes, Entry]]  # of a draft's links, by relation and then by id, so that repeats drop out

_RECENT = 64  # records at the log's end, which a writer has in memory
_CHUNK = 1_024  # drafts whose names are looked up together
_CHUNK_BYTES = 16 * MiB


def check_same_text(view: LogView, first: Entry, stored: bytes) -> None:
    """Raise ConflictError unless the log holds the text of `stored` as the body of `first`."""
    name = first.record.name
    kept = view.checked_body(first)
    if kept is None and (state := view.removed_state(first.index)):
        raise ConflictError(
            f"the name {name!r} belongs to a record whose text was {state}, so this text was not stored; "
            "if it should be, give it a new name"
        )
    if first.record.body is None or (kept is not None and not same_body(kept, stored)):
        raise ConflictError(f"the name {name!r} is already used in its run, with other data")


def free_or_listed(view: LogView, run: str, name: str) -> str:
    """Return the name for a list of subjects: `name`, or if that list was erased, the name of the one that follows it.

    The list must be made again, or the next erasure of those people would miss what the run records from now on.
    """
    while (listed := view.find(run, name)) and type(listed.record) is Subjects and view.removal(listed.index):
        name = f"{SUBJECTS}/{listed.index}"
    return name


def _is_plainly_valid(draft: Record) -> bool:
    """Tell whether one of the commonest kinds is well typed without decoding it, which saves 8% of a batch's CPU time.

    The builder makes the links, the binding and the commitment, and the rules check the names.
    """
    if type(draft) is not Evidence:
        if type(draft) is Decision:
            if draft.exemption is not None or not (type(draft.outcome) is type(draft.shown) is bool):
                return False
        elif type(draft) is not Step:
            return False
        confidence = draft.confidence
        if confidence is not None and not (type(confidence) is int and 0 <= confidence <= 1_000_000):
            return False
    return (
        type(draft.v) is type(draft.time) is int
        and draft.v == 1
        and 0 < draft.time <= MAX_INTEGER
        and type(draft.inferred) is type(draft.imported) is bool
        and draft.actor in (None, "human", "tool")
    )


class Builder:
    """Adds records to a staged view. After any error the view is to be thrown away."""

    def __init__(self, view: StagedView, derive_key: DeriveKey) -> None:
        self.view = view
        self.refused: Handle | None = None  # the draft that caused the last error
        self._derive_key = derive_key
        self._committed = view.base.size
        self._listed: Listed | None = None  # the last that was checked
        self._stretches = Stretches()
        self._signers: dict[str | None, tuple[Signer | None, Signer]] = {}  # the key as given, and the one in use
        self._sign_at = view.size + SIGN_EVERY

    def add_all(self, handles: Iterable[Handle]) -> None:
        """Add a stream of drafts, holding only a bounded number of them at a time."""
        chunk: list[Handle] = []
        held = 0
        for handle in handles:
            chunk.append(handle)
            held += len(handle.stored or b"")
            if len(chunk) == _CHUNK or held > _CHUNK_BYTES:
                self._add_chunk(chunk)
                self.view.pause()
                chunk, held = [], 0
        self._add_chunk(chunk)

    def _add_chunk(self, chunk: list[Handle]) -> None:
        # The commit queue has read the names of single drafts together.
        if len(chunk) != 1 or chunk[0].name not in self.view.base.looked_up.get(chunk[0].run, ()):
            self.view.prefetch(map(attrgetter("run", "name"), chunk))
        for handle in chunk:
            self.add(handle)

    def add(self, handle: Handle) -> Entry:
        """Add one draft, or find the record that it repeats."""
        try:
            if type(handle.draft) is Subjects:
                handle.name = handle.draft.name = free_or_listed(self.view, handle.run, handle.name)
            elif handle.subjects is not self._listed and handle.subjects and handle.stored:
                self._list_again(handle.subjects)
            targets = self._resolve(handle) if handle.refs else None
            entry = handle.entry = self._place(handle.draft, targets, handle.stored, handle.key)
        except InputError as error:
            self.refused = handle
            raise type(error)(f"cannot record {describe(handle.draft)}: {error}") from None
        except (AttributeError, OverflowError, TypeError):
            self._leaf(handle.draft)  # which names the field, if one of a hand-built draft is the cause
            raise
        return entry

    def _list_again(self, listed: Listed) -> None:
        """Make a run's erased lists of subjects anew before it gains text, which must be found by those people."""
        view, self._listed = self.view, listed
        is_recent = view.size - listed.checked <= _RECENT  # then no name need be looked up, unless after an erasure
        if not is_recent or any(type(entry.record) is Erasure for entry in view.entries(listed.checked)):
            size = view.size
            for draft in listed.drafts:
                name = free_or_listed(view, draft.run, draft.name)
                if name != draft.name and view.is_vacant(draft.run, name):
                    self.add(draft.copy())
            if view.size > size:  # this commit may yet fail
                return
        listed.checked = self._committed

    def _resolve(self, handle: Handle) -> Targets:
        targets: Targets = {}
        for relation, target in handle.refs:
            if type(target) is Handle:
                found = self.view.find(target.run, target.name)
                if found is None or target.entry is None or found.hash != target.entry.hash:
                    raise NotFoundError(f"it cites {target.name!r}, which is not committed to this ledger")
            else:
                found = self._look_up(target, handle.run)
            if relation in targets:
                targets[relation][found.hash] = found
            else:
                targets[relation] = {found.hash: found}
        return targets

    def _look_up(self, target: object, run: str) -> Entry:
        if type(target) is str and (found := self.view.find(run, target)):
            return found
        try:
            return resolve(self.view, target, run)
        except NotFoundError as error:
            raise NotFoundError(
                f"unknown reference {target!r:.300} ({error}); only earlier records can be cited"
            ) from None

    def _place(self, draft: Record, targets: Targets | None, stored: bytes | None, key: Signer | None) -> Entry:
        view, draft.links = self.view, ()
        linked = self._link(draft, targets, key) if targets else ()
        if draft.counted:  # before `derive`, which counts on it
            check_link_counts(draft)
        is_vacant = view.is_vacant(draft.run, draft.name)
        if not is_vacant and (first := view.find(draft.run, draft.name)):
            self._check_repeat(first, draft, stored)
            return first
        if isinstance(draft, Contribution):
            agent = None if draft.imported else draft.agent
            known = self._signers.get(agent)
            if known is None or known[0] is not key:
                self._prepare_signer(agent, key)
        elif type(draft) is AgentKey:
            self._forget_signer(draft.agent)
        elif type(draft) is AgentSignature:
            raise InputError("the ledger makes the signatures itself")
        if draft.has_derived and (derived := draft.derive(view)):
            for field, value in derived.items():
                setattr(draft, field, value)
        if stored is not None and not (type(stored) is bytes and 0 < len(stored) <= MAX_STORED_BODY_BYTES):
            raise InputError(f"its stored body must be from 1 to {MAX_STORED_BODY_BYTES:,} bytes")
        draft.body = stored and commitment(stored)
        entry = self._leaf(draft)
        check_place(view, entry.record, is_vacant)
        view.add(entry, linked, stored)
        self._stretches.follow(entry)
        if entry.index >= self._sign_at:
            self.sign()
        return entry

    def _leaf(self, draft: Record) -> Entry:
        try:
            leaf = encode(draft)
        except (TypeError, UnicodeEncodeError) as error:
            raise InputError(f"it is not a valid record: {error}") from None
        # Encoding checks no type and no range, so the leaf is read back as an audit will read it.
        if _is_plainly_valid(draft):
            record = replace(draft)
        elif type(record := decode_canonical(leaf)) is not type(draft):  # a subclass could have answered for the rules
            raise InputError(f"a {type(draft).__name__} is no kind of record")
        return Entry(self.view.size, leaf_hash(leaf), leaf, record)

    def _link(self, draft: Record, targets: Targets, key: Signer | None) -> list[Entry]:
        """Give the draft its links, and return the records that they lead to."""
        linked: list[Entry] = []
        links = []
        for relation, distinct in targets.items():
            listed: Collection[Entry] = distinct.values()
            if len(listed) > MAX_DIRECT_LINKS:
                listed = self._gather(draft, relation, list(listed), key)
            linked += listed
            for target in listed:
                cited = target.record
                named = "subset" if relation == "member" and type(cited) is Set else relation
                check_link(draft, named, cited)
                links.append(Link(named, cited.run, cited.name, target.hash))
        draft.links = tuple(links)
        return linked

    def _gather(self, draft: Record, relation: str, targets: list[Entry], key: Signer | None) -> list[Entry]:
        """Move a long list into sets, if the relation allows them. Their names follow from the record's own."""
        allowed = draft.RELATIONS.get(relation)
        if not (allowed and ("set" in allowed.kinds or type(draft) is Set)):
            return targets
        assert isinstance(draft, Contribution)
        if len(targets) > MAX_EXPANSION:
            raise InputError(f"its {relation} lists {len(targets):,} records; the limit is {MAX_EXPANSION:,}")
        template = Set(
            v=1, run=draft.run, agent=draft.agent, time=draft.time, actor=draft.actor, imported=draft.imported
        )
        made = 0
        while len(targets) > MAX_DIRECT_LINKS:
            remaining, targets = iter(targets), []
            while members := {target.hash: target for target in islice(remaining, MAX_DIRECT_LINKS)}:
                name = f"@set/{topic(draft.name)}/{relation}/{made}"
                targets.append(self._place(replace(template, name=name), {"member": members}, None, key))
                made += 1
        return targets

    def _check_repeat(self, first: Entry, draft: Record, stored: bytes | None) -> None:
        """Accept a draft under a name that is taken only if it has the same data, time aside."""
        old = first.record
        if type(old) is Seal and type(draft) is Seal:
            same = stored is None or old.body is not None
        else:
            derived = draft.derive(self.view) or {}
            same = (stored is None) == (old.body is None) and old == replace(
                draft, time=old.time, body=old.body, **derived
            )
        if not same:
            raise ConflictError(f"the name {draft.name!r} is already used in its run, with other data")
        if stored is not None:
            check_same_text(self.view, first, stored)

    def _prepare_signer(self, agent: str | None, given: Signer | None) -> None:
        """Choose the key that will sign for `agent`, and register it if the agent is new."""
        current = current_key(self.view, agent)
        if current is not None and current.key is None:
            raise ConflictError(f"the key of {describe_signer(agent)} was revoked; give it a new one first")
        signer = (agent and given) or self._derive_key(agent, current.generation if current else 0)
        if current is None:
            name = AgentKey.name_of(agent, 0)
            self._place(Handle(AgentKey(0, signer.public_key, v=1, name=name, agent=agent)).draft, None, None, None)
        elif current.key != signer.public_key:
            advice = "rotate to the new key first" if given else "pass its own key as key="
            raise ConflictError(f"{describe_signer(agent)} is registered with another key; {advice}")
        self._signers[agent] = (given, signer)

    def _forget_signer(self, agent: str | None) -> None:
        if agent in self._signers:
            self.sign()
            del self._signers[agent]

    def sign(self) -> None:
        """Cover every waiting contribution with its agent's signature. This ends each commit."""
        view = self.view
        for (run, agent), entries in self._stretches.waiting.items():
            signer = self._signers[agent][1]
            draft = AgentSignature(
                len(entries), stretch_root(entries), signer.public_key, b"", v=1, run=run, agent=agent
            )
            draft.signature = signer.sign(draft.signed_text(view.origin))
            if type(signer) is not Ed25519Signer:  # one bad signature from a foreign signer would spoil the log
                draft.check_signature(view.origin)
            view.add(self._leaf(draft), (), None)
        self._stretches.waiting.clear()
        self._sign_at = view.size + SIGN_EVERY

    def add_leaf(self, leaf: bytes, record: Record, stored: bytes | None) -> Entry:
        """Add a leaf that was made elsewhere and that no agent signs. The importer's key covers a contribution."""
        if isinstance(record, Contribution) and None not in self._signers:
            self._prepare_signer(None, None)
        elif type(record) is AgentKey:
            self._forget_signer(record.agent)
        entry = Entry(self.view.size, leaf_hash(leaf), leaf, record)
        self.view.add(entry, check_record(self.view, record), stored)
        self._stretches.follow(entry)
        return entry
