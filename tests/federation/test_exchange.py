"""What crosses between two clusters, and what neither can see of the other."""

import socket
import ssl
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import pytest

import contrada
from contrada.covering.reserved import FROM, ID, REPLY_TO, TO
from contrada.protocol import frames, wire
from contrada.protocol.address import Address
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.federation import DURABLES, GAP, GAPS
from contrada.protocol.tls import peer_server_name
from tests.federation.world import ADMIN, World, ask_over, read
from tests.forking import run
from tests.processes import PATIENCE_SECONDS, wait_until


@dataclass
class Order:
    kind: str
    n: int


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    peers = {
        "shop": {"depot": {"export": "kind = 'order'", "import": "kind = 'stock'"}, "bank": {}},
        "depot": {"shop": {"export": "TRUE", "import": "n < 1000"}},
        "bank": {},
    }
    brokers = {"shop": {"till": {}}, "depot": {"hub": {"limits": {"max_event_size": "4KiB"}}}}
    with World(tmp_path_factory.mktemp("pair"), peers, brokers=brokers) as world:
        world.start(("shop", "hub"), ("shop", "till"), ("depot", "hub"))
        world.wait_until_connected()
        yield world


@pytest.fixture
def world(running):
    running.wait_for("shop", "depot", filters_received=0, filters_sent=0)
    return running


def exported(world):
    return world.status("shop")["depot"]["events_exported"]


def test_a_filter_with_functions_keeps_events_from_crossing(world):
    before = exported(world)
    with (
        world.connect("shop", "till") as till,
        world.connect("depot") as depot,
        depot.subscribe("ANY(lines).sku REGEXP '^b[0-9]+$'") as orders,
    ):
        for n, sku in enumerate(["a1", "b1x", "b12"]):
            till.publish({"kind": "order", "n": n, "lines": [{"sku": "c"}, {"sku": sku}]})
        assert read(orders, 1) == [2]
    assert exported(world) - before == 1


def test_totals_count_a_peers_events(world):
    with (
        world.connect("shop", "till") as till,
        world.connect("depot") as depot,
        depot.subscribe("SELECT SUM(n) AS n WHERE n > 5 EVERY 100ms") as totals,
    ):
        with till.transaction() as batch:
            for n in (1, 10, 100):
                batch.publish({"kind": "order", "n": n})
        assert read(totals, 1) == [110]


def test_an_export_that_selects_hides_the_other_attributes(tmp_path):
    peers = {
        "shop": {"depot": {"export": "SELECT n, kind WHERE price > 0"}},
        "depot": {"shop": {"import": "TRUE"}},
    }
    with World(tmp_path, peers) as world:
        world.start(("shop", "hub"), ("depot", "hub"))
        world.wait_until_connected()
        with (
            world.connect("shop") as shop,
            world.connect("depot") as depot,
            depot.subscribe("SELECT n WHERE kind = 'order'") as orders,
            depot.subscribe("price IS NULL") as unpriced,
        ):
            for n in range(2):
                shop.publish({"kind": "order", "n": n, "price": n}, b"secret")
            assert orders.get(timeout=PATIENCE_SECONDS).to_dict() == {"n": 1}
            event = unpriced.get(timeout=PATIENCE_SECONDS)
            assert (event.to_dict(), event.payload) == ({"kind": "order", "n": 1}, None)


def test_only_what_is_exported_imported_and_subscribed_to_crosses(world):
    before = exported(world)
    with world.connect("shop", "till") as till, world.connect("depot") as depot:
        till.publish({"kind": "order", "n": 3})
        till.flush()
        with depot.subscribe("n >= 5") as orders:
            for kind, n in [("wage", 5), ("order", 1000), ("order", 4), ("order", 6)]:
                till.publish({"kind": kind, "n": n})
            assert read(orders, 1) == [6]
        world.wait_for("shop", "depot", filters_received=0)
        till.publish({"kind": "order", "n": 8})
        till.flush()
        with till.subscribe() as stock:
            depot.publish({"kind": "rumour", "n": 1})
            depot.publish({"kind": "stock", "n": 2})
            assert read(stock, 1) == [2]
    assert exported(world) - before == 1
    assert world.status("depot")["shop"]["events_exported"] == 1


def test_interest_crosses_as_a_covering_set(world):
    with world.connect("depot") as depot:
        narrow = [depot.subscribe(f"n = {n}") for n in range(5)]
        world.wait_for("shop", "depot", filters_received=5)
        with depot.subscribe("n < 10"):
            world.wait_for("shop", "depot", filters_received=1)
        world.wait_for("shop", "depot", filters_received=5)
        assert depot.status()["brokers"]["hub"]["subscriptions"] == len(narrow) + 1


