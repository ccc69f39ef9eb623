"""From YAML text to its nodes, or to one message about why it is not YAML.

Spaces of every kind count as the plain one, and so do tabs, except in indentation. Each is replaced
one for one, so that a node's marks also point into the text as it was saved.
"""

import re
from typing import Any

import yaml

from contrada.errors import FileError

MAX_VALUES = 200_000
MAX_DEPTH = 32
TOO_MANY = f"more than {MAX_VALUES:,} keys and values, which is the most: remove some"
TOO_DEEP = f"nested more than {MAX_DEPTH} deep, which is the most: check the brackets"

ODD_SPACES = "\t\xa0\u2000-\u200a\u202f\u205f\u3000"

_ODD_SPACE = re.compile(f"[{ODD_SPACES}]")
_TAB_INDENT = re.compile(r"^ *+\t[ \t]*+[^\s#]", re.MULTILINE)
# YAML breaks lines at the last three and editors do not, so a comment could hide a setting.
_CONTROL = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff\u2028\u2029]")
_HARMLESS_TAGS = {
    f"tag:yaml.org,2002:{kind}" for kind in ["str", "int", "float", "bool", "map", "seq"]
}
_SYNTAX_HINTS = (
    (r"^\s*```", "remove the ``` lines around the text"),
    (r"[{\[,][^\"']*\$\{", 'inside brackets, quote the variable: "${NAME}"'),
    (r":\s+\[[0-9a-fA-F]*:[0-9a-fA-F:]*\]:", 'quote an IPv6 address: "[::1]:7470"'),
    ("[\u2018\u2019\u201c-\u201e]", "use straight quotes, not curly ones"),
    (r'"[^"]*\\', "a backslash in double quotes is written twice; in a path, write /"),
    (r"^\s*[\w-]+:[^\s]", "put a space after the colon"),
    (r":\s+[*&!%@`|>]\S", "quote a value that starts with punctuation"),
    (r"""^[^{"]*: ('[^']*'\w|[^"']+'[^']*: )""", "put double quotes around the whole value"),
    (r'^[^{]*: "[^"]*" *[^\s#]', "put the value on a line of its own, after >-"),
)
# The parser's messages quote the text that they stumbled on, which may be part of a secret.
_MAY_HOLD_SECRETS = re.compile(r"\b(users|token)\b")
_EXCERPT = re.compile(
    r"""(, but found|(?<=alias)|(?<=anchor)|(?<=handle)|(?<=character)) (['"]).+\2"""
)


def compose(name: str, text: str) -> yaml.Node | None:
    """The root of the file's one document. Raises FileError."""
    # In JSON, which is also YAML, indentation means nothing.
    if not text.lstrip().startswith("{") and (tab := _TAB_INDENT.search(text)):
        message = "not valid YAML: indent with spaces, not tabs"
        raise FileError(f"{name}:{_line_at(text, tab.start())}: {message}")
    if control := _CONTROL.search(text):
        message = f"remove the control character here, U+{ord(control[0]):04X}"
        raise FileError(f"{name}:{_line_at(text, control.start())}: {message}")
    text = _ODD_SPACE.sub(" ", text)
    composer = _Composer(name, text)
    try:
        return composer.only_document()
    except yaml.MarkedYAMLError as error:
        raise FileError(f"{name}:{_explain_syntax(error, text)}") from None
    except FileError:
        raise
    except (ValueError, OverflowError):
        message = "not valid YAML: a number in this escape or directive is out of range"
        raise FileError(f"{name}:{composer.line + 1}: {message}") from None


def line_of(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


class _Composer(yaml.BaseLoader):
    """Counts as it goes, since the nodes of a file that is past a limit may not fit in memory."""

    def __init__(self, name: str, text: str) -> None:
        super().__init__(text)
        self._file_name = name
        self._values = 0
        self._depth = 0

    def only_document(self) -> yaml.Node | None:
        root = None
        while self.check_node():
            node = self.get_node()
            if node is None or (isinstance(node, yaml.ScalarNode) and not node.value):
                continue
            if root is not None:
                message = "another document starts here: remove the --- above it"
                raise FileError(f"{self._file_name}:{line_of(node)}: {message}")
            root = node
        return root

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        where = f"{self._file_name}:{event.start_mark.line + 1}"
        self._values += 1
        if self._values > MAX_VALUES:
            raise FileError(f"{where}: {TOO_MANY}")
        if self._depth > MAX_DEPTH:
            raise FileError(f"{where}: {TOO_DEEP}")
        if (tag := getattr(event, "tag", None)) and tag not in _HARMLESS_TAGS:
            # Otherwise `! (kind = 'a')` would lose its negation, and `!secret db` would be "db".
            raise FileError(
                f"{where}: YAML takes a leading ! for a tag, and tags are not read: "
                "quote the value, or in a filter write NOT"
            )
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


def _line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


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
            return f"{message[:300]}; {hint}"
    return f"{message[:300]}; check the indentation, brackets and quotes"
