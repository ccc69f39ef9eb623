"""What pub and sub say and do when their broker goes away."""

import json
import shutil

import pytest

import contrada
import contrada.testing
from tests.forking import forked, run
from tests.processes import PATIENCE_SECONDS, Brokers


@pytest.fixture
def lone(tmp_path):
    with Brokers(tmp_path, [], {"a": {}}, launch=forked) as brokers:
        brokers.start()
        yield brokers


def test_pub_gives_up_and_accounts_for_what_it_read(lone):
    url = lone.urls["a"]
    with forked("pub", "--url", url, "--file", "-", "--give-up-after", "2s") as pub:
        with contrada.connect_sync(url) as client, client.subscribe() as events:
            print('{"n": 1}', file=pub.process.stdin, flush=True)
            events.get(PATIENCE_SECONDS)
        lone.kill("a")
        print('{"n": 2}\n{"n": 3}', file=pub.process.stdin, flush=True)
        assert pub.finish() == 1
    lost, error, *account = pub.messages
    assert lost.startswith(f"warning: lost the connection to {url}")
    assert error.startswith("error: gave up after 2 s without a connection")
    assert account == [
        "Published 1 event, the last from line 1.",
        "Not acknowledged, and so perhaps not published: the next 2 events, from lines 2 to 3.",
        "Nothing after that was published.",
    ]


def test_pub_keeps_in_its_state_file_what_no_broker_took(lone, tmp_path):
    pub = ("pub", "--url", lone.urls["a"], "--state-file", tmp_path / "state")
    lone.kill("a")
    result = run(*pub, "n=1", "--give-up-after", "0.1")
    assert result.returncode == 1
    assert "but kept: the last 1 event." in result.stderr
    lone.start()
    result = run(*pub, "n=2")
    assert (result.returncode, result.stderr) == (0, "")
    replay = run("sub", "--url", lone.urls["a"], "--since", "1h", "--count", 2)
    assert replay.stdout == '{"n": 1}\n{"n": 2}\n'


def test_sub_tells_of_a_reconnect_and_a_gap_and_carries_on(lone):
    url = lone.urls["a"]
    with forked("sub", "--url", url, "--count", 2) as sub:
        sub.wait_for("subscribed")
        run("pub", "--url", url, "n=1")
        assert json.loads(sub.process.stdout.readline()) == {"n": 1}
        lone.kill("a")
        shutil.rmtree(lone.path.with_suffix(".data"))
        lone.start()
        run("pub", "--url", url, "n=2")
        assert json.loads(sub.process.stdout.readline()) == {"n": 2}
        assert sub.finish() == 0
    _, lost, regained, gap = sub.messages
    assert lost.startswith("warning: lost the connection")
    assert regained == f"connected to broker a at {url}"
    assert gap.startswith("warning: events from 1 on of test/a may have been missed")


def test_silence_without_a_broker_is_a_failure(lone):
    with forked("sub", "--url", lone.urls["a"], "--timeout", 2) as sub:
        sub.wait_for("subscribed")
        lone.kill("a")
        assert sub.finish() == 1
    assert "no broker connected" in sub.messages[-1]


def test_sub_names_an_origin_that_it_could_not_replay():
    with contrada.testing.cluster("a", "b") as brokers:
        run("pub", "--url", brokers.url("a"), "n=1")
        brokers.stop("a")
        result = run("sub", "--url", brokers.url("b"), "--since", "1h", "--timeout", "0.2")
    assert result.stderr.endswith("warning: not caught up with test/a: events may be due\n")
