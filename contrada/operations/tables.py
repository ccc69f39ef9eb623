"""Plain text for reports."""

from collections.abc import Iterable, Sequence

_MAX_NAMED = 6


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def list_some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more


def format_table(headings: Sequence[str], rows: Iterable[Sequence[str | int]]) -> str:
    """Aligned columns: numbers to the right, text to the left."""
    body = list(rows)
    is_number = [any(isinstance(row[at], int) for row in body) for at in range(len(headings))]
    lines = [
        [f"{cell:,}" if isinstance(cell, int) else cell for cell in row]
        for row in (headings, *body)
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(line, widths, is_number, strict=True)
        ).rstrip()
        for line in lines
    )
