"""pub, sub, status and routes, against one running cluster."""

import json
import signal
from contextlib import contextmanager
from datetime import timedelta, timezone

import pytest

import contrada
from tests.forking import forked, run
from tests.processes import PATIENCE_SECONDS, Running, cluster_up


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    links = [("a", "b"), ("c", "b"), ("a", "c", 5)]
    with cluster_up(tmp_path_factory.mktemp("cluster"), links) as cluster:
        yield cluster.urls


@contextmanager
def subscriber(url, *arguments, launch=forked, **options):
    with launch("sub", "--url", url, *arguments, **options) as sub:
        sub.wait_for("subscribed")
        yield sub


@contextmanager
def subscription(url, text):
    with contrada.connect_sync(url) as client, client.subscribe(text) as events:
        yield lambda: events.get(timeout=PATIENCE_SECONDS).to_dict()


def test_an_event_crosses_the_cluster_and_stays_text(urls):
    note = "[bold]é\x1b[2J\x9b"
    with subscriber(urls["c"], "price < 100", "--count", 1) as sub:
        published = run("pub", "--url", urls["a"], "price=99.5", "zip=01234", f"note={note}")
        assert (published.returncode, published.stdout, published.stderr) == (0, "", "")
        assert sub.finish() == 0
        line = sub.process.stdout.read()
    assert json.loads(line) == {"price": 99.5, "zip": "01234", "note": note}
    assert line.rstrip().isprintable()


def test_a_value_too_large_for_a_float_stays_text(urls):
    with subscription(urls["a"], "sha IS NOT NULL") as get:
        run("pub", "--url", urls["a"], "sha=12e45678", "low=-1.5E999", "high=1e308")
        assert get() == {"sha": "12e45678", "low": "-1.5E999", "high": 1e308}


@pytest.mark.parametrize(
    ("arguments", "table"),
    [
        (["pos.lat=44", "pos.lon=9"], ""),
        (["--file", "-"], "pos.lat,pos.lon\n44,9\n45,9\n"),
        (["--file", "-", "pos.lat=44"], "pos_lon\n9\n10\n"),
    ],
)
def test_a_dotted_name_is_explained_once(urls, arguments, table):
    with subscription(urls["a"], '"pos.lat" > 43') as get:
        result = run("pub", "--url", urls["a"], *arguments, input=table)
        assert get()["pos.lat"] == 44
    (note,) = [line for line in result.stderr.splitlines() if not line.startswith("published")]
    assert """pos:='{"lat": 44}'""" in note
    assert 'filter on "pos.lat"' in note


def test_a_nested_value_matches_its_path_and_needs_no_note(urls):
    with subscription(urls["a"], "pos.lat > 43") as get:
        assert run("pub", "--url", urls["a"], 'pos:={"lat": 44}').stderr == ""
        assert get() == {"pos": {"lat": 44}}


def test_a_large_table_arrives_whole_and_in_order(urls, tmp_path):
    table, output = tmp_path / "ROWS.CSV", tmp_path / "output"
    table.write_text("n;half\n" + "".join(f"{n};{n},5\n" for n in range(20_000)), "utf-16")
    with (
        output.open("w") as sink,
        subscriber(urls["c"], "n % 2 = 0", "--count", 10_000, launch=Running, stdout=sink) as sub,
    ):
        published = run(
            *("pub", "--url", urls["a"], "--file", table, "--encoding", "utf-16"),
            *("site=x", "--advertise", "n >= 0"),
        )
        assert published.stderr.splitlines()[-1] == "published 20,000 events"
        assert sub.finish() == 0
    assert list(map(json.loads, output.read_text().splitlines())) == [
        {"n": n, "half": n + 0.5, "site": "x"} for n in range(0, 20_000, 2)
    ]


def test_standard_input_flows_and_an_interrupt_accounts_for_it(urls):
    with (
        subscription(urls["b"], "live > 0") as get,
        forked("pub", "--url", urls["a"], "--file", "-") as pub,
    ):
        for number in (1, 2):
            print(json.dumps({"live": number}), file=pub.process.stdin, flush=True)
            assert get() == {"live": number}
        pub.process.send_signal(signal.SIGINT)
        assert pub.finish() == 130
    assert pub.messages[0].startswith("Interrupted. Published")


