"""The two pattern languages: SQL's LIKE and MQTT's topic filters."""

import re
from collections.abc import Callable
from typing import TypeAlias

MAX_LENGTH = 4096
# A run with a `_` may be tried at every place in a string, for as long as it is.
MAX_SEARCHED_RUN = 256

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
                raise ValueError(
                    "the pattern ends with its escape character", "write it twice to match it"
                )
            runs[-1].append(escaped)
        elif character != "%":
            runs[-1].append(None if character == "_" else character)
        elif runs[-1] or len(runs) == 1:
            runs.append([])
    return runs


def check_like(pattern: str, escape: str | None = None) -> None:
    """Raises ValueError, with a problem and a hint, for a pattern that cannot be used."""
    if escape is None and len(pattern) <= MAX_SEARCHED_RUN:
        return
    for run in like_runs(pattern, escape)[1:-1]:
        if len(run) > MAX_SEARCHED_RUN and None in run:
            raise ValueError(
                f"between two % stand {len(run):,} characters that include a _",
                f"the limit is {MAX_SEARCHED_RUN}; with ESCAPE '!', a plain underscore is !_",
            )


def plain_prefix(pattern: str) -> str | None:
    """What precedes the `%`, if that is the last character and the only wildcard."""
    prefix, percent, rest = pattern.partition("%")
    return prefix if percent and not rest and "_" not in prefix else None


def fixed_start(run: Run) -> str:
    """The characters before the first `_`."""
    end = run.index(None) if None in run else len(run)
    return "".join(filter(None, run[:end]))


def like_test(pattern: str, escape: str | None) -> Callable[[str], bool]:
    """Compile a LIKE pattern. Each run has one length, so the test never has to backtrack."""
    first, *others = like_runs(pattern, escape)
    find_first, first_length = _finder(first), len(first)
    if not others:
        return lambda text: len(text) == first_length and find_first(text, 0, first_length) == 0
    find_last, last_length = _finder(others[-1]), len(others[-1])
    middle = [(_finder(run), len(run)) for run in others[:-1]]

    def test(text: str) -> bool:
        start, end = first_length, len(text) - last_length
        if end < start or (start and find_first(text, 0, start) < 0):
            return False
        for find, length in middle:
            if (start := find(text, start, end)) < 0:
                return False
            start += length
        return not last_length or find_last(text, end, len(text)) >= 0

    return test


def _finder(run: Run) -> Callable[[str, int, int], int]:
    """Like `str.find`. Compiling a regular expression is slow, so only a `_` gets one."""
    if None not in run:
        needle = fixed_start(run)
        return lambda text, start, end: text.find(needle, start, end)
    search = re.compile("".join("." if c is None else re.escape(c) for c in run), re.DOTALL).search
    return lambda text, start, end: found.start() if (found := search(text, start, end)) else -1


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
