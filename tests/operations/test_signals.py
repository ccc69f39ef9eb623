"""What `broker` and `up` do about signals, terminals, systemd and their logs."""

import json
import os
import pty
import signal
import socket
import subprocess
from datetime import UTC, datetime, timedelta

import psutil
import pytest

import contrada
from contrada.protocol.address import Address
from tests.operations.site import ADMIN_TOKEN, SECURE, USERS, Site, hang_up
from tests.processes import COMMAND, LOG_PREFIX, PATIENCE_SECONDS, Running, run, wait_until


def child(up, name):
    return next(c for c in psutil.Process(up.process.pid).children() if name in c.cmdline())


def test_a_file_that_is_slow_to_read_holds_up_neither_signals_nor_clients(tmp_path):
    with Site(tmp_path) as site:
        site.add("solo")
        os.mkfifo(site.path)
        broker = site.enter_context(Running("broker", site.path))
        # Opening a pipe waits for its reader, so the broker is in the middle of starting.
        with open(site.path, "w") as pipe:
            broker.process.send_signal(signal.SIGHUP)
            json.dump(site.settings, pipe)
        broker.wait_for("ready")
        # And now in the middle of the reload that was ordered then.
        with open(site.path, "w"):
            assert list(site.status("solo")) == ["solo"]
            broker.process.terminate()
            assert broker.finish() == 0
        assert [line for line in broker.messages if not LOG_PREFIX.match(line)] == ["ready"]


def test_up_logs_json_and_is_the_only_one_to_tell_systemd(tmp_path, monkeypatch):
    # A socket's path is short, and pytest's folders are long.
    monkeypatch.chdir(tmp_path)
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
        Site(tmp_path, **SECURE) as site,
    ):
        systemd.bind("notify")
        site.add("a", http="127.0.0.1:0")
        site.add("b", "a")
        digest = site.save(days=29)
        misleading = {"CONTRADA_CA": "absent.pem", "CONTRADA_TOKEN": "wrong", "TZ": "Asia/Tokyo"}
        up = site.up(
            "--log-format", "json", env=os.environ | misleading | {"NOTIFY_SOCKET": "notify"}
        )
        up.process.send_signal(signal.SIGHUP)
        wait_until(lambda: sum("reloaded" in line for line in up.messages) == 3)
        up.process.terminate()
        assert up.finish() == 0
        systemd.setblocking(False)
        assert [systemd.recv(100), systemd.recv(100)] == [b"READY=1", b"STOPPING=1"]
        with pytest.raises(BlockingIOError):
            systemd.recv(100)
    up.messages.remove("ready")
    entries = [json.loads(line) for line in up.messages]
    for entry in entries:
        assert abs(datetime.fromisoformat(entry["time"]) - datetime.now(UTC)) < timedelta(hours=1)
    reloads = {e.get("broker"): e["config"] for e in entries if e["message"].startswith("reloaded")}
    assert reloads == dict.fromkeys([None, "a", "b"], digest)
    assert [entry["broker"] for entry in entries if "dashboard" in entry] == ["a"]
    expiring = {(e["broker"], e["level"]) for e in entries if "certificate expires" in e["message"]}
    assert expiring == {("a", "warning"), ("b", "warning")}


def test_a_fatal_error_is_json_too(tmp_path):
    result = run("broker", tmp_path / "absent.yaml", "--log-format", "json")
    assert (result.returncode, json.loads(result.stderr)["level"]) == (2, "error")


def test_up_follows_its_file_and_keeps_the_last_good_one(tmp_path):
    with Site(tmp_path, users=USERS) as site:
        site.add("hub")
        site.add("old", "hub")
        digest = site.save()
        up = site.up()
        hub, old = child(up, "hub"), child(up, "old")
        assert ADMIN_TOKEN not in " ".join(old.cmdline())

        site.path.write_text("brokers: [")
        assert f"refused: config {digest} stays" in hang_up(up, "reload")
        old.kill()
        up.wait_for("[old] broker old listens")
        site.wait_until_linked("hub", "old")
        assert site.status("hub")["old"]["config"] == digest

        reader = site.enter_context(contrada.connect_sync(site.urls["hub"], **site.options()))
        events = reader.subscribe()
        site.remove("old")
        site.add("new", "hub")
        digest = site.save()
        with socket.create_server(Address.parse(site.urls["new"])):
            assert hang_up(up, "reload").endswith(f"config {digest} is in force")
            up.wait_for("[old] stopped")
            up.wait_for("[new] new cannot listen")
            up.wait_for("broker new exited with 1; restarting")
            reader.publish({"n": 1})
            assert events.get(PATIENCE_SECONDS)["n"] == 1
        site.wait_until_linked("hub", "new")
        configs = {name: each["config"] for name, each in site.status("hub").items()}
        assert configs == {"hub": digest, "new": digest}
        assert set(psutil.Process(up.process.pid).children()) == {hub, child(up, "new")}


def test_the_hangup_of_a_closed_terminal_is_a_stop(tmp_path):
    with Site(tmp_path) as site:
        site.add("solo")
        site.save()
        window, terminal = pty.openpty()

        def adopt_terminal():
            os.login_tty(terminal)
            signal.signal(signal.SIGHUP, signal.SIG_DFL)

        with subprocess.Popen([*COMMAND, "up", site.path], preexec_fn=adopt_terminal) as up:
            try:
                os.close(terminal)
                with open(window, "rb") as screen:
                    assert b"ready\r\n" in screen
                    up.send_signal(signal.SIGHUP)
                    assert any(b"[solo] reloaded" in line for line in screen)
                assert up.wait(PATIENCE_SECONDS) == 0
            finally:
                up.kill()
        socket.create_server(Address.parse(site.urls["solo"])).close()
