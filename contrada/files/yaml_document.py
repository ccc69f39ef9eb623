"""A YAML file whose every value knows its line, and the mistakes found in it so far.

YAML's own typing would turn `NO` into False and `010` into 8, so every scalar stays text here, and
a pydantic model converts it. Mistakes are collected, so that one run reports them all.
"""

import os
import re
import unicodedata
from collections.abc import Iterator
from typing import Any, TypeAlias, TypeVar

import pydantic
import yaml

from contrada.errors import FileError
from contrada.files.spelling import suggest
from contrada.files.text import read_text
from contrada.files.yaml_nodes import (
    MAX_DEPTH,
    MAX_VALUES,
    ODD_SPACES,
    TOO_DEEP,
    TOO_MANY,
    compose,
    line_of,
)
from contrada.protocol.limits import MIB
from contrada.units import comma_hint

MAX_LENGTH = 4 * MIB
MAX_MISTAKES = 100

Value: TypeAlias = "str | list[Value] | dict[str, Value] | None"
Place: TypeAlias = tuple[str | int, ...]
"""The keys and list positions that lead to a value."""

Model = TypeVar("Model", bound=pydantic.BaseModel)

# Curly quotes and invisible characters, but not the two joiners, which some scripts need.
_UNSEEN = "\u2018-\u201f\xad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff"
NEEDS_ESCAPE = re.compile(f"[{_UNSEEN}{ODD_SPACES}\x85\u2028\u2029]")
"""What a program that writes YAML for us must escape, beside what YAML itself asks."""

# These come in by pasting, and would change a token or a filter. U+2019 may be an apostrophe.
_PASTED = re.compile(
    rf"[{_UNSEEN}](?!(?<=\w\u2019)\w)|\A(?:[^']*'[^']*')*[^']*'[^']*[{ODD_SPACES}]"
)
# [1,2] is two numbers, but [1,000] and [0,5, 1] were not meant as YAML reads them.
_SPLIT_NUMBER = re.compile(r"(?=[^'\"]*\Z)(?=.*\d,\d)(?=.*(?:\d,0\d|, ))")
_SURROGATE = re.compile("[\ud800-\udfff]")
_COMMA_IN_BRACKETS = (
    "inside brackets, a comma ends the number: write 1.5 or 1000, or put a space after the comma"
)
_NOTHING = frozenset({"", "~", "null", "Null", "NULL"})
_EXPECTED = {
    "model_type": "keys with values",
    "dict_type": "keys with values",
    "list_type": "a list",
    "string_type": "a single value",
    "float_parsing": "a number, such as 2 or 0.5",
    "float_type": "a number, such as 2 or 0.5",
    "finite_number": "a finite number",
}


