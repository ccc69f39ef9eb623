"""Splitting a filter into tokens, and errors that point into it."""

import re
from itertools import islice

from contrada.covering.language.syntax import WORD, Path
from contrada.errors import FilterError

_SHOWN_CHARACTERS = 80
STRING = r"'[^']*(?:''[^']*)*'"
QUOTED_NAME = r'"[^"]*(?:""[^"]*)*"'
NAME = re.compile(f"{WORD}|{QUOTED_NAME}")
# A number takes the letters that follow it along, so that `1st` is refused as a whole.
NUMBER = r"0[xX]\w*|\.?[0-9][\w.]*(?:(?<=[eE])[+-][0-9][\w.]*)*"
TOKEN = re.compile(
    rf"(?:{NAME.pattern})(?:\.(?:{NAME.pattern}))*|{STRING}|{NUMBER}|:\w+|[<>!=]=|<>|&&|\|\||\S"
)
_is_fraction = re.compile(r"[0-9]+\.[0-9]+").fullmatch
is_quoted_name = re.compile(QUOTED_NAME).fullmatch


def split_tokens(text: str) -> list[str]:
    """The tokens, then an empty one. Their positions are worked out only for an error."""
    tokens = TOKEN.findall(text)
    tokens.append("")
    return tokens


def unquote(token: str) -> str:
    """What a string or a quoted name stands for."""
    quote = token[0]
    return token[1:-1].replace(quote * 2, quote)


def plain_constant(token: str) -> str | int | float | None:
    """The value of a string or of a short decimal number, which cannot be at fault."""
    if token.isdigit():
        is_plain = len(token) < 19 and token.isascii() and (token[0] != "0" or token == "0")
        return int(token) if is_plain else None
    if len(token) > 1 and token[0] == "'":
        return unquote(token)
    return float(token) if "." in token and _is_fraction(token) else None


def path_of(token: str) -> Path:
    if '"' in token:
        names = [unquote(name) if name[0] == '"' else name for name in NAME.findall(token)]
    else:
        names = token.split(".")
    return names[0] if len(names) == 1 else tuple(names)


def error_at_token(text: str, index: int, problem: str, hint: str) -> FilterError:
    found = next(islice(TOKEN.finditer(text), index, None), None)
    return error_at(text, found.start() if found else len(text.rstrip()), problem, hint)


def error_at(text: str, offset: int, problem: str, hint: str) -> FilterError:
    line_start = text.rfind("\n", 0, offset) + 1
    line = text[line_start:].partition("\n")[0]
    position = offset - line_start
    start = max(0, position - _SHOWN_CHARACTERS // 2) if len(line) > _SHOWN_CHARACTERS else 0
    end = start + _SHOWN_CHARACTERS
    before = "..." if start else ""
    after = "..." if end < len(line) else ""
    shown = "".join(c if c.isprintable() else " " for c in line[start:end])
    caret = " " * (len(before) + position - start) + "^"
    place = f"column {position + 1}"
    if "\n" in text.rstrip():
        line_number = text.count("\n", 0, offset) + 1
        place = f"line {line_number}, {place}"
    message = f"bad filter at {place}: {problem}\n  {before}{shown}{after}\n  {caret}\nhint: {hint}"
    return FilterError(message, position + 1, hint)


def describe(token: str) -> str:
    """A token as an error message names it."""
    if not token:
        return "the end of the filter"
    shown = token if len(token) <= 30 else token[:27] + "..."
    return f"`{shown}`" if shown.isprintable() else ascii(shown)
