"""An operator's second day, by the commands alone, on real processes with TLS and under load."""

import hashlib
import json
import signal
import threading
import time
from collections import Counter

import pytest

import contrada
from tests import forking
from tests.operations.site import Site
from tests.processes import PATIENCE_SECONDS, wait_until

RATE = 200


class Load(threading.Thread):
    """Publishes numbered events until it is left."""

    def __init__(self, client, source, pause_seconds):
        super().__init__()
        self.client, self.source, self.pause_seconds = client, source, pause_seconds
        self.count, self._is_over = 0, threading.Event()

    def run(self):
        while not self._is_over.wait(self.pause_seconds):
            self.client.publish({"source": self.source, "n": self.count})
            self.count += 1

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._is_over.set()
        self.join()


class Day(Site):
    def __init__(self, folder):
        users = {
            "ops": {"token": "sha256:" + hashlib.sha256(b"ops").hexdigest(), "admin": True},
            "app": {"token_file": "app.token"},
            "till": {"token": "till"},
        }
        super().__init__(folder, tls={"dir": "certs"}, users=users)
        self.token_file = folder / "app.token"
        self.token_file.write_text("old\n")

    def command(self, *words, code=0):
        access = ("--url", self.urls["hub"], "--ca", self.certs / "ca.pem", "--token", "ops")
        result = forking.run(*words, *access, "--json")
        assert result.returncode == code, result.stderr + result.stdout
        return json.loads(result.stdout)

    def status(self, name):
        with contrada.connect_sync(self.urls[name], **self.options("ops")) as client:
            return client.status()["brokers"]

    def client(self, broker, token, name, **options):
        options |= self.options(token) | {"name": name, "learn_brokers": True}
        return self.enter_context(contrada.connect_sync(self.urls[broker], **options))

    def join(self, name, seed):
        words = ("--join", self.urls[seed], "--name", name, "--certs", self.certs, "--token", "ops")
        broker = self.running[name] = self.enter_context(forking.forked("broker", *words))
        self.urls[name] = broker.wait_for(f"[{name}] broker {name} listens on").split()[-1]

    def admits(self, broker, token):
        try:
            with contrada.connect_sync(self.urls[broker], **self.options(token)):
                return True
        except contrada.ConnectError:
            return False


@pytest.fixture
def day(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Day(tmp_path) as day:
        day.add("hub")
        day.add("edge", "hub")
        day.save()
        day.start("hub", "edge")
        yield day


def test_the_second_day_loses_nothing(day):
    audit = day.client("hub", "ops", "audit").subscribe()
    stuck = day.client("edge", "ops", "stuck").subscribe("source = 'batch'")
    with (
        Load(day.client("edge", "till", "steady"), "steady", 0.05) as steady,
        Load(day.client("edge", "ops", "noisy"), "noisy", 0.002) as noisy,
    ):
        # Find the noisy client, and keep it out.
        wait_until(lambda: noisy.count > 200)
        busiest = day.command("clients")["clients"][0]
        assert (busiest["name"], busiest["broker"]) == ("noisy", "edge")
        assert day.command("kick", busiest["name"], "--for", "1h")["kicked"] == 1
        assert "user 'ops'" in day.running["edge"].wait_for("[edge] user 'ops'")

        # Hold another to its quota.
        day.settings["users"]["till"]["quota"] = {"events_per_second": RATE}
        day.save()
        day.reload()
        batch, began = day.client("hub", "till", "batch"), time.monotonic()
        for n in range(3 * RATE):
            batch.publish({"source": "batch", "n": n}, b"x" * 1000)
        batch.flush()
        # A busy machine can only make it take longer.
        assert time.monotonic() - began > 1

        # Read the lag of a consumer that has taken nothing.
        [reader] = day.command("lag", "stuck")["readers"]
        assert reader["events_behind"] == 3 * RATE

        # Three brokers join, each through the one before.
        assert forking.run("certs", day.path, *[f"--join={n}" for n in "xyz"]).returncode == 0
        for name, seed in zip("xyz", ["edge", "x", "y"], strict=True):
            day.join(name, seed)
        wait_until(lambda: len(day.status("hub")) == 5)
        assert not noisy.client.connected

        # One with a publisher is retired, once a reader that is away has had its log.
        billing, paid = day.client("z", "ops", "billing"), []
        billing.subscribe("source = 'roamer'", durable="billing").close()
        with Load(day.client("x", "till", "roamer"), "roamer", 0.02) as roamer:
            wait_until(lambda: day.status("hub")["x"]["events_published"] > 5)
            report = day.command("retire", "x", "--wait", "0", code=1)
            assert report["state"] == "retiring"
            assert "billing" in [each["name"] for each in report["readers"]]
            bills = billing.subscribe("source = 'roamer'", durable="billing")
            paying = threading.Thread(target=lambda: paid.extend(bills), daemon=True)
            paying.start()
            assert day.command("retire", "x", "--wait", "60")["state"] == "retired"
            assert day.running.pop("x").finish() == 0

            # Rotate a token. The members follow the file.
            before = day.client("y", "old", "before")
            day.token_file.write_text("old\nnew\n")
            day.reload("hub", "edge")
            wait_until(lambda: day.admits("z", "new"))
            with Load(day.client("z", "new", "after"), "after", 0.02) as after:
                assert before.connected
                day.token_file.write_text("new\n")
                day.reload("hub", "edge")
                wait_until(lambda: not any(day.admits(name, "old") for name in day.running))

                # A member crashes, and is back with no help.
                day.running["y"].process.send_signal(signal.SIGKILL)
                day.running["y"].finish()
                day.join("y", "hub")
                day.command("kick", "noisy", "--lift")

    counts = {each.source: each.count for each in (steady, noisy, roamer, after)}
    for subscription, sources in [
        (audit, counts | {"batch": 3 * RATE}),
        (stuck, {"batch": 3 * RATE}),
    ]:
        expected = Counter((source, n) for source, count in sources.items() for n in range(count))
        events = [subscription.get(PATIENCE_SECONDS) for _ in expected]
        assert Counter((event["source"], event["n"]) for event in events) == expected
        assert subscription.gaps == []
    wait_until(lambda: len(paid) >= roamer.count)
    assert (sorted(event["n"] for event in paid), bills.gaps) == (list(range(roamer.count)), [])
    report = day.command("status")
    assert (list(report["brokers"]), report["unreachable"]) == (["edge", "hub", "y", "z"], [])