@pytest.mark.parametrize("bad", ["{oops", '{"row": 3, "$contrada": 1}', '{"row": -3}'])
def test_a_bad_row_says_what_was_published(urls, bad):
    rows = f'{{"row": 1}}\n{{"row": 2}}\n{bad}\n{{"row": 4}}\n'
    with subscription(urls["a"], "row IS NOT NULL") as get:
        result = run("pub", "--url", urls["a"], "--file", "-", "--advertise", "row > 0", input=rows)
        with contrada.connect_sync(urls["a"]) as client:
            client.publish({"row": "end"})
        assert [get()["row"] for _ in range(3)] == [1, 2, "end"]
    assert result.returncode == 2
    assert result.stderr.startswith("error: standard input:3: ")
    assert "Published 2 events, the last from line 2, and nothing after" in result.stderr


def test_the_envelope(urls):
    with subscriber(urls["b"], "wrapped = TRUE", "--envelope", "--count", 1) as sub:
        with contrada.connect_sync(urls["a"]) as client:
            client.publish({"wrapped": True}, payload=b"\x00\xff")
        envelope = json.loads(sub.process.stdout.readline())
    assert envelope.pop("id")
    assert envelope.pop("published_at").endswith("Z")
    assert envelope == {"origin": "test/a", "attributes": {"wrapped": True}, "payload": "AP8="}


def test_since_replays_from_a_while_ago_or_from_a_time(urls):
    with contrada.connect_sync(urls["a"]) as client, client.subscribe("past > 0") as events:
        for number in (1, 2):
            client.publish({"past": number})
            moment = events.get(PATIENCE_SECONDS).published_at
    sub = ("sub", "past > 0", "--url", urls["c"], "--since")
    assert run(*sub, "10m", "--count", 2).stdout == '{"past": 1}\n{"past": 2}\n'
    elsewhere = moment.astimezone(timezone(timedelta(hours=9))).isoformat()
    assert run(*sub, elsewhere, "--count", 1).stdout == '{"past": 2}\n'


def test_a_deleted_durable_subscription_starts_afresh(urls, tmp_path):
    sub = ("sub", "kept > 0", "--url", urls["a"], "--durable", "d", "--state-file", tmp_path / "s")
    run(*sub, "--count", 0)
    run("pub", "--url", urls["a"], "kept=1")
    assert run(*sub, "--delete").stderr == "deleted d\n"
    assert "has no durable subscription 'd'" in run(*sub, "--delete").stderr
    run(*sub, "--count", 0)
    run("pub", "--url", urls["a"], "kept=2")
    assert run(*sub, "--count", 1).stdout == '{"kept": 2}\n'


def test_silence_ends_sub(urls):
    result = run("sub", "--url", urls["a"], "never = 1", "--timeout", "0.1")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "subscribed\n")


@pytest.mark.parametrize(
    "end",
    [
        pytest.param(lambda process: process.send_signal(signal.SIGINT), id="interrupt"),
        pytest.param(lambda process: process.terminate(), id="terminate"),
        pytest.param(lambda process: process.stdout.close(), id="closed pipe"),
    ],
)
def test_sub_ends_cleanly(urls, end):
    with subscriber(urls["a"], "never = 1", launch=Running) as sub:
        end(sub.process)
        assert (sub.finish(), sub.messages) == (0, ["subscribed"])


def test_status_and_routes_show_the_whole_cluster(urls):
    with contrada.connect_sync(urls["a"]) as publisher, contrada.connect_sync(urls["c"]) as reader:
        publisher.advertise("kind = 'quote'")
        reader.subscribe("bid < 100")
        reader.subscribe("bid < 50")
        report = json.loads(run("status", "--json", "--url", urls["b"]).stdout)
        table = run("status", "--url", urls["b"]).stdout
        routes = run("routes", "--url", urls["b"]).stdout
    links = report["brokers"]["c"]["links"]
    assert (links["b"]["state"], links["b"]["filters_sent"]) == ("active", 1)
    assert links["a"]["state"] == "standby"
    assert ["c", "->", "a", "standby"] in [line.split()[:4] for line in table.splitlines()]
    assert all(words in table for words in ("replayed", "catching up", "0 on disk"))
    assert "b -> a (active)\n  subscribes  bid < 100\n" in routes
    assert "b -> c (active)\n  advertises  kind = 'quote'\n" in routes
    assert "bid < 50" not in routes


@pytest.mark.parametrize("question", [["routes"], ["explain", "note=x\ny"]])
def test_a_filter_cannot_forge_a_line_of_a_report(urls, question):
    sly = contrada.Filter("note = :note", params={"note": "[red]\x1b[2J\nforged"})
    with contrada.connect_sync(urls["a"]) as publisher, contrada.connect_sync(urls["b"]) as reader:
        publisher.advertise("note IS NOT NULL")
        reader.subscribe(sly)
        report = run(*question, "--url", urls["a"]).stdout
    assert "note = '[red]\\u001b[2J\\u000aforged'" in report
