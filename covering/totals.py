"""What a query of totals asks for: its columns, its groups and its windows."""

from dataclasses import dataclass
from typing import NamedTuple

from contrada.covering.language import syntax
from contrada.covering.language.selection import Names, Selection

FUNCTIONS = ("COUNT", "SUM", "MIN", "MAX", "AVG", "LAST")
WINDOW_NAMES = ("window_start", "window_end", "complete")
"""Every row has these too."""

_UNITS = (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1))


class Column(NamedTuple):
    function: str | None
    """None for an attribute that is grouped by."""
    path: Names
    """Empty for `COUNT(*)`."""
    alias: str | None = None

    @property
    def name(self) -> Names:
        """Where it stands in a row."""
        if self.alias is not None:
            return (self.alias,)
        return ("_".join((self.function.lower(), *self.path)),) if self.function else self.path

    def __str__(self) -> str:
        text = spelled(self.path) if self.path else "*"
        text = f"{self.function}({text})" if self.function else text
        return text if self.alias is None else f"{text} AS {spelled((self.alias,))}"


@dataclass(frozen=True, slots=True)
class Totals:
    columns: tuple[Column, ...]
    groups: tuple[Names, ...]
    every_microseconds: int

    @property
    def reads(self) -> Selection:
        """The attributes that it groups by or adds up."""
        return Selection.of([*self.groups, *(each.path for each in self.columns if each.path)])

    def window_of(self, microseconds: int) -> int:
        """The start of the window that holds this time."""
        return microseconds - microseconds % self.every_microseconds

    def text(self, where: str = "") -> str:
        """The whole query, with this clause in its place."""
        groups = f" GROUP BY {', '.join(map(spelled, self.groups))}" if self.groups else ""
        length = self.every_microseconds // 1000
        every = next(f"{length // size}{unit}" for unit, size in _UNITS if not length % size)
        return f"SELECT {', '.join(map(str, self.columns))}{where}{groups} EVERY {every}"


def spelled(path: Names) -> str:
    return syntax.render(syntax.Attribute(path if path[1:] else path[0]))
