"""`contrada retire`, on brokers in threads. test_second_day.py has it on processes."""

import pytest

import contrada
import contrada.testing
from contrada.operations.access import Access
from contrada.operations.retire import describe_retirement, retire, undo_retirement
from tests.operations.test_joining import in_own_folder, status, take  # noqa: F401
from tests.processes import Running, wait_until, write_cluster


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
            # Through the very broker, which sends the command elsewhere.
            report = retire(Access([east.url]), "east", wait_seconds=0, force=False)
            assert (report["state"], report["retained_keys"]) == ("retiring", 1)
            assert "it holds 1 retained value" in describe_retirement(report)
            wait_until(lambda: writer.broker == "contrada/hub")
            with contrada.connect_sync(east.url) as late:
                wait_until(lambda: late.broker == "contrada/hub")
            undo_retirement(access, "east")
            wait_until(lambda: not reader.status()["brokers"]["east"]["retiring"])
            assert "east" in status(east.url)["brokers"]
            assert retire(access, "east", wait_seconds=0, force=True)["state"] == "retired"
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
