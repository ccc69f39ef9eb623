"""Members join and are retired while links break. Each event arrives, or its loss is told."""

import random
from itertools import count

import pytest

from contrada.protocol.frames import RETIRED, Member, Retirement, Roster
from contrada.protocol.instant import microseconds
from contrada.router.core import inputs
from contrada.router.core.router import Router
from contrada.router.core.storage import no_history
from contrada.topology.model import Broker, Cluster
from contrada.topology.roster import with_roster
from contrada.topology.shared_settings import encode_settings
from tests.network import Publisher, Subscriber, chain

FILED = "abc"


def join(network, name, seeds):
    """As the keeper does it: each seed is told by the member itself."""
    dials = [(seed, "127.0.0.1:1") for seed in seeds]
    member = Member(name, 1, len(network.sessions), "127.0.0.1:2", True, dials)
    for seed in seeds:
        network.give(seed, inputs.Heard(Roster([member])))
    theirs = network.routers[seeds[0]].parts.context.cluster.roster
    roster = Roster(theirs.members, theirs.retirements, encode_settings(network.cluster))
    cluster = with_roster(Cluster("", {name: Broker(name, has_joined=True)}), name, roster)
    history = no_history(microseconds(network.now.wall))
    network.routers[name] = Router(cluster, name, history, network.now, network.tuning)


@pytest.mark.parametrize("seed", range(8))
def test_nothing_is_lost_without_a_gap(seed):
    rng, network, numbers = random.Random(seed), chain(*FILED), count()
    readers = [Subscriber(network, name) for name in FILED]
    writers, sent, killed = {}, {}, set()
    for step in range(30):
        match rng.choice(["join", "publish", "publish", "cut", "mend", "kill"]):
            case "join":
                join(network, name := f"m{step}", rng.sample(FILED, 2))
                writers[name], sent[name] = Publisher(network, name), []
            case "publish" if writers:
                sent[name := rng.choice([*writers])].append(n := next(numbers))
                writers[name].publish(n)
            case "cut":
                network.refusing.add(name := rng.choice(FILED))
                for other in network.routers[name].parts.membership.own.links:
                    network.cut(name, other[0])
            case "mend":
                network.refusing.clear()
            case "kill" if writers:
                network.disconnect(writers.pop(name := rng.choice([*writers])).session)
                network.crash(name)
                killed.add(name)
                records = (network.routers[each].parts.membership.records for each in FILED)
                if not any(each[name].streams for each in records if name in each):
                    del sent[name]  # Nobody heard that it had events: see docs/guarantees.md.
                decision = Roster(retirements=[Retirement(name, 1, RETIRED, "")])
                network.give(rng.choice(FILED), inputs.Heard(decision))
        network.advance(rng.choice([0, 0.05, 0.5]))
    network.refusing.clear()
    network.advance(12)
    for reader in readers:
        assert len(set(reader.received)) == len(reader.received)
        told = {origin.rpartition("/")[2] for origin, *_ in reader.gaps}
        assert told <= killed
        for name in sent.keys() - told:
            assert [n for n in reader.received if n in sent[name]] == sent[name], name
    for router in network.routers.values():
        assert router.parts.context.cluster.brokers.keys() == {*FILED, *writers}
