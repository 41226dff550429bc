"""Contributions together with the signature that covers each, and on whose word it is the agent's."""

from typing import Any

from ledger.lineage.recorded import Recorded
from ledger.lineage.source import Source
from ledger.records.kinds.base import Contribution
from ledger.records.kinds.reasoning import Decision, Edit, Step
from ledger.records.kinds.signing import key_history
from ledger.records.stretches import signature_of
from ledger.records.view import Assurance, Entry, LogView


class Signatures:
    """The signatures over contributions. Finding one means reading on, so in log order each is found once."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._view = source.view
        self._stretches: dict[tuple[str, str | None], tuple[int, Entry]] = {}
        self._rotated: dict[str | None, bool] = {}
        self._assurances: dict[int | str | None, Assurance] = {}

    def covering(self, entry: Entry) -> Entry:
        record = entry.record
        assert isinstance(record, Contribution)
        known = self._stretches.get((record.run, record.signer))
        if known is None or not known[0] <= entry.index < known[1].index:
            known = self._stretches[record.run, record.signer] = entry.index, signature_of(self._view, entry)[0]
        return known[1]

    def assurance(self, entry: Entry) -> Assurance:
        """It depends only on the key, so an agent that never had another is looked up once."""
        assert isinstance(entry.record, Contribution)
        signer = entry.record.signer
        if signer not in self._rotated:
            self._rotated[signer] = len(key_history(self._view, signer)) > 1
        key = self.covering(entry).index if self._rotated[signer] else signer
        if key not in self._assurances:
            self._assurances[key] = self._source.assurance(entry)
        return self._assurances[key]


class Attributed(Recorded):
    """A contribution. `assurance` is "pinned", "operator" or "importer": on whose word it is its agent's."""

    def __init__(self, view: LogView, entry: Entry, assurance: Assurance, quarantined: bool) -> None:
        super().__init__(view, entry)
        self.assurance = assurance
        self.quarantined = quarantined

    @property
    def role(self) -> str:
        """An edit's action, "propose" for a step as first proposed, or else the kind."""
        record = self.entry.record
        return record.action if isinstance(record, Edit) else "propose" if self.kind == "step" else self.kind

    @property
    def confidence(self) -> float | None:  # type: ignore[override]
        """What its agent stated, from 0 to 1."""
        record = self.entry.record
        millionths = record.confidence if isinstance(record, Step | Edit | Decision) else None
        return None if millionths is None else millionths / 1_000_000

    @property
    def rejected(self) -> list[Any] | None:
        """None if the body is absent."""
        if self.body != "present":
            return None
        rejected = self.details.get("rejected", [])
        return rejected if isinstance(rejected, list) else [rejected]  # a remote agent packs its own bodies

    def brief(self) -> dict[str, Any]:
        own = {"role": self.role, "confidence": self.confidence}
        return {**super().brief(), **own, "assurance": self.assurance, "quarantined": self.quarantined}
