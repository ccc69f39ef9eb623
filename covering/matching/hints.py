"""Hints, by which the match index files residual predicates.

A hint is a dimension along which a row has several values: the elements of a list, say. A residual
can hold only if one of them is in its set. A hint decides nothing, so the residual is still
evaluated for the entries that it lets through.

    'a' IN tags          `Elements` of tags               in {'a'}
    s LIKE '%disk%'      `Substrings` of s, 4 long        in {'disk'}
    bid > ask + 5        the k that `bid > ask + k` suits in {5}, which is a `Threshold`
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice
from math import inf
from typing import Any, TypeAlias

from contrada.covering.algebra import value_set
from contrada.covering.algebra.box_tree import Bucket, Partition
from contrada.covering.algebra.conjunction import Conjunction, Dimension, Part, conjoin, top_name
from contrada.covering.algebra.normalization import enclose
from contrada.covering.algebra.predicates import dimension_of
from contrada.covering.algebra.residual import NO_RESIDUALS, Residual
from contrada.covering.algebra.value_set import ANY_NUMBER, ANY_STRING, ValueSet
from contrada.covering.language import syntax
from contrada.covering.language.comparisons import NUMBERS
from contrada.covering.language.evaluation import descend
from contrada.covering.language.functions import LISTS, folded, without_case
from contrada.covering.language.patterns import like_runs
from contrada.covering.language.selection import Selection
from contrada.covering.language.syntax import ELEMENT, Literal, Node
from contrada.covering.matching.derived import Columns, Hint, Memo, formula, read, shared

_MAX_HINTS = 12
_MAX_TERMS = 8
_NEEDLE_LENGTHS = (12, 8, 6, 4, 3, 2, 1)  # Few, as a text is cut up once for each that is in use.
_GAP = "\ud800"  # No filter can hold a lone surrogate.
_SCANS_PER_CUTTING = 64

# A kind of hint, its arguments, and the set.
_Wanted: TypeAlias = tuple[type[Hint], tuple[Any, ...], ValueSet]


class Listing(Hint):
    """A hint whose values can be listed."""

    def values(
        self, points: Collection[Any], columns: Columns, row: Sequence[Any], memo: Memo
    ) -> Iterable[Any] | None:
        """The row's numbers and strings, or None for all. `points` are the single ones in use."""
        raise NotImplementedError

    def buckets(
        self, partition: Partition, columns: Columns, row: Sequence[Any], memo: Memo
    ) -> Iterable[Bucket]:
        values = self.values(partition.points, columns, row, memo)
        found: list[Bucket] = []
        if values is None:
            for tree, line in ((partition.numbers, ANY_NUMBER), (partition.strings, ANY_STRING)):
                if tree and line.hull:
                    tree.search(found, line.hull, (None, None))
            return [*found, *partition.points.values()]
        for value in values:
            if ranges := partition.strings if type(value) is str else partition.numbers:
                ranges.find_containing(value, found)
            if child := partition.points.get(value):
                found.append(child)
        return dict.fromkeys(found)


class Elements(Listing):
    """What the elements of a list have along a dimension.

    For ALL, the least or the greatest stands for the rest, and an empty list suits every set.
    """

    def __init__(
        self, source: Dimension, along: Dimension, pick: Callable[..., Any] | None
    ) -> None:
        self.source, self.along, self.pick = source, along, pick

    def values(
        self, points: Collection[Any], columns: Columns, row: Sequence[Any], memo: Memo
    ) -> Iterable[Any] | None:
        if not isinstance(items := read(self.source, columns, row, memo), LISTS):
            return ()
        lines: tuple[set[Any], set[Any]] | None = memo.get(
            key := (Elements, self.source, self.along)
        )
        if lines is None:
            lines = memo[key] = set(), set()
            for item in items:
                value = _along(self.along, item)
                if type(value) is str or type(value) in NUMBERS:
                    lines[type(value) is str].add(value)
        if self.pick is None:
            return (*lines[0], *lines[1])
        return [self.pick(line) for line in lines if line] if items else None


