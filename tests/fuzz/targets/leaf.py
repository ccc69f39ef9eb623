"""Each twin in the native leaf gives what its Python does, and the same errors."""

import math

import cbor2

from contrada.client.core.sending import rows
from contrada.errors import Error
from contrada.native import PLAIN
from contrada.protocol import batch, cbor, event, layouts
from tests.compatibility.samples import BATCH, SAMPLES

SEEDS = [
    BATCH.body,
    cbor2.dumps([["a", "b"], [["x", 1.5], ["x", [{"k": b"\0"}]], ["é", None]], [b"p", None, b""]]),
    cbor2.dumps({"n": -(2**63), "text": "größe" * 200, "list": [[], {}, True, 2**64 - 1]}),
    *(cbor2.dumps(layouts.to_array(frame)) for frame in SAMPLES),
]
WORDS = [
    *map(cbor2.dumps, [2**63, -(2**63) - 1, math.inf, math.nan, None, [], {}, cbor2.undefined]),
    *(b"\xc2", b"\x9f", b"\xff", b"\xf9\x3c\x00", b"\xfa\x7f\xc0\x00\x01", b"\x9b" + b"\xff" * 8),
    *(b"\x81" * 16, b"\x81" * 33, b"\xa2\x61k\x01\x61k\x02", b"\x63\xed\xa0\x80", b"\x19\x00\x01"),
]


def agree(twin, *arguments):
    """Returns the result, or None after an error. By repr, 1 is not True, and NaN is itself."""
    outcomes = []
    for version in (PLAIN[twin.__name__], twin):
        try:
            outcomes.append(version(*arguments))
        except Error as error:
            outcomes.append(error.with_traceback(None))
    assert shown(outcomes[0]) == shown(outcomes[1])
    return None if isinstance(outcomes[1], Error) else outcomes[1]


def shown(value):
    if type(value) is list:
        return repr([each.body if type(each) is batch.Batch else each for each in value])
    return repr(value)


def check(data):
    value = agree(cbor.decode, data)
    if b"\xff" not in data:  # cbor2 reads a stray "break" as an object that it cannot write.
        agree(cbor.encode, value)
    if type(value) is dict:
        check_event(value)
    elif type(value) is list and value and type(value[0]) is str and value[0] in layouts._BY_NAME:
        agree(layouts.read_fields, layouts._BY_NAME[value[0]]._fields, value[1:])
    names, table, _ = agree(batch.decode_batch, data) or ((), [], None)
    columns = {name: at for at, name in enumerate(names)}
    for row in table:
        check_event(agree(event.row_to_dict, columns, row))


def check_event(attributes):
    names = ("absent", *(name for name in attributes if type(name) is str))
    names = tuple(dict.fromkeys(names))
    for known in (names, names[:-1]):
        columns = {name: at for at, name in enumerate(known)}
        agree(rows.encode_row, known, columns, 0, attributes)
