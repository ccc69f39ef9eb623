"""Shared subscriptions (section 4.8.2), with members at brokers that are two hops apart."""

import itertools
import json
import random
import select
import signal
import socket
from contextlib import ExitStack, closing

import pytest

import contrada
from contrada.gateways.mqtt.shares import MAX_UNANSWERED
from contrada.gateways.queues import group_dispatcher, group_place, groups
from contrada.operations.ports import free_ports
from contrada.operations.service.readiness import what_is_awaited
from contrada.protocol.queues import Group
from tests.forking import forked
from tests.mqtt.raw import Raw, unique
from tests.mqtt.site import MqttSite
from tests.processes import PATIENCE_SECONDS, wait_until

LASTING = {"clean": False, "SessionExpiryInterval": 300}
PUBACK = 0x40
USERS = {
    "all": {"token": "all-0123456789", "admin": True},
    "east": {"token": "east-0123456789", "subscribe": "region = 'east'"},
    "few": {"token": "few-0123456789", "subscribe": "SELECT topic, n"},
}


def hasten():
    group_place.GRACE_SECONDS, group_place._QUIET_SECONDS = 0.2, 0.3
    group_dispatcher.MAX_OVERTAKEN, groups.MAX_GROUPS = 300, 20


class Chain(ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.site = site = MqttSite(directory, [["a", "b"], ["c", "b"]], users=USERS)
        self.ports, self.brokers = {"a": site.mqtt_port, "c": free_ports(1)[0]}, {}
        site.settings["brokers"]["c"]["mqtt"] = f"127.0.0.1:{self.ports['c']}"
        site.write()
        self.start(*"abc")
        self.client = self.enter_context(site.client("b", token=USERS["all"]["token"]))
        self.await_links()

    def start(self, *names):
        for name in names:
            running = forked("broker", self.site.path, "--name", name, prepare=hasten)
            self.brokers[name] = self.enter_context(running)
        for name in names:
            self.brokers[name].wait_for("ready")

    def await_links(self):
        with self.site.client("b", token=USERS["all"]["token"]) as client:
            wait_until(lambda: not what_is_awaited(client.status()["brokers"], "abc", "abc"))

    def stop(self, name, number):
        self.brokers[name].process.send_signal(number)
        self.brokers[name].finish()

    def publish(self, topic, numbers, **more):
        for n in numbers:
            self.client.publish({"topic": topic, "n": n, **more})
        self.client.flush()


class Member(Raw):
    def __init__(self, port, version):
        super().__init__(port, version)
        self._file.close()
        self._file = Unbuffered(self.socket)

    def take(self):
        """The number in its next message, which it answers in full."""
        got = self.get()
        if got.qos == 1:
            self.answer(PUBACK, got.packet_id)
        return number_in(got)


class Unbuffered:
    """So that `select` tells whether a packet waits."""

    def __init__(self, sock):
        self._socket = sock

    def read(self, size):
        data = b""
        while len(data) < size and (more := self._socket.recv(size - len(data))):
            data += more
        return data

    def close(self):
        pass


def number_in(got):
    return json.loads(got.payload)["n"]


def take(members, count):
    """What each of them gets of the next messages."""
    taken, by_socket = {each: [] for each in members}, {each.socket: each for each in members}
    for _ in range(count):
        ready, _, _ = select.select(by_socket, [], [], PATIENCE_SECONDS)
        assert ready, taken
        taken[member := by_socket[ready[0]]].append(member.take())
    return list(taken.values())


@pytest.fixture(scope="module")
def far(tmp_path_factory):
    with Chain(tmp_path_factory.mktemp("sharing")) as chain:
        yield chain


@pytest.fixture
def topic():
    return unique()


@pytest.fixture
def join(far, topic):
    def join(broker, name=None, user="all", qos=1, version=5, share="g", where=None, **options):
        member = stack.enter_context(closing(Member(far.ports[broker], version)))
        member.connect(name, login=(user, USERS[user]["token"]), **options)
        if not member.is_resumed:
            given = {"UserProperty": ("filter", where)} if where else {}
            assert member.subscribe({f"$share/{share}/{topic}/#": qos}, **given) == [qos]
        return member

    with ExitStack() as stack:
        yield join


def test_each_message_goes_to_one_member_of_each_group(far, topic, join):
    far.client.publish({"topic": topic, "n": -1}, retain_key=topic)
    far.client.flush()
    members = [join("a"), join("c"), join("c", version=4, qos=0)]
    other, choosy = join("c", share="other"), [join(name, where="n >= 190") for name in "ac"]
    far.publish(topic, range(200))
    shares = take(members, 200)
    assert all(shares)
    assert sorted(itertools.chain(*shares)) == take([other], 200)[0] == list(range(200))
    assert sorted(itertools.chain(*take(choosy, 10))) == list(range(190, 200))
    for member in (*members, other, *choosy):
        member.ping()


def test_a_message_keeps_its_properties_and_comes_for_an_unshared_subscription_too(topic, join):
    member, sender = join("a"), join("c", share="other", where="FALSE")
    member.subscribe({f"$share/g/{topic}/#": 1}, SubscriptionIdentifier=1)
    member.subscribe({topic: 0}, SubscriptionIdentifier=2)
    sender.publish(topic, b"\xff", 2, MessageExpiryInterval=100, UserProperty=("k", "v"))
    both = sorted([member.get(), member.get()], key=lambda got: got.qos)
    assert [(got.qos, got.properties.SubscriptionIdentifier) for got in both] == [
        (0, [2]),
        (1, [1]),
    ]
    for got in both:
        assert (got.payload, got.properties.UserProperty) == (b"\xff", [("k", "v")])
        assert 40 <= got.properties.MessageExpiryInterval <= 100


def test_a_group_is_its_users_own_and_has_only_what_that_user_may_see(far, topic, join):
    whole, east, few = join("a"), join("c", user="east"), join("c", user="few")
    far.publish(topic, [0], region="west")
    far.publish(topic, [1], region="east")
    assert [whole.take(), whole.take(), east.take()] == [0, 1, 1]
    assert json.loads(few.get().payload) == {"topic": topic, "n": 0}
    queue = Group("all", "g", str(contrada.Filter(f"topic MATCHES '{topic}/#'"))).queue
    far.client.consume(queue).close()
    refusal = pytest.raises(contrada.RefusedError, match="there is no queue")
    with far.site.client(token=USERS["east"]["token"]) as client, refusal:
        client.consume(queue)


@pytest.mark.parametrize("qos", [1, 2])
def test_what_a_member_leaves_unanswered_goes_to_another(far, topic, join, qos):
    dying = join("a", qos=qos)
    far.publish(topic, range(100))
    assert [number_in(dying.get()) for _ in range(MAX_UNANSWERED)] == list(range(MAX_UNANSWERED))
    for packet_id in (1, 2) if qos == 1 else ():
        dying.answer(PUBACK, packet_id)
    heir = join("c")
    dying.socket.shutdown(socket.SHUT_WR)
    owed = list(range(2 if qos == 1 else 0, 100))
    assert sorted(take([heir], len(owed))[0]) == owed
    heir.ping()


def test_4_8_2_4_a_persistent_session_finishes_its_own_qos_2_message(far, topic, join):
    first = join("c", name := unique(), qos=2, **LASTING)
    far.publish(topic, [0])
    sent = first.get()
    other = join("a")
    first.leave()
    far.publish(topic, [1])
    assert other.take() == 1
    again = join("c", name, **LASTING).get()
    assert (again.packet_id, again.duplicate, number_in(again)) == (sent.packet_id, True, 0)
    other.ping()


def test_a_member_that_unsubscribes_finishes_what_it_has(far, topic, join):
    staying = join("a", where="n >= 0")
    leaving = join("c", where="n >= 0", ReceiveMaximum=1)
    staying.unsubscribe(f"$share/g/{topic}/#")
    far.publish(topic, range(10))
    held = leaving.get()
    staying.subscribe({f"$share/g/{topic}/#": 1}, UserProperty=("filter", "n >= 0"))
    assert leaving.unsubscribe(f"$share/g/{topic}/#") == [0]
    leaving.answer(PUBACK, held.packet_id)
    # It may have taken one more, which waited for its Receive Maximum.
    taken = itertools.chain([number_in(held)], *take([staying, leaving], 9))
    assert sorted(taken) == list(range(10))


def test_a_member_that_never_answers_holds_up_nobody(far, topic, join):
    join("a")
    working = join("c")
    far.publish(topic, range(500))
    seen = set()
    while len(seen) < 500:
        seen.add(working.take())


def test_a_group_lasts_as_long_as_a_members_session(far, topic, join):
    join("a", name := unique(), **LASTING).leave()
    far.publish(topic, [0, 1])
    newcomer = join("c")
    assert [newcomer.take(), newcomer.take()] == [0, 1]
    newcomer.leave()
    far.publish(topic, [2])
    fresh = join("a", name)
    far.publish(topic, [3])
    assert fresh.take() == 3
    assert f"{topic}/#" in str(far.client.routes())
    fresh.leave()
    wait_until(lambda: f"{topic}/#" not in str(far.client.routes()))


def test_nothing_is_lost_while_members_come_and_go(far, topic, join):
    choices, members, seen = random.Random(1), [join("a"), join("c")], set()
    for turn in range(15):
        far.publish(topic, range(20 * turn, 20 * turn + 20))
        seen.update(*take(members, 10))
        members.append(join(choices.choice("ac")))
        members.pop(choices.randrange(3)).socket.shutdown(socket.SHUT_WR)
    while len(seen) < 300:
        seen.update(*take(members, 1))


def test_bad_shared_subscriptions_are_refused(topic, join):
    member = join("a", user="few")
    bad = ["$share/g", "$share//a", "$share/g/", "$share/g+/a", "$share/#", "$share/g/a/#/b"]
    assert member.subscribe(dict.fromkeys(bad, 1)) == [0x8F] * len(bad)
    totals = ("filter", "SELECT COUNT(*) AS n EVERY 1m")
    assert member.subscribe({"$share/g/a": 1}, UserProperty=totals) == [0x83]
    assert set(member.subscribe({f"$share/{n}/a": 1 for n in range(20)})) == {0x97}
    assert member.told.ReasonString == "a user may have 20 shared subscriptions at a broker"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_another_broker_takes_over_from_the_first_members(far, topic, join, number):
    first, heir = join("a"), join("c")
    far.publish(topic, range(20))
    done, heirs = take([first, heir], 20)
    far.publish(topic, range(20, 40))
    first.get()
    if number == signal.SIGTERM:
        first.socket.shutdown(socket.SHUT_WR)
    far.stop("a", number)
    far.publish(topic, range(40, 50))
    while not {*done, *heirs} >= set(range(50)):
        heirs.append(heir.take())
    far.start("a")
    far.await_links()
    assert len(heirs) == len(set(heirs))
    assert number == signal.SIGKILL or set(done).isdisjoint(heirs)


def test_a_group_outlives_a_crash_of_its_only_broker(far, topic, join):
    join("a", name := unique(), **LASTING)
    far.stop("a", signal.SIGKILL)
    far.publish(topic, range(3))
    far.start("a")
    assert take([join("a", name, **LASTING)], 3) == [[0, 1, 2]]
    far.await_links()


def test_the_parts_of_a_split_cluster_each_serve_their_own_and_then_unite(far, topic, join):
    members = [join("a"), join("c")]
    senders = [join(name, share="none", where="FALSE") for name in "ac"]
    far.stop("b", signal.SIGKILL)
    for n, (sender, member) in enumerate(zip(senders, members, strict=True)):
        sender.publish(topic, b'{"n": %d}' % -(n + 1))
        assert member.take() == -(n + 1)
    far.start("b")
    far.await_links()
    starts = itertools.count(0, 20)

    def is_divided():
        """While each part still has its own dispatcher, both members get every message."""
        far.publish(topic, numbers := range(start := next(starts), start + 20))
        shares = [set(), set()]
        while not shares[0] | shares[1] >= set(numbers):
            for share, taken in zip(shares, take(members, 1), strict=True):
                share.update(n for n in taken if n in numbers)
        return all(shares) and shares[0].isdisjoint(shares[1])

    wait_until(is_divided)
