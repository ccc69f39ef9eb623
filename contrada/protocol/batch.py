"""The batch: events that share one list of names. It is the unit of routing.

Its body is the CBOR array `[names, rows, payloads]`. A row has a value or null for each name;
`payloads` is null, or has bytes or null for each row. A batch decodes and encodes itself at most
once each, and only when asked, so a broker forwards a whole one untouched.
"""

import json
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import chain, compress
from operator import itemgetter
from typing import Any, NamedTuple

from contrada.covering.language.selection import Selection
from contrada.covering.reserved import FORGET, KEY, TRIMMED
from contrada.errors import ProtocolError
from contrada.native import twinned
from contrada.protocol import cbor
from contrada.protocol.limits import MAX_BATCH_EVENTS, MAX_KEY_LENGTH

SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
# A batch's three parts, its rows and their payloads.
_ENVELOPE_VALUES = 3 + 2 * MAX_BATCH_EVENTS


class Contents(NamedTuple):
    names: tuple[str, ...]
    rows: list[list[Any]]
    payloads: list[bytes | None] | None


class Batch:
    __slots__ = ("_body", "_contents", "_kept")

    def __init__(self, body: bytes = b"", contents: Contents | None = None) -> None:
        self._body = body
        self._contents = contents
        self._kept: list[Selection | None] | None = None

    @classmethod
    def joined(cls, parts: Sequence["Batch"]) -> "Batch":
        """Parts of one batch, together again."""
        each = [part.contents for part in parts]
        payloads = [p for part in each for p in part.payloads or [None] * len(part.rows)]
        rows = [row for part in each for row in part.rows]
        return cls(contents=Contents(each[0].names, rows, payloads if each[0].payloads else None))

    @property
    def body(self) -> bytes:
        if not self._body:
            self._body = cbor.encode(self._contents)
        return self._body

    @property
    def contents(self) -> Contents:
        """The events, or ProtocolError if the body is not a batch."""
        if self._contents is None:
            names, rows, payloads = decode_batch(self._body)
            if not 0 < len(rows) <= MAX_BATCH_EVENTS:
                raise ProtocolError(
                    f"a batch must have 1 to {MAX_BATCH_EVENTS:,} rows, not {len(rows):,}"
                )
            self._contents = Contents(names, rows, payloads)
        return self._contents

    @property
    def forgets(self) -> bool:
        """Whether it lists retained keys to forget, and so holds no events."""
        return self.contents.names == (FORGET,)

    @property
    def kept(self) -> list[Selection | None] | None:
        """If any row has been trimmed: what each has kept, or None for one that is whole.

        The last name then lists the selections, in JSON, and each row ends with the number of its.
        """
        names, rows, _ = self.contents
        if not (names and names[-1].startswith(TRIMMED)):
            return None
        if self._kept is None:
            try:
                listed = _selections(names[-1])
                self._kept = [None if row[-1] is None else listed[row[-1]] for row in rows]
            except (ValueError, TypeError, LookupError, RecursionError):
                raise ProtocolError("a trimmed batch must say what each row has kept") from None
        return self._kept

    @property
    def excess(self) -> str | None:
        """Why it would cost too much to decode. Asked only where a batch enters the cluster.

        Release 0.1 had no such limit, and what it logged must still cross links and be delivered.
        """
        limit = cbor.excess(self.body, spare=_ENVELOPE_VALUES)
        return limit and f"an event or a transaction is over the limit of {limit}: split it"

    def check_new(self) -> None:
        """For a batch that is being published, and whose keys its origin will keep."""
        if excess := self.excess:
            raise ProtocolError(excess)
        names = self.contents.names
        if names and names[-1].startswith(TRIMMED):
            raise ProtocolError("only a broker may trim events")
        if KEY not in names and FORGET not in names:
            return
        keys = self.column(FORGET if self.forgets else KEY)
        length = max((len(key) for key in keys if type(key) is str), default=0)
        if length > MAX_KEY_LENGTH:
            raise ProtocolError(
                f"a key of {length:,} characters is over the limit of {MAX_KEY_LENGTH:,}"
            )

    def column(self, name: str) -> list[Any]:
        names, rows, _ = self.contents
        if name not in names:
            return [None] * len(rows)
        return list(map(itemgetter(names.index(name)), rows))

    def part(self, positions: Sequence[int]) -> "Batch":
        """The events at these ascending positions."""
        names, rows, payloads = self.contents
        if len(positions) == len(rows):
            return self
        kept_payloads = payloads and [payloads[position] for position in positions]
        kept_rows = [rows[position] for position in positions]
        return Batch(contents=Contents(names, kept_rows, kept_payloads))

    def without_unused_names(self) -> "Batch":
        """The names of a batch include those of the publisher's other events."""
        names, rows, payloads = self.contents
        used = [column.count(None) < len(rows) for column in zip(*rows, strict=True)]
        if all(used):
            return self
        kept_rows = [list(compress(row, used)) for row in rows]
        return Batch(contents=Contents(tuple(compress(names, used)), kept_rows, payloads))


@lru_cache(maxsize=256)
def _selections(name: str) -> list[Selection]:
    listed = json.loads(name.removeprefix(TRIMMED))
    if not all(paths and all(p and _is_list_of(p, {str}) for p in paths) for paths in listed):
        raise ValueError
    return [Selection.of(map(tuple, paths)) for paths in listed]


def kept_name(selections: list[Selection]) -> str:
    """The last name of a batch whose rows have kept these."""
    return TRIMMED + json.dumps(list(map(sorted, selections)), separators=(",", ":"))


@twinned
def decode_batch(body: bytes) -> tuple[tuple[str, ...], list[list[Any]], list[bytes | None] | None]:
    if type(value := cbor.decode(body)) is not list or len(value) != 3:
        raise ProtocolError("a batch must be [names, rows, payloads]")
    names, rows, payloads = value
    if not _is_list_of(names, {str}) or len(set(names)) != len(names):
        raise ProtocolError("a batch's names must be distinct strings")
    if not _is_list_of(rows, {list}):
        raise ProtocolError("a batch's rows must be a list of lists")
    if not {len(names)}.issuperset(map(len, rows)):
        raise ProtocolError(f"each row of this batch must have {len(names)} values, one per name")
    if not SCALARS.issuperset(map(type, chain.from_iterable(rows))):
        _check_values(rows)
    if payloads is not None and not (
        _is_list_of(payloads, {bytes, type(None)}) and len(payloads) == len(rows)
    ):
        raise ProtocolError("a batch's payloads must be null, or bytes or null for each row")
    return tuple(names), rows, payloads


def _is_list_of(value: object, kinds: set[type]) -> bool:
    return type(value) is list and kinds.issuperset(map(type, value))


def _check_values(values: Collection[object]) -> None:
    for value in values:
        if type(value) is list:
            _check_values(value)
        elif type(value) is dict:
            if not {str}.issuperset(map(type, value)):
                raise ProtocolError("the keys of a map in an event must be strings")
            _check_values(value.values())
        elif type(value) not in SCALARS:
            raise ProtocolError(f"an event cannot hold the CBOR value {value!r}")
