"""On whose word a contribution is an agent's: the agent's own, the operator's or an importer's."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

from ledger.errors import VerificationError
from ledger.records.kinds.signing import AgentSignature, agent_keys
from ledger.records.view import Assurance, Entry, LogView
from ledger.verify.trust import Trust


class Tally(Struct):
    """What has been counted so far, by signer and key."""

    records: dict[tuple[str | None, bytes], int] = {}
    first: dict[tuple[str | None, bytes], int] = {}  # the index of the first of them, for a pinned agent
    unpinned: dict[str | None, int] = {}  # records that name a pinned agent, and that no key of an agent signed


class Signers:
    """The count of records under each agent's key, and which of those keys follow from the auditor's pins."""

    def __init__(self, trust: Trust, tally: Tally | None = None) -> None:
        self._trust = trust
        self._tally = tally or Tally()
        self._records, self._first = self._tally.records, self._tally.first
        self._older: Counter[str | None] = Counter()  # records under keys from before the pinned one
        self._pinned: set[tuple[str | None, bytes]] = set()

    @property
    def unpinned(self) -> Counter[str | None]:
        """The number of records that name each pinned agent, without its signature."""
        return self._older + Counter(self._tally.unpinned)

    def count(self, signature: AgentSignature, covered: Sequence[Entry]) -> None:
        signer, pins = (signature.agent, signature.key), self._trust.pins
        self._records[signer] = self._records.get(signer, 0) + len(covered)
        if signature.agent in pins:
            self._first.setdefault(signer, covered[0].index)
        elif signature.agent is None and pins:
            for entry in covered:
                self.count_unsigned(entry, "an importer signed it")

    def count_unsigned(self, entry: Entry, how: str) -> None:
        """Take note of a record that comes without the signature of the agent that it names."""
        if entry.record.agent in self._trust.pins:
            self._admit(entry, how)
            self._tally.unpinned[entry.record.agent] = self._tally.unpinned.get(entry.record.agent, 0) + 1

    def _admit(self, first: Entry, how: str) -> None:
        """An operator can always claim an import or an older key, so by default neither gets past a pin."""
        if not self._trust.allow_unpinned:
            raise VerificationError(
                f"{first} names agent {first.record.agent!r}, whose key you pinned, but {how}. "
                "--allow-unpinned takes such records on the operator's word"
            )

    def follow_pins(self, view: LogView) -> None:
        """Follow each pin through the rotations that the old key signed. Call it after all of `count`."""
        older: set[tuple[str | None, bytes]] = set()
        for agent, pinned in self._trust.pins.items():
            before: list[bytes] = []
            trusted = seen_pin = False
            for record in agent_keys(view, agent):
                if record.key is not None:
                    trusted = record.key in pinned or (trusted and record.endorsement is not None)
                    seen_pin = seen_pin or trusted
                    if trusted:
                        self._pinned.add((agent, record.key))
                    elif not seen_pin:
                        before.append(record.key)
            older.update((agent, key) for key in before if seen_pin)
        for signer in [signer for signer in self._first if signer not in self._pinned]:
            first = next(view.entries(self._first[signer]))
            if signer in older:
                self._admit(first, "its key is older than the pinned one")
                self._older[signer[0]] += self._records[signer]
            else:
                raise VerificationError(
                    f"{first} of agent {signer[0]!r} is signed by a key that is not the pinned one, "
                    "and that no pinned key handed over to"
                )

    def idle_pins(self) -> set[str]:
        """Return the pinned agents whose keys signed nothing here."""
        return self._trust.pins.keys() - {agent for agent, _ in self._pinned & self._first.keys()}

    def revoked(self, view: LogView) -> Counter[str | None]:
        """Return, by signer, the number of records under keys that were revoked after they signed."""
        counts: Counter[str | None] = Counter()
        for agent in {agent for agent, _ in self._records}:
            for old, new in pairwise(agent_keys(view, agent)):
                if old.key is not None and new.key is None:
                    counts[agent] += self._records.get((agent, old.key), 0)
        return +counts

    def assurance(self, agent: str | None, key: bytes) -> Assurance:
        return "importer" if agent is None else "pinned" if (agent, key) in self._pinned else "operator"

    def tally(self) -> dict[Assurance, Counter[str | None]]:
        """Return the number of records for each assurance and signer."""
        tally: dict[Assurance, Counter[str | None]] = {}
        for (agent, key), records in self._records.items():
            tally.setdefault(self.assurance(agent, key), Counter())[agent] += records
        return tally
