import dataclasses
from pathlib import Path

import pytest

from contrada.errors import FileError
from contrada.protocol.address import Address
from contrada.protocol.limits import DISK_RETENTION, MEMORY_RETENTION, Limits, Retention
from contrada.topology.cluster_file import load_cluster, load_outline
from contrada.topology.cluster_schema import LimitsSection
from contrada.topology.model import Broker, Cluster, Link

CONFIGS = Path(__file__).parents[2] / "configs"
PAIR = "brokers:\n  hub: {address: 127.0.0.1:1}\n  east: {address: 127.0.0.1:2}\n"
LINKED = PAIR + "links:\n  - [east, hub]\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text, encoding="utf-8", **options):
        Path("c.yaml").write_bytes(text.encode(encoding))
        return load_cluster("c.yaml", **options)

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_every_key(load, encoding):
    text = """\
cluster: café
insecure: true
data_dir: none
limits: {max_event_size: 1MiB, stall_timeout: 2m}
brokers:
  hub: {address: "hub.example:7000", listen: "0.0.0.0:7001"}
  east:
    listen: 127.0.0.1:7002
    limits: {stall_timeout: 5s, max_connections: 010}
links:
  - {between: [east, hub], cost: 2.5}
"""
    shared = Limits(max_event_size=1 << 20, stall_timeout=120)
    own = dataclasses.replace(shared, stall_timeout=5, max_connections=10)
    cluster = load(text.replace("\n", "\r\n"), encoding)
    assert cluster == Cluster(
        "café",
        {
            "hub": Broker("hub", Address("hub.example", 7000), Address("0.0.0.0", 7001), shared),
            "east": Broker("east", None, Address("127.0.0.1", 7002), own),
        },
        (Link("east", "hub", 2.5),),
        insecure=True,
        digest=load(text).digest,
    )


def test_a_link_through_a_tunnel_needs_no_address(load):
    text = """\
brokers: {hub: {listen: "127.0.0.1:1"}, east: {listen: "127.0.0.1:2", transit: false}}
links: [{between: [east, hub], via: "127.0.0.1:3", heartbeat: 10ms, compression: true}]
"""
    cluster = load(text)
    assert cluster.links == (Link("east", "hub", 1, Address("127.0.0.1", 3), 0.01, True),)
    assert [broker.transit for broker in cluster.brokers.values()] == [True, False]


def test_only_the_dialler_needs_the_variables_of_via(load):
    text = PAIR + 'links: [{between: [east, hub], via: "${TEST_TUNNEL}"}]'
    load(text, broker="hub")
    with pytest.raises(FileError, match="TEST_TUNNEL is not set"):
        load(text, broker="east")


def test_retention_is_inherited_key_by_key_over_the_default_for_where_the_log_is(load):
    text = LINKED.replace(":2}", ":2, data_dir: d}") + "data_dir: none\n"
    hub, east = load(text).brokers.values()
    assert (hub.retention, east.retention) == (MEMORY_RETENTION, DISK_RETENTION)
    text = text.replace(":1}", ":1, retention: {max_size: 1MiB}}") + "retention: {max_age: 1h}"
    hub, east = load(text).brokers.values()
    assert hub.retention == Retention(3600, 1 << 20)
    assert east.retention == Retention(3600, DISK_RETENTION.max_size)
    assert isinstance(hub.retention.max_age, float)


@pytest.mark.parametrize(
    ("file", "own", "shared", "folder"),
    [
        ("etc/shop.yaml", "", "", "etc/shop.data/hub"),
        ("shop.eu.JSON", "", "", "shop.eu.data/hub"),
        ("shop.test", "", "", "shop.test.data/hub"),
        ("-", "", "cluster: shop", "shop.data/hub"),
        ("/dev/fd/63", "", "", "contrada.data/hub"),
        ("etc/shop.yaml", "", "data_dir: logs", "etc/logs/hub"),
        ("shop.yaml", "data_dir: ./none", "data_dir: none", "none"),
        ("shop.yaml", "data_dir: None", "data_dir: logs", None),
        ("shop.yaml", "", "data_dir: none", None),
    ],
)
def test_where_a_broker_keeps_its_data(tmp_path, monkeypatch, file, own, shared, folder):
    monkeypatch.chdir(tmp_path)
    text = f"brokers:\n  hub:\n    address: 127.0.0.1\n    {own}\n{shared}"
    assert load_cluster(file, text=text).brokers["hub"].data_dir == (folder and tmp_path / folder)
    assert not any(tmp_path.iterdir())


