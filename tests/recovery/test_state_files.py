"""Clients that outlive their process, and their broker."""

import json
import signal
import sys

import contrada
from tests.forking import forked, run
from tests.processes import PATIENCE_SECONDS, Brokers, Running

PUBLISHER = """
import sys, contrada
with contrada.connect_sync(sys.argv[1], state_file=sys.argv[2]) as client:
    for n in range(1000):
        client.publish({"n": n})
        if n == 499:
            client.flush()
            print("half", file=sys.stderr, flush=True)
            input()
    print("all", file=sys.stderr, flush=True)
    input()
"""


def numbers(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line)["n"] for line in result.stdout.splitlines()]


def test_a_killed_publisher_sends_what_its_state_file_holds(tmp_path):
    state = tmp_path / "state"
    with Brokers(tmp_path, [("a", "b")], launch=forked) as brokers:
        brokers.start()
        url = brokers.urls["a"]
        with contrada.connect_sync(brokers.urls["b"]) as reader, reader.subscribe() as events:
            with Running(url, state, command=(sys.executable, "-c", PUBLISHER)) as publisher:
                publisher.wait_for("half")
                brokers.signal("a", signal.SIGSTOP)
                print(file=publisher.process.stdin, flush=True)
                publisher.wait_for("all")
                publisher.process.kill()
            # What was in its socket dies with it, so the state file has the only copy.
            assert [events.get(PATIENCE_SECONDS)["n"] for _ in range(500)] == list(range(500))
            brokers.kill("a")
            urls = ("--url", url, "--url", brokers.urls["b"])
            assert run("pub", *urls, "--state-file", state).returncode == 0
            assert run("pub", *urls, "--state-file", state, "n=1000").returncode == 0
            assert [events.get(PATIENCE_SECONDS)["n"] for _ in range(501)] == list(range(500, 1001))


def test_a_durable_sub_resumes_at_another_broker_with_the_first_one_dead(tmp_path):
    with Brokers(tmp_path, [("a", "b"), ("c", "b")], launch=forked) as brokers:
        brokers.start()
        durable = ("sub", "n % 2 = 0", "--durable", "evens", "--state-file", tmp_path / "state")
        durable += ("--url", brokers.urls["c"], "--url", brokers.urls["b"])
        with contrada.connect_sync(brokers.urls["a"]) as publisher:

            def publish(some):
                for n in some:
                    publisher.publish({"n": n})
                publisher.flush()

            assert numbers(run(*durable, "--count", 0)) == []
            publish(range(100))
            assert numbers(run(*durable, "--count", 7)) == list(range(0, 14, 2))
            brokers.kill("c")
            publish(range(100, 200))
            assert numbers(run(*durable, "--count", 93)) == list(range(14, 200, 2))
            publish([200])
            assert numbers(run(*durable, "--count", 1)) == [200]
