"""CBOR from a stranger: plain values only, so that decoding builds nothing but data."""

import io
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import cbor2

from contrada.errors import ProtocolError
from contrada.protocol.limits import MAX_NESTING

# A batch, its list of rows and the row itself enclose each value.
_MAX_DEPTH = MAX_NESTING + 3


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


def array_head(length: int) -> bytes:
    """What precedes `length` values, each already encoded, to make them an array."""
    number = cbor2.dumps(length)
    return bytes([number[0] | 0x80]) + number[1:]
