"""What the HTTP side reads for itself. The first byte says which of its inputs the rest is."""

import base64
import json
import zlib
from types import SimpleNamespace
from urllib.parse import unquote_plus

import cbor2
from starlette.exceptions import HTTPException

from contrada.client.core.session import Session
from contrada.covering.filter import Filter
from contrada.errors import InputError
from contrada.gateways.http import tickets
from contrada.gateways.http.bodies import json_line, parse_object
from contrada.gateways.http.options import PUBLISHING, SUBSCRIBING, Options
from contrada.gateways.http.posted import Body
from contrada.gateways.http.remote_subscription import RemoteSubscription
from contrada.protocol import frames, wire
from contrada.protocol.instant import Instant
from contrada.topology.model import Cluster, User

USER = User("u", "secret")
CLUSTER = Cluster("c", {}, users={"u": USER})
SERVER = SimpleNamespace(cluster=CLUSTER, knows=("a", "b").__contains__)
TICKET = tickets.issue(CLUSTER, USER, Filter("n > 1"), 10**11)
RECORD = [1, None, False, 1, [["a", 1]], [["gone", 1, 1], ["b!low", 1, 5]], [[b"w", [0, 1, 2]]]]


def _bookmark(record, step=0):
    whole = zlib.crc32(b"c/" + record).to_bytes(4) + record
    return f"1.{base64.urlsafe_b64encode(whole).rstrip(b'=').decode()}.{step}"


def _body(data):
    try:
        events = list(Body(data).events())
    except InputError:
        events = None
    try:
        whole = json.loads(data, object_pairs_hook=_refusing_repeats)
        data.decode(json.detect_encoding(data))
    except (ValueError, RecursionError):
        return
    expected = whole if isinstance(whole, list) else [whole]
    assert repr(events) == repr(expected if all(type(e) is dict for e in expected) else None)


def _refusing_repeats(pairs):
    if len(dict(pairs)) < len(pairs):
        raise ValueError
    return dict(pairs)


def _subscribe(options):
    """A broker must be able to read what it is then sent, and the first id must be taken back."""
    follower = RemoteSubscription(SERVER, options, options.text("last_event_id"))
    session, now = Session("http", 1), Instant(1000.0, 2e9)
    session.connected()
    session.receive([frames.Welcome(frames.NEWEST_VERSION, [], "c", "a", 2.0, 2**20, 1, True)], now)
    session.subscribe([str(follower.filter)], follower._spec, now)
    sent = session.take_frames(now)
    assert len(list(wire.FrameReader().feed(b"".join(map(wire.encode, sent))))) == len(sent)
    json_line([[gap.origin, gap.start] for gap in follower._gaps])
    try:
        RemoteSubscription(SERVER, options, follower._bookmark.here())
    except InputError as error:
        raise AssertionError("its own id is refused") from error


def _use(options):
    options.for_publish()
    _subscribe(options)


def _query(data):
    options = Options.of_query(data, PUBLISHING + SUBSCRIBING)
    for pair in data.decode().split("&"):
        if pair.startswith("filter="):
            assert options.text("filter") == unquote_plus(pair[7:], errors="strict")
    _use(options)


def _message(data):
    _use(Options(parse_object(data.decode(errors="replace")), PUBLISHING + SUBSCRIBING))


def _record(data):
    """Behind its checksum, which anybody can work out."""
    _subscribe(Options({"last_event_id": _bookmark(data[1:], *data[:1])}, SUBSCRIBING))


def _ticket(data):
    ticket, _, text = data.decode(errors="replace").partition(" ")
    try:
        token, _ = tickets.redeem(CLUSTER, ticket, Filter(text))
    except HTTPException:
        return
    assert (token, ticket, Filter(text)) == (USER.token, TICKET, Filter("n > 1"))


CHECKS = [_body, _query, _message, _record, _ticket]
SEEDS = [
    b'\0{"n": 1, "s": "\\u00e9"}\r\n{"n": [2.5, null]}\n',
    b"\0" + '[{"n": 1},\r\n {"é": {"m": true}}]'.encode("utf-16"),
    b"\1filter=a+%3D+:x&params=%7B%22x%22:1%7D&since=10m&latest_by=a,b&envelope=true",
    b"\1priority=high&ttl=30s&retain_key=%C3%A9&since=2026-01-31T09:00:00Z",
    b"\1current=true&last_event_id=" + _bookmark(cbor2.dumps(RECORD), 3).encode(),
    b'\2{"filter": "a IN (:x)", "params": {"x": [1]}, "ttl": 1.5, "since": "2d", "current": false}',
    b'\2{"priority": "low", "retain_key": "k", "latest_by": "a", "since": "1970-01-01T00:00Z"}',
    b"\3\2" + cbor2.dumps(RECORD),
    b"\4" + TICKET.encode() + b" n > 1",
]
WORDS = [b"1e999", b"NaN", b"\\ud800", b"%FF", b"true", b"[]", b"{}", b"9" * 20, b"0001-", b"9999-"]
WORDS += [cbor2.dumps(2**63 - 1), cbor2.dumps(-1), b"+23:59", b"\xef\xbb\xbf"]


def check(data):
    try:
        CHECKS[(data or b"\0")[0] % len(CHECKS)](data[1:])
    except InputError as error:
        json_line({"error": str(error)})
