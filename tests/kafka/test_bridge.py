"""`contrada bridge kafka` as a process, between real brokers and librdkafka's test cluster."""

import json
import shlex
from contextlib import ExitStack, closing

import pytest

import contrada
import contrada.testing
from tests import forking
from tests.kafka.cluster import QUICK, Kafka
from tests.manual.pages import ROOT, snippets
from tests.processes import PATIENCE_SECONDS

PARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


@pytest.fixture
def kafka():
    with closing(Kafka()) as kafka:
        yield kafka


def words(kafka, url, *options):
    return "bridge", "kafka", "--bootstrap", kafka.address, "--url", url, *QUICK, *options


def take(subscription, count):
    return [subscription.get(PATIENCE_SECONDS) for _ in range(count)]


def test_the_manuals_bridge_translates_both_ways(kafka, brokers):
    first, second = (
        shlex.split(each.replace("127.0.0.1:9092", kafka.address))[1:]
        for each in snippets(ROOT / "docs/kafka.md", "console")
    )
    kafka.create("alarms")
    headers = {"shop": "7", "raw": b"\xff", "traceparent": PARENT, "contrada-type": "Sale/Order"}
    kafka.produce(
        kafka.create("orders"),
        {"value": '{"total": 5}', "partition": 1},
        {"value": '{"total": 500, "topic": "x"}', "key": "k", "headers": headers, "partition": 1},
    )
    with (
        contrada.connect_sync(brokers.url("c")) as client,
        client.subscribe("topic = 'orders' AND total > 100") as orders,
        forking.forked(*first, "--url", brokers.url("a"), *QUICK) as bridge,
    ):
        bridge.wait_for("ready")
        [order] = take(orders, 1)
        place = {"topic": "orders", "kafka_partition": 1, "kafka_offset": 1, "kafka_key": "k"}
        assert order == {"total": 500, "shop": "7", "raw": b"\xff", **place}
        assert order.payload == b'{"total": 500, "topic": "x"}'
        assert (order.trace, order.event_type) == ({"traceparent": PARENT}, "Sale/Order")
        assert '"total": 500' in forking.run(*second, "--url", brokers.url("b")).stdout
        client.publish({"level": "info", "sensor": 1})
        id = client.publish({"level": "alarm", "sensor": 1}, trace={"traceparent": PARENT})
        client.publish({"level": "alarm", "sensor": 1, "at": [1.5]}, b"\x89PNG", event_type="Photo")
        plain, photo = kafka.read("alarms", lambda records: len(records) == 2)
        bridge.process.terminate()
        assert bridge.finish() == 0
    assert (plain.key(), json.loads(plain.value())) == (b"1", {"level": "alarm", "sensor": 1})
    assert dict(plain.headers()) == {
        "content-type": b"application/json",
        "traceparent": PARENT.encode(),
        "contrada-id": id.encode(),
        "contrada-origin": b"test/c",
        "contrada-cluster": b"test",
        "contrada-topic": b"alarms",
    }
    assert photo.value() == b"\x89PNG"
    expected = {"level": b"alarm", "sensor": b"1", "at": b"[1.5]", "contrada-type": b"Photo"}
    assert dict(photo.headers()).items() >= expected.items()


def test_nothing_is_lost_or_sent_back_when_each_side_and_the_bridge_crash(kafka, tmp_path):
    topic, count = kafka.create(), 300
    with ExitStack() as stack:
        brokers = stack.enter_context(contrada.testing.cluster("a", "b", data_dir=tmp_path))
        client = stack.enter_context(contrada.connect_sync(brokers.url("b")))
        events = client.subscribe()
        command = words(kafka, brokers.url("a"), "--import", topic, "--export", "", "--to", topic)

        def start():
            (bridge := stack.enter_context(forking.forked(*command))).wait_for("ready")
            return bridge

        def publish(stage):
            client.publish_many([{"ours": stage * count + n} for n in range(count)])

        def produce(stage):
            values = (json.dumps({"theirs": stage * count + n}) for n in range(count))
            kafka.produce(topic, *({"value": each} for each in values))

        bridge, got = start(), []
        produce(0), publish(0)
        while not any("theirs" in each for each in got):
            got += take(events, 1)
        bridge.process.kill()
        produce(1), publish(1)
        bridge = start()
        brokers.stop("a")
        produce(2), publish(2)
        kafka.set_broker("down")
        brokers.start("a")
        publish(3)
        bridge.wait_for("connected to broker a")
        kafka.set_broker("up")
        produce(3)
        got += take(events, 8 * count - len(got))
        for side in ("ours", "theirs"):
            assert sorted(each[side] for each in got if side in each) == list(range(4 * count))

        def numbers(records, side):
            return [n for each in records if (n := json.loads(each.value()).get(side)) is not None]

        records = kafka.read(topic, lambda found: len(set(numbers(found, "ours"))) == 4 * count)
        assert len(numbers(records, "theirs")) == 4 * count


