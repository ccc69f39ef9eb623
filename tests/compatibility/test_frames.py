"""What an earlier release sends is understood, and what a later one adds does no harm."""

import json
import socket
from contextlib import contextmanager
from pathlib import Path
from typing import get_args, get_type_hints

import cbor2
import pytest

import contrada
import contrada.testing
from contrada.client.core.session import Session
from contrada.protocol import frames, wire
from contrada.protocol.address import Address
from contrada.protocol.instant import Instant
from contrada.protocol.layouts import wire_name
from tests.compatibility.meaning import cut_down, meaning
from tests.compatibility.samples import SAMPLES
from tests.compatibility.scene import take
from tests.processes import PATIENCE_SECONDS

# A field's name is not on the wire, and these have changed since they were recorded.
RENAMED = {
    "origin": "stream",
    "origins": "streams",
    "pending_origins": "pending_streams",
    "thinning": "conflation",
    "offer": "advertisement",
    "claims": "versions",
    "seat": "address",
}


def load(release, name):
    return json.loads(
        (release / f"{name}.json").read_text(encoding="utf-8"),
        object_pairs_hook=lambda pairs: {RENAMED.get(key, key): value for key, value in pairs},
    )


def golden_frames(release):
    """Only brokers of version 1 sent `Compressed`, and no link is made with those."""
    return [each for each in load(release, "frames") if each["frame"] != "Compressed"]


def framed(array):
    return len(body := cbor2.dumps(array)).to_bytes(4) + body


def read(data):
    [frame] = wire.FrameReader().feed(data)
    return frame


def starts_with(array, old):
    if not (isinstance(array, list) and isinstance(old, list)):
        return type(array) is type(old) and array == old
    return len(array) >= len(old) and all(map(starts_with, array, old))


def test_each_frame_means_what_it_did_and_is_written_as_it_was(release):
    for golden in golden_frames(release):
        frame = read(data := bytes.fromhex(golden["hex"]))
        # As JSON, to which 1 is neither 1.0 nor true.
        assert json.dumps(cut_down(meaning(frame), golden["means"])) == json.dumps(golden["means"])
        assert wire_name(type(frame)) == golden["frame"]
        if (written := wire.encode(frame)) != data:
            assert starts_with(cbor2.loads(written[4:]), cbor2.loads(data[4:]))


def paths_of(hint):
    """The names that lead to each field, through any named tuples."""
    if not isinstance(hint, type):
        return [path for part in get_args(hint) for path in paths_of(part)]
    fields = get_type_hints(hint) if hasattr(hint, "__match_args__") else {}
    return [(name, *path) for name, each in fields.items() for path in paths_of(each) or [()]]


def has_value(means, path):
    if isinstance(means, list):
        return any(has_value(each, path) for each in means)
    return has_value(means.get(path[0]), path[1:]) if path and means else bool(means)


def test_every_frame_and_field_has_golden_bytes():
    """If this fails, add to `samples.py`, and record the next release's set."""
    golden = [e for set in Path(__file__).parent.glob("release-*") for e in golden_frames(set)]
    kinds = {wire_name(kind): kind for kind in get_args(frames.Frame)}
    assert {each["frame"] for each in golden} == kinds.keys()
    for name, kind in kinds.items():
        means = [each["means"] for each in golden if each["frame"] == name]
        assert [path for path in paths_of(kind) if not has_value(means, path)] == [], name


@contextmanager
def dial(url):
    """Gives a socket, and the arrays that come over it."""
    with (
        socket.create_connection(Address.parse(url), PATIENCE_SECONDS) as sock,
        sock.makefile("rb") as file,
    ):
        bodies = iter(lambda: file.read(int.from_bytes(file.read(4))), b"")
        yield sock, map(cbor2.loads, bodies)


def test_a_real_broker_takes_an_old_clients_conversation(release):
    answers = {"Hello": "Welcome", "Checkpoint": "Taken"}
    answers |= dict.fromkeys(["Subscribe", "Unsubscribe", "Advertise", "Unadvertise"], "Done")
    answers["Survey"] = "Done"
    heard = []
    with (
        contrada.testing.cluster() as brokers,
        contrada.connect_sync(brokers.url()) as client,
        client.subscribe() as watcher,
        dial(brokers.url()) as (sock, arriving),
    ):
        for said in load(release, "conversation"):
            sock.sendall(bytes.fromhex(said["hex"]))
            while awaited := answers.get(said["frame"]):
                heard.append(next(arriving))
                assert heard[-1][0] not in ("Refused", "Goodbye"), heard[-1]
                if heard[-1][0] == awaited:
                    break
        assert "Goodbye" not in [name for name, *_ in arriving]
        events = sorted(take(watcher, 5), key=lambda event: event["n"])
    assert events == [{"n": 1}, {"n": 2}, {"n": 3, "text": "Zoë"}, {"n": 4}, {"n": 5}]
    assert (events[2].payload, events[3].priority, events[3].retain_key) == (b"\0", "high", "last")
    batches = [cbor2.loads(array[3]) for array in heard if array[0] == "Deliver"]
    assert [row[names.index("n")] for names, rows, _ in batches for row in rows] == [2, 3, 4]


def lengthened(value):
    """A frame's fields, with one more at the end of each tuple."""
    if isinstance(value, tuple):
        return [*map(lengthened, value), {"from": ["a later version"]}]
    if isinstance(value, list):
        return list(map(lengthened, value))
    return getattr(value, "body", value)


@pytest.mark.parametrize("frame", SAMPLES, ids=lambda frame: wire_name(type(frame)))
def test_values_that_a_later_version_adds_are_ignored(frame):
    values = (wire_name(type(frame)), *(getattr(frame, name) for name in frame.__match_args__))
    assert wire.encode(read(framed(lengthened(values)))) == wire.encode(frame)


def test_a_later_client_is_told_to_keep_to_this_version(brokers):
    with (
        contrada.connect_sync(brokers.url("c")) as client,
        client.subscribe() as subscription,
        dial(brokers.url("a")) as (sock, arriving),
    ):
        sock.sendall(framed(["Hello", 1, 9, ["teleport"], "later", None, "", 0, "more"]))
        assert next(arriving)[:3] == ["Welcome", frames.NEWEST_VERSION, []]
        sock.sendall(framed(["Advertise", 1, 1, "TRUE", None]) + framed(["Survey", 2, "new", 0]))
        answers = (array for array in arriving if array[0] == "Done")
        assert {next(answers)[1], next(answers)[1]} == {1, 2}
        batch = cbor2.dumps([["n", "$contrada_later"], [[1, "hidden"]], None])
        sock.sendall(framed(["Publish", "later", 0, 0, batch]) + framed(["Teleport"]))
        assert take(subscription, 1) == [{"n": 1}]
        assert list(arriving)[-1] == ["Goodbye", "there is no frame called 'Teleport'", ""]


def test_with_no_version_in_common_each_side_says_so(brokers):
    with dial(brokers.url()) as (sock, arriving):
        sock.sendall(framed(["Hello", 8, 9, [], "later"]))
        [[_, reason, _]] = arriving
    assert reason.endswith("and the other side 8 to 9: upgrade the older")

    session = Session("old", 1)
    session.connected()
    session.receive([frames.Welcome(9, [], "shop", "hub", 2.0, 1000, 1, False)], Instant(0, 0))
    assert "protocol version 9" in session.lost
