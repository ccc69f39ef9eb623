"""Each user has its own room for a queue's consumers. The test plays them, and the clock."""

import pytest

from contrada.covering.filter import EVERYTHING
from contrada.gateways.queues.leases import Leases
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.event import unpack
from contrada.protocol.frames import Ask, ConsumerAddress, Left, Outcome, Stamp
from contrada.protocol.queues import WORKING
from contrada.topology.model import Queue, User

MOST = 20_000
USERS = {name: User(name, name) for name in ["greedy", "modest"]}


def test_a_user_with_too_many_consumers_keeps_out_only_its_own_until_some_end():
    leases = Leases(Queue("q", "a", EVERYTHING), USERS, {})

    def answered(user, connections, serial=1):
        for number in connections:
            seat = ConsumerAddress("a", number, user)
            leases.on_ask(Ask("q", str(number), serial, 0, 1, [], True, False, seat), 0.0, None)
        return len(list(leases.take_grants()))

    assert answered("greedy", range(MOST + 10)) == MOST
    assert answered("modest", [0]) == 1
    assert leases.consumers.crowded_users == {"greedy"}
    for number in range(MOST):
        leases.on_left(Left("q", ConsumerAddress("a", number, "greedy")), 0.0)
    leases.sweep(0.1)
    assert answered("greedy", range(MOST, MOST + 10), serial=2) == 10
    assert (leases.facts(0.1)["consumers"], leases.consumers.crowded_users) == (11, set())


def test_an_outcome_that_acknowledges_nothing_publishes_nothing():
    leases, published = Leases(Queue("q", "a", EVERYTHING), USERS, {}), []
    for user in ("modest", "removed"):
        ask = Ask("q", "c", 1, 0, 1, [], True, False, ConsumerAddress("a", 1, user))
        ask.outcomes.append(Outcome(0, [], 1, b""))
        leases.on_ask(ask, 0.0, lambda *given: published.append(given))
    assert not published


@pytest.mark.parametrize(("room", "grants"), [(4, [1] * 8), (16, [0, 0, 0, 4] * 2)])
def test_more_is_granted_once_a_quarter_of_the_room_is_free(room, grants):
    leases = Leases(Queue("q", "a", EVERYTHING), USERS, {})
    batch = Batch(contents=Contents(("n",), [[n] for n in range(100)], None))
    for event in unpack(Stamp("c/a", 1, 0, "p", 0, 0, 1), None, batch, None):
        leases.add(event, 0.0)
    unread = []

    def granted(serial, holdings):
        seat = ConsumerAddress("a", 1, "")
        leases.on_ask(Ask("q", "c", serial, 0, room, holdings, serial == 1, False, seat), 0.0, None)
        leases.hand_out(0.0)
        jobs = [(f"p-{j.offset}", g.serial, WORKING) for g in leases.take_grants() for j in g.jobs]
        unread.extend(jobs)
        return len(jobs)

    assert granted(1, []) == room
    assert [granted(serial, [unread.pop(0)]) for serial in range(2, 10)] == grants
