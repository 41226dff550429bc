"""What the auditor brings: keys, witnesses, clocks and earlier checkpoints. Nothing here comes from the evidence."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, TypedDict, Unpack

from msgspec import Struct

from ledger.errors import InputError, VerificationError
from ledger.limits import MAX_KEY_FILE_BYTES, MAX_PROOF_BYTES
from ledger.tlog.checkpoint import Checkpoint
from ledger.tlog.keys import ED25519, VerifierKey
from ledger.tlog.proof import HEADER, TlogProof
from ledger.util.durations import Duration, parse_duration
from ledger.util.files import PathLike, read_limited, read_lines
from ledger.verify.proof_file import ProofFile

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

    from ledger.tlog.policy import Policy

Files = PathLike | Iterable[PathLike]
Keys = PathLike | VerifierKey | Iterable[PathLike | VerifierKey]


def load_keys(keys: Keys | bytes | None) -> list[VerifierKey]:
    """Read vkeys, given as text or as files with one on each line."""
    loaded = []
    keys = keys.decode(errors="replace") if isinstance(keys, bytes) else keys  # or its bytes would pass for files
    for key in [keys] if isinstance(keys, str | os.PathLike | VerifierKey) else keys or ():
        if isinstance(key, VerifierKey):
            loaded.append(key)
            continue
        is_text = isinstance(key, str) and (key.count("+") >= 2 or not key.strip()) and not os.path.isfile(key)
        text = str(key) if is_text else read_lines(key, "key file").decode()
        loaded += [VerifierKey.parse(line) for line in map(str.strip, text.split("\n")) if line and line[0] != "#"]
    return list(dict.fromkeys(loaded))


def load_checkpoint(checkpoint: bytes | PathLike) -> bytes:
    """Return a signed checkpoint that is given as bytes, as text or as a file, alone or as the end of a receipt."""
    if isinstance(checkpoint, bytes):
        raw = checkpoint
    elif isinstance(checkpoint, str) and "\n" in checkpoint:
        raw = checkpoint.strip().encode() + b"\n"
    elif isinstance(checkpoint, str | os.PathLike):
        raw = read_lines(checkpoint, "checkpoint")
    else:
        raise InputError(
            f"an earlier checkpoint must come with its signature, as text, bytes or a file, and this is a "
            f"{type(checkpoint).__name__}; give `ledger.checkpoint` or `verified.signed_checkpoint`"
        )
    return TlogProof.parse(raw).checkpoint if raw.startswith(HEADER) else raw


def load_policy(policy: Policy | bytes | PathLike) -> Policy:
    """Return a C2SP tlog-policy that is given as bytes, as text or as a file."""
    from ledger.tlog.policy import Policy

    if isinstance(policy, Policy):
        return policy
    if isinstance(policy, str) and "\n" in policy:
        return Policy.parse(policy.encode(errors="replace"))
    return Policy.parse(policy if isinstance(policy, bytes) else read_limited(policy, MAX_KEY_FILE_BYTES, "policy"))


def load_time_roots(files: Files | None) -> list[Certificate]:
    if not files:
        return []
    from ledger.verify.timestamps import load_roots

    return load_roots([files] if isinstance(files, str | os.PathLike) else files)


def load_statements(proofs: Files | None) -> list[bytes]:
    """Return the monitors' statements that these proof files carry."""
    statements: list[bytes] = []
    for path in [proofs] if isinstance(proofs, str | os.PathLike) else proofs or ():
        try:
            annex = ProofFile.parse(read_limited(path, MAX_PROOF_BYTES, "proof")).annex
        except VerificationError as error:
            raise InputError(f"{os.fspath(path)} cannot be read: {error}") from None
        if annex is None or not annex.statements:
            raise InputError(f"the proof {os.fspath(path)} carries no monitor's statement")
        statements += [each.statement.encode() for each in annex.statements]
    return statements


class EarlierAudit(Struct, frozen=True):
    """An audit that passed: its checkpoint, all keys that the log had had, and its state, unless that is lost."""

    log: Checkpoint
    keys: list[bytes]
    packed: bytes


class TrustOptions(TypedDict, total=False):
    """The options of `Trust`, for the calls that pass them on."""

    since: bytes | PathLike | None
    state: PathLike | None
    pins: Mapping[str, Keys] | None
    policy: Policy | bytes | PathLike | None
    max_age: Duration | None
    allow_unwitnessed: bool
    allow_unpinned: bool
    time_roots: Files | None
    monitor: Keys | None
    statements_in: Files | None
    cache: PathLike | None


