"""A batch from a peer that keeps no rules: only what may come in does, as our broker will take it.

The same bytes are also tried as a durable subscription's announcement.
"""

import cbor2

from contrada.covering.filter import Filter
from contrada.covering.reserved import EXPIRES, FROM, GROUP, ID, KEY, MQTT, PARTIAL, TO, TYPE
from contrada.errors import ProtocolError
from contrada.gateways.cursors import CursorsInMemory
from contrada.gateways.federation.interest import Interest, Summary, filters_in
from contrada.gateways.federation.policy import ImportPolicy, Oversized, Translator
from contrada.protocol.batch import Batch
from contrada.protocol.event import unpack
from contrada.protocol.federation import VIA
from contrada.protocol.frames import Stamp
from contrada.protocol.instant import Instant
from contrada.topology.model import Cluster, PeerCluster

MAX_SIZE = 400
NOW = Instant(0.0, 1e9)
PEERS = {name: PeerCluster(name, "hub", imports=Filter("n < 9")) for name in ("depot", "bank")}
CROSSING = ImportPolicy(Cluster("shop", {}, peers=PEERS), PEERS["depot"])
STAMP = Stamp("depot/hub", 1, 100, "p", 1, 0, 1)
OURS = {TYPE, EXPIRES, MQTT, PARTIAL, FROM, ID, GROUP}
SEEDS = [
    cbor2.dumps(each)
    for each in [
        [["n", KEY, TO], [[1, "k", None], [9, None, None], [2, None, "$gaps"]], [b"x", None, None]],
        [["n", FROM, ID, VIA + "farm"], [[1, "farm/a", "i", True], [2, "shop/a", 1, 1]], None],
        [["n", VIA + "bank", FROM, EXPIRES], [[1, True, "bank/a", 5], [3, None, None, 6]], None],
        [["n", GROUP, "s"], [[1, True, "x" * 150], [2, True, "y" * 150]], None],
        [["n", PARTIAL, "s"], [[1, True, "x" * 150], [2, None, "y" * 150]], None],
        ["n > 1", "n > 2 AND s = 'x'", "n >"],
    ]
]
WORDS = [cbor2.dumps(name) for name in [*sorted(OURS), KEY, TO, VIA + "shop", VIA + "depot"]]


def _check_note(data):
    store = CursorsInMemory()
    (interest := Interest(store, NOW, 60)).announce("key", filters_in(data) or [], 1, NOW)
    texts = interest.texts(set(), True, NOW)
    assert Interest(store, NOW, 60).texts(set(), True, NOW) == texts
    for text in Summary(CROSSING).of(texts):
        assert not Filter(text).matches({"n": 9, "s": "x"})
        assert not Filter(text).matches({"n": 5, "s": "x", VIA + "shop": True})


def check(data):
    _check_note(data)
    try:
        events = unpack(STAMP, None, Batch(data), None)
    except ProtocolError:
        return
    translator = Translator(CROSSING, b"secret", lambda *_: 0)
    count, next_number, by_id = 0, STAMP.sequence, {event.id: event for event in events}
    for piece in translator.translate(events, MAX_SIZE):
        if isinstance(piece, Oversized):
            continue
        assert len(piece.batch.body) <= MAX_SIZE
        imported = unpack(STAMP._replace(stream="shop/hub"), None, Batch(piece.batch.body), None)
        assert piece.number >= next_number
        count, next_number = count + len(imported), piece.number + len(imported)
        for event in imported:
            marks = {name for name in event._source.reserved if event._reserved(name) is not None}
            assert not {VIA + "shop", VIA + "bank"} & marks
            assert {name for name in marks if not name.startswith(VIA)} <= OURS
            assert event.origin.partition("/")[0] not in ("shop", "bank")
            assert event["n"] < 9
            if len(by_id) == len(events):
                sent = by_id[event.id]
                assert repr(event._reserved(PARTIAL)) == repr(sent._reserved(PARTIAL))
                assert (repr(event.to_dict()), event.payload) == (
                    repr(sent.to_dict()),
                    sent.payload,
                )
    assert count + translator.dropped == len(events)
    assert next_number <= STAMP.sequence + len(events)
