"""What to tell someone whose filter stops at a token that belongs to another language."""

import unicodedata

from contrada.covering.language.functions import CALLABLE
from contrada.covering.language.syntax import render_scalar
from contrada.covering.language.tokens import NAME, unquote

QUOTES = "strings go in single quotes, and unusual attribute names in double quotes"
NULL = "write IS NULL or IS NOT NULL, since a comparison with NULL is never true"
SHELL = "in a shell, put double quotes around the whole filter"
QUERY = "a query reads like SELECT id, pos.lat, PAYLOAD() WHERE celsius > 90"
TOTALS = "totals read like SELECT site, AVG(celsius) AS mean WHERE ok GROUP BY site EVERY 1m"
TOTAL = "a total takes one attribute, as in AVG(celsius), or is COUNT(*)"

CLOCKS = ("NOW", "CURRENT_TIMESTAMP", "CURRENT_DATE", "GETDATE", "SYSDATE", "TODAY")
NO_CLOCK = (
    "a filter has no clock, as it must mean the same on every broker and in a replay: "
    "give the time as a parameter, or subscribe with since= for recent events"
)

_CURLY_QUOTES = "\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f\u2032\u2033\xab\xbb\xb4"
_LOOKALIKES = {
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"),
    **dict.fromkeys("\u2264\u2a7d", "<="),
    **dict.fromkeys("\u2265\u2a7e", ">="),
    "\u2260": "<>",
    "\xd7": "*",
    "\xf7": "/",
}
_BY_TOKEN = {
    **dict.fromkeys(_CURLY_QUOTES, "replace curly quotes with straight ones: 'text'"),
    **dict.fromkeys(("&&", "&"), "write AND"),
    **dict.fromkeys(("||", "|"), "write OR"),
    **dict.fromkeys("[]{}", "lists go in round brackets: x IN (1, 2); paths use dots: a.b"),
    **dict.fromkeys("?:", "a parameter has a name, such as :limit"),
    **dict.fromkeys("`\\", QUOTES),
    "!": "write NOT",
    ";": "a filter is one condition, with no semicolon",
    "'": "this string is never closed; a quote inside a string is written twice: 'it''s'",
    '"': "this quoted name is never closed",
    "NULL": NULL,
}
_BEFORE_A_CONDITION = ("AND", "OR", "NOT", "(")
_BY_PAIR = {("=", "<"): "write <=", ("=", ">"): "write >=", ("==", "="): "write ="}


def for_token(tokens: list[str], index: int) -> str | None:
    """A hint that holds wherever in a filter this token is unexpected."""
    token, previous = tokens[index], tokens[index - 1] if index else ""
    if token == "'" and any(each in _CURLY_QUOTES for each in tokens[index + 1 : -1]):
        return _BY_TOKEN[_CURLY_QUOTES[0]]
    if hint := _BY_TOKEN.get(token.upper()) or _BY_PAIR.get((previous, token)):
        return hint
    if len(token) != 1:
        return None
    if not token.isprintable() or unicodedata.category(token) == "Mn":
        return f"delete the invisible character {_name_of(token)}"
    meant = _LOOKALIKES.get(token) or unicodedata.normalize("NFKC", token)
    if meant != token and meant.isascii():
        return f"this is {_name_of(token)}: write {meant}"
    return None


def after_condition(tokens: list[str], index: int) -> str | None:
    """Why a condition that was complete may be followed by this token."""
    token, previous = tokens[index], tokens[index - 1]
    if token == "(":
        if previous.upper() in CLOCKS:
            return NO_CLOCK
        return f"the functions are {', '.join(CALLABLE)}, ANY and ALL"
    if token == "," and previous[-1].isdigit() and tokens[index + 1][:1].isdigit():
        return "numbers have a decimal point and no commas, as in 1234.5"
    if token.startswith(":") and previous.isdigit():
        return "a time is text, and goes in single quotes: '12:30'"
    if NAME.match(token) and previous.startswith("'"):
        return "join conditions with AND or OR; a quote inside a string is written twice: 'it''s'"
    if NAME.match(token) and NAME.match(previous):
        if index < 2 or tokens[index - 2].upper() in _BEFORE_A_CONDITION:
            return "a name with a space goes in double quotes; join conditions with AND or OR"
        return f"join conditions with AND or OR, and put text in single quotes; {SHELL}"
    return None


def as_string(quoted_name: str) -> str:
    example = render_scalar(unquote(quoted_name)) if len(quoted_name) <= 30 else "'text'"
    return f"strings go in single quotes: {example if example.isprintable() else repr('text')}"


def _name_of(character: str) -> str:
    return f"U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()
