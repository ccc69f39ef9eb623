"""The tree repairs itself, and what was said before a repair does no harm after it."""

from contrada.covering.advertisement import ANYTHING
from contrada.protocol.frames import Admit
from tests.network import TREE_SECONDS, Network, Publisher, Subscriber, chain


def triangle():
    """The link a - b is the dear one, and stands by."""
    return Network([("a", "b", 5), ("a", "c", 1), ("c", "b", 1)])


def flap(network, first, second):
    network.sever(first, second)
    network.heal(first, second)


def test_a_standby_link_takes_over_and_nothing_is_lost():
    network = triangle()
    publisher, subscriber = Publisher(network, "a"), Subscriber(network, "b")
    publisher.publish(0)
    network.wire("c", "b").paused = True
    publisher.publish(1)
    network.crash("c")
    publisher.publish(2)
    network.advance(TREE_SECONDS)
    assert network.link("a", "b")["state"] == "active"
    assert (subscriber.received, subscriber.gaps) == ([0, 1, 2], [])


def test_frames_from_an_earlier_incarnation_of_a_link_are_ignored():
    network = triangle()
    network.sever("a", "c")
    network.client("b").advertise(ANYTHING)
    publisher = Publisher(network, "a")
    leaving, staying = Subscriber(network, "b", "n < 0"), Subscriber(network, "b", "n >= 0")
    publisher.publish(0)

    # While b hears nothing, a twice drops the link from its tree and takes it back.
    held = [network.wire(*hop) for hop in ("ab", "ba", "cb")]
    for each in held:
        each.paused = True
    network.leave(leaving.session)
    network.sent.clear()
    for _ in range(2):
        network.heal("a", "c")
        network.sever("a", "c")
    assert [admit.mine > 0 for admit in network.crossed("a", "b", Admit)] == [False, True] * 2

    for each in held:
        each.paused = False
    network.advance(TREE_SECONDS)
    publisher.publish(1)
    assert [network.status(name)["counters"]["protocol_errors"] for name in "ab"] == [0, 0]
    assert network.link("a", "b")["filters_received"] == 1
    assert staying.received == [0, 1]


def test_a_flapping_link_is_avoided_for_a_while():
    network = triangle()
    for _ in range(3):
        assert network.link("a", "c")["state"] == "active"
        flap(network, "a", "c")
    assert [network.link("a", peer)["state"] for peer in "bc"] == ["active", "standby"]
    network.advance(31)
    assert [network.link("a", peer)["state"] for peer in "bc"] == ["standby", "active"]


def test_a_flapping_link_is_still_used_if_it_is_the_only_way():
    network = chain("a", "b")
    publisher, subscriber = Publisher(network, "a"), Subscriber(network, "b")
    for n in range(5):
        flap(network, "a", "b")
        publisher.publish(n)
    assert network.link("a", "b")["damped"]
    assert subscriber.received == [0, 1, 2, 3, 4]


def test_a_restarted_broker_outnumbers_its_old_record():
    network = triangle()
    flap(network, "a", "c")
    # The old record has a high version, and says that c cannot be reached from a.
    network.sever("a", "c")
    network.crash("c")
    network.refusing.clear()
    network.advance(0.1)
    network.start("c")
    network.advance(1)
    assert [network.link("a", peer)["state"] for peer in "bc"] == ["standby", "active"]
    assert len({network.status(name)["tree"] for name in "abc"}) == 1