def test_a_data_dir_is_relative_to_the_file_and_other_hosts_may_use_the_same(tmp_path):
    (tmp_path / "c.yaml").write_text("""\
brokers:
  hub: {address: "hub.example:1", data_dir: data}
  far: {address: "far.example:1", data_dir: data}
  east: {listen: "127.0.0.1:1", data_dir: data}
  west: {listen: "127.0.0.1:1", data_dir: data}
links: [[far, hub], [east, hub], [west, hub]]
insecure: true
""")
    brokers = load_cluster(tmp_path / "c.yaml").brokers.values()
    assert {broker.data_dir for broker in brokers} == {tmp_path / "data"}


def test_the_file_can_set_every_limit():
    assert set(LimitsSection.model_fields) == {field.name for field in dataclasses.fields(Limits)}


def test_names_that_yaml_would_convert_stay_text(load):
    cluster = load(
        "cluster: 1.10\nbrokers: {NO: {address: 'a:1'}, 010: {address: 'a:2'}}\n"
        "links: [[NO, 010]]\ninsecure: true"
    )
    assert (cluster.name, cluster.links) == ("1.10", (Link("NO", "010"),))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "1: brokers: name at least one"),
        ("brokers: [a, b]", "1: brokers: expected keys with values, but found a list"),
        (LINKED + "limit: {}", "6: limit: unknown key: did you mean 'limits'?"),
        (LINKED + "cluster: a/b", "6: cluster: 'a/b' is not a name"),
        (LINKED + "limits: {max_event_size: 1GiB}", "6: limits.max_event_size: 1GiB is above"),
        (LINKED + "limits: {max_queue_size: 8}", "6: limits.max_queue_size: 8 is below"),
        (LINKED + "limits: {stall_timeout: soon}", "6: limits.stall_timeout: 'soon' is not a"),
        (LINKED + "limits: {max_connections: 0}", "6: limits.max_connections: must be from 1 to"),
        (LINKED + "  - [hub, east]", "6: links[1]: hub and east are also linked on line 5"),
        (LINKED + "  - [hub, hub]", "6: links[1]: hub is linked to itself"),
        (LINKED + "  - hub, east", "6: links[1]: write [a, b]"),
        (LINKED + "  - {cost: 1}", "6: links[1].between: missing: add between: [a, b]"),
        (LINKED.replace("hub]", "hub, west]"), "5: links[0].between: a link joins two"),
        (
            LINKED.replace("hub]", "Hub]"),
            "5: links[0]: there is no broker 'Hub': did you mean 'hub'",
        ),
        (
            PAIR + "links: [{between: [east, hub], cost: nan}]",
            "4: links[0].cost: expected a finite",
        ),
        (PAIR, "3: brokers.east: no link joins east to the rest: add [east, hub]"),
        (LINKED.replace("hub: {address", "hub: {listen"), "5: links[0]: east dials hub, which has"),
        (
            LINKED.replace("127.0.0.1:2", "localhost:1"),
            "3: brokers.east.address: localhost:1 is also",
        ),
        (LINKED.replace("127.0.0.1:1", "0.0.0.0:1"), "2: brokers.hub.address: others cannot dial"),
        (LINKED.replace("127.0.0.1:1", "7470"), "2: brokers.hub.address: '7470' is not an address"),
        (LINKED + "retention: {max_age: 0}", "6: retention.max_age: must be longer than 0s"),
        (LINKED + "retention: 7d", "6: retention: expected keys with values"),
        (LINKED.replace(":2}", ":2, transit: never}"), "3: brokers.east.transit: write true or"),
        (LINKED.replace(":2}", ":2, data_dir: ''}"), "3: brokers.east.data_dir: '' is not a"),
        (
            LINKED.replace(":1}", ":1, data_dir: d}").replace(":2}", ":2, data_dir: ./d/}"),
            "3: brokers.east.data_dir: hub is on the same host",
        ),
        (
            PAIR + "links: [{between: [east, hub], heartbeat: 9ms}]",
            "4: links[0].heartbeat: 9ms is below the least, 10ms",
        ),
        (
            PAIR + "links: [{between: [east, hub], via: '127.0.0.1:0'}]",
            "4: links[0].via: 127.0.0.1:0 cannot be dialled",
        ),
        (
            PAIR.replace(":1}", ":1, transit: false}")
            + "  west: {address: 127.0.0.1:3}\nlinks: [[east, hub], [west, hub]]",
            "2: brokers.hub.transit: hub carries nobody else's events, so nothing joins west",
        ),
        ("brokers:\n  hub:\n", "2: brokers.hub: add address"),
        ("brokers:\n  hub: a:1\n", "2: brokers.hub: write hub: {address: a:1}"),
        ("brokers:\n  hub: {adress: a:1}\n", "2: brokers.hub.adress: unknown key: did you mean"),
        ("brokers:\n  my hub: {address: localhost}\n", "2: brokers.my hub: 'my hub' is not a name"),
        (
            "brokers:\n  hub:\n    address: ${A\n",
            "3: brokers.hub.address: '${A' has a bad variable",
        ),
    ],
)
def test_one_mistake_gets_one_line(load, text, expected):
    with pytest.raises(FileError) as caught:
        load(text)
    assert [line[: len(expected) + 7] for line in str(caught.value).splitlines()] == [
        f"c.yaml:{expected}"
    ]


