"""A queue's selectors, against a plain search of what waits."""

import math
import random

from contrada.covering.filter import EVERYTHING, Filter
from contrada.gateways.queues import backlog
from contrada.gateways.queues.consumers import Consumers
from contrada.protocol import cbor
from contrada.protocol.frames import ConsumerAddress, Stamp
from contrada.protocol.queues import MAX_SELECTORS


def test_a_search_in_slices_finds_the_first_that_matches(monkeypatch):
    monkeypatch.setattr(backlog, "_SEARCHED_PER_TURN", 3)
    chance, queue, waiting, taken = random.Random(1), backlog.Backlog(), {}, []
    for number in range(3000):
        if (action := chance.random()) < 0.5:
            stream, n = chance.choice([("a!high", 0), ("a", 1), ("a!low", 2)]), chance.randrange(9)
            stamp = Stamp._make([stream[0], *[0] * (len(Stamp._fields) - 1)])
            item = backlog.Item(str(number), stamp, 0, cbor.encode([["n"], [[n]], None]), math.inf)
            queue.hold(item)
            queue.put(item)
            waiting[stream[1], number, n] = item
        elif action < 0.6 and taken:
            key, item = taken.pop(chance.randrange(len(taken)))
            queue.put(item)
            waiting[key] = item
        elif action < 0.62:
            queue.keep_views(set())
        else:
            selector = Filter(f"n = {(n := chance.randrange(5))}")
            for _ in range(len(waiting) // 3 + 1):
                queue.begin_turn()
                if found := queue.first(EVERYTHING, selector):
                    break
            key = min((key for key in waiting if key[2] == n), default=None)
            assert found is waiting.pop(key, None)
            if found:
                queue.take(found)
                taken.append((key, found))
    assert taken


def test_a_user_has_only_so_many_selectors_at_once():
    consumers = Consumers()

    def select(user, n):
        consumer = consumers.find_or_add(str(n), ConsumerAddress("a", 1, user))
        return consumers.select(consumer, f"n = {n}")

    assert not any(select("one", n) for n in range(MAX_SELECTORS))
    assert "at most 256" in select("one", MAX_SELECTORS)
    assert not select("one", 0)
    assert not select("another", MAX_SELECTORS)
    consumers.forget_selectors(now=100)
    assert not select("one", MAX_SELECTORS)
