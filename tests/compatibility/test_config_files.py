"""The cluster and scenario files in `files` never change, and always mean what is written here."""

import re
from pathlib import Path

import pytest

from contrada import Filter
from contrada.protocol.limits import Limits, Retention
from contrada.simulations import Crash, Cut, Freeze, Roam
from contrada.simulations.scenario_file import load_scenario
from contrada.topology.cluster_file import load_cluster
from contrada.topology.model import Broker, Link, PeerCluster, Queue, User
from tests.compatibility.surface import cluster_file, scenario_file

FILES = Path(__file__).with_name("files")
DOCS = Path(__file__).parents[2] / "docs"


def limits(max_connections):
    return Limits(
        max_event_size=1_048_576,
        max_subscriptions=1000,
        max_advertisements=200,
        max_connections=max_connections,
        max_handshakes=1500,
        max_queue_size=1_500_000,
        max_retained_size=4096,
        stall_timeout=0.5,
        drain_timeout=5400,
        forget_after=1_209_600,
    )


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setenv("FIXTURE_HOST", "far.example")
    monkeypatch.setenv("FIXTURE_TOKEN", "a long token")
    monkeypatch.setenv("FIXTURE_SHOP", "O'Brien")
    return load_cluster(FILES / "cluster.yaml")


def test_the_clusters_shape(cluster):
    assert (cluster.name, cluster.strategy.name, cluster.root) == ("café", "hierarchical", "hub")
    edge = {"limits": limits(5), "transit": False, "retention": Retention(90, 1 << 30)}
    assert list(cluster.brokers.values()) == [
        Broker(
            "hub",
            address=("hub.example", 7470),
            listen=("0.0.0.0", 7471),
            limits=limits(10),
            data_dir=FILES / "logs/hub",
            retention=Retention(90, 2 << 30),
            http=("0.0.0.0", 8470),
            http_origins={"https://app.example", "http://localhost:3000"},
            mqtt=("::", 1883),
        ),
        Broker("NO", ("no.example", 7470), data_dir=FILES / "cluster.data/NO", **edge),
        Broker("1.10", ("far.example", 7472), data_dir=FILES / "cluster.data/1.10", **edge),
    ]
    assert cluster.links == (
        Link("NO", "hub", 1, None, 2, None),
        Link("1.10", "hub", 2.5, ("127.0.0.1", 9000), 30, True),
    )
    # Operators compare it across an upgrade.
    assert cluster.digest == "f73756a1f8b0"


def test_the_clusters_users_queues_and_peers(cluster):
    everything, nothing = Filter("TRUE"), Filter("FALSE")
    assert (cluster.tls.folder, cluster.insecure) == (FILES / "certs", True)
    sales = Filter("kind IN ('sale', 'refund') AND shop = :shop", params={"shop": "O'Brien"})
    assert list(cluster.users.values()) == [
        User("operator", "a long token", everything, everything, admin=True),
        User("till", "0123456789abcdef", sales, nothing, admin=False),
    ]
    assert list(cluster.queues.values()) == [
        Queue("jobs", "hub", Filter("kind = 'job'"), 120, 3),
        Queue("plain", "hub", Filter("price > 1.5"), 30, 5),
    ]
    traded = Filter("kind = 'order'"), Filter("kind = 'stock'")
    assert list(cluster.peers.values()) == [
        PeerCluster(
            "depot", "hub", ("depot.example", 7470), FILES / "peers/depot.pem", *traded, True
        ),
        PeerCluster("silent", "hub", None, FILES / "peers/silent.pem", nothing, nothing, False),
    ]


def test_the_generated_scenario():
    scenario = load_scenario(FILES / "scenario.yaml")
    assert scenario.strategies == ("flooding", "merging:10+advertisements")
    assert scenario.seeds == (7, 10)
    faults = (
        Crash(1, "b2", 0.5, disk=True),
        Freeze(2, "b3", 60),
        Cut(3, "b0", "b1"),
        Roam(4.5, "b5", "b9"),
    )
    for setting, subscriptions in zip(scenario.settings, (20, 40), strict=True):
        assert setting.parameters == {"workload.subscriptions": subscriptions, "tree": "random"}
        assert setting.options == {"tree": "random", "bandwidth_mbps": 100, "faults": faults}
        assert (setting.topology.kind, setting.topology.brokers) == ("transit-stub", 12)
        assert setting.topology.options == {
            "transit_size": 2,
            "stubs_per_transit": 2,
            "stub_size": 3,
            "redundancy": 0.5,
            "width_km": 1000,
        }
        assert setting.workload.kind == "stocks"
        assert setting.workload.options == {
            "subscriptions": subscriptions,
            "publishers": 2,
            "events": 100,
            "rate": 12.5,
            "interest": "zipf",
            "zipf_exponent": 1.2,
            "locality": 0.25,
            "churn": 3,
            "symbols": 20,
        }


def test_the_scenario_of_a_users_own_files():
    [setting] = load_scenario(FILES / "replay.yaml").settings
    assert dict(setting.topology.graph(1).edges) == {
        ("010", "New York"): {"delay_ms": 2, "bandwidth_mbps": 10},
        ("Milan", "Zürich"): {"delay_ms": 3, "bandwidth_mbps": 1000},
        ("New York", "Zürich"): {"delay_ms": 40.5, "bandwidth_mbps": 100},
    }
    assert setting.workload.options == {
        "publishers": 2,
        "rate": 10,
        "time_column": "time",
        "speed": 60,
        "publish_at": "Zürich",
        "partition_by": "zip",
        "max_events": 2,
        "subscriptions": 3,
        "format": "csv",
        "encoding": "utf-8",
        "delimiter": ";",
        "decimal": ",",
        "header_line": 1,
        "text_columns": ("zip",),
        "missing": ("?",),
    }
    with setting.workload.unpacked() as trace:
        assert Path(trace.events).read_bytes() == (FILES / "events.csv").read_bytes()
        assert Path(trace.filters).read_bytes() == (FILES / "filters.txt").read_bytes()


@pytest.mark.parametrize(
    ("part", "pages"), [(cluster_file, "cluster-file.md"), (scenario_file, "simulation*.md")]
)
def test_every_key_is_documented(part, pages):
    manual = "\n".join(page.read_text() for page in DOCS.glob(pages))
    written = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`.*?`", manual, re.S))))
    keys = {key for model in part.SECTIONS.values() for key in cluster_file.keys_of(model)}
    assert keys - written == set()
