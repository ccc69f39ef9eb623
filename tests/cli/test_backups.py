"""`contrada backup` and `contrada restore`, with real brokers."""

import os
import re
import shutil
import signal
from datetime import timedelta
from itertools import count

import pytest

from contrada.gateways.queues import dispatcher
from contrada.operations.backups.folder import locked
from contrada.router.log_copying import CopyableLog
from tests.forking import run
from tests.http.site import Site
from tests.mqtt.site import MqttSite
from tests.mqtt.test_mirrors import LASTING, payloads_until_last
from tests.processes import PATIENCE_SECONDS, wait_until


def publish(site, numbers, size=0):
    with site.client() as client:
        for n in numbers:
            client.publish({"n": n}, os.urandom(size), retain_key="last")


def history(site):
    with site.client() as client, client.subscribe(since=timedelta(hours=1)) as events:
        client.publish({"n": -1})
        return list(iter(lambda: events.get(PATIENCE_SECONDS)["n"], -1))


def back_up(site, folder, *arguments, broker="a", **options):
    return run("backup", folder, "--url", site.urls[broker], *arguments, **options)


def restore(site, folder, *arguments, broker="a"):
    return run("restore", folder, site.path, "--name", broker, *arguments)


def bytes_copied(result):
    assert result.returncode == 0, result.stderr
    return int(re.search(r"([\d,]+) bytes", result.stderr)[1].replace(",", ""))


def refused(result, words, code=2):
    assert (result.returncode, words in result.stderr) == (code, True), result.stderr


def die_after_two_pages():
    def apply(self, *arguments, apply=CopyableLog.apply_changes, pages=count()):  # noqa: B008
        if next(pages) == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return apply(self, *arguments)

    CopyableLog.apply_changes = apply


def test_a_backup_takes_only_what_is_new_and_an_interrupted_one_spoils_nothing(tmp_path):
    site, folder = Site(tmp_path, own={"data_dir": "a"}), tmp_path / "backup"
    with site.broker():
        publish(site, range(60), 100_000)
        assert back_up(site, folder, prepare=die_after_two_pages).returncode == -signal.SIGKILL
        refused(restore(site, folder), "holds only an unfinished backup")
        assert 1_000_000 < bytes_copied(back_up(site, folder)) < 6_000_000
        publish(site, [60])
        assert bytes_copied(back_up(site, folder)) < 2000
        with site.client(state_file=tmp_path / "state") as client:
            events = client.subscribe(durable="all")
            publish(site, range(61, 121), 100_000)
            assert [events.get(PATIENCE_SECONDS)["n"] for _ in range(60)] == [*range(61, 121)]
        assert back_up(site, folder, prepare=die_after_two_pages).returncode == -signal.SIGKILL
        refused(restore(site, folder), "pass --overwrite")
        refused(restore(site, folder, "--overwrite"), "is in use by another process", 1)
    result = restore(site, folder, "--overwrite")
    assert "`restarted` gap" in result.stderr
    assert (tmp_path / "a/log.replaced-1.sqlite").stat().st_size > 12_000_000
    with site.broker():
        with site.client(state_file=tmp_path / "state") as client:
            assert client.subscribe(current=True).get(PATIENCE_SECONDS)["n"] == 60
            events = client.subscribe(durable="all")
            assert history(site) == [*range(61)]
            assert events.get(PATIENCE_SECONDS)["n"] == -1
            assert [gap.reason for gap in events.gaps] == ["restarted"]
        assert bytes_copied(back_up(site, folder)) < 2000


@pytest.mark.parametrize("rolls_back", [False, True])
def test_a_mirrors_newer_copy_wins_unless_it_is_deleted(tmp_path, rolls_back):
    site = Site(tmp_path, [["a", "m"]], own={"data_dir": "a", "mirrors": ["m"]})
    with site.broker("m"), site.broker():
        publish(site, [0])
        bytes_copied(back_up(site, tmp_path / "backup"))
        publish(site, [1])
    shutil.rmtree(tmp_path / "a")
    assert "delete mirrors/a" in restore(site, tmp_path / "backup").stderr
    if rolls_back:
        shutil.rmtree(tmp_path / "cluster.data/m/mirrors/a")
    with site.broker("m"), site.broker():
        assert history(site) == ([0] if rolls_back else [0, 1])


