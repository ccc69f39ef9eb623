"""Dataclasses as events, templates, and local predicates."""

import enum
import subprocess
import sys
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal

import pytest
import trio

import contrada
import contrada.testing
from contrada.client.api.selecting import as_filter
from contrada.client.core import fields, typed


class Side(enum.Enum):
    BUY = "buy"
    SELL = "sell"


@dataclass(frozen=True)
class Venue:
    city: str
    within: "Venue | None" = None


@dataclass
class Quote:
    symbol: str
    price: float


@dataclass
class Trade(Quote):
    side: Side = Side.BUY


@dataclass(slots=True)
class Block_Trade(Trade):
    shares: int = 0


@dataclass
class Everything:
    raw: bytes
    at: datetime
    sides: dict[Side, list[Venue]]
    pair: tuple[int, str]
    tags: frozenset[str]
    venue: Venue
    level: Literal[1, "top"]
    number: float | int
    loose: Any
    note: str | None = "none given"
    total: int = field(init=False, default=0)


def stranger(name, *attributes, base=None):
    """As another program would define it."""
    return make_dataclass(name, attributes, bases=(base,) if base else ())


@pytest.fixture
def ends(brokers):
    with (
        contrada.connect_sync(brokers.url("a")) as publisher,
        contrada.connect_sync(brokers.url("c")) as reader,
    ):
        yield publisher, reader


async def test_a_class_gets_its_subclasses_and_covers_its_own_narrower_filters():
    with contrada.testing.cluster("a", "b", "c") as brokers:
        async with (
            contrada.connect(brokers.url("a")) as market,
            contrada.connect(brokers.url("c")) as desk,
            market.advertise(Quote),
        ):

            async def standing():
                found = (await desk.status())["brokers"]
                return [found[a]["links"][b]["filters_sent"] for a, b in ("cb", "ba")]

            await desk.subscribe(Everything)
            blocks = await desk.subscribe(Block_Trade)
            await desk.subscribe(Block_Trade, where="shares > 1")
            cheap = await desk.subscribe(Trade, where="price < 2")
            # One for each class, as any of them may be a subclass of the market's Quote.
            assert await standing() == [3, 3]
            await desk.subscribe(Quote, where="price < 2")
            quotes = await desk.subscribe(Quote)
            assert await standing() == [4, 4]

            sent = [Quote("A", 1), Trade("B", 1, Side.SELL), Block_Trade("C", 3, shares=9)]
            await market.publish(sent[0])
            async with market.transaction() as group:
                for each in sent[1:]:
                    await group.publish(each)
            assert [await anext(quotes), *await quotes.get_many(timeout=30)] == sent
            assert [await cheap.get(timeout=30), await blocks.get(timeout=30)] == sent[1:]
            with pytest.raises(contrada.EventError):
                await market.publish(Venue("Rome"))


def test_every_kind_of_field_comes_back_and_plain_subscribers_see_plain_values(ends):
    publisher, reader = ends
    rome, at = Venue("Rome", Venue("Italy")), datetime(2026, 1, 1, tzinfo=UTC)
    sent = Everything(b"\0", at, {Side.BUY: [rome]}, (1, "a"), {"x"}, rome, "top", 3, [1], None)
    sent.total = 7
    built = reader.subscribe(Everything, where={"venue": {"city": "Rome"}, "at": at})
    plain = reader.subscribe("venue.within.city = 'Italy'")
    publisher.publish(sent, b"payload", retain_key="everything")
    got, event = built.get(timeout=30), plain.get(timeout=30)
    assert (got, type(got.number)) == (sent, int)
    assert set(event) == set(vars(sent)) - {"note"}
    assert (event["at"], list(event["sides"])) == ("2026-01-01T00:00:00.000000Z", ["buy"])
    assert (contrada.event_of(got).id, contrada.event_of(got).payload) == (event.id, b"payload")
    assert reader.subscribe(Everything, current=True).get(timeout=30) == sent
    key = id(got)
    del got
    assert key not in typed._events


