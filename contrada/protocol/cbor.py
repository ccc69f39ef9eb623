"""CBOR with plain values only, so that decoding what is untrusted builds nothing but data."""

import io
import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NoReturn

import cbor2

from contrada.errors import ProtocolError
from contrada.native import twinned
from contrada.protocol.limits import MAX_CONTAINERS, MAX_NESTING, MAX_VALUES

# A batch, its list of rows and the row itself enclose each value.
_MAX_DEPTH = MAX_NESTING + 3
_BYTES, _TEXT, _ARRAY, _MAP, _TAG = range(2, 7)
# Any run of numbers, simple values and strings of under 24 bytes: all whose first byte says it all.
_SHORT_VALUES = re.compile(
    rb"(?:[\x00-\x17\x20-\x37\x40\x60\xe0-\xf7]++|[\x1b\x3b\xfb].{8}|[\x18\x38\xf8]."
    rb"|[\x19\x39\xf9]..|[\x1a\x3a\xfa].{4}|"
    + b"|".join(rb"[\x%x\x%x].{%d}" % (0x40 + n, 0x60 + n, n) for n in range(1, 24))
    + b")*+",
    re.DOTALL,
).match


class _NoTags(Mapping[int, Callable[..., NoReturn]]):
    """Answers for every tag. Left alone, cbor2 compiles regexes and builds cyclic lists."""

    def __getitem__(self, tag: int) -> Callable[..., NoReturn]:
        def refuse(*_: object) -> NoReturn:
            raise ProtocolError(f"tag {tag} is not allowed")

        return refuse

    def __iter__(self) -> Iterator[int]:
        return iter(())

    def __len__(self) -> int:
        return 0


_NO_TAGS = _NoTags()


@twinned
def encode(value: object) -> bytes:
    return cbor2.dumps(value)


@twinned
def decode(data: bytes) -> Any:
    """The one value that `data` holds, or ProtocolError."""
    stream = io.BytesIO(data)
    decoder = cbor2.CBORDecoder(
        stream,
        semantic_decoders=_NO_TAGS,
        max_depth=_MAX_DEPTH,
        allow_indefinite=False,
        allow_duplicate_keys=False,
        strict_hashable_types=True,
    )
    try:
        value = decoder.decode()
    except cbor2.CBORDecodeError as error:
        reason = str(error.__cause__ or error)
        if "nesting depth" in reason:
            reason = f"a value is nested more than {MAX_NESTING} deep"
        raise ProtocolError(f"bad CBOR: {reason}") from None
    if extra := len(data) - stream.tell():
        raise ProtocolError(f"bad CBOR: {extra} bytes follow the value")
    return value


def excess(data: bytes, *, scale: int = 1, spare: int = 0) -> str | None:
    """The limit that it passes, if any, found without decoding it. `decode` finds other faults.

    Each list and map says how many values it has, so only their heads need reading.
    """
    if len(data) <= MAX_CONTAINERS:
        return None
    values_limit, containers_limit = scale * MAX_VALUES, scale * MAX_CONTAINERS
    values, containers = values_limit + spare, containers_limit + spare
    # Past as many heads as were announced, there is only rubbish after the value.
    at, unread = 0, 1
    while unread and (run := _SHORT_VALUES(data, at)) and (at := run.end()) < len(data):
        kind, length = data[at] >> 5, data[at] & 31
        at += 1
        if length > 27:
            return None
        if length > 23:
            start, at = at, at + (1 << length - 24)
            length = int.from_bytes(data[start:at])
        if kind in (_BYTES, _TEXT):
            at += length
            if at >= len(data):
                return None
        elif kind in (_ARRAY, _MAP, _TAG):
            inside = 1 if kind == _TAG else length * 2 if kind == _MAP else length
            unread += inside
            if (containers := containers - 1) < 0:
                return f"{containers_limit:,} lists and maps"
            if (values := values - inside) < 0:
                return f"{values_limit:,} values"
        unread -= 1
    return None


@lru_cache(maxsize=1024)
def array_head(length: int) -> bytes:
    """What precedes `length` values, each already encoded, to make them an array."""
    number = encode(length)
    return bytes([number[0] | 0x80]) + number[1:]


def split_array(data: bytes) -> tuple[int, bytes]:
    """The length of an array that we encoded ourselves, and its values, still encoded."""
    if (length := data[0] & 31) < 24:
        return length, data[1:]
    end = 1 + (1 << length - 24)
    return int.from_bytes(data[1:end]), data[end:]
