"""Synthetic networks of any size, with brokers named b0, b1 and so on."""

from __future__ import annotations

import heapq
import itertools
import math
import random
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from contrada.errors import InputError
from contrada.files.bounds import check_count, check_number, check_positive
from contrada.topology.graph import MAX_BROKERS, MAX_LINKS, Graph, prepare
from contrada.topology.measures import MOST_DELAY_MS, fibre_delay_ms

Point: TypeAlias = tuple[float, float]
Pair: TypeAlias = tuple[int, int]

_MAX_LINKS_EACH = 100
_MAX_WAXMAN_BROKERS = 10_000
_MAX_WIDTH_KM = 100_000
_MAX_REACH = 1000
# Each level of a transit-stub network spreads over this share of the map.
_DOMAIN_SPREAD, _STUB_SPREAD, _BROKER_SPREAD = 0.3, 0.12, 0.03


def chain(brokers: int, rng: random.Random, *, delay_ms: float = 5.0) -> Graph:
    _check_brokers(brokers)
    points = [(float(index), 0.0) for index in range(brokers)]
    return _with_one_delay(brokers, itertools.pairwise(range(brokers)), delay_ms, points)


def star(brokers: int, rng: random.Random, *, delay_ms: float = 5.0) -> Graph:
    _check_brokers(brokers)
    spokes = ((0, index) for index in range(1, brokers))
    return _with_one_delay(brokers, spokes, delay_ms, [(0.0, 0.0), *_circle(brokers - 1, 1.0)])


