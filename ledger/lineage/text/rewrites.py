"""Rewrites: an agent's text that mostly repeats an earlier agent's text, on which it rests, is a revision of it."""

from collections import Counter
from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

from ledger.lineage.caveats import Caveat, Code
from ledger.lineage.selection import texts_in
from ledger.lineage.text.alignment import matches
from ledger.lineage.text.folding import Folded, shingles
from ledger.lineage.text.texts import (
    FIELD_NAME,
    answer_in,
    facts_of,
    is_said,
    is_state,
    read_texts,
    runtime_words,
    text_of,
    with_ancestry,
)
from ledger.records.kinds.base import Contribution, Record
from ledger.records.kinds.reasoning import Decision
from ledger.records.view import Entry, LogView

_REPEATED = 0.6  # of the new text's words, in order; or half of them, if it keeps the whole old text
_KEPT = 0.25  # of the old text's words; less is a quotation from it
_FEW_WORDS = 5  # one changed figure is most of such a text, so its letters are compared too
_FEW_LETTERS = 500  # but not those of encoded data, which would take quadratic time
_MANY_WORDS = 20  # such a text is no rewrite of one with which it shares no three words in a row
_SAME_LETTERS = 0.85
_SHORTEST = 9  # letters; two agents may both say "Approve"
_NEARLY_AS_GOOD = 2 / 3  # a later text is the one that was revised, unless an earlier one fits much better
_ALIKE_IF_COMBINED = 0.8  # a text that its agent derived from several others is otherwise a synthesis
_CANDIDATES = 3  # of each sort: the latest texts, and those that share the most wording
_ALIGNED_AT_ONCE = 20_000  # words


class Rewrite(NamedTuple):
    """`entry` is an inferred revision of `of`. `drops` says that some words of that text are gone."""

    entry: Entry
    of: Entry
    drops: bool


class _Draft(NamedTuple):
    entry: Entry
    words: list[str]
    revised: int | None


