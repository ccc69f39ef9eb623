"""Filters that are valid, but seldom what was meant. Most have lost their quotes to a shell."""

import re
from collections.abc import Iterator

from contrada.covering.language import hints, syntax
from contrada.covering.language.parser import parse
from contrada.covering.language.query_parser import parse_query

_DATE = re.compile(r"[0-9]{4} - [0-9]{2} - [0-9]{2}")
_WORDS = re.compile(r"[\w.]+( [-/] [\w.]+)*")
_NAME = re.compile(r"[^\W\d][\w.]*( - [\w.]+)+")
_MAX_SHOWN_CHARACTERS = 80


def first_warning(text: str, *, in_shell: bool = True) -> str | None:
    """Return a warning for someone who has just typed this valid filter, if it needs one."""
    return next(_warnings(text, in_shell), None)


def first_query_warning(text: str, *, in_shell: bool = True) -> str | None:
    """The same for a valid query."""
    parsed = parse_query(text, None)
    return first_warning(syntax.render(parsed[1]) if parsed else text, in_shell=in_shell)


def _warnings(text: str, in_shell: bool) -> Iterator[str]:
    tree = parse(text)
    if isinstance(tree, syntax.Attribute):
        name = syntax.render(tree)
        advice = f"; {hints.SHELL}, or it takes < and > for itself" if in_shell else ""
        yield f"`{name}` alone means {name} = TRUE{advice}"
    for node in syntax.walk(tree):
        yield from _dashed_name(node, text)
        match node:
            case syntax.Attribute(str(name)) if (
                name.upper().startswith("CURRENT_") and name.upper() in hints.CLOCKS
            ):
                yield f"`{name}` is read as an attribute's name: {hints.NO_CLOCK}"
            case syntax.Call("WITHIN") if any(
                180 < abs(start[0] - end[0]) < 360
                for polygon in node.prepared.polygons
                for start, end in polygon.edges()
            ):
                yield "an edge goes the long way round the Earth: to cross 180°, split the polygon"
            case syntax.Comparison(operator, syntax.Attribute(), value):
                yield from _unquoted(text, value, in_shell, is_equality=operator in ("=", "<>"))
            case syntax.Comparison(_, syntax.Literal(str()), syntax.Literal()):
                yield "this compares two constants: an attribute's name goes in double quotes"
            case syntax.Between(syntax.Attribute(), low, _):
                yield from _unquoted(text, low, in_shell, is_equality=False)
            case syntax.Like(_, pattern) if "*" in pattern and "%" not in pattern:
                yield "in LIKE, * is only a star: % stands for any run of characters"
            case syntax.Matches(_, pattern) if "*" in pattern.split("/"):
                yield "in MATCHES, * is only a star: + stands for one level, and # for the rest"


def _dashed_name(node: syntax.Node, text: str) -> Iterator[str]:
    """As `device-id` or `sensor-1`. Whoever means to subtract mostly puts spaces around it."""
    match node:
        case syntax.Comparison(_, syntax.Literal(), tested) | syntax.Comparison(_, tested):
            pass
        case syntax.Between(tested) | syntax.In(tested) | syntax.IsNull(tested):
            pass
        case _:
            return
    if not (isinstance(tested, syntax.Arithmetic) and _NAME.fullmatch(syntax.render(tested))):
        return
    typed = syntax.render(tested).replace(" ", "")
    if len(typed) <= _MAX_SHOWN_CHARACTERS and typed in text:
        path = ".".join(f'"{name}"' if "-" in name else name for name in typed.split("."))
        yield (
            f"`{typed}` is read as a subtraction. If it is a name, write {path}. "
            "If not, put spaces around the minus"
        )


def _unquoted(text: str, value: syntax.Node, in_shell: bool, is_equality: bool) -> Iterator[str]:
    if not isinstance(value, syntax.Attribute | syntax.Arithmetic):
        return
    printed = syntax.render(value)
    typed = printed.replace(" ", "")
    looks_like_text = _DATE.fullmatch(printed) or (is_equality and _WORDS.fullmatch(printed))
    if looks_like_text and len(typed) <= _MAX_SHOWN_CHARACTERS and typed in text:
        kind = "an attribute's name" if isinstance(value, syntax.Attribute) else "arithmetic"
        advice = f"; {hints.SHELL}" if in_shell else ""
        yield f"`{typed}` is read as {kind}. If it is text, write '{typed}'{advice}"
