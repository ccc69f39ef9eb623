"""Each limit that a command states: at it, just past it, and far past it."""

import pytest

from contrada.cli.bench_command import bench
from contrada.operations.bench.plan import Plan
from tests.forking import run

FAR = str(10**9)

BENCH_LIMITS = [
    ("--events", "100000000", "100000001", "from 1 to 100,000,000"),
    ("--duration", "1h", "3601", "at most 1h"),
    ("--payload", "16MiB", "16777217", "at most 16MiB"),
    ("--filters", "1000000", "1000001", "1<=x<=1000000"),
    ("--subscribers", "64", "65", "1<=x<=64"),
    ("--rate", "100000", "100001", "1<=x<=100000"),
]


@pytest.mark.parametrize(("option", "most", "more", "limit"), BENCH_LIMITS)
def test_bench(brokers, option, most, more, limit):
    # A run at these limits would take minutes, so this only plans one.
    given = bench.make_context("bench", [option, most]).params
    sizes = (given[name] for name in ("events", "duration", "payload", "filters", "subscribers"))
    assert Plan(*sizes, given["rate"]).latency_events > 0
    for value in (more, FAR):
        result = run("bench", "--url", brokers.url("a"), option, value)
        assert result.returncode == 2
        assert option in result.stderr
        assert limit in result.stderr


@pytest.mark.parametrize(
    ("option", "most", "more", "far", "limit"),
    [
        ("--days", 3650, 3651, FAR, "from 1 to 3650 days"),
        ("--host", "a." * 126 + "b", "a." * 126 + "bc", "a." * 50_000, "at most 253 characters"),
    ],
    ids=["days", "host"],
)
def test_certs(tmp_path, option, most, more, far, limit):
    path = tmp_path / "cluster.yaml"
    path.write_text("tls: {dir: certs}\nbrokers: {solo: {address: 127.0.0.1:1}}")
    assert run("certs", path, option, most).returncode == 0
    for value in (more, far):
        result = run("certs", path, option, value)
        assert result.returncode == 2
        assert limit in result.stderr
        assert len(result.stderr) < 200
