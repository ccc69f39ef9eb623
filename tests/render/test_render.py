import json
import os
import re
import shlex
import tomllib
from functools import partial
from pathlib import Path

import pytest

from contrada.errors import InputError
from contrada.operations.render.run import render_deployment
from contrada.topology.cluster_file import load_outline
from tests.forking import run
from tests.render.rendering import (
    AWKWARD,
    CHAIN,
    LITERAL_TOKEN,
    ROOT,
    SHOP,
    SOURCES,
    TARGETS,
    Rendered,
)

SHOP_VARIABLES = ["CONTRADA_TOKEN_TILL", "HUB_HOST", "OPERATOR_TOKEN"]
every_target = pytest.mark.parametrize("target", TARGETS)
every_source = pytest.mark.parametrize("source", SOURCES)


def lone(entry, more=""):
    return f"brokers:\n  hub: {entry}\n{more}"


@every_source
def test_each_compose_service_can_load_its_file_and_find_its_peers(tmp_path, source):
    rendered = Rendered(tmp_path, SOURCES[source], "compose")
    services = rendered.services()
    names = {service["command"][-1]: name for name, service in services.items()}
    assert list(names) == list(load_outline(rendered.source).brokers)
    for name, service in services.items():
        own = service["command"][-1]
        cluster = rendered.load(own, service.get("environment", ()))
        broker = cluster.brokers[own]
        mounts = {mount.split(":")[1]: mount.split(":")[0] for mount in service["volumes"]}
        assert str(broker.listen) == "0.0.0.0:7470"
        assert f", {broker.http.port}" in service["healthcheck"]["test"][-1]
        file = Path(service["command"][1])
        assert (rendered.out / mounts[str(file.parent)] / file.name).is_file()
        assert not cluster.tls or mounts[str(cluster.tls.folder)] == f"./keys/{name}"
        assert not broker.data_dir or mounts[str(broker.data_dir.parent)] == f"{name}-data"
        for link in cluster.links:
            if link.dialler == own and source != "shop":
                dialled = link.via or cluster.brokers[link.listener].address
                assert dialled == (names[link.listener], 7470)


@every_source
def test_each_pod_can_load_its_file_and_find_its_peers(tmp_path, source):
    rendered = Rendered(tmp_path, SOURCES[source], "kubernetes")
    services = rendered.manifests("Service")
    for name, stateful_set in rendered.manifests("StatefulSet").items():
        assert re.fullmatch(r"[a-z]([a-z0-9-]{0,50}[a-z0-9])?", name)
        [container] = rendered.pod(name)["containers"]
        own = container["args"][3]
        cluster = rendered.load(own, [each["name"] for each in container.get("env", ())])
        broker = cluster.brokers[own]
        assert broker.address == (name, 7470)
        assert not any(link.via for link in cluster.links)
        labels = stateful_set["spec"]["template"]["metadata"]["labels"].items()
        chosen = [key for key in services if services[key]["spec"]["selector"].items() <= labels]
        assert chosen == [name]
        assert services[name]["spec"]["publishNotReadyAddresses"]
        bound = [each.port for each in (broker.address, broker.http, broker.stomp) if each]
        assert [port["containerPort"] for port in container["ports"]] == bound
        assert container["livenessProbe"]["httpGet"]["scheme"] == "HTTP" + "S" * bool(cluster.tls)
        mounts = {mount["name"]: Path(mount["mountPath"]) for mount in container["volumeMounts"]}
        assert mounts["config"] / "cluster.yaml" == Path(container["args"][1])
        assert mounts.get("data") == (broker.data_dir and broker.data_dir.parent)
        assert ("volumeClaimTemplates" in stateful_set["spec"]) == bool(broker.data_dir)
        if tls := cluster.tls:
            items = rendered.pod(name)["volumes"][-1]["secret"]["items"]
            mounted = [mounts["certs"] / item["path"] for item in items]
            assert mounted == [tls.authority, tls.certificate(own), tls.key(own)]


