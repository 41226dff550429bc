"""What a verification returns: the records, and in plain words what was and was not shown about them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from copy import copy
from typing import Any

from msgspec.structs import replace

from ledger.errors import NotFoundError
from ledger.lineage.caveats import warnings_json
from ledger.lineage.phrases import plural
from ledger.lineage.queries import Queries
from ledger.lineage.reading import RunRef, find_record
from ledger.lineage.source import Source, unpinned
from ledger.records.refs import Ref
from ledger.records.stretches import signature_of
from ledger.records.view import Assurance, Entry
from ledger.util.times import show_time
from ledger.verified import claims
from ledger.verified.cache import Cache
from ledger.verified.state import State
from ledger.verify.findings import Findings
from ledger.verify.times import IndependentTime
from ledger.verify.trust import Trust


class Verified(Queries):
    """Files that passed verification. Every query on it reads verified records and nothing else.

    Attributes:
        checkpoint: The log's `origin`, `size` and `root`.
        signed_checkpoint: That checkpoint with its signatures, to keep for `since`.
        count: The number of records.
        bodies: The number of their texts in each state, such as "present" or "erased".
        witnessed: Up to what size and time your witnesses vouch for the log, or None.
        scope: "receipt", "record", "history", "run" or "log".
        run: The run that a proof is about.
        name: The record that it is about, unless it is about the whole run.
        shown: What the verification shows, in sentences.
        not_shown: What it does not show.
        warnings: What belongs in the first line. Every answer repeats it.
        complete: Whether nothing that bears on it was left out: it is a whole log, or your monitor vouches for it.
        monitored: Up to what size and time your monitor does so, or None.
        checked: The number of records that were checked this time, which a cache makes fewer than `count`.
        key: The auditor's key of the log.
        signing_key: The key that signed the checkpoint, which is another if the log's key has changed since.
    """

    def __init__(self, findings: Findings) -> None:
        checked, subject = findings.checkpoint, findings.subject
        self.scope = findings.scope
        self.checkpoint = checked.head
        self.signed_checkpoint = checked.signed
        self.key = checked.key_chain.trusted
        self.signing_key = checked.key_chain.keys[-1]
        self.witnessed = checked.witnessed
        self.monitored = checked.monitored
        self.complete = findings.view.complete or findings.view.vouched is not None
        self.checked = findings.records - findings.resumed_at
        self.subject = subject
        self.run = subject.record.run if subject else None
        self.name = subject.record.name if subject and self.scope != "run" else None
        self.count = findings.records
        self.bodies = +Counter(findings.bodies)
        said = list(claims.claims(findings))
        self.shown = [claim for is_shown, claim in said if is_shown]
        self.not_shown = [claim for is_shown, claim in said if not is_shown]
        self.warnings = list(claims.first_line(findings))
        self._findings = findings
        self._read = Source(findings.view, self._assurance, self.warnings, None if self.name is None else subject)

    def _source(self) -> Source:
        return self._read

    def _assurance(self, entry: Entry) -> Assurance:
        """Say on whose word a contribution is its agent's: "pinned", "operator" or "importer"."""
        if self.scope == "receipt":
            return unpinned(entry)
        signature = signature_of(self._findings.view, entry)[1]
        return self._findings.signers.assurance(signature.agent, signature.key)

    def existed_by(self, record: Ref | int, *, run: RunRef | None = None) -> IndependentTime | None:
        """Return the earliest time by which your witnesses or authorities had seen a record, or None if none had.

        Args:
            record: The record, or its index.
            run: Its run, if `record` is a name.

        Raises:
            NotFoundError: There is no such record.
        """
        index = record if isinstance(record, int) else find_record(self._findings.view, record, run).index
        if index < 0:
            raise NotFoundError(f"the log has no record {index}")
        return self._findings.checkpoint.existed_by(index)

    @property
    def summary(self) -> str:
        """The verdict in one line, with all warnings."""
        parts = ["verified", *self.warnings]
        if witnessed := self.witnessed:
            first = plural(witnessed.size, "record")
            parts.append(f"the log's first {first} witnessed at {show_time(witnessed.time)}")
        if monitored := self.monitored:
            first = plural(monitored.size, "record")
            parts.append(f"complete up to the log's first {first}, as monitored at {show_time(monitored.time)}")
        return "; ".join(parts)

    def as_json(self) -> dict[str, Any]:
        """Return what `ledger verify --json` prints. `existed_by` covers all the records that a proof is about."""
        found = self._findings
        existed_by = found.checkpoint.existed_by(found.own[-1].index if found.own else found.last)
        return {
            "verified": True,
            "summary": self.summary,
            "scope": self.scope,
            "run": self.run,
            "record": self.name,
            "origin": self.checkpoint.origin,
            "size": self.checkpoint.size,
            "root": self.checkpoint.root.hex(),
            "key_fingerprint": self.key.fingerprint,
            "signing_key": str(self.signing_key),
            "witnessed": self.witnessed.as_json() if self.witnessed else None,
            "existed_by": existed_by.as_json() if existed_by else None,
            "records": self.count,
            **extent_json(self),
            "bodies": {
                "present": 0,
                "withheld": 0,
                "pruned": 0,
                "erased": 0,
                **{str(state): n for state, n in self.bodies.items() if n},
            },
            "shown": self.shown,
            "not_shown": list(map(str, self.not_shown)),
            **warnings_json(self.warnings),
        }


def extent_json(verified: Verified) -> dict[str, Any]:
    """Return the keys that say how far a verification went."""
    monitored = verified.monitored.as_json() if verified.monitored else None
    return {"complete": verified.complete, "monitored": monitored, "checked": verified.checked}


def verify_with(trust: Trust, check: Callable[[Trust], Findings]) -> Verified:
    """Run one of the verifier's checks. The state file and the cache move only when nothing can fail any more."""
    state = None if trust.state is None else State(trust.state)
    cache = None if trust.cache is None else Cache(trust.cache)
    trust = copy(trust)  # the caller's may be in use elsewhere
    trust.remembered, trust.earlier_audit = state.checkpoint if state else None, cache.read() if cache else None
    findings = check(trust)
    verified = Verified(replace(findings, to_keep=None))
    if cache and findings.to_keep:
        cache.keep(findings.to_keep)
    if state:
        state.advance(verified.signed_checkpoint)
    return verified
