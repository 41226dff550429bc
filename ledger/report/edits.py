"""The history of each step that was edited, with the changed words marked."""

import re
from collections.abc import Iterator
from itertools import groupby

from ledger.errors import InputError
from ledger.lineage.attribution.history import Diff
from ledger.lineage.attribution.signed import Attributed
from ledger.lineage.phrases import plural
from ledger.lineage.text.alignment import Comparison
from ledger.records.kinds.reasoning import Edit
from ledger.report.markup import Child, Html, listed, name, tag
from ledger.report.sheet import Sheet, agent_name
from ledger.report.text import as_text, one_line

_WORD = re.compile(r"\w+(?:[.,]\d+)*|\s+|.")
_MOST_COMPARED = 12_000  # characters of one change; comparing words is quadratic at worst
_OPEN_STEPS = 3
_DEEDS = {"propose": "proposed", "refine": "refined", "correct": "corrected", "reframe": "reframed"}


def edits(sheet: Sheet, run: str) -> Html | None:
    entries = sheet.view.run_entries(run)
    steps = dict.fromkeys(entry.record.step for entry in entries if isinstance(entry.record, Edit))
    if not steps:
        return None
    return tag(
        "section",
        tag("h3", "How steps were edited"),
        tag(
            "p.lead",
            "Each revision is compared with the one before: ",
            tag("del", "removed"),
            ", ",
            tag("ins", "added"),
            ".",
        ),
        tag("div.histories", (_history(sheet, run, step, len(steps) <= _OPEN_STEPS) for step in steps)),
    )


def _history(sheet: Sheet, run: str, step: str, is_open: bool) -> Html:
    try:
        history = sheet.source.step_history(step, run=run)
    except InputError as error:
        return tag("p.lead", "No history of ", name(step), f": {error}.")
    revisions = {revision.name: revision for revision in history.revisions}
    heads = listed(sheet.link(head.entry) for head in history.heads)
    return tag(
        "details.history",
        tag("summary", "Step ", name(step), tag("span.muted", f" · {plural(len(revisions) - 1, 'edit')}")),
        tag("ol.revisions", (_revision(sheet, revisions[diff.revision], diff) for diff in history.diffs())),
        tag("p.caution", "These revisions stand side by side, unmerged: ", heads) if len(history.heads) > 1 else None,
        (tag("p.caution", each) for each in history.not_shown),
        open="" if is_open else None,
    )


def _revision(sheet: Sheet, revision: Attributed, diff: Diff) -> Html:
    reason = revision.details.get("reason")
    return tag(
        "li",
        tag(
            "p",
            tag("b", agent_name(revision.agent)),
            f" {_DEEDS.get(revision.role, 'recorded a gap:')} ",
            diff.against and [sheet.link_to(revision.run, diff.against), " into "],
            sheet.link(revision.entry),
            None if revision.confidence is None else tag("span.muted", f" · confidence {revision.confidence:g}"),
            tag("span.muted", " · reason: ", name(one_line(as_text(reason), 300))) if reason else None,
            tag("span.flag.bad", "in quarantine") if revision.quarantined else None,
        ),
        _changes(sheet, revision, diff),
    )


def _changes(sheet: Sheet, revision: Attributed, diff: Diff) -> Html:
    if diff.against is None and revision.body == "present":
        return sheet.quote(revision.content)
    if diff.lines is None:
        cannot = diff.against and " No comparison: one of the two texts is absent or binary."
        return tag("p.muted", sheet.gist(revision), cannot)
    if not diff.lines:
        return tag("p.muted", "No change in the wording.")
    return tag("div.diff", _hunks(sheet, diff.lines))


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
    fitted = sheet.fit(old), sheet.fit(new)
    if len(old) + len(new) > _MOST_COMPARED or fitted != ([old], [new]):
        return tag("del", fitted[0]), tag("ins", fitted[1])
    words = Comparison(_WORD.findall(old), _WORD.findall(new))
    before: list[Child] = []
    after: list[Child] = []
    for change, old_start, old_stop, new_start, new_stop in words.get_opcodes():
        gone, come = "".join(words.old[old_start:old_stop]), "".join(words.new[new_start:new_stop])
        before.append(gone if change == "equal" else gone and tag("del", gone))
        after.append(come if change == "equal" else come and tag("ins", come))
    return before, after