@every_target
def test_settings_survive_and_secrets_stay_references(tmp_path, monkeypatch, target):
    monkeypatch.setenv("OPERATOR_TOKEN", "from-the-environment")
    monkeypatch.setenv("HUB_HOST", "hub.test")
    rendered = Rendered(tmp_path, SHOP, target)
    everything = rendered.report + "".join(rendered.files().values())
    for text in (LITERAL_TOKEN, "from-the-environment", "hub.test", "ca.key", "insecure"):
        assert text not in everything
    assert "Set CONTRADA_TOKEN_TILL" in rendered.report
    source, derived = load_outline(rendered.source), rendered.load(variables=SHOP_VARIABLES)
    assert derived.links == source.links
    assert derived.brokers["east"].retention == source.brokers["east"].retention
    assert derived.users["operator"].token == "operator_token"
    assert derived.users["operator"].admin
    assert derived.users["till"].token == "contrada_token_till"
    assert str(derived.users["till"].publish) == str(source.users["till"].publish)

    before = rendered.files()
    monkeypatch.delenv("OPERATOR_TOKEN")
    monkeypatch.delenv("HUB_HOST")
    assert Rendered(tmp_path, SHOP, target).files() == before


def test_a_token_that_is_partly_literal_is_not_copied(tmp_path):
    text = lone("{address: 127.0.0.1}", 'users: {me: {token: "pepper-${SALT}"}}')
    assert "pepper" not in Rendered(tmp_path, text, "systemd").derived_text()


@pytest.mark.parametrize("target", ["compose", "kubernetes"])
def test_a_laptop_file_is_fenced_in_and_says_so(tmp_path, target):
    rendered = Rendered(tmp_path, CHAIN, target)
    assert rendered.load().insecure
    assert "insecure: true" in rendered.report
    if target == "compose":
        ports = [port for service in rendered.services().values() for port in service["ports"]]
        assert ports == [f"127.0.0.1:{port}:7470" for port in (7470, 7471, 7472)]
    else:
        [policy] = rendered.manifests("NetworkPolicy").values()
        assert [list(peer) for peer in policy["spec"]["ingress"][0]["from"]] == [
            ["podSelector"]
        ] * 2


@pytest.mark.parametrize(
    ("entry", "insecure", "published", "note"),
    [
        ('{address: "${HOST}:7000"}', "false", ["127.0.0.1:7000:7470"], "insecure: true"),
        ("{address: hub.test, listen: 127.0.0.1:0}", "false", ["127.0.0.1::7470"], ""),
        ("{address: 10.1.0.5:7000}", "true", ["10.1.0.5:7000:7470"], ""),
        ('{address: "[fd00::5]:7000"}', "true", ["[fd00::5]:7000:7470"], ""),
        ('{listen: "0.0.0.0:${PORT}"}', "true", ["${PORT}:7470"], ""),
        ("{listen: 0.0.0.0:0, http: localhost:80}", "true", ["7470", "127.0.0.1:80:8470"], ""),
        ("{address: hub.test}", "true", ["7470:7470"], "on every interface"),
        ('{address: "${HUB}"}', "true", None, "is not published"),
    ],
)
def test_compose_publishes_what_the_broker_would_bind(tmp_path, entry, insecure, published, note):
    rendered = Rendered(tmp_path, lone(entry, f"insecure: {insecure}"), "compose")
    assert rendered.services()["hub"].get("ports") == published
    assert note in rendered.report


def test_compose_keeps_the_addresses_of_other_hosts(tmp_path):
    rendered = Rendered(tmp_path, SHOP, "compose")
    brokers = rendered.load(variables=SHOP_VARIABLES).brokers
    assert (brokers["hub"].address, brokers["east"].address) == (
        ("hub_host", 7470),
        ("10.1.0.5", 7470),
    )
    assert "HUB_HOST" not in rendered.services()["till"]["environment"]
    assert "up -d east" in rendered.report


