"""Patterns on real brokers: what they find, and when they must hold still."""

import asyncio
import random
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import count
from unittest import mock

import pytest

import contrada
import contrada.testing
from contrada import absence, all_of, sequence
from contrada.protocol.instant import microseconds
from contrada.router.core.context import Context
from tests.processes import wait_until

PLACED, PAID = {"step": "placed"}, {"step": "paid"}
SETTLED = sequence(PLACED, PAID, within=600, same="id")


def send(client, step, *ids, **options):
    for each in ids:
        client.publish({**step, "id": each}, **options)
    client.flush()


def overdue(within, **options):
    return absence(PLACED, PAID, within=within, same="id", **options)


@contextmanager
def clocks_held():
    """Whatever is published meanwhile falls within one window, however slow the machine."""
    with mock.patch.object(Context, "stamp_time", side_effect=count(microseconds(time.time()))):
        yield


def assert_silent(subscription, seconds):
    with pytest.raises(TimeoutError):
        subscription.get(timeout=seconds)


def test_a_replay_of_two_origins_finds_what_was_found_live(brokers):
    rng, patterns = random.Random(1), [SETTLED, all_of(PLACED, PAID, within=600, same="id")]
    with (
        contrada.connect_sync(brokers.url("a")) as west,
        contrada.connect_sync(brokers.url("c")) as east,
        contrada.connect_sync(brokers.url("c")) as reader,
    ):
        start, live = datetime.now(UTC), [reader.subscribe(each) for each in patterns]
        steps = [(step, n) for step in (PLACED, PAID) for n in range(40)]
        rng.shuffle(steps)
        for step, n in steps:
            send(rng.choice([west, east]), step, n, priority=rng.choice(["low", "normal", "high"]))
        ordered = [n for at, (step, n) in enumerate(steps) if (PLACED, n) in steps[:at]]
        both = [n for at, (_, n) in enumerate(steps) if n in dict(s[::-1] for s in steps[:at])]
        replays = [reader.subscribe(each, since=start) for each in patterns]
        for subscription, ids in zip(live + replays, [ordered, both] * 2, strict=True):
            found = [tuple(subscription.get(timeout=30)) for _ in ids]
            assert found == [({**PLACED, "id": n}, {**PAID, "id": n}) for n in ids]
            assert subscription.events_late == 0


def test_an_absence_fires_on_a_silent_stream_for_a_restricted_user(tmp_path):
    users = {"ops": {"token": "o"}, "few": {"token": "f", "subscribe": "id < 10"}}

    async def watch(brokers):
        async with (
            contrada.connect(brokers.url("a"), token="o") as shop,
            contrada.connect(brokers.url("c"), token="f") as reader,
            reader.subscribe(overdue(0.2), accept=lambda match: match[0]["id"] != 2) as debts,
        ):
            async with shop.transaction() as group:
                for step, n in [(PLACED, 1), (PLACED, 2), (PLACED, 50), (PLACED, 3), (PAID, 1)]:
                    await group.publish({**step, "id": n})
            # Cancelling, however often, loses nothing.
            for _ in range(3000):
                try:
                    return await asyncio.wait_for(anext(debts), 0.01)
                except TimeoutError:
                    continue
            return None

    with contrada.testing.cluster("a", "b", "c", users=users, data_dir=tmp_path) as brokers:
        match = asyncio.run(watch(brokers))
    [order] = match
    assert (order["id"], match.uncertain) == (3, False)
    assert match.at - order.published_at == timedelta(seconds=0.2)


@pytest.mark.parametrize("lost", ["hub", "desk"])
def test_no_absence_fires_while_the_origin_or_the_own_broker_is_lost(lost):
    with (
        contrada.testing.cluster("shop", "hub", "desk") as brokers,
        contrada.connect_sync(brokers.url("shop")) as shop,
        contrada.connect_sync(brokers.url("desk")) as reader,
        reader.subscribe(PLACED) as orders,
        reader.subscribe(overdue(0.2)) as debts,
    ):
        with clocks_held():
            send(shop, PLACED, 1, 2)
            orders.get(timeout=30)
            brokers.stop(lost)
            send(shop, PAID, 1)
        assert_silent(debts, 0.5)
        brokers.start(lost)
        assert debts.get(timeout=30)[0]["id"] == 2


