"""Was a record quoted, or only shown?"""

from ledger.lineage.source import Source
from ledger.lineage.text.folding import PASSAGE_WORDS, Folded, shingles
from ledger.lineage.text.statements import Sought, StatedValues, Text
from ledger.lineage.text.texts import is_said, read_texts, text_of
from ledger.lineage.text.trace import trace
from ledger.lineage.text.values import Meanings
from ledger.records.view import Entry, LogView

_FEWEST_WORDS = 3  # of a short text that counts as quoted if it is there whole


def quotations(view: LogView, decision: Entry, record: Entry) -> list[str] | None:
    """Return the passages of `decision` that `record` has, and its values that first stood there, or None if unknown.

    A case number that many documents repeat thus quotes only the first of them. A single digit quotes nothing.
    """
    meanings = Meanings()
    other, own = read_texts(view, [record, decision])
    if own is None or other is None:
        return None
    said, source = StatedValues(Text(*own, True), meanings, None), Text(*other, is_said(record))
    words = source.words()
    shared, runs = set(shingles(words)).intersection(said.shingles), list[list[int]]()
    for first in (first for first, key in enumerate(said.shingles) if key in shared):
        if not runs or first > runs[-1][1]:
            runs.append([first, first])
        runs[-1][1] = first + PASSAGE_WORDS - 1
    spans = [said.text.span_of_words(*run) for run in runs]
    content = text_of(other[0]) or ""
    if not spans and _FEWEST_WORDS <= len(Folded(content[:1000]).words()) < PASSAGE_WORDS:
        spans = [span for _, span in Sought.of(content, meanings).stated_in(said.text, meanings)[:1]]
    found = [said.text.recorded[start:end] for start, end in spans]
    if not {*meanings.held_by(source), *words}.isdisjoint(meaning.key for meaning, _ in said.values):
        values = trace(Source(view), decision.record.run, decision).values
        firsts = [each.value for each in values if each.first.index == record.index and each.kind != "passage"]
        found += [value for value in firsts if len(value) > 1 and not any(value in passage for passage in found)]
    return found
