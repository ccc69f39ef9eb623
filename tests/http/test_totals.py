"""Rows of totals over HTTP."""

import copy
import random
from contextlib import ExitStack
from dataclasses import replace

from contrada.operations.ports import free_ports
from contrada.router.core.features.totals import groups
from contrada.router.server import broker as server
from tests.http.site import ANALYST, OPERATOR, USERS, Site
from tests.http.streams import stream, web_socket
from tests.processes import wait_until

QUERY = "SELECT k, SUM(n) AS n GROUP BY k EVERY 100ms"


def allow_three_groups():
    groups.MAX_GROUPS = 3


def be_impatient():
    server.TUNING = replace(server.TUNING, totals_patience_seconds=0.05)


def publish_together(client, keys):
    with client.transaction() as transaction:
        for key in keys:
            transaction.publish({"k": key, "n": 1, "region": "east"})
    client.flush()


def test_rows_resume_at_either_broker_and_incomplete_ones_move_nothing(tmp_path):
    a = Site(tmp_path, [["a", "b"], ["c", "b"]])
    b = copy.copy(a)
    (b.port,) = free_ports(1)
    a.settings["brokers"]["b"]["http"] = f"127.0.0.1:{b.port}"
    a.write()
    with ExitStack() as stack:
        for name in "ba":
            stack.enter_context(a.broker(name, be_impatient))
        client = stack.enter_context(a.client())
        wait_until(lambda: len(client.status()["brokers"]) == 2)
        with stream(a, filter=QUERY) as reader:
            publish_together(client, range(8))
            assert [(r["k"], r["complete"]) for r in reader.events(5)] == [
                (k, False) for k in range(5)
            ]
        stack.enter_context(a.broker("c"))
        wait_until(lambda: len(client.status()["brokers"]) == 3)
        chance, keys = random.Random(1), []
        while len(keys) < 16:
            with stream(chance.choice([a, b]), reader.last_id, filter=QUERY) as reader:
                rows = reader.events(min(chance.randint(1, 3), 16 - len(keys)))
            if not keys:
                publish_together(client, range(8, 16))
            keys += [row["k"] for row in rows if row["complete"]]
        assert keys == list(range(16))
        with web_socket(b) as socket:
            asked = {"id": 1, "filter": QUERY, "last_event_id": reader.last_id}
            assert socket.ask("subscribe", **asked)["type"] == "subscribed"
            publish_together(client, [16, 16])
            assert [(row["k"], row["n"]) for row in socket.receive()["events"]] == [(16, 2)]


def test_rows_outlast_a_reload_and_a_limit_ends_them_with_its_reason(tmp_path):
    site = Site(tmp_path, users=USERS)
    with site.broker(prepare=allow_three_groups) as broker, site.client(token=OPERATOR) as client:
        with stream(site, token=ANALYST, filter=QUERY) as reader:
            site.reload(broker, users=USERS | {"new": {"token": "new-0123456789"}})
            client.publish({"k": 0, "n": 5, "region": "west"})
            publish_together(client, [0, 0])
            assert [row["n"] for row in reader.events(1)] == [2]
            publish_together(client, range(4))
            kind, data = reader.message()
            assert (kind, "limit of 3 groups" in data["error"]) == ("end", True)
        metrics = site.ask("/metrics", token=OPERATOR)[1]
        assert "contrada_events_folded_total" in metrics
        assert 'kind="events_folded"' not in metrics


def test_a_watch_shows_a_whole_window(open_site):
    query = "SELECT k, COUNT(*) WHERE region = 'east' AND k >= 0 GROUP BY k EVERY 100ms"
    with open_site.watch(query) as updates, open_site.client() as client:
        next(updates)
        publish_together(client, range(30))
        update = next(each for each in updates if each["events"])
        assert (len(update["events"]), update["skipped"], update["totals"]) == (30, 0, True)