class YamlDocument:
    def __init__(self, path: str | os.PathLike[str], text: str | None = None) -> None:
        """Read the file. Raises FileError at once only if it is not YAML or is past a limit."""
        self.name = os.fspath(path)
        self._lines: dict[Place, int] = {}
        self._mistakes: dict[tuple[int, str], Place] = {}
        self._garbled: set[Place] = set()
        self._values_left = MAX_VALUES
        self._characters_left = MAX_LENGTH
        self._text = read_text(path, MAX_LENGTH) if text is None else text
        if len(self._text) > MAX_LENGTH:
            raise FileError(f"{self.name} is longer than {MAX_LENGTH:,} characters")
        root = compose(self.name, self._text)
        self.data: Value = None if root is None else self._convert(root, (), root, 0)

    def line(self, place: Place) -> int:
        """The line of a value, or of the nearest one around it that exists."""
        while place and place not in self._lines:
            place = place[:-1]
        return self._lines.get(place, 1)

    def complain(self, place: Place, message: str, line: int | None = None) -> None:
        """Note a mistake. Raises FileError if it is one too many to be worth going on."""
        if any(place[:length] in self._garbled for length in range(len(place) + 1)):
            return
        text = f"{describe_place(place)}: {message}" if place else message
        self._mistakes[line or self.line(place), text] = place
        if len(self._mistakes) >= MAX_MISTAKES:
            self.raise_mistakes()

    def has_mistake(self, place: Place) -> bool:
        """Whether one was found at or under `place`, so that its consequences need no mention."""
        return any(found[: len(place)] == place for found in self._mistakes.values())

    def raise_mistakes(self) -> None:
        if self._mistakes:
            ordered = sorted(self._mistakes, key=lambda mistake: mistake[0])
            lines = [f"{self.name}:{line}: {text}" for line, text in ordered]
            if len(lines) >= MAX_MISTAKES:
                lines.append(f"{self.name}: checking stopped after {MAX_MISTAKES} mistakes")
            raise FileError("\n".join(lines))

    def validate(self, model: type[Model], value: object, place: Place) -> Model | None:
        """Note what `model` refuses, and return the rest, so that checking can go on.

        Returns None if too little is left. Validate nested models by calls of their own.
        """
        try:
            return model.model_validate(value)
        except pydantic.ValidationError as error:
            details = error.errors()
        for detail in details:
            self.complain((*place, *detail["loc"]), _explain(dict(detail), model))
        if not isinstance(value, dict):
            return None
        refused = {detail["loc"][0] for detail in details if detail["loc"]}
        try:
            return model.model_validate({key: value[key] for key in value if key not in refused})
        except pydantic.ValidationError:
            return None

    def _spend(self, node: yaml.Node, depth: int) -> None:
        # Aliases share nodes, so a small file can stand for a huge or endless one.
        self._values_left -= 1
        self._characters_left -= len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        where = f"{self.name}:{line_of(node)}: with aliases expanded, the file"
        if self._values_left < 0:
            raise FileError(f"{where} has {TOO_MANY}")
        if self._characters_left < 0:
            raise FileError(f"{where} is longer than {MAX_LENGTH:,} characters: use fewer aliases")
        if depth > MAX_DEPTH:
            raise FileError(f"{where} contains itself, or is {TOO_DEEP}")

    def _convert(self, node: yaml.Node, place: Place, label: yaml.Node, depth: int) -> Value:
        self._spend(node, depth)
        self._lines[place] = line_of(label)
        if isinstance(node, yaml.ScalarNode):
            if fault := self._bad_character(node):
                self._reject(place, fault)
            return None if not node.style and node.value in _NOTHING else str(node.value)
        if isinstance(node, yaml.SequenceNode):
            is_flat = node.flow_style and all(
                isinstance(item, yaml.ScalarNode) for item in node.value
            )
            if is_flat and _SPLIT_NUMBER.match(self._as_saved(node)):
                self._reject(place, _COMMA_IN_BRACKETS)
            return [
                self._convert(item, (*place, index), item, depth + 1)
                for index, item in enumerate(node.value)
            ]
        converted: dict[str, Value] = {}
        for name, key, value in self._entries(node, place, depth):
            if name not in converted:
                converted[name] = self._convert(value, (*place, name), key, depth + 1)
        return converted

    def _entries(
        self, node: yaml.Node, place: Place, depth: int
    ) -> Iterator[tuple[str, yaml.Node, yaml.Node]]:
        """A map's own entries, then those that `<<` merges in. The first of each name counts."""
        first_lines: dict[str, int] = {}
        merged: list[yaml.Node] = []
        name = ""
        for key, value in node.value:
            self._spend(key, depth)
            if not isinstance(key, yaml.ScalarNode):
                self.complain(place, "a key must be a plain name", line_of(key))
            elif key.value == "<<" and not key.style:
                merged += value.value if isinstance(value, yaml.SequenceNode) else [value]
            elif name and key.value[:1].isdigit() and value.start_mark.index == key.end_mark.index:
                self._reject((*place, name), _COMMA_IN_BRACKETS)
            elif fault := self._bad_character(key):
                self.complain(place, fault, line_of(key))
            elif not key.value.isprintable():
                self.complain(place, "a key holds a line break or control character", line_of(key))
            elif (name := str(key.value)) in first_lines:
                message = f"given twice, first on line {first_lines[name]}: keep one"
                self.complain((*place, name), message, line_of(key))
            else:
                first_lines[name] = line_of(key)
                yield name, key, value
        for other in merged:
            self._spend(other, depth)
            if isinstance(other, yaml.MappingNode):
                yield from self._entries(other, place, depth + 1)
            else:
                self.complain(place, "<< takes a map, as in <<: *defaults", line_of(other))

    def _bad_character(self, scalar: yaml.Node) -> str | None:
        """An escape such as "\\u201c" gets through. No message quotes the value, a secret maybe."""
        if _SURROGATE.search(scalar.value):
            return "an escape here is half a character: write it whole, as in \\U0001F600"
        if found := _PASTED.search(self._as_saved(scalar)):
            name = f"U+{ord(found[0][-1]):04X} {unicodedata.name(found[0][-1], '')}".rstrip()
            return f"this holds {name}: type it again, with straight quotes and plain spaces"
        return None

    def _reject(self, place: Place, message: str) -> None:
        """Note a mistake in how a value is written. Its meaning then draws no more complaints."""
        self.complain(place, message)
        self._garbled.add(place)

    def _as_saved(self, node: yaml.Node) -> str:
        return self._text[node.start_mark.index : node.end_mark.index]


def describe(value: object) -> str:
    """A value, as a message names it."""
    if isinstance(value, dict):
        return "keys with values"
    if isinstance(value, list):
        return "a list"
    return "nothing" if value is None else repr(str(value)[:80])


def describe_place(place: Place) -> str:
    """Write a place as a message shows it, such as `links[2].cost`."""
    parts = (f"[{part}]" if isinstance(part, int) else f".{part[:80]}" for part in place)
    return "".join(parts).removeprefix(".")


def _explain(detail: dict[str, Any], model: type[pydantic.BaseModel]) -> str:
    kind, found = detail["type"], describe(detail["input"])
    if kind == "extra_forbidden":
        key = str(detail["loc"][-1])
        if ":" in key:
            return "unknown key: put a space after its colon"
        known = [field.alias or name for name, field in model.model_fields.items()]
        return f"unknown key: {suggest(key, known)}"
    if kind == "missing":
        field = model.model_fields.get(detail["loc"][-1])
        return f"missing: add {field.description if field and field.description else 'it'}"
    if kind == "value_error":
        return str(detail["ctx"]["error"])
    if kind in _EXPECTED:
        hint = comma_hint(detail["input"]) if kind == "float_parsing" else None
        return f"expected {_EXPECTED[kind]}, but found {found}" + (f": {hint}" if hint else "")
    return f"{detail['msg'].replace('Input should', 'must')}, but found {found}"
