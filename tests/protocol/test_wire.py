import re
import socket

import cbor2
import pytest

import contrada
from contrada.errors import ProtocolError
from contrada.protocol import frames, wire
from contrada.protocol.address import Address
from contrada.protocol.batch import Batch


def framed(body):
    return len(body).to_bytes(4) + body


def read(data):
    return list(wire.FrameReader().feed(data))


SAMPLES = [
    frames.Hello(1, 2, ["x"], "a", frames.Peering("shop", "b", "simple", 7, 2.0)),
    frames.Heartbeat(),
    frames.Routes(3, [(0, "x = 1", ["x"]), (1, "TRUE", None)], [(0, "x > 0")], [4, 5]),
    frames.Report(1, "a", {"links": {}}),
]


def test_frames_survive_being_cut_anywhere():
    data = b"".join(map(wire.encode, SAMPLES))
    reader = wire.FrameReader()
    assert [frame for byte in data for frame in reader.feed(bytes([byte]))] == SAMPLES


def test_a_frame_is_plain_cbor_and_later_fields_are_ignored():
    assert wire.encode(frames.Done(7)) == framed(cbor2.dumps(["Done", 7, [], None]))
    assert read(framed(cbor2.dumps(["Done", 7, [], None, "from the future"]))) == [frames.Done(7)]


def test_a_whole_number_is_taken_for_a_float():
    [begin] = read(framed(cbor2.dumps(["Begin", "a", 1, 2])))
    assert repr(begin.age_seconds) == "2.0"


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (cbor2.dumps(["Events", ["a", 1, 0, "p", 0, 0, 2**62]]), "Stamp.microseconds: .* between"),
        (cbor2.dumps(["Events", ["a", 1, 2**63 - 1]]), "Stamp.sequence: .* between"),
        (cbor2.dumps(["Events", ["a", 1, 0, "p", 0, 0, 0], [4096]]), "4,096 is not between"),
        (cbor2.dumps(["Progress", "a" * 257]), "Progress.stream: a text of 257"),
        (cbor2.dumps(["Keep", "jobs", {"waiting": [1]}]), "Keep.facts: expected int, found list"),
        (cbor2.dumps(["Report", 1, "a", {b"": 2}]), "facts: expected str, found bytes"),
        (cbor2.dumps(["Done", cbor2.CBORTag(35, "(a+)+")]), "tag 35"),
        (cbor2.dumps(["Done", cbor2.CBORTag(28, [])]), "tag 28"),
        (cbor2.dumps(["Done", cbor2.CBORTag(999999, 1)]), "tag 999999"),
        (cbor2.dumps(["Done", 2**70]), "tag 2"),
        (cbor2.dumps(["Done", 1]) + b"\x00", "1 bytes follow"),
        (b"\x9f\x64Done\x01\xff", "indefinite"),
        (b"\xa2\x61a\x01\x61a\x02", "(?i)duplicate"),
        (b"\x81" * 1000 + b"\x01", "nested more than 32 deep"),
        (b"\x9b" + (2**40).to_bytes(8), "bad CBOR"),
        (b"\x5b" + (2**62).to_bytes(8), "bad CBOR"),
        (b"", "bad CBOR"),
        (cbor2.dumps({}), "must be an array"),
        (cbor2.dumps(["Dance"]), "no frame called 'Dance'"),
        (cbor2.dumps(["Done"]), "Done.request is missing"),
        (cbor2.dumps(["Done", True]), "Done.request: expected int, found bool"),
        (cbor2.dumps(["Withdraw", [1, -1]]), "-1 is not between"),
        (cbor2.dumps(["Routes", 1, [[1]]]), "expected 3 values"),
    ],
)
def test_a_bad_frame_is_refused_with_its_cause(body, reason):
    with pytest.raises(ProtocolError, match=reason):
        read(framed(body))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ([["a", "a"], [[1, 2]], None], "distinct strings"),
        ([["a"], [], None], "1 to 4,096 rows"),
        ([["a"], [[1]] * 4097, None], "1 to 4,096 rows"),
        ([["a"], [[1], [1, 2]], None], "one per name"),
        ([["a"], [[[cbor2.undefined]]], None], "cannot hold"),
        ([["a"], [[{b"k": 1}]], None], "must be strings"),
        ([["a"], [[1]], ["text"]], "payloads"),
    ],
)
def test_a_bad_batch_is_refused_with_its_cause(body, reason):
    with pytest.raises(ProtocolError, match=reason):
        _ = Batch(cbor2.dumps(body)).contents


def test_a_real_broker_takes_no_fragment_from_a_client_of_version_1(brokers):
    with socket.create_connection(Address.parse(brokers.url()), timeout=30) as raw:
        raw.sendall(wire.encode(frames.Hello(1, 1, [frames.COMPRESSION], "eager")))
        stream = raw.makefile("rb")
        [welcome] = read(framed(stream.read(int.from_bytes(stream.read(4)))))
        raw.sendall(wire.encode(frames.Fragment(wire.encode(frames.Heartbeat()), True, 1)))
        *_, goodbye = read(stream.read())
    assert welcome.capabilities == []
    assert goodbye.reason == "a client may not send Fragment"


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "does not speak Contrada"),
        ((20_000).to_bytes(4), "20,000 bytes is over the limit of 16,384"),
        (framed(b"\xff"), "bad CBOR|must be an array"),
    ],
)
def test_a_real_broker_answers_bad_bytes_and_goes_on(brokers, data, reason):
    with contrada.connect_sync(brokers.url()) as client, client.subscribe() as subscription:
        with socket.create_connection(Address.parse(brokers.url()), timeout=30) as raw:
            raw.sendall(data)
            [goodbye] = read(raw.makefile("rb").read())
        assert re.search(reason, goodbye.reason)
        client.publish({"x": 1})
        assert subscription.get(timeout=30) == {"x": 1}


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("contrada://example.org:1/", ("example.org", 1)),
        (" localhost ", ("localhost", 7470)),
        ("a" * 63 + ".bücher.example.", ("a" * 63 + ".bücher.example.", 7470)),
        ("[::1]:80", ("::1", 80)),
    ],
)
def test_addresses(text, address):
    assert Address.parse(text) == address


@pytest.mark.parametrize(
    "text",
    ["", "7470", "http://a:1", "a:65536", "a:b", "::1", "a..b:1", ".", ".a", "a" * 64, "a." * 128],
)
def test_what_is_no_address(text):
    with pytest.raises(contrada.InputError, match="is not an address"):
        Address.parse(text)
