"""How two filters relate, with events that show it. This is what `contrada covers` prints.

Routing needs a quick answer, and may miss a covering. This module is for people, and tries harder:

- It subtracts each filter's boxes from the other's. If nothing is left of one, it is covered.
- It looks for example events in what is left, and in what the two have in common.
- Each example is checked by evaluating both filters on it, so an example is never wrong.
- The work is bounded. What is neither proved nor shown by examples is reported as unknown.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, product
from typing import Any, Literal, TypeAlias

from contrada.covering.algebra import value_set
from contrada.covering.algebra.conjunction import REVERSED, Conjunction, Part, conjoin
from contrada.covering.algebra.normalization import with_implied
from contrada.covering.algebra.value_set import ANY_VALUE, ValueSet
from contrada.covering.filter import Filter
from contrada.covering.language import syntax
from contrada.covering.language.parser import parse
from contrada.covering.language.patterns import like_runs
from contrada.covering.language.syntax import Path

Event: TypeAlias = dict[str, Any]
Kind: TypeAlias = Literal["equal", "covers", "covered", "overlap", "disjoint", "unknown"]

_MAX_STEPS = 20_000
_MAX_BOXES = 32
_MAX_CHOICES = 24
# Evaluation takes time in proportion to the text, so long filters get fewer tries.
_CHARACTERS_EVALUATED = 2_000_000
_MAX_TRIES = 4000


@dataclass(frozen=True)
class Relation:
    """`covers` means that the first matches all that the second does; `covered`, the reverse.

    `overlap` is claimed only with all three examples. A missing example proves nothing.
    """

    kind: Kind
    only_first: Event | None
    only_second: Event | None
    both: Event | None


def compare(first: Filter, second: Filter) -> Relation:
    """Work out how two filters relate, with an example event for each way of matching them."""
    guesses = _guesses(first, second)
    first_rest, second_rest = _difference(first, second), _difference(second, first)
    common = _common(first, second)
    only_first = _example(first_rest, guesses, first, second, (True, False))
    only_second = _example(second_rest, guesses, first, second, (False, True))
    both = _example(common, guesses, first, second, (True, True))
    kind: Kind
    if not first_rest and not second_rest:
        kind = "equal"
    elif not second_rest:
        kind = "covers"
    elif not first_rest:
        kind = "covered"
    elif not common:
        kind = "disjoint"
    else:
        kind = "unknown" if None in (only_first, only_second, both) else "overlap"
    return Relation(kind, only_first, only_second, both)


def _common(first: Filter, second: Filter) -> list[Conjunction]:
    """Some boxes in which to look for a match of both. Empty only if nothing can be one."""
    if not first.overlaps(second):
        return []
    pairs = islice(product(first._normal_form().parts, second._normal_form().parts), _MAX_STEPS)
    boxes = (conjoin([one, other]) for one, other in pairs if one.overlaps(other))
    return list(islice(filter(None, boxes), _MAX_BOXES)) or [Conjunction({})]


def _difference(kept: Filter, removed: Filter) -> list[Conjunction]:
    """Boxes that hold every event that matches `kept` but not `removed`."""
    if removed.covers(kept):
        return []
    boxes = list(kept._normal_form().parts)
    steps = 0
    for cutter in removed._normal_form().parts:
        steps += len(boxes) * (1 + len(cutter.sets)) ** 2
        if steps > _MAX_STEPS:
            # Too much to cut up, but one step outside the cutter is still a good place to look.
            near = [piece for box in boxes[:1] for piece in islice(_cut(box, cutter), _MAX_BOXES)]
            return near + boxes
        boxes = [piece for box in boxes for piece in _cut(box, cutter)]
    return boxes


def _cut(box: Conjunction, cutter: Conjunction) -> Iterator[Conjunction]:
    if not box.overlaps(cutter):
        yield box
        return
    sets = dict(box.sets)
    for dimension, values in cutter.sets.items():
        own = box.along(dimension)
        if outside := value_set.intersection([own, values.complement()]):
            piece = with_implied(Conjunction(sets | {dimension: outside}, box.residuals))
            if piece is not None:
                yield piece
        sets[dimension] = value_set.intersection([own, values])
    if not cutter.residuals.keys() <= box.residuals.keys():
        yield Conjunction(sets, box.residuals)


def _example(
    boxes: list[Conjunction],
    guesses: dict[Path, list[Any]],
    first: Filter,
    second: Filter,
    wanted: tuple[bool, bool],
) -> Event | None:
    boxes = boxes[:_MAX_BOXES]
    tries = min(_MAX_TRIES, _CHARACTERS_EVALUATED // (len(str(first)) + len(str(second))))
    for box in boxes:
        for event in islice(_events(box, guesses), max(2, tries // len(boxes))):
            if (first.matches(event), second.matches(event)) == wanted:
                return event
    return None


def _events(box: Conjunction, guesses: dict[Path, list[Any]]) -> Iterator[Event]:
    """Events in or near the box, the plainest first."""
    named = [dimension for dimension in box.sets if not isinstance(dimension, Part)]
    choices: dict[Path, list[Any]] = {}
    for path in dict.fromkeys([*named, *guesses]):
        values = box.sets.get(path, ANY_VALUE)
        options = chain(_assembled(box, path), _samples(values), guesses.get(path, ()))
        if elements := _elements(box, path):
            options = chain([elements], ([each] for each in elements), options)
        distinct = {repr(option): option for option in options if option in values}
        choices[path] = list(distinct.values())[:_MAX_CHOICES] or [None]
    # Widening all the choices together keeps the last attribute from using up the tries.
    for width in (1, 2, 4, 8, _MAX_CHOICES):
        for picked in product(*(options[:width] for options in choices.values())):
            event: Event = {}
            for path, value in zip(choices, picked, strict=True):
                if value is not None:
                    _store(event, path, {} if isinstance(value, dict) else value)
            yield event


def _store(event: Event, path: Path, value: object) -> None:
    *parents, name = (path,) if isinstance(path, str) else path
    for parent in parents:
        event = event.setdefault(parent, {})
        if not isinstance(event, dict):
            return
    event.setdefault(name, value)


def _samples(values: ValueSet) -> Iterator[Any]:
    """Values that are likely to be in the set, the most readable first."""
    if values.flags & value_set.ABSENT:
        yield None
    for low, *rest in islice(value_set.ranges(values.numbers), 3):
        high = rest[0] if rest else math.inf
        if math.isfinite(low):
            yield math.ceil(low)
            yield from (round((low + high) / 2, digits) for digits in (1, 3) if high < math.inf)
        else:
            yield math.ceil(high) - 1 if math.isfinite(high) else 0
    for low in values.strings[:6:2]:
        yield low.rstrip("\0") + "a" if low.endswith("\0") or not low else low
    yield from (True, False, *values.numbers[:6:2], *values.strings[:6:2], {})


def _assembled(box: Conjunction, path: Path) -> Iterator[str]:
    """Strings put together from what the box says of their parts."""
    parts = {}
    for dimension, values in box.sets.items():
        if not isinstance(dimension, Part) or dimension.path != path:
            continue
        if isinstance(dimension.level, int):
            parts[dimension.level] = next(
                (s for s in _samples(values) if _is_part(s, values)), None
            )
        else:
            # A time in UTC is its own instant, and a text in lower case its own LOWER.
            yield from (cut.rstrip("\0") for cut in values.strings[:4] if cut)
    ending = (parts.pop(REVERSED, None) or "")[::-1]
    present = [level for level, text in parts.items() if text is not None]
    if present:
        yield "/".join(parts.get(level) or "a" for level in range(max(present) + 1)) + ending
        yield "/".join(parts.get(level) or "" for level in range(max(present) + 1)) + ending
    elif ending:
        yield from (start + ending for start in box.along(path).strings[:1])


def _elements(box: Conjunction, path: Path) -> list[Any]:
    """One element for each thing that the box asks of this list."""
    events = (
        next(_events(part, {}))
        for residual in islice(box.residuals.values(), _MAX_CHOICES)
        if isinstance(residual.subject, syntax.Quantified) and residual.subject.source.path == path
        for part in residual.region.parts[:1]
    )
    return [event.get(syntax.ELEMENT) for event in events]


def _is_part(sample: object, values: ValueSet) -> bool:
    return (sample is None or isinstance(sample, str)) and sample in values


def _guesses(first: Filter, second: Filter) -> dict[Path, list[Any]]:
    """For each attribute, values suggested by the text, for the conditions that no box captures."""
    nodes = [node for each in (first, second) for node in syntax.walk(parse(str(each)))]
    shared: list[Any] = [1, 2]
    patterns: dict[Path, list[Any]] = {}
    for node in nodes:
        match node:
            case syntax.Like(syntax.Attribute(path)):
                runs = like_runs(node.pattern, node.escape)
                texts = ["".join(character or "a" for character in run) for run in runs]
                known = patterns.setdefault(path, [])
                # Filling the gaps with what suits an earlier pattern may suit both.
                known += [
                    filling.join(texts)
                    for filling in ("", "-", *map(str, known[:1]))
                    if len(filling) < 50
                ]
            case syntax.Matches(syntax.Attribute(path)):
                topic = node.pattern.replace("+", "a").replace("#", "a")
                patterns.setdefault(path, []).append(topic)
            case syntax.Call("DISTANCE", arguments):
                places = (arguments[:2], arguments[2:])
                for one, other in (*zip(*places, strict=True), *zip(*places[::-1], strict=True)):
                    if isinstance(one, syntax.Attribute) and isinstance(other, syntax.Literal):
                        patterns.setdefault(one.path, []).extend([other.value, 0])
            case syntax.Call("IN_NETWORK", [syntax.Attribute(path), syntax.Literal(str(network))]):
                patterns.setdefault(path, []).append(network.partition("/")[0])
            case syntax.Call("REGEXP", [syntax.Attribute(path), _]):
                texts = [each.prefix or each.longest for each in node.prepared.literals()[:4]]
                patterns.setdefault(path, []).extend(t + end for t in texts for end in ("", "1"))
            case syntax.Call("LENGTH", [syntax.Attribute(path)]):
                patterns.setdefault(path, []).extend("a" * length for length in range(5))
            case syntax.Literal(int() | float() as number) if len(shared) < _MAX_CHOICES:
                shared += [number, number + 1, number - 1]
    for texts in patterns.values():
        strings = [text for text in texts[:4] if type(text) is str]
        texts += [one + other for one, other in product(strings, repeat=2) if one != other]
    shared[5:5] = [1000, -1000, "a"]
    paths = dict.fromkeys(node.path for node in nodes if type(node) is syntax.Attribute)
    return {path: patterns.get(path, [])[:_MAX_CHOICES] + shared for path in paths}
