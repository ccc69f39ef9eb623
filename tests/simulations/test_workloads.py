import dataclasses
import os
import pickle
import random
import subprocess
import sys
from collections import Counter

import pytest

from contrada import Filter
from contrada.covering.advertisement import Advertisement
from contrada.covering.matching.match_index import MatchIndex
from contrada.errors import FileError, InputError
from contrada.simulations import Sensors, Stocks, Trace
from contrada.topology.generators import chain

GRAPH = chain(12, random.Random(1))
generated = pytest.mark.parametrize("kind", [Stocks, Sensors])

FINGERPRINT = """
import random, networkx
from contrada.simulations import Sensors, Stocks
from contrada.topology.generators import GENERATORS
from contrada.topology.graph import TREES, centre, overlay_tree, prepare
rng = random.Random(1)
sizes = {"subscriptions": 20, "publishers": 3, "events": 20}
edges = {(frozenset(a + "z"), frozenset(b + "z")) for a in "abcde" for b in "abcde"}
graphs = [prepare(networkx.Graph(list(edges))), *(g(30, rng) for g in GENERATORS.values())]
for graph in graphs:
    for tree in (overlay_tree(graph, kind, rng) for kind in TREES):
        print(tree.nodes(data=True), tree.edges(data=True), centre(tree))
    for kind in (Stocks, Sensors):
        script = kind(**sizes, interest="zipf", locality=0.5, churn=200).script(graph, rng)
        print([p.broker for p in script.publishers], script.subscribers, script.publications)
"""


def write(workload):
    return workload.script(GRAPH, random.Random(1))


def advertisements(script):
    return [
        Advertisement(Filter(each.advertisement), each.attributes) for each in script.publishers
    ]


def keeps_its_promises(script):
    promised = advertisements(script)
    return all(promised[each.publisher].admits(each.event) for each in script.publications)


def deliveries(script):
    index = MatchIndex()
    for position, subscriber in enumerate(script.subscribers):
        index.add(Filter(subscriber.filter), position)
    events = [each.event for each in script.publications]
    found = index.match(tuple(events[0]), [tuple(event.values()) for event in events])
    return sum(map(len, found.values()))


@generated
def test_publishers_own_disjoint_shares_and_filters_are_canonical(kind):
    script = write(pickle.loads(pickle.dumps(kind())))
    assert keeps_its_promises(script)
    assert [sum(a.overlaps(b) for b in advertisements(script)) for a in advertisements(script)] == [
        1
    ] * 10
    assert all(str(Filter(each.filter)) == each.filter for each in script.subscribers)
    assert script.publications[500].at_seconds == 0.5


@generated
def test_filters_are_selective_yet_leave_much_to_save(kind):
    script = write(kind(subscriptions=10_000, events=500))
    assert 5 <= deliveries(script) / 500 <= 10
    assert len({each.filter for each in script.subscribers}) < 8000
    assert deliveries(write(kind(subscriptions=500, events=500))) > 100


@generated
def test_a_sweep_changes_only_what_it_sweeps(kind):
    few, many = write(kind(subscriptions=50)), write(kind(subscriptions=200))
    assert (few.publishers, few.publications) == (many.publishers, many.publications)
    assert few.subscribers == many.subscribers[:50]
    assert write(kind(subscriptions=50, events=3)).subscribers == few.subscribers


def test_zipf_interest_has_favourites():
    def favourite(interest):
        subscribers = write(Stocks(interest=interest)).subscribers
        return max(Counter(each.filter.split("'")[1] for each in subscribers).values())

    assert favourite("zipf") > 5 * favourite("uniform")


@generated
def test_full_locality_stays_with_the_nearest_publisher(kind):
    script = write(kind(subscriptions=200, publishers=12, locality=1))
    own = dict(
        zip((each.broker for each in script.publishers), advertisements(script), strict=True)
    )
    assert all(own[each.broker].overlaps(Filter(each.filter)) for each in script.subscribers)


def test_churn_replaces_subscriptions_one_for_one():
    subscribers = write(Stocks(subscriptions=10, events=2000, churn=25)).subscribers
    assert len(subscribers) == 60
    for now in (0, 0.333, 1.999):
        assert sum((s.start_seconds or 0) <= now < (s.end_seconds or 9) for s in subscribers) == 10


def test_extremes():
    assert keeps_its_promises(write(Stocks(symbols=1, publishers=30, locality=1)))
    assert keeps_its_promises(write(Sensors(regions=3, interest="zipf", zipf_exponent=10)))
    assert write(Stocks(subscriptions=0, churn=5)).subscribers == []


@generated
@pytest.mark.parametrize("value", [-1, float("inf"), "many"])
def test_a_bad_field_is_named(kind, value):
    for field in dataclasses.fields(kind):
        with pytest.raises(InputError, match=f"^{field.name} "):
            kind(**{field.name: value})


def test_nothing_depends_on_the_hash_seed():
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", FINGERPRINT], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second


@pytest.fixture
def trace(tmp_path):
    def make(events="x\n1\n", filters="x > 0\n", **options):
        (tmp_path / "events").write_text(events)
        (tmp_path / "filters").write_text(filters)
        return write(Trace(str(tmp_path / "events"), tmp_path / "filters", **options))

    return make


