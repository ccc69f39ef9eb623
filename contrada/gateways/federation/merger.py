"""Letting in one copy of an event that several peers relay.

Peers may have different borders, and may each pass on a different part of a stream. So one broker
decides, event by event. The borders log what is relayed as *envelopes* for that broker's mailbox,
which no subscription gets. It publishes the first copy of each event in them.

- An event is recorded, with its number, before it is published. After a crash, those that our log
  lacks are struck off again, and their envelopes are read anew.
- A copy can only be the first once a log of ours has it. So no event waits for a path that failed.
"""

import contextlib
import logging
from collections.abc import Iterator
from hashlib import blake2b
from itertools import islice

import cbor2
import trio

from contrada.client.core.receiving.cursor import Gap, Start
from contrada.client.core.receiving.inbox import Inbox
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.receiving.tracker import AckTracker
from contrada.client.core.state import State
from contrada.client.driving.clock import now
from contrada.client.driving.driver import Driver
from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import Filter
from contrada.covering.reserved import FROM, ID, TO
from contrada.errors import Error
from contrada.gateways.cursors import open_state
from contrada.gateways.federation.checkpointer import CURSOR, Checkpointer, secret_in
from contrada.gateways.federation.policy import NumberedBatch, publishers_clock
from contrada.gateways.federation.relayed import Relayed
from contrada.gateways.federation.sessions import (
    GAPS_ADVERTISEMENT,
    LocalSession,
    connected_locally,
)
from contrada.protocol.advertisements import REPLIES
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.event import Event, scoped_id
from contrada.protocol.federation import NOTHING, RELAYED
from contrada.protocol.frames import FROM_THE_OLDEST
from contrada.protocol.priorities import NAMES, PRIORITIES, stream_name
from contrada.protocol.reasons import first_error
from contrada.router.server.broker import Server
from contrada.topology.model import Cluster

logger = logging.getLogger("contrada.broker")

ENVELOPE_SIZE = 128
ENVELOPES_ADVERTISEMENT = Advertisement(
    REPLIES.filter & Filter(f""""{TO}" LIKE '{RELAYED}%'"""), frozenset()
)

_IMPORTED = Advertisement(Filter(f'"{FROM}" IS NOT NULL'))
_STATE_FILE, _RELAYED_FILE = "merger.sqlite", "relayed.sqlite"
_LOGGED = "logged"
_TICK_SECONDS = 0.25
_RETRY_SECONDS = 1.0
_EVENTS_PER_COMMIT = 2000


def merging_broker(cluster: Cluster) -> str | None:
    """None if events can come by one path only."""
    borders = [peer.broker for peer in cluster.peers.values() if peer.imports != NOTHING]
    if len(borders) < 2:
        return None
    return min(borders, key=lambda name: (not cluster.brokers[name].data_dir, name))


def has_merged(server: Server) -> bool:
    """If so, envelopes may still wait for it, whatever the file says now."""
    folder = server.cluster.brokers[server.name].data_dir
    return bool(folder and (folder / _STATE_FILE).exists())


def wrapped(inner: NumberedBatch, broker: str) -> NumberedBatch:
    """It takes the number of its last event."""
    envelope = Batch(contents=Contents((TO,), [[_mailbox(broker)]], [inner.batch.body]))
    return inner._replace(batch=envelope, number=inner.number + len(inner.batch.contents.rows) - 1)


def _mailbox(broker: str) -> str:
    return RELAYED + blake2b(broker.encode(), digest_size=8).hexdigest()