def test_bad_input_is_refused_and_harms_nothing(tmp_path):
    users = {"ops": {"token": "o" * 32, "admin": True}, "app": {"token": "a" * 32}}
    site = Site(tmp_path, [["a", "b"], ["a", "c"]], own={"data_dir": "a"})
    site.settings["brokers"]["c"]["data_dir"] = "none"
    site.write(users=users)
    folder, admin = tmp_path / "backup", ("--token", "o" * 32)
    refused(back_up(site, folder), "cannot connect", 1)
    refused(restore(site, folder), "cannot restore from")
    refused(restore(site, tmp_path), "holds no backup.sqlite")
    with site.broker(), site.broker("b"), site.broker("c"):
        with site.client(token="a" * 32) as client:
            client.publish({}, b"a payload")
        refused(back_up(site, folder, "--token", "a" * 32), "a backup is for admins", 1)
        refused(back_up(site, folder, *admin, broker="c"), "has no log of c on disk", 1)
        refused(back_up(site, tmp_path / "a", *admin), "is a broker's data_dir")
        refused(back_up(site, site.path, *admin), "cannot back up to")
        bytes_copied(back_up(site, folder, *admin))
        whole = (folder / "backup.sqlite").read_bytes()
        refused(back_up(site, folder, *admin, broker="b"), "which is of test/a")
    shutil.rmtree(tmp_path / "a")
    with site.broker():
        refused(back_up(site, folder, *admin), "does not go on from the backup")
    assert [each.read_bytes() for each in folder.iterdir()] == [whole]
    refused(restore(site, folder, "--overwrite", broker="b"), "of test/a, not of test/b")
    refused(restore(site, folder, broker="c"), "keeps nothing on disk")
    with locked(folder):
        refused(restore(site, folder, "--overwrite"), "in use by another backup", 1)
    log = (tmp_path / "a/log.sqlite").read_bytes()
    for damaged in (whole.replace(b"a payload", b"a paYload"), whole[:5000], b"text"):
        (folder / "backup.sqlite").write_bytes(damaged)
        refused(restore(site, folder, "--overwrite"), "backup.sqlite is damaged")
    assert (tmp_path / "a/log.sqlite").read_bytes() == log


def skip_recall():
    dispatcher.RECALL_SECONDS = 0


def test_a_queue_and_an_mqtt_session_resume_from_the_last_backup(tmp_path):
    queues = {"jobs": {"broker": "a", "filter": "job >= 0"}}
    site, folder = MqttSite(tmp_path, own={"data_dir": "a"}, queues=queues), tmp_path / "backup"

    def work(client, count):
        with client.consume("jobs") as jobs:
            for _ in range(count):
                with client.transaction() as step:
                    step.ack(job := jobs.get(PATIENCE_SECONDS))
                    step.publish({"n": job["job"]})
        client.flush()

    def save():
        bytes_copied(back_up(site, folder))
        assert (folder / "backup.sqlite").stat().st_mode & 0o777 == 0o600

    folder.mkdir()
    with site.broker(), site.client() as client:
        for name in ("kept", "ended"):
            (device := site.device().connect(name, **LASTING)).subscribe({"t": 1})
            device.leave()
        for job in range(6):
            client.publish({"job": job}, bytes(100_000))
        work(client, 1)
        save()
        work(client, 3)
        site.device().connect("ended").leave()
        site.device().connect().publish("t", b"one", 1)
        save()
        work(client, 1)
    shutil.rmtree(tmp_path / "a")
    assert restore(site, folder).returncode == 0
    with site.broker(prepare=skip_recall), site.client() as client:
        assert not site.device().connect("ended", **LASTING).is_resumed
        site.device().connect().publish("t", b"last", 1)
        assert payloads_until_last(site.device().connect("kept", **LASTING)) == [b"one", b"last"]
        with client.subscribe("n >= 0", since=timedelta(hours=1)) as outputs:
            work(client, 2)
            assert [outputs.get(PATIENCE_SECONDS)["n"] for _ in range(6)] == [*range(6)]
        wait_until(lambda: not client.status()["brokers"]["a"]["queues"]["jobs"]["waiting"])
