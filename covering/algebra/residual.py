"""A predicate that no value set expresses, such as `a + b > 5`, and when one implies another.

Every residual implies itself. Some also belong to a *family* that asks about one thing: the same
expression, the same position, or the elements of the same list. Each of those has a *region*, which
is where it wants that thing to be. It implies any other of its family whose region covers its own.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from contrada.covering.language.evaluation import Evaluator, compile_condition
from contrada.covering.language.syntax import Node

_MAX_PAIRS = 256


class Residual:
    __slots__ = ("_evaluate", "family", "is_point", "node", "region", "subject", "text")

    def __init__(
        self,
        node: Node,
        text: str,
        family: str | None = None,
        region: Any = None,
        subject: Node | None = None,
    ) -> None:
        self.node = node
        self.text = text
        self.family = family
        self.region = region
        """A circle, an area, a selection, or a normal form in which `ELEMENT` is the subject."""
        self.subject = subject
        """The expression or the `Quantified` that a normal form is about."""
        self.is_point = False
        """Whether its region is one value. If so, only its own text is taken to imply it."""
        self._evaluate: Evaluator | None = None

    def holds(self, event: Mapping[str, Any]) -> bool:
        if self._evaluate is None:
            self._evaluate = compile_condition(self.node)
        return self._evaluate(event) is True

    def names(self) -> tuple[str, ...]:
        """Whatever implies this residual has these names too, so an index can file it by them."""
        if self.family is None:
            return (self.text,)
        return (self.family, self.text) if self.is_point else (self.family,)

    def follows_from(self, others: Collection[Residual]) -> bool:
        if self.family is None or self.is_point:
            return False
        return any(o.family == self.family and self.region.covers(o.region) for o in others)


NO_RESIDUALS: Mapping[str, Residual] = {}


def all_follow(wanted: Mapping[str, Residual], known: Mapping[str, Residual]) -> bool:
    """True only if the wanted residuals hold whenever the known ones do."""
    unproved = [residual for text, residual in wanted.items() if text not in known]
    return len(unproved) * len(known) <= _MAX_PAIRS and all(
        residual.follows_from(known.values()) for residual in unproved
    )