class Trust:
    """All that the auditor brings to a verification.

    Args:
        key: The log's vkey, several, or a file of them.
        since: A checkpoint that the auditor saw earlier, which the log must extend.
        state: A file that remembers the last checkpoint that passed, and then counts as `since`.
        pins: By agent, the vkeys that the auditor got from the agents themselves. They must have signed every record
            that names the agent, unless `allow_unpinned` is set.
        policy: A C2SP tlog-policy. Its quorum must cover every record, unless `allow_unwitnessed` is set.
        max_age: How long ago the quorum may have cosigned, and the monitor have signed.
        allow_unwitnessed: Take records that are later than the quorum has seen, with a warning.
        allow_unpinned: Take records that name a pinned agent and lack its signature, with a warning.
        time_roots: Files with the root certificates of time-stamp authorities.
        monitor: A monitor's vkey, or several, of which one must vouch that nothing was left out.
        statements_in: Proof files. An audit checks that the monitors' statements in them are true.
        cache: A folder in which an audit is kept. The next one checks only what is new, and must extend it.

    Raises:
        InputError: There is no key, or one of these cannot be read.
    """

    def __init__(
        self,
        key: Keys | None = None,
        *,
        since: bytes | PathLike | None = None,
        state: PathLike | None = None,
        pins: Mapping[str, Keys] | None = None,
        policy: Policy | bytes | PathLike | None = None,
        max_age: Duration | None = None,
        allow_unwitnessed: bool = False,
        allow_unpinned: bool = False,
        time_roots: Files | None = None,
        monitor: Keys | None = None,
        statements_in: Files | None = None,
        cache: PathLike | None = None,
    ) -> None:
        self.policy = None if policy is None else load_policy(policy)
        self.keys = load_keys([*load_keys(key), *(log.key for log in (self.policy.logs if self.policy else ()))])
        if not self.keys:
            raise InputError("nothing can be verified without the log's key; get it by another route than the evidence")
        self.since = None if since is None else load_checkpoint(since)
        self.state = state
        self.remembered: bytes | None = None  # the checkpoint in that file
        self.pins = {agent: _public_keys(agent, keys) for agent, keys in (pins or {}).items()}
        self.max_age = None if max_age is None else parse_duration(max_age, "the greatest age")
        self.monitors = [] if monitor is None else _monitor_keys(monitor, self.keys)
        if self.max_age is not None and not self.monitors and (self.policy is None or self.policy.quorum is None):
            raise InputError(
                "a log cannot show that it is fresh: a greatest age needs a policy with a quorum, or a monitor"
            )
        self.statements = load_statements(statements_in)
        if cache is not None and not os.fspath(cache):
            raise InputError("the cache's folder has no name")
        self.cache = cache
        self.earlier_audit: EarlierAudit | None = None  # the one in that folder
        self.allow_unwitnessed = allow_unwitnessed
        self.allow_unpinned = allow_unpinned
        self.time_roots = load_time_roots(time_roots)

    @classmethod
    def of(cls, key: Keys | Trust | None, **options: Unpack[TrustOptions]) -> Trust:
        """Return `key` if it is a `Trust`, or else make one. Raises InputError for a `Trust` with further options."""
        if not isinstance(key, Trust):
            return cls(key, **options)
        if options:
            raise InputError(f"a Trust holds all options, so give these to Trust itself: {', '.join(options)}")
        return key


def _monitor_keys(keys: Keys, logs: list[VerifierKey]) -> list[VerifierKey]:
    loaded = load_keys(keys)
    if not loaded or any(key.algorithm != ED25519 for key in loaded):
        raise InputError("a monitor's key is the Ed25519 vkey in its file monitor.vkey; a witness's key will not do")
    if {key.public_key for key in loaded} & {key.public_key for key in logs}:
        raise InputError("the log's own key cannot be its monitor's")
    return loaded


def _public_keys(agent: str, keys: Keys) -> frozenset[bytes]:
    loaded = load_keys(keys)
    if not loaded or any(key.algorithm != ED25519 for key in loaded):
        raise InputError(f"the pin for agent {agent!r} must be an Ed25519 vkey")
    return frozenset(key.public_key for key in loaded)
