"""Slips of typing and pasting that are valid YAML, but do not mean what they seem to.

Each is judged from the text as it was saved, so an escape such as "\\u201c" always gets through.
No message quotes a value, which may be a secret.
"""

import itertools
import re
from collections.abc import Sequence

import yaml

from contrada.files.yaml_nodes import ODD_SPACES

_CURLY = "\u2018-\u201f"
# The two joiners, U+200C and U+200D, are missing because some scripts need them.
_INVISIBLE = "\xad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff"

NEEDS_ESCAPE = re.compile(f"[{_CURLY}{_INVISIBLE}{ODD_SPACES}\x85\u2028\u2029]")
"""What a program that writes YAML for us must escape, beside what YAML itself asks."""

SPLIT_NUMBER = (
    "inside brackets, a comma ends the number: write 1.5 or 1000, or put a space after the comma"
)

# Between letters, U+2019 is an apostrophe.
_CURLY_QUOTE = re.compile(rf"[{_CURLY}](?!(?<=\w\u2019)\w)")
_INVISIBLE_CHARACTER = re.compile(f"[{_INVISIBLE}]")
_ODD_SPACE = re.compile(f"[{ODD_SPACES}]")
_DIGITS = re.compile(r"[0-9.]*[0-9]")
_PADDED = re.compile(r"0[0-9]")


def unseen_slip(saved: str) -> str | None:
    """What is wrong with a scalar that was saved as this."""
    if _CURLY_QUOTE.search(saved):
        return "replace the curly quotes with straight ones, ' or \""
    if found := _INVISIBLE_CHARACTER.search(saved):
        return f"there is an invisible character here, U+{ord(found[0]):04X}: type it again"
    # In a filter's string, it is as likely to be meant as not.
    if found := _ODD_SPACE.search("".join(saved.split("'")[1::2])):
        return f"between the quotes is a special space, U+{ord(found[0]):04X}: type a plain one"
    return None


def without_slips(value: str) -> str:
    """What was probably meant, so that one slip leads to no further complaints."""
    return _INVISIBLE_CHARACTER.sub("", _CURLY_QUOTE.sub("", value))


def is_split_number(first: yaml.Node, second: yaml.Node) -> bool:
    """Whether these neighbours inside brackets were written like `1,5`."""
    return (
        all(isinstance(node, yaml.ScalarNode) and not node.style for node in (first, second))
        and _gap(first, second) == 1
        and bool(_DIGITS.fullmatch(first.value) and _DIGITS.match(second.value))
    )


def has_split_number(items: Sequence[yaml.Node]) -> bool:
    """`[1,2]` is two numbers. But `[1,000]` is one, and `[0,5, 1]` is two."""
    pairs = [pair for pair in itertools.pairwise(items) if _gap(*pair) > 0]
    split = [second for first, second in pairs if is_split_number(first, second)]
    is_spaced = any(_gap(*pair) > 1 for pair in pairs)
    return any(is_spaced or _PADDED.match(second.value) for second in split)


def _gap(first: yaml.Node, second: yaml.Node) -> int:
    """The characters between two nodes on one line, or else 0."""
    end, start = first.end_mark, second.start_mark
    return int(start.index - end.index) if start.line == end.line else 0
