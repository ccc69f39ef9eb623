"""A STOMP client's bytes: however they are cut they give the same frames, as stomp.py reads them.

The first byte chooses the version, and how the rest is cut.
"""

import contextlib
import random

from stomp.utils import parse_frame

from contrada.covering.filter import EVERYTHING
from contrada.errors import InputError
from contrada.gateways.stomp import destinations, frames, messages, selector

ROUNDS = 1000
_FRAMES = [
    b"SEND\ndestination:/topic/a\nk:1\nk:2\nodd\\c:a\\nb\\\\\\r\npriority:7\n\nbody\0\n",
    b"SEND\r\ndestination:/temp-queue/r\r\ncontent-length:4\r\n\r\n\0\n\n\0\0\r\n",
    b"SUBSCRIBE\nid:1\ndestination:/topic/a.*.>,/topic/\xc3\xa9\nselector:a + 1 > 2 OR NOT b\n\n\0",
    b"\n\nDISCONNECT\n\n\0",
]
SEEDS = [bytes([first]) + data for first in range(3) for data in [*_FRAMES, b"".join(_FRAMES)]]
WORDS = [b"\\", b"\\c", b":", b"\r\n", b"\n\n", b"content-length:2\n", b"\xed\xa0\x80", b".*", b"%"]


def _read(version, stream, sizes, chance):
    parser, found = frames.Parser(), []
    parser.on_connected(version, 300)
    try:
        while stream:
            parser.feed(stream[: (size := chance.choice(sizes))])
            stream = stream[size:]
            for frame in iter(parser.take, None):
                found.append(frame)
    except frames.StompError:
        return found, True
    return found, False


def _use(frame):
    with contextlib.suppress(frames.StompError, InputError):
        selector.filter_of(frame.headers.get("selector", ""))
        for each in destinations.resolve(frame.need("destination"), {}, "owner"):
            messages.read_send(frame, each, "owner", EVERYTHING)
            if each.attribute == "topic" and ">" not in each.value.split(".")[:-1]:
                assert each.filter.matches({"topic": each.value})


def check(data):
    if not data:
        return
    version, stream, chance = frames.VERSIONS[data[0] % 3], data[1:], random.Random(data[0])
    found, _ = whole = _read(version, stream, [len(stream)], chance)
    assert _read(version, stream, [1, 2, 3, 50], chance) == whole
    for frame in found:
        _use(frame)
        if version == "1.2" and all(map(str.strip, frame.headers)):
            encoded = frames.encode(version, "MESSAGE", frame.headers, frame.body)
            assert _read(version, encoded, [len(encoded)], chance)[0][0][1:] == frame[1:]
    if found and version == "1.2" and found[0].command.isalpha():
        theirs = parse_frame(stream.lstrip(b"\r\n").replace(b"\r\n", b"\n"))
        assert (theirs.cmd, theirs.headers) == found[0][:2] or b"\r\r" in stream
        assert found[0].body + b"\0" in stream
