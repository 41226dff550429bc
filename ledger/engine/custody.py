"""The calls that look after a log: its anchors, its keys and its agents' keys, and its recovery."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from ledger.engine.engine import Core
from ledger.engine.keys import rotation
from ledger.engine.keys.keyring import log_key_series

if TYPE_CHECKING:
    from ledger.engine.anchors.anchor import Anchored, Anchoring
    from ledger.engine.keys.recovery import Recovered
    from ledger.errors import LedgerError
    from ledger.records.handle import Handle
    from ledger.store.address import Address
    from ledger.tlog.keys import Signer, VerifierKey
    from ledger.tlog.policy import Policy
    from ledger.util.durations import Duration
    from ledger.verify.trust import Files


class CustodyCalls(Core):
    def anchor(
        self,
        policy: Policy | bytes | Address | None = None,
        *,
        tsa: str | Iterable[str] = (),
        time_roots: Files | None = None,
        timeout: Duration = 10,
    ) -> Anchored:
        """Ask the witnesses of a tlog-policy to cosign the log, and the authorities at `tsa` to stamp it.

        One that fails raises nothing, and is named in the result. A token that `time_roots` do not vouch for is
        dropped. No write waits for an answer.
        """
        from ledger.engine.anchors.anchor import Anchorer

        return Anchorer(self, policy, tsa, time_roots, timeout).round()

    def keep_anchored(
        self,
        policy: Policy | bytes | Address | None = None,
        *,
        every: Duration,
        tsa: str | Iterable[str] = (),
        time_roots: Files | None = None,
        timeout: Duration = 10,
        report: Callable[[Anchored | LedgerError], None] | None = None,
    ) -> Anchoring:
        """Anchor on a thread: now, at each interval, and a last time when the result or the ledger is closed.

        `report` is told of each round. By default failures go to the logger "ledger".
        """
        from ledger.engine.anchors.anchor import Anchorer, Anchoring

        return Anchoring(Anchorer(self, policy, tsa, time_roots, timeout), every, report)

    @property
    def verifier_keys(self) -> list[str]:
        """All keys that the log has had, oldest first. A proof made before a rotation needs a key of its time."""
        return list(map(str, log_key_series(self.identity, self.view())))

    def rotate_key(self, signer: Signer | None = None, *, secret: Address | None = None) -> rotation.Rotated:
        """Hand the log over to a new key: `signer`'s, or that of the file `secret`, or of a secret that is made now."""
        return rotation.hand_over(self, signer, secret)

    def agent_key(self, agent: str) -> str:
        """Return, as a vkey, the key that the log has for an agent."""
        return rotation.agent_vkey(self.view(), agent)

    def rotate_agent_key(
        self, agent: str, key: Signer | VerifierKey | str | None = None, *, old: Signer | None = None
    ) -> Handle:
        """Give an agent `key`, or a new derived one. Its present key signs the change: pass an agent's own as `old`."""
        return rotation.rotate_agent(self, agent, key, old)

    def revoke_agent_key(self, agent: str) -> Handle:
        """End an agent's key. What it has signed stands, and the agent records nothing until it gets another."""
        return rotation.revoke_agent(self, agent)

    @staticmethod
    def recover(
        address: Address,
        *,
        lost: bytes | Address | None = None,
        dry_run: bool = False,
        keys: Address | None = None,
        state: Address | None = None,
        signer: Signer | None = None,
        new_signer: Signer | None = None,
        secret: Address | None = None,
    ) -> Recovered:
        """Go on from an old copy, for good: log what was lost, and hand the log to a new key as `rotate_key` does.

        `lost` is a checkpoint from the lost part, for when the rollback guard knows of none or of an earlier one.
        """
        from ledger.engine.keys.recovery import Recovery

        recovery = Recovery(address, keys=keys, state=state, signer=signer)
        try:
            return recovery.run(lost, dry_run, new_signer, secret)
        finally:
            recovery.abandon()
