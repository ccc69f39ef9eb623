"""Real processes whose wall clock is stepped."""

import sys
from datetime import timedelta
from functools import partial

import pytest

import contrada
from tests.forking import forked
from tests.http.site import Site
from tests.http.streams import post, stream
from tests.processes import PATIENCE_SECONDS, Brokers, Running

DAY = 86_400
WITH_A_CLOCK = """
import pathlib, sys, time

file, wall = pathlib.Path(sys.argv.pop(1)), time.time
time.time = lambda: wall() + float(file.read_text())
"""
BROKER = WITH_A_CLOCK + "import runpy; runpy.run_module('contrada', run_name='__main__')"
SENSOR = (
    WITH_A_CLOCK
    + """
import contrada

url, state_file, task = sys.argv[1:]
with contrada.connect_sync(url, wait=False, state_file=state_file, close_timeout=0) as client:
    if task != "flush":
        client.publish({"n": 1}, ttl=600)
        client.publish({"n": 2}, ttl=0.001)
        client.publish({"n": 3})
        print("published", file=sys.stderr)
        sys.stdin.readline()
    if task != "publish":
        client.flush()
"""
)


class Clock:
    def __init__(self, path):
        self.path = path
        self.step(0)

    def step(self, seconds):
        (new := self.path.with_suffix(".new")).write_text(str(seconds))
        new.replace(self.path)

    def running(self, program):
        return partial(Running, command=(sys.executable, "-c", program, str(self.path)))


def take(subscription, count):
    return [subscription.get(timeout=PATIENCE_SECONDS)["n"] for _ in range(count)]


@pytest.mark.parametrize(("step", "restarts"), [(30 * DAY, False), (DAY, True), (-DAY, True)])
def test_a_durable_reader_gets_the_events_on_both_sides_of_a_brokers_step(tmp_path, step, restarts):
    clock = Clock(tmp_path / "clock")
    with Brokers(tmp_path, [], {"a": {}}, clock.running(BROKER)) as brokers:
        brokers.start()
        connect = partial(contrada.connect_sync, brokers.urls["a"], state_file=tmp_path / "state")
        with connect() as client:
            client.publish({"n": 0})
            client.flush()
            client.subscribe(durable="all").close()
            client.publish({"n": 1})
        if restarts:
            brokers.kill("a")
        clock.step(step)
        if restarts:
            brokers.start()
        with connect() as client:
            client.publish({"n": 2})
            with client.subscribe(durable="all") as events:
                assert (take(events, 2), events.gaps) == ([1, 2], [])


@pytest.mark.parametrize("tasks", [["both"], ["publish", "flush"]])
def test_a_step_of_a_clients_clock_expires_nothing_that_it_has_buffered(tmp_path, tasks):
    clock = Clock(tmp_path / "clock")
    with Brokers(tmp_path, [], {"a": {}}, launch=forked) as brokers:
        sensor = partial(clock.running(SENSOR), brokers.urls["a"], tmp_path / "state")
        with sensor(tasks[0]) as first:
            first.wait_for("published")
            clock.step(DAY)
            print(file=first.process.stdin, flush=True)
            if tasks[1:]:
                assert first.finish() == 0
            brokers.start()
            with sensor(tasks[1]) if tasks[1:] else first as last:
                assert last.finish() == 0
        with (
            contrada.connect_sync(brokers.urls["a"]) as client,
            client.subscribe(since=timedelta(hours=1)) as events,
        ):
            assert take(events, 2) == [1, 3]


@pytest.mark.parametrize("step", [DAY, -DAY])
def test_an_event_stream_resumes_across_a_step(tmp_path, step):
    clock, site = Clock(tmp_path / "clock"), Site(tmp_path)
    with clock.running(BROKER)("broker", site.path) as broker:
        broker.wait_for("ready")
        post(site, {"n": 0}, priority="high")
        with stream(site) as first:
            pass
        post(site, {"n": 1}, priority="high")
        clock.step(step)
        post(site, {"n": 2}, priority="high")
        with stream(site, first.last_id) as second:
            assert second.events(2) == [{"n": 1}, {"n": 2}]