class Substrings(Listing):
    """Those of one length, in a string or in the strings of a list."""

    def __init__(self, subject: Dimension | Elements, length: int) -> None:
        self.subject, self.length = subject, length

    def buckets(
        self, partition: Partition, columns: Columns, row: Sequence[Any], memo: Memo
    ) -> Iterable[Bucket]:
        found = list(super().buckets(partition, columns, row, memo))
        # A filter that lists too much is filed by a range, and only points are looked for.
        if partition.strings and ANY_STRING.hull:
            partition.strings.search(found, ANY_STRING.hull, (None, None))
        return found

    def values(
        self, points: Collection[Any], columns: Columns, row: Sequence[Any], memo: Memo
    ) -> Iterable[Any]:
        if isinstance(self.subject, Elements):
            items = self.subject.values((), columns, row, memo) or ()
            text = _GAP.join(item for item in items if type(item) is str)
        elif type(text := read(self.subject, columns, row, memo)) is not str:
            return ()
        if len(points) <= max(len(text) // 8, min(len(text), _SCANS_PER_CUTTING)):
            return filter(text.__contains__, points)
        pieces: set[str] | None = memo.get(key := (Substrings, self.length, text))
        if pieces is None:
            starts = range(len(text) - self.length + 1)
            pieces = memo[key] = {text[start : start + self.length] for start in starts}
        return filter(points.__contains__, pieces)


class Threshold(Hint):
    """The constants k for which `k * factor + the terms` may compare with 0 as `operator` says."""

    def __init__(self, operator: str, factor: tuple[int, Any], *terms: tuple[int, Any]) -> None:
        self.operator, self.signed = operator, (factor, *terms)

    def buckets(
        self, partition: Partition, columns: Columns, row: Sequence[Any], memo: Memo
    ) -> Iterable[Bucket]:
        numbers = []
        for sign, dimension in self.signed:
            if type(value := read(dimension, columns, row, memo)) not in NUMBERS or value != value:
                return ()
            if abs(value) > 1e200:
                return partition.points.values()
            numbers.append(sign * value)
        factor, *terms = numbers
        # Solving for k rounds differently from evaluating, so the answer is given some slack.
        factor, slack = factor or 1e-300, 1e-13 * sum(map(abs, terms)) + 1e-270
        low, high = sorted((-sum(terms) + each) / factor for each in (-slack, slack))
        if self.operator != "=":
            low, high = (-inf, high) if (self.operator == "<") == (factor > 0) else (low, inf)
        return partition.buckets_at(value_set.between(low, high))


def for_matching(boxes: tuple[Conjunction, ...]) -> tuple[Conjunction, ...]:
    """The same boxes, with what can be filed of their residuals as further dimensions."""
    for box in boxes:
        if box.residuals:
            return tuple(map(_for_matching, boxes))
    return boxes


def _for_matching(box: Conjunction) -> Conjunction:
    tests, residuals = [], {}
    for text, residual in box.residuals.items():
        if isinstance(residual.region, Selection):
            continue  # It is true of every event.
        if residual.subject is None or isinstance(residual.subject, syntax.Quantified):
            residuals[text] = residual
        else:
            tests.append(
                Conjunction({formula(residual.subject): residual.region.parts[0].sets[ELEMENT]})
            )
    hints: dict[Any, ValueSet] = {}
    # Two tags of one list need a dimension each. Sorting gives like filters like dimensions.
    seen: Counter[Any] = Counter()
    wanted = (each for text in sorted(residuals) for each in _hints(residuals[text]))
    for kind, arguments, values in islice(wanted, _MAX_HINTS):
        seen[kind, arguments] += 1
        hints[shared(kind, *arguments, copy=seen[kind, arguments])] = values
    if not hints and len(residuals) == len(box.residuals):
        return box
    return conjoin([*tests, Conjunction(box.sets | hints, residuals or NO_RESIDUALS)]) or box


def _hints(residual: Residual) -> Iterator[_Wanted]:
    if isinstance(residual.node, syntax.Not):
        return
    if isinstance(test := residual.subject, syntax.Quantified):
        yield from _elements(test, residual.region.parts)
    elif isinstance(residual.node, syntax.Comparison) and residual.family is None:
        yield from _thresholds(residual.node)
    elif found := _needles(residual.node):
        subject, length, needles = found
        yield Substrings, (subject, length), needles


def _elements(test: syntax.Quantified, parts: Sequence[Conjunction]) -> Iterator[_Wanted]:
    source = test.source.path
    for along, values in enclose(list(parts)).items() if parts else ():
        cuts = values.numbers or values.strings
        if top_name(along) != ELEMENT or values.flags or value_set.is_endless(cuts):
            continue
        if test.quantifier == "ANY":
            yield Elements, (source, along, None), values
            continue
        if cuts[0] not in ("", -inf):
            yield Elements, (source, along, min), values
        if not len(cuts) & 1:
            yield Elements, (source, along, max), values
    if test.quantifier == "ANY" and (found := _needles(test.operand)):
        along, length, needles = found
        yield Substrings, (shared(Elements, source, along, None), length), needles


def _along(dimension: Dimension, element: object) -> Any:
    if isinstance(dimension, Part):
        return dimension.of(_along(dimension.path, element))
    return descend(element, () if isinstance(dimension, str) else dimension[1:])


def _needles(node: Node) -> tuple[Dimension, int, ValueSet] | None:
    """A dimension, and texts of one length of which it must contain one."""
    match node:
        case syntax.Like(negated=False):
            node = without_case(node)
            subject, runs = node.operand, like_runs(node.pattern, node.escape)
            # The ends of a pattern are in its box already, so the middle tells more.
            joined = _GAP.join("".join(c or _GAP for c in run) for run in runs[1:-1] or runs)
            texts = [max(joined.split(_GAP), key=len)]
        case syntax.Call("REGEXP", [subject, _]):
            subject = folded(subject) if node.prepared.ignores_case else subject
            texts = [each.longest for each in node.prepared.literals()]
        case _:
            return None
    dimension, shortest = dimension_of(subject), min(map(len, texts))
    if dimension is None or not shortest or len(texts) > _MAX_HINTS:
        return None
    length = next(each for each in _NEEDLE_LENGTHS if each <= shortest)
    return dimension, length, value_set.one_of(text[-length:] for text in texts)


def _thresholds(node: syntax.Comparison) -> Iterator[_Wanted]:
    """One for each constant that is a term, or half of a product. The tree uses what is shared."""
    terms = [*_terms(node.left, 1), *_terms(node.right, -1)]
    if node.operator == "<>" or len(terms) > _MAX_TERMS:
        return
    for index, (sign, term) in enumerate(terms):
        match term:
            case Literal(k):
                factor: Node = Literal(1)
            case syntax.Arithmetic(Literal(k), [("*", factor)]) | syntax.Arithmetic(
                factor, [("*", Literal(k))]
            ):
                pass
            case _:
                continue
        if isinstance(k, int | float) and type(k) is not bool and abs(k) <= 2**64:
            signed = [(sign, factor), *terms[:index], *terms[index + 1 :]]
            arguments = (node.operator[0], *((s, dimension_of(n) or formula(n)) for s, n in signed))
            yield Threshold, arguments, value_set.compared("=", k)


def _terms(node: Node, sign: int) -> Iterator[tuple[int, Node]]:
    if not isinstance(node, syntax.Arithmetic) or node.steps[0][0] not in "+-":
        yield sign, node
        return
    yield sign, node.first
    yield from ((sign if symbol == "+" else -sign, term) for symbol, term in node.steps)