def test_a_backlog_does_not_pass_for_silence(brokers):
    with (
        contrada.connect_sync(brokers.url("a")) as shop,
        contrada.connect_sync(brokers.url("c")) as reader,
        reader.subscribe(overdue(0.2)) as debts,
        reader.subscribe("filler") as hoard,
    ):
        with clocks_held():
            send(shop, PLACED, 1, 2)
            for _ in range(60):
                shop.publish({"filler": True}, bytes(660_000))
            send(shop, PAID, 1)
        try:
            match = debts.get(timeout=0.5)
        except TimeoutError:
            hoard.close()
            match = debts.get(timeout=30)
        assert match[0]["id"] == 2


def test_patience_runs_out_and_what_comes_after_is_late():
    with (
        contrada.testing.cluster("far", "hub", "desk") as brokers,
        contrada.connect_sync(brokers.url("far")) as far,
        contrada.connect_sync(brokers.url("desk")) as desk,
        desk.subscribe(sequence(PLACED, PAID, within=600, same="id", patience=0.1)) as sales,
        desk.subscribe(overdue(0.001, patience=0.1)) as debts,
    ):
        send(far, {"step": "idle"}, 0)
        brokers.stop("hub")
        wait_until(lambda: "test/far" in sales.pending_origins)
        send(far, PLACED, 1)
        send(desk, PLACED, 2, 3)
        send(desk, PAID, 2, 1)
        assert sales.get(timeout=30)[0]["id"] == 2
        assert debts.get(timeout=30).uncertain
        brokers.start("hub")
        wait_until(lambda: not sales.pending_origins)
        send(far, PAID, 3)
        assert (sales.get(timeout=30)[0]["id"], sales.events_late) == (3, 1)
        assert not sales._handle._watermark._silent_since


def test_a_match_spans_a_failover_and_a_gap_puts_absences_in_doubt():
    with (
        contrada.testing.cluster("desk", "shop", "spare") as brokers,
        contrada.connect_sync(brokers.url("shop")) as shop,
        contrada.connect_sync([brokers.url("desk"), brokers.url("spare")]) as reader,
        reader.subscribe(PLACED) as orders,
        reader.subscribe(SETTLED) as sales,
        reader.subscribe(overdue(0.001)) as debts,
    ):
        send(shop, PLACED, 1)
        orders.get(timeout=30)
        brokers.stop("desk")
        time.sleep(0.002)
        send(shop, PAID, 1)
        assert [event["step"] for event in sales.get(timeout=30)] == ["placed", "paid"]
        wait_until(lambda: not debts.pending_origins)
        brokers.stop("shop")
        brokers.start("shop")
        wait_until(lambda: debts.gaps)
        assert debts.get(timeout=30).uncertain
        while debts._handle._watermark.uncertain_microseconds == float("inf"):
            assert_silent(debts, 0.05)
        send(shop, PLACED, 2)
        assert not debts.get(timeout=30).uncertain


def test_unfinished_matches_are_bounded(brokers, caplog):
    pattern = sequence(PLACED, PAID, within=600, same="id", max_held=20)
    with contrada.connect_sync(brokers.url()) as client, client.subscribe(pattern) as sales:
        send(client, PLACED, *range(50))
        send(client, PAID, 0, 49)
        assert sales.get(timeout=30)[0]["id"] == 49
        assert sales.events_evicted == 31
    assert "max_held" in caplog.text
    assert list(sales) == []


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda _: sequence(PLACED, within=1), "2 to 32 parts"),
        (lambda _: sequence(SETTLED, PAID, within=1), "do not nest"),
        (lambda _: all_of(PLACED, PAID, within=0), "within must be over 0"),
        (lambda _: all_of(PLACED, PAID, within=1, same=5), "same is an attribute"),
        (lambda client: client.subscribe(SETTLED, durable="d"), "resume with since="),
        (lambda client: client.subscribe(SETTLED, latest_by="id"), "every event"),
        (lambda client: client.subscribe(SETTLED, set_aside="q"), "every event"),
        (lambda client: client.subscribe(SETTLED, where="id = 1"), "narrows a dataclass"),
        (lambda client: client.subscribe(SETTLED).update("id = 1"), "cannot be updated"),
    ],
)
def test_mistakes_are_named(brokers, attempt, message):
    with contrada.connect_sync(brokers.url()) as client:  # noqa: SIM117
        with pytest.raises(contrada.InputError, match=message):
            attempt(client)
