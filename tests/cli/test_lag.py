"""`lag`, `status` and the metrics agree on how far behind readers are."""

import json
import signal

import pytest

from tests.forking import forked, run
from tests.http.site import Site
from tests.http.test_monitoring import scrape
from tests.processes import wait_until

EVENTS = 30_000


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    queues = {"jobs": {"broker": "a", "filter": "kind = 'job'", "max_size": "5MiB"}}
    site = Site(tmp_path_factory.mktemp("lag"), [("a", "b")], queues=queues)
    with site.broker("a"), site.broker("b"):
        wait_until(lambda: scrape(site)["contrada_link_state", "active", "b"])
        yield site


def report_of(site, *command):
    result = run(*command, "--json", "--url", site.urls["b"])
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_a_stuck_consumer_and_a_full_queue_show_their_whole_backlog(site):
    with site.client("b") as publisher, site.client("a", name="stuck") as consumer:
        jobs = consumer.subscribe("kind = 'job'")
        kinds = ("job", "other")
        publisher.publish_many([{"kind": kinds[n % 2], "n": n} for n in range(2 * EVENTS)])
        publisher.flush()
        jobs.get(timeout=60)

        readers = report_of(site, "lag")["readers"]
        assert [(r["kind"], r["events_behind"], r["accuracy"]) for r in readers] == [
            ("queue", EVENTS, "exact"),
            ("subscription", EVENTS - 1, "exact"),
        ]
        assert [list(row["origins"]) for row in readers] == [["b"], ["b"]]
        status = report_of(site, "status")["brokers"]["a"]
        assert [(r["client"], r["events_behind"]) for r in status["lagging"]] == [("stuck", 29_999)]
        assert status["queues"]["jobs"]["waiting"] < status["queues"]["jobs"]["events_behind"]
        assert status["queues"]["jobs"]["events_behind"] == EVENTS
        metrics = scrape(site)
        assert metrics["contrada_lag_events", "", "stuck", "subscription"] == EVENTS - 1
        assert metrics["contrada_lag_events", "", "jobs", "queue"] == EVENTS
        assert metrics["contrada_lag_seconds", "", "jobs", "queue"] > 0
        _, line = run("lag", "stuck", "--url", site.urls["a"]).stdout.splitlines()
        assert line.split()[:6] == ["stuck", "subscription", "-", "a", "connected", "29,999"]
        assert (
            "client 'stuck' is 29,999 events and" in run("status", "--url", site.urls["a"]).stdout
        )


def test_a_process_that_is_stopped_shows_its_backlog(site):
    with forked("sub", "kind = 'tick'", "--url", site.urls["a"]) as sub, site.client("b") as client:
        sub.wait_for("subscribed")
        sub.process.send_signal(signal.SIGSTOP)
        try:
            client.publish_many([{"kind": "tick"}] * 500)
            client.flush()
            [row] = report_of(site, "lag", f"process-{sub.process.pid}")["readers"]
        finally:
            sub.process.send_signal(signal.SIGCONT)
    assert (row["state"], row["events_behind"], row["accuracy"]) == ("silent", 500, "at most")
