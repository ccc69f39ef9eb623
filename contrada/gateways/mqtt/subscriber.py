"""A session's subscriptions at the broker, and reading what comes for them.

A change is made in steps, which are generators that yield for as long as they must wait. Once it is
in force, every origin's clock is read. What was logged before that moment can come only as a
retained message, and what was logged after it only as a live one. So none comes twice, and none is
missed. Retained messages are read through a passing subscription of their own, and go first.
"""

from collections import deque
from collections.abc import Generator, Iterator
from itertools import count
from typing import NamedTuple

from contrada.client.core.receiving.cursor import Start
from contrada.client.core.receiving.inbox import Inbox
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.receiving.tracker import AckTracker
from contrada.client.core.requests import Request
from contrada.client.core.session import Session
from contrada.covering.filter import EVERYTHING
from contrada.covering.language.patterns import MAX_LENGTH as MAX_PATTERN_LENGTH
from contrada.covering.language.patterns import topic_levels
from contrada.covering.language.selection import Selection
from contrada.covering.query import Query, hidden_in, query_text
from contrada.errors import Error, FilterError
from contrada.gateways.mqtt.fields import Property
from contrada.gateways.mqtt.messages import unstepped_wall
from contrada.gateways.mqtt.packets import Options, Subscribe
from contrada.gateways.mqtt.reasons import MqttError, Reason, violation
from contrada.gateways.mqtt.replies import Replies
from contrada.gateways.mqtt.session_state import CursorState, PendingRetained, SessionState
from contrada.gateways.mqtt.shares import Shares
from contrada.gateways.mqtt.subscriptions import (
    MAX_SUBSCRIPTIONS,
    MAX_TEXT,
    Moment,
    Subscription,
    Subscriptions,
    split_share,
)
from contrada.gateways.mqtt.totals import TotalsReader
from contrada.protocol.federation import NOTHING
from contrada.protocol.instant import Instant
from contrada.topology.model import User

DURABLE_NAME = "mqtt"
_BEHIND = "take the retained messages of earlier subscriptions first"
_TOO_MANY = (
    f"a session may have {MAX_SUBSCRIPTIONS:,} subscriptions, of {MAX_TEXT:,} characters in all: "
    "use wildcards, or unsubscribe from some"
)


class _Retained(NamedTuple):
    inbox: Inbox
    request: Request
    subscriptions: Subscriptions
    pending: PendingRetained


