"""Each limit on cluster, scenario and graph files: at it, just above it, and far above it.

To try also what is too slow for every run:  python -m tests.topology.test_limits
"""

import itertools
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest

from contrada.errors import FileError
from contrada.files.yaml_document import YamlDocument
from contrada.simulations.scenario_file import load_scenario
from contrada.topology.cluster_file import load_cluster
from contrada.topology.graph_files import read_graph
from tests.capped import capped

MI = 1024 * 1024
HUB = "brokers: {hub: {address: localhost}}\n"
PAIR = "brokers: {a: {address: 'localhost:1'}, b: {address: 'localhost:2'}}\n"
CHAIN = "topology: {kind: chain, brokers: 2}\n"
READERS = {"cluster": load_cluster, "scenario": load_scenario, "yaml": YamlDocument}


class Limit(NamedTuple):
    file: str
    text: Callable[[int], str]
    most: int
    far: int
    refusal: str
    slow: str = ""
    """Which of `at`, `above` and `far` take seconds."""


def lines(template, count):
    return "".join(template.format(n=n, next=n + 1) for n in range(count))


def star(count):
    brokers = lines("  b{n}: {{listen: 'localhost:0'}}\n", count - 1)
    links = lines("- [b{n}, hub]\n", count - 1)
    return f"brokers:\n  hub: {{address: localhost}}\n{brokers}links:\n{links}"


def mesh(count):
    pairs = itertools.islice(itertools.combinations(range(300), 2), count)
    brokers = lines("  b{n}: {{address: 'localhost:{next}'}}\n", 300)
    return f"brokers:\n{brokers}links:\n" + "".join(f"- [b{a}, b{b}]\n" for a, b in pairs)


def doubling(first, twice):
    def text(count):
        return f"a0: &a0 {first}\n" + lines(f"a{{next}}: &a{{next}} {twice}\n", count)

    return text


def of_cluster(template, most, far, refusal):
    return Limit("cluster", lambda n: template.replace("@", str(n)), most, far, refusal)


def of_scenario(template, most, far, refusal, slow=""):
    return Limit("scenario", lambda n: template.replace("@", str(n)), most, far, refusal, slow)


def nested(start, opening, closing, end):
    return lambda n: start + opening * n + closing * n + end


def sweep(count):
    return CHAIN + f"strategies: simple\nsweep: {{workload.events: {list(range(count))}}}"