def test_what_is_refused_stops_it_until_that_is_to_be_skipped(kafka, tmp_path):
    users = {"bridge": {"token": "t", "publish": "n <> 2", "subscribe": "TRUE"}}
    source, sink = kafka.create(), kafka.create()
    records = [{"value": f'{{"n": {n}}}', "key": "k", "partition": 0} for n in (1, 2, 3)]
    kafka.produce(source, *records, {"value": None, "key": "k", "partition": 0})
    with (
        contrada.testing.cluster(users=users, data_dir=tmp_path) as brokers,
        contrada.connect_sync(brokers.url(), token="t") as client,
        client.subscribe("topic IS NOT NULL", current=True) as events,
    ):
        client.publish({"n": 8}, b"x" * 5000)
        client.publish({"n": 9})
        client.flush()
        importing = ("--import", source, "--retain")
        exporting = ("--export", "n > 5", "--to", sink, "--since=1h", "-Xmessage.max.bytes=2000")
        for options, cause in [(importing, "[0] at offset 1 is refused"), (exporting, "too large")]:
            result = forking.run(*words(kafka, brokers.url(), "--token", "t", *options))
            assert result.returncode != 0
            assert cause in result.stderr
            assert "--skip-refused" in result.stderr
        options = (*importing, *exporting, "--token", "t", "--skip-refused")
        with forking.forked(*words(kafka, brokers.url(), *options)) as bridge:
            bridge.wait_for(f"warning: the record of {source} [0] at offset 1 is skipped")
            got = [(each.retain_key, each.get("n")) for each in take(events, 3)]
            assert got == [(f"{source}/k", n) for n in (1, 3, None)]
            assert [each.value() for each in kafka.read(sink, len)] == [b'{"n": 9}']


def test_a_replay_leaves_a_key_that_came_back_after_its_tombstone(kafka, brokers):
    topic = kafka.create()
    history = [("k", '{"n": 1}'), ("k", None), ("k", '{"n": 2}'), (None, '{"last": true}')]
    kafka.produce(topic, *({"key": k, "value": value, "partition": 0} for k, value in history))
    mine = f"topic = '{topic}'"
    with contrada.connect_sync(brokers.url("a")) as client, client.subscribe(mine) as events:
        # A second group starts at the beginning, as one does that crashed before its first commit.
        for name in ("first", "again"):
            kafka.produce(topic, {"value": json.dumps({"run": name}), "partition": 0})
            options = ("--import", topic, "--retain", "--name", name, "-Xacks=all")
            with forking.forked(*words(kafka, brokers.url("a"), *options)):
                while events.get(PATIENCE_SECONDS).get("run") != name:
                    pass
        with client.subscribe(mine, current=True) as state:
            assert take(state, 1)[0]["n"] == 2


def test_it_says_what_it_leaves_out_and_goes_by_who_exported_a_record(kafka, brokers):
    source, sink = kafka.create(), kafka.create()
    marks = {"contrada-topic": source, "contrada-origin": "test/a"}
    kafka.produce(
        source,
        *(
            {
                "value": f'{{"sender": "{by}"}}',
                "headers": marks | {"contrada-cluster": by},
                "key": "k",
            }
            for by in ("test", "peer")
        ),
    )
    query = f"SELECT sender WHERE topic = '{source}'"
    options = ("--import", source, "--export", query, "--to", sink, "--key", "topic")
    with forking.forked(*words(kafka, brokers.url("a"), *options)) as bridge:
        bridge.wait_for(f"warning: the records that cluster test exported to {source} are not")
        bridge.wait_for("warning: event")
        assert [each.value() for each in kafka.read(sink, len)] == [b'{"sender": "peer"}']


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ((), "give --import TOPIC"),
        (("--export", "n > 1"), "--export and --to go together"),
        (("--import", "a,b"), "is not the name of a topic"),
        (("--import", "order"), "Kafka has no topic order: did you mean"),
        (("--import", "orders", "-Xacks=0"), "the bridge sets acks itself"),
        (("--import", "orders", "-Xgroup.id=x"), "the consumer group is the bridge's --name"),
        (("--import", "orders", "-Xno.such=1"), 'No such configuration property: "no.such"'),
        (("--import", "orders", "--config", "bad"), "bad:3: write each property as NAME=VALUE"),
    ],
)
def test_a_mistake_is_named(kafka, brokers, options, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad").write_bytes(b"\xef\xbb\xbf# Ours\r\nsasl.username = ann\r\nQZXJ\r\n")
    kafka.create("orders")
    result = forking.run(*words(kafka, brokers.url(), *options))
    assert (result.returncode, "QZXJ" in result.stderr) == (2, False)
    assert expected in result.stderr
