"""The notice that changes the log's key."""

from collections.abc import Iterable, Sequence

from ledger.errors import InputError
from ledger.records.hashing import message, tag
from ledger.records.kinds.base import Count, Entry, Hash, Notice, RuleView, Signature
from ledger.records.kinds.numbered import all_numbered
from ledger.records.kinds.signing import check_safe
from ledger.tlog.keys import verify_ed25519

MAX_LOG_KEYS = 4_096  # every proof carries all changes

_HANDOVER = tag("log-key-rotation")


class LogKey(Notice, tag="log_key"):
    """The `previous` key hands the log over. `key` signs every checkpoint that holds this record, and no other.

    After a restore from a backup, `lost_size` and `lost_root` name the signed state that the log gave up.
    """

    generation: Count  # the log's first key is number 0, and has no notice
    position: Count  # this record's own index, so that the handover cannot be moved
    previous: Hash
    key: Hash
    endorsement: Signature
    salt: Hash | None = None  # goes into a derived key, so that a restored log never derives a lost key again
    lost_size: Count = 0
    lost_root: Hash | None = None

    @classmethod
    def name_of(cls, generation: int) -> str:
        return f"{cls.prefix('')}{generation}"

    @classmethod
    def bearing_on(cls, view: RuleView, entries: Sequence[Entry]) -> Iterable[Entry]:
        return log_key_history(view) if any(type(entry.record) is cls for entry in entries) else ()

    def endorsed_text(self, origin: str) -> bytes:
        lost = str(self.lost_size), (self.lost_root or b"").hex()
        return message(_HANDOVER, origin, str(self.generation), str(self.position), self.key.hex(), *lost)

    def check(self, view: RuleView) -> None:
        self.check_follows(log_keys(view), view.origin, view.size)

    def check_follows(self, earlier: Sequence["LogKey"], origin: str, index: int) -> None:
        """Raise InputError unless this change may stand at `index`, after all the `earlier` ones."""
        expected = len(earlier) + 1
        if self.generation != expected or self.name != self.name_of(expected):
            raise InputError(f"the log's next key is number {expected}")
        if expected > MAX_LOG_KEYS:
            raise InputError(f"the log's key can change at most {MAX_LOG_KEYS:,} times")
        if self.position != index or (earlier and index <= earlier[-1].position):
            raise InputError("the change of the log's key was signed for another place in the log")
        if (
            self.run
            or self.agent is not None
            or self.links
            or self.body
            or bool(self.lost_size) != bool(self.lost_root)
        ):
            raise InputError("the change of the log's key has a field that it cannot have")
        if earlier and self.previous != earlier[-1].key:
            raise InputError("the key that hands the log over is not the log's key")
        if self.key == self.previous or any(self.key == change.previous for change in earlier):
            raise InputError("the log has had this key before, and a retired key never returns")
        check_safe(self.key, "the log's new key")
        if not verify_ed25519(self.previous, self.endorsement, self.endorsed_text(origin)):
            raise InputError("the log's previous key did not sign this change")


def log_key_history(view: RuleView) -> list[Entry]:
    return all_numbered(view, LogKey.name_of, 1)


def log_keys(view: RuleView) -> list[LogKey]:
    return [entry.record for entry in log_key_history(view) if isinstance(entry.record, LogKey)]
