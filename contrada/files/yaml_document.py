"""A YAML file whose every value knows its line, and the mistakes found in it so far.

YAML's own typing would turn `NO` into False and `010` into 8, so every scalar stays text here, and
a pydantic model converts it. Mistakes are collected, so that one run reports them all.
"""

import os
import re
from collections.abc import Iterator
from typing import Any, TypeAlias, TypeVar

import pydantic
import yaml

from contrada.errors import FileError
from contrada.files.spelling import suggest
from contrada.files.text import read_text
from contrada.protocol.limits import MIB

MAX_LENGTH = 4 * MIB
MAX_VALUES = 200_000
MAX_DEPTH = 32

Value: TypeAlias = "str | list[Value] | dict[str, Value] | None"
Place: TypeAlias = tuple[str | int, ...]
"""The keys and list positions that lead to a value."""

Model = TypeVar("Model", bound=pydantic.BaseModel)

_NOTHING = frozenset({"", "~", "null", "Null", "NULL"})
_EXPECTED = {
    "model_type": "keys with values",
    "dict_type": "keys with values",
    "list_type": "a list",
    "string_type": "a single value",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "float_parsing": "a number, such as 2 or 0.5",
    "float_type": "a number, such as 2 or 0.5",
    "finite_number": "a finite number",
}
_SYNTAX_HINTS = (
    (r"\t", "YAML takes spaces, not tabs"),
    (r"[{\[,][^\"']*\$\{", 'inside brackets, quote the variable: "${NAME}"'),
    (r":\s+\[[0-9a-fA-F]*:[0-9a-fA-F:]*\]:", 'quote an IPv6 address: "[::1]:7470"'),
    ("[\u2018\u2019\u201c\u201d]", "use straight quotes, not curly ones"),
    (r"^\s*[\w-]+:[^\s]", "put a space after the colon"),
    (r":\s+[*&!%@`|>]\S", "quote a value that starts with punctuation"),
)
# The parser's messages quote the text that they stumbled on, which may be part of a secret.
_MAY_HOLD_SECRETS = re.compile(r"\b(users|token)\b")
_EXCERPT = re.compile(
    r"""(, but found|(?<=alias)|(?<=anchor)|(?<=handle)|(?<=character)) (['"]).+\2"""
)


class YamlDocument:
    def __init__(self, path: str | os.PathLike[str], text: str | None = None) -> None:
        """Read the file. Raises FileError at once only if it is not YAML or is past a limit."""
        self.name = os.fspath(path)
        self._lines: dict[Place, int] = {}
        self._mistakes: dict[tuple[int, str], Place] = {}
        self._values_left = MAX_VALUES
        text = read_text(path, MAX_LENGTH) if text is None else text
        # Text copied from a web page is often indented with no-break spaces.
        root = self._compose(text.replace("\xa0", " "))
        self.data: Value = None if root is None else self._convert(root, (), root, 0)

    def line(self, place: Place) -> int:
        """The line of a value, or of the nearest one around it that exists."""
        while place and place not in self._lines:
            place = place[:-1]
        return self._lines.get(place, 1)

    def complain(self, place: Place, message: str, line: int | None = None) -> None:
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)
        text = f"{key.removeprefix('.')}: {message}" if key else message
        self._mistakes[line or self.line(place), text] = place

    def has_mistake(self, place: Place) -> bool:
        """Whether one was found at or under `place`, so that its consequences need no mention."""
        return any(found[: len(place)] == place for found in self._mistakes.values())

    def raise_mistakes(self) -> None:
        if self._mistakes:
            ordered = sorted(self._mistakes, key=lambda mistake: mistake[0])
            raise FileError("\n".join(f"{self.name}:{line}: {text}" for line, text in ordered))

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

    def _compose(self, text: str) -> yaml.Node | None:
        try:
            root: yaml.Node | None = yaml.compose(text, Loader=yaml.BaseLoader)
        except yaml.MarkedYAMLError as error:
            raise FileError(f"{self.name}:{_explain_syntax(error, text)}") from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise FileError(f"{self.name}:{line}: remove the control character here") from None
        except (ValueError, OverflowError) as error:
            raise FileError(f"{self.name}: not valid YAML: {error}") from None
        except RecursionError:
            raise FileError(f"{self.name}: nested more than {MAX_DEPTH} deep") from None
        return root

    def _spend(self, node: yaml.Node, depth: int) -> None:
        # Aliases share nodes, so a small file can stand for a huge or endless one.
        self._values_left -= 1
        where = f"{self.name}:{_line_of(node)}"
        if self._values_left < 0:
            raise FileError(f"{where}: more than {MAX_VALUES:,} values, once aliases are expanded")
        if depth > MAX_DEPTH:
            raise FileError(f"{where}: nested more than {MAX_DEPTH} deep, or it contains itself")

    def _convert(self, node: yaml.Node, place: Place, label: yaml.Node, depth: int) -> Value:
        self._spend(node, depth)
        self._lines[place] = _line_of(label)
        if isinstance(node, yaml.ScalarNode):
            return None if not node.style and node.value in _NOTHING else str(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [
                self._convert(item, (*place, index), item, depth + 1)
                for index, item in enumerate(node.value)
            ]
        converted: dict[str, Value] = {}
        for key, value in self._entries(node, place, depth):
            if key.value not in converted:
                converted[key.value] = self._convert(value, (*place, key.value), key, depth + 1)
        return converted

    def _entries(
        self, node: yaml.Node, place: Place, depth: int
    ) -> Iterator[tuple[yaml.Node, yaml.Node]]:
        """A map's own entries, then those that `<<` merges in. The first of each key counts."""
        first_lines: dict[str, int] = {}
        merged: list[yaml.Node] = []
        for key, value in node.value:
            self._spend(key, depth)
            if not isinstance(key, yaml.ScalarNode):
                self.complain(place, "a key must be a plain name", _line_of(key))
            elif key.value == "<<" and not key.style:
                merged += value.value if isinstance(value, yaml.SequenceNode) else [value]
            elif key.value in first_lines:
                message = f"given twice, first on line {first_lines[key.value]}: keep one"
                self.complain((*place, key.value), message, _line_of(key))
            else:
                first_lines[key.value] = _line_of(key)
                yield key, value
        for other in merged:
            self._spend(other, depth)
            if isinstance(other, yaml.MappingNode):
                yield from self._entries(other, place, depth + 1)
            else:
                self.complain(place, "<< takes a map, as in <<: *defaults", _line_of(other))


def describe(value: object) -> str:
    """A value, as a message names it."""
    if isinstance(value, dict):
        return "keys with values"
    if isinstance(value, list):
        return "a list"
    return "nothing" if value is None else repr(str(value)[:80])


def _line_of(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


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
        return f"expected {_EXPECTED[kind]}, but found {found}"
    return f"{detail['msg'].replace('Input should', 'must')}, but found {found}"


def _explain_syntax(error: yaml.MarkedYAMLError, text: str) -> str:
    marks = [mark for mark in (error.problem_mark, error.context_mark) if mark is not None]
    message = f"{marks[0].line + 1 if marks else 1}: not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        message += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    if _MAY_HOLD_SECRETS.search(text):
        message = _EXCERPT.sub("", message)
    lines = text.split("\n")
    suspects = [lines[mark.line] for mark in marks if mark.line < len(lines)]
    for pattern, hint in _SYNTAX_HINTS:
        if any(re.search(pattern, line[:1000]) for line in suspects):
            return f"{message}; {hint}"
    return f"{message}; check the indentation, brackets and quotes"
