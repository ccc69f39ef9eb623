"""How large a filter may be. A broker takes in each filter at one go, and does nothing meanwhile.

Length alone says little of that work: a long list is cheap, and many short conditions are dear.
So there is a limit on tokens too, which is checked before the parser spends anything.
"""

import re
from collections.abc import Iterator

from contrada.covering.language.tokens import NUMBER, QUOTED_NAME, STRING, TOKEN, error_at, path_of

MAX_LENGTH = 1_000_000
MAX_TOKENS = 40_000
MAX_NESTING = 64
MAX_CALL_NESTING = 8
MAX_PATH_NAMES = 32
MAX_SELECTION_LENGTH = 4096
MAX_COLUMNS = 64
LEAST_WINDOW_MILLISECONDS = 100

_PATTERNS = ("LIKE", "ILIKE", "MATCHES", "REGEXP")
_AREAS = ("'POLYGON((", "'MULTIPOLYGON(((")
_COUNTED_VALUES = 16
_VALUE = rf"[-+]?(?>{STRING}|{NUMBER}|:\w+|(?i:TRUE|FALSE)\b)"
_COUNTED = re.compile(rf"(?:,\s*{_VALUE}\s*){{{_COUNTED_VALUES},}}|{TOKEN.pattern}")
_BRACKET = re.compile(f"[()]|{STRING}|{QUOTED_NAME}")
_SURROGATE = re.compile("[\ud800-\udfff]")


def check_limits(text: str) -> None:
    """Refuse text that is too large or too deep to parse, or that cannot be sent as UTF-8."""
    check_length(text)
    if not text.isascii() and (found := _SURROGATE.search(text)):
        hint = "a lone surrogate usually means that bytes were decoded with the wrong encoding"
        raise error_at(text, found.start(), "this is not valid Unicode", hint)
    if text.count("(") > MAX_NESTING:
        _check_nesting(text)
    if len(text) > MAX_TOKENS:
        count_tokens(text)


def check_length(text: str) -> None:
    if len(text) > MAX_LENGTH:
        problem = f"the filter has {len(text):,} characters, and the limit is {MAX_LENGTH:,}"
        raise error_at(text, MAX_LENGTH, problem, "split it into several filters")


def count_tokens(text: str) -> int:
    """Count the tokens, which never exceed the text's length. Raises FilterError past the limit."""
    count = 0
    for offset, weight in _weights(text):
        count += weight
        if count > MAX_TOKENS:
            problem = f"here the filter passes the limit of {MAX_TOKENS:,} tokens"
            hint = "list values with IN, or give the alternatives to subscribe_many as filters"
            raise error_at(text, offset, problem, hint)
    return count


def _weights(text: str) -> Iterator[tuple[int, int]]:
    """Where each token starts, and how many it counts for."""
    is_pattern = False
    for found in _COUNTED.finditer(text):
        token, weight = found[0], 1
        if token[0] == "," and len(token) > 1:
            weight = 2 * _COUNTED_VALUES
        elif token[0] == "'":
            weight = max(1, len(token) // 2) if is_pattern else 1
            weight += token.count(",") if token.startswith(_AREAS) else 0
        elif "." in token and token[0] not in ".0123456789":
            weight = 1 if isinstance(path := path_of(token), str) else len(path)
        is_pattern = token.upper() in _PATTERNS or (is_pattern and token == "(")
        yield found.start(), weight


def _check_nesting(text: str) -> None:
    depth = 0
    for found in _BRACKET.finditer(text):
        depth += (found[0] == "(") - (found[0] == ")")
        if depth > MAX_NESTING:
            problem = f"parentheses nest deeper than the limit of {MAX_NESTING}"
            hint = "a chain such as a OR b OR c needs no parentheses, however long it is"
            raise error_at(text, found.start(), problem, hint)
