"""The public face of the filter language."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from contrada.covering.algebra.normal_form import NormalForm
from contrada.covering.algebra.normalization import normalize
from contrada.covering.language import syntax
from contrada.covering.language.evaluation import Evaluator, compile_condition
from contrada.covering.language.limits import MAX_TOKENS, check_length, check_limits, count_tokens
from contrada.covering.language.parser import parse
from contrada.covering.templates import Constants, Template, recognize
from contrada.errors import FilterError

# What a new filter keeps of its parsing, until first used.
_Source: TypeAlias = syntax.Node | tuple[Template, Constants]


class Filter:
    """A condition on events, such as `symbol = :s AND price < 100`. Blank means every event.

    Filters are immutable. Two are equal when they print alike, and what a filter prints parses
    back to an equal one. Raises FilterError if the text or a parameter is bad.
    """

    __slots__ = ("__weakref__", "_evaluate", "_is_disjunction", "_parsed", "_text", "_tokens")

    def __init__(
        self, text: str | None = None, *, params: Mapping[str, object] | None = None
    ) -> None:
        if text is not None and not isinstance(text, str):
            hint = 'write it as text, such as "price < 100"'
            raise FilterError(f"a filter cannot be a {type(text).__name__}: {hint}", hint=hint)
        if params is not None and type(params) is not dict and not isinstance(params, Mapping):
            hint = 'give each parameter by its name, as in params={"limit": 100}'
            raise FilterError(f"params cannot be a {type(params).__name__}: {hint}", hint=hint)
        source: _Source
        if recognized := recognize(text or "", params):
            canonical, source = recognized[0], recognized[1:]
            is_disjunction = source[0].is_disjunction
        else:
            source = parse(text or "", params)
            canonical, is_disjunction = syntax.render(source), isinstance(source, syntax.Or)
            if canonical != text:
                check_limits(canonical)  # This is the text that brokers will have to accept.
        if type(text) is str and canonical == text:
            canonical = text  # One copy serves both us and `parse_shared`.
        self._start(canonical, is_disjunction, source)

    def _start(self, text: str, is_disjunction: bool, source: _Source | None) -> None:
        self._text = text
        self._is_disjunction = is_disjunction
        self._parsed: _Source | NormalForm | None = source
        self._evaluate: Evaluator | None = None
        self._tokens: int | None = None

    def matches(self, event: Mapping[str, Any]) -> bool:
        """Whether the condition is true of this event, rather than false or unknown.

        Values are converted as by `publish`. Testing one that cannot be raises EventError.
        """
        evaluate = self._evaluate
        if evaluate is None:
            evaluate = self._evaluate = compile_condition(self._take_tree())
        return evaluate(event) is True

    def covers(self, other: Filter) -> bool:
        """True only if this matches every event that `other` does. False may mean unproved."""
        return self._normal_form().covers(_checked(other)._normal_form())

    def overlaps(self, other: Filter) -> bool:
        """False only if no event matches both. True may mean unproved."""
        return self._normal_form().overlaps(_checked(other)._normal_form())

    def __and__(self, other: Filter) -> Filter:
        if not isinstance(other, Filter):
            return NotImplemented
        if EVERYTHING in (self, other):
            return other if self == EVERYTHING else self
        text = f"{self._as_term()} AND {other._as_term()}"
        return _joined(self, other, text, is_disjunction=False)

    def __or__(self, other: Filter) -> Filter:
        if not isinstance(other, Filter):
            return NotImplemented
        if EVERYTHING in (self, other):
            return EVERYTHING
        return _joined(self, other, f"{self._text} OR {other._text}", is_disjunction=True)

    def __eq__(self, other: object) -> bool:
        return self._text == other._text if isinstance(other, Filter) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._text)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Filter({self._text!r})"

    def __reduce__(self) -> tuple[Callable[[str], Filter], tuple[str]]:
        return Filter, (self._text,)

    def _as_term(self) -> str:
        if not self._is_disjunction:
            return self._text
        check_limits(term := f"({self._text})")
        return term

    def _length(self) -> int:
        return len(self._text)

    def _count_tokens(self) -> int:
        if self._tokens is None:
            self._tokens = count_tokens(self._text)
        return self._tokens

    def _take_source(self) -> _Source:
        """Most filters need it once, and it is larger than what is made from it."""
        source = self._parsed
        if source is None or isinstance(source, NormalForm):
            recognized = recognize(self._text, None)
            return recognized[1:] if recognized else parse(self._text)
        self._parsed = None
        return source

    def _shrink(self) -> None:
        """Forget the constants that a template can quickly read again."""
        if type(self._parsed) is tuple:
            self._parsed = None

    def _take_tree(self) -> syntax.Node:
        source = self._take_source()
        return source[0].tree(source[1]) if isinstance(source, tuple) else source

    def _normal_form(self, keep: bool = True) -> NormalForm:
        """Without `keep`, one that a template can quickly make again is not kept in memory."""
        form = self._parsed
        if type(form) is not NormalForm:
            source = self._take_source()
            if isinstance(source, tuple):
                template, constants = source
                form = NormalForm(template.normalize(constants, len(self._text)))
            else:
                form, keep = NormalForm(normalize(source, len(self._text))), True
            if keep:
                self._parsed = form
        return form


def _unparsed(canonical: str, is_disjunction: bool) -> Filter:
    filter = Filter.__new__(Filter)
    filter._start(canonical, is_disjunction, None)
    return filter


def _joined(left: Filter, right: Filter, text: str, is_disjunction: bool) -> Filter:
    """Canonical texts join into canonical text, so a long fold of filters parses only once."""
    check_length(text)
    joined = _unparsed(text, is_disjunction)
    if len(text) > MAX_TOKENS:
        brackets = 0 if is_disjunction else 2 * (left._is_disjunction + right._is_disjunction)
        count = left._count_tokens() + 1 + right._count_tokens() + brackets
        # Counting anew finds where the limit is passed, and raises.
        joined._tokens = count if count <= MAX_TOKENS else count_tokens(text)
    return joined


def _checked(other: Filter) -> Filter:
    if not isinstance(other, Filter):
        raise TypeError(f"expected a Filter, not a {type(other).__name__}: write Filter(text)")
    return other


EVERYTHING = Filter()
_shared: WeakValueDictionary[str, Filter] = WeakValueDictionary({"TRUE": EVERYTHING})


def parse_shared(text: str) -> Filter:
    """Like `Filter(text)`, but the same object for as long as anything holds on to it."""
    found = _shared.get(text)
    if found is None:
        found = _shared[text] = Filter(text)
    return found


def share_printed(text: str, is_disjunction: bool, form: NormalForm) -> Filter:
    """`parse_shared` for canonical text that was printed from this form, and needs no parsing."""
    found = _shared.get(text)
    if found is None:
        found = _shared[text] = _unparsed(text, is_disjunction)
        found._parsed = form
    return found
