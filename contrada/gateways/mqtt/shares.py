"""A session's shared subscriptions (section 4.8.2). Each is a consumer of its group's queue.

- A message is leased until its PUBACK or PUBREC, or at QoS 0 until it is sent.
- When a connection ends, its leases go back to the group. Only a QoS 2 message that is under way to
  a persistent session stays, since the device may have it, and must be the one to finish it.
- After UNSUBSCRIBE, a consumer takes no more, and leaves once its messages are answered.
"""

from collections import deque
from collections.abc import Callable, Collection, Generator, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from contrada.client.core.consuming import ConsumerState, QueuedEvent
from contrada.client.core.session import Session
from contrada.covering.filter import EVERYTHING
from contrada.errors import Error, RefusedError
from contrada.gateways.mqtt.messages import Outgoing
from contrada.gateways.mqtt.reasons import MqttError, Reason
from contrada.gateways.mqtt.session_state import SessionState
from contrada.gateways.mqtt.subscriptions import Subscriptions
from contrada.protocol.instant import Instant
from contrada.protocol.queues import WORKING, Group
from contrada.topology.model import User

MAX_UNANSWERED = 64
"""For each shared subscription. It is low, so that a slow member leaves the rest to others."""


class Place(Protocol):
    """A group at this broker. Nothing that is published once it is ready is missed."""

    is_ready: bool
    term: int
    """It rises when another dispatcher takes over."""

    @property
    def failure(self) -> str | None: ...


class Groups(Protocol):
    """`contrada/gateways/queues/groups.py` says what these do."""

    def check_room(self, user: str, groups: Collection[Group]) -> None: ...
    def enrol(
        self,
        member: Hashable,
        groups: Collection[Group],
        is_stored: bool,
        on_change: Callable[[], None] | None,
    ) -> Mapping[Group, Place]: ...
    async def keep_saving(self) -> None: ...
    async def drain(self) -> None: ...


Enrol = Callable[[Collection[Group]], Mapping[Group, Place]]
"""Makes the session a member of just these groups, or raises RefusedError."""


@dataclass(eq=False, slots=True)
class _Member:
    consumer: ConsumerState
    place: Place
    term: int
    table: Subscriptions
    unanswered: list[QueuedEvent] = field(default_factory=list)

    def count_unanswered(self) -> int:
        self.unanswered = [each for each in self.unanswered if each._outcome == WORKING]
        return len(self.unanswered)

    def give_back_unread(self, steady: float) -> None:
        while not self.consumer.end and (event := self.consumer.read(steady)) is not None:
            event.release()


class Shares:
    def __init__(
        self, session: Session, state: SessionState, user: User, enrol: Enrol, window: int
    ) -> None:
        self._session = session
        self._state = state
        self._user = user
        self._enrol = enrol
        self._prefetch = min(window, MAX_UNANSWERED // 2)
        self._members: dict[tuple[str, Group], _Member] = {}
        self._leaving: list[_Member] = []

    @property
    def is_in_use(self) -> bool:
        return bool(self._members or self._leaving)

    def open(self, table: Subscriptions) -> Generator[None, None, Error | None]:
        """Join the groups that are new. Call `keep_only` next, whether or not it fails."""
        wanted = groups_of(table, self._user.name)
        try:
            places = self._enrol(wanted | groups_of(self._state.subscriptions, self._user.name))
        except RefusedError as error:
            return error
        for place in map(places.__getitem__, wanted):
            while not place.is_ready:
                if place.failure:
                    return RefusedError(place.failure)
                yield
        return None

    def keep_only(self, table: Subscriptions) -> None:
        earlier, self._members = self._members, {}
        places = self._enrol(groups_of(table, self._user.name))
        for each in table.shared:
            group, alone = each.group(self._user.name), Subscriptions([each], of_group=True)
            if (member := earlier.pop((each.pattern, group), None)) is None:
                consumer, _ = self._session.consume(group.queue, self._prefetch)
                consumer.holds = True
                member = _Member(consumer, places[group], places[group].term, alone)
            member.table, self._members[each.pattern, group] = alone, member
        for member in earlier.values():
            member.consumer.prefetch = 0
            self._leaving.append(member)

    def follow(self, steady: float) -> None:
        """Call this in every step."""
        for member in self._members.values():
            if member.term != member.place.term:
                # The new dispatcher honours only the leases whose messages are under way.
                member.give_back_unread(steady)
                member.term, member.consumer.must_tell_all = member.place.term, True
        for member in self._leaving.copy():
            member.give_back_unread(steady)
            if not member.count_unanswered():
                self._session.consuming.leave(member.consumer)
                self._leaving.remove(member)

    def read(self, now: Instant) -> bool:
        """Add the next message of each to those that wait. False if there is none."""
        has_read = False
        for member in self._members.values():
            if not member.consumer.ready or member.count_unanswered() >= MAX_UNANSWERED:
                continue
            try:
                if (event := member.consumer.read(now.steady)) is None:
                    continue
            except Error as error:
                raise MqttError(Reason.QUOTA_EXCEEDED, str(error)) from None
            has_read, message = True, member.table.message_for(event, b"", now)
            if message and self._is_allowed(message):
                member.unanswered.append(event)
                self._state.waiting.append(message)
            else:
                event.ack()
        return has_read

    def leave(self) -> bool:
        """The connection has ended. Returns whether a group has yet to hear of that."""
        state = self._state
        if not self.is_in_use:
            return False
        state.waiting = deque(each for each in state.waiting if not each.is_leased)
        for packet_id, sent in list(state.in_flight.items()):
            if sent and sent.is_leased and sent.qos == 2 and state.expiry_seconds:
                sent.end_lease()
            elif sent and sent.is_leased:
                del state.in_flight[packet_id]
        had_members = bool(self._members)
        self._members, self._leaving = {}, []
        self._session.consuming.leave_all()
        return had_members

    def _is_allowed(self, message: Outgoing) -> bool:
        """The group's home has judged it already, but perhaps by an older file than ours."""
        user = self._user
        if user.subscribe is EVERYTHING or user.visible or message.is_selected:
            return True
        return user.subscribe.matches(message.all_attributes)


def groups_of(table: Subscriptions, user: str) -> set[Group]:
    return {each.group(user) for each in table.shared}
