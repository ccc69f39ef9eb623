"""The two pattern languages: SQL's LIKE and MQTT's topic filters."""

import re
from collections.abc import Callable
from typing import TypeAlias

# What stands between two `%`: characters, with None for each `_`.
Run: TypeAlias = list[str | None]


def like_runs(pattern: str, escape: str | None) -> list[Run]:
    """Split a LIKE pattern at each `%`. Raises ValueError if it ends in its escape character."""
    runs: list[Run] = [[]]
    characters = iter(pattern)
    for character in characters:
        if character == escape:
            escaped = next(characters, None)
            if escaped is None:
                raise ValueError("the pattern ends with its escape character")
            runs[-1].append(escaped)
        elif character != "%":
            runs[-1].append(None if character == "_" else character)
        elif runs[-1] or len(runs) == 1:
            runs.append([])
    return runs


def plain_prefix(pattern: str) -> str | None:
    """What precedes the `%`, if that is the last character and the only wildcard."""
    prefix, percent, rest = pattern.partition("%")
    return prefix if percent and not rest and "_" not in prefix else None


def fixed_start(run: Run) -> str:
    """The characters before the first `_`."""
    end = run.index(None) if None in run else len(run)
    return "".join(filter(None, run[:end]))


def like_test(pattern: str, escape: str | None) -> Callable[[str], bool]:
    """Each run has one length, so its leftmost place is the best, and nothing backtracks."""
    runs = like_runs(pattern, escape)
    first, *others = [
        re.compile("".join("." if c is None else re.escape(c) for c in run), re.DOTALL)
        for run in runs
    ]
    if not others:
        return lambda text: first.fullmatch(text) is not None
    *middle, last = others
    last_length = len(runs[-1])

    def test(text: str) -> bool:
        end = len(text) - last_length
        found = first.match(text, 0, end) if end >= 0 else None
        for run in middle:
            found = found and run.search(text, found.end(), end)
        return found is not None and last.match(text, end) is not None

    return test


def topic_levels(pattern: str) -> tuple[list[str], bool]:
    """The levels before any `#`, and whether there is one. Raises ValueError for a bad pattern."""
    if not pattern:
        raise ValueError("a topic pattern cannot be empty")
    levels = pattern.split("/")
    open_ended = levels[-1] == "#"
    if open_ended:
        levels.pop()
    for level in levels:
        if "#" in level:
            raise ValueError("# must be the whole of the last level")
        if "+" in level and level != "+":
            raise ValueError("+ must be a whole level")
    return levels, open_ended


def topic_test(pattern: str) -> Callable[[str], bool]:
    levels, open_ended = topic_levels(pattern)
    count = len(levels)
    fixed = [(index, level) for index, level in enumerate(levels) if level != "+"]
    hides_system_topics = pattern[0] in "+#"

    def test(topic: str) -> bool:
        if hides_system_topics and topic.startswith("$"):
            return False
        parts = topic.split("/", count)
        if len(parts) < count or (len(parts) > count and not open_ended):
            return False
        return all(parts[index] == level for index, level in fixed)

    return test
