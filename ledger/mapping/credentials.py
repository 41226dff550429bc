"""Finds credentials and masks them: by their own shape in any text, and by their names in fields and errors."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

MASK = "[credential]"

# Providers put keys under names that no list of bad ones could foresee, so settings are taken by a list of good ones.
_SETTINGS = frozenset(
    {
        *("frequency_penalty", "max_completion_tokens", "max_output_tokens", "max_tokens", "n", "parallel_tool_calls"),
        *("presence_penalty", "reasoning_effort", "seed", "stop", "stop_sequences", "temperature", "tool_choice"),
        *("reasoning", "thinking", "top_k", "top_p", "truncation", "verbosity"),
    }
)
_CREDENTIAL = (
    r"api[-_]?key|secret(?:[-_]?access)?[-_]?key|private[-_]?key|subscription[-_]?key|client[-_]?secret|passw(?:or)?d"
    r"|(?:access|api|auth|bearer|(?<![a-z])id|(?-i:Id)|refresh|security|session)[-_]?token"
)
_CREDENTIAL_NAME = re.compile(rf"(?:{_CREDENTIAL})$|(?:^|\.)x-.*(?:key|token|secret)$", re.IGNORECASE)
# These are everyday words too, so outside headers the value decides.
_HEADER_NAME = re.compile(r"(?:^|\.)(?:(?:proxy[-_])?authorization|(?:set[-_])?cookie)$", re.IGNORECASE)
_SCHEME = r"(?:api-?key|basic|bearer|digest|negotiate|ntlm|oauth|token|aws4-\S+)\s+"
_TOKEN = r"(?=[a-z_-]*[\d+/=.])[\w+/=.~-]{16}"
_HEADER_VALUE = re.compile(rf"\s*(?:{_SCHEME}(?:\S+\s*$|\w+=)|{_TOKEN}\S*$|[\w.-]+=)", re.IGNORECASE)
_SECRET_HEADER = re.compile(
    "auth(?!or(?:s|ity)?$)|cookie|credential|key(?!words?$)|passw|secret|signature|token(?!s)", re.IGNORECASE
)
_IS = r"""\\*+["']?\s*[:=]\s*\\*+["']?"""
_CREDENTIAL_TEXT = re.compile(
    rf"""((?:{_CREDENTIAL}|[?&]key){_IS}(?:{_SCHEME})?|\bbearer\s+(?![a-z]{{1,15}}(?![\w+/=~-]|\.\w))"""
    rf"""|(?:authorization|cookie){_IS}(?:{_SCHEME}|(?={_TOKEN}|[\w.-]+=)))"""
    r"""[^\s"',&)}\\]+|\bsk-[\w*-]{8,}|(?<=://)[^/\s:@]+:[^/\s@]+(?=@)""",
    re.IGNORECASE,
)
_URL = re.compile(r"[\w+]+://\S+")
_SHORTEST_TOKEN = 16  # letters; a shorter one is a word or a currency

SHORTEST_KEYED_TEXT = 16  # letters; `mask_keys` changes no shorter text

# Slugs, paths and codes are 3 to 32 words or numbers. A random key is all but never of that form.
_WORD = r"(?=[^\W_])(?:[a-z]\d\d?[a-z]|[A-Z]?[a-z]{1,19}\d{0,4}|[A-Z]{0,12}\d{0,10})(?![^\W_])"
_NO_SLUG = rf"(?!(?>{_WORD}[-_./]++){{2}}(?>{_WORD}[-_./]*+){{1,30}}+(?![\w+=~]))"

# The keys whose issuers give them a prefix, so that they can be found: each prefix, with the form of the rest.
_ALNUM = "[A-Za-z0-9]"
_ISSUED = {
    "sk-": rf"(?:admin|ant|lf|None|or-v1|proj|svcacct)-{_NO_SLUG}[\w-]{{32,}}|{_ALNUM}{{32,}}",  # OpenAI and others
    "xai-": rf"{_ALNUM}{{80,}}",
    "pplx-": rf"{_ALNUM}{{48,}}",  # Perplexity
    "glpat-": rf"{_NO_SLUG}[\w-]{{20,}}",  # GitLab
    "pypi-": r"AgE[\w-]{50,}",
    "xox[abprs]-": r"\d+-[\w-]{20,}",  # Slack
    "gsk_": rf"{_ALNUM}{{52,}}",  # Groq
    "hf_": rf"{_ALNUM}{{34,}}",  # Hugging Face
    "lsv2_": r"(?:pt|sk)_[0-9a-f]{32}_[0-9a-f]{10}",  # LangSmith
    "gh[oprsu]_": rf"{_ALNUM}{{36,}}",
    "github_pat_": r"\w{82,}",
    "npm_": rf"{_ALNUM}{{36,}}",
    "[rs]k_(?:live|test)_": rf"{_ALNUM}{{24,}}",  # Stripe
}
_BREAK = r"(?:\s|\\+[nr])"  # also as JSON writes it
_BASE64 = r"(?:[A-Za-z0-9+/=]|\\+/)"
# A key that was cut has no last line, and the words after it are no part of it.
_PEM = rf"{_BASE64}{{32,}}+(?:(?:{_BREAK}++{_BASE64}++)*+(?={_BREAK}*+-----END)|(?:{_BREAK}++{_BASE64}{{32,}}+)*+)"


def _starting(prefix: str) -> str:
    """Match where `prefix` has just ended, if it began a word. Long encoded data has any short prefix by chance."""
    glued = "%[023][0-9A-Fa-f]|EY_|ey_|EN_|en_"  # as after "%3D", "KEY_" and "token_"
    return rf"(?<={prefix})(?:(?<![\w-]{prefix})|(?<=\\[nrt]{prefix})|(?<=(?:{glued}){prefix}))"


def _issued(last: str) -> str:
    forms = (f"{_starting(prefix)}(?:{rest})" for prefix, rest in _ISSUED.items() if prefix.endswith(last))
    return rf"({last})(?=[\w-]{{20}})(?:{'|'.join(forms)})"


# Each pattern has letters without which it cannot match, and one group for what stays. Most start with a literal,
# which `re` finds many times faster than a choice.
_KEY_PATTERNS = [
    (letter, re.compile(pattern, re.ASCII))
    for letter, pattern in (
        ("-", _issued("-")),
        ("_", _issued("_")),
        ("-", rf"(-----BEGIN [A-Z ]{{0,16}}PRIVATE KEY-----{_BREAK}*+){_PEM}"),
        ("_", rf"(_(?<=(?i:secret)_)(?i:access_key){_IS}){_BASE64}{{40,}}"),  # AWS
        ("I", rf"(AIza){_starting('AIza')}[\w-]{{35}}(?![\w+/-])"),  # Google
        ("J", rf"(eyJ{_starting('eyJ')}[\w-]{{8,}}+\.eyJ[\w-]{{8,}}+\.)[\w-]{{32,}}"),  # a JWT's claims stay
        ("earer ", rf"([Bb]earer )(?!eyJ)(?=[\w.~+/-]{{0,64}}\d){_NO_SLUG}[\w.~+/-]{{23,}}[\w~+/-]=*"),
        ("@", r"""(://[\w.%+-]{0,64}:)(?!pass(?:word)?@|[$%*]|\d+#)[\w.~!$%*+=^&#@-]{4,256}(?=@[\w\[])"""),
    )
]


def mask_keys(text: str) -> str:
    """Mask what is a credential by its shape alone, and so in any text. Its prefix stays, to tell what it was."""
    for letter, pattern in _KEY_PATTERNS:
        if letter in text and pattern.search(text):  # `sub` takes several times as long to find nothing
            text = pattern.sub(rf"\1{MASK}", text)
    return text


@lru_cache(maxsize=4096)
def is_suspect(name: str) -> bool:
    """Tell whether `mask_field` could change a value under this name."""
    return bool(_CREDENTIAL_NAME.search(name) or _HEADER_NAME.search(name)) or name.lower().endswith("headers")


def mask_field(name: str, value: Any) -> Any:
    """Mask the value of a header, field or attribute, if that is a credential."""
    if not is_suspect(name):
        return value
    if name.lower().endswith("headers"):
        return _masked_headers(value)
    if not isinstance(value, str | bytes | list | tuple):
        return value
    if _HEADER_NAME.search(name) and "header" not in name.lower():
        values = value if isinstance(value, list | tuple) else [value]
        if all(isinstance(each, dict) or (isinstance(each, str) and not _HEADER_VALUE.match(each)) for each in values):
            return value
    return MASK


def _masked_headers(headers: Any) -> Any:
    """Each service has its own name for the header that holds its key. Headers may also come as a list of pairs."""
    if isinstance(headers, Mapping):
        return {name: MASK if _SECRET_HEADER.search(str(name)) else value for name, value in headers.items()}
    if isinstance(headers, list | tuple) and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in headers):
        return [(name, MASK if _SECRET_HEADER.search(str(name)) else value) for name, value in headers]
    return headers


def scrub(text: str) -> str:
    """Mask credentials in text that a library wrote, such as an error's message, which may quote a whole request."""
    return _CREDENTIAL_TEXT.sub(lambda found: (found[1] or "") + MASK, text)


def mask_variables(variables: Mapping[Any, Any]) -> dict[Any, Any]:
    """Mask a program's own arguments, state or metadata, whose credentials have names too common to mask in content."""
    return {name: _masked_variable(str(name).lower(), value) for name, value in variables.items()}


def _masked_variable(name: str, value: Any) -> Any:
    if value is not None and name in ("auth", "credential", "credentials", "secret"):
        return MASK
    if not isinstance(value, str):
        return value
    if name.endswith(("token", "secret")) and len(value) >= _SHORTEST_TOKEN and " " not in value:
        return MASK
    return scrub(value) if _URL.fullmatch(value) else value


def safe_settings(settings: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Keep the settings that shape a model's answer and can hold no credential."""
    return {name: value for name, value in (settings or {}).items() if name in _SETTINGS and value is not None} or None
