"""The roster's merging, and the settings that a member is sent."""

import dataclasses
import random
from functools import reduce
from pathlib import Path

import networkx
import pytest

from contrada.protocol.frames import Member, Retirement, Roster
from contrada.topology.cluster_file import load_cluster
from contrada.topology.roster import news_in, with_news, with_roster
from contrada.topology.shared_settings import decode_settings, encode_settings

CONFIGS = Path(__file__).parents[2] / "configs"


def merged(ours, theirs):
    return with_news(ours, news_in(theirs, ours))


@pytest.mark.parametrize("seed", range(20))
def test_any_order_of_news_gives_the_highest_version_of_each_entry(seed):
    rng = random.Random(seed)
    members = [Member(rng.choice("xyz"), rng.randrange(9), n, "", True, []) for n in range(12)]
    decisions = [Retirement(rng.choice("xy"), n, rng.choice(["", "retired"]), "") for n in range(5)]
    news = [Roster([each]) for each in members] + [Roster([], [each]) for each in decisions]
    news += [Roster(settings=f"file {n}", loaded_at=n) for n in range(1, 4)]
    expected = Roster(
        sorted({each.name: each for each in sorted(members)}.values()),
        sorted({each.name: each for each in decisions}.values()),
        "file 3",
        3,
    )
    for _ in range(5):
        rng.shuffle(news)
        assert merged(reduce(merged, news[:7]), reduce(merged, news[7:], Roster())) == expected


@pytest.mark.parametrize("seed", range(20))
def test_members_never_change_the_tree_among_the_files_brokers(seed):
    rng, cluster = random.Random(seed), load_cluster(CONFIGS / "multi-site.yaml")
    names, members = list(cluster.brokers), []
    for n in range(6):
        dials = [(name, "127.0.0.1:1") for name in rng.sample(names, 3)]
        members.append(Member(f"m{n}", 1, n, "127.0.0.1:2", True, dials))
        names.append(f"m{n}")

    def tree(links):
        graph = networkx.Graph()
        graph.add_weighted_edges_from((each.dialler, each.listener, each.cost) for each in links)
        return networkx.minimum_spanning_tree(graph)

    grown = tree(with_roster(cluster, names[0], Roster(members)).links)
    assert networkx.is_connected(grown)
    assert set(grown) == set(names)
    assert grown.subgraph(cluster.brokers).size("weight") == tree(cluster.links).size("weight")


@pytest.mark.parametrize("name", ["secure.yaml", "federation/shop.yaml", "mirrored.yaml"])
def test_a_member_is_sent_every_right_and_no_secret(name, monkeypatch):
    for user in ("OPERATOR", "TILL", "ANALYST"):
        monkeypatch.setenv(f"{user}_TOKEN", f"QZXJ-{user}")
    cluster = load_cluster(CONFIGS / name)
    sent = decode_settings(text := encode_settings(cluster))
    assert "QZXJ" not in text
    assert str(CONFIGS) not in text
    for user in cluster.users.values():
        assert dataclasses.replace(sent.users[user.name], token=user.token) == user
    for peer in cluster.peers.values():
        assert sent.peers[peer.name].as_user() == peer.as_user()
    assert (sent.links, sent.queues, sent.limits) == (cluster.links, cluster.queues, cluster.limits)
    assert [b.mirrors for b in map(sent.brokers.get, cluster.brokers)] == [
        b.mirrors for b in cluster.brokers.values()
    ]
