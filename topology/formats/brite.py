"""The output of the BRITE topology generator."""

import re

from contrada.topology.formats.builder import GraphBuilder, numbered_lines
from contrada.topology.measures import as_written_number

_HEADING = re.compile(r"\s*(Nodes|Edges)\s*:\s*(?:\(\s*(\d{1,9})\s*\))?", re.IGNORECASE)
_COLUMNS = {"nodes": ("id", "x", "y"), "edges": ("id", "from", "to", "length", "delay")}


def read_brite(text: str, builder: GraphBuilder) -> None:
    section = None
    promised: dict[str, tuple[int, int]] = {}
    counts = dict.fromkeys(_COLUMNS, 0)
    for line, row in numbered_lines(text, builder):
        if heading := _HEADING.match(row):
            section = heading[1].lower()
            if heading[2]:
                promised[section] = line, int(heading[2])
        elif section:
            _add(section, line, row.split(), builder)
            counts[section] += 1
    if section != "edges":
        raise builder.error(1, "expected a Nodes: section and then an Edges: section")
    for section, (line, count) in promised.items():
        if counts[section] < count:
            raise builder.error(
                line, f"{count} {section} should follow, but {counts[section]} do: is it cut short?"
            )


def _add(section: str, line: int, cells: list[str], builder: GraphBuilder) -> None:
    columns = _COLUMNS[section]
    numbers = [
        number for number in map(as_written_number, cells[: len(columns)]) if number is not None
    ]
    if len(numbers) < len(columns):
        raise builder.error(line, f"expected a number for each of {', '.join(columns)}")
    if section == "nodes":
        builder.add_node(line, cells[0], {"x": numbers[1], "y": numbers[2]})
    else:
        # BRITE writes -1 where its model has no delay.
        builder.add_edge(line, cells[1], cells[2], {"delay": numbers[4]} if numbers[4] >= 0 else {})
