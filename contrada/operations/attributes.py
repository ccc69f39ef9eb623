"""An event as it is typed for `pub` and `explain`: NAME=VALUE, or NAME:=JSON."""

import json
import math
import re
import shlex
from collections.abc import Iterable
from typing import Any

from contrada.errors import InputError

_JSON_SCALAR = re.compile(r"true|false|-?(?:0|[1-9][0-9]{0,99})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_LONGEST_SHOWN = 40


def parse_attributes(arguments: Iterable[str]) -> dict[str, Any]:
    attributes: dict[str, Any] = {}
    for argument in arguments:
        left, equals, text = argument.partition("=")
        name = left.removesuffix(":")
        if not (name and equals):
            raise InputError(
                f"{argument!r} is not NAME=VALUE: write price=99.5, with no spaces around the =, "
                "or to publish a file, use pub --file"
            )
        if name in attributes:
            raise InputError(f"{name!r} is given twice: for a list, write '{name}:=[1, 2]'")
        is_json = left != name or _is_json_scalar(text)
        try:
            attributes[name] = json.loads(text) if is_json else text
        except (ValueError, RecursionError):
            raise InputError(
                f"{text[:80]!r} after {name}:= is not JSON: for text, write {name}=VALUE, or "
                f"keep the quotes from the shell, as in '{name}:=\"42\"'"
            ) from None
    return attributes


def _is_json_scalar(text: str) -> bool:
    # No float holds 12e45678, so it is a hash or a part number rather than infinity.
    return bool(_JSON_SCALAR.fullmatch(text)) and abs(json.loads(text)) != math.inf


def dotted_name_note(event: dict[str, Any]) -> str | None:
    """A warning about the first name that a filter would take for a path, if there is one."""
    if "." not in "".join(event):
        return None
    for name, value in event.items():
        outer, *inner = name.split(".")
        if inner and all(map(str.isidentifier, [outer, *inner])):
            shown = json.dumps(value, ensure_ascii=False)
            nested = shown if len(shown) <= _LONGEST_SHOWN and shown.isprintable() else "..."
            for key in reversed(inner):
                nested = f'{{"{key}": {nested}}}'
            return (
                f"{name} is published as one flat name, which {name} in a filter does not match: "
                f'filter on "{name}", with the double quotes, or nest it, as in '
                f"{outer}:={shlex.quote(nested)}"
            )
    return None
