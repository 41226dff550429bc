"""What was verified and what that does not show, with the field's words explained where they first stand."""

import re
from collections.abc import Iterator, Sequence

from ledger.lineage.caveats import Code
from ledger.lineage.phrases import plural
from ledger.report.markup import Child, Html, facts, name, tag
from ledger.report.sheet import Sheet
from ledger.verified.result import Verified

_TERMS = {
    r"operator": "The operator is whoever keeps the log and holds its key.",
    r"seal(ed)?": "A seal closes a run and lists its records, so that none can be added or dropped unnoticed.",
    r"pin(ned)?": "To pin a key is to get it from the agent itself and have the signatures checked against it (--pin).",
    r"checkpoint": "A checkpoint is the log's signed summary at one moment. One that you kept exposes a later rewrite.",
    r"witness(es)?": "A witness is an outside party that signs the log only as long as nothing in it is rewritten.",
    r"quorum": "The quorum is as many of the witnesses as you require to agree.",
    r"monitor": "A monitor is an outside party that reads the whole log, and vouches that a proof leaves nothing out.",
    r"quarantine": "A quarantine marks a record as faulty, and halts what rests on it.",
    r"importer": "An importer is the program that copied a transcript or a trace into the log.",
    r"bound": "A decision binds its evidence by naming it in a way that cannot be changed afterwards.",
}


def banner(tone: str, sign: str, headline: str, *lines: Child) -> Html:
    text = tag("div", tag("strong", headline), (tag("p", line) for line in lines))
    return tag(f"div.verdict.{tone}", tag("span.sign", sign, aria_hidden="true"), text)


def verdict(verified: Verified | None) -> Html:
    if verified is None:
        return banner(
            "warn",
            "!",
            "Not verified. This report proves nothing",
            "It was made from the operator's own ledger, and nothing in it was checked against a key. For evidence, "
            "get an export or a proof and the log's key, and make the report yourself with “ledger verify --report”.",
        )
    rules = "within the log's rules" if verified.scope == "log" else "consistent with each other"
    return banner(
        "warn" if any(each.code is not Code.ABSENT_TEXTS for each in verified.warnings) else "good",
        "✓",
        verified.summary.replace("verified", "Verified", 1),
        [
            f"{plural(verified.count, 'record')} checked against the log's key: unchanged, and {rules}. ",
            "That says nothing of whether a decision was right. See ",
            tag("a", "what was not shown", href="#checks"),
            ".",
        ],
    )


def _explained(claims: Sequence[str]) -> Iterator[Html]:
    unexplained = dict(_TERMS)
    for claim in claims:
        terms = [term for term in unexplained if re.search(rf"\b{term}\b", claim)]
        yield tag("li", tag("bdi", claim), (tag("p.term", unexplained.pop(term)) for term in terms))


def checks(sheet: Sheet) -> Html:
    verified = sheet.verified
    claims: Child = None
    checked: list[tuple[Child, Child]] = []
    if verified:
        columns = (("good", "What was shown", verified.shown), ("warn", "What was not shown", verified.not_shown))
        lists = (tag(f"div.{tone}", tag("h3", title), tag("ul", _explained(each))) for tone, title, each in columns)
        claims = tag("div.claims", lists)
        confirm = "Confirm it with the operator by another route than the one by which the files came."
        checked = [
            ("Root hash", tag("code", verified.checkpoint.root.hex())),
            ("Key", tag("code", str(verified.key))),
            ("Key fingerprint", [tag("code", verified.key.fingerprint), tag("p.muted", confirm)]),
            ("Signed checkpoint", tag("code.quote", verified.signed_checkpoint.decode().strip())),
        ]
    return tag(
        "section",
        tag("h2", "What was checked" if verified else "Nothing was checked"),
        claims,
        tag("h3", "The basis of this page"),
        facts([("Log", name(sheet.view.origin)), ("Size", plural(sheet.view.size, "record")), *checked]),
        tag(
            "p.muted",
            "This page is not signed, and anyone can alter it. Rely on it only if you made it yourself, and keep the "
            "files that it was made from: they are the evidence. A later erasure does not reach a saved page.",
            f" {plural(sheet.shortened, 'long text')} had to be cut; each says so." if sheet.shortened else None,
        ),
        id="checks",
    )
