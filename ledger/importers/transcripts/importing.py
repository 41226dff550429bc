"""Imports a file of transcripts. Each conversation becomes a sealed run, unless the ledger has it already."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from ledger.errors import ConflictError, InputError
from ledger.importers.documents import Place, Placed, error_at, spread
from ledger.importers.stream import Drafts, commit_drafts, numbered
from ledger.importers.summary import ImportCounts, Imported
from ledger.importers.transcripts.agent_logs import is_claude_code, is_codex, read_claude_code, read_codex
from ledger.importers.transcripts.chats import chats, is_chat, read_chat
from ledger.importers.transcripts.conversation import Conversation
from ledger.importers.transcripts.dedupe import Match, first_release_bodies, free_name, is_taken, matches
from ledger.importers.transcripts.drafting import Script
from ledger.lineage.phrases import listed
from ledger.mapping.redact import Cleaner
from ledger.recording.handle import Handle

if TYPE_CHECKING:
    from ledger.engine.engine import Engine
    from ledger.store.view import StoredView


def is_transcript(first: Any) -> bool:
    """Tell whether a file that begins with this value, or with an array that does, holds transcripts."""
    return is_claude_code(first) or is_codex(first) or is_chat(first)


def conversations_in(first: Any, values: Iterator[Placed]) -> Iterator[tuple[Place, list[Conversation], Any]]:
    """Yield the conversations of each part of a file, and that part if it is a chat."""
    if is_claude_code(first) or is_codex(first):
        for place, conversation in (read_codex if is_codex(first) else read_claude_code)(spread(values)):
            yield place, [conversation], None
        return
    for place, chat in chats(values):
        try:
            conversations = read_chat(chat)
        except InputError as error:
            raise error_at(place, error) from None
        yield place, conversations, chat


def _is_stored_so(view: StoredView, run: str, handle: Handle) -> bool:
    entry = view.find(run, handle.name)
    return entry is not None and (entry.record.kind, entry.record.agent) == (handle.kind, handle.draft.agent)


@dataclass
class TranscriptImport:
    """One file's import. See `import_file` for the options."""

    engine: Engine
    name: str
    people: Collection[str] = ()
    skip_erased: bool = False
    differs_from: Collection[str] = ()
    _counts: ImportCounts = field(default_factory=ImportCounts)
    _skipped: list[str] = field(default_factory=list)
    _read_otherwise: list[str] = field(default_factory=list)
    _undecided: list[str] = field(default_factory=list)

    def commit(self, first: Any, values: Callable[[], Iterator[Placed]]) -> Imported:
        try:
            added = commit_drafts(self.engine, lambda: self._drafts(first, values()))
        except RecursionError:
            raise InputError("its JSON is nested too deeply") from None
        notes = self._counts.notes
        if self._skipped:
            notes.append(
                f"NOT stored: {len(self._skipped):,} of its conversations, which may be those of runs whose text was "
                f"erased or pruned: {listed(self._skipped)}."
            )
        if self._read_otherwise:
            notes.append(
                f"An earlier import read these messages in another way: {listed(self._read_otherwise)}. "
                "To record them as they are read now, give another --name."
            )
        if is_claude_code(first):
            notes.append("Claude Code does not log its system prompt or the definitions of its tools.")
        if self._undecided:
            self._counts.warnings.append(
                f"No agent's answer was found, so there is no decision and no outcome, in {listed(self._undecided)}."
            )
        return self._counts.result("transcript", added)

    def _drafts(self, first: Any, values: Iterator[Placed]) -> Drafts:
        view, count = self.engine.view(), 0
        self._counts.reset()
        self._skipped, self._read_otherwise, self._undecided = [], [], []
        for place, conversations, chat in conversations_in(first, values):
            as_first = partial(self._as_first_release, view, numbered(self.name, count + 1), chat)
            try:
                scripts = [Script(conversation, self.people) for conversation in conversations]
                # The first release made one run of all the sessions in a list.
                if len(scripts) > 1 and (run := self._holder([match for match in as_first(()) if match.is_whole])):
                    self._counts.runs[run] = None
                    self._read_otherwise += [] if self._skipped[-1:] == [run] else [run]
                    count += 1
                    continue
                for script in scripts:
                    count += 1
                    earlier = partial(as_first, script.declared_people) if len(scripts) == 1 else list
                    for handle in self._drafts_if_new(view, numbered(self.name, count), script, earlier):
                        yield place, handle
            except InputError as error:
                raise error_at(place, error) from None
        if not count:
            raise InputError("the log has no messages")

    def _drafts_if_new(
        self, view: StoredView, wanted: str, script: Script, as_first: Callable[[], list[Match]]
    ) -> list[Handle]:
        """`as_first` gives the runs in which the first release may have stored the conversation, in another form."""
        run, drafts = wanted, self._counted(script, wanted)
        if is_taken(view, wanted):
            found = self._matches(view, wanted, script, drafts)
            if all(match.gone for match in found):  # earlier versions stored credentials as they came
                found += self._matches(view, wanted, script, script.drafts(wanted, lambda value: value))
            same = next((match.run for match in found if not match.gone), None)
            found += [] if same else as_first()
            if held := self._holder(found):
                is_read_alike = same and all(_is_stored_so(view, held, each) for each in drafts)
                if not is_read_alike and not all(match.gone for match in found):
                    self._read_otherwise.append(held)
                run, drafts = held, []
            else:
                run = free_name(self.engine, view, wanted)
                for handle in drafts:  # they cite each other by name alone
                    handle.run = handle.draft.run = run
        self._counts.runs[run] = None
        if script.outcome is None:
            self._undecided.append(run)
        return drafts

    def _matches(self, view: StoredView, wanted: str, script: Script, drafts: list[Handle]) -> list[Match]:
        bodies = {handle.name: handle.stored for handle in drafts if handle.stored}
        return matches(self.engine, view, wanted, bodies, script.declared_people)

    def _as_first_release(self, view: StoredView, wanted: str, chat: Any, people: Collection[str]) -> list[Match]:
        bodies = first_release_bodies(chat) if is_taken(view, wanted) else None
        return matches(self.engine, view, wanted, bodies, people) if bodies else []

    def _holder(self, found: list[Match]) -> str | None:
        """Return the run that stands for a conversation, or None if it is new. Raises if the user must choose."""
        if same := next((match.run for match in found if not match.gone), None):
            return same
        doubt = next((match for match in found if match.run not in self.differs_from), None)
        if doubt is None:
            return None
        if not self.skip_erased:
            raise ConflictError(
                f"this may be {'' if doubt.is_whole else 'another version of '}the conversation of run {doubt.run!r}, "
                f"of which {doubt.gone:,} texts were erased or pruned. Their lengths are the same, and nothing more of "
                "them is left to compare. If it is, leave it out with --skip-erased. If it is another conversation, "
                f"record it with --differs-from {doubt.run!r}"
            )
        self._skipped.append(doubt.run)
        return doubt.run

    def _counted(self, script: Script, run: str) -> list[Handle]:
        """Return a conversation's drafts, and add them to the summary."""
        counts, drafts = self._counts, script.drafts(run, Cleaner())
        counts.count(handle.draft for handle in drafts)
        counts.model_calls += script.model_calls
        counts.guesses.update(script.conversation.guesses)
        counts.unread.update(script.conversation.unread)
        return drafts
