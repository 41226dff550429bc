"""The frame around every page: its head, its bar, and the verdict of the verification."""

from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from importlib.resources import files
from io import BytesIO

from ledger.errors import VerificationError
from ledger.lineage.caveats import Code
from ledger.report.markup import Child, Html, facts, listed, name, render, tag
from ledger.report.sheet import Sheet
from ledger.report.text import HIDDEN, sentence, spelled
from ledger.report.verification import banner, checks, verdict
from ledger.tlog.keys import VerifierKey
from ledger.util.times import show_time

START = b"<!doctype html>\n"

_SCOPES = {
    "log": "the whole log",
    "run": "a proof of one run",
    "record": "a proof of one record and its grounds",
    "history": "a proof of one step's history",
    "receipt": "a receipt for one record",
}


@cache
def _head(is_served: bool) -> Html:
    """The policy lets a page run no script and no style but these, and ask nothing of anyone but the viewer."""
    style, script = (files(__package__).joinpath(each).read_text("utf-8") for each in ("report.css", "report.js"))
    styled, scripted = (b64encode(sha256(each.encode()).digest()).decode() for each in (style, script))
    policy = "default-src 'none'; base-uri 'none'; img-src data:; "
    policy += f"style-src 'sha256-{styled}'; script-src 'sha256-{scripted}'; "
    policy += "form-action 'self'; connect-src 'self'" if is_served else "form-action 'none'"
    parts = (
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("link", rel="icon", href="data:,"),  # or a browser would ask for one
        tag("style", Html(style)),
        tag("script", Html(script)),
    )
    return render(parts)


def _document(title: str, bar: Child, parts: Iterable[Html], is_served: bool = False) -> bytes:
    """Each part becomes bytes at once. Joined as text, a large page would take four bytes for each letter."""
    head = tag("head", _head(is_served), tag("title", HIDDEN.sub(spelled, title)))
    written = BytesIO()
    written.write(START + f'<html lang="en">{head}<body>{render(bar)}<main>'.encode())
    written.writelines(part.encode() for part in parts)
    written.write(b"</main></body></html>")
    return written.getvalue()


def _heading(title: Child, *about: Child) -> Html:
    return tag("div.title", tag("h1", title), tag("p.muted", listed([*about, show_time(datetime.now(UTC))], " · ")))


def page(
    sheet: Sheet, subject: str, views: Iterable[Html], places: Mapping[str, str], search: Html, about: Child = None
) -> bytes:
    """Put `views` between the verdict and the checks. `places` are the bar's links, by their labels."""
    verified = sheet.verified
    title = "Audit report" if verified else "Unverified report"
    source = f"from {_SCOPES[verified.scope]}" if verified else "from the operator's own ledger"
    links = (tag("a", label, href=href) for label, href in {**places, "Checks": "#checks"}.items())
    status = tag("b.status", "✓ Verified") if verified else tag("b.status.unverified", "Not verified")
    bar = tag("header.bar", tag("div", status, tag("bdi", id="place"), tag("nav", links), search))

    def parts() -> Iterable[Html]:
        yield _heading(title, ["Log ", name(sheet.view.origin)], [source, about])
        yield verdict(verified)
        for each in sheet.warnings:
            if each.code is Code.UNREAD_TEXTS:
                yield tag("p.note.warn", "Runs that meet your criteria may be missing here. ", each)
        yield from views
        yield checks(sheet)  # last, since it counts the texts that were cut

    return _document(f"{title}: {subject}", bar, parts(), sheet.address is not None)


def refusal(error: VerificationError, path: str, keys: Sequence[VerifierKey]) -> bytes:
    """Return the page for files that did not verify. It shows nothing of them."""
    tried = [
        ("Key", [tag("code", str(key)), tag("p.muted", "Fingerprint ", tag("code", key.fingerprint))]) for key in keys
    ]
    parts = (
        _heading("Audit report"),
        banner("bad", "✕", "Not verified", tag("bdi", sentence(str(error))), "Rely on nothing in these files."),
        tag("h2", "What was checked"),
        facts([("Files", name(path)), *tried]),
        tag("h2", "What to do"),
        tag(
            "ol",
            tag(
                "li",
                "First check the key, and any other option that you gave: sound files fail with another log's key. "
                "Confirm the fingerprint with the operator by another route than the one by which the files came.",
            ),
            tag("li", "If those are right, the files were damaged or altered. Keep them, and tell the operator."),
        ),
    )
    return _document("Not verified", None, parts)


def changed(error: VerificationError, again: str, has_grown: bool) -> bytes:
    """Return the viewer's page for a source that fails a check as it is read. `again` has it read anew."""
    cause, check = tag("bdi", sentence(f"{error}.")), [tag("a", "Check it again", href=again), "."]
    if has_grown:
        advice = "An erasure that was logged since then looks like damage, until the new records are checked too. "
        headline = "Not verified: the ledger has changed since it was checked"
        said = banner("warn", "!", headline, [advice, check], cause)
    else:
        advice = "The source is damaged, or has changed since it was opened. "
        said = banner("bad", "✕", "Not verified", cause, [advice, check])
    return _document("Not verified", None, (_heading("Viewer"), said))
