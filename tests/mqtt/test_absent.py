"""What `lag` and `retire` make of sessions that are away, and of groups."""

import signal
from contextlib import closing

import pytest
import trio

from contrada.client.api.lag import merge_lag
from contrada.gateways.mqtt import absent
from contrada.gateways.queues import group_place
from contrada.operations.access import Access
from contrada.operations.retire import describe_retirement, retire, undo_retirement
from contrada.protocol.commands import MeasureLag, Retire
from contrada.protocol.frames import RETIRING
from contrada.router.core.features.queues.seats import Seats
from tests.mqtt.site import MqttSite
from tests.mqtt.test_sharing import LASTING, USERS, Chain, Member, take
from tests.processes import wait_until

ADMINISTRATIVE_ACTION, QUOTA_EXCEEDED = 0x98, 0x97


@pytest.fixture(scope="module")
def far(tmp_path_factory):
    with Chain(tmp_path_factory.mktemp("absent")) as chain:
        chain.access = Access([chain.site.urls["b"]], token=USERS["all"]["token"])
        yield chain


def device(far, broker, name, user="all", **options):
    member = far.enter_context(closing(Member(far.ports[broker], 5)))
    return member.connect(name, login=(user, USERS[user]["token"]), **options)


def lag(client, name=""):
    return merge_lag(client._give(MeasureLag(name, 10.0)))


def rows(far, name):
    found = lag(far.client, name)["readers"]
    return [(row["kind"], row["user"], row["state"], row["events_behind"]) for row in found]


def publish_at(far, broker, topic, count):
    with far.site.client(broker, token=USERS["all"]["token"]) as client:
        for n in range(count):
            client.publish({"topic": topic, "n": n, "region": "east" if n % 2 else "west"})


def stake_in(far, broker):
    report = retire(far.access, broker, wait_seconds=0, force=False)
    assert report["state"] == "retiring"
    undo_retirement(far.access, broker)
    wait_until(lambda: not far.client.status()["brokers"][broker]["retiring"])
    return report


def test_a_session_that_is_away_is_listed_with_what_it_would_get_and_stops_retire(far):
    van = device(far, "a", "van", "east", **LASTING)
    van.subscribe({"jobs": 1, "chatter": 0})
    assert rows(far, "mqtt:van") == [("session", "east", "connected", 0)]
    publish_at(far, "c", "jobs", 2)
    van.get()
    van.leave()
    publish_at(far, "c", "jobs", 10)
    publish_at(far, "c", "chatter", 10)
    wait_until(lambda: rows(far, "mqtt:van") == [("session", "east", "away", 1 + 5)])
    assert "session 'mqtt:van' has yet to read 5 events" in describe_retirement(stake_in(far, "c"))
    assert "keeps 1 persistent MQTT session," in describe_retirement(stake_in(far, "a"))
    far.stop("a", signal.SIGKILL)
    far.start("a")
    far.await_links()
    assert rows(far, "mqtt:van") == [("session", "east", "away", 6)]
    van = device(far, "a", "van", "east", **LASTING)
    assert take([van], 6) == [[1, 1, 3, 5, 7, 9]]
    van.leave()
    device(far, "a", "van", "east").leave()
    assert rows(far, "mqtt:van") == []


def test_totals_that_wait_for_a_session_count_their_events(far):
    meter = device(far, "a", "meter", **LASTING)
    meter.subscribe({"watts": 1}, UserProperty=("filter", "SELECT COUNT(*) AS n EVERY 1h"))
    publish_at(far, "c", "watts", 3)
    meter.leave()
    publish_at(far, "c", "watts", 4)
    wait_until(lambda: rows(far, "mqtt:meter") == [("session", "all", "away", 7)])
    device(far, "a", "meter").leave()


def test_a_group_is_one_reader_and_needs_the_log_of_all_that_is_unanswered(far):
    for broker in "ac":
        member = device(far, broker, "printer", **LASTING)
        member.subscribe({"$share/printers/pages": 1})
        member.leave()
    publish_at(far, "c", "pages", 8)
    wait_until(lambda: rows(far, "printers") == [("group", "all", "connected", 8)])
    assert "group 'printers' has yet to read 8 events" in describe_retirement(stake_in(far, "c"))
    for broker in "ac":
        device(far, broker, "printer").leave()
    wait_until(lambda: not rows(far, "printers"))


def test_a_retiring_broker_tells_its_devices_why_and_publishes_their_wills(far):
    leaving = device(far, "a", "leaving", will=("wills", b'{"n": 1}', 8, {}))
    watcher = device(far, "c", "watcher")
    watcher.subscribe({"wills": 1})
    far.client._give(Retire("a", RETIRING))
    assert leaving.close_reason() == ADMINISTRATIVE_ACTION
    assert watcher.take() == 1
    undo_retirement(far.access, "a")


def few_places():
    absent.MAX_PLACES = 2


def test_sessions_past_the_limit_are_unmeasured_and_found_by_name(tmp_path):
    site = MqttSite(tmp_path)
    with site.broker(prepare=few_places), site.client() as client:
        for name, qos in zip("wxyz", (0, 1, 2, 1), strict=True):
            (each := site.device().connect(name, **LASTING)).subscribe({"t": qos})
            each.leave()
        report = wait_until(lambda: (found := lag(client))["unmeasured"] and found)
        assert [row["client"] for row in report["readers"]] == ["mqtt:x", "mqtt:y"]
        assert (report["unmeasured"], len(lag(client, "mqtt:z")["readers"])) == (1, 1)


def test_a_group_that_no_broker_can_serve_is_still_listed(tmp_path):
    site = MqttSite(tmp_path, users=USERS)
    with site.broker() as broker, site.client(token=USERS["all"]["token"]) as client:
        member = site.device().connect("m", login=("east", USERS["east"]["token"]), **LASTING)
        member.subscribe({"$share/g/t": 1})
        site.reload(broker, users=USERS | {"east": USERS["east"] | {"subscribe": "FALSE"}})
        wait_until(lambda: [row["state"] for row in lag(client, "g")["readers"]] == ["away"])


def restless():
    """As if some broker had always just come or gone."""
    group_place.GRACE_SECONDS = 0.2
    Seats.reach_changed_at = property(lambda _: trio.current_time(), lambda *_: None)


def test_a_group_begins_though_brokers_keep_coming_and_going(tmp_path):
    site = MqttSite(tmp_path, [["a", "b"]])
    with site.broker(prepare=restless):
        assert site.device().connect().subscribe({"$share/g/t": 1}) == [1]


def test_joining_a_group_that_cannot_be_saved_is_refused_and_does_not_hang(tmp_path):
    site = MqttSite(tmp_path, [["a", "m"]], own={"data_dir": "a", "mirrors": ["m"]})
    with site.broker("m") as mirror, site.broker(prepare=restless) as broker:
        broker.wait_for("[a] MQTT at")
        member = site.device().connect("member", **LASTING)
        mirror.process.kill()
        mirror.finish()
        with site.client() as client:
            wait_until(lambda: client.status()["brokers"]["a"]["trouble"])
        member.socket.sendall(member.subscribing({"$share/g/t": 1}))
        assert member.close_reason() == QUOTA_EXCEEDED
