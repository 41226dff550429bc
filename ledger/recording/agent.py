"""The recording calls. One definition serves the blocking API, the awaitable one, importers and remote clients."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, Generic, TypeVar, get_args

from ledger.errors import InputError
from ledger.recording.handle import Handle
from ledger.records.body import pack_body
from ledger.records.kinds.argument import Message, MessageLink
from ledger.records.kinds.base import UNSET_HASH, Actor, Contribution
from ledger.records.kinds.reasoning import Action, Decision, Edit, Evidence, Exemption, Gap, Set, Step
from ledger.records.names import check_name, fresh_name
from ledger.records.refs import Ref, Refs, related
from ledger.tlog.keys import Signer

Result = TypeVar("Result")
Cited = Ref | Iterable[Ref] | None
Metadata = Mapping[str, Any] | None

_NUMBER = (float, int, Real)  # the slow abstract class last


def _millionths(confidence: float | None) -> int | None:
    if confidence is None:
        return None
    if isinstance(confidence, bool) or not isinstance(confidence, _NUMBER) or not 0 <= confidence <= 1:
        raise InputError(f"confidence must be a number from 0 to 1, not {confidence!r:.80}")
    return round(confidence * 1_000_000)


def choice(word: Any, words: Any, what: str) -> Any:
    """Return `word` in lower case if it is one of the Literal type `words`."""
    if not isinstance(word, str) or word.lower() not in get_args(words):
        raise InputError(f"unknown {what} {word!r:.80}; use one of: {', '.join(get_args(words))}")
    return word.lower()


def _alternatives(rejected: Iterable[Any] | None) -> list[Any] | None:
    if rejected is None:
        return None
    if isinstance(rejected, str | bytes | bytearray | Mapping) or not isinstance(rejected, Iterable):
        return [rejected]
    return list(rejected) or None


class Author(Generic[Result]):
    """An agent in a run. Each call drafts one record, hands it to `emit` and returns what that returns.

    Content is text, bytes or JSON data. It goes into the erasable body, as do `source`, `rejected`, `reason`,
    `thesis`, `metadata` and `identity`. Names stay in the log for ever.
    """

    def __init__(
        self,
        run: str,
        name: str | None,
        emit: Callable[[Handle], Result],
        *,
        actor: Actor = "model",
        key: Signer | None = None,
        identity: str | None = None,
        imported: bool = False,
    ) -> None:
        self.run = check_name(run, "run's name")
        self.name = None if name is None else check_name(name, "agent's name")
        self.actor: Actor = choice(actor, Actor, "actor")
        if key is not None and not hasattr(key, "sign"):
            raise InputError(f"an agent's key must be a signer, such as an Ed25519Signer, not a {type(key).__name__}")
        self.key = key
        self.identity = identity
        self.imported = imported
        self._leaf_actor = None if self.actor == "model" else self.actor
        self._emit = emit

    def record(
        self, draft: Contribution, name: str | None, refs: Refs, content: Any, details: dict[str, Any] | None
    ) -> Result:
        """Record a contribution of any kind. With no `details` it has no body. @private"""
        draft.run = self.run
        draft.name = fresh_name() if name is None else check_name(name)
        draft.agent = self.name
        draft.actor = self._leaf_actor
        draft.imported = self.imported
        if details is None:
            return self._emit(Handle(draft, refs, None, self.key))
        if details or self.identity is not None:
            given = {"identity": self.identity, **details}
            details = {key: value for key, value in given.items() if value is not None}
        return self._emit(Handle(draft, refs, pack_body(content, details), self.key))

    def evidence(
        self,
        content: Any,
        *,
        name: str | None = None,
        source: str | None = None,
        derived_from: Cited = None,
        metadata: Metadata = None,
        inferred: bool = False,
    ) -> Result:
        """Record something observed: a document, a tool's result, a person's words.

        Args:
            content: Text, bytes or JSON data.
            name: Its permanent name in the run. By default it gets a fresh one.
            source: Where it came from, such as an address or a tool's name.
            derived_from: The earlier records that it was made from.
            metadata: Other JSON data, for the body.
            inferred: Whether its links are a guess.

        Raises:
            InputError: If an argument is not valid, or a cited record is not found.
            ConflictError: If the name is taken by other data, or the run is sealed.
            StorageError: If the commit failed.
        """
        refs = () if derived_from is None else related("derived_from", derived_from)
        details = {} if source is None and metadata is None else {"source": source, "metadata": metadata}
        return self.record(Evidence(v=1, inferred=inferred), name, refs, content, details)

    def propose(
        self,
        content: Any,
        *,
        name: str | None = None,
        derived_from: Cited = None,
        rejected: Iterable[Any] | None = None,
        confidence: float | None = None,
        metadata: Metadata = None,
        inferred: bool = False,
    ) -> Result:
        """Record a step of reasoning.

        Args:
            content: Text, bytes or JSON data.
            name: Its permanent name in the run. By default it gets a fresh one.
            derived_from: The earlier records that it was made from.
            rejected: The alternatives that were considered and not taken.
            confidence: From 0 to 1.
            metadata: Other JSON data, for the body.
            inferred: Whether its links are a guess.

        Raises:
            InputError: If an argument is not valid, or a cited record is not found.
            ConflictError: If the name is taken by other data, or the run is sealed.
            StorageError: If the commit failed.
        """
        draft = Step(None if confidence is None else _millionths(confidence), v=1, inferred=inferred)
        bare = rejected is None and metadata is None
        details = {} if bare else {"rejected": _alternatives(rejected), "metadata": metadata}
        return self.record(draft, name, related("derived_from", derived_from), content, details)

    def edit(
        self,
        of: Cited,
        content: Any,
        *,
        action: Action = "refine",
        name: str | None = None,
        derived_from: Cited = None,
        rejected: Iterable[Any] | None = None,
        confidence: float | None = None,
        reason: str | None = None,
        metadata: Metadata = None,
        inferred: bool = False,
    ) -> Result:
        """Record the whole new text of a step, or of a model's answer.

        Args:
            of: The step, revision or recorded model call that was edited, or a list of revisions to merge.
            content: Text, bytes or JSON data.
            action: "refine", "correct" or "reframe".
            name: Its permanent name in the run. By default it gets a fresh one.
            derived_from: The earlier records that it was made from.
            rejected: The alternatives that were considered and not taken.
            confidence: From 0 to 1.
            reason: Why it was edited.
            metadata: Other JSON data, for the body.
            inferred: Whether its links are a guess.

        Raises:
            InputError: If an argument is not valid, or a cited record is not found.
            ConflictError: If the name is taken by other data, or the run is sealed.
            StorageError: If the commit failed.
        """
        draft = Edit(choice(action, Action, "action"), "", _millionths(confidence), v=1, inferred=inferred)
        refs = related("revises", of) + related("derived_from", derived_from)
        details = {"rejected": _alternatives(rejected), "reason": reason, "metadata": metadata}
        return self.record(draft, name, refs, content, details)

    def decide(
        self,
        content: Any,
        *,
        name: str | None = None,
        evidence: Cited = None,
        derived_from: Cited = None,
        rejected: Iterable[Any] | None = None,
        confidence: float | None = None,
        outcome: bool = False,
        exemption: Exemption | None = None,
        shown: bool = False,
        metadata: Metadata = None,
        inferred: bool = False,
    ) -> Result:
        """Record a decision, bound for good to exactly this evidence.

        Args:
            content: Text, bytes or JSON data.
            name: Its permanent name in the run. By default it gets a fresh one.
            evidence: The records that it is bound to.
            derived_from: The earlier records that it was made from.
            rejected: The alternatives that were considered and not taken.
            confidence: From 0 to 1.
            outcome: Whether it is the run's outcome.
            exemption: "exploratory" or "reverifiable", if it is not open to dispute and its evidence may be pruned.
            shown: Whether the evidence is all that the agent had before it, and not only what it relied on.
            metadata: Other JSON data, for the body.
            inferred: Whether its links are a guess.

        Raises:
            InputError: If an argument is not valid, or a cited record is not found.
            ConflictError: If the name is taken by other data, or the run is sealed.
            StorageError: If the commit failed.
        """
        if exemption is not None:
            exemption = choice(exemption, Exemption, "exemption")
        draft = Decision(UNSET_HASH, _millionths(confidence), outcome, exemption, shown, v=1, inferred=inferred)
        refs = related("evidence", evidence) + related("derived_from", derived_from)
        bare = rejected is None and metadata is None
        details = {} if bare else {"rejected": _alternatives(rejected), "metadata": metadata}
        return self.record(draft, name, refs, content, details)

    def message(
        self,
        content: Any,
        *,
        name: str | None = None,
        trigger: Ref | None = None,
        responding_to: Cited = None,
        derived_from: Cited = None,
        act: str | None = None,
        relationship: str | None = None,
        thesis: str | None = None,
        metadata: Metadata = None,
        inferred: bool = False,
    ) -> Result:
        """Record a message in a debate.

        Args:
            content: Text, bytes or JSON data.
            name: Its permanent name in the run. By default it gets a fresh one.
            trigger: The message or recorded model call that prompted it.
            responding_to: The messages or recorded model calls that it answers.
            derived_from: The earlier records that it was made from.
            act: Such as "assert", "question", "challenge" or "synthesise", in any letter case.
            relationship: To what it answers: "supports", "contradicts", "qualifies", "synthesises" or "none".
            thesis: Its point, in a line.
            metadata: Other JSON data, for the body.
            inferred: Whether its links are a guess.

        Raises:
            InputError: If an argument is not valid, or a cited record is not found.
            ConflictError: If the name is taken by other data, or the run is sealed.
            StorageError: If the commit failed.
        """
        refs = [] if trigger is None else [("trigger", trigger)]
        refs += related("responding_to", responding_to) + related("derived_from", derived_from)
        draft = Message(act, relationship, v=1, inferred=inferred)
        return self.record(draft, name, refs, content, {"thesis": thesis, "metadata": metadata})

    def link(
        self, source: Ref, target: Ref, relationship: str, *, name: str | None = None, reason: str | None = None
    ) -> Result:
        """Relate one message to another after the fact.

        Args:
            source: The message or recorded model call that bears on the other.
            target: That other.
            relationship: One of those that `message` takes.
            name: Its permanent name in the run. By default it gets a fresh one.
            reason: Why they are related.

        Raises:
            InputError: If an argument is not valid, or a cited record is not found.
            ConflictError: If the name is taken by other data, or the run is sealed.
            StorageError: If the commit failed.
        """
        refs = [("from", source), ("to", target)]
        return self.record(MessageLink(relationship, v=1), name, refs, reason, None if reason is None else {})

    def group(self, members: Cited, *, name: str | None = None) -> Result:
        """Record a set, to cite in place of its members.

        Args:
            members: Records and sets. For a growing context, list the last set and what is new.
            name: Its permanent name in the run. By default it gets a fresh one.

        Raises:
            InputError: If an argument is not valid, or a cited record is not found.
            ConflictError: If the name is taken by other data, or the run is sealed.
            StorageError: If the commit failed.
        """
        return self.record(Set(v=1), name, related("member", members), None, None)

    def gap(self, reason: str, *, name: str | None = None, metadata: Metadata = None) -> Result:
        """Record that something existed and is missing, so that verdicts show it.

        Args:
            reason: What is missing, and why.
            name: Its permanent name in the run. By default it gets a fresh one.
            metadata: Other JSON data, for the body.

        Raises:
            InputError: If an argument is not valid, or a cited record is not found.
            ConflictError: If the name is taken by other data, or the run is sealed.
            StorageError: If the commit failed.
        """
        return self.record(Gap(v=1), name, (), reason, {"metadata": metadata})
