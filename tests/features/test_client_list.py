"""Listing clients, kicking them and keeping them out, in virtual time."""

import random

import pytest

from contrada.client.api import client_list, surveys
from contrada.errors import InputError, RefusedError
from contrada.protocol.client_list import OPERATOR, Selector
from contrada.protocol.commands import Kick, LiftBans, ListClients
from contrada.topology.model import PeerCluster, User
from tests.network import Publisher, Subscriber, chain

NOISY = Selector("noisy")


class Admin:
    def __init__(self, brokers="abc"):
        self.network = chain(*brokers)
        users = [User("ops", "ops", admin=True), User("till", "till")]
        self.network.reload(users={each.name: each for each in users})
        self.session = self.network.client("a", OPERATOR, token="ops")

    def give(self, command, session=None):
        request = (session or self.session).requests.command(command)
        self.network.run_until(lambda: request.answered)
        self.network.settle()
        if request.error:
            raise request.error
        return surveys.gather(self.session.welcome, request.reports)

    def order(self, command):
        return client_list.outcome(self.give(command))

    def list(self, *where, **options):
        listing = client_list.Listing(*where, **options)
        while command := listing.command():
            listing.add(self.give(command))
        return listing.report()

    def lets_in(self, session, broker):
        self.network.roam(session, broker)
        return bool(session.welcome)


@pytest.fixture
def admin():
    return Admin()


def test_counts_and_rates(admin):
    network = admin.network
    reader = Subscriber(network, "c", "n < 10", "n = 99", token="ops")
    publisher = Publisher(network, "b", name="noisy", token="till")
    for _ in range(12):
        for n in range(40):
            publisher.session.publish({"n": n}, None)
        network.advance(1)
    first, second = admin.list()["clients"]
    expected = {"name": "noisy", "user": "till", "broker": "b", "protocol": "native"}
    assert first.items() >= (expected | {"events_published": 480, "age_seconds": 12}).items()
    expected = {"name": reader.name, "subscriptions": 2, "events_delivered": 120}
    assert second.items() >= expected.items()
    assert first["published_per_second"] == pytest.approx(40, rel=0.1)
    assert second["delivered_per_second"] == pytest.approx(10, rel=0.1)
    network.advance(10)
    assert admin.list("published_per_second > 0")["clients"] == []
    network.leave(reader.session)
    network.settle()
    assert network.status("b")["users"]["till"]["events_published"] == 480
    counts = network.status("c")["users"]["ops"]
    assert (counts["connections"], counts["events_delivered"]) == (0, 120)


def test_pages_are_those_of_one_sorted_list(admin, monkeypatch):
    monkeypatch.setattr(client_list, "MAX_LISTED", 4)
    chance, truth = random.Random(1), []
    for number in chance.sample(range(100, 200), 25):
        broker, count = chance.choice("aabc"), chance.randrange(5)
        Publisher(admin.network, broker, name=str(number), token="till").publish(*range(count))
        truth.append((str(number), broker, count))
        admin.network.advance(0.01)
    orders = {
        "name": sorted(truth),
        "broker": sorted(truth, key=lambda each: (each[1], each[0])),
        "events_published": sorted(truth, key=lambda each: (-each[2], each[0])),
        "age_seconds": truth,
    }
    for _ in range(30):
        sort, reverse = chance.choice(list(orders)), chance.random() < 0.5
        least, offset, limit = chance.randrange(3), chance.randrange(20), chance.randrange(12)
        report = admin.list(
            f"events_published >= {least}", sort=sort, reverse=reverse, offset=offset, limit=limit
        )
        names = [name for name, _, count in orders[sort] if count >= least][:: -1 if reverse else 1]
        assert [each["name"] for each in report["clients"]] == names[offset : offset + limit]
        assert report["matching"] == len(names)
    assert admin.list("user = 'till'", broker="b")["matching"] == [b for _, b, _ in truth].count(
        "b"
    )
    assert admin.list(name="x' OR name > '")["matching"] == 0


@pytest.mark.parametrize(
    "command", [ListClients("", "name", False, 1, None), Kick(NOISY, "", 60), LiftBans(NOISY)]
)
def test_commands_are_for_admins(admin, command):
    session = admin.network.client("b", "noisy", token="till")
    with pytest.raises(RefusedError, match="for admins"):
        admin.give(command, session)
    assert (session.lost, admin.list()["bans"]) == (None, [])


