"""Finds identifiers, numbers, dates and addresses in folded text, and says what each means.

Two values are the same if their keys are. A value also holds the keys that it implies: a full date holds its day
without the year, and an address holds the identifiers in it. Digits that are a part of something else, as a year
is of a date, have a key that starts with "#". Bare digits may mean either; an amount never means such a part.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Context, Decimal
from ipaddress import IPv6Address
from typing import Literal

from msgspec import Struct

from ledger.lineage.text.folding import Folded, Span
from ledger.lineage.text.vocabulary import ENGLISH_MONTHS, OTHER_MONTHS, SCALES

Kind = Literal["identifier", "number", "date", "address", "passage"]

_LONGEST_TOKEN = 128  # a longer run of letters and digits is encoded data

_L = "a-z\xdf-\xf6\xf8-\u024f\u0370-\u052f\u1e00-\u1eff"  # other scripts' letters touch a number without a space
_END = f"(?![{_L}0-9])"
_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    f"|(?:nov|dec)(?:ember)?)(?![{_L}])"
)
_MONTH_ENDS = "|".join((*ENGLISH_MONTHS, "ary", "rch", "ril", "une", "uly", "ust", "ept", "ber"))
_OTHER_MONTH = f"(?:{'|'.join(OTHER_MONTHS)}){_END}"
_DAY = "(?:[12][0-9]|3[01]|0?[1-9])(?:st|nd|rd|th|er)?"
_YEAR = "[12][0-9]{3}"
_CURRENCIES = "usd|eur|gbp|chf|jpy|cny|inr|rs"
_UNITS = f"st|nd|rd|th|[kmc]?m|[km]?g|ml|lbs?|oz|ft|mph|[kmgt]b|[kmg]?hz|kwh?|m?s|secs?|mins?|h|hrs?|px|x|{_CURRENCIES}"
_ENDINGS = (  # of hosts and of files; any other dotted word may be two sentences without a space, or code
    "com|org|net|edu|gov|int|io|ai|co|dev|app|info|example|eu|uk|de|fr|nl|ch|cn|jp|ru|br|ca|au"
    "|pdf|docx?|xlsx?|pptx?|csv|tsv|txt|md|html?|xml|jsonl?|ya?ml|toml|png|jpe?g|mp[34]|zip|gz|py|js|ts|sh|sql"
)
_PATH = r"(?:[^\s\"'<>()\[\]{}|\\`*^\u2000-\u206f\u3000-\u9fff]*[^\W\u3000-\u9fff](?:(?<=_)\([\w%,-]{1,64}\))?/?)?"

_AFTER_DIGIT = {
    "ymd": rf"{_YEAR}(?:-[01]?[0-9]-|/[01]?[0-9]/|\.[01]?[0-9]\.)[0-3]?[0-9](?:(?=t[0-9]{{2}}:)|{_END}(?![-_][0-9]))"
    rf"|{_YEAR} ?[\u5e74\ub144] ?[01]?[0-9] ?[\u6708\uc6d4](?: ?[0-3]?[0-9] ?[\u65e5\u53f7\uc77c])?",
    "month_day": r"[01]?[0-9] ?[\u6708\uc6d4] ?[0-3]?[0-9] ?[\u65e5\u53f7\uc77c]",
    "numeric_date": rf"[0-3]?[0-9](?:-[0-3]?[0-9]-|/[0-3]?[0-9]/|\.[0-3]?[0-9]\.){_YEAR}{_END}"
    rf"|(?<!/)(?:[0-3]?[0-9]/[0-3]?[0-9]/|[0-3][0-9]\.[01][0-9]\.)[0-9]{{2}}{_END}(?![./][0-9])",
    "day_first": rf"{_DAY}(?: of |[ -]){_MONTH}(?:(?:,? |-){_YEAR}{_END}|(?! {_DAY}{_END}(?!:)))",
    "other_language": rf"{_DAY}(?: de |\.? ){_OTHER_MONTH}(?:(?: del?)? {_YEAR}{_END})?",
    "time": r"[0-2]?[0-9](?::[0-5][0-9](?::[0-5][0-9](?:\.[0-9]+)?(?:[-+][01][0-9]:[03]0)?)?"
    r"(?: ?[ap]\.?m\b|z\b|(?![0-9]))| ?[ap]\.?m\b|h[0-5][0-9]\b)",
    "ip": rf"[0-9]{{1,3}}(?:\.[0-9]{{1,3}}){{3}}{_END}(?!\.[0-9])(?<!\.000)",
    "myriads": r"[0-9]{1,4}(?:(?:[亿億]|억 ?)[0-9]{1,4}[万萬만](?:[0-9]{3,4})?|(?:[万萬]|만 ?)[0-9]{3,4})(?![0-9])",
}
_IN_GROUPS = (  # an IBAN, a card's number, and a telephone's in international or North American form
    r"(?:[a-z]{2}[0-9]{2} [a-z0-9]{4}(?: (?![a-z]{4})[a-z0-9]{4}){2,6}(?: [0-9]{1,3})?"
    r"|(?<![0-9] )[0-9]{4}(?:(?: [0-9]{4}){3}|(?:-[0-9]{4}){3})(?! [0-9]{4})"
    r"|\+(?=(?:[ ()-]{0,2}[0-9]){9})[0-9]{1,3}(?:[ -]?\([0-9]{1,4}\) ?|[ -])[0-9]{1,10}(?:[ -][0-9]{2,8}){0,4}"
    r"|(?:\([0-9]{3}\) ?[0-9]{3}[ -]|[0-9]{3}(?:-[0-9]{3}-| [0-9]{3} |\.[0-9]{3}\.))[0-9]{4})"
    rf"{_END}(?![-_.][{_L}0-9])"
)
_IPV6 = rf"[0-9a-f]{{4}}(?:(?::[0-9a-f]{{1,4}}){{7}}|(?::[0-9a-f]{{1,4}}){{0,5}}:(?::[0-9a-f]{{1,4}}){{1,6}}){_END}"
_EUROS = (  # no price has three decimals, so this point parts thousands
    r"\u20ac[1-9][0-9]{0,2}\.[0-9]{3}(?![.,]?[0-9a-z])|[1-9][0-9]{0,2}\.[0-9]{3} ?(?:\u20ac|eur(?:os?)?\b)"
)
_NO_LIST = r"(?<![!-~],)(?!(?<=\[)[0-9,]++\])"  # in CSV and in JSON, a comma parts two numbers
_NUMBER = (
    rf"(?:(?<![\w.)\]%-])-[$\u20ac\xa3\xa5]?)?(?:{_CURRENCIES})?"
    rf"(?:{_NO_LIST}[1-9][0-9]{{0,2}}(?:,[0-9]{{2}}){{0,4}}(?:,[0-9]{{3}}){{1,9}}(?![0-9]|,[a-z0-9])"
    r"(?:\.[0-9]+)?"  # 18,300.5
    r"|(?<![0-9][ /:])[1-9][0-9]{0,2}(?:[ '][0-9]{3}){1,9}+(?:[.,][0-9]{1,2})?(?![.,]?[0-9])"  # 18 300,5
    r"|[1-9][0-9]{0,2}(?:(?:\.[0-9]{3}){1,9},[0-9]{1,2}|(?:\.[0-9]{3}){2,9})(?![0-9])"  # 18.300,5 and 1.830.000
    rf"|{_NO_LIST}[0-9]++,[0-9]{{1,2}}(?![0-9]|,[a-z0-9]|\.[0-9])"  # 18,5
    r"|(?:[0-9]++(?:\.[0-9]++)?|(?<![\w.])\.[0-9]++)(?:e[-+][0-9]{1,2})?)"
    rf"(?: ?(?:{'|'.join(SCALES)})|k|{_UNITS})?"
    rf"(?![{_L}0-9]|_[{_L}0-9]|\.[0-9]|-(?:0[0-9]|[0-9]++-[0-9]|[0-9]*+[a-z]++[-_]?[0-9]))"
)
_MONEY = (
    rf"(?:[$\u20ac\xa3][0-9]{{1,3}}(?:\.[0-9]{{1,3}})?[mb]|[0-9]{{1,3}}\.[0-9]{{1,3}}b){_END}"  # 5m alone is a length
)
_ADDRESS = (
    rf"(?=[{_L}0-9_./+-]{{1,200}}?(?:@|://|\.[a-z]))"
    rf"(?:[a-z][a-z0-9+]{{1,15}}://{_PATH}|[{_L}0-9_.+-]{{1,64}}+@[{_L}0-9-]++(?:\.[{_L}0-9-]++)+"
    rf"|(?:[{_L}0-9_-]++[./]){{1,16}}(?<=\.)(?:{_ENDINGS})(?![{_L}0-9_(-])(?:/{_PATH})?)"
)
_WORDS = rf"[{_L}0-9]++(?:(?:_++|-|(?<=[0-9])\.(?=[0-9]))[{_L}0-9]++)*+"

# The first two lines run ahead to a word that has a digit, a dot or an at sign, or to the month before it: trying each
# alternative at every word would take several times as long. The next two pass over a list's numbers and encoded
# data. Each match consumes something and looks only so far ahead, so the scan is linear.
_TOKEN = re.compile(
    rf"(?:[^0-9.@]{{0,400}}+\.(?![{_L}0-9])(?<!(?:{_MONTH_ENDS})\.))*+"
    rf"(?:[^0-9.@]{{0,400}}[^{_L}0-9_.@+/:($\u20ac\xa3\xa5-](?<!(?:{_MONTH_ENDS}) ))?+"
    rf"(?:(?:(?<![^\n])[ #*]*+|(?<=[ *])(?<![^\s#*]{{1}}.)(?<![^\s#*]..))[0-9]{{1,2}}[.)] (?!{_OTHER_MONTH} {_YEAR})"
    r"|base64,[a-z0-9+/=]*+|(?<=[0-9])t(?=[0-9]{2}:)"
    rf"|([1-9][0-9]{{0,17}}+(?=[,\"}}\n])(?!,[0-9])|{_ADDRESS}|{_IN_GROUPS}|{_IPV6}|{_EUROS}"
    rf"|(?=[0-9])(?:{'|'.join(_AFTER_DIGIT.values())})|{_MONTH}\.? (?:{_DAY}{_END}(?![,.:][0-9]{{1,3}}\b)"
    rf"(?:,? {_YEAR}{_END})?|{_YEAR}{_END})|{_MONEY}|{_NUMBER}|{_WORDS})|.|$)",
    re.DOTALL,
)
_FORMS = re.compile(
    "|".join(
        f"(?P<{name}>{pattern})"
        for name, pattern in {
            "address": _ADDRESS,
            "in_groups": _IN_GROUPS,
            "ipv6": _IPV6,
            "euros": _EUROS,
            **_AFTER_DIGIT,
            "month_first": rf"{_MONTH}\.? .*",
            "money": _MONEY,
            "number": _NUMBER,
        }.items()
    )
)
_PLAIN = re.compile(
    r"((?:[1-9][0-9]{0,17}|[1-9][0-9]{0,2}(?:,[0-9]{3}){1,5})(?:\.[0-9]{2,9}(?<!0))?)"
    rf"|(?!{_CURRENCIES})[a-z][a-z_-]{{0,30}}(?:(?<=[-_])([0-9]{{4,30}})|[0-9]{{1,30}})"
)
_SIGNS = "$\u20ac\xa3\xa5\u20b9\u20bd\u20a9"
_AMOUNT = re.compile(  # digits with a currency before or after them
    rf"(?<=[{_SIGNS}])|(?<=[{_SIGNS}] )|(?<=\b(?:usd|eur|gbp|chf|jpy|cny|inr|cad|aud|nzd|sek|nok|dkk|pln|brl|mxn) )"
    rf"|[0-9]++ ?(?:[{_SIGNS}%\u5143\u5186\uc6d0]|(?:{_CURRENCIES}|dollars?|euros?|pounds?)\b)(?! ?[0-9])"
)
_DIGITS = re.compile("[0-9]+")
_LONG_DIGITS = re.compile("(?<![^-_])[0-9]{4,}(?![^-_])")
_NUMBER_PARTS = re.compile(r"(-?)[^0-9.]*((?:[0-9.,']| (?=[0-9]))+)(e[-+][0-9]+)? ?(.*)")
_EXACT = Context(prec=2 * _LONGEST_TOKEN)
# Capitals alone are a code only where a label says so, or every shouted word would be one.
_CAPITALS = re.compile(r"[A-Z][A-Z]{4,11}+(?![\w-])")
LABEL = re.compile(
    r"(?:(?<![a-z])(?:id|(?-i:[Cc]ode|[Rr]ef|[Rr]eference|[Nn]umber))|(?-i:Id))(?: is)?[ :#*`\"\\]{1,8}$", re.I
)


class Meaning(Struct, frozen=True, gc=False):
    kind: Kind
    key: str
    holds: tuple[str, ...]  # the key, and those that it implies
    or_else: str = ""  # another of those, under which an earlier record may have the same value


def _meaning(kind: Kind, key: str, *implied: str) -> Meaning:
    return Meaning(kind, key, (key, *implied))


def _part(word: str) -> str:
    """Return the key of a part of a date, an identifier or an address."""
    return f"#{word}" if word.isdigit() and word[0] != "0" else word


def _number(token: str) -> Meaning:
    parts = _NUMBER_PARTS.fullmatch(token)
    assert parts
    sign, digits, exponent, unit = parts.groups("")
    listed = digits.split(",") if "," in digits and "." not in digits else []
    # "1,2" may be a list too, and "12 100" two numbers.
    implied = listed if listed and len(listed[-1]) < 3 and listed[0].isdigit() else []
    if " " in digits and " 0" not in digits and not unit and digits.replace(" ", "").isdigit():
        implied = digits.split()
    digits = digits.replace(" ", "").replace("'", "")
    if digits.count(".") > 1 or "," in digits[-3:]:
        digits = digits.replace(".", "").replace(",", ".")
    amount = Decimal(digits.replace(",", "") + exponent).scaleb(3 if unit == "k" else SCALES.get(unit, 0), _EXACT)
    key = f"{amount.normalize(_EXACT):f}"
    # A refund of 250 is often recorded as -250.
    return _meaning("number", sign + key, key, *implied) if sign and amount else _meaning("number", key, *implied)


def _in_groups(token: str) -> Meaning:
    groups = re.findall("[a-z0-9]+", token)
    key, national = "".join(groups), "".join(groups[1:]) * token.startswith("+")
    return Meaning("identifier", key, tuple(filter(None, (key, national, *map(_part, groups)))), national)


def _date(year: int | None, month: int, day: int | None) -> Meaning:
    if year is None:
        return _meaning("date", f"--{month}-{day}")
    if day is None:
        return _meaning("date", f"{year}/{month}", f"#{year}")
    return _meaning("date", f"{year}/{month}/{day}", f"--{month}-{day}", f"{year}/{month}", f"#{year}")


def _dated(form: str, token: str) -> Meaning:
    numbers = list(map(int, _DIGITS.findall(token)))
    if form == "ymd":
        return _date(numbers[0], numbers[1], numbers[2] if numbers[2:] else None)
    if form == "month_day":
        return _date(None, *numbers)
    if form == "numeric_date":
        first, second, year = numbers
        year += 0 if year > 99 else 1900 if year > 68 else 2000  # as POSIX reads two digits
        if "." in token or first > 12 or first == second:
            return _date(year, second, first)
        if second > 12:
            return _date(year, first, second)
        return _meaning("date", f"{first}/{second}/{year}", f"#{year}")  # which is the month is not certain
    if form == "other_language":
        month = next(filter(None, map(OTHER_MONTHS.get, token.split())))
    else:
        month = next(number for number, name in enumerate(ENGLISH_MONTHS, 1) if name in token)
    return _date(numbers[-1] if numbers[-1] > 31 else None, month, numbers[0] if numbers[0] <= 31 else None)


def _time(token: str) -> Meaning:
    hour, minute, second, *_ = (*map(int, _DIGITS.findall(token)), 0, 0)
    if token.endswith("m") and hour <= 12:
        hour = hour % 12 + 12 * ("p" in token)
    return _meaning("date", f"{hour}:{minute}:{second}", f"{hour}:{minute}:0")


def _address(token: str) -> Meaning:
    key = token.removeprefix("https://").removeprefix("http://").removeprefix("www.").rstrip("/")
    parts = [part for part in re.split("[/@?&=#:]", key) if part]
    inner = [_part(word) for word in re.findall(_WORDS, key) if _DIGITS.search(word)]
    inner += re.findall("=([1-9][0-9]*)(?![^&#])", key)  # a value in the query is a number in its own right
    pages = [key.partition(mark)[0].rstrip("/") for mark in "?#"]
    return _meaning("address", key, *pages, *(part for part in parts if "." in part), *inner)


def meaning_of(token: str) -> Meaning | None:
    """Return what one match of the scan means, or None if it is only a word."""
    if not token or token.isalpha():
        return None
    if token.isdigit() and token.isascii() and token[0] != "0" and len(token) <= _LONGEST_TOKEN:
        return Meaning("number", token, (token, part := f"#{token}"), part)
    if plain := _PLAIN.fullmatch(token):  # most are, and this takes a fifth of the time
        key = token.replace(",", "")
        return Meaning("number" if plain[1] else "identifier", key, (key, _part(plain[2])) if plain[2] else (key,))
    matched = _FORMS.fullmatch(token)
    form = matched and matched.lastgroup
    if form in ("address", "ip"):
        return _address(token)
    if len(token) > _LONGEST_TOKEN:
        return None
    if form == "in_groups":
        return _in_groups(token)
    if form == "ipv6":
        with suppress(ValueError):
            token = str(IPv6Address(token))
        return _meaning("address", token)
    if form == "euros":
        groups = _DIGITS.findall(token)
        key, bare = "".join(groups), _number(".".join(groups)).key
        return Meaning("number", key, (key, bare), bare)
    if form == "myriads":
        parts = re.findall("([0-9]+)([^ ]?)", token)
        return _meaning("number", str(sum(int(digits) * 10 ** SCALES.get(scale, 0) for digits, scale in parts)))
    if form == "money":
        return _number(f"{token}n")
    if form == "number" and not (token.isdigit() and token[0] == "0" and len(token) > 2):  # 007 is a code
        return _number(token)
    if form and form != "number":
        return _time(token) if form == "time" else _dated(form, token)
    # "card_7334" holds 7334, so the card that ends so is the person's. The reverse is the model's own guess.
    return _meaning("identifier", token, *map(_part, _LONG_DIGITS.findall(token))) if _DIGITS.search(token) else None


class Meanings(dict[str, Meaning | None]):
    """Reads values, and works out each spelling once."""

    def __missing__(self, token: str) -> Meaning | None:
        meaning = self[token] = meaning_of(token)
        return meaning

    def held_by(self, text: Folded) -> list[str]:
        """Return the keys that `text` holds. A code of letters alone is not among them: it is one of its words."""
        meanings = filter(None, map(self.__getitem__, set(_TOKEN.findall(text.text))))
        return [key for meaning in meanings for key in meaning.holds]

    def stated_in(self, text: Folded) -> Iterator[tuple[Meaning, Span]]:
        """Yield each value with its place in the text as it was recorded."""
        for token in _TOKEN.finditer(text.text):
            if token[1] and (meaning := self[token[1]]):
                if meaning.or_else.startswith("#") and _AMOUNT.match(text.text, token.start(1)):
                    meaning = _meaning("number", meaning.key)
                yield meaning, text.span(*token.span(1))


def codes_in(text: str) -> Iterator[tuple[Meaning, Span]]:
    """Yield the identifiers that have no digit, such as the one in "booking code: QWERTY"."""
    for code in _CAPITALS.finditer(text):
        if LABEL.search(text, max(0, code.start() - 24), code.start()):
            yield _meaning("identifier", code[0].lower()), code.span()
