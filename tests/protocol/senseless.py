"""Frames that have the right types and make no sense, chosen by a fuzzer's bytes."""

import dataclasses
import types
from collections import deque
from functools import cache
from typing import Annotated, Union, get_args, get_origin, get_type_hints

import cbor2

from contrada.covering import reserved
from contrada.protocol import federation, frames
from contrada.protocol.batch import Batch
from contrada.protocol.limits import MAX_NESTING

KINDS = get_args(frames.Frame)
COUNTS = [0, 1, 2, 3, 4095, 4096, 2**31, 2**53, 2**62 - 1, 2**62, 2**63 - 4097, 2**63 - 1]
FLOATS = [0.0, -1.0, 1.0, 0.011, 5e-324, 100.0, 1e12, -1e12, 1e303, -1e303, 1.7e308, -1.7e308]
NAMES = ["", "a", "b", "r", "r", "x", "a!high", "r!low", "r!high", "!low", "a!low!high", "x/y"]
FILTERS = ["", "TRUE", "FALSE", "n > 1", "n = 2 OR k = 'x'", "n >", f'"{reserved.TO}" IS NOT NULL']
TOPICS = ["status", "routes", "explain", "drain", "clock", "horizon", "offers", "listeners", "tree"]
REASONS = ["gone", "expired", "restarted", "lapsed", "denied", "planned"]
TEXTS = [*NAMES, "n", "k", "jobs", "$gaps", "$durables", "set-aside/jobs", "\0", "é" * 300]
TEXTS_BY_FIELD = {
    **dict.fromkeys(["filter", "filters", "within", "added", "removed", "may_publish"], FILTERS),
    **dict.fromkeys(["subscriptions", "advertisements"], FILTERS),
    **dict.fromkeys(["reason", "code"], REASONS),
    "topic": [*TOPICS, "claims"],
    "queue": ["jobs", "x"],
}
COLUMNS = [
    "n",
    "n",
    "k",
    "",
    *sorted(reserved.IMPLICIT),
    reserved.FROM,
    reserved.ID,
    federation.GAP,
]


def nested(depth):
    return [nested(depth - 1)] if depth else 1


VALUES = [
    *(None, True, False, 0, 1, 2, -1, 2**63, 2**64 - 1, -(2**64), 1.5, float("inf"), float("nan")),
    *("", "x", "k", "$gaps", b"", b"x", [], {}, [1], {"x": 1}, ["x/y", 0, None, "gone"]),
    nested(MAX_NESTING),
]
NO_VALUES = [cbor2.undefined, {1: 2}, nested(MAX_NESTING + 1)]

fields_of = cache(get_type_hints)


class Senseless:
    """Once its bytes are used up, it always makes the first choice."""

    def __init__(self, data):
        self._data = deque(data)
        self._seen = deque([0], maxlen=16)
        """Numbers from real frames, so that some requests, rounds and epochs are the right ones."""
        self._focus = self.pick([None] * len(KINDS) + list(KINDS))
        """If there is one, only this kind is spoilt, so that connections last and get further."""

    def __bool__(self):
        return bool(self._data)

    def below(self, count):
        return self._data.popleft() % count if self._data else 0

    def pick(self, choices):
        return choices[self.below(len(choices))]

    def instead_of(self, frame):
        """What arrives when this frame is sent. That is mostly the frame itself."""
        fields = dataclasses.fields(frame)
        self._seen += [x for f in fields if type(x := getattr(frame, f.name)) is int]
        if self._focus and self._focus is not type(frame):
            return [self.make(self._focus), frame] if self.below(32) == 1 else [frame]
        match self.below(8 if self._focus else 32):
            case 1:
                return []
            case 2:
                return [frame, frame]
            case 3:
                return [self.make(self.pick(KINDS)), frame]
            case 4:
                return [frame, self.change(type(frame), frame)]
            case 5 | 6 | 7:
                return [self.change(type(frame), frame)]
        return [frame]

    def make(self, hint, field=""):
        origin, inner = get_origin(hint), get_args(hint)
        if origin is Annotated:
            return self.make(inner[0], field)
        if origin in (Union, types.UnionType):
            return self.make(inner[0], field) if self.below(3) else None
        if origin is list:
            return [self.make(inner[0], field) for _ in range(self.below(4))]
        if origin is tuple:
            return tuple(self.make(each, field) for each in inner)
        if origin is dict:
            keys = ["clock", "tree", "draining", "behind", "nobody", "onward", "offers"]
            return {self.pick(keys): self.pick(VALUES + NO_VALUES) for _ in range(self.below(3))}
        if hint in (Batch, bytes):
            return self._batch() if hint is bytes else Batch(self._batch())
        if hint is int:
            return self.pick(self.pick([COUNTS[:3], COUNTS, self._seen]))
        if hint is str:
            return self.pick(TEXTS_BY_FIELD.get(field, TEXTS))
        if hint in (float, bool):
            return self.pick(FLOATS if hint is float else [False, True])
        return hint(*(self.make(each, name) for name, each in fields_of(hint).items()))

    def change(self, hint, value, field=""):
        """The value, with one part of it made anew."""
        inner = get_args(hint)
        if value is not None and get_origin(hint) in (Union, types.UnionType):
            hint, inner = inner[0], get_args(inner[0])
        if get_origin(hint) in (list, tuple) and value and self.below(3):
            items, at = list(value), self.below(len(value))
            items[at] = self.change(inner[at % len(inner)], items[at], field)
            return items
        is_record = dataclasses.is_dataclass(value)
        if (is_record or hasattr(value, "_replace")) and (fields := fields_of(type(value))):
            name = self.pick(list(fields))
            changed = {name: self.change(fields[name], getattr(value, name), name)}
            return dataclasses.replace(value, **changed) if is_record else value._replace(**changed)
        return self.make(hint, field)

    def _batch(self):
        names = list(dict.fromkeys(self.pick(COLUMNS) for _ in range(self.below(5))))
        rows = [[self.pick(VALUES) for _ in names] for _ in range(1 + self.below(3))]
        payloads = [self.pick([None, b"p"]) for _ in rows] if self.below(2) else None
        flaws = [[[*names, *names], rows, payloads], [names, [], None], [names, [*rows, [1]], None]]
        flaws += [[["n"], [[self.pick(NO_VALUES)]], None], [names, rows, []], names]
        return cbor2.dumps(self.pick(flaws) if self.below(8) == 7 else [names, rows, payloads])
