"""Each revision of a text, declared or inferred from the wording, with the changed words marked."""

import re
from collections.abc import Iterator
from itertools import groupby

from ledger.errors import InputError
from ledger.lineage.attribution.history import diff_of
from ledger.lineage.recorded import Recorded
from ledger.lineage.text.alignment import Comparison
from ledger.report.cards import DEEDS, Cards
from ledger.report.markup import Child, Html, flag, listed, name, tag
from ledger.report.notices import reason_for
from ledger.report.sheet import Sheet
from ledger.report.speakers import agent_name
from ledger.report.summary import RunDigest

_WORD = re.compile(r"\w+(?:[.,]\d+)*|\s+|.")
_OPEN = 6  # revisions; more are folded


def edits(sheet: Sheet, summary: RunDigest, cards: Cards) -> Html | None:
    own = [record for key, record in cards.records.items() if key in cards.own]
    pairs: list[tuple[Recorded, Recorded]] = []
    for record in own:
        revised = (cards.records.get(link.id) for link in record.entry.record.links if link.relation == "revises")
        pairs += [(old, record) for old in revised if old]
        if rewrite := cards.rewrites.get(record.entry.hash):
            pairs.append((Recorded(sheet.view, rewrite.of), record))
    steps = dict.fromkeys(record.step for record in own if record.kind == "edit")
    if not pairs and not steps:
        return None
    return tag(
        "div",
        tag("h3", "How texts were changed"),
        tag("p.lead", "Each is compared with the one before: ", tag("del", "removed"), ", ", tag("ins", "added"), "."),
        (_cautions(sheet, summary, step) for step in steps),
        tag("div.revisions", (_revision(sheet, old, new, len(pairs) <= _OPEN) for old, new in pairs)),
    )


def _cautions(sheet: Sheet, summary: RunDigest, step: str) -> Iterator[Html]:
    try:
        history = sheet.source.step_history(step, run=summary.run)
    except InputError as error:
        yield tag("p.caution", "No history of ", name(step), f": {error}.")
        return
    if len(history.heads) > 1:
        heads = listed(sheet.link(head.entry) for head in history.heads)
        yield tag("p.caution", "These revisions stand side by side, unmerged: ", heads)
    unsaid = (each for each in history.not_shown if each not in summary.warnings)
    yield from (tag("p.caution", "Step ", name(step), ": ", each) for each in unsaid)


def _revision(sheet: Sheet, old: Recorded, new: Recorded, is_open: bool) -> Html:
    is_declared = new.kind == "edit"
    deed = [tag("b", agent_name(new.agent)), f" {DEEDS[new.action] if is_declared else 'rewrote'} a text by "]
    confidence = new.fields.get("confidence")
    inferred = None if is_declared else flag("neutral", "inferred from the text")
    return tag(
        "details.revision",
        tag("summary", deed, agent_name(old.agent), " ", inferred),
        _changes(sheet, old, new),
        tag(
            "p.muted",
            reason_for(new) if is_declared else "No agent declared this as an edit.",
            None if confidence is None else f" Confidence {confidence:g}.",
            [" See the ", sheet.link(old.entry, "old text"), " and the ", sheet.link(new.entry, "new text"), "."],
        ),
        open="" if is_open else None,
    )


def _changes(sheet: Sheet, old: Recorded, new: Recorded) -> Html:
    lines = diff_of(new, old).lines if sheet.may_quote(old.run) else None
    if lines is None:
        return tag("p.muted", sheet.gist(new), " No comparison: one of the two texts is absent or binary.")
    return tag("div.diff", _hunks(sheet, lines)) if lines else tag("p.muted", "No change in the wording.")


def _hunks(sheet: Sheet, lines: list[str]) -> Iterator[Html]:
    """Lay out the lines of a unified diff."""
    for mark, group in groupby(lines[1:], lambda line: "+" if line[0] == "-" else line[0]):
        part = list(group)
        if mark == "@":
            yield tag("div.skip", "⋯")
        elif mark == " ":
            yield tag("div", sheet.fit("\n".join(line[1:] for line in part)))
        else:
            old, new = ([line[1:] for line in part if line[0] == sign] for sign in "-+")
            before, after = _marked(sheet, "\n".join(old), "\n".join(new))
            yield from [tag("div.old", before)] * bool(old) + [tag("div.new", after)] * bool(new)


def _marked(sheet: Sheet, old: str, new: str) -> tuple[Child, Child]:
    (old, old_cut), (new, new_cut) = sheet.fit(old), sheet.fit(new)
    words = Comparison(_WORD.findall(old), _WORD.findall(new))
    before: list[Child] = []
    after: list[Child] = []
    for change, old_start, old_stop, new_start, new_stop in words.get_opcodes():
        gone, come = "".join(words.old[old_start:old_stop]), "".join(words.new[new_start:new_stop])
        before.append(gone if change == "equal" else gone and tag("del", gone))
        after.append(come if change == "equal" else come and tag("ins", come))
    return [before, old_cut], [after, new_cut]
