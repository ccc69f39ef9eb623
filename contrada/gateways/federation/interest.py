"""What this cluster wants of a peer. Leaving a filter out too early would lose events.

It is the filters of open subscriptions, of those that have just gone, and of announced durable
ones. All are stored, as a broker that restarts does not know at once who wants what.
"""

import math
from collections.abc import Set

import cbor2

from contrada.client.core.state import State
from contrada.covering.filter import EVERYTHING, Filter
from contrada.covering.tables.covering_set import CoveringSet
from contrada.errors import ProtocolError
from contrada.gateways.federation.policy import ImportPolicy
from contrada.protocol import cbor
from contrada.protocol.instant import Instant

ALL = frozenset({str(EVERYTHING)})
MAX_DURABLES = 10_000
MAX_KEYS = 100_000
"""Past the first limit, one asks for everything. Past this, its owner is not remembered."""
# A filter that is lost with a link may be withdrawn just before word of the failure comes.
LINGER_SECONDS = 1.0

_MAX_FILTERS = 10_000
_SAVE_CLOCK_SECONDS = 10.0
_STORED_FILTERS, _STORED_DURABLES = "filters", "notes"
_STORED_CLOCK, _STORED_LAPSED = "clock", "lapsed"
_OVERFLOW = ""


class Interest:
    def __init__(self, store: State, now: Instant, grace_seconds: float) -> None:
        self.was_refused = False
        """The peer would not take the filters, and so is asked for all that may come in."""
        self._store = store
        self._grace_seconds = grace_seconds
        self._stored = frozenset(cbor2.loads(store.load_cursor(_STORED_FILTERS) or b"\x80"))
        self._wanted: Set[str] = frozenset()
        self._was_known = True
        self._lingering = dict.fromkeys(self._stored, now.steady + grace_seconds)
        self._durables: dict[str, tuple[list[str], float]]
        """Filters, and until when by `_clock`."""
        self._durables = cbor2.loads((durables := store.load_cursor(_STORED_DURABLES)) or b"\xa0")
        self.is_new = durables is None
        """No announcement can have lapsed yet."""
        self._lapsed: dict[str, None] = cbor2.loads(store.load_cursor(_STORED_LAPSED) or b"\xa0")
        """The keys of the latest announcements to lapse, oldest first."""
        self._durable_filters: frozenset[str] | None = None
        self._next_expiry = math.inf
        clock = store.load_cursor(_STORED_CLOCK)
        self._clock_less_steady = (cbor2.loads(clock) if clock else now.wall) - now.steady
        self._clock_saved_at = -math.inf

    def holds(self, key: str) -> bool:
        return key in self._durables

    def has_lapsed(self, key: str) -> bool:
        return key in self._lapsed and key not in self._durables

    def announce(
        self, key: str, filters: list[str], seconds: float, now: Instant, is_old: bool = False
    ) -> None:
        """Record a durable subscription's filters for so many seconds.

        An old announcement's time may have been cut short by a step of its origin's clock.
        """
        end = self._clock(now) + seconds
        if key not in self._durables and len(self._durables) >= MAX_DURABLES and filters:
            filters = list(ALL)
            if len(self._durables) >= MAX_KEYS:
                key, is_old = _OVERFLOW, True
        if is_old and key in self._durables:
            end = max(end, self._durables[key][1])
        if filters:
            self._durables[key] = filters, end
        else:
            self._durables.pop(key, None)
        self._durable_filters = None

    def texts(self, wanted: Set[str], is_known: bool, now: Instant) -> frozenset[str]:
        """The filters to ask for. Without `is_known`, `wanted` is only the broker's caution."""
        if is_known:
            # A broker that was out of reach may have restarted, and forgotten whom it waited for.
            until = now.steady + (LINGER_SECONDS if self._was_known else self._grace_seconds)
            for text in self._wanted - wanted:
                self._lingering[text] = max(until, self._lingering.get(text, 0))
            self._wanted = wanted
        self._was_known = is_known
        self._lingering = {text: end for text, end in self._lingering.items() if end > now.steady}
        if (known := frozenset(self._lingering).union(self._wanted)) != self._stored:
            self._store.save_cursor(_STORED_FILTERS, cbor2.dumps(sorted(known)))
            self._stored = known
        texts = known.union(wanted, self._durable_texts(self._clock(now)))
        return ALL if len(texts) > _MAX_FILTERS else texts

    def forget(self) -> None:
        for name in (_STORED_FILTERS, _STORED_DURABLES, _STORED_LAPSED):
            self._store.delete_cursor(name)

    def _clock(self, now: Instant) -> float:
        """It stands still while the broker is down, as only the wall clock could say how long."""
        return float(self._clock_less_steady + now.steady)

    def _durable_texts(self, clock: float) -> frozenset[str]:
        if self._durables and clock > self._clock_saved_at + _SAVE_CLOCK_SECONDS:
            self._store.save_cursor(_STORED_CLOCK, cbor2.dumps(clock))
            self._clock_saved_at = clock
        if self._durable_filters is None or self._next_expiry <= clock:
            durables = {key: each for key, each in self._durables.items() if each[1] > clock}
            if lapsed := self._durables.keys() - durables.keys():
                self.is_new = False
                self._lapsed = dict.fromkeys([*self._lapsed, *lapsed][-MAX_DURABLES:])
                self._store.save_cursor(_STORED_LAPSED, cbor2.dumps(self._lapsed))
            self._durables = durables
            self._store.save_cursor(_STORED_DURABLES, cbor2.dumps(durables))
            self._next_expiry = min((end for _, end in durables.values()), default=math.inf)
            self._durable_filters = frozenset(
                text for texts, _ in durables.values() for text in texts
            )
        return self._durable_filters


def filters_in(announcement: bytes) -> list[str] | None:
    """None if it is no announcement."""
    try:
        filters = None if cbor.excess(announcement) else cbor.decode(announcement)
    except ProtocolError:
        return None
    is_sound = isinstance(filters, list) and all(type(each) is str for each in filters)
    return filters if is_sound else None


class Summary:
    """The fewest filters that ask a peer for all that some texts want of it."""

    def __init__(self, policy: ImportPolicy) -> None:
        self._policy = policy
        self._narrowed: dict[str, Filter | None] = {}
        self._set: CoveringSet[Filter] = CoveringSet()
        self._filters: list[str] = []

    def of(self, texts: frozenset[str]) -> list[str]:
        if texts != self._narrowed.keys():
            for text in texts - self._narrowed.keys():
                self._narrowed[text] = narrowed = self._policy.narrow(text)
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
