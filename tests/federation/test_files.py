"""Peers in the cluster file and in deployments, and what a peer may claim of its events."""

from pathlib import Path

import pytest
import yaml

from contrada.covering.filter import Filter
from contrada.covering.reserved import FROM, KEY
from contrada.errors import FileError
from contrada.gateways.federation.policy import ImportPolicy, Translator
from contrada.operations.render.run import render_deployment
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.event import unpack
from contrada.protocol.federation import VIA
from contrada.protocol.frames import Stamp
from contrada.topology.cluster_file import load_cluster
from contrada.topology.credentials import credentials_of
from contrada.topology.model import Cluster, PeerCluster
from tests.federation.world import OPEN, World

START = "cluster: shop\nbrokers:\n  hub: {address: 127.0.0.1:1}\n"


@pytest.mark.parametrize(
    ("rest", "complaint"),
    [
        ("peers: {depot: {broker: hob}}", "there is no broker 'hob'"),
        ("peers: {depot: {}}", "add broker: hub"),
        ("peers: {shop: {broker: hub}}", "this cluster's name"),
        ("peers: {depot: {broker: hub, import: 'TRUE'}}", "add address"),
        ("peers: {depot: {broker: hub, imports: 'TRUE'}}", "import"),
        ("peers: {depot: {broker: hub, export: 'n <'}}", "export"),
        ("peers: {depot: {broker: hub, address: 'depot.example:7470'}}", "beyond loopback"),
        ("peers: {depot: {broker: hub, ca: depot.pem}}", "it takes TLS"),
        ("peers: {depot: {broker: hub}}\ntls: {dir: certs}", "add ca"),
        ("peers: {depot: {broker: hub}}\nusers: {ops: {token: x}}", "cannot prove who it is"),
    ],
)
def test_mistakes_are_named(tmp_path, rest, complaint):
    (path := tmp_path / "cluster.yaml").write_text(START + rest)
    with pytest.raises(FileError, match=complaint):
        load_cluster(path)


def test_the_shipped_pair_dial_each_other():
    folder = Path(__file__).parents[2] / "configs" / "federation"
    shop, depot = (load_cluster(folder / f"{name}.yaml") for name in ("shop", "depot"))
    for ours, theirs in ((shop, depot), (depot, shop)):
        border = theirs.brokers[theirs.peers[ours.name].broker]
        assert ours.peers[theirs.name].address == border.address


@pytest.mark.parametrize("owner", ["shop", "bank"])
def test_no_two_clusters_may_share_an_authority(tmp_path, owner):
    world = World(tmp_path, {"shop": {"bank": {}, "depot": {}}, "depot": {}, "bank": {}})
    world.certificate("depot").write_bytes(world.certificate(owner).read_bytes())
    with pytest.raises(FileError, match="an authority of its own"):
        credentials_of(load_cluster(world.path("shop")), "hub")


@pytest.mark.parametrize("target", ["systemd", "compose", "kubernetes"])
def test_a_deployment_has_the_peers_authority(tmp_path, target):
    world = World(tmp_path, {"shop": {"depot": OPEN}, "depot": {}})
    advice = render_deployment(str(world.path("shop")), target, out := tmp_path / "out")
    assert str(world.certificate("depot")) in str(advice)
    texts = [path.read_text() for path in out.rglob("*.yaml")]
    assert any("/certs/peer-depot.crt" in text for text in texts)
    if target == "kubernetes":
        assert "'path': 'peer-depot.crt'" in str([list(yaml.safe_load_all(t)) for t in texts])


def test_a_peer_is_held_to_the_import_and_cannot_pass_events_off_as_others():
    peers = {name: PeerCluster(name, "hub", imports=Filter("n < 9")) for name in ("depot", "bank")}
    translator = Translator(
        ImportPolicy(Cluster("shop", {}, peers=peers), peers["depot"]), b"secret", lambda *_: 0
    )
    names = ("n", FROM, VIA + "shop", VIA + "bank", VIA + "farm", KEY)
    rows = [
        [0, None, None, None, None, "price"],
        [1, "shop/hub", None, None, None, None],
        [2, "shop/hub", True, None, None, None],
        [3, "bank/hub", None, True, None, None],
        [4, "farm/barn", None, None, True, None],
        [5, "farm/barn", None, None, None, None],
        [6, "farm/barn\nshop/hub", None, None, True, None],
        [9, None, None, None, None, None],
    ]
    stamp = Stamp("depot/hub", 1, 0, "p", 1, 0, 1)
    events = unpack(stamp, None, Batch(contents=Contents(names, rows, None)), None)
    [piece] = translator.translate(events, 10_000)
    imported = unpack(stamp._replace(stream="shop/hub"), None, piece.batch, None)
    assert [(e["n"], e.origin, e.retain_key) for e in imported] == [
        (0, "depot/hub", None),
        (4, "farm/barn", None),
    ]
    assert translator.dropped == 6
