"""A broker that is told to stop first hands over all that it has acknowledged."""

import signal

import pytest

import contrada
from tests.forking import forked
from tests.operations.site import Site
from tests.processes import PATIENCE_SECONDS, wait_until

# A client holds 32 MiB unread and its broker 8 more, so the rest is only in the origin's log.
EVENTS, PAYLOAD = 1000, bytes(60_000)
PATIENT = {"drain_timeout": "2m", "stall_timeout": "50ms"}


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path, limits=PATIENT) as site:
        site.add("origin")
        site.add("middle", "origin")
        site.add("far", "middle")
        site.save()
        yield site


def subscribe(site, name):
    return site.enter_context(contrada.connect_sync(site.urls[name])).subscribe("n >= 0")


def publish_all(site):
    with contrada.connect_sync(site.urls["origin"]) as publisher:
        for n in range(EVENTS):
            publisher.publish({"n": n}, PAYLOAD)
        publisher.flush()


def expect_all(subscription):
    assert [subscription.get(PATIENCE_SECONDS)["n"] for _ in range(EVENTS)] == list(range(EVENTS))
    assert subscription.gaps == []


def test_a_broker_without_a_disk_waits_for_subscribers_near_and_far(site):
    site.start("origin", "middle", "far")
    near, far = subscribe(site, "origin"), subscribe(site, "far")
    publish_all(site)
    wait_until(lambda: all(site.status("far")[name]["catching_up"] for name in ("origin", "far")))
    origin = site.running["origin"]
    origin.process.terminate()
    origin.wait_for("[origin] draining")
    expect_all(near)
    wait_until(lambda: site.status("far")["origin"]["clients"] == 0)
    expect_all(far)
    assert origin.finish() == 0


def test_brokers_that_stop_together_wait_for_each_other(site):
    up = site.up()
    far = subscribe(site, "far")
    publish_all(site)
    up.process.terminate()
    for name in site.urls:
        up.wait_for(f"[{name}] draining")
    expect_all(far)
    assert up.finish() == 0


@pytest.mark.parametrize("command", ["broker", "up"])
def test_a_second_signal_ends_a_drain_that_is_stuck(tmp_path, command):
    with Site(tmp_path, limits=PATIENT) as site:
        site.add("origin")
        site.save()
        running = site.enter_context(forked(command, site.path))
        running.wait_for("ready")
        subscribe(site, "origin")
        publish_all(site)
        running.process.send_signal(signal.SIGINT)
        running.wait_for("[origin] draining")
        running.process.send_signal(signal.SIGINT)
        assert running.finish() == 0
        assert "cut short" in running.messages[-1]


def test_a_planned_stop_is_no_warning_and_a_crash_is(tmp_path):
    with Site(tmp_path) as site:
        site.add("hub")
        site.add("planned", "hub")
        site.add("crashed", "hub")
        site.save()
        site.start("hub", "planned", "crashed")
        hub, planned = site.running["hub"], site.running["planned"]
        site.stop("planned")
        site.running["crashed"].process.kill()
        assert " INFO " in hub.wait_for("[hub] the link to planned is down")
        assert " WARNING " in hub.wait_for("[hub] the link to crashed is down")
        assert not [line for line in planned.messages if " WARNING " in line]