def test_a_trace_with_pins(trace):
    script = trace(
        "gate;delay\nA;1,5\nB;\n",
        "# Late ones\n\ndelay>1\n@b3: gate = 'a: b'\n",
        publishers=2,
        publish_at="b7",
        rate=2,
    )
    assert [each.filter for each in script.subscribers] == ["delay > 1", "gate = 'a: b'"]
    assert script.subscribers[1].broker == "b3"
    assert [each.broker for each in script.publishers] == ["b7", "b7"]
    assert [dataclasses.astuple(each) for each in script.publications] == [
        (0, 0, {"gate": "A", "delay": 1.5}),
        (0.5, 1, {"gate": "B"}),
    ]
    assert keeps_its_promises(script)


SHOP = '{"city": "Roma", "price": 2, "cost": 1, "open": true, "at": {"lat": 4}, "a.b": 1}\n{"x": 1}'


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("Price > 1", "no event has 'Price': did you mean 'price'?"),
        ("@b1: open AND 1 < 2 * prize", "no event has 'prize': did you mean 'price'?"),
        ("price > Cost", "no event has 'Cost': did you mean 'cost'?"),
        ("at.Lat > 1", "no event has 'at.Lat': did you mean 'at.lat'?"),
        ("a.b = 1", "no event has 'a.b': did you mean '\"a.b\"'?"),
        ("city = Roma", "no event has 'Roma': if it is text, put it in single quotes"),
        ("filter", "no event has 'filter': if this line is a heading, start it with #"),
        ("city", "no event has a boolean in 'city', only text"),
        ("price = '2'", "no event has text in 'price', only a number"),
        ("price LIKE '2%'", "no event has text in 'price', only a number"),
        ("price BETWEEN '1' AND '3'", "no event has text in 'price', only a number"),
        ("city IN (1, 2)", "no event has a number in 'city', only text"),
        ("1 < city", "no event has a number in 'city', only text"),
        ("city >= 2026-10-12", "no event has a number in 'city', only text"),
        ("open = 'true'", "no event has text in 'open', only a boolean"),
        ("city LIKE 'R*'", "in LIKE, * is only a star"),
    ],
)
def test_a_filter_that_cannot_match_gets_one_note(trace, caplog, tmp_path, text, start):
    script = trace(SHOP, f"# Ours\n\n{text}\n{text}\n")
    wanted = Filter(script.subscribers[0].filter)
    assert not any(wanted.matches(each.event) for each in script.publications)
    [note] = caplog.messages
    assert note.startswith(f"{tmp_path / 'filters'}:3: {start}")


def test_sound_and_unused_filters_get_no_note(trace, caplog):
    sound = ["price > cost", "open", "at.lat < 9.5", "x IS NULL", "city LIKE 'M%'", "@b1:"]
    trace(SHOP, "\n".join([*sound, "unused > 1"]), subscriptions=len(sound))
    assert caplog.messages == []


def test_notes_on_filters_are_few(trace, caplog):
    trace(filters="".join(f"y{number} > 1\n" for number in range(500)))
    assert len(caplog.messages) == 6
    assert caplog.messages[-1].endswith(":6: checking the filters stopped here, after 5 notes")


def test_a_trace_can_be_cut_and_its_filters_repeated(trace):
    script = trace("x\n1\n2\n3\n", "x > 0\nx > 1\n", max_events=2, subscriptions=3)
    assert len(script.publications) == 2
    assert [each.filter for each in script.subscribers] == ["x > 0", "x > 1", "x > 0"]


@pytest.mark.parametrize("times", ["70\n10", "2026-01-01T01:01:00+01:00\n2026-01-01 00:00:00"])
def test_a_time_column_orders_and_paces(trace, times):
    script = trace(f"at\n{times}\n", time_column="at", speed=60)
    assert [each.at_seconds for each in script.publications] == [0, 1]


@pytest.mark.parametrize("publishers", [1, 2, 9])
def test_partitions_are_advertised(trace, publishers):
    values = ['"x"', '"it\'s"', "1", "true", "null", "NaN", '"x"']
    events = "".join(f'{{"a.b": {value}, "n": 1}}\n' for value in values)
    script = trace(events, publishers=publishers, partition_by="a.b")
    assert keeps_its_promises(script)
    assert (
        sum(
            advertisement.overlaps(Filter("\"a.b\" = 'x'"))
            for advertisement in advertisements(script)
        )
        == 1
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"filters": "x > 0\n@b1: x < < 3\nx = = 1"},
            r"(?s)filters:2:10: .*column 10.*filters:3:5",
        ),
        ({"filters": "@b99: x > 0"}, "filters:1:2: there is no broker 'b99'"),
        ({"filters": "@b1 x > 0"}, "filters:1:1: put a colon"),
        ({"filters": "# Nothing\n"}, "there are no filters"),
        ({"events": "x\n"}, "there are no events"),
        ({"events": '{"x": 1}\n{"$contrada": 1}\n'}, "events:2: .* reserved"),
        ({"events": "x\n" + "1\n" * 20 + "?\n"}, "events:22: .* pass text_columns: 'x'"),
        ({"events": "at\nnoon\n", "time_column": "at"}, "events:2: at is 'noon'"),
        ({"events": "time\n1\n", "time_column": "tim"}, "did you mean 'time'"),
    ],
)
def test_a_bad_trace_gets_its_place_and_cause(trace, options, message):
    with pytest.raises(FileError, match=message):
        trace(**options)


@pytest.mark.parametrize(
    ("name", "value"), [("publish_at", "b99"), ("rate", 0), ("decimal", ";"), ("max_events", 0)]
)
def test_a_bad_trace_field_is_named(trace, name, value):
    with pytest.raises(InputError, match=f"^{name} "):
        trace(**{name: value})
