"""The twins that read and write events, against cbor2 and against their Python."""

import copy
import enum
import gc
import math
import random
import struct
import sys
from datetime import UTC, datetime
from itertools import pairwise
from unittest import mock

import cbor2
import pytest

from contrada import native
from contrada.client.core.sending.rows import encode_row
from contrada.errors import EventError, ProtocolError
from contrada.protocol import cbor, layouts
from contrada.protocol.batch import decode_batch
from contrada.protocol.event import row_to_dict
from tests.compatibility.samples import SAMPLES
from tests.fuzz.targets.leaf import agree

EDGES = [0, 23, 24, 255, 256, 2**16 - 1, 2**16, 2**32 - 1, 2**32, 2**63 - 1]
only_native = pytest.mark.skipif(not native.IS_IN_USE, reason="the leaf is not compiled")


class Colour(enum.StrEnum):
    RED = "red"


def usual_value(rng, depth=0):
    if depth < 3 and rng.random() < 0.15:
        items = [usual_value(rng, depth + 1) for _ in range(rng.choice([0, 1, 3]))]
        return items if rng.random() < 0.5 else {f"k{n}é": each for n, each in enumerate(items)}
    number, size = struct.unpack("d", rng.randbytes(8))[0], rng.choice([0, 1, 23, 24, 600])
    return rng.choice(
        [
            rng.choice(EDGES),
            -1 - rng.choice(EDGES),
            number if math.isfinite(number) else -0.0,
            rng.choice([None, True, False, "same", "sane"]),
            rng.choice("a\0é€😀") * size,
            rng.randbytes(size),
        ]
    )


def unusual_value(rng):
    deep = []
    for _ in range(rng.choice([15, 16, 17, 31, 32, 33])):
        deep = [deep]
    converted = [Colour.RED, datetime(2020, 1, 2, tzinfo=UTC), {3, 1}, (1, math.nan), bytearray(2)]
    edges = [2**63, 2**64 - 1, 2**64, -(2**64), -(2**64) - 1, math.inf, math.nan, "x" * 70_000]
    return rng.choice([deep, *converted, *edges, "\ud800", {1: 2}, {"\ud800": 1}, object()])


def layout(names):
    return tuple(names), {name: at for at, name in enumerate(names)}


@pytest.mark.parametrize("seed", range(4))
def test_usual_events_cross_as_cbor2_has_them_with_no_help_from_python(seed):
    rng = random.Random(seed)
    for _ in range(60):
        names, columns = layout([f"n{n}" for n in range(rng.choice([0, 1, 5, 24, 30]))])
        events = [
            {name: usual_value(rng) for name in rng.sample(names, rng.choice([len(names), 0]))}
            for _ in range(rng.randint(1, 4))
        ]
        rows = [[event.get(name) for name in names] for event in events]
        payloads = rng.choice([None, [rng.choice([None, b"p"]) for _ in rows]])
        body = cbor2.dumps([names, rows, payloads])
        with mock.patch.dict(native.PLAIN, clear=True):
            assert [encode_row(names, columns, 0, e) for e in events] == [*map(cbor2.dumps, rows)]
            assert cbor.encode([names, rows, payloads]) == body
            assert repr(cbor.decode(body)) == repr(cbor2.loads(body))
            assert repr(decode_batch(body)) == repr((names, rows, payloads))
            copies = [row_to_dict(columns, row) for row in rows]
        assert copies == [{n: v for n, v in each.items() if v is not None} for each in events]


@pytest.mark.parametrize("seed", range(4))
def test_unusual_events_are_converted_or_refused_alike(seed):
    rng = random.Random(seed)
    for _ in range(150):
        names, columns = layout([f"n{n}" for n in range(rng.choice([2, 256, 257]))] + ["red"])
        event = {name: usual_value(rng) for name in rng.sample(names, 2)}
        name = rng.choice([*names[:2], Colour.RED, "new", 5])
        event[name] = unusual_value(rng) if rng.random() < 0.7 else 1
        if row := agree(encode_row, names, columns, rng.choice([0, 3, 4]), event):
            agree(cbor.decode, row)


def test_a_subscribers_dict_shares_nothing_that_can_change():
    row = [[{"a": [1]}], {"b": [{}]}]
    before, attributes = copy.deepcopy(row), row_to_dict({"x": 0, "y": 1}, row)
    attributes["x"][0]["a"].append(2)
    attributes["y"]["b"][0]["c"] = 3
    assert row == before


def test_a_value_that_holds_itself_or_doubles_at_each_level_is_refused():
    looped, doubled = [], [0]
    looped.append(looped)
    for _ in range(15):
        doubled = [doubled] * 8
    for value in (looped, doubled):
        with pytest.raises(EventError, match=r"nested|limit"):
            encode_row(*layout(["x"]), 0, {"x": value})


def test_too_many_lists_are_refused_wherever_the_buffer_last_grew():
    with pytest.raises(EventError, match="100,000 lists and maps"):
        encode_row(*layout(["text", "x"]), 0, {"text": "x" * 3000, "x": [[]] * 100_001})


def test_lists_that_announce_more_than_is_there_are_refused():
    for data in (b"\x9b" + b"\xff" * 8, b"\x9a\x00\x00\x03\xe8" * 10 + bytes(1000), b"\xbb\x80"):
        for read in (cbor.decode, decode_batch):
            with pytest.raises(ProtocolError):
                read(data)


@only_native
def test_an_event_that_changes_while_it_is_encoded_does_no_harm():
    class Meddler(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            event.clear()
            gc.collect()
            return True

    event = {"a": [1.5] * 3, "b": "".join(["te", "xt"])}
    row = encode_row(("a", "b"), {"a": 0, Meddler("b"): 1}, 0, event)
    assert cbor2.loads(row) == [[1.5] * 3, "text"]


@only_native
def test_nothing_is_leaked_whether_it_works_or_fails():
    names, columns = layout(["a", "b"])
    body = cbor2.dumps([names, [["x" * 30, {"k": [1.5, b"y" * 600]}]] * 2, [b"p", None]])
    arrays = [cbor2.loads(cbor2.dumps(layouts.to_array(frame))) for frame in SAMPLES]

    def use():
        for data in (body, body[:-1], body + b"\0", body.replace(b"k", b"\xff")):
            for _, rows, _ in filter(None, [agree(decode_batch, data)]):
                event = row_to_dict(columns, rows[0])
                for change in ({}, {"c": 1}, {"a": 2**64}, {"a": "\ud800"}):
                    agree(encode_row, names, columns, 0, event | change)
        for name, *values in arrays[:8]:
            for given in (values, [*values[:-1], -1]):
                agree(layouts.read_fields, layouts._BY_NAME[name]._fields, given)

    def blocks_after(rounds):
        for _ in range(rounds):
            use()
        gc.collect()
        return sys.getallocatedblocks() + sys.getrefcount(None)

    # Caches fill at first. A leak would show in every stretch.
    blocks = [blocks_after(60) for _ in range(4)]
    assert min(abs(after - before) for before, after in pairwise(blocks)) < 30