def test_every_mistake_is_reported_at_once_in_order(load):
    text = """\
brokers:
  a: {address: 127.0.0.1:1, colour: red}
  b: {address: 127.0.0.1:1}
  b: {address: 127.0.0.1:3}
links:
  - {between: [a, c], cost: cheap}
"""
    with pytest.raises(FileError) as caught:
        load(text)
    assert [line.split(": ")[:2] for line in str(caught.value).splitlines()] == [
        ["c.yaml:2", "brokers.a.colour"],
        ["c.yaml:3", "brokers.b.address"],
        ["c.yaml:4", "brokers.b"],
        ["c.yaml:6", "links[0].cost"],
        ["c.yaml:6", "links[0]"],
    ]


def test_a_broker_needs_only_its_own_variables_and_the_addresses_it_dials(load, monkeypatch):
    text = """\
brokers:
  hub: {address: "${TEST_HUB}:1", listen: "${TEST_BIND}"}
  east: {listen: "127.0.0.1:${TEST_EAST}"}
  west: {listen: "127.0.0.1:${TEST_WEST}"}
links: [[east, hub], [west, hub]]
insecure: true
"""
    monkeypatch.setenv("TEST_EAST", "7001")
    with pytest.raises(
        FileError, match=r"^c.yaml:2: brokers.hub.address: .*TEST_HUB is not set.*$"
    ):
        load(text, broker="east")
    monkeypatch.setenv("TEST_HUB", "hub.example")
    brokers = load(text, broker="east").brokers
    assert (brokers["hub"].address, brokers["east"].listen.port) == (("hub.example", 1), 7001)
    with pytest.raises(FileError, match=r"TEST_BIND.*\n.*TEST_WEST"):
        load(text)


def test_an_unknown_broker_gets_a_suggestion(load):
    with pytest.raises(FileError, match="no broker 'eats': did you mean 'east'"):
        load(LINKED, broker="eats")


def test_the_shipped_clusters_can_run_side_by_side_on_loopback():
    clusters = [load_outline(path) for path in sorted(CONFIGS.glob("*.yaml"))]
    bound = [each.listen or each.address for c in clusters for each in c.brokers.values()]
    assert bound[0] == ("127.0.0.1", 7470)
    assert {address.host for address in bound} == {"127.0.0.1"}
    assert len(set(bound)) == len(bound)
