"""Plain text for a person to read, with nothing in it hidden."""

import re

# Control codes other than tab and line ends, marks that reorder text, and characters that carry text unseen.
HIDDEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ud800-\udfff"
    "\ufeff\U000e0000-\U000e007f](?<!\r(?=\n))"
)
# In a name also odd spaces, joiners, fillers and variation selectors, and spaces that a page would drop.
UNSEEN = re.compile(
    f"{HIDDEN.pattern}|[^\\S ]|^ | $|(?<= ) |[\xad\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200c\u200d\u206a-\u206f"
    "\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)

ABSENT = {"withheld": "Text withheld", "pruned": "Text pruned", "erased": "Text erased", "malformed": "Text malformed"}


def spelled(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"


def one_line(text: str, limit: int) -> str:
    line = re.sub(r"[ \t\r\n](?:[ \t\r\n]+|(?<! ))", " ", text[: 8 * limit]).strip()
    return line if len(line) <= limit and len(text) <= 8 * limit else line[:limit].rstrip() + "…"


def sentence(words: str) -> str:
    return words[:1].upper() + words[1:]