def test_another_script_agrees_and_its_unknown_subclass_arrives_as_an_ancestor(brokers, ends):
    script = f"""
import contrada, dataclasses
Quote = dataclasses.make_dataclass("Quote", ["symbol", "price", "extra"])
Trade = dataclasses.make_dataclass("Trade", [], bases=(Quote,))
Secret = dataclasses.make_dataclass("Secret", ["code"], bases=(Trade,))
with contrada.connect_sync({brokers.url("a")!r}) as client:
    client.publish(Secret("IBM", 5, "new", 1))
"""
    quotes = ends[1].subscribe(Quote)
    subprocess.run([sys.executable, "-c", script], check=True)
    quote = quotes.get(timeout=30)
    assert (quote, contrada.event_of(quote)["code"]) == (Trade("IBM", 5.0), 1)


def test_what_does_not_fit_is_reported_and_ends_nothing(ends, caplog):
    (publisher, reader), errors = ends, []
    quotes = reader.subscribe(Quote, on_unfit=lambda _, error: errors.append(str(error)))
    theirs = stranger("Quote", "symbol", "price")
    apart = make_dataclass("Quote", ["symbol", "price"], namespace={"__event_name__": "x.Quote"})
    for event in (
        {"symbol": "plain", "price": 1},
        apart("apart", 1),
        stranger("Quotes", "symbol", "price")("longer", 1),
        stranger("Quote", "author")("Dante"),
        theirs("IBM", True),
        stranger("Trade", "side", base=theirs)("IBM", 1, "short"),
    ):
        publisher.publish(event)
    assert (quotes.get(timeout=30), quotes.events_unfit) == (Quote("IBM", 1), 2)
    assert errors == [
        "Quote.symbol is missing, and has no default",
        "Quote.price should be of type float, not True",
    ]
    assert errors[0] in caplog.text


def test_update_keeps_the_class_and_classes_serve_in_lists_and_patterns(ends):
    publisher, reader = ends
    trades = reader.subscribe(Trade, where={"side": Side.BUY})
    trades.update({"side": Side.SELL})
    several = reader.subscribe_many([Venue, contrada.instances(Quote, where="price > 1")])
    pairs = reader.subscribe(contrada.sequence(Venue, Trade, within=600))
    sent = [{"side": "sell"}, Venue("Rome"), Trade("A", 1), Trade("B", 2, Side.SELL)]
    for event in sent:
        publisher.publish(event)
    assert trades.get(timeout=30) == sent[3]
    assert [next(several), next(several)] == sent[1::2]
    assert list(pairs.get(timeout=30)) == sent[1:3]


async def test_an_instance_may_be_a_request_and_a_reply(brokers):
    async with (
        contrada.connect(brokers.url("a")) as asker,
        contrada.connect(brokers.url("c")) as desk,
        desk.subscribe(Venue) as venues,
        trio.open_nursery() as nursery,
    ):

        async def answer():
            venue = await venues.get(timeout=30)
            await contrada.event_of(venue).reply(Quote(venue.city, 1.5))

        nursery.start_soon(answer)
        assert await asker.request(Venue("Rome"), timeout=30) == {"symbol": "Rome", "price": 1.5}


def test_permissions_and_a_failover_with_a_durable_cursor(tmp_path):
    users = {"ops": {"token": "o"}, "ibm": {"token": "i", "subscribe": {"symbol": "IBM"}}}
    options = {"durable": "d", "ack": "manual", "accept": lambda quote: quote.price % 2}
    options["on_unfit"] = lambda event, _: event.ack()
    with (
        contrada.testing.cluster("c", "a", "b", users=users) as brokers,
        contrada.connect_sync(brokers.url("a"), token="o") as market,
    ):
        urls, state = [brokers.url("c"), brokers.url("b")], tmp_path / "state"
        with contrada.connect_sync(urls, token="i", state_file=state) as desk:
            quotes = desk.subscribe(Quote, **options)
            brokers.stop("c")
            market.publish(Quote("HP", 1))
            market.publish(stranger("Quote", "symbol")("IBM"))
            for price in range(6):
                market.publish(Quote("IBM", price))
            contrada.event_of(quotes.get(timeout=30)).ack()
            assert quotes.get(timeout=30) == Quote("IBM", 3)
        with contrada.connect_sync(urls, token="i", state_file=state) as desk:
            quotes = desk.subscribe(Quote, **options)
            assert (quotes.get(timeout=30), quotes.events_unfit) == (Quote("IBM", 3), 0)