@pytest.mark.parametrize("target", ["compose", "kubernetes"])
@pytest.mark.parametrize("host", ["127.0.0.1", "10.1.0.5"])
def test_every_container_has_the_usual_ports(tmp_path, target, host):
    usual = {"http": 8470, "mqtt": 1883, "stomp": 61613}
    brokers = {
        name: {key: f"{host}:{port + n}" for key, port in (usual | {"address": 7470}).items()}
        for n, name in enumerate("ab")
    }
    text = json.dumps({"brokers": brokers, "links": [["a", "b"]], "insecure": True})
    rendered = Rendered(tmp_path, text, target)
    for n, (name, broker) in enumerate(rendered.load().brokers.items()):
        assert {key: bound.port for key, bound in broker.gateways.items()} == usual
        if target == "compose":
            published = rendered.services()[name]["ports"]
            assert published == [f"{host}:{port + n}:{port}" for port in (7470, *usual.values())]
        else:
            ports = rendered.manifests("Service")[name]["spec"]["ports"]
            assert {each["name"]: each["port"] for each in ports} == usual | {"contrada": 7470}


def test_a_user_with_only_a_certificate_is_given_no_token(tmp_path):
    text = "brokers: {a: {address: 127.0.0.1}}\ntls: {dir: c}\nusers: {meter: {certificate: true}}"
    user = Rendered(tmp_path, text, "compose").load().users["meter"]
    assert (user.certificate, user.token) == (True, "")


def test_stopping_outlasts_the_drain_and_the_volume_holds_the_log(tmp_path):
    systemd, compose, kubernetes = (Rendered(tmp_path, SHOP, target) for target in TARGETS)
    assert systemd.unit("contrada-shop-east")["TimeoutStopSec"] == "80s"
    assert compose.services()["east"]["stop_grace_period"] == "80s"
    assert kubernetes.pod("east")["terminationGracePeriodSeconds"] == 80
    assert kubernetes.pod("east")["securityContext"]["fsGroupChangePolicy"] == "OnRootMismatch"
    [claim] = kubernetes.manifests("StatefulSet")["east"]["spec"]["volumeClaimTemplates"]
    assert claim["spec"]["resources"]["requests"]["storage"] == "18Gi"


@every_target
@pytest.mark.parametrize(
    ("own", "shared", "on_disk"),
    [
        ("", "", True),
        (", data_dir: none", "", False),
        ("", "data_dir: none", False),
        ("", "data_dir: data", True),
        (", data_dir: data", "data_dir: none", True),
    ],
)
def test_a_broker_gets_a_volume_unless_it_asks_for_memory(tmp_path, target, own, shared, on_disk):
    rendered = Rendered(tmp_path, lone(f"{{address: 127.0.0.1{own}}}", shared), target)
    folder = rendered.load().brokers["hub"].data_dir
    assert (folder is not None and folder.is_relative_to("/var/lib/contrada")) == on_disk
    volume = {"systemd": "StateDirectory=", "compose": "hub-data:", "kubernetes": "volumeClaim"}
    assert (volume[target] in "".join(rendered.files().values())) == on_disk


def test_units_can_write_their_logs_and_bind_their_ports(tmp_path):
    rendered = Rendered(tmp_path, SHOP, "systemd")
    brokers = rendered.load(variables=SHOP_VARIABLES).brokers
    east, west = rendered.unit("contrada-shop-east"), rendered.unit("contrada-shop-west")
    assert brokers["east"].data_dir == Path("/var/lib", east["StateDirectory"])
    assert [str(brokers["west"].data_dir)] == shlex.split(west["ReadWritePaths"]) == ["/srv/west"]
    assert (east["AmbientCapabilities"], west["AmbientCapabilities"]) == (
        "",
        "CAP_NET_BIND_SERVICE",
    )
    assert east["User"] != west["User"]
    assert f"sudoedit {east['EnvironmentFile']}" in rendered.report


