"""A subscription to state costs what its answer does. Work is counted in decoded values."""

import random

import pytest
from paho.mqtt.client import topic_matches_sub

from contrada.covering.reserved import KEY
from contrada.protocol.batch import Batch
from contrada.protocol.priorities import NORMAL
from contrada.router.core.features.state import snapshots, value_index
from contrada.router.core.tuning import DEFAULT_TUNING, Tuning
from tests.network import Subscriber, chain

COUNT = 3000
LONG = "x" * 300


@pytest.fixture
def decoded(monkeypatch):
    bodies = []

    class Counted(Batch):
        def __init__(self, body=b"", contents=None):
            super().__init__(body, contents)
            bodies.append(body)

    for module in (value_index, snapshots):
        monkeypatch.setattr(module, "Batch", Counted)
    return bodies


def filled(count=COUNT, **limits):
    network = chain("a", "b", **limits)
    session = network.client("a")
    for n in range(count):
        event = {"n": n, "topic": f"site/{n}/state", "id": f"{n:05}", "car": {"id": n}}
        session.publish(event | {"rare": n == 17, "site": 1}, None, NORMAL, {KEY: str(n)})
        if n % 100 == 99:
            network.advance(0.001)
    return network, session


@pytest.fixture(scope="module")
def network():
    return filled()[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("topic MATCHES 'site/17/command'", []),
        ("topic MATCHES 'site/17/#'", [17]),
        ("topic MATCHES '+/17/+'", [17]),
        ("topic MATCHES 'site/+/command'", []),
        ("topic MATCHES 'site/+'", []),
        ("site = 1 AND n = 17", [17]),
        ("n IN (5, 17) OR id = '00020'", [5, 17, 20]),
        ("n > 2996.5", [2997, 2998, 2999]),
        ("id LIKE '0001%' AND n * n > 300", [18, 19]),
        ("car.id BETWEEN 3 AND 4", [3, 4]),
        ("rare = TRUE", [17]),
        ("missing IS NOT NULL", []),
    ],
)
def test_only_the_first_reader_pays_for_values_that_it_does_not_want(
    network, decoded, text, expected
):
    assert Subscriber(network, "a", text, current=True).received == expected
    decoded.clear()
    assert Subscriber(network, "b", text, current=True).received == expected
    assert len(decoded) < 60


@pytest.mark.parametrize("text", ["n = 2999", "n * 2 = 5998"])
def test_a_page_reads_few_values_so_that_live_events_pass(decoded, text):
    network, _ = filled()
    inbox, _ = network.subscribe(session := network.client("b"), text, current=True)
    costs = []
    while choices := network.ready():
        decoded.clear()
        network.step(choices[0])
        costs.append(len(decoded))
    assert [event["n"] for event in network.read(session, inbox)] == [2999]
    assert sum(costs) >= COUNT
    assert max(costs) < 700


def test_indexes_are_bounded_and_make_way_once_idle(decoded):
    network, _ = filled(200)

    def cost(text):
        assert Subscriber(network, "a", text, current=True).received == []
        decoded.clear()
        Subscriber(network, "a", text, current=True)
        return len(decoded)

    assert [cost(f"a{n} = 1") for n in range(17)] == [0] * 16 + [200]
    network.seconds += DEFAULT_TUNING.index_idle_seconds
    network.advance(10)
    assert cost("a16 = 1") == 0


VALUES = [None, True, False, 0, 1, 1.0, 1.5, 2**63, -7, float("inf"), [1], b"a", {"y": 1}]
TEXTS = ["", "a", "a/b", "a/c", "a/b/c", "b/b", "$a/b", LONG, LONG + "a", LONG + "b", LONG[:256]]


def is_number(x):
    return type(x) in (int, float)


def random_test(rng):
    text, number = rng.choice(TEXTS), rng.choice([0, 1, 1.5, 2**63, -7])
    pattern = rng.choice(["a/#", "+/b", "+", "a/+/c", "+/+/#"])
    return rng.choice(
        [
            (f"x = {number}", lambda x: is_number(x) and x == number),
            (f"x > {number}", lambda x: is_number(x) and x > number),
            (f"x <= {number}", lambda x: is_number(x) and x <= number),
            (f"x = '{text}'", lambda x: x == text),
            (f"x > '{text}'", lambda x: type(x) is str and x > text),
            (f"x < '{text}'", lambda x: type(x) is str and x < text),
            (f"x LIKE '{text}%'", lambda x: type(x) is str and x.startswith(text)),
            ("x LIKE '%b'", lambda x: type(x) is str and x.endswith("b")),
            (f"x MATCHES '{pattern}'", lambda x: type(x) is str and topic_matches_sub(pattern, x)),
            ("x = FALSE", lambda x: x is False),
            ("x IS NULL", lambda x: x is None),
            ("x.y = 1", lambda x: x == {"y": 1}),
        ]
    )


@pytest.mark.parametrize("seed", range(2))
def test_state_is_right_while_values_change_under_half_built_indexes(seed):
    network = chain("a", "b", tuning=Tuning(values_per_slice=7, index_idle_seconds=0.015))
    rng, held, published = random.Random(seed), {}, []
    session = network.client("a")

    def change():
        key = str(rng.randrange(80))
        if rng.random() < 0.1:
            session.forget(key)
            held.pop(key, None)
            return
        held[key] = len(published)
        published.append(rng.choice(VALUES + TEXTS))
        session.publish({"n": held[key], "x": published[-1]}, None, NORMAL, {KEY: key})

    for _ in range(25):
        for _ in range(20):
            change()
            network.advance(0.001)
        tests = [random_test(rng) for _ in range(rng.randint(1, 2))]
        texts = [text for text, _ in tests]
        # This one leaves before its answer, perhaps with an index half built.
        network.subscribe(hasty := network.client("b"), *texts, current=True)
        for _ in range(rng.randrange(40)):
            if ready := network.ready():
                network.step(rng.choice(ready))
        network.leave(hasty)
        for _ in range(5):
            change()
            network.advance(0.001)
        reader = Subscriber(network, "b", *texts, current=True)
        wanted = [n for n in held.values() if any(holds(published[n]) for _, holds in tests)]
        assert reader.received == sorted(wanted), texts
        network.leave(reader.session)
