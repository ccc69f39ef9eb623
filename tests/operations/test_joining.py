"""Brokers that join a running cluster, on real sockets. Each is embedded, in a thread."""

import json
import logging
from contextlib import ExitStack
from pathlib import Path

import pytest

import contrada
import contrada.testing
from contrada.client.driving.itinerary import learnt_from
from contrada.operations.certificates.issuing import issue_certificates, with_members
from contrada.operations.ports import free_ports
from contrada.protocol.address import Address
from contrada.protocol.commands import JoinCluster
from contrada.protocol.frames import Brokers, Member
from contrada.router.server.roster_file import read_roster
from contrada.topology.cluster_file import load_cluster
from contrada.topology.shared_settings import decode_settings
from tests import forking
from tests.processes import PATIENCE_SECONDS, wait_until

USERS = {
    "ops": {"token": "ops-secret", "admin": True},
    "eu": {"token": "eu-secret", "subscribe": "SELECT n, region WHERE region = 'eu'"},
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CONTRADA_LEARN_BROKERS")


def write_file(tmp_path, **keys):
    [port] = free_ports(1)
    settings = {"cluster": "shop", "brokers": {"hub": {"address": f"127.0.0.1:{port}"}}, **keys}
    (path := tmp_path / "shop.yaml").write_text(json.dumps(settings))
    return path


def status(url, **options):
    with contrada.connect_sync(url, learn_brokers=False, **options) as client:
        return client.status()


def links_of(url, name, **options):
    links = status(url, **options)["brokers"].get(name, {}).get("links", {})
    return {other: link["state"] for other, link in links.items()}


def stored_settings(name):
    return decode_settings(read_roster(Path("contrada.data", name)).settings)


def take(subscription, count):
    return [subscription.get(timeout=PATIENCE_SECONDS)["n"] for _ in range(count)]


def test_a_member_takes_users_and_limits_and_keeps_no_token(tmp_path):
    with (
        contrada.testing.cluster("a", "b", users=USERS, limits={"max_event_size": 2048}) as brokers,
        contrada.embedded(name="new", join=brokers.url("a"), token="ops-secret") as new,
        contrada.connect_sync(new.url, token="eu-secret") as reader,
        contrada.connect_sync(brokers.url("b"), token="ops-secret") as far,
        contrada.connect_sync(new.url, token="ops-secret") as near,
    ):
        wait_until(lambda: "new" in far.status()["brokers"])
        with reader.subscribe() as events:
            far.publish_many({"n": n, "region": r, "pin": 1} for n, r in enumerate(["us", "eu"]))
            assert events.get(timeout=PATIENCE_SECONDS) == {"n": 1, "region": "eu"}
        with pytest.raises(contrada.EventError, match="2"):
            near.publish({"text": "x" * 3000})
        with pytest.raises(contrada.ConnectError, match="needs a token"):
            status(new.url)
    assert b"secret" not in (tmp_path / "contrada.data/new/roster.cbor").read_bytes()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "needs a token"),
        ({"token": "eu-secret"}, "for admins"),
        ({"token": "ops-secret", "name": "b"}, "the cluster file has a broker b"),
        ({"token": "ops-secret", "name": "first"}, "a broker is running as first"),
        ({"token": "ops-secret", "cluster": "other"}, "is of cluster test, not of other"),
        ({"token": "ops-secret", "listen": "0.0.0.0:0"}, "is beyond loopback"),
        ({"token": "ops-secret", "join": "192.0.2.1:7470"}, "so it was not sent"),
        ({"token": "ops-secret", "name": "no/name"}, "is not a name"),
    ],
)
def test_who_is_refused(guarded, options, expected):
    with (
        pytest.raises(contrada.Error, match=expected),
        contrada.embedded(**{"name": "new", "join": guarded, "data_dir": "none", **options}),
    ):
        pass
    report = status(guarded, token="ops-secret")
    assert (list(report["brokers"]), report["unreachable"]) == (["a", "b", "first"], [])


@pytest.fixture(scope="module")
def guarded():
    with contrada.testing.cluster("a", "b", users=USERS) as brokers:
        url = brokers.url("a")
        with contrada.embedded(name="first", join=url, token="ops-secret", data_dir="none"):
            wait_until(lambda: len(status(url, token="ops-secret")["brokers"]) == 3)
            yield url