class Merger:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._folder = server.cluster.brokers[server.name].data_dir
        self._began = now().steady

    async def run(self) -> None:
        server, folder, last_error = self._server, self._folder, ""
        with contextlib.ExitStack() as stack:
            store = relayed = None
            while True:
                try:
                    store = store or open_state(folder, _STATE_FILE, stack)
                    if relayed is None:
                        relayed = Relayed(folder and folder / _RELAYED_FILE)
                        stack.callback(relayed.close)
                    await self._serve(store, relayed)
                except* Error as errors:
                    if (error := str(first_error(errors))) != last_error and not server.trouble:
                        logger.warning("%s: relayed events must wait: %s", server.name, error)
                    last_error = error
                await trio.sleep(_RETRY_SECONDS)

    async def _serve(self, store: State, relayed: Relayed) -> None:
        server = self._server
        local = self._local = LocalSession("merger of relayed events", lambda: None)
        self._publisher, checkpointer = secret_in(store).hex(), Checkpointer(store, local)
        while server.is_logging(self._publisher):
            await trio.sleep(_TICK_SECONDS)
        relayed.go_on_from(self._logged(store))
        async with connected_locally(server, local) as driver, trio.open_nursery() as nursery:
            self._driver: Driver = driver
            for advertisement in (GAPS_ADVERTISEMENT, _IMPORTED):
                await driver.answer(driver.call(local.advertise, advertisement)[1])
            nursery.start_soon(self._pump, self._subscribe(checkpointer), relayed)
            try:
                while not local.end:
                    self._logged(store)
                    checkpointer.store()
                    await trio.sleep(_TICK_SECONDS)
                raise local.end
            finally:
                checkpointer.store()

    def _logged(self, store: State) -> list[int]:
        """Our next numbers. They are stored too, as a log forgets a publisher that is long idle."""
        stored = cbor2.loads(store.load_cursor(_LOGGED) or cbor2.dumps([0] * len(PRIORITIES)))
        logged = [max(stored[p], self._server.next_number(self._publisher, p)) for p in PRIORITIES]
        if logged != stored:
            store.save_cursor(_LOGGED, cbor2.dumps(logged))
        return logged

    def _subscribe(self, checkpointer: Checkpointer) -> Inbox:
        # Other borders may have begun before us. With no disk, what we merged before would repeat.
        start = Start(self._began, FROM_THE_OLDEST if self._folder else None)
        tracker = AckTracker(CURSOR, checkpointer.read, start, now())
        self._is_new = tracker.is_new
        if tracker.is_new and not self._folder:
            for border in self._server.cluster.brokers.keys() - {self._server.name}:
                self._on_gap(Gap(f"/{border}", 0, None, "restarted"))
        mailbox = _mailbox(self._server.name)
        spec = SubscriptionSpec(
            manual_ack=True,
            replay_seconds=0,
            local=True,
            mailbox=mailbox,
            tracker=tracker,
            on_gap=self._on_gap,
        )
        return self._driver.subscribe([""], spec)[0]

    async def _pump(self, inbox: Inbox, relayed: Relayed) -> None:
        driver, local = self._driver, self._local
        while True:
            await driver.readable(inbox, None)
            await driver.until(local.outbox, lambda: local.has_room)
            envelopes: list[tuple[Event, Batch]] = []
            ids: list[tuple[int, bytes]] = []
            # They are acknowledged by hand, so that several can share a commit.
            while len(ids) < _EVENTS_PER_COMMIT and (events := driver.read(inbox, many=True)):
                for envelope in events:
                    envelopes.append((envelope, batch := Batch(envelope.payload or b"")))
                    ids += ((NAMES.index(envelope.priority), id) for id in _ids(batch))
            numbers = iter(await trio.to_thread.run_sync(relayed.admit, ids))
            for envelope, batch in envelopes:
                given = enumerate(islice(numbers, len(batch.contents.rows)))
                if new := {at: number for at, number in given if number is not None}:
                    self._publish(envelope, batch.part(list(new)), min(new.values()))
                envelope.ack()

    def _publish(self, envelope: Event, batch: Batch, number: int) -> None:
        priority, clock = NAMES.index(envelope.priority), publishers_clock(envelope)
        inner = NumberedBatch(self._publisher, number, batch, priority, clock)
        limit = self._server.cluster.brokers[self._server.name].limits.max_event_size
        if len(batch.body) <= limit:
            self._driver.call(self._local.send, inner)
        else:
            self._on_gap(Gap(envelope.origin, 0, None, "oversized", envelope.priority))

    def _on_gap(self, gap: Gap) -> None:
        """Envelopes are lost. It does not say whose, so it counts for each peer of that border."""
        border = gap.origin.partition("/")[2]
        if self._is_new and (border, gap.reason, gap.start) == (self._server.name, "expired", 0):
            return  # Our own log is older than our first envelope.
        for peer in self._server.cluster.peers_of(border).values():
            if peer.imports != NOTHING:
                stream = stream_name(f"{peer.name}/*", NAMES.index(gap.priority))
                self._driver.call(self._local.report_gap, stream, 0, None, gap.reason)


def _ids(batch: Batch) -> Iterator[bytes]:
    for origin, id in zip(batch.column(FROM), batch.column(ID), strict=True):
        yield scoped_id(origin, id)