@pytest.mark.parametrize("text", ["it's", "x' OR TRUE OR x = '", 'a"b', ":value0", "a.b", "AND"])
def test_a_template_keeps_text_as_text(text):
    filter = as_filter({text: text, "gone": None})
    assert filter.matches({text: text})
    assert not any(map(filter.matches, [{text: "x"}, {"x": "x"}, {text: text, "gone": 1}]))


async def test_a_predicate_may_use_the_client_and_holds_up_no_timeout(brokers):
    async with contrada.connect(brokers.url()) as client:

        def accept(event):
            # Each rejected event breeds another. This would hang under the driver's lock.
            client._driver.publish({"n": event["n"] + 1}, None)
            return 1 / event["n"] < 0

        events = await client.subscribe("n >= 0", accept=accept)
        await client.publish({"n": 0})
        while not events.events_unfit:
            with pytest.raises(TimeoutError):
                await events.get(timeout=0.1)


async def test_cancelling_loses_no_accepted_event(brokers):
    async with contrada.connect(brokers.url()) as client:
        events = await client.subscribe("m >= 0", accept=lambda event: event["m"] % 50 == 0)
        for m in range(5000):
            await client.publish({"m": m})
        got = []
        with trio.fail_after(60):
            while len(got) < 100:
                with trio.move_on_after(0.0002):
                    got.append((await events.get())["m"])
        assert got == list(range(0, 5000, 50))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (
            lambda c: c.subscribe(make_dataclass("Two", [], bases=(Quote, stranger("Other")))),
            "from one",
        ),
        (lambda c: c.subscribe(stranger("Money", ("sum", complex))), "Money.sum cannot be"),
        (lambda c: c.subscribe(stranger("Lost", ("x", "Nowhere"))), "cannot be read"),
        (lambda c: c.subscribe(int), "not a dataclass"),
        (lambda c: c.subscribe({"symbol": ["A", "B"]}), "with IN"),
        (lambda c: c.subscribe({"$contrada_type": "x"}), "reserved"),
        (lambda c: c.subscribe({1: 2}), "not a string"),
        (lambda c: c.subscribe(accept=trio.sleep), "plain function"),
        (lambda c: c.subscribe_many([Quote, "x = 1"]), "classes, or else filters"),
        (lambda c: c.subscribe(Quote).update(Venue), "subscribe to Venue"),
        (lambda c: c.publish(Quote("IBM", Decimal(1) / 3)), "price is a Decimal"),
        (lambda c: c.publish(Quote), "an event is a mapping"),
        (lambda _: contrada.event_of(Quote("IBM", 1)), "did not come from"),
        (lambda _: fields.flatten((loop := [], loop.append(loop))), "nested more than"),
    ],
)
def test_mistakes_are_named(ends, attempt, message):
    with pytest.raises(contrada.InputError, match=message):
        attempt(ends[0])


def test_instance_of_builds_only_what_was_published_as_that_class(brokers):
    with contrada.connect_sync(brokers.url()) as client, client.subscribe("symbol = 'X'") as events:
        client.publish(Quote("X", 1))
        client.publish({"symbol": "X", "price": 1})
        quote, plain = events.get(timeout=30), events.get(timeout=30)
    assert contrada.event_of(contrada.instance_of(Quote, quote)) is quote
    for kind, event in [(Quote, plain), (Venue, quote)]:
        with pytest.raises(contrada.EventError, match=f"this is no {kind.__name__}"):
            contrada.instance_of(kind, event)
    with pytest.raises(
        contrada.InputError, match="takes a dataclass or a model, and then an event"
    ):
        contrada.instance_of(quote, Quote)


async def test_what_is_not_yet_open_says_how_to_open_it(brokers):
    async with contrada.connect(brokers.url()) as client:
        with pytest.raises(TypeError, match="write `async with`"), client.subscribe(Quote):
            pass
        with pytest.raises(TypeError, match="open it first"):
            aiter(client.subscribe(Quote))


def test_a_name_that_is_no_field_gets_a_warning(caplog):
    @dataclass
    class Reading:
        celsius: float

    @dataclass
    class Located(Reading):
        place: dict

    contrada.instances(Reading, where="celsius > 3 AND place.room = 'attic'")
    assert caplog.messages == []
    contrada.instances(Located, where="celsuis > 3")
    assert caplog.messages == ["Located has no field 'celsuis': did you mean 'celsius'?"]