def test_units_and_steps_quote_awkward_paths(tmp_path):
    directory = tmp_path / "it's $HOME"
    directory.mkdir()
    rendered = Rendered(directory, AWKWARD, "systemd")
    written = '/srv/my logs/100%h "$HOME" \\n'
    unit = rendered.unit("contrada-my-shop-eu-zurich-1-a")
    assert shlex.split(unit["ReadWritePaths"]) == [written.replace("%", "%%")]
    assert shlex.split(unit["ExecStart"])[-1] == "Zürich_1.A"
    lines = [shlex.split(line) for line in rendered.report.splitlines() if "sudo install" in line]
    assert {written, str(directory / "certs/東京.key")} <= {words[-1] for words in lines}
    accounts = {rendered.unit(path.stem)["User"] for path in rendered.out.glob("*.service")}
    assert len(accounts) == 8
    assert max(map(len, accounts)) <= 31
    assert "not in /home/me/log" in rendered.report


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("  Hub: {listen: 127.0.0.1:1}\nlinks: [[Hub, hub]]", "'hub' and 'Hub' would both"),
        ("users: {a.b: {token: one}, a_b: {token: two}}", "both be deployed as CONTRADA_TOKEN_A_B"),
        ('users: {a: {token: one}, b: {token: "${CONTRADA_TOKEN_A}"}}', "for something else"),
        ('users: {a: {token: "${CLÉ}"}}', "cannot be given the variable CLÉ"),
        ("links: [[hub, spoke]]", "there is no broker 'spoke'"),
    ],
)
def test_a_refused_file_writes_nothing(tmp_path, more, message):
    with pytest.raises(InputError, match=message):
        Rendered(tmp_path, lone("{address: 127.0.0.1}", more), "compose")
    assert not (tmp_path / "compose").exists()


def test_only_its_own_files_are_replaced(tmp_path):
    (tmp_path / "compose.yaml").write_text("mine")
    with pytest.raises(InputError, match="was not written by render"):
        render_deployment(str(ROOT / "configs/chain.yaml"), "compose", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]

    rendered = Rendered(tmp_path, CHAIN, "systemd")
    (tmp_path / "link.yaml").symlink_to(rendered.out / "cluster.yaml")
    with pytest.raises(InputError, match="is the cluster file itself"):
        render_deployment(str(tmp_path / "link.yaml"), "systemd", rendered.out)

    report = Rendered(tmp_path, CHAIN.replace("east", "south"), "systemd").report
    assert re.findall(r"([\w-]+)\.service is left", report) == ["contrada-chain-east"]


def test_the_command(tmp_path):
    arguments = ("render", ROOT / "configs/chain.yaml", "--for", "compose", "--out")
    result = run(
        *arguments,
        tmp_path / "a/b",
        "--image",
        "images.test/contrada:7",
        prepare=partial(os.umask, 0o077),
    )
    assert (result.returncode, result.stdout) == (0, "")
    assert "docker compose -f" in result.stderr
    assert "image: images.test/contrada:7" in (tmp_path / "a/b/compose.yaml").read_text()
    modes = [
        (tmp_path / "a/b/config" / name).stat().st_mode & 0o777 for name in ("", "cluster.yaml")
    ]
    assert modes == [0o755, 0o644]

    for wrong in ([tmp_path / "a/b/compose.yaml/c"], [tmp_path, "--image", "a b"]):
        result = run(*arguments, *wrong)
        assert (result.returncode, result.stderr[:6]) == (2, "error:")


def test_the_image_is_built_from_the_whole_wheel_for_the_rendered_user(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {"pyproject.toml", "hatch_build.py", project["project"]["readme"]}
    needed |= set(project["tool"]["hatch"]["build"]["only-include"])
    assert set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)) == needed
    user = Rendered(tmp_path, CHAIN, "compose").services()["west"]["user"]
    assert f"USER {user}\n" in (ROOT / "Dockerfile").read_text()


def test_a_mirror_has_room_for_its_copies_and_is_reached_before_it_is_ready(tmp_path):
    text = (ROOT / "configs/mirrored.yaml").read_text()
    systemd, compose, kubernetes = (Rendered(tmp_path, text, target) for target in TARGETS)
    for rendered in (systemd, compose, kubernetes):
        mirrors = rendered.load().brokers["ship"].mirrors
        assert [(each.broker, each.wait) for each in mirrors] == [("north", False)]
    assert not any("depends_on" in each for each in compose.services().values())
    services = kubernetes.manifests("Service").values()
    assert all(each["spec"]["publishNotReadyAddresses"] for each in services)
    for name, storage, others in [("ship", "6Gi", 1), ("south", "18Gi", 2), ("north", "24Gi", 3)]:
        [claim] = kubernetes.manifests("StatefulSet")[name]["spec"]["volumeClaimTemplates"]
        assert claim["spec"]["resources"]["requests"]["storage"] == storage
        [terms] = kubernetes.pod(name)["affinity"]["podAntiAffinity"].values()
        assert len(terms) == others
