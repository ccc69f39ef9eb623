"""Sets of filters, built from the input: all that rests on normal forms agrees with evaluation."""

import math
import random
from itertools import product

from contrada import Filter
from contrada.covering.advertisement import Advertisement
from contrada.covering.algebra.box_tree import Bucket
from contrada.covering.language.evaluation import compile_condition
from contrada.covering.language.parser import parse
from contrada.covering.language.syntax import render_scalar
from contrada.covering.matching.match_index import MatchIndex
from contrada.covering.matching.packing import SlabBucket
from contrada.covering.relation import compare
from contrada.covering.tables.clipping import clip
from contrada.covering.tables.filter_index import FilterIndex
from contrada.covering.tables.merging_set import MergingSet
from tests.covering.oracles import as_batch, events_around

SEEDS = [random.Random(seed).randbytes(size) for seed, size in enumerate([20, 40, 80, 120, 160])]
ROUNDS = 20

NAMES = ["x", "x", "x", "y", "y", "p", "p.q", '("p.q")']
NUMBERS = [0, 1, 2, 3, -1, 1.0, 1.5, -0.0, 5e-324, 1.7e308, math.inf, -math.inf]
NUMBERS += [2**53, 2**53 + 1, float(2**53), -(2**53) - 1, 2**63 - 1, -(2**63), float(2**63)]
LETTERS = ["a", "a", "b", "/", "$", "\0", "'", "%", "_", "\ud7ff", "\U0010ffff"]
OPERATORS = ["=", "=", "<>", "<", "<=", ">", ">="]


class _Writer:
    """Each byte makes one choice. Once they run out, every choice is the first."""

    def __init__(self, data):
        self.left = list(reversed(data))

    def pick(self, options):
        return options[self.left.pop() % len(options)] if self.left else options[0]

    def several(self, make, most):
        return [make() for _ in range(1 + self.pick(range(most)))]

    def text(self, letters=LETTERS):
        return render_scalar("".join(self.several(lambda: self.pick(letters), 5)[1:]))

    def number(self):
        return render_scalar(self.pick(NUMBERS))

    def constant(self):
        return self.pick([self.number, self.text])()

    def formula(self):
        other = self.pick([self.number, lambda: self.pick(NAMES)])()
        return f"{self.pick(['', '-'])}{self.pick(NAMES)} {self.pick('+-*/%')} {other}"

    def topic(self):
        levels = self.several(lambda: self.pick(["a", "+", "b", "", "$"]), 3)
        return render_scalar("/".join(levels + self.pick([[], ["#"]])) or "#")

    def predicate(self):
        name, negation = self.pick(NAMES), self.pick(["", "NOT"])
        return self.pick(
            [
                lambda: f"{name} {self.pick(OPERATORS)} {self.constant()}",
                lambda: f"{self.constant()} {self.pick(OPERATORS)} {name}",
                lambda: f"{name} {negation} BETWEEN {self.constant()} AND {self.constant()}",
                lambda: f"{name} {negation} IN ({', '.join(self.several(self.constant, 4))})",
                lambda: f"{name} {negation} LIKE {self.text(['%', '%', *LETTERS])}",
                lambda: f"{name} {negation} MATCHES {self.topic()}",
                lambda: f"{name} IS {negation} NULL",
                lambda: f"{negation} {name} {self.pick(['', '<> TRUE', 'IN (FALSE, 0)'])}",
                lambda: f"{name} {self.pick(OPERATORS)} {self.pick(NAMES)}",
                lambda: f"{self.formula()} {self.pick(OPERATORS)} {self.number()}",
                lambda: f"{self.formula()} {self.pick(['IS NULL', 'NOT IN (1, 2)', '< y'])}",
            ]
        )()

    def condition(self, depth=2):
        joiner = self.pick([None, None, " AND ", " AND ", " OR "]) if depth else None
        if joiner is None:
            return self.predicate()
        terms = self.several(lambda: self.condition(depth - 1), 3)
        return f"{self.pick(['', '', 'NOT '])}({joiner.join(terms)})"


# So small that a dozen filters reach what would otherwise take thousands.
class _SmallBucket(Bucket):
    capacity = few = max_moved_points = 2
    max_filed_points = 3


class _SmallSlabBucket(SlabBucket):
    few = max_moved_points = 2
    max_filed_points = 3
    capacity, slab_size, packing_cost, max_cuts = 4, 6, 8, 6
    never_packed, least_prefiltered = 0, 1


def check(data):
    writer = _Writer(data)
    trees = {}
    for _ in range(12):
        text = writer.condition()
        trees[Filter(text)] = parse(text)
        if not writer.left:
            break
    events = events_around(trees.values(), random.Random(0), 60)
    wanted = {each: _matched(tree, events) for each, tree in trees.items()}
    _check_matching(wanted, events)
    _check_relations(wanted)
    _check_merging(wanted, events)
    _check_first_and_last(wanted, events)


def _matched(tree, events):
    evaluate = compile_condition(tree)
    return {number for number, event in enumerate(events) if evaluate(event) is True}


def _matched_by_any(texts, events):
    return set().union(*(_matched(parse(str(text)), events) for text in texts))


def _check_matching(wanted, events):
    index, held = MatchIndex(_SmallSlabBucket), dict(wanted)
    for each in held:
        index.add(each, each)
    while held:
        assert index.match(*as_batch(events)) == {f: sorted(n) for f, n in held.items() if n}
        assert index.select(*as_batch(events)) == sorted(set().union(*held.values()))
        for each in list(held)[::2]:
            index.remove(each, each)
            del held[each]


def _check_relations(wanted):
    covers = {(f, g) for f, g in product(wanted, repeat=2) if f.covers(g)}
    overlaps = {(f, g) for f, g in product(wanted, repeat=2) if f.overlaps(g)}
    for f, g in product(wanted, repeat=2):
        assert wanted[f] >= wanted[g] or (f, g) not in covers, (f, g)
        assert (f, g) in overlaps or not wanted[f] & wanted[g], (f, g)
    index = FilterIndex(_SmallBucket)
    for each in wanted:
        index.add(each)
    for f in wanted:
        assert set(index.covering(f)) == {g for g in index if (g, f) in covers}, f
        assert set(index.covered_by(f)) == {g for g in index if (f, g) in covers}, f
        assert set(index.overlapping(f)) == {g for g in index if (f, g) in overlaps}, f
        index.remove(f)


def _check_merging(wanted, events):
    for budget in (None, 2):
        merging, standing, held = MergingSet(budget), set(), list(wanted)
        for each in held:
            merging.add(each)
        for leaving in (held[::2], held[1::2], []):
            gained, lost = merging.changes()
            standing = standing.difference(lost).union(gained)
            assert all(Filter(str(each)) == each for each in standing), standing
            taken = _matched_by_any(standing, events)
            needed = set().union(*map(wanted.get, held))
            assert taken >= needed if budget else taken == needed, (held, standing)
            assert len(standing) <= min(len(held), budget or len(held))
            for each in leaving:
                merging.remove(each)
                held.remove(each)


def _check_first_and_last(wanted, events):
    f, g = next(iter(wanted)), next(reversed(wanted))
    assert _matched_by_any(clip(f, Advertisement(g)), events) >= wanted[f] & wanted[g], (f, g)
    assert {
        "equal": wanted[f] == wanted[g],
        "covers": wanted[f] >= wanted[g],
        "covered": wanted[f] <= wanted[g],
        "disjoint": not wanted[f] & wanted[g],
    }.get(compare(f, g).kind, True), (f, g)
