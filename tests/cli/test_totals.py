"""Totals in `sub`, `explain`, `routes` and `status`, and where they do not fit."""

import json
from dataclasses import dataclass

import pytest

import contrada
import contrada.testing
from contrada.operations.reports.explanation import describe_explanation
from contrada.operations.reports.routes import describe_routes
from contrada.operations.reports.status import describe_status
from tests.forking import run
from tests.processes import wait_until

QUERY = "SELECT k, COUNT(*) WHERE n > 0 GROUP BY k EVERY 1d"


@pytest.fixture(scope="module")
def brokers():
    with contrada.testing.cluster("a", "b") as running:
        yield running


def test_the_reports_say_what_is_folded_where(brokers):
    with (
        contrada.connect_sync(brokers.url("a")) as a,
        contrada.connect_sync(brokers.url("b"), name="board") as b,
        b.subscribe(QUERY),
    ):
        a.publish({"n": 1})
        assert describe_explanation(a.explain({"n": 1})).splitlines()[1:6] == [
            "It would be folded into totals at a, for 1 subscription.",
            "",
            "a",
            "  a -> b: only its totals cross, for 1 subscription",
            f"    counts for client 'board': {QUERY}",
        ]
        missed = describe_explanation(a.explain({"n": 0}))
        assert f"nobody there wants it\n    misses client 'board': {QUERY}" in missed
        expected = (
            f"a\n  folds  {QUERY}\n",
            "b -> a (active)\n  subscribes  n > 0  (only for totals: no events cross)\n"
            f"  asks for  {QUERY}  (folded at a)",
        )
        wait_until(lambda: all(each in describe_routes(a.routes()) for each in expected))
        assert "$NEEDS" not in json.dumps(a.routes())
        row = ["b", "1", "1", "0"]
        wait_until(lambda: row in map(str.split, describe_status(a.status()).splitlines()))


def test_a_durable_sub_goes_on_within_a_window(brokers, tmp_path):
    with contrada.connect_sync(brokers.url("a")) as client, client.transaction() as transaction:
        for k in "xyz":
            transaction.publish({"k": k, "m": 1})
    command = ["sub", "SELECT k, SUM(m) WHERE m > 0 GROUP BY k EVERY 100ms", "--since", "1m"]
    command += ["--url", brokers.url("b"), "--durable", "d", "--state-file", tmp_path / "state"]
    rows = map(json.loads, run(*command, "--count", "2").stdout.splitlines())
    assert [(row["k"], row["sum_m"]) for row in rows] == [("x", 1), ("y", 1)]
    last = json.loads(run(*command, "--count", "1", "--envelope").stdout)
    assert (last["origin"], last["attributes"]["k"]) == ("test/*", "z")


@dataclass
class Reading:
    n: int


def test_what_takes_no_totals_says_so(brokers):
    with contrada.connect_sync(brokers.url()) as client:
        for misuse in (
            lambda: client.subscribe(Reading, where=QUERY),
            lambda: client.subscribe(contrada.sequence(QUERY, "n > 1", within=1)),
            lambda: contrada.testing.cluster(queues={"q": {"filter": QUERY}}).__enter__(),
        ):
            with pytest.raises(contrada.FilterError, match="only a filter fits here"):
                misuse()
        with pytest.raises(contrada.InputError, match="cannot hold totals"):
            client.view(QUERY)
    with pytest.raises(contrada.FilterError, match="cannot have totals"):
        contrada.testing.cluster(users={"u": {"token": "t", "subscribe": QUERY}}).__enter__()
