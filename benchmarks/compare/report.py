"""The tables, and their place in the manual."""

import math
import statistics
from pathlib import Path

from benchmarks.compare.results import Line, Result

START, END = "<!-- generated: start -->", "<!-- generated: end -->"
HEADING = "| Work | Contrada | Beside | Ratio | Target | |\n|---|--:|--:|--:|--:|---|"


def number(figure: float) -> str:
    """Three significant digits, with no exponent."""
    if not figure:
        return "0"
    places = 2 - math.floor(math.log10(abs(figure)))
    text = f"{round(figure, places):,.{max(0, places)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _figures(runs: list[float]) -> str:
    spread = f" ({number(min(runs))} to {number(max(runs))})" if len(runs) > 1 else ""
    return number(statistics.median(runs)) + spread


def _target(line: Line) -> str:
    if (target := line.target) is None:
        return ""
    unit = "x" if target.is_ratio else f" {line.unit}"
    return f"{'≥' if target.is_floor else '≤'} {number(target.bound)}{unit}"


def table_line(line: Line) -> str:
    absent = f"not run; needs {line.why_not_run}"
    if line.why_stopped:
        absent = f"stopped at {line.why_stopped}"
    cells = [
        f"{line.work} ({line.unit})",
        _figures(line.ours) if line.ours else absent,
        line.other and f"{line.other}: {_figures(line.theirs) if line.theirs else absent}",
        "" if line.ratio is None else f"{number(line.ratio)}x",
        _target(line),
        "**missed**" if line.verdict == "missed" else line.verdict,
    ]
    return f"| {' | '.join(cells)} |"


def render(sections: dict[str, list[str]], results: dict[str, Result], images: list[str]) -> str:
    """`sections` has the names of the rows under each title."""
    verdicts = [line.verdict for result in results.values() for line in result.lines]
    counts = (f"{verdicts.count(v)} {v}" for v in ("met", "missed", "not run") if v in verdicts)
    parts = [f"Targets: {', '.join(counts) or 'none'}.", *images]
    for title, names in sections.items():
        lines = [line for name in names if name in results for line in results[name].lines]
        if lines:
            parts += [f"### {title}", "\n".join([HEADING, *map(table_line, lines)])]
    settings: dict[str, list[str]] = {}
    for name, result in results.items():
        settings.setdefault(result.setting, []).append(f"`{name}`")
    for setting, names in settings.items():
        which = f" ({', '.join(names)})" if len(settings) > 1 else ""
        parts.append(f"Measured on {setting}{which}.")
    return "\n\n".join(parts)


def write(page: Path, text: str) -> None:
    """Replace what stands between the markers, or make a page of it."""
    old = page.read_text() if page.exists() else START + END
    if START not in old or END not in old:
        raise SystemExit(f"{page} needs the lines {START} and {END}")
    page.write_text(f"{old.partition(START)[0]}{START}\n\n{text}\n\n{END}{old.partition(END)[2]}")
