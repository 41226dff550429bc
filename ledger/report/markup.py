"""Builds HTML in which recorded text stays text: whatever is not `Html` already is escaped."""

import re
from collections.abc import Iterable
from functools import cache
from html import escape

from ledger.report.text import HIDDEN, UNSEEN, spelled


class Html(str):
    """Markup that this package wrote."""

    __slots__ = ()


Child = str | None | Iterable["Child"]


def _code(match: re.Match[str]) -> str:
    return f'<span class="code">{spelled(match)}</span>'


def _written(children: Iterable[Child]) -> str:
    parts: list[str] = []
    for child in children:
        if type(child) is Html:
            parts.append(child)
        elif isinstance(child, str):
            text = escape(child, quote=False)
            parts.append(text if text.isprintable() else HIDDEN.sub(_code, text))
        elif child:
            parts.append(_written(child))
    return "".join(parts)


def render(child: Child) -> Html:
    return Html(_written([child]))


@cache
def _ends(selector: str) -> tuple[str, str]:
    name, *classes = selector.split(".")
    opening = f'<{name} class="{" ".join(classes)}"' if classes else f"<{name}"
    return opening, "" if name in ("input", "link", "meta") else f"</{name}>"


def tag(selector: str, *children: Child, **attributes: object) -> Html:
    """`tag("p.note", text, data_run=3)` is `<p class="note" data-run="3">text</p>`. Selectors are ours, never data."""
    opening, closing = _ends(selector)
    for name, value in attributes.items():
        if value is not None:
            text = value if type(value) is int else escape(HIDDEN.sub(spelled, str(value)))
            opening += f' {name.replace("_", "-")}="{text}"'
    return Html(f"{opening}>{_written(children)}{closing}")


def name(text: str) -> Html:
    """Set a recorded name apart, so that it can pose neither as our words nor, by unseen letters, as another name."""
    if text.isprintable() and text.isascii() and "  " not in text and text == text.strip():
        return tag("bdi.name", text)
    return tag("bdi.name", Html(UNSEEN.sub(_code, escape(text, quote=False))))


def listed(items: Iterable[Child], separator: str = ", ") -> Html:
    return Html(separator.join(map(render, items)))


def facts(pairs: Iterable[tuple[Child, Child]]) -> Html:
    """A list of labels and values. A pair without a value is left out."""
    return tag("dl.facts", ((tag("dt", label), tag("dd", value)) for label, value in pairs if value))


def table(header: Iterable[str], rows: Iterable[Html]) -> Html:
    head = tag("thead", tag("tr", (tag("th", title, scope="col") for title in header)))
    return tag("table", head, tag("tbody", rows))


def cells(*each: Child, **attributes: object) -> Html:
    return tag("tr", (tag("td", cell) for cell in each), **attributes)


def flag(tone: str, words: Child) -> Html:
    return Html(tag(f"span.flag.{tone}", words) + " ")
