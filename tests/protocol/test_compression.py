"""Compression saves bytes, stays within its bounds, and tells nobody of another's secrets."""

import random
import zlib
from contextlib import closing
from dataclasses import replace

import pytest

import contrada.testing
from contrada.covering.reserved import FROM, REPLY_TO, TO
from contrada.errors import ProtocolError
from contrada.protocol import frames, wire
from contrada.protocol.address import Address
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.compression import Compressor
from contrada.protocol.fragments import Joiner, Splitter
from contrada.protocol.window import Path, Sizes, Window
from contrada.topology.model import Link
from tests.compatibility.samples import SAMPLES
from tests.network import Network, Publisher, Subscriber
from tests.recovery.proxy import Proxy

SECRET = "4f1c9be07a5d2e63b8a0c7d1"
WRONG = SECRET[::-1]


def batch(**event):
    return Batch(contents=Contents(tuple(event), [list(event.values())], None))


def events(publisher, **event):
    return frames.Events(frames.Stamp("a", 1, 0, publisher, 0, 0, 0), None, batch(**event))


def page(*live):
    parts = [frames.Part(each.stamp, None, 1, each.batch.body) for each in live]
    return frames.Page(1, ["b"], "a", [], parts, frames.Position(1, 2), True)


def split(sent, contexts=2):
    compressor, fragments = Compressor(contexts), []
    for frame in sent:
        splitter = Splitter(frame, 1, compressor)
        while splitter.bytes_left:
            fragments.append(splitter.take(Window(Path())))
    return fragments


def size(sent, contexts=2):
    return sum(len(each.data) for each in split(sent, contexts))


def test_every_frame_comes_back_whole_though_contexts_are_reused():
    rng = random.Random(0)
    live = [events(rng.choice("pqrs"), text=SECRET * rng.choice([1, 9, 999])) for _ in range(60)]
    sent = [*live, page(*live), page(), events("p", noise=rng.randbytes(50_000))]
    sent += [
        frame for frame in SAMPLES if not isinstance(frame, frames.Fragment | frames.NextEvents)
    ]
    joiner = Joiner(2)
    joined = filter(None, (joiner.join(fragment, 0) for fragment in split(sent)))
    assert list(map(wire.encode, joined)) == list(map(wire.encode, sent))


def test_a_publishers_own_earlier_words_do_shorten_an_event():
    """So the test below would see a leak."""
    right, wrong = ([events("p", pin=SECRET), events("p", pin=each)] for each in (SECRET, WRONG))
    assert size(right) < size(wrong) - 10


@pytest.mark.parametrize("contexts", [1, 2])
@pytest.mark.parametrize(
    "traffic",
    [
        lambda secret: [events("victim", pin=secret), events("p", pin=SECRET)],
        lambda secret: [page(events("victim", pin=secret), events("p", pin=SECRET))],
        lambda secret: [events("p", pin=SECRET, **{TO: secret})],
        lambda secret: [events("p", pin=SECRET, **{REPLY_TO: secret})],
        lambda secret: [page(events("p", **{TO: secret}), events("p", pin=SECRET))],
        lambda secret: [events("p", pin=each, **{FROM: "peer/a"}) for each in (secret, SECRET)],
        lambda secret: [events("", pin=each) for each in (secret, SECRET)],
        lambda secret: [page(events("", pin=secret), events("", pin=SECRET))],
        lambda secret: [frames.Publish(secret, 0, 0, batch(pin=SECRET))],
        lambda secret: [frames.Subscribe(1, 1, [secret]), events("p", pin=SECRET)],
        lambda secret: [
            replace(
                page(events("p", pin=SECRET)),
                quenched=[frames.Quenched(0, 0, 0, "TRUE", None, [secret])],
            )
        ],
    ],
    ids=[
        "live",
        "page",
        "reply",
        "request",
        "paged reply",
        "import",
        "removal",
        "paged removal",
        "id",
        "filter",
        "quenched",
    ],
)
def test_a_right_guess_is_no_shorter_than_a_wrong_one(traffic, contexts):
    # By themselves, the two secrets may differ in size by a byte.
    assert size(traffic(SECRET), contexts) == pytest.approx(size(traffic(WRONG), contexts), abs=1)


def deflated(data, length=0):
    return zlib.compress(data, wbits=-15).ljust(length, b"\0")


@pytest.mark.parametrize(
    ("data", "context", "reason"),
    [
        (deflated(bytes(256 * 1024 + 1), 10_000), 1, "at most 262,144"),
        (deflated(bytes(6401), 100), 1, "100 bytes must hold at most 6,400"),
        (deflated((1001).to_bytes(4)), 1, "over the limit of 1,000"),
        (deflated(b"\0\0"), 3, "context 3 is over the limit of 2"),
        (deflated(SECRET.encode())[:-3], 1, "cut short"),
        (b"\xff\xff", 1, "bad compressed data"),
    ],
    ids=["large piece", "high ratio", "large frame", "context", "short", "damaged"],
)
def test_a_bad_piece_is_refused_with_its_cause(data, context, reason):
    with pytest.raises(ProtocolError, match=reason):
        Joiner(2, max_size=1000).join(frames.Fragment(data, True, 1, context), 0)


def test_an_unfinished_frame_gives_way_to_the_next():
    joiner, data = Joiner(2), wire.encode(frames.Goodbye("x" * 50))
    with pytest.raises(ProtocolError, match="without its first"):
        joiner.join(frames.Fragment(data[20:], False, 1), 0)
    assert not joiner.join(frames.Fragment(data[:30], True, 1), 0)
    assert not joiner.join(frames.Fragment(data[:20], True, 1), 0)
    assert joiner.join(frames.Fragment(data[20:], False, 1), 0) == frames.Goodbye("x" * 50)