LIMITS = {
    "yaml length": Limit("yaml", lambda n: "#" * n, 4 * MI, 20 * MI, "4,194,304 characters", "at"),
    "yaml values": Limit(
        "yaml",
        lambda n: "[" + "a," * (n - 1) + "]",
        200_000,
        2 * MI,
        "200,000 keys and values",
        "at above far",
    ),
    "yaml depth": Limit("yaml", nested("", "[", "]", ""), 33, MI, "more than 32 deep"),
    "aliases": Limit(
        "yaml", doubling("[x, x]", "[*a{n}, *a{n}]"), 14, 28, "200,000 keys and values", "at above"
    ),
    "merges": Limit(
        "yaml",
        doubling("{}", "{{<<: [*a{n}, *a{n}]}}"),
        15,
        28,
        "200,000 keys and values",
        "at above",
    ),
    "aliased text": Limit(
        "yaml", doubling("x" * 8000, "[*a{n}, *a{n}]"), 8, 28, "4,194,304 characters"
    ),
    "brokers": Limit("cluster", star, 1000, 20_000, "the most is 1,000", "at far"),
    "links": Limit("cluster", mesh, 10_000, 40_000, "the most is 10,000", "at above far"),
    "name": Limit("cluster", lambda n: HUB + "cluster: " + "a" * n, 63, 10_000, "up to 63"),
    "token": Limit(
        "cluster", lambda n: HUB + f"users: {{u: {{token: {'a' * n}}}}}", 1024, 10_000, "1,024"
    ),
    "path": Limit("cluster", lambda n: HUB + f"tls: {{dir: {'a' * n}}}", 1024, 10_000, "1,024"),
    "certified name": Limit(
        "cluster",
        lambda n: (
            f"tls: {{dir: c}}\nbrokers: {{{'é' * (n // 2) + 'a' * (n % 2)}: {{listen: h}}}}\n"
            "insecure: true"
        ),
        64,
        126,
        "holds 64 bytes",
    ),
    "address": Limit(
        "cluster",
        lambda n: f"brokers: {{hub: {{address: '{'localhost'.ljust(n)}'}}}}",
        300,
        10_000,
        "300 characters",
    ),
    "count": of_cluster(HUB + "limits: {max_connections: @}", 10**9, 10**17, "to 1,000,000,000"),
    "event size": of_cluster(HUB + "limits: {max_event_size: @}", 16 * MI, 2**50, "16MiB"),
    "size": of_cluster(HUB + "retention: {max_size: @}", 2**50, 10**29, "1024TiB"),
    "duration": of_cluster(HUB + "retention: {max_age: @d}", 36_500, 10**29, "36500d"),
    "cost": of_cluster(
        PAIR + "links: [{between: [a, b], cost: @}]", 10**9, 10**400, "to 1,000,000,000"
    ),
    "heartbeat": of_cluster(PAIR + "links: [{between: [a, b], heartbeat: @}]", 3600, 10**9, "1h"),
    "runs": Limit("scenario", sweep, 5000, 50_000, "the most is 5,000", "at above far"),
    "swept keys": Limit(
        "scenario",
        lambda n: CHAIN + "sweep:\n" + lines("  workload.k{n}: [1, 2]\n", n),
        0,
        20_000,
        "unknown key",
        "far",
    ),
    "faults": Limit(
        "scenario",
        lambda n: CHAIN + "faults: [&f {at: 1, crash: b1}" + ", *f" * (n - 1) + "]",
        1000,
        20_000,
        "the most is 1,000",
        "far",
    ),
    "bandwidth": of_scenario(CHAIN + "bandwidth_mbps: @", 10**9, 10**400, "to 1,000,000,000"),
    "seed": of_scenario(CHAIN + "seeds: @", 10**15 - 1, 10**400, "up to 15 digits"),
    "reach": of_scenario("topology: {kind: waxman, reach: @}", 1000, 10**200, "to 1,000"),
    "links each": of_scenario(
        "topology: {kind: waxman, links_per_broker: @}", 100, 10**17, "to 100,"
    ),
    "neighbours": of_scenario(
        "topology: {kind: small-world, neighbours: @}", 100, 10**17, "to 100,"
    ),
    "chain": of_scenario("topology: {kind: chain, brokers: @}", 100_000, 10**17, "100,000", "at"),
    "waxman": of_scenario("topology: {kind: waxman, brokers: @}", 10_000, 10**17, "10,000", "at"),
    "scale-free": of_scenario(
        "topology: {kind: scale-free, brokers: @, links_per_broker: 100}",
        5000,
        100_000,
        "the most is 500,000",
        "at",
    ),
    "small-world": of_scenario(
        "topology: {kind: small-world, brokers: @, neighbours: 100, shortcuts: 1}",
        5000,
        100_000,
        "the most is 500,000",
        "at",
    ),
    "generated delay": of_scenario(
        "topology: {kind: star, delay_ms: @}", 2000, 10**200, "to 2,000"
    ),
    "width": of_scenario(
        "topology: {kind: transit-stub, width_km: @}", 100_000, 10**200, "to 100,000"
    ),
    "graph length": Limit(
        "g.gml",
        lambda n: "graph [ node [ id 1 ] ]".ljust(n),
        64 * MI,
        80 * MI,
        "67,108,864 characters",
        "at above far",
    ),
    "nodes": Limit(
        "g.gml",
        lambda n: f"graph [ {lines('node [ id {n} ] ', n)}]",
        100_000,
        MI,
        "100,000 nodes",
        "at above far",
    ),
    "edges": Limit(
        "g.edges", lambda n: "a b\n" * n, 500_000, 15 * MI, "500,000 edges", "at above far"
    ),
    "delay": Limit("g.edges", lambda n: f"a b {n}", 2000, 10**400, "to 2,000"),
    "edge bandwidth": Limit(
        "g.edges", lambda n: f"a b {{'bandwidth_mbps': {n}}}", 10**9, 10**400, "to 1,000,000,000"
    ),
    "header": Limit(
        "g.csv", lambda n: "Title,,\n" * (n - 1) + "to,from,delay\na,b,1", 50, 500, "with #"
    ),
    "node name": Limit("g.edges", lambda n: "a " + "b" * n, 200, 90_000, "longer than 200"),
    "line": Limit("g.edges", lambda n: "a b".rjust(n), 100_000, 4 * MI, "100,000 characters"),
    "gml depth": Limit(
        "g.gml", nested("graph [ node [ id 1 ] ", "a [ ", "] ", "]"), 99, MI, "100 deep"
    ),
    "xml depth": Limit(
        "g.xml", nested('<graphml><node id="1"/>', "<a>", "</a>", "</graphml>"), 99, MI, "100 deep"
    ),
    "json lists": Limit(
        "g.json",
        lambda n: '{"nodes": [{}], "links": [], "a": [' + "[]," * (n - 5) + "0]}",
        2_000_000,
        20 * MI,
        "2,000,000 objects",
        "at above far",
    ),
}


