"""Trust policies (c2sp.org/tlog-policy): which logs to believe, and which witnesses must agree.

    log <vkey> [url]
    witness <name> <vkey> [url]
    group <name> <number|any|all> <member>...
    quorum <name|none>

A name is defined before it is used. Blank lines, and lines that start with `#`, are skipped.
"""

import codecs
import re
from collections.abc import Container, Iterable
from typing import Self

import msgspec

from ledger.errors import InputError, VerificationError
from ledger.tlog.cosignature import Cosignature, witness_key
from ledger.tlog.keys import LOG_ALGORITHMS, VerifierKey

_NONE = "none"
_FIELD = re.compile(r"[^ \t]+")
_FORBIDDEN = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_THRESHOLD = re.compile(r"[1-9][0-9]{0,8}")
_FORMS = {
    "log": "log <vkey> [url]",
    "witness": "witness <name> <vkey> [url]",
    "group": "group <name> <number|any|all> <member>...",
    "quorum": "quorum <name|none>",
}


class Log(msgspec.Struct, frozen=True):
    key: VerifierKey
    url: str | None = None


class Witness(msgspec.Struct, frozen=True):
    """`name` is the policy's own label, not the name in the key."""

    name: str
    key: VerifierKey
    url: str | None = None


class Group(msgspec.Struct, frozen=True):
    name: str
    threshold: int
    members: tuple[str, ...]


class Policy(msgspec.Struct, frozen=True):
    """`quorum` names a witness or a group, or is None when no cosignature is needed."""

    logs: tuple[Log, ...]
    witnesses: tuple[Witness, ...] = ()
    groups: tuple[Group, ...] = ()
    quorum: str | None = None

    @classmethod
    def parse(cls, raw: bytes) -> Self:
        """Read a policy file, or raise InputError naming the line.

        People write these files by hand, so a UTF-8 byte order mark, CRLF and a missing last newline are accepted,
        although the specification allows none of them.
        """
        if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise InputError("the policy is saved as UTF-16; save it as UTF-8")
        # Names are raw bytes in the specification, and need not be UTF-8.
        text = raw.removeprefix(codecs.BOM_UTF8).decode(errors="surrogateescape")
        draft = _Draft()
        for number, line in enumerate(text.replace("\r\n", "\n").split("\n"), 1):
            try:
                draft.read(line)
            except InputError as error:
                raise InputError(f"policy line {number}: {error}") from None
        if draft.quorum is None:
            raise InputError("the policy has no quorum line; write 'quorum none' if no witness is needed")
        quorum = None if draft.quorum == _NONE else draft.quorum
        return cls(tuple(draft.logs), tuple(draft.witnesses), tuple(draft.groups), quorum)

    def unmet(self, signed: Container[VerifierKey]) -> VerificationError:
        absent = ", ".join(repr(witness.name) for witness in self.witnesses if witness.key not in signed)
        return VerificationError(f"the witness quorum {self.quorum!r} is not met: no cosignature from {absent}")

    def quorum_time(self, cosignatures: Iterable[Cosignature]) -> int | None:
        """Return the latest T such that the cosignatures made at or after T meet the quorum.

        So witnesses short of a quorum cannot make a checkpoint look fresh. None means that the quorum is unmet, or
        that the policy asks for none.
        """
        return self._time_met(cosignatures, latest_first=True)

    def first_quorum_time(self, cosignatures: Iterable[Cosignature]) -> int | None:
        """Return the earliest T such that the cosignatures made by T meet the quorum, or None.

        So witnesses short of a quorum cannot backdate a checkpoint. A cosignature with time 0 dates nothing.
        """
        return self._time_met((each for each in cosignatures if each.time), latest_first=False)

    def _time_met(self, cosignatures: Iterable[Cosignature], latest_first: bool) -> int | None:
        """Take the cosignatures in order of time, and return the time of the one that completes the quorum."""
        if self.quorum is None:
            return None
        by_key: dict[VerifierKey, int] = {}
        for cosignature in sorted(cosignatures, key=lambda each: each.time, reverse=latest_first):
            by_key.setdefault(cosignature.key, cosignature.time)
        times = {witness.name: by_key[witness.key] for witness in self.witnesses if witness.key in by_key}
        for group in self.groups:  # Members come before their group, so one pass is enough.
            met = sorted((times[member] for member in group.members if member in times), reverse=latest_first)
            if len(met) >= group.threshold:
                times[group.name] = met[group.threshold - 1]
        return times.get(self.quorum)


class _Draft:
    """A policy as far as it has been read."""

    def __init__(self) -> None:
        self.logs: list[Log] = []
        self.witnesses: list[Witness] = []
        self.groups: list[Group] = []
        self.quorum: str | None = None
        self._defined = {_NONE}
        self._grouped: set[str] = set()

    def read(self, line: str) -> None:
        if forbidden := _FORBIDDEN.search(line):
            raise InputError(f"the control character {forbidden[0]!r} is not allowed")
        fields = _FIELD.findall(line)
        if not fields or fields[0].startswith("#"):
            return
        match fields:
            case ["log", vkey, *url] if len(url) <= 1:
                self._add_log(Log(VerifierKey.parse(vkey), *url))
            case ["witness", name, vkey, *url] if len(url) <= 1:
                self._add_witness(Witness(name, witness_key(VerifierKey.parse(vkey)), *url))
            case ["group", name, threshold, *members] if members:
                self._add_group(Group(name, _parse_threshold(threshold, len(members)), tuple(members)))
            case ["quorum", name]:
                if self.quorum is not None:
                    raise InputError("a policy has only one quorum line")
                self._require_defined(name)
                self.quorum = name
            case [keyword, *_] if keyword in _FORMS:
                raise InputError(f"expected '{_FORMS[keyword]}', with any comment on a line of its own")
            case _:
                found = f"; {fields[0]!r} must be in lower case" if fields[0].lower() in _FORMS else ""
                raise InputError(f"a line starts with log, witness, group, quorum or #{found}")

    def _add_log(self, log: Log) -> None:
        if log.key.algorithm not in LOG_ALGORITHMS:
            raise InputError(f"{log.key.name} has a cosignature key; a log's key must be Ed25519 (type 0x01) or ECDSA")
        if any(other.key.public_key == log.key.public_key for other in self.logs):
            raise InputError("an earlier log has the same public key")
        self.logs.append(log)

    def _add_witness(self, witness: Witness) -> None:
        if any(other.key.public_key == witness.key.public_key for other in self.witnesses):
            raise InputError("an earlier witness has the same public key")
        self._define(witness.name)
        self.witnesses.append(witness)

    def _add_group(self, group: Group) -> None:
        for member in group.members:
            if member == _NONE:
                raise InputError("'none' cannot be a member of a group")
            self._require_defined(member)
            if member in self._grouped:
                raise InputError(f"{member!r} is already a member of a group, and must not count twice")
            self._grouped.add(member)
        self._define(group.name)
        self.groups.append(group)

    def _define(self, name: str) -> None:
        if name in self._defined:
            raise InputError(f"the name {name!r} is already taken")
        self._defined.add(name)

    def _require_defined(self, name: str) -> None:
        if name not in self._defined:
            hint = "; the keyword is 'none', in lower case" if name.lower() == _NONE else ""
            raise InputError(f"{name!r} is not defined on an earlier line{hint}")


def _parse_threshold(field: str, members: int) -> int:
    if field == "any":
        return 1
    if field == "all":
        return members
    if not _THRESHOLD.fullmatch(field) or int(field) > members:
        raise InputError(f"the threshold must be any, all or a number from 1 to {members}, not {field!r}")
    return int(field)
