"""`contrada retire`, on brokers in threads. test_second_day.py has it on processes."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import trio

import contrada
import contrada.testing
from contrada.client.api.retirement import at_stake
from contrada.operations.access import Access
from contrada.operations.retire import describe_retirement, retire, undo_retirement
from contrada.operations.service.readiness import wait_until_linked
from contrada.protocol.address import Address
from contrada.protocol.commands import Retire
from contrada.protocol.frames import RETIRING, Record
from contrada.router.core.features.roster.retiring import _stranded
from contrada.router.server.roster_file import read_roster
from contrada.topology.cluster_file import load_cluster
from tests import forking
from tests.operations.test_joining import in_own_folder, links_of, status, take  # noqa: F401
from tests.processes import PATIENCE_SECONDS, Running, wait_until, write_cluster


def test_it_waits_for_what_would_be_lost_and_the_name_then_stays_out(caplog):
    caplog.set_level("INFO", "contrada.broker")
    with contrada.embedded(name="hub") as hub, contrada.connect_sync(hub.url) as reader:
        access, events = Access([hub.url]), reader.subscribe()
        with (
            contrada.embedded(name="east", join=hub.url, transit=True) as east,
            contrada.connect_sync(east.url) as writer,
        ):
            wait_until(lambda: "east" in reader.status()["brokers"])
            writer.publish({"n": 1}, retain_key="k")
            writer.flush()
            # Through the very broker, which sends away all but such commands.
            report = retire(Access([east.url]), "east", wait_seconds=0, force=False)
            assert (report["state"], report["retained_keys"]) == ("retiring", 1)
            assert "it holds 1 retained value" in describe_retirement(report)
            wait_until(lambda: writer.broker == "contrada/hub")
            with contrada.connect_sync(east.url) as late:
                wait_until(lambda: late.broker == "contrada/hub")
            undo_retirement(access, "east")
            wait_until(lambda: not reader.status()["brokers"]["east"]["retiring"])
            assert "east" in status(east.url)["brokers"]
            report = retire(Access([east.url]), "east", wait_seconds=0, force=True)
            assert report["state"] == "retired"
            wait_until(lambda: "east" not in status(hub.url)["brokers"])
            writer.publish({"n": 2})
            assert take(events, 2) == [1, 2]
            report = reader.status()
            assert (list(report["brokers"]), report["unreachable"]) == (["hub"], [])
            assert events.gaps == []
        assert (
            "hub: broker east is retired, by client 'contrada-operator' at 127.0.0.1:"
            in caplog.text
        )
        for data_dir in (None, "none"):
            with (
                pytest.raises(contrada.Error, match="east was retired"),
                contrada.embedded(name="east", join=hub.url, data_dir=data_dir),
            ):
                pass
        undo_retirement(access, "east")
        with contrada.embedded(name="east", join=hub.url, data_dir="none"):
            wait_until(lambda: "east" in reader.status()["brokers"])


def test_a_dead_broker_of_the_file_needs_force_and_is_forgotten_through_a_restart():
    with contrada.testing.cluster("a", "b", "c", data_dir="data") as brokers:
        access = Access([brokers.url("a")])
        brokers.stop("c")
        report = retire(access, "c", wait_seconds=0, force=False)
        assert (report["state"], report["unreachable"]) == ("retiring", ["c"])
        assert retire(access, "c", wait_seconds=0, force=True)["state"] == "retired"
        brokers.stop("a")
        brokers.start("a")
        report = status(brokers.url("a"))
        assert (list(report["brokers"]), report["unreachable"]) == (["a", "b"], [])
        assert report["brokers"]["a"]["retired_but_in_file"] == ["c"]


def test_what_only_the_file_can_change_is_refused():
    users = {"ops": {"token": "o", "admin": True}, "app": {"token": "a"}}
    queues = {"jobs": {"filter": "n > 0", "broker": "d"}}
    options = {"users": users, "queues": queues, "mirrors": {"b": ["a"]}, "data_dir": "data"}
    with contrada.testing.cluster(*"abcd", **options) as brokers:
        for token, name, expected in [
            ("a", "d", "for admins"),
            ("o", "a", "a mirrors b"),
            ("o", "c", "c joins d to a"),
            ("o", "d", "d keeps queue jobs"),
            ("o", "e", "there is no broker 'e'"),
        ]:
            with pytest.raises(contrada.RefusedError, match=expected):
                retire(Access([brokers.url("b")], token=token), name, wait_seconds=0, force=True)
        assert not any(b["retiring"] for b in status(brokers.url(), token="o")["brokers"].values())


def test_one_that_was_retired_while_it_was_away_stops_when_it_is_back():
    with contrada.embedded(name="hub") as hub:
        with contrada.embedded(name="van", join=hub.url):
            wait_until(lambda: "van" in status(hub.url)["brokers"])
        wait_until(lambda: status(hub.url)["unreachable"])
        retire(Access([hub.url]), "van", wait_seconds=0, force=True)
        with (
            pytest.raises(contrada.StartupError, match="van was retired"),
            contrada.embedded(name="van", join=hub.url),
        ):
            pass


def test_one_that_only_listens_is_told_too(tmp_path):
    path, urls = write_cluster(tmp_path, [("a", "b")])
    with contrada.embedded(path, name="a"):
        retire(Access([urls["a"]]), "b", wait_seconds=0, force=True)
        with contrada.embedded(path, name="b"):
            wait_until(lambda: read_roster(tmp_path / "cluster.data/b").retirements)
        assert links_of(urls["a"], "a") == {}
    with pytest.raises(contrada.FileError, match="b was retired"):
        contrada.embedded(path, name="b").__enter__()


def test_an_admin_can_still_use_a_retiring_broker_that_is_left_alone(tmp_path):
    with contrada.testing.cluster("a", "b", data_dir="data") as brokers:
        access = Access([brokers.url("a")])
        with access.as_operator() as client:
            client._give(Retire("a", RETIRING))
        brokers.stop("b")
        assert forking.run("backup", tmp_path / "copy", "--url", brokers.url("a")).returncode == 0
        undo_retirement(access, "a")
        assert not status(brokers.url("a"))["brokers"]["a"]["retiring"]
        # As when one mistypes the name of the dead one.
        with pytest.raises(contrada.RefusedError, match="a is the last broker in reach"):
            retire(access, "a", wait_seconds=0, force=True)


def test_a_device_that_is_away_does_not_put_off_the_gap():
    with (
        contrada.testing.cluster("a", "b") as brokers,
        contrada.connect_sync(brokers.url("a")) as reader,
        contrada.connect_sync(brokers.url("b")) as writer,
        reader.subscribe() as events,
    ):
        with contrada.embedded(name="van", join=brokers.url("a")):
            writer.publish({"n": 1})
            writer.flush()
            assert take(events, 1) == [1]
        brokers.stop("b")
        report = retire(Access([brokers.url("a")]), "b", wait_seconds=0, force=True)
        assert (report["state"], report["stranded"]) == ("retired", [])
        wait_until(lambda: events.gaps)
        assert [(gap.origin, gap.reason) for gap in events.gaps] == [("test/b", "gone")]


@pytest.mark.parametrize(
    ("links", "expected"),
    [
        ({"a": "bc", "b": "a", "c": "a", "v": "ab"}, []),
        ({"a": "bc", "b": "av", "c": "a", "v": "b"}, ["v"]),
    ],
)
def test_one_that_has_just_gone_is_not_stranded_though_the_tree_still_has_it(links, expected):
    records = {
        name: Record(name, 1, 1, 0, True, [], 60.0, [(other, 1.0) for other in others])
        for name, others in links.items()
    }
    membership = SimpleNamespace(records=records, tree=SimpleNamespace(members=set("abcv")))
    parts = SimpleNamespace(membership=membership, context=SimpleNamespace(name="a"))
    assert _stranded(parts, "b") == expected


@pytest.mark.parametrize(
    "counted",
    [
        {"origins": {"b": {"events_in_log": 0, "is_counted": False}}, "unasked": []},
        {"origins": {}, "unasked": ["b"]},
    ],
)
def test_a_count_that_was_cut_short_is_not_taken_for_nothing(counted):
    facts = {"readers": [{"name": "billing", "events_behind": 0, **counted}], "unmeasured": 0}
    measured = {"cluster": "test", "unreachable": [], "brokers": {"b": facts}}
    assert at_stake("b", measured, {"brokers": {}})["unmeasured"] == 1


def test_up_is_ready_while_a_broker_is_retiring(tmp_path):
    path, urls = write_cluster(tmp_path, [("b", "a")])
    with contrada.embedded(path, name="a"), contrada.embedded(path, name="b"):
        wait_until(lambda: len(status(urls["a"])["brokers"]) == 2)
        with Access([urls["b"]]).as_operator() as client:
            client._give(Retire("b", RETIRING))
        addresses = {name: Address.parse(url) for name, url in urls.items()}

        async def wait():
            with trio.fail_after(PATIENCE_SECONDS):
                await wait_until_linked(load_cluster(path), addresses)

        trio.run(wait)


def test_up_neither_restarts_a_retired_broker_nor_fails_for_it(tmp_path):
    path, urls = write_cluster(tmp_path, [("b", "a")])
    with Running("up", path) as up:
        up.wait_for("ready")
        assert retire(Access([urls["a"]]), "b", wait_seconds=9, force=False)["state"] == "retired"
        up.wait_for("[b] stopped")
    assert not [line for line in up.messages if "restarting" in line]
    with Running("up", path) as up:
        up.wait_for("broker b is retired")
        up.wait_for("ready")
        assert status(urls["a"])["unreachable"] == []


def test_a_drain_moves_a_readers_cursor_past_the_last_events_though_it_wanted_none():
    with ExitStack() as stack:
        with contrada.embedded(data_dir="none") as broker:
            reader = stack.enter_context(contrada.connect_sync(broker.url))
            events = reader.subscribe("n = 1")
            reader.publish({"n": 1})
            take(events, 1)
            reader.publish({"n": 2})
            reader.flush()
        wait_until(lambda: not reader.connected)
        assert events._handle._inbox.cursor.positions["contrada/local"].sequence == 2
