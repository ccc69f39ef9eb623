"""Each user has its own room for a queue's consumers. The test plays them, and the clock."""

from contrada.covering.filter import EVERYTHING
from contrada.gateways.queues.leases import Leases
from contrada.protocol.frames import Ask, ConsumerAddress, Left, Outcome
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
