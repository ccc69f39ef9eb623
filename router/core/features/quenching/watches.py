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
from contrada.protocol.frames import Done, Heard, Lease, Unadvertise, Unwatch, Wanted, Watch
from contrada.protocol.limits import LEASE_SECONDS, MAX_TOLD, MAX_WATCHES
from contrada.router.core.features.quenching.demand import ALL, Demand, Demands, bounded
from contrada.router.core.features.quenching.notices import Notices
from contrada.router.core.features.quenching.spans import Spans
from contrada.router.core.parts import Parts
from contrada.router.core.routing.interface import Rounds
from contrada.router.core.routing.propagation import RoutesSent
from contrada.router.core.scheduler import Work
from contrada.router.core.sessions.clients import Client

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


class Watches:
    """A routing change waits for the publishers as for one more link, with rounds of its own."""

    def __init__(self, parts: Parts, notices: Notices) -> None:
        self._context = parts.context
        self._table = parts.table
        self._propagation = parts.propagation
        self._convergence = parts.convergence
        self._notices = notices
        self._demands = Demands(parts.table, parts.context.tuning.max_quench_filters)
        self._watchers: dict[Client, _Watcher] = {}
        self._watches: dict[Demand, dict[_Watch, None]] = {}
        self._rounds = Rounds()
        self._unheard: deque[tuple[int, _Watcher, float]] = deque()
        """A round, who must hear of it, and until when."""
        self._was_known = self._rechecking = False
        parts.propagation.other_rounds.append(self._rounds)

    def on_heard(self, client: Client, heard: Heard) -> None:
        """A publisher acknowledges a round, reports what it has quenched, and gets a new lease."""
        watcher = self._watchers.setdefault(client, _Watcher(client))
        if heard.round > self._rounds.sent:
            raise ProtocolError(f"round {heard.round} was not sent")
        watcher.heard = heard.round
        quenched = dict(heard.quenched)
        for watch in watcher.watches.values():
            watch.spans.on_heard(heard.round, quenched.get(watch.advertisement))
            if self._context.now.steady >= watcher.lease_ends or watch.quenches:
                self._tell(watch)
        watcher.lease_ends = self._context.now.steady + LEASE_SECONDS
        watcher.client.send(Lease(heard.microseconds))
        if self._unheard:
            self.update()

    def on_watch(self, client: Client, request: Watch) -> None:
        """Answer once the client has been told what is wanted of this advertisement.

        One that is told nothing takes everything to be wanted.
        """
        watcher, number = self._watchers.setdefault(client, _Watcher(client)), request.advertisement
        client.begin_request()
        is_full = number not in watcher.watches and len(watcher.watches) == MAX_WATCHES
        advertisement = client.advertisements.by_number.get(number)
        if (
            advertisement is None
            or is_full
            or client.is_outdated
            or (request.if_cheap and len(self._table.subscriptions) > MAX_TOLD)
        ):
            client.send(Done(request.request))
            return
        new = _Watch(watcher, number, request.serial, Spans(self._context, self._notices))
        watch = watcher.watches.setdefault(number, new)
        watch.quenches = request.quenches
        # Until it is told otherwise, the client takes everything to be wanted.
        done = partial(client.send, Done(request.request))
        answer = partial(self._answer, watch, self._propagation.with_timeout(done, done))

        def start() -> None:
            self._propagation.submit(self._open(watch, advertisement))
            self._propagation.after_sending(answer)

        # Until its advertisement is in force, far filters may be missing.
        self._propagation.after_in_force(lambda: self._convergence.check(start))

    def on_unwatch(self, client: Client, frame: Unwatch | Unadvertise) -> None:
        """The client no longer wants to be told about this advertisement."""
        watcher = self._watchers.get(client)
        if watcher and (watch := watcher.watches.pop(frame.advertisement, None)):
            watch.spans.close(is_reported=True)
            self._propagation.submit(self._close(watch))

    def on_client_left(self, client: Client) -> None:
        """Unless it said goodbye, it is taken to have quenched until now."""
        if watcher := self._watchers.pop(client, None):
            watcher.heard = self._rounds.sent
            while watcher.watches:
                _, watch = watcher.watches.popitem()
                watch.spans.close(is_reported=client.has_left)
                self._propagation.submit(self._close(watch))

    def on_routes_sent(self, signal: RoutesSent) -> None:
        """Tell the publishers of a routing change, before anyone is told that it is in force."""
        if self._watches or self._unheard:
            signal.jobs.append(self._send_changes())

    def update(self) -> None:
        """Look again at what is wanted, and at who has yet to hear of it."""
        if self._watches or self._unheard:
            self._propagation.wake()

    def _send_changes(self) -> Work:
        changed: list[Demand] = []
        yield from self._demands.settle(changed)
        # Some strategies send events over a link without being told what is wanted beyond it.
        is_known = self._convergence.is_confirmed and not any(
            each.takes_all_events for each in self._table.interfaces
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
        if not self._convergence.is_confirmed and not self._rechecking:
            self._rechecking = True
            self._context.scheduler.after(_RECHECK_SECONDS, self._recheck)
        while self._unheard:
            round, watcher, deadline = self._unheard[0]
            if watcher.heard < round and self._context.now.steady < deadline:
                break
            self._unheard.popleft()
        self._rounds.in_force = self._unheard[0][0] - 1 if self._unheard else self._rounds.sent

    def _open(self, watch: _Watch, advertisement: Advertisement) -> Work:
        if watch.watcher.watches.get(watch.advertisement) is watch and not watch.demand:
            yield from self._demands.open(advertisement)
            watch.demand = demand = self._demands.by_advertisement[advertisement]
            self._watches.setdefault(demand, {})[watch] = None
            yield from self._send_changes()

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
            and not watch.spans.prepare(
                watch.demand.advertisement, texts, lambda: self._tell(watch)
            )
        ):
            texts = ALL if watch.told == ALL else bounded([*texts | watch.told])
        if texts != watch.told:
            if (left := watcher.lease_ends - now) > 0:
                self._rounds.sent += 1
                self._unheard.append((self._rounds.sent, watcher, now + left))
                self._context.scheduler.after(left, self.update)
                watch.spans.end_with(self._rounds.sent, left)
            else:
                watch.spans.end_now(is_reported=True)
            added, removed = sorted(texts - watch.told), sorted(watch.told - texts)
            watch.told = texts
            wanted = Wanted(watch.advertisement, watch.serial, added, removed, self._rounds.sent)
            watcher.client.send(wanted)
        if watch.quenches and texts != ALL:
            watch.spans.begin(watch.demand.advertisement, texts)

    def _texts_for(self, watch: _Watch) -> frozenset[str]:
        if not (watch.demand and self._was_known):
            return ALL
        texts = watch.demand.texts(watch.watcher.client.user.publish != EVERYTHING)
        return ALL if texts != watch.told and watch.spans.change_too_fast else texts

    def _recheck(self) -> None:
        def again() -> None:
            self._rechecking = False
            self.update()

        if self._watches:
            self._convergence.check(again)
        else:
            self._rechecking = False
