"""What this cluster wants of a peer. Leaving a filter out too early would lose events."""

import math
from collections.abc import Set

import cbor2

from contrada.client.core.state import State
from contrada.covering.filter import EVERYTHING, Filter
from contrada.covering.tables.covering_set import CoveringSet
from contrada.errors import ProtocolError
from contrada.gateways.federation.crossing import Crossing
from contrada.protocol import cbor
from contrada.protocol.instant import Instant
from contrada.router.core.edge.absences import ABSENCE_SECONDS

ALL = frozenset({str(EVERYTHING)})
MAX_NOTES = 10_000
# A filter that is lost with a link may be withdrawn just before word of the failure comes.
LINGER_SECONDS = 1.0

_MAX_FILTERS = 10_000
_STORED_FILTERS, _STORED_NOTES = "filters", "notes"
_OVERFLOW = ""


class Interest:
    """The filters of open subscriptions, of those just gone, and of durable ones."""

    def __init__(self, store: State, now: Instant) -> None:
        self.was_refused = False
        """The peer would not take the filters, and so is asked for all that may come in."""
        self._store = store
        self._stored = frozenset(cbor2.loads(store.load_cursor(_STORED_FILTERS) or b"\x80"))
        self._wanted: Set[str] = frozenset()
        self._was_known = True
        self._leaving = dict.fromkeys(self._stored, now.steady + ABSENCE_SECONDS)
        self._notes: dict[str, tuple[list[str], float]]
        """Filters, and until when by the wall clock."""
        self._notes = cbor2.loads(store.load_cursor(_STORED_NOTES) or b"\xa0")
        self._noted: frozenset[str] | None = None
        self._next_expiry = math.inf

    def note(self, key: str, payload: bytes, expires_at: float) -> None:
        try:
            filters = None if cbor.excess(payload) else cbor.decode(payload)
        except ProtocolError:
            return
        if not (isinstance(filters, list) and all(type(each) is str for each in filters)):
            return
        if not filters:
            self._notes.pop(key, None)
        elif key in self._notes or len(self._notes) < MAX_NOTES:
            self._notes[key] = filters, expires_at
        else:
            earlier = self._notes.get(_OVERFLOW, ([], expires_at))[1]
            self._notes[_OVERFLOW] = list(ALL), max(earlier, expires_at)
        self._noted = None

    def texts(self, wanted: Set[str], is_known: bool, now: Instant) -> frozenset[str]:
        """Without `is_known`, `wanted` is only the broker's caution."""
        if is_known:
            # A broker that was out of reach may have restarted, and forgotten whom it waited for.
            until = now.steady + (LINGER_SECONDS if self._was_known else ABSENCE_SECONDS)
            for text in self._wanted - wanted:
                self._leaving[text] = max(until, self._leaving.get(text, 0))
            self._wanted = wanted
        self._was_known = is_known
        self._leaving = {text: end for text, end in self._leaving.items() if end > now.steady}
        if (known := frozenset(self._leaving).union(self._wanted)) != self._stored:
            self._store.save_cursor(_STORED_FILTERS, cbor2.dumps(sorted(known)))
            self._stored = known
        texts = known.union(wanted, self._durable_texts(now.wall))
        return ALL if len(texts) > _MAX_FILTERS else texts

    def forget(self) -> None:
        self._store.delete_cursor(_STORED_FILTERS)
        self._store.delete_cursor(_STORED_NOTES)

    def _durable_texts(self, wall: float) -> frozenset[str]:
        if self._noted is None or self._next_expiry <= wall:
            notes = self._notes = {key: n for key, n in self._notes.items() if n[1] > wall}
            self._store.save_cursor(_STORED_NOTES, cbor2.dumps(notes))
            self._next_expiry = min((end for _, end in notes.values()), default=math.inf)
            self._noted = frozenset(text for texts, _ in notes.values() for text in texts)
        return self._noted


class Summary:
    """The fewest filters that ask a peer for all that some texts want of it."""

    def __init__(self, crossing: Crossing) -> None:
        self._crossing = crossing
        self._narrowed: dict[str, Filter | None] = {}
        self._set: CoveringSet[Filter] = CoveringSet()
        self._filters: list[str] = []

    def of(self, texts: frozenset[str]) -> list[str]:
        if texts != self._narrowed.keys():
            for text in texts - self._narrowed.keys():
                self._narrowed[text] = narrowed = self._crossing.narrow(text)
                if narrowed:
                    self._set.add(narrowed)
            for text in self._narrowed.keys() - texts:
                if narrowed := self._narrowed.pop(text):
                    self._set.remove(narrowed)
            while not self._set.settle(_MAX_FILTERS):
                pass
            self._set.changes()
            self._filters = sorted(map(str, self._set.maximal()))
        return self._filters
