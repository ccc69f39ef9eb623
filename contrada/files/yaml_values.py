"""The kinds of value that the cluster file and the scenario file share, as pydantic types."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import BaseModel, ConfigDict, PlainValidator

from contrada.files.yaml_document import describe
from contrada.units import comma_hint

Parsed = TypeVar("Parsed")

MAX_PATH_LENGTH = 1024

_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# `20.0` is whole, but `20.000` is twenty thousand in much of the world.
_WHOLE_NUMBER = re.compile(r"([+-]?[0-9](?:_?[0-9]){0,17})(?:\.00?)?")
_WINDOWS_PATH = re.compile(r"[A-Za-z]:/|(?!/).*\\")
_SHELL_VARIABLE = re.compile(r"(?:^|/)(?:\$[A-Za-z_]\w*|%\w+%)(?:/|$)")


class Section(BaseModel):
    """One level of a file."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)


def from_text(parse: Callable[[str], Parsed], example: str) -> PlainValidator:
    def validate(value: object) -> Parsed:
        if not isinstance(value, str):
            raise ValueError(f"expected a value such as {example}, but found {describe(value)}")
        return parse(value)

    return PlainValidator(validate)


def parse_switch(text: str) -> bool:
    if text.lower() not in _SWITCHES:
        raise ValueError(f"write true or false, not {describe(text)}")
    return _SWITCHES[text.lower()]


def parse_whole_number(text: str) -> int:
    if (found := _WHOLE_NUMBER.fullmatch(text.strip())) is None:
        raise ValueError(
            f"expected a whole number, but found {describe(text)}: write up to 18 digits and "
            "nothing else, as in 20000"
        )
    return int(found[1])


def parse_number(text: str, least: float, most: float) -> float:
    try:
        number = float(text)
    except ValueError:
        hint = comma_hint(text) or "write it like 2 or 0.5"
        raise ValueError(f"expected a number, but found {describe(text)}: {hint}") from None
    if not least <= number <= most:
        raise ValueError(f"expected a finite number from {least:g} to {most:,.0f}, not {number:g}")
    return number


def path_like(example: str) -> PlainValidator:
    def parse(text: str) -> str:
        shown = describe(text)
        if not (text.strip() and text.isprintable()):
            raise ValueError(f"{shown} is not a path: write it like {example}")
        if len(text) > MAX_PATH_LENGTH:
            raise ValueError(f"{shown} is longer than the most, {MAX_PATH_LENGTH:,} characters")
        if _WINDOWS_PATH.match(text):
            raise ValueError(f"{shown} is a Windows path: write it with / and no drive: {example}")
        if _SHELL_VARIABLE.search(text):
            raise ValueError(f"{shown} has a shell's variable: write the path out, or start with ~")
        return text

    return from_text(parse, example)


def resolve_path(directory: Path, text: str) -> Path:
    return Path(os.path.abspath(directory / os.path.expanduser(text)))


Switch = Annotated[bool, from_text(parse_switch, "false")]