def test_an_event_published_after_subscribe_has_returned_arrives(world):
    with world.connect("shop", "till") as till, world.connect("depot") as depot:
        for n in range(100, 120):
            with depot.subscribe(f"n = {n}") as one:
                till.publish({"kind": "order", "n": n})
                assert read(one, 1) == [n]


def test_events_stay_what_they_were(world):
    with (
        world.connect("shop", "till") as till,
        world.connect("depot") as depot,
        till.subscribe("kind = 'order'") as here,
        depot.subscribe("kind = 'order'") as there,
        depot.subscribe(Order) as typed,
    ):
        till.publish({"kind": "order", "n": 1}, b"\x00\xff", priority="high", retain_key="k")
        till.flush()
        with till.transaction() as transaction:
            transaction.publish({"kind": "order", "n": 2, "to": {"city": "Siena"}})
            transaction.publish({"kind": "wage", "n": 3})
            transaction.publish({"kind": "order", "n": 4})
        till.publish(Order("order", 5), ttl=600)

        def describe(subscription):
            events = [subscription.get(timeout=PATIENCE_SECONDS) for _ in range(4)]
            return sorted(
                (e.id, e.to_dict(), e.payload, e.priority, e.transaction, e.origin) for e in events
            )

        arrived = describe(there)
        assert arrived == describe(here)
        assert {each[-1] for each in arrived} == {"shop/till"}
        assert typed.get(timeout=PATIENCE_SECONDS) == Order("order", 5)
        assert depot.status()["brokers"]["hub"]["retained"]["keys"] == 0


def test_an_event_still_expires(world):
    with (
        world.connect("shop") as shop,
        world.connect("depot") as depot,
        depot.subscribe("kind = 'order'") as slow,
        depot.subscribe("n = 2") as last,
    ):
        shop.publish({"kind": "order", "n": 1}, ttl=0.3)
        shop.publish({"kind": "order", "n": 2}, ttl=600)
        assert read(last, 1) == [2]
        time.sleep(0.4)
        assert read(slow, 1) == [2]


def test_an_event_that_is_too_large_here_is_a_gap_and_blocks_nothing(world):
    with (
        world.connect("shop", "till") as till,
        world.connect("depot") as depot,
        depot.subscribe("n < 50") as orders,
    ):
        for n in range(20):
            till.publish({"kind": "order", "n": n}, bytes(8000 if n == 7 else 1500))
        assert read(orders, 19) == [n for n in range(20) if n != 7]
        [gap] = orders.gaps
    assert (gap.origin, gap.reason, gap.end - gap.start) == ("shop/till", "oversized", 1)
    with world.connect("depot") as depot:
        assert depot.status()["brokers"]["hub"]["peers"]["shop"]["events_dropped"] == 1


def test_a_closed_durable_subscription_is_served_until_it_is_deleted(world, tmp_path):
    options = {"state_file": tmp_path / "state"}
    with world.connect("shop", "till", **options) as till:
        till.subscribe("n > 10", durable="restock").close()
    # Another that comes and goes shows when the closed one would have been withdrawn.
    with world.connect("shop") as shop, shop.subscribe("n = 0"):
        world.wait_for("depot", "shop", filters_received=2)
    world.wait_for("depot", "shop", filters_received=1)
    with world.connect("depot") as depot:
        for n in (11, 1, 12):
            depot.publish({"kind": "stock", "n": n})
    with world.connect("shop", **options) as shop:
        with shop.subscribe("n > 10", durable="restock") as restock:
            assert read(restock, 2) == [11, 12]
        assert shop.delete_durable("restock")
    world.wait_for("depot", "shop", filters_received=0)


def test_the_command_line_shows_peers(world):
    access = ("--ca", world.certificate("shop"), "--token", ADMIN)
    status = run("status", "--url", world.urls["shop", "till"], *access).stdout
    assert ["depot", "hub", "connected"] in [line.split()[:3] for line in status.splitlines()]
    check = run("check", world.path("shop")).stdout
    assert "warning: nothing goes to bank" in check
    assert "warning: nothing comes from bank" in check


@contextmanager
def dial_shop(world, owner, calls_itself, hello, broker="hub"):
    with open_to_shop(world, context_of(world, owner), calls_itself, broker) as sock:
        ask = partial(ask_over, sock, wire.FrameReader(), [])
        yield ask(hello), ask


def context_of(world, owner):
    """With the certificate of `owner`'s hub, whose name is that of the shop's own hub too."""
    context = ssl.create_default_context(cafile=world.certificate("shop"))
    context.check_hostname = False
    context.load_cert_chain(*(world.certificate(owner, f"hub.{end}") for end in ("pem", "key")))
    return context


