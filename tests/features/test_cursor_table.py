"""When a cursor in the cluster is saved, and which copy wins."""

import pytest

from contrada.client.core.state import ClusterCursor
from contrada.errors import RefusedError
from contrada.protocol import frames
from contrada.router.core.features.cursors import durables
from tests.features.test_lag import Without, lag
from tests.network import Publisher, chain


class Holder:
    """A process that opens the durable subscription `d`, as the client's API does."""

    def __init__(self, network, broker, name="d"):
        self.network, self.session = network, network.client(broker)
        request = self.session.load_cursor(name)
        network.run_until(lambda: request.answered)
        [facts] = request.reports.values()
        store = ClusterCursor(facts["record"], facts["generation"], len(network.sessions))
        self.inbox, _ = network.subscribe(
            self.session, "", durable=name, store=store, is_listed=True
        )
        network.advance(0.01)

    def read(self):
        numbers = [event["n"] for event in self.network.read(self.session, self.inbox)]
        self.inbox.save(True)
        return numbers


def test_a_crash_repeats_one_heartbeat_and_with_its_broker_half_a_minute():
    network = chain("a", "b", "c")
    publisher, first = Publisher(network, "a"), Holder(network, "c")
    for n, seconds in [(1, 33), (2, 2), (3, 0)]:
        publisher.publish(n)
        assert first.read() == [n]
        network.advance(seconds)
    network.crash("c")
    network.advance(1)
    [row] = lag(network)["readers"]
    assert (row["events_behind"], row["state"], row["accuracy"]) == (2, "unreachable", "about")
    second = Holder(network, "b")
    assert second.read() == [2, 3]
    network.advance(2)
    publisher.publish(4)
    assert second.read() == [4]
    network.disconnect(second.session)
    assert Holder(network, "a").read() == [4]


def test_the_cursor_waits_for_what_the_program_has_published():
    network = chain("a")
    publisher, holder = Publisher(network, "a"), Holder(network, "a")
    publisher.publish(1)
    network.wire(network.name_of(holder.session), "a").frames = Without(
        frames.Publish | frames.Checkpoint
    )
    holder.session.publish({"n": "the result"}, None)
    assert holder.read() == [1]
    network.advance(5)
    assert Holder(network, "a").read() == [1]


def test_a_holder_that_was_offline_does_not_take_its_name_back():
    network = chain("a", "b")
    publisher, earlier = Publisher(network, "a"), Holder(network, "a")
    network.disconnect(earlier.session)
    later = Holder(network, "b")
    network.roam(earlier.session, "a")
    network.advance(3)
    publisher.publish(1)
    with pytest.raises(RefusedError, match="has since been opened"):
        earlier.read()
    assert later.read() == [1]


def test_both_sides_of_a_split_are_served_and_the_later_holder_stays():
    network = chain("a", "b")
    publisher, earlier = Publisher(network, "a"), Holder(network, "a")
    network.sever("a", "b")
    later = Holder(network, "b")
    publisher.publish(1)
    assert earlier.read() == [1]
    network.heal("a", "b")
    network.advance(1)
    with pytest.raises(RefusedError, match="has since been opened"):
        earlier.read()
    assert later.read() == [1]


def test_a_user_has_only_so_much_room(monkeypatch):
    monkeypatch.setattr(durables, "_MAX_KEPT_SIZE", 1000)
    network = chain("a")
    holders = [Holder(network, "a", name) for name in "de"]
    first, second = (each.session.subscribing.keeper.request_of(each.inbox) for each in holders)
    assert first.done
    assert "that of 'e' is not saved" in str(second.error)


@pytest.mark.parametrize("topic", ["cursor", "cursors", "count"])
def test_no_client_may_make_the_brokers_own_surveys(topic):
    network = chain("a", "b")
    admin = network.client("a")
    admin.survey(topic, 0)
    network.settle()
    assert "only a broker may" in admin.lost
    assert not network.crossed("a", "b", frames.Survey)