@pytest.mark.parametrize(
    "command",
    [
        ListClients("n >", "name", False, 1, None),
        ListClients("", "__class__", False, 1, None),
        Kick(Selector()),
        Kick(NOISY, "a/1", 5),
        Kick(NOISY, "", -1.0),
        Kick(NOISY, "", 1e300),
    ],
)
def test_a_senseless_command_harms_nothing(admin, command):
    session = admin.network.client("c", "noisy", token="till")
    with pytest.raises(RefusedError, match="broker a"):
        admin.order(command)
    assert (session.lost, admin.list()["unreachable"]) == (None, [])


def test_a_misspelt_field_is_named():
    with pytest.raises(InputError, match="did you mean 'events_published'"):
        client_list.Listing("event_published > 5")


def test_a_kicked_client_is_told_why_and_loses_nothing(admin):
    network = admin.network
    reader = Subscriber(network, "c", token="till")
    (publisher := Publisher(network, "b", name="noisy", token="till")).publish(0, 1)
    report = admin.order(Kick(Selector(user="till"), "", 0, "too loud"))
    assert (report["kicked"], report["bans"]) == (2, [])
    assert publisher.session.lost == reader.session.lost == "kicked by user 'ops': too loud"
    line = f"b: user 'ops' at {OPERATOR} kicked clients of user 'till' (1 here): too loud"
    assert line in network.log
    publisher.publish(2)
    assert admin.lets_in(publisher.session, "b")
    publisher.publish(3)
    assert admin.lets_in(reader.session, "a")
    network.settle()
    assert (reader.received, reader.gaps) == ([0, 1, 2, 3], [])


def test_a_peer_is_listed_and_can_be_kept_out(admin):
    admin.network.reload(users={}, peers={"far": PeerCluster("far", "b")})
    admin.network.roam(admin.session, "a")
    peer = admin.network.client("b", token="peer/far")
    [row] = admin.list()["clients"]
    assert (row["user"], row["protocol"]) == ("peer/far", "federation")
    admin.order(Kick(Selector(user="peer/far"), "", 60))
    assert (peer.kicked, admin.lets_in(peer, "b")) == (True, False)


def test_an_id_is_one_connection(admin):
    one, other = (admin.network.client("b", token="till") for _ in range(2))
    assert admin.order(Kick(Selector(), admin.list(sort="name")["clients"][1]["id"]))["kicked"] == 1
    assert (one.lost, other.kicked) == (None, True)


def test_a_ban_holds_at_every_broker_until_its_time(admin):
    noisy = admin.network.client("b", "noisy", token="till")
    admin.order(Kick(Selector("noisy", "till"), "", 10))
    assert not any(admin.lets_in(noisy, broker) for broker in "abc")
    assert noisy.lost == "kept out by user 'ops' until 2027-01-15T08:00:10Z"
    assert not noisy.denied
    assert admin.network.client("b", "quiet", token="till").welcome
    admin.network.advance(9)
    [ban] = admin.list()["bans"]
    assert (ban["name"], ban["host"], ban["seconds_left"]) == ("noisy", None, 1)
    assert not admin.lets_in(noisy, "c")
    admin.network.advance(1.1)
    assert admin.lets_in(noisy, "c")


def test_a_broker_that_was_away_learns_of_a_ban_and_of_its_lifting(admin):
    network = admin.network
    noisy = network.client("c", "noisy", token="till")
    network.sever("a", "b")
    report = admin.order(Kick(NOISY, "", 600))
    assert (report["kicked"], report["unreachable"], noisy.lost) == (0, ["b", "c"], None)
    network.heal("a", "b")
    assert "kept out" in noisy.lost
    network.restart("c")
    network.advance(2)
    assert not admin.lets_in(noisy, "c")
    network.sever("b", "c")
    assert len(admin.order(LiftBans(NOISY))["bans"]) == 1
    assert any("lifted the ban on clients named 'noisy'" in line for line in network.log)
    network.advance(6)
    assert not admin.lets_in(noisy, "c")
    network.heal("b", "c")
    network.advance(1)
    assert all(admin.lets_in(noisy, broker) for broker in "abc")


def test_an_admin_cannot_lock_itself_out_and_its_name_hides_nobody(admin):
    admin.order(Kick(Selector(user="ops"), "", 600))
    assert admin.lets_in(admin.session, "b")
    assert admin.network.client("a", token="ops").kicked
    admin.session.publish({"n": 1}, None)
    admin.network.settle()
    assert admin.list()["matching"] == 1
    admin.order(Kick(Selector(user="till"), "", 600))
    assert admin.network.client("a", OPERATOR, token="till").kicked
