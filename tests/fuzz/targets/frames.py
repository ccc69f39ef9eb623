"""Bytes as frames and batches: what is read can be written again, however the bytes were cut."""

import contextlib
import math
import random

import cbor2

from contrada.errors import ProtocolError
from contrada.protocol import frames, wire
from contrada.protocol.batch import Batch
from contrada.protocol.compression import MAX_PIECE_SIZE, MAX_RATIO, Compressor, Decompressor
from contrada.protocol.event import unpack
from contrada.protocol.layouts import wire_name
from tests.compatibility.samples import BATCH, SAMPLES
from tests.protocol.tampering import examine

SEEDS = [BATCH.body, *(wire.encode(frame)[4:] for frame in SAMPLES)]
WORDS = [
    *(cbor2.dumps(wire_name(type(frame))) for frame in SAMPLES),
    *map(cbor2.dumps, [2**63 - 1, 2**63, -1, math.inf, math.nan, None, [], {}, cbor2.undefined]),
    *(b"\xc2", b"\x9f", b"\xf9\x3c\x00", b"\xf8\x20", b"\x81" * 33),
]
STAMP = frames.Stamp("a", 1, 0, "p", 0, 0, 0)


def check(data):
    framed = len(data).to_bytes(4) + data
    outcome = read([framed])
    cut = random.Random(len(data)).randrange(len(framed))
    assert read([framed[:cut], framed[cut:]]) == outcome
    check_compression(data)
    if outcome:
        assert read(outcome) == outcome
    read([data])
    check_batch(data)


def read(pieces):
    """Each frame as we would pass it on, or None if they are refused."""
    reader = wire.FrameReader()
    try:
        arrived = [frame for piece in pieces for frame in reader.feed(piece)]
    except ProtocolError:
        return None
    for frame in arrived:
        if hasattr(frame, "batch"):
            check_batch(frame.batch.body)
    return list(map(wire.encode, arrived))


def check_compression(data):
    compressor, decompressor = Compressor(1), Decompressor(1)
    for _ in range(2):
        context, piece = compressor.compress("p", data[:MAX_PIECE_SIZE], quickly=True)
        assert (decompressor.decompress(context, piece) if context else piece) == data[
            :MAX_PIECE_SIZE
        ]
    with contextlib.suppress(ProtocolError):
        assert len(decompressor.decompress(1, data)) <= MAX_RATIO * len(data)


def check_batch(body):
    try:
        names, rows, _ = (batch := Batch(body)).contents
    except ProtocolError:
        return
    _, plain_rows, _ = cbor2.loads(body)
    # By repr, to which 1 is not True, and NaN is itself.
    assert repr(rows) == repr(plain_rows)
    last = Batch(batch.part([len(rows) - 1]).body)
    [event] = map(examine, unpack(STAMP, None, last, None))
    given = zip(names, plain_rows[-1], strict=True)
    expected = {n: v for n, v in given if v is not None and not n.startswith("$contrada")}
    assert repr(event.to_dict()) == repr(expected)
