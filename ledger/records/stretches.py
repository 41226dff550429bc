"""Which agent signature covers which records: the first later one with their run and their signer."""

from collections.abc import Sequence

from ledger.errors import InputError, VerificationError
from ledger.limits import MAX_SIGNATURE_DISTANCE
from ledger.records.hashing import counted_root
from ledger.records.kinds.base import Contribution
from ledger.records.kinds.signing import STRETCH, AgentSignature, describe_signer
from ledger.records.view import Entry, LogView


class Stretches:
    """Follows a whole log and holds the contributions that still wait for their signature."""

    def __init__(self) -> None:
        self.waiting: dict[tuple[str, str | None], list[Entry]] = {}  # by run and signer, oldest first

    def follow(self, entry: Entry) -> Sequence[Entry]:
        """Take the next record, and return what it covers. Raises InputError for a signature over other records."""
        record = entry.record
        if isinstance(record, Contribution):
            stretch = record.run, None if record.imported else record.agent  # its `signer`, without the call
            if waiting := self.waiting.get(stretch):
                waiting.append(entry)
            else:
                self.waiting[stretch] = [entry]
        elif type(record) is AgentSignature:
            covered = self.waiting.pop((record.run, record.agent), [])
            if not covered or record.count != len(covered) or record.root != stretch_root(covered):
                first = f", from {covered[0]} on" if covered else ""
                raise InputError(f"it does not cover the unsigned records of {describe_signer(record.agent)}{first}")
            check_distance(covered[0], entry)
            return covered
        return ()

    def oldest(self) -> Entry | None:
        return next(iter(self.waiting.values()))[0] if self.waiting else None


def stretch_root(entries: list[Entry]) -> bytes:
    return counted_root(STRETCH, [entry.hash for entry in entries])


def check_distance(covered: Entry, signature: Entry) -> None:
    if signature.index - covered.index > MAX_SIGNATURE_DISTANCE:
        raise InputError(f"it comes more than {MAX_SIGNATURE_DISTANCE:,} leaves after {covered}, which it covers")


def signature_of(view: LogView, entry: Entry) -> tuple[Entry, AgentSignature]:
    """Return the signature that covers a contribution."""
    record = entry.record
    if isinstance(record, Contribution):
        for later in view.entries(entry.index + 1, entry.index + 1 + MAX_SIGNATURE_DISTANCE):
            found = later.record
            if type(found) is AgentSignature and found.run == record.run and found.agent == record.signer:
                return later, found
    raise VerificationError(f"no agent signature covers {entry}")


def covered_by(view: LogView, at: int, signature: AgentSignature) -> list[Entry]:
    """Return all that the signature at index `at` of a whole log covers."""
    covered: list[Entry] = []
    stop, reach = at, signature.count
    while len(covered) < signature.count and stop > max(0, at - MAX_SIGNATURE_DISTANCE):
        start = max(0, stop - reach)
        covered[:0] = [
            entry
            for entry in view.entries(start, stop)
            if isinstance(record := entry.record, Contribution)
            and record.run == signature.run
            and record.signer == signature.agent
        ]
        stop, reach = start, 2 * reach
    return covered[-signature.count :]