def balanced_tree(
    brokers: int, rng: random.Random, *, branching: int = 3, delay_ms: float = 5.0
) -> Graph:
    """Filled level by level, so only the last level may be short."""
    _check_brokers(brokers)
    check_count("branching", branching, 1, MAX_BROKERS)
    pairs = (((index - 1) // branching, index) for index in range(1, brokers))
    return _with_one_delay(brokers, pairs, delay_ms)


def random_tree(brokers: int, rng: random.Random, *, delay_ms: float = 5.0) -> Graph:
    """Each broker joins one of those before it, all equally likely."""
    _check_brokers(brokers)
    return _with_one_delay(brokers, _joined(range(brokers), 0.0, rng), delay_ms)


def transit_stub(
    brokers: int,
    rng: random.Random,
    *,
    transit_size: int = 4,
    stubs_per_transit: int = 3,
    stub_size: int = 5,
    redundancy: float = 0.3,
    width_km: float = 4000.0,
) -> Graph:
    """Backbone domains, whose brokers each serve a few local domains, after GT-ITM."""
    _check_brokers(brokers)
    check_count("transit_size", transit_size, 1, MAX_BROKERS)
    check_count("stubs_per_transit", stubs_per_transit, 1, MAX_BROKERS)
    check_count("stub_size", stub_size, 1, MAX_BROKERS)
    check_number("redundancy", redundancy, 0, 1)
    _check_size("width_km", width_km, _MAX_WIDTH_KM)
    transits = range(math.ceil(brokers / (1 + stubs_per_transit * stub_size)))
    domains = _groups(transits, transit_size)
    points: list[Point] = []
    pairs: list[Pair] = []

    def settle(members: range, middle: Point, spread: float) -> None:
        points.extend(_near(middle, width_km * spread, rng) for _ in members)
        pairs.extend(_joined(members, redundancy, rng))

    for domain, middle in zip(domains, _scatter(len(domains), width_km, rng), strict=True):
        settle(domain, middle, _DOMAIN_SPREAD)
    for first, second in _joined(range(len(domains)), redundancy, rng):
        pairs.append((rng.choice(domains[first]), rng.choice(domains[second])))
    stubs = _groups(range(len(transits), brokers), stub_size)
    for stub, transit in zip(stubs, itertools.cycle(transits)):
        settle(stub, _near(points[transit], width_km * _STUB_SPREAD, rng), _BROKER_SPREAD)
        pairs.append((transit, rng.choice(stub)))
    return _on_a_map(points, pairs)


def waxman(
    brokers: int,
    rng: random.Random,
    *,
    links_per_broker: int = 2,
    reach: float = 0.15,
    width_km: float = 4000.0,
) -> Graph:
    """Near brokers are likelier to be linked. Grown one at a time, so it is always connected."""
    # It weighs every pair of brokers.
    check_count("brokers", brokers, 1, _MAX_WAXMAN_BROKERS)
    check_count("links_per_broker", links_per_broker, 1, _MAX_LINKS_EACH)
    _check_links("links_per_broker", brokers * links_per_broker)
    _check_size("reach", reach, _MAX_REACH)
    _check_size("width_km", width_km, _MAX_WIDTH_KM)
    points = _scatter(brokers, width_km, rng)
    scale_km = reach * width_km * math.sqrt(2)
    pairs: list[Pair] = []
    for index, point in enumerate(points):
        # The lowest of these are a sample weighted by exp(-distance / scale), with no underflow.
        draws = (
            (math.dist(point, other) + scale_km * math.log(rng.expovariate(1) or 1), earlier)
            for earlier, other in enumerate(points[:index])
        )
        pairs += [(earlier, index) for _, earlier in heapq.nsmallest(links_per_broker, draws)]
    return _on_a_map(points, pairs)


def scale_free(
    brokers: int, rng: random.Random, *, links_per_broker: int = 2, width_km: float = 4000.0
) -> Graph:
    """Each broker links to earlier ones in proportion to the links they have (Barabási-Albert)."""
    _check_brokers(brokers)
    check_count("links_per_broker", links_per_broker, 1, _MAX_LINKS_EACH)
    _check_links("links_per_broker", brokers * links_per_broker)
    _check_size("width_km", width_km, _MAX_WIDTH_KM)
    pairs: list[Pair] = []
    for index in range(1, brokers):
        chosen = set(range(index)) if index <= links_per_broker else set()
        while len(chosen) < min(index, links_per_broker):
            chosen.add(rng.choice(rng.choice(pairs)))
        pairs += [(earlier, index) for earlier in sorted(chosen)]
    return _on_a_map(_scatter(brokers, width_km, rng), pairs)


def small_world(
    brokers: int,
    rng: random.Random,
    *,
    neighbours: int = 4,
    shortcuts: float = 0.1,
    width_km: float = 4000.0,
) -> Graph:
    """A ring with shortcuts. They are added, not rewired (Newman-Watts), so it stays connected."""
    _check_brokers(brokers)
    check_count("neighbours", neighbours, 2, _MAX_LINKS_EACH)
    if neighbours % 2:
        raise InputError(f"neighbours must be even, with half on each side, not {neighbours}")
    check_number("shortcuts", shortcuts, 0, 1)
    _check_links("neighbours", round(brokers * neighbours / 2 * (1 + shortcuts)))
    _check_size("width_km", width_km, _MAX_WIDTH_KM)
    pairs: list[Pair] = []
    for index, step in itertools.product(range(brokers), range(1, neighbours // 2 + 1)):
        pairs.append((index, (index + step) % brokers))
        if rng.random() < shortcuts:
            pairs.append((index, rng.randrange(brokers)))
    return _on_a_map(_circle(brokers, width_km / 2), pairs)


GENERATORS: dict[str, Callable[..., Graph]] = {
    "chain": chain,
    "star": star,
    "balanced-tree": balanced_tree,
    "random-tree": random_tree,
    "transit-stub": transit_stub,
    "waxman": waxman,
    "scale-free": scale_free,
    "small-world": small_world,
}


def _check_brokers(brokers: int) -> None:
    check_count("brokers", brokers, 1, MAX_BROKERS)


def _check_links(name: str, links: int) -> None:
    if links > MAX_LINKS:
        raise InputError(
            f"{name} makes some {links:,} links, and the most is {MAX_LINKS:,}: lower it or brokers"
        )


def _check_size(name: str, value: float, most: float) -> None:
    check_positive(name, value)
    check_number(name, value, 0, most)


def _groups(members: range, size: int) -> list[range]:
    return [members[start : start + size] for start in range(0, len(members), size)]


def _joined(members: range, redundancy: float, rng: random.Random) -> list[Pair]:
    """A random tree, in which each member has a second link with the chance `redundancy`."""
    pairs = []
    for count, member in enumerate(members):
        links = min(count, 1 + (rng.random() < redundancy))
        pairs += [(earlier, member) for earlier in rng.sample(members[:count], links)]
    return pairs


def _scatter(count: int, width: float, rng: random.Random) -> list[Point]:
    return [_near((width / 2, width / 2), width, rng) for _ in range(count)]


def _near(middle: Point, width: float, rng: random.Random) -> Point:
    return middle[0] + (rng.random() - 0.5) * width, middle[1] + (rng.random() - 0.5) * width


def _circle(count: int, radius: float) -> list[Point]:
    angles = (math.tau * index / count for index in range(count))
    return [(radius * math.cos(angle), radius * math.sin(angle)) for angle in angles]


def _with_one_delay(
    brokers: int, pairs: Iterable[Pair], delay_ms: float, points: Sequence[Point] = ()
) -> Graph:
    _check_size("delay_ms", delay_ms, MOST_DELAY_MS)
    return _build(brokers, points, dict.fromkeys(pairs, delay_ms))


def _on_a_map(points: Sequence[Point], pairs: Iterable[Pair]) -> Graph:
    delays = {pair: fibre_delay_ms(math.dist(points[pair[0]], points[pair[1]])) for pair in pairs}
    return _build(len(points), points, delays)


def _build(brokers: int, points: Sequence[Point], delays: dict[Pair, float]) -> Graph:
    graph = Graph()
    graph.add_nodes_from(f"b{index}" for index in range(brokers))
    for index, (x, y) in enumerate(points):
        graph.add_node(f"b{index}", x=x, y=y)
    for (first, second), delay_ms in delays.items():
        graph.add_edge(f"b{first}", f"b{second}", delay_ms=delay_ms)
    return prepare(graph)