def test_stamps_come_back_whole_though_frames_overtake_and_are_given_up(monkeypatch):
    monkeypatch.setattr("contrada.protocol.stamps.REMEMBERED_PUBLISHERS", 3)
    rng, compressor, joiner, reader = random.Random(0), Compressor(2), Joiner(2), wire.FrameReader()
    window, underway, finished = Window(Path(), Sizes(200, 50)), {}, 0
    for n in range(3000):
        if (priority := rng.randrange(3)) not in underway or rng.random() < 0.05:
            stream, epoch, attempt, *rest = (rng.choices([0, 1], [20, 1])[0] for _ in range(7))
            sequence, number, time, sent = (0 if back else n * rng.randint(9, 10) for back in rest)
            fields = f"s{stream}", epoch, sequence, rng.choice("pqrs"), attempt, number, time, sent
            frame = frames.Events(frames.Stamp(*fields, n % 3), [n], batch(x="x" * (n % 80)), n)
            underway[priority] = frame, Splitter(frame, priority, compressor)
        frame, splitter = underway[priority]
        [fragment] = reader.feed(wire.encode(splitter.take(window)))
        if whole := joiner.join(fragment, 0):
            assert wire.encode(whole) == wire.encode(frame)
            del underway[priority]
            finished += 1
    assert finished > 1000


@pytest.mark.parametrize(
    ("publisher", "step", "reason"),
    [("q", 1, "no earlier stamp"), ("p", 2**62, "Stamp.microseconds: .* is not between")],
)
def test_a_step_that_gives_no_sound_stamp_is_refused(publisher, step, reason):
    joiner, following = Joiner(2), frames.NextEvents(publisher, None, batch(), 0, 0, 1, 1, 0, step)
    joiner.join(frames.Fragment(wire.encode(events("p")), True, 1), 0)
    with pytest.raises(ProtocolError, match=reason):
        joiner.join(frames.Fragment(wire.encode(following), True, 1), 0)


@pytest.mark.parametrize(
    ("fragment", "head"),
    [
        (frames.Fragment(b"x", False, 0, 0), "100 0 00000000000 000000000"),
        (frames.Fragment(b"xyz", True, 1, 1024), "101 1 10000000000 000000010"),
        (frames.Fragment(bytes(512), False, 2, 5), "110 0 00000000101 111111111"),
    ],
)
def test_a_small_fragment_has_a_head_of_three_bytes(fragment, head):
    data, reader = int(head.replace(" ", ""), 2).to_bytes(3) + fragment.data, wire.FrameReader()
    assert wire.encode(fragment) == data
    assert [each for byte in data * 2 for each in reader.feed(bytes([byte]))] == [fragment] * 2


def test_an_event_that_repeats_the_last_crosses_a_link_in_a_few_bytes():
    network = linked(compression=True)
    subscriber, publisher = Subscriber(network, "b", "TRUE"), Publisher(network, "a")
    for _ in range(20):
        publisher.publish(7, size=50)
        network.advance(0.005)
    assert subscriber.received == [7] * 20
    assert len(wire.encode(network.crossed("a", "b", frames.Fragment)[-1])) < 12


def linked(host="127.0.0.1", **keys):
    network = Network([("a", "b")])
    b = replace(network.cluster.brokers["b"], address=Address(host, 1))
    brokers = {**network.cluster.brokers, "b": b}
    network.cluster = replace(network.cluster, brokers=brokers, links=(Link("a", "b", **keys),))
    network.restart("b")
    network.restart("a")
    return network


@pytest.mark.parametrize(
    ("settings", "compressed"),
    [
        ({}, False),
        ({"compression": True}, True),
        ({"via": Address("127.0.0.1", 2)}, True),
        ({"host": "b.example"}, True),
        ({"host": "b.example", "compression": False}, False),
    ],
)
def test_a_link_compresses_by_default_if_it_may_leave_the_host(settings, compressed):
    network = linked(**settings)
    subscriber = Subscriber(network, "b", "n < 2")
    Publisher(network, "a").publish(0, 1, 2, 3, 4, size=1000)
    assert subscriber.received == [0, 1]
    link = network.link("a", "b")
    assert link["compressed"] is network.link("b", "a")["compressed"] is compressed
    assert link["bytes_spared_by_filters"] == pytest.approx(3000, abs=60)
    assert link["bytes_spared_by_compression"] == pytest.approx(2000 * compressed, abs=100)


@pytest.mark.parametrize(
    ("is_remote", "compression", "compressed"),
    [(False, None, False), (False, True, True), (True, None, True), (True, False, False)],
)
def test_a_real_client_compresses_both_ways_beyond_loopback(
    monkeypatch, is_remote, compression, compressed
):
    monkeypatch.setattr(
        "contrada.client.driving.client_socket.is_loopback", lambda _: not is_remote
    )
    with contrada.testing.cluster() as brokers, closing(Proxy()) as proxy:
        proxy.target = brokers.url()
        with contrada.connect_sync(proxy.url, compression=compression) as client:
            subscription = client.subscribe()
            client.publish({"text": (text := SECRET * 10_000)})
            assert subscription.get(30) == {"text": text}
        assert (
            len(proxy.carried) < len(text) / 10
            if compressed
            else len(proxy.carried) > 2 * len(text)
        )
