"""What the auditor's witnesses vouch for, given checkpoints that are all known to be prefixes of one log."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from datetime import UTC, datetime

from ledger.errors import VerificationError
from ledger.tlog.cosignature import Cosignature, check_cosignatures
from ledger.tlog.keys import VerifierKey
from ledger.tlog.note import Note
from ledger.tlog.policy import Policy
from ledger.verify.times import LAST_TIME, IndependentTime, Witnessed


class Witnessing:
    """A cosignature vouches for every prefix of its tree, so witnesses that signed different sizes still add up."""

    def __init__(self, policy: Policy, notes: Iterable[tuple[int, Note]]) -> None:
        self._policy = policy
        self._signed: dict[VerifierKey, list[tuple[int, int]]] = {}  # each witness's (size, time), in order
        keys = [witness.key for witness in policy.witnesses]
        for size, note in notes:
            for cosignature in check_cosignatures(note, keys):
                if cosignature.time >= LAST_TIME:
                    raise VerificationError(f"the cosignature by {cosignature.key.name} has an impossible time")
                self._signed.setdefault(cosignature.key, []).append((size, cosignature.time))
        for signed in self._signed.values():
            signed.sort()
        self._first = {key: _earliest(signed) for key, signed in self._signed.items()}

    def _covering(self, size: int) -> list[Cosignature]:
        return [
            Cosignature(key, when)
            for key, signed in self._signed.items()
            for _, when in signed[bisect_left(signed, (size, 0)) :]
        ]

    def quorum(self) -> Witnessed:
        """Return the most that the quorum covers, or raise VerificationError."""
        policy = self._policy
        for size in sorted({signed[-1][0] for signed in self._signed.values()}, reverse=True):
            covering = self._covering(size)
            if (when := policy.quorum_time(covering)) is not None:
                keys = {cosignature.key for cosignature in covering}
                names = tuple(witness.name for witness in policy.witnesses if witness.key in keys)
                return Witnessed(size, datetime.fromtimestamp(when, UTC), names)
        raise policy.unmet(self._signed)

    def existed_by(self, index: int) -> IndependentTime | None:
        first = self._policy.first_quorum_time(
            Cosignature(key, signed[at][1])
            for key, signed in self._first.items()
            if (at := bisect_left(signed, (index + 1, 0))) < len(signed)
        )
        source = f"the witness quorum {self._policy.quorum!r}"
        return None if first is None else IndependentTime(datetime.fromtimestamp(first, UTC), source)


def _earliest(signed: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Keep the cosignatures that give some record its earliest time, so that dating one takes a single search."""
    kept: list[tuple[int, int]] = []
    for size, when in reversed(signed):
        if when and (not kept or when < kept[-1][1]):
            kept.append((size, when))
    return kept[::-1]