def test_with_tls_it_takes_a_certificate_in_its_name_and_an_admins_token(tmp_path):
    path = write_file(tmp_path, tls={"dir": "certs"}, users=USERS)
    issue_certificates(with_members(load_cluster(path), ["new", "other"]))
    admin = {"tls": tmp_path / "certs/ca.pem", "token": "ops-secret"}
    with contrada.embedded(path) as hub:
        options = {"name": "new", "join": hub.url, "certs": "certs"}
        with pytest.raises(contrada.ConnectError, match="needs a token"):
            contrada.embedded(**options).__enter__()
        with pytest.raises(contrada.ConnectError, match="TLS"):
            contrada.embedded(name="new", join=hub.url, token="ops-secret").__enter__()
        member = Member("new", 0, 0, "", True, [])
        with (
            contrada.connect_sync(hub.url, **admin) as client,
            pytest.raises(contrada.RefusedError, match="needs a certificate"),
        ):
            client._give(JoinCluster(member, 1))
        with contrada.embedded(**options, token="ops-secret"):
            wait_until(lambda: links_of(hub.url, "hub", **admin) == {"new": "active"})
    # Without TLS it could not tell a broker from anybody else.
    with pytest.raises(contrada.InputError, match="uses TLS"):
        contrada.embedded(name="new", join=hub.url).__enter__()
    # Both remember, so it needs the token no more.
    with contrada.embedded(path) as hub, contrada.embedded(**options):
        wait_until(lambda: links_of(hub.url, "hub", **admin) == {"new": "active"})


def test_a_device_works_alone_and_both_sides_catch_up(tmp_path, caplog):
    path = write_file(tmp_path)
    url = load_cluster(path).brokers["hub"].address.url

    def office():
        return contrada.connect_sync(url, state_file="office.db")

    with contrada.embedded(path), contrada.embedded(name="van", join=url), office() as client:
        wait_until(lambda: links_of(url, "hub") == {"van": "active"})
        client.subscribe("n >= 0", durable="all").__enter__()
    with (
        contrada.embedded(name="van", join=url) as van,
        contrada.connect_sync(van.url) as app,
        app.subscribe("n >= 0") as local,
    ):
        app.publish_many({"n": n} for n in range(5))
        assert take(local, 5) == list(range(5))
        with (
            contrada.embedded(path),
            office() as client,
            client.subscribe("n >= 0", durable="all") as events,
        ):
            assert take(events, 5) == list(range(5))
            client.publish({"n": 5})
            assert take(local, 1) == [5]
            assert events.gaps == local.gaps == []
    assert not [each for each in caplog.records if each.levelno >= logging.ERROR]


def test_a_restart_takes_up_what_a_reload_cannot(tmp_path):
    path = write_file(tmp_path)
    with contrada.embedded(path) as hub, contrada.embedded(name="new", join=hub.url):
        pass
    path.write_text(json.dumps(json.loads(path.read_text()) | {"strategy": "flooding"}))
    with contrada.embedded(path) as hub, contrada.embedded(name="new", join=hub.url):
        wait_until(lambda: links_of(hub.url, "hub") == {"new": "active"})
    assert stored_settings("new").strategy.name == "flooding"


def test_a_folder_of_another_cluster_is_refused():
    with contrada.embedded(name="new", cluster="trial"):
        pass
    with (
        contrada.embedded(name="hub", cluster="shop") as hub,
        pytest.raises(contrada.InputError, match="is of cluster trial, not of shop"),
        contrada.embedded(name="new", join=hub.url),
    ):
        pass


def test_the_brokers_own_secret_stays_on_loopback_too(monkeypatch):
    with contrada.testing.cluster("a", users=USERS) as brokers:
        with contrada.embedded(name="new", join=brokers.url(), token="ops-secret"):
            pass
        monkeypatch.setattr("contrada.operations.joining.entry.is_loopback", lambda host: False)
        with pytest.raises(contrada.InputError, match="so it was not sent"):
            contrada.embedded(name="new", join=brokers.url()).__enter__()


def test_a_cluster_with_no_file_can_be_opened_later():
    for insecure in (False, True):
        with contrada.embedded(insecure=insecure):
            pass
        assert stored_settings("local").insecure is insecure


def test_a_member_keeps_standbys_and_is_no_short_cut():
    with (
        contrada.testing.cluster(*"abcd") as brokers,
        contrada.embedded(name="new", join=brokers.url("a"), transit=True) as new,
    ):
        wait_until(
            lambda: sorted(links_of(new.url, "new").values()) == ["active", "standby", "standby"]
        )
        assert links_of(new.url, "new")["a"] == "active"
        assert [links_of(new.url, one)[other] for one, other in ("ab", "bc", "cd")] == [
            "active"
        ] * 3
        brokers.stop("a")
        wait_until(
            lambda: (
                (links := links_of(new.url, "new")).keys() == set("bcd")
                and "down" not in links.values()
            )
        )


