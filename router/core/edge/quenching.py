"""Telling publishers what is wanted of their advertisements.

A client may act on what it was told only while it holds a *lease*. It counts that from when it
asked, and we from when its request came, so its own ends first. A change is in force once each
client concerned has heard of it, or its lease has run out. So a frozen client holds others up once,
briefly, and on waking knows that it must quench nothing.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import EVERYTHING
from contrada.errors import ProtocolError
from contrada.protocol.frames import Done, Heard, Lease, Unwatch, Wanted, Watch
from contrada.protocol.limits import LEASE_SECONDS, MAX_WATCHES
from contrada.router.core.context import Context
from contrada.router.core.edge.certainty import Certainty
from contrada.router.core.edge.clients import Client
from contrada.router.core.edge.demand import ALL, MAX_TOLD, Demand, Demands, bounded
from contrada.router.core.edge.spans import Spans
from contrada.router.core.logs.quenched import QuenchLog
from contrada.router.core.routing.propagation import Propagation
from contrada.router.core.routing.table import Table, Work

_RECHECK_SECONDS = 0.25


@dataclass(eq=False, slots=True)
class _Watcher:
    client: Client
    watches: dict[int, "_Watch"] = field(default_factory=dict)
    heard: int = 0
    lease_ends: float = -math.inf


@dataclass(eq=False, slots=True)
class _Watch:
    watcher: _Watcher
    advertisement: int
    serial: int
    spans: Spans
    quenches: bool = False
    told: frozenset[str] = ALL
    demand: Demand | None = None


class Quenching:
    """To `Propagation` it is one more link, with rounds of its own."""

    def __init__(
        self,
        context: Context,
        table: Table,
        propagation: Propagation,
        certainty: Certainty,
        log: QuenchLog,
    ) -> None:
        self.round_sent = 0
        self._context = context
        self._table = table
        self._propagation = propagation
        self._certainty = certainty
        self._log = log
        self._demands = Demands(table)
        self._watchers: dict[Client, _Watcher] = {}
        self._watches: dict[Demand, dict[_Watch, None]] = {}
        self._unheard: deque[tuple[int, _Watcher, float]] = deque()
        """A round, who must hear of it, and until when."""
        self._was_known = self._rechecking = False
        certainty.on_change = self._stir

    @property
    def round_in_force(self) -> int:
        while self._unheard:
            round, watcher, deadline = self._unheard[0]
            if watcher.heard < round and self._context.now.steady < deadline:
                return round - 1
            self._unheard.popleft()
        return self.round_sent

    @property
    def is_idle(self) -> bool:
        return not self._watches and self.round_in_force == self.round_sent

    def receive(self, client: Client, frame: Watch | Unwatch | Heard) -> None:
        watcher = self._watchers.setdefault(client, _Watcher(client))
        if isinstance(frame, Heard):
            self._renew(watcher, frame)
        elif isinstance(frame, Watch):
            self._watch(watcher, frame)
        elif watch := watcher.watches.pop(frame.advertisement, None):
            watch.spans.close(is_reported=True)
            self._propagation.submit(self._close(watch))

    def forget(self, client: Client) -> None:
        if watcher := self._watchers.pop(client, None):
            watcher.heard = self.round_sent
            while watcher.watches:
                _, watch = watcher.watches.popitem()
                watch.spans.close(is_reported=client.has_left)
                self._propagation.submit(self._close(watch))

    def send_changes(self) -> Work:
        changed: list[Demand] = []
        yield from self._demands.settle(changed)
        # Some strategies send events over a link without being told what is wanted beyond it.
        is_known = self._certainty.is_sure and not any(
            link.takes_all_events for link in self._table.links
        )
        if is_known != self._was_known:
            self._was_known, changed = is_known, list(self._watches)
        for demand in changed:
            for watch in self._watches.get(demand, ()):
                # One whose lease is over is told when it asks for another.
                if self._context.now.steady < watch.watcher.lease_ends:
                    self._tell(watch)
                elif self._texts_for(watch) != watch.told:
                    watch.spans.end_now(is_reported=False)
        if not self._certainty.is_sure and not self._rechecking:
            self._rechecking = True
            self._context.after(_RECHECK_SECONDS, self._recheck)

    def _renew(self, watcher: _Watcher, heard: Heard) -> None:
        if heard.round > self.round_sent:
            raise ProtocolError(f"round {heard.round} was not sent")
        watcher.heard = heard.round
        quenched = dict(heard.quenched)
        for watch in watcher.watches.values():
            watch.spans.on_heard(heard.round, quenched.get(watch.advertisement))
            if self._context.now.steady >= watcher.lease_ends or watch.quenches:
                self._tell(watch)
        watcher.lease_ends = self._context.now.steady + LEASE_SECONDS
        watcher.client.channel.send(Lease(heard.microseconds))
        if self._unheard:
            self._stir()

    def _watch(self, watcher: _Watcher, request: Watch) -> None:
        client, number = watcher.client, request.advertisement
        client.begin_request()
        is_full = number not in watcher.watches and len(watcher.watches) == MAX_WATCHES
        offer = client.offers.by_number.get(number)
        if offer is None or is_full or (request.if_cheap and len(self._table.filters) > MAX_TOLD):
            client.answer(Done(request.request))
            return
        new = _Watch(watcher, number, request.serial, Spans(self._context, self._log))
        watch = watcher.watches.setdefault(number, new)
        watch.quenches = request.quenches
        # Until it is told otherwise, the client takes everything to be wanted.
        done = partial(client.answer, Done(request.request))
        answer = partial(self._answer, watch, self._propagation.limit_wait(done, done))

        def start() -> None:
            self._propagation.submit(self._open(watch, offer))
            self._propagation.after_sending(answer)

        # Until its advertisement is in force, far filters may be missing.
        self._propagation.once_in_force(lambda: self._certainty.check(start))

    def _open(self, watch: _Watch, offer: Advertisement) -> Work:
        if watch.watcher.watches.get(watch.advertisement) is watch and not watch.demand:
            self._propagation.publishers = self
            yield from self._demands.open(offer)
            watch.demand = demand = self._demands.by_offer[offer]
            self._watches.setdefault(demand, {})[watch] = None
            yield from self.send_changes()

    def _answer(self, watch: _Watch, done: Callable[[], None]) -> None:
        self._tell(watch)
        watch.spans.when_prepared(done)

    def _close(self, watch: _Watch) -> Work:
        if demand := watch.demand:
            watch.demand = None
            del self._watches[demand][watch]
            if not self._watches[demand]:
                del self._watches[demand]
                self._demands.close(demand)
        yield 1

    def _tell(self, watch: _Watch) -> None:
        watcher, now = watch.watcher, self._context.now.steady
        if watcher.watches.get(watch.advertisement) is not watch or not watch.demand:
            return
        texts = self._texts_for(watch)
        # It may quench more only once a crash could no longer hide that it did.
        if (
            watch.quenches
            and texts != ALL
            and not texts >= watch.told
            and not watch.spans.prepare(watch.demand.offer, texts, lambda: self._tell(watch))
        ):
            texts = ALL if watch.told == ALL else bounded([*texts | watch.told])
        if texts != watch.told:
            if (left := watcher.lease_ends - now) > 0:
                self.round_sent += 1
                self._unheard.append((self.round_sent, watcher, now + left))
                self._context.after(left, self._stir)
                watch.spans.end_with(self.round_sent, left)
            else:
                watch.spans.end_now(is_reported=True)
            added, removed = sorted(texts - watch.told), sorted(watch.told - texts)
            watch.told = texts
            wanted = Wanted(watch.advertisement, watch.serial, added, removed, self.round_sent)
            watcher.client.channel.send(wanted)
        if watch.quenches and texts != ALL:
            watch.spans.begin(watch.demand.offer, texts)

    def _texts_for(self, watch: _Watch) -> frozenset[str]:
        if not (watch.demand and self._was_known):
            return ALL
        texts = watch.demand.texts(watch.watcher.client.user.publish != EVERYTHING)
        return ALL if texts != watch.told and watch.spans.change_too_fast else texts

    def _recheck(self) -> None:
        def again() -> None:
            self._rechecking = False
            self._stir()

        if self._watches:
            self._certainty.check(again)
        else:
            self._rechecking = False

    def _stir(self) -> None:
        """Have `Propagation` call `send_changes`, and look again at what waits."""
        if self._propagation.publishers:
            self._propagation.submit(iter(()))
