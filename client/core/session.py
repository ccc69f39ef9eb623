"""A client's side of the protocol, as a state machine that outlives any one connection.

The driver calls it for the application and for the socket. After any call, `take_frames` has what
to send. Inputs return the things whose state has changed, for the driver to wake their waiters.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from contrada.client.core import acknowledging
from contrada.client.core.backchannel import DIRECT, Backchannel
from contrada.client.core.clock import Clock
from contrada.client.core.consuming import ConsumerState, Consuming
from contrada.client.core.mailbox import Mailbox
from contrada.client.core.receiving.inbox import Inbox
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.receiving.subscribing import Subscribing
from contrada.client.core.receiving.view import ViewState
from contrada.client.core.requests import Request, Requests
from contrada.client.core.sending.outbox import MAX_BUFFERED, Outbox, Shortcut, WhenFull
from contrada.client.core.sending.publishing import Publishing
from contrada.client.core.sending.transaction import TransactionBuffer
from contrada.client.core.state import State
from contrada.client.core.typed import Publishable, unwrap
from contrada.covering.advertisement import Advertisement
from contrada.covering.query import Query
from contrada.errors import BufferFullError, DisconnectedError, Error, ProtocolError
from contrada.protocol import frames
from contrada.protocol.compression import CONTEXTS_OF_CLIENT
from contrada.protocol.fragments import Joiner
from contrada.protocol.frames import NEWEST_VERSION, OLDEST_VERSION, Frame
from contrada.protocol.instant import Instant
from contrada.protocol.layouts import wire_name
from contrada.protocol.limits import SILENT_BEATS
from contrada.protocol.priorities import NORMAL
from contrada.protocol.values import Reserved
from contrada.protocol.window import Path


class Session:
    def __init__(
        self,
        name: str,
        nonce: int,
        state: State | None = None,
        max_buffered: int = MAX_BUFFERED,
        when_full: WhenFull = "wait",
        token: str = "",
        clock: Clock | None = None,
    ) -> None:
        """`nonce` is a random number below 2**62."""
        self.welcome: frames.Welcome | None = None
        """Present while connected."""
        self.lost: str | None = "it has not connected yet"
        """Why the connection ended. None while there is one, if only in its handshake."""
        self.denied = False
        """Whether that was for its token."""
        self.kicked = False
        """Whether it was by an admin's order."""
        self.ends_if_kicked = False
        self.has_other_brokers = False
        """If so, it leaves one that can take no events for want of a mirror."""
        self.cluster = ""
        """The name of the last that welcomed it."""
        self.listing: frames.Brokers | None = None
        """The last that a broker has sent."""
        self.is_at_learnt_broker = False
        """One that the application did not choose must be as good as the last that it did."""
        self._chose_disk = False
        self.end: Error | None = None
        self.outbox = Outbox(nonce, max_buffered, when_full, state, clock)
        self._hello = frames.Hello(OLDEST_VERSION, NEWEST_VERSION, [], name, None, token)
        self.requests = Requests(DisconnectedError("the client has not connected yet"))
        self.publishing = Publishing(self.outbox, self.requests, clock)
        self.subscribing = Subscribing(self.requests, state, lambda: self.outbox.published)
        self.consuming = Consuming(self.requests, self.outbox, nonce)
        self.interest = self.publishing.interest
        self.views: dict[ViewState, None] = {}
        self._mailbox: Mailbox | None = None
        self._urgent: list[Frame] = []
        self._silent_beats = 0
        # Only a connection that may be slow has these.
        self._path: Path | None = None
        self._joiner: Joiner | None = None

    # For the application

    def subscribe(
        self,
        filters: list[str],
        spec: SubscriptionSpec,
        now: Instant,
        backchannel: Backchannel = DIRECT,
    ) -> tuple[Inbox, Request]:
        self._check_open()
        return self.subscribing.subscribe(filters, spec, now, backchannel)

    def update(self, inbox: Inbox, filters: list[str]) -> Request:
        return self.subscribing.update(inbox, filters, self.outbox.published)

    def view(self, query: Query, now: Instant, max_size: float = math.inf) -> ViewState:
        """Open a view. It is in force once its `request` is answered."""
        self._check_open()
        rights = self.welcome.read_rights if self.welcome else None
        view = ViewState(self.requests, self.subscribing, query, rights, now, max_size)
        self.views[view] = None
        return view

    def close_view(self, view: ViewState) -> Request | None:
        self.views.pop(view, None)
        return view.close()

    def consume(
        self, queue: str, prefetch: int, backchannel: Backchannel = DIRECT
    ) -> tuple[ConsumerState, Request]:
        self._check_open()
        return self.consuming.consume(queue, prefetch, backchannel)

    def delete_durable(self, name: str) -> bool:
        self._check_open()
        return self.subscribing.delete_durable(name)

    def load_cursor(self, name: str, deletes: bool = False) -> Request:
        self._check_open()
        return self.subscribing.load_cursor(name, deletes)

    def advertise(self, advertisement: Advertisement, quench: bool = False) -> tuple[int, Request]:
        self._check_open()
        return self.publishing.advertise(advertisement, quench)

    def publish(
        self,
        event: Mapping[str, Any],
        payload: bytes | None,
        priority: int = NORMAL,
        reserved: Reserved | None = None,
    ) -> bool:
        """Queue an event. False if it must wait for room, and nothing was done."""
        if self.end:
            raise self.end.with_traceback(None)
        return self.publishing.publish(event, payload, priority, reserved)

    def shortcut(self, priority: int) -> Shortcut | None:
        return None if self.end else self.publishing.shortcut(priority)

    def commit(self, buffer: TransactionBuffer) -> bool:
        """Queue a transaction. False if it must wait for room."""
        self._check_open()
        if buffer.inputs:
            return acknowledging.commit(buffer, self.publishing, self.subscribing, self.consuming)
        return self.publishing.commit(buffer)

    def forget(self, key: str, priority: int = NORMAL) -> bool:
        """Queue the removal of a retained key. False if it must wait for room."""
        self._check_open()
        return self.outbox.add_forgetting(key, priority)

    def prepare_request(self, event: Mapping[str, Any], reserved: Reserved | None) -> bytes:
        self._check_open()
        return self.publishing.prepare_request(event, reserved)

    def open_mailbox(self, name: str, now: Instant) -> Mailbox:
        """The mailbox for replies. It is opened under `name`, unless one is open already."""
        if self._mailbox and self._mailbox.inbox.end:
            self.subscribing.unsubscribe(self._mailbox.inbox, cleanly=False)
            self._mailbox = None
        self._mailbox = self._mailbox or Mailbox(name, self.subscribing, now)
        return self._mailbox

    def reply(
        self, event: Publishable, payload: bytes | None, priority: int, reserved: Reserved
    ) -> None:
        self._check_open()
        attributes, all_reserved = unwrap(event, reserved)
        if not self.publishing.reply(attributes, payload, priority, all_reserved):
            raise BufferFullError(
                "there is no room for a reply: flush() first, or raise max_buffered"
            )

    def survey(self, topic: str, limit: int, event: bytes = b"", client: str = "") -> Request:
        return self.requests.survey(topic, limit, event, client)

    def finish(self, reason: Error) -> None:
        """From now on everything raises `reason`, though unread events can still be read."""
        if not self.end:
            self.end = reason
            self.outbox.clocks.save()
            self.subscribing.finish(reason)
            self.consuming.leave_all(reason)
            self.requests.drop(reason, for_good=True)

    # For the connection

    def learn_brokers(self) -> None:
        """Ask each broker for its `listing`."""
        self._hello.capabilities.append(frames.LEARNS_BROKERS)

    def connected(self) -> None:
        """A socket is open. The next frames to send begin with `Hello`."""
        self.lost, self._silent_beats = None, 0
        self._urgent = [replace(self._hello, clock=self.outbox.fencing.floor)]

    def pace(self, round_trip_seconds: float, compress: bool) -> None:
        """The connection may be slow. Call this on its `Welcome`, before `take_frames`."""
        self._path, self._joiner = Path(round_trip_seconds), Joiner(CONTEXTS_OF_CLIENT)
        self._urgent.append(frames.Pace(compress))
        self.outbox.follow_rate(self._path, compress)

    def take_frames(self, now: Instant) -> list[Frame]:
        """All that should be sent now."""
        ready, self._urgent = self._urgent, []
        if self.welcome and not self.end:
            if self.interest.has_frames:
                ready += self.interest.take_frames(now)
            ready += self.requests.take_frames(self.outbox.has_acknowledged)
            ready += self.subscribing.take_frames()
            ready += self.publishing.take_frames(now)
            if self.consuming.consumers:
                ready += self.consuming.take_frames(now)
        return ready

    def receive(self, arrived: Iterable[Frame], now: Instant) -> list[object]:
        """Bytes came, which completed these frames, if any. `arrived` may raise ProtocolError."""
        self._silent_beats, self.subscribing.heard_at = 0, now.steady
        changed: list[object] = []
        try:
            for frame in arrived:
                if self.end or self.lost:
                    break
                changed += self._handle(frame, now)
            if self._mailbox:
                changed += self._mailbox.collect(now.steady)
            if self.views and self.welcome and not self.end:
                rights = self.welcome.read_rights
                changed += [view for view in self.views if view.collect(rights, now)]
        except ProtocolError as error:
            changed += self.lose(str(error))
        return changed

    def beat(self) -> list[object]:
        """Call this at the broker's heartbeat interval, while connected."""
        assert self.welcome
        self._silent_beats += 1
        if self._silent_beats > SILENT_BEATS:
            seconds = SILENT_BEATS * self.welcome.heartbeat_seconds
            return self.lose(f"nothing was heard for {seconds:g} s")
        self._urgent.append(frames.Heartbeat())
        self.outbox.retry()
        self.subscribing.beat()
        self.interest.beat()
        return self.consuming.beat()

    def lose(self, reason: str) -> list[object]:
        """The connection has ended. If the session itself says so, the driver must close it."""
        if self.lost:
            return []
        self.lost, self.welcome, self._urgent = reason, None, []
        self._path = self._joiner = None
        self.outbox.start_over()
        self.subscribing.lose()
        self.interest.lose()
        if self.end:
            return []
        error = DisconnectedError(f"the client is not connected to a broker: {reason}")
        return [self.interest, *self.views, *self.requests.drop(error, for_good=False)]

    def _handle(self, frame: Frame, now: Instant) -> Iterable[object]:
        if self.welcome is None and not isinstance(frame, frames.Goodbye):
            self._on_welcome(frame, now)
            return ()
        match frame:
            case frames.Deliver():
                return self.subscribing.on_delivery(frame, now)
            case frames.Checkpoint():
                self.subscribing.on_checkpoint(frame)
                if self._path:
                    self._path.opposed_at = now.steady
            case frames.Ack():
                self.outbox.on_ack(frame)
                self.outbox.fencing.on_ack(frame, now.steady)
                return [self.outbox]
            case frames.Fragment() if self._joiner:
                if whole := self._joiner.join(frame, now.steady):
                    # Its events have been ageing since the first fragment came.
                    began = Instant(self._joiner.began_at[frame.priority], now.wall)
                    return self._handle(whole, began)
            case frames.Echo():
                self.outbox.on_echo(frame, now.steady)
            case frames.Heartbeat():
                self.subscribing.on_heartbeat(now)
            case frames.Progress() | frames.Pending() | frames.Missed():
                return self.subscribing.on_progress(frame)
            case frames.Locate():
                self._urgent.append(self.subscribing.places.answer(frame))
            case frames.StateAsOf():
                self.subscribing.on_state_as_of(frame)
            case frames.Totalled() | frames.Ended():
                return self.subscribing.on_totals(frame)
            case frames.Report() | frames.Done() | frames.Refused():
                request = self.requests.receive(frame)
                if self.publishing.failure:
                    self.finish(self.publishing.failure)
                return [request, *self.subscribing.take_ended()]
            case frames.Grant():
                return self.consuming.on_grant(frame, now.steady)
            case frames.Wanted() | frames.Lease():
                self.interest.receive(frame, now)
                return [self.interest]
            case frames.Nack():
                self.outbox.on_nack(frame)
                if frame.lacks_mirror and self.has_other_brokers:
                    return self.lose(frame.reason)
                if frame.clock:
                    self.outbox.fencing.on_refused(frame.clock, now.steady)
                return [self.outbox]
            case frames.Brokers():
                self.listing = frame
            case frames.Goodbye():
                self.denied = frame.code == frames.DENIED
                self.kicked = frame.code == frames.KICKED
                changed = self.lose(frame.reason or "it closed the connection")
                if self.kicked and self.ends_if_kicked:
                    self.finish(DisconnectedError(frame.reason))
                return changed
            case _:
                raise ProtocolError(f"the broker sent an unexpected {wire_name(type(frame))}")
        return ()

    def _on_welcome(self, welcome: Frame, now: Instant) -> None:
        if not isinstance(welcome, frames.Welcome):
            raise ProtocolError(f"the broker began with {wire_name(type(welcome))}, not Welcome")
        # `Hello` offers the oldest too, only so that we can say this plainly.
        if welcome.version < NEWEST_VERSION:
            raise ProtocolError(frames.too_old(f"broker {welcome.broker[:80]}", welcome.version))
        if welcome.version > NEWEST_VERSION:
            raise ProtocolError(f"the broker chose protocol version {welcome.version}")
        if not welcome.heartbeat_seconds > 0:
            raise ProtocolError(f"the broker chose a heartbeat of {welcome.heartbeat_seconds} s")
        if not self.is_at_learnt_broker:
            self._chose_disk = welcome.durable
        elif welcome.cluster != self.cluster:
            raise ProtocolError(f"the broker is of another cluster, {welcome.cluster[:80]!r}")
        elif self._chose_disk and not welcome.durable:
            raise ProtocolError("the broker has no data_dir, and this client's own has one")
        may_have_moved = self.has_other_brokers or frames.LEARNS_BROKERS in self._hello.capabilities
        self.outbox.on_welcome(welcome, may_have_moved)
        self.outbox.fencing.on_welcome(welcome.clock, now.steady)
        self.welcome, self.cluster, self.requests.offline = welcome, welcome.cluster, None
        self.publishing.restore()
        self.consuming.restore()
        self.subscribing.restore(welcome.cluster, now)

    def _check_open(self) -> None:
        if self.end:
            raise self.end.with_traceback(None)
