"""What a row measured, whether that meets its target, and the file that keeps it."""

import dataclasses
import json
import statistics
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Target:
    bound: float
    is_floor: bool
    is_ratio: bool = True
    """Whether it bounds Contrada's figure divided by the other, or that figure itself."""


def at_least(bound: float, is_ratio: bool = True) -> Target:
    return Target(bound, True, is_ratio)


def at_most(bound: float, is_ratio: bool = True) -> Target:
    return Target(bound, False, is_ratio)


@dataclass
class Line:
    """A line of the table. Each list has a figure for every run."""

    work: str
    unit: str
    ours: list[float]
    other: str = ""
    theirs: list[float] = dataclasses.field(default_factory=list)
    target: Target | None = None
    why_not_run: str = ""
    why_stopped: str = ""
    """The cap that ended the run, which then has no figure and misses its target."""

    @property
    def ratio(self) -> float | None:
        if not (self.ours and self.theirs and statistics.median(self.theirs)):
            return None
        return statistics.median(self.ours) / statistics.median(self.theirs)

    @property
    def verdict(self) -> str:
        if self.target is None:
            return ""
        if self.why_stopped:
            return "missed"
        ours = statistics.median(self.ours) if self.ours else None
        figure = self.ratio if self.target.is_ratio else ours
        if figure is None:
            return "not run"
        bound = self.target.bound
        return "met" if (figure >= bound if self.target.is_floor else figure <= bound) else "missed"


@dataclass
class Result:
    setting: str
    """The hardware and the versions."""
    lines: list[Line]


def load(path: Path) -> dict[str, Result]:
    def line(target: dict | None, **fields) -> Line:
        return Line(target=target and Target(**target), **fields)

    rows = json.loads(path.read_text()) if path.exists() else {}
    return {
        name: Result(row["setting"], [line(**fields) for fields in row["lines"]])
        for name, row in rows.items()
    }


def save(path: Path, results: dict[str, Result]) -> None:
    """One line of text for each line of the table, so that a rerun makes a readable diff."""

    def line_text(line: Line) -> str:
        fields = dataclasses.asdict(line)
        for side in ("ours", "theirs"):
            fields[side] = [float(f"{figure:.6g}") for figure in fields[side]]
        return "  " + json.dumps(fields, ensure_ascii=False)

    def row_text(name: str, result: Result) -> str:
        lines = ",\n".join(map(line_text, result.lines))
        return f'"{name}": {{"setting": {json.dumps(result.setting)}, "lines": [\n{lines}\n]}}'

    rows = ",\n".join(row_text(*each) for each in results.items())
    path.write_text(f"{{\n{rows}\n}}\n")
