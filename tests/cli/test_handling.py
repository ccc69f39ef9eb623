"""Priorities, expiry, state, transactions and conflation from the command line."""

import json

import pytest

import contrada.testing
from tests.forking import forked, run


@pytest.fixture(scope="module")
def urls():
    with contrada.testing.cluster("a", "b") as brokers:
        yield {name: brokers.url(name) for name in "ab"}


def pub(urls, *arguments, **options):
    result = run("pub", "--url", urls["a"], *arguments, **options)
    assert result.returncode == 0, result.stderr


def sub(urls, *arguments):
    result = run("sub", "--url", urls["b"], *arguments)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_state_is_set_from_a_file_changed_forgotten_and_read(urls, tmp_path):
    (file := tmp_path / "rooms.csv").write_text("room,celsius\nhall,1\nloft,2\nshed,3\nloft,4\n")
    pub(urls, "--file", file, "--retain-by", "room")
    pub(urls, "--forget", "hall", "--forget", "shed")
    pub(urls, "celsius=5", "--retain-key", "porch", "--ttl", "1ms")
    pub(urls, "celsius=6", "--retain-key", "den", "--ttl", "1h")
    lines = sub(urls, "celsius > 0", "--current", "--envelope", "--count", 2)
    values = [(e["retain_key"], e["retained"], e["attributes"]["celsius"]) for e in lines]
    assert values == [("loft", True, 4), ("den", True, 6)]


def test_a_transaction_is_published_whole_or_not_at_all(urls, tmp_path):
    (file := tmp_path / "entries.jsonl").write_text('{"entry": 1}\n{"entry": 2}\n{"entry": \n')
    failed = run("pub", "--url", urls["a"], "--file", file, "--transaction", "--priority", "high")
    assert (failed.returncode, "Nothing was published" in failed.stderr) == (2, True)
    file.write_text('{"entry": 3}\n{"entry": 4}\n')
    pub(urls, "--file", file, "--transaction", "--priority", "high")
    first, second = sub(urls, "entry > 0", "--since", "1h", "--envelope", "--count", 2)
    assert (first["attributes"], second["attributes"]) == ({"entry": 3}, {"entry": 4})
    assert (first["priority"], first["transaction"]) == ("high", second["transaction"])


def test_a_conflated_reader_gets_the_newest_of_each_key(urls):
    options = ["--latest-by", "tank", "--min-interval", "50ms", "--count", 2]
    with forked("sub", "--url", urls["b"], "level >= 0", *options) as reader:
        reader.wait_for("subscribed")
        with contrada.connect_sync(urls["a"]) as client, client.transaction() as one_batch:
            for level in range(100):
                one_batch.publish({"tank": level % 2, "level": level})
        assert reader.finish() == 0
        assert [json.loads(line)["level"] for line in reader.process.stdout] == [98, 99]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("pub n=1 --ttl 0", "ttl must be over 0"),
        ("pub n=1 --retain-by room", "'room', but the event has none"),
        ("pub n=1 --retain-by n --retain-key k", "not both"),
        ("pub n=1 --forget k", "give it alone"),
        ("sub --current --since 1m", "leave --since out"),
        ("sub --view --latest-by n", "give --view only a filter"),
    ],
)
def test_a_mistake_is_named(urls, arguments, message):
    result = run(*arguments.split(), "--url", urls["a"])
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize("flags", [["--view"], ["--current", "--envelope"], ["--current"]])
def test_a_removal_is_printed_only_as_an_envelope(urls, flags):
    key, is_bare = " ".join(flags), flags == ["--current"]
    arguments = ("sub", "--url", urls["b"], f"oven = '{key}' AND heat > 90", *flags, "--count", 2)
    with contrada.connect_sync(urls["a"]) as client, forked(*arguments) as reader:
        reader.wait_for("subscribed")
        client.publish({"oven": key, "heat": 95}, retain_key=key)
        reader.process.stdout.readline()
        client.publish({"oven": key, "heat": 20}, retain_key=key)
        client.publish({"oven": key, "heat": 99}, retain_key="another")
        assert reader.finish() == 0
        last = json.loads(reader.process.stdout.read())
    if is_bare:
        assert last["heat"] == 99
    else:
        assert (last["retain_key"], last["removed"], last["attributes"]) == (key, True, {})
