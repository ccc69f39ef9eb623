"""What a broker cannot recover from, it says plainly, and it harms nothing."""

import resource
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

import contrada
from contrada.operations.ports import free_ports
from contrada.router.disk_log import FILE_NAME
from contrada.router.log_format import FORMAT
from tests.forking import forked, run
from tests.processes import PATIENCE_SECONDS, Brokers, write_cluster
from tests.recovery.stream import streaming

ON_DISK = {"a": {"data_dir": "data"}}


def write_twin(brokers, name):
    """The same cluster file, with another port for this broker."""
    path = brokers.path.with_name("twin.yaml")
    url = f"127.0.0.1:{free_ports(1)[0]}"
    path.write_text(brokers.path.read_text().replace(f'"{brokers.urls[name]}"', f'"{url}"'))
    return path


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_a_full_disk_refuses_publishes_and_loses_nothing_acknowledged(tmp_path):
    with Brokers(tmp_path, [], ON_DISK, launch=forked) as brokers:
        brokers.start()
        resource.prlimit(brokers.running["a"].process.pid, resource.RLIMIT_FSIZE, (2**20, 2**20))
        with contrada.connect_sync(brokers.urls["a"]) as client:
            published, began = [], datetime.now(UTC)

            def fill_the_disk():
                for n in range(1000):
                    published.append(n)
                    client.publish({"n": n}, payload=bytes(20_000))
                    client.flush(durable=True)

            with pytest.raises(contrada.RefusedError, match="broker a cannot write its log"):
                fill_the_disk()
            assert len(published) > 1
            # The client holds only the refused event, so the others must come from the disk.
            brokers.kill("a")
            brokers.start("a")
            client.publish({"n": "end"})
            with client.subscribe(since=began) as events:
                expected = [*published, "end"]
                assert [events.get(PATIENCE_SECONDS)["n"] for _ in expected] == expected
                assert events.gaps == []


def test_the_younger_of_two_brokers_under_one_name_exits(tmp_path):
    with Brokers(tmp_path, [("a", "b", {"heartbeat": "500ms"})], launch=forked) as brokers:
        brokers.start()
        with streaming(brokers.urls["a"], brokers.urls["b"]):
            result = run("broker", write_twin(brokers, "a"), "--name", "a")
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("error: ")
    assert result.stderr.endswith("another broker is connected as a: give each its own name\n")


def damage(log):
    log.write_bytes(b"not a database " * 100)


def write_newer(log):
    with closing(sqlite3.connect(log)) as database:
        database.execute(f"PRAGMA application_id = {FORMAT.application_id}")
        database.execute(f"PRAGMA user_version = {FORMAT.version + 1}")


@pytest.mark.parametrize("command", ["broker", "up"])
@pytest.mark.parametrize(("spoil", "words"), [(damage, "is damaged"), (write_newer, "has format")])
def test_an_unreadable_log_is_one_line_and_is_left_alone(tmp_path, command, spoil, words):
    path, _ = write_cluster(tmp_path, [], ON_DISK)
    log = tmp_path / "data" / FILE_NAME
    log.parent.mkdir()
    spoil(log)
    before = log.read_bytes()
    result = run(command, path)
    assert result.returncode == {"broker": 2, "up": 1}[command]
    assert [f"{log} {words}" in line for line in result.stderr.splitlines()] == [True]
    assert log.read_bytes() == before


def test_a_log_in_use_is_one_line(tmp_path):
    with Brokers(tmp_path, [], ON_DISK, launch=forked) as brokers:
        brokers.start()
        for command in ("broker", "up"):
            result = run(command, write_twin(brokers, "a"))
            assert result.returncode != 0
            assert [f"{FILE_NAME} is in use" in line for line in result.stderr.splitlines()] == [
                True
            ]