class Rewrites:
    """The inferred revisions in `chain`, which is in log order and has all upstream.

    `found` has them by id. An adapter may record an answer a second time, as a message or as a step that an edit
    revises: `copies` leads from such a record to the answer. Those in `doubtful` may revise a text that is absent.
    `answers_in` leads from a graph's result to the agents' texts that it holds whole, each in its last version.
    """

    def __init__(self, view: LogView, chain: Sequence[Entry]) -> None:
        self.found: dict[bytes, Rewrite] = {}
        self.copies: dict[bytes, Entry] = {}
        self.answers_in: dict[bytes, list[Entry]] = {}
        self.doubtful: set[bytes] = set()
        self._drafts: dict[int, _Draft] = {}
        self._numbers: dict[bytes, int] = {}
        self._latest_with: dict[int, int] = {}  # the last draft that has these three words
        drafted = absent = 0
        texts = read_texts(view, filter(is_said, chain))
        for number, entry, behind in with_ancestry(chain):
            if not is_said(entry):
                continue
            if (read := next(texts)) is None:
                absent |= 1 << number
            elif is_state(*read):
                self.answers_in[entry.hash] = self._held_by(read[0], behind.all & drafted)
            elif (words := _words(*read)) and self._note(number, entry, words, behind.all & drafted):
                drafted |= 1 << number
            if read and absent & behind.all and entry.record.kind != "edit" and not self.revised_by(entry):
                self.doubtful.add(entry.hash)

    def revised_by(self, entry: Entry) -> Entry | None:
        rewrite = self.found.get(self.copies.get(entry.hash, entry).hash)
        return rewrite and rewrite.of

    @property
    def warnings(self) -> list[Caveat]:
        inferred = f"Revisions that no agent declared, and that are inferred from the text: {len(self.found):,}."
        doubtful = f"Texts that may be rewrites of one that is absent: {len(self.doubtful):,}."
        both = (Code.INFERRED_REVISIONS, inferred, self.found), (Code.UNREAD_TEXTS, doubtful, self.doubtful)
        return [Caveat(code, words) for code, words, applies in both if applies]

    def _held_by(self, state: Any, earlier: int) -> list[Entry]:
        held: set[int] = set()
        for text in texts_in([state]):
            words = _words(text, {})
            same = [at for at in self._candidates(list(shingles(words, 3)), earlier) if self._drafts[at].words == words]
            held.update(sorted(same)[-1:])
        outdated: set[int] = set()
        for last in held:
            at = self._drafts[last].revised
            while at is not None and at not in outdated:
                outdated.add(at)
                at = self._drafts[at].revised
        return [self._drafts[at].entry for at in sorted(held - outdated)]

    def _note(self, number: int, entry: Entry, words: list[str], earlier: int) -> bool:
        """Return whether later texts may revise this one."""
        cited = [(link.relation, at) for link in entry.record.links if (at := self._numbers.get(link.id)) is not None]
        revised, keys = None, list(shingles(words, 3))
        if entry.record.kind == "edit":
            revised = next((at for relation, at in cited if relation == "revises"), None)
        else:
            for _, at in cited if entry.record.kind != "decision" else ():
                original = self._drafts[at]
                if original.entry.record.agent == entry.record.agent and original.words == words:
                    self.copies[entry.hash], self._numbers[entry.hash] = original.entry, at
                    return False
            candidates = self._candidates(keys, earlier)
            fits = {at: fit for at in candidates if (fit := _fit(self._drafts[at].words, words))}
            best = max((score for score, _ in fits.values()), default=0.0)
            if best and (best >= _ALIKE_IF_COMBINED or len(cited) < 2 or _has_adapters_links(entry.record)):
                least = _NEARLY_AS_GOOD * best
                revised = max(at for at, (score, _) in fits.items() if score >= least)
                self.found[entry.hash] = Rewrite(entry, self._drafts[revised].entry, fits[revised][1])
        self._drafts[number], self._numbers[entry.hash] = _Draft(entry, words, revised), number
        self._latest_with.update(zip(keys, repeat(number)))
        return True

    def _candidates(self, keys: list[int], earlier: int) -> set[int]:
        """Return a few of the `earlier` drafts for each text, so that a run takes linear time."""
        voters = keys if len(keys) < 2 * _MANY_WORDS else keys[::3]  # in a long text, each word votes once
        found: set[int] = set()
        if earlier and not self._latest_with.keys().isdisjoint(voters):
            votes = Counter(map(self._latest_with.get, voters))
            del votes[None]
            for at in sorted(votes, key=votes.__getitem__, reverse=True)[:_CANDIDATES]:
                for _ in range(_CANDIDATES):  # a parallel rewrite has the votes of the text that it revised
                    if at is not None:
                        if earlier >> at & 1:
                            found.add(at)
                        at = self._drafts[at].revised
        elif len(keys) >= _MANY_WORDS:
            return found
        for _ in range(_CANDIDATES):
            if earlier:
                found.add(latest := earlier.bit_length() - 1)
                earlier ^= 1 << latest
        return found


def _has_adapters_links(record: Record) -> bool:
    return isinstance(record, Contribution) and (record.inferred or (type(record) is Decision and record.shown))


def _words(content: Any, details: dict[str, Any]) -> list[str]:
    """Tool calls and handoffs look alike without being revisions, and so do the field names of any two JSON answers."""
    answer = answer_in(content, details)
    if facts_of(details).get("mapped") == "handoff" or (type(answer) is not str and any(runtime_words(answer))):
        return []
    text = text_of(answer) or ""
    words = Folded(FIELD_NAME.sub(" ", text) if '":' in text else text).words()
    return words if len(words) >= _SHORTEST or len(" ".join(words)) >= _SHORTEST else []


def _fit(old: list[str], new: list[str]) -> tuple[float, bool] | None:
    """If `new` mostly repeats `old`, return how alike they are, from 0 to 1, and whether any words were dropped."""
    from rapidfuzz.distance import Indel, LCSseq

    least = max(min(_REPEATED * len(new), max(len(old), len(new) / 2)), _KEPT * len(old))
    if min(len(old), len(new)) < least:
        return None
    if len(old) + len(new) <= _ALIGNED_AT_ONCE:
        common = LCSseq.similarity(old, new, score_cutoff=int(least))
    else:
        common = sum(size for _, _, size in matches(old, new))
    if common >= least:
        return 2 * common / (len(old) + len(new)), common < len(old)
    if len(new) > _FEW_WORDS or len(letters := "".join(new)) > _FEW_LETTERS:
        return None
    alike = Indel.normalized_similarity("".join(old), letters)
    return (alike, True) if alike >= _SAME_LETTERS else None