def test_a_member_returns_to_a_cluster_that_has_forgotten_it():
    with (
        contrada.testing.cluster("a", users=USERS) as brokers,
        contrada.embedded(name="new", join=brokers.url(), token="ops-secret"),
    ):
        brokers.stop("a")
        brokers.start("a")
        wait_until(lambda: links_of(brokers.url(), "a", token="ops-secret") == {"new": "active"})


def test_a_member_with_no_disk_leaves_for_good_and_one_with_a_disk_is_awaited():
    with contrada.embedded(data_dir="none") as first, contrada.connect_sync(first.url) as reader:
        events = reader.subscribe()
        for name, data_dir in [("brief", "none"), ("lasting", "data")]:
            with (
                contrada.embedded(name=name, join=first.url, data_dir=data_dir) as member,
                contrada.connect_sync(member.url) as writer,
            ):
                wait_until(lambda name=name: name in reader.status()["brokers"])
                writer.publish({"n": name})
        assert take(events, 2) == ["brief", "lasting"]
        wait_until(lambda: reader.status()["unreachable"] == ["lasting"])
        reader.subscribe(durable="new though a device is away").close()
        assert events.gaps == []


def test_a_client_with_one_url_moves_to_a_broker_that_joined_later():
    with ExitStack() as stack:
        brokers = stack.enter_context(contrada.testing.cluster("a", data_dir="data"))
        client = stack.enter_context(contrada.connect_sync(brokers.url()))
        pinned = stack.enter_context(contrada.connect_sync(brokers.url(), learn_brokers=False))
        events = stack.enter_context(client.subscribe())
        stack.enter_context(contrada.embedded(name="device", join=brokers.url()))
        stack.enter_context(contrada.embedded(name="new", join=brokers.url(), transit=True))
        wait_until(lambda: len(client.status()["brokers"]) == 3)
        brokers.stop("a")
        client.publish({"n": 1})
        assert take(events, 1) == [1]
        assert client.broker == "test/new"
        wait_until(lambda: not pinned.connected)


def test_a_client_that_loses_its_connection_tries_its_own_broker_first():
    with (
        contrada.testing.cluster("a", "b") as brokers,
        contrada.connect_sync(brokers.url("a"), name="till") as client,
        client.subscribe() as events,
    ):
        assert forking.run("kick", "till", "--url", brokers.url("b")).returncode == 0
        client.publish({"n": 1})
        assert take(events, 1) == [1]
        assert client.broker == "test/a"


def test_a_client_does_not_move_from_a_disk_to_memory(caplog):
    caplog.set_level("DEBUG", "contrada.client")
    with (
        contrada.testing.cluster("a", "b", data_dir={"a": "data"}) as brokers,
        contrada.connect_sync(brokers.url("a")) as client,
    ):
        client.status()
        brokers.stop("a")
        wait_until(lambda: "has no data_dir" in caplog.text or client.broker == "test/b")
        brokers.start("a")
        client.publish({"n": 1})
        client.flush(durable=True)
        assert client.broker == "test/a"


@pytest.mark.parametrize(
    ("own", "dialled", "may_leave_host", "expected"),
    [
        ("127.0.0.1:1", "localhost:1", True, {"127.0.0.1:2", "hub.example:3"}),
        ("127.0.0.1:1", "127.0.0.1:1", False, {"127.0.0.1:2"}),
        ("127.0.0.1:1", "127.0.0.1:9", True, {"hub.example:3"}),
        ("east.example:1", "east.example:1", True, {"hub.example:3"}),
    ],
)
def test_a_client_learns_only_what_it_may_use(own, dialled, may_leave_host, expected):
    listing = Brokers(own, ["127.0.0.1:2", "hub.example:3"])
    assert set(map(str, learnt_from(listing, Address.parse(dialled), may_leave_host))) == expected


async def test_a_broker_can_be_embedded_in_async_code():
    async with contrada.embedded() as broker, contrada.connect(broker.url) as client:
        await client.publish({"n": 1})
        await client.flush(durable=True)
        assert (await client.status())["brokers"]["local"]["events_published"] == 1


def test_a_damaged_roster_is_named(tmp_path):
    with contrada.embedded():
        path = tmp_path / "contrada.data/local/roster.cbor"
    path.write_bytes(path.read_bytes().replace(b"local", b"lokal"))
    with pytest.raises(contrada.FileError, match=r"roster\.cbor is damaged"), contrada.embedded():
        pass