def open_to_shop(world, context, calls_itself, broker="hub", session=None):
    name = peer_server_name(calls_itself) if calls_itself else "localhost"
    plain = socket.create_connection(Address.parse(world.urls["shop", broker]), PATIENCE_SECONDS)
    return context.wrap_socket(plain, server_hostname=name, session=session)


CLIENT = frames.Hello(2, 2, [], "curious", None, "")


def test_a_peer_may_only_subscribe_and_only_to_what_is_exported(world):
    with world.connect("shop", "till") as till:
        till.publish({"kind": "wage", "n": 2001})
        till.publish({"kind": "order", "n": 2002})
    with dial_shop(world, "depot", "depot", CLIENT) as (welcome, ask):
        assert welcome.may_publish == "FALSE"
        topics = ("status", "routes", "explain", "offers", "listeners", "horizon")
        for request in (
            *(frames.Survey(1, topic, 10) for topic in topics),
            frames.Advertise(1, 1, "TRUE", None),
            frames.Join(1, "jobs"),
            frames.Subscribe(1, 1, ["TRUE"], mailbox=DURABLES),
        ):
            assert isinstance(ask(request, until=frames.Report | frames.Refused), frames.Refused)
        whole_log = frames.Subscribe(2, 2, ["n > 2000"], resume=frames.Resume([], 0.0, 0))
        first = ask(whole_log, until=frames.Deliver).batch
        assert (first.column("kind"), first.column("n")) == (["order"], [2002])
        forgetting = Batch(contents=Contents(("$contrada_forget",), [["k"]], None))
        last = ask(frames.Publish("p", 1, 0, forgetting), until=frames.Goodbye)
        assert last.reason == "a peer may not send Publish"


def test_a_peers_certificate_is_no_brokers_whatever_its_name(world):
    hello = frames.Hello(2, 2, [], "till", frames.Peering("shop", "hub", "covering", 1, 2.0), "")
    for name in ("till", "hub"):
        hello.name = name
        with dial_shop(world, "depot", "depot", hello) as (answer, _):
            assert answer.code == frames.DENIED


@pytest.mark.parametrize(
    ("owner", "calls_itself", "broker"),
    [
        ("depot", None, "hub"),
        ("depot", "bank", "hub"),
        ("bank", "depot", "hub"),
        ("depot", "depot", "till"),
    ],
)
def test_a_peers_certificate_is_good_only_as_itself_at_its_border(
    world, owner, calls_itself, broker
):
    with (
        pytest.raises((ssl.SSLError, ConnectionError)),
        dial_shop(world, owner, calls_itself, CLIENT, broker),
    ):
        pass


def test_a_peers_session_cannot_be_resumed_as_an_insiders(world):
    context = context_of(world, "depot")
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with open_to_shop(world, context, "depot") as first:
        assert ask_over(first, wire.FrameReader(), [], CLIENT).may_publish == "FALSE"
        with open_to_shop(world, context, None, session=first.session) as second:
            assert second.session_reused
            assert ask_over(second, wire.FrameReader(), [], CLIENT).code == frames.DENIED


@pytest.mark.parametrize(
    "marks",
    [
        {FROM: "depot/hub"},
        {ID: "another's"},
        {TO: GAPS, GAP: ["depot/hub", 0, None, "gone"]},
        {TO: DURABLES},
        {REPLY_TO: DURABLES},
    ],
)
def test_not_even_an_admin_may_write_the_gateways_marks(world, marks):
    context = ssl.create_default_context(cafile=world.certificate("shop"))
    with open_to_shop(world, context, None) as sock:
        ask = partial(ask_over, sock, wire.FrameReader(), [])
        ask(frames.Hello(2, 2, [], "forger", None, ADMIN))
        ask(frames.Advertise(1, 1, "TRUE", None), until=frames.Done)
        batch = Batch(contents=Contents(tuple(marks), [list(marks.values())], None))
        assert "only a broker's gateway" in ask(frames.Publish("p", 1, 0, batch)).reason


def test_a_peer_that_is_not_yet_configured_is_told_what_to_ask_for(world):
    world.peers["bank"] = {"depot": {"import": "TRUE"}}
    world.write("bank")
    world.start(("bank", "hub"))
    assert "needs bank under peers" in world.running["bank", "hub"].wait_for("[hub] peer depot")
    world.peers["bank"]["depot"]["ca"] = str(world.certificate("shop"))
    world.reload("bank")
    wait_until(lambda: "copy of its ca.pem" in world.status("bank")["depot"]["last_error"])
    world.kill("bank")


def test_saying_that_one_is_a_peer_is_not_enough(world):
    with (
        pytest.raises(contrada.ConnectError, match="token"),
        contrada.connect_sync(
            world.urls["shop", "hub"], tls=world.certificate("shop"), token="peer/depot"
        ),
    ):
        pass
