"""For how long, and for how many, a peer is asked for filters. The test plays the clock."""

import cbor2
import pytest

from contrada.gateways.cursors import CursorsInMemory
from contrada.gateways.federation.interest import Interest
from contrada.protocol.instant import Instant

MOST = 10_000
EVERYTHING = {"TRUE"}


def at(seconds):
    return Instant(seconds, seconds)


def announce(interest, key, *filters, until=100.0):
    interest.announce(str(key), list(filters), until, at(0))


def test_past_the_most_announcements_all_is_asked_for_until_the_unlisted_one_would_expire():
    interest = Interest(CursorsInMemory(), at(0), 60)
    for key in range(MOST):
        announce(interest, key, "n = 1")
    announce(interest, 0, "n = 2", until=300.0)
    assert interest.texts(set(), True, at(0)) == {"n = 1", "n = 2"}
    announce(interest, MOST, "n = 3", until=200.0)
    announce(interest, MOST + 1, "n = 4", until=150.0)
    assert interest.texts(set(), True, at(0)) >= EVERYTHING
    assert interest.texts(set(), True, at(199)) == {"n = 2"} | EVERYTHING
    assert interest.holds(str(MOST))
    assert interest.texts(set(), True, at(200)) == {"n = 2"}


@pytest.mark.parametrize("step", [-1e6, 1e6])
def test_an_announcement_lasts_for_the_time_that_its_border_runs_whatever_the_wall_clock_says(step):
    interest = Interest(store := CursorsInMemory(), at(0), 60)
    announce(interest, "key", "n = 1")
    assert interest.texts(set(), True, Instant(60, step)) == {"n = 1"}
    restarted = Interest(store, Instant(5, 2 * step), 60)
    restarted.announce("key", ["n = 1"], 1, Instant(5, 2 * step), is_old=True)
    assert restarted.texts(set(), True, Instant(44, step)) == {"n = 1"}
    assert restarted.texts(set(), True, Instant(45, step)) == set()


def test_an_announcement_that_release_0_1_stored_lasts_until_its_date():
    (store := CursorsInMemory()).save_cursor("notes", cbor2.dumps({"key": (["n = 1"], 1100.0)}))
    interest = Interest(store, Instant(0, 1000), 60)
    assert interest.texts(set(), True, Instant(99, 1099)) == {"n = 1"}
    assert interest.texts(set(), True, Instant(100, 1100)) == set()


def test_past_the_most_filters_all_is_asked_for():
    interest, filters = Interest(CursorsInMemory(), at(0), 60), {f"n = {n}" for n in range(MOST)}
    announce(interest, "many", *filters)
    assert interest.texts(set(), True, at(0)) == filters
    announce(interest, "more", "n < 0")
    assert interest.texts(set(), True, at(0)) == EVERYTHING
    announce(interest, "more")
    assert interest.texts(set(), True, at(0)) == filters


@pytest.mark.parametrize(
    ("how", "seconds"), [("closed", 1), ("out of reach", 60), ("restarted", 60)]
)
def test_a_filter_stays_a_while_after_its_subscriber_has_gone(how, seconds):
    interest = Interest(store := CursorsInMemory(), at(0), 60)
    interest.texts({"n = 1"}, True, at(0))
    if how == "out of reach":
        interest.texts(EVERYTHING, False, at(5))
    elif how == "restarted":
        interest = Interest(store, at(10), 60)
    for later in (0, seconds - 0.01):
        assert interest.texts(set(), True, at(10 + later)) == {"n = 1"}
    assert interest.texts(set(), True, at(10 + seconds)) == set()
