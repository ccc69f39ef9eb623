"""A set of attributes, such as a query selects. A map stands for all that is in it."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

from contrada.covering.language import syntax

PAYLOAD = "$contrada_payload"
"""The name under which a selection holds the payload."""

Names: TypeAlias = tuple[str, ...]
Tree: TypeAlias = dict[str, "Tree | None"]
"""For each name, what is selected within it, or None for all of it."""


class Selection(frozenset[Names]):
    """No path in it lies within another. Make one with `of`."""

    @classmethod
    def of(cls, paths: Iterable[syntax.Path]) -> Selection:
        given = {(path,) if isinstance(path, str) else path for path in paths}
        return cls(path for path in given if not _lies_within(path[:-1], given))

    @cached_property
    def tree(self) -> Tree:
        root: Tree = {}
        for *parents, name in self:
            node: Any = root
            for parent in parents:
                node = node.setdefault(parent, {})
            node[name] = None
        return root

    def has(self, path: syntax.Path) -> bool:
        """Whether the whole of that attribute is in it."""
        return _lies_within((path,) if isinstance(path, str) else path, self)

    def covers(self, other: Selection) -> bool:
        return self is other or all(map(self.has, other))

    def attributes(self) -> list[syntax.Attribute]:
        return [syntax.Attribute(path if path[1:] else path[0]) for path in sorted(self)]

    def names(self) -> list[str]:
        """As a query spells them."""
        return ["PAYLOAD()" if a.path == PAYLOAD else syntax.render(a) for a in self.attributes()]

    def __str__(self) -> str:
        return ", ".join(self.names())


NO_EVENTS = Selection({("$contrada_no_events",)})
"""What a filter needs if its subscriber fetches from the origins. It only says what is wanted."""


@lru_cache(maxsize=1024)
def united(one: Selection | None, other: Selection | None) -> Selection | None:
    """None stands for the whole event."""
    return None if one is None or other is None else Selection.of(one | other)


def pruned(value: object, tree: Tree | None) -> Any:
    """What is selected of a value. None if nothing is."""
    if tree is None:
        return value
    if not isinstance(value, dict):
        return None
    kept = ((name, pruned(each, tree[name])) for name, each in value.items() if name in tree)
    return {name: each for name, each in kept if each is not None} or None


def _lies_within(path: Names, paths: frozenset[Names] | set[Names]) -> bool:
    return any(path[:length] in paths for length in range(1, len(path) + 1))
