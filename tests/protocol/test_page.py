"""docs/protocol.md gives every frame as the code has it, and its exchange is a real one."""

import dataclasses
import json
import re
import textwrap
import types
from pathlib import Path
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import cbor2

from contrada.covering import reserved
from contrada.protocol import bounds, federation, frames, wire
from contrada.protocol.batch import Batch
from contrada.protocol.instant import Instant
from contrada.protocol.layouts import wire_name
from contrada.protocol.priorities import Rank
from contrada.router.core import inputs
from contrada.router.core.effects import Send
from contrada.router.core.router import Router
from contrada.router.core.storage import no_history
from contrada.topology.model import Broker, Cluster

PAGE = (Path(__file__).parents[2] / "docs" / "protocol.md").read_text(encoding="utf-8")
BOUNDED = {
    getattr(bounds, name): name.lower()
    for name in ("Id", "Name", "Offset", "First", "Time", "Lead")
} | {bounds.Published: "published", Rank: "priority"}
PLAIN = {int: "int", float: "float", str: "text", bytes: "bytes", bool: "bool", Batch: "batch"}


def spell(hint, records):
    """A type in the page's notation. Named tuples that it meets are added to `records`."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return BOUNDED[hint]
    if origin is None:
        if issubclass(hint, tuple):
            records.append(hint)
        return (PLAIN | {Any: "any", types.NoneType: "null"}).get(hint, hint.__name__)
    inner = [spell(part, records) for part in parts]
    if origin in (Union, types.UnionType):
        return f"{inner[0]}?" if inner[1:] == ["null"] else "|".join(inner)
    shape = {list: "[{}]", tuple: "({})", dict: "{{{}}}"}[origin]
    return shape.format((": " if origin is dict else ", ").join(inner))


def defaults_of(kind):
    if not dataclasses.is_dataclass(kind):
        return kind._field_defaults
    given = {
        f.name: f.default if f.default_factory is dataclasses.MISSING else f.default_factory()
        for f in dataclasses.fields(kind)
    }
    return {name: value for name, value in given.items() if value is not dataclasses.MISSING}


def signatures():
    found, waiting = {}, list(get_args(frames.Frame))
    while waiting:
        kind = waiting.pop()
        defaults = {name: f" = {show(value)}" for name, value in defaults_of(kind).items()}
        fields = ", ".join(
            f"{name}: {spell(hint, waiting)}{defaults.get(name, '')}"
            for name, hint in get_type_hints(kind, include_extras=True).items()
        )
        found[wire_name(kind)] = f"{wire_name(kind)}({fields})"
    return found


def show(value):
    """CBOR's diagnostic notation, in which all bytes here are batches."""
    if isinstance(value, bytes):
        return f"<<{show(cbor2.loads(value))}>>" if value else "h''"
    return f"[{', '.join(map(show, value))}]" if isinstance(value, list) else json.dumps(value)


def blocks():
    return re.findall(r"```text\n(.*?)```", PAGE, re.DOTALL)


def entries(block):
    """Each starts at the margin, and may go on indented."""
    return [" ".join(entry.split()) for entry in re.split(r"\n(?=\S)", block.strip())]


def test_every_frame_is_listed_with_its_fields_types_and_defaults():
    listed = [entry for block in blocks() if block[0] != ">" for entry in entries(block)]
    assert sorted(listed) == sorted(signatures().values())


def test_every_frame_and_reserved_name_is_explained():
    explained = " ".join(re.findall(r"^\| (`.*?) \|", PAGE, re.MULTILINE))
    values = [v for module in (reserved, federation) for v in vars(module).values()]
    names = [name for name in values if isinstance(name, str) and name.startswith("$contrada")]
    names += [wire_name(kind) for kind in get_args(frames.Frame)]
    assert [name for name in names if f"`{name}" not in explained] == []


def test_every_bound_is_stated():
    for hint, name in BOUNDED.items():
        [row] = re.findall(rf"^\| `{name}` \|.*", PAGE, re.MULTILINE)
        assert f" {get_args(hint)[1].limit:,}" in row


def exchange(sent):
    """What a new broker answers to each of these frames' bytes, laid out as on the page."""
    now = Instant(0.0, 1_800_000_000.0)
    cluster = Cluster("shop", {"hub": Broker("hub")}, ())
    router = Router(cluster, "hub", no_history(int(now.wall * 1e6)), now)
    lines, connection = [], 0
    for data in sent:
        if cbor2.loads(data[4:])[0] == "Hello":
            router.step(inputs.Connected(connection := connection + 1, "here"), now)
        effects = router.step(inputs.Received(connection, wire.FrameReader().feed(data)), now)
        while router.deadline <= now.steady:
            effects += router.step(inputs.Tick(), now)
        answers = [("<", wire.encode(each.frame)) for each in effects if type(each) is Send]
        for arrow, each in [(">", data), *answers]:
            lines.append(f"{arrow} {show(cbor2.loads(each[4:]))}")
            lines += [f"  {line}" for line in textwrap.wrap(each.hex(" ", -4), 96)]
    return "\n".join(lines) + "\n"


def test_the_exchange_is_what_a_broker_does_with_those_bytes():
    shown = "".join(block for block in blocks() if block[0] == ">")
    sent = re.findall(r"^>.*\n((?:  .*\n)+)", shown, re.MULTILINE)
    assert len(sent) > 5
    assert exchange(map(bytes.fromhex, sent)) == shown