class Subscriber:
    now: Instant
    """The time of the latest input, for steps that began at an earlier one."""

    def __init__(
        self,
        session: Session,
        state: SessionState,
        replies: Replies,
        receiver: bytes,
        user: User,
        is_durable: bool,
        shares: Shares,
    ) -> None:
        assert session.welcome
        self._own_origin = f"{session.welcome.cluster}/{session.welcome.broker}"
        self._session = session
        self._state = state
        self._replies = replies
        self._receiver = receiver
        self._permission, self._visible = user.subscribe, user.visible
        self._is_durable = is_durable
        self._inbox: Inbox | None = None
        self._totals = TotalsReader(session, state, is_durable)
        self._shares = shares
        self._retained: deque[_Retained] = deque()
        self._resumed = Moment()
        self._numbers = count()

    # Changes

    def resume(self) -> Iterator[None]:
        if self._permission == NOTHING:
            return  # The broker would refuse them, and the device may still publish.
        # So would it refuse one that asks for what a reload has hidden.
        held = self._state.subscriptions.by_pattern.values()
        table = Subscriptions(each for each in held if not self._hidden_in(each))
        if table.by_pattern:
            if error := (yield from self._put_in_force(table)):
                raise MqttError(Reason.QUOTA_EXCEEDED, str(error))
            self._resumed = yield from self._read_clocks()
            unread = [each for each in self._state.pending_retained if each.patterns]
            self._state.pending_retained = unread
            for pending in unread:
                self._ask_for_retained(pending, self._resumed)
        else:
            self._state.subscriptions = table
            self._state.cursor, self._state.pending_retained = None, []
            self._totals.keep_only(table)
            self._shares.keep_only(table)

    def subscribe(self, request: Subscribe) -> Generator[None, None, bytes]:
        """Returns the SUBACK."""
        old = self._state.subscriptions.by_pattern
        table, codes, explanation = self._check_subscriptions(request)
        if new := [each for pattern, each in table.items() if each is not old.get(pattern)]:
            if error := (yield from self._put_in_force(Subscriptions(table.values()))):
                codes = [code if code > 2 else Reason.QUOTA_EXCEEDED for code in codes]
                explanation = str(error)
            else:
                self._begin(new, old, (yield from self._read_clocks()))
        return self._replies.suback(request.packet_id, codes, explanation)

    def unsubscribe(self, packet_id: int, patterns: list[str]) -> Generator[None, None, bytes]:
        """Returns the UNSUBACK."""
        table = dict(self._state.subscriptions.by_pattern)
        codes = [0 if table.pop(each, None) else self._why_not_held(each) for each in patterns]
        if 0 in codes and (error := (yield from self._put_in_force(Subscriptions(table.values())))):
            raise MqttError(Reason.QUOTA_EXCEEDED, str(error))
        for position, reading in enumerate(list(self._retained)):
            kept = (s for p, s in reading.subscriptions.by_pattern.items() if p in table)
            self._retained[position] = reading._replace(subscriptions=Subscriptions(kept))
            reading.pending.patterns = [each for each in reading.pending.patterns if each in table]
        return self._replies.unsuback(packet_id, codes)

    def _why_not_held(self, pattern: str) -> Reason:
        try:
            _check_pattern(pattern)
        except MqttError as refusal:
            if refusal.reason == self._fatal_reason:
                raise
            return refusal.reason
        return Reason.NO_SUBSCRIPTION_EXISTED

    def _check_subscriptions(
        self, request: Subscribe
    ) -> tuple[dict[str, Subscription], list[int], str]:
        """The subscriptions as they would be, a code for each asked for, and the first refusal."""
        table, codes, explanation = dict(self._state.subscriptions.by_pattern), list[int](), ""
        contents = [value for name, value in request.properties.user if name == "filter"]
        content_size, asked = sum(map(len, contents)), 0
        held = sum(each.size for each in table.values())
        # Each request for retained messages keeps filters of its own, until they are read.
        passing = [text for reading in self._retained for text in reading.inbox.filters]
        is_behind = len(passing) > MAX_SUBSCRIPTIONS or sum(map(len, passing)) > 2 * MAX_TEXT
        for pattern, options in request.filters:
            # What is refused counts too, since the broker does nothing else while we parse.
            asked += (size := len(pattern) + content_size)
            others = held - (table[pattern].size if pattern in table else 0)
            number = max(len(table) - (pattern in table), len(codes))
            try:
                if is_behind:
                    raise MqttError(Reason.QUOTA_EXCEEDED, _BEHIND)
                if number >= MAX_SUBSCRIPTIONS or max(asked, others + size) > MAX_TEXT:
                    raise MqttError(Reason.QUOTA_EXCEEDED, _TOO_MANY)
                identifier = request.properties.values.get(Property.SUBSCRIPTION_ID, 0)
                table[pattern] = self._subscription(pattern, options, contents, identifier)
                held = others + table[pattern].size
                codes.append(options.qos)
            except MqttError as refusal:
                if refusal.reason == self._fatal_reason:
                    raise
                codes.append(refusal.reason)
                explanation = explanation or str(refusal)
        return table, codes, explanation

    @property
    def _fatal_reason(self) -> Reason:
        """Each version has one fault in a subscription for which it closes the connection."""
        return Reason.PROTOCOL_ERROR if self._replies.is_v5 else Reason.BAD_TOPIC_FILTER

    def _subscription(
        self, pattern: str, options: Options, contents: list[str], identifier: int
    ) -> Subscription:
        _check_pattern(pattern)
        if (length := len(pattern)) > MAX_PATTERN_LENGTH:
            text = f"a topic filter is at most {MAX_PATTERN_LENGTH:,} characters, not {length:,}"
            raise MqttError(Reason.QUOTA_EXCEEDED, text)
        try:
            content, selections = EVERYTHING, []
            for query in map(Query, contents):
                content &= query.where
                selections += [query._asked] * bool(query._asked)
            if len(selections) > 1:
                raise FilterError("only one filter property may have a SELECT")
            text = query_text(selections[0] if selections else None, content)
            text = "" if text == str(EVERYTHING) else text
            subscription = Subscription(pattern, options, text, identifier)
        except FilterError as error:
            raise MqttError(Reason.IMPLEMENTATION_SPECIFIC, str(error)) from None
        if subscription.share and options.no_local:
            raise violation("a shared subscription cannot have No Local")
        if subscription.share and subscription.totals:
            text = "rows of totals cannot be shared: subscribe without $share"
            raise MqttError(Reason.IMPLEMENTATION_SPECIFIC, text)
        if subscription.totals and options.no_local:
            text = "totals count this device's own messages too: turn No Local off"
            raise MqttError(Reason.IMPLEMENTATION_SPECIFIC, text)
        if self._permission != EVERYTHING and not self._permission.overlaps(subscription.routed):
            text = f"this user receives only events that match {self._permission}"
            raise MqttError(Reason.NOT_AUTHORIZED, text)
        if hidden := self._hidden_in(subscription):
            text = f"this user may see only {self._visible}, and not {hidden}"
            raise MqttError(Reason.NOT_AUTHORIZED, text)
        return subscription

    def _hidden_in(self, each: Subscription) -> Selection | None:
        return self._visible and hidden_in(each.asked, each.routed, self._visible)

    def _put_in_force(self, table: Subscriptions) -> Generator[None, None, Error | None]:
        # The device's own earlier messages were published before the change.
        while self._session.outbox.held:
            yield
        error = yield from self._shares.open(table)
        error = error or (yield from self._totals.open(table, self.now))
        if not error and (table.for_messages or self._inbox):
            error = yield from self._set_filters(table)
        elif not error:
            self._state.cursor = None
        if not error:
            self._state.subscriptions, self._state.is_unsaved = table, True
        self._totals.keep_only(self._state.subscriptions)
        self._shares.keep_only(self._state.subscriptions)
        return error

    def _set_filters(self, table: Subscriptions) -> Generator[None, None, Error | None]:
        session = self._session
        if inbox := self._inbox:
            request = session.update(inbox, table.filters)
        else:
            inbox, request = session.subscribe(
                table.filters, self._spec(now := self._erring_early()), now
            )
        while not request.answered:
            yield
        if not request.error:
            self._inbox = inbox
        elif inbox is not self._inbox:
            session.subscribing.unsubscribe(inbox, cleanly=False)
        return request.error

    def _spec(self, now: Instant) -> SubscriptionSpec:
        if not self._is_durable:
            return SubscriptionSpec()
        tracker = durable_tracker(self._state, now)
        return SubscriptionSpec(DURABLE_NAME, asks_clocks=True, tracker=tracker)

    def _erring_early(self) -> Instant:
        """The time to give a cursor, whose age counts for origins that it has no clock of.

        After a step there are two wall times. The choice can only make it seem older.
        """
        walls = self.now.wall, unstepped_wall(self._session, self.now.wall)
        return Instant(self.now.steady, max(walls) if self._state.cursor else min(walls))

    def _read_clocks(self) -> Generator[None, None, Moment]:
        request = self._session.survey("clock", 0)
        while not request.answered:
            yield
        read = SubscriptionSpec().with_clocks(request.reports)
        clocks = dict(read.clocks or ())
        return Moment(clocks, max(clocks.values(), default=0), dict(read.running or ()))

    def _begin(self, new: list[Subscription], old: dict[str, Subscription], moment: Moment) -> None:
        # A group has its own beginning, and gets no retained messages.
        for each in (new := [each for each in new if not each.share]):
            replaced = old.get(each.pattern)
            each.began = replaced.began if replaced and not replaced.totals else moment
        if patterns := [
            each.pattern
            for each in new
            if not each.totals and each.options.wants_retained(is_new=each.pattern not in old)
        ]:
            self._state.pending_retained.append(pending := PendingRetained(patterns))
            self._ask_for_retained(pending, moment)

    def _ask_for_retained(self, pending: PendingRetained, moment: Moment) -> None:
        held = self._state.subscriptions.by_pattern
        wanting = Subscriptions(held[p] for p in pending.patterns if p in held)
        clocks, running = list(moment.clocks.items()), list(moment.epochs.items())
        start = Start(self.now.steady, None, clocks)
        tracker = AckTracker(
            f"retained {next(self._numbers)}", CursorState(pending), start, self.now
        )
        spec = SubscriptionSpec(
            local=True, current=True, clocks=clocks, running=running, tracker=tracker
        )
        inbox, request = self._session.subscribe(wanting.filters, spec, self.now)
        self._retained.append(_Retained(inbox, request, wanting, pending))

    # Reading

    def read(self) -> bool:
        """Add the next events that came together to those that wait. False if there are none."""
        while self._retained:
            if self._read_retained(reading := self._retained[0]):
                return True
            # The broker goes on to its own changes only when every origin within reach is done.
            if not reading.request.answered or self._own_origin in reading.inbox.pending_origins:
                return False
            self._session.subscribing.unsubscribe(self._retained.popleft().inbox, cleanly=True)
            self._state.pending_retained.remove(reading.pending)
            self._state.is_unsaved = True
        if self._totals.read(self.now):
            return True
        has_shared = self._shares.read(self.now)
        if not (self._inbox and self._inbox.ready):
            return has_shared
        now, state = self.now, self._state
        events = self._session.subscribing.read(self._inbox, True, now.steady)
        message_for, is_backlog = state.subscriptions.message_for, self._resumed.is_after
        for event in events:
            message = message_for(event, self._receiver, now)
            if message and (message.qos or not is_backlog(event)):
                state.waiting.append(message)
        self._inbox.save(last_read_is_done=True)
        return has_shared or bool(events)

    def _read_retained(self, reading: _Retained) -> bool:
        if reading.request.error:
            raise MqttError(Reason.QUOTA_EXCEEDED, str(reading.request.error))
        events = self._session.subscribing.read(reading.inbox, True, self.now.steady)
        retained = (event for event in events if event.retained)
        found = (reading.subscriptions.message_for(e, self._receiver, self.now) for e in retained)
        self._state.waiting.extend(filter(None, found))
        reading.inbox.save(last_read_is_done=True)
        self._state.is_unsaved = True
        return bool(events)


def durable_tracker(state: SessionState, now: Instant) -> AckTracker:
    """Takes up the session's cursor, or else begins one now."""
    return AckTracker(DURABLE_NAME, CursorState(state), Start(now.steady), now)


def _check_pattern(pattern: str) -> None:
    try:
        topic_levels(split_share(pattern)[1])
    except ValueError as error:
        raise MqttError(Reason.BAD_TOPIC_FILTER, str(error)) from None