def outcome(name, point):
    limit = LIMITS[name]
    amount = {"at": limit.most, "above": limit.most + 1, "far": limit.far}[point]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, limit.file).write_text(limit.text(amount))
        try:
            READERS.get(limit.file, read_graph)(Path(folder, limit.file))
        except FileError as error:
            return "refused" if limit.refusal in str(error)[:3000] else str(error)[:300]
    return "read"


def surprises(are_slow):
    found = {}
    for name, limit in LIMITS.items():
        for point, expected in (("at", "read"), ("above", "refused"), ("far", "refused")):
            if (point in limit.slow) == are_slow and (seen := outcome(name, point)) != expected:
                found[name, point] = seen
    return found


def test_limits():
    assert capped(surprises, False, cpu_seconds=60) == {}


@pytest.mark.parametrize(
    ("template", "least", "below", "refusal"),
    [
        (HUB + "limits: {max_connections: @}", "1", "0", "from 1 to"),
        (HUB + "retention: {max_size: @}", "1KiB", "1023", "the least, 1KiB"),
        (PAIR + "links: [{between: [a, b], cost: @}]", "1e-9", "0.9e-9", "from 1e-09"),
        (PAIR + "links: [{between: [a, b], heartbeat: @}]", "10ms", "9.9ms", "the least, 10ms"),
    ],
    ids=["count", "size", "cost", "heartbeat"],
)
def test_a_least_value_is_exact(template, least, below, refusal):
    load_cluster("c.yaml", text=template.replace("@", least))
    with pytest.raises(FileError, match=refusal):
        load_cluster("c.yaml", text=template.replace("@", below))


@pytest.mark.parametrize("load", [load_cluster, load_scenario])
def test_checking_stops_at_a_hundred_mistakes(tmp_path, load):
    (tmp_path / "c.yaml").write_text(lines("k{n}: 1\n", 500))
    with pytest.raises(FileError, match=r"\A(.*yaml:\d+: .*\n){100}.*yaml: checking stopped.*\Z"):
        load(tmp_path / "c.yaml")


@pytest.mark.parametrize(
    ("kind", "refusal"), [("huge", "the most is 1GiB"), ("pipe", "plain file")]
)
def test_a_trace_must_fit_in_memory(tmp_path, kind, refusal):
    (tmp_path / "f.txt").write_text("x > 1\n")
    if kind == "pipe":
        os.mkfifo(tmp_path / "e.csv")
    else:
        with open(tmp_path / "e.csv", "wb") as sparse:
            sparse.truncate(1024 * MI + 1)
    (tmp_path / "s.yaml").write_text(CHAIN + "workload: {events: e.csv, filters: f.txt}")
    with pytest.raises(FileError, match=f"s.yaml:2: workload.events: .*{refusal}"):
        load_scenario(tmp_path / "s.yaml")


if __name__ == "__main__":
    sys.exit(capped(surprises, True, memory_mib=2048, cpu_seconds=900) or None)
