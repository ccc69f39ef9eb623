"""A session's subscriptions to totals. Each is a subscription of its own at the broker.

- Its topic filter narrows the events that are counted, as part of the query's condition.
- A device may be sent only topics that its filter matches. So a row comes under the filter itself,
  with `totals` in place of each wildcard.
- At QoS 1 and 2 it has a cursor in the session, and goes on from the next complete row.
"""

from collections.abc import Generator
from typing import NamedTuple

from contrada.client.core.receiving.cursor import Start
from contrada.client.core.receiving.inbox import Inbox
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.receiving.tracker import AckTracker
from contrada.client.core.session import Session
from contrada.covering.query import query_text
from contrada.errors import Error, RefusedError
from contrada.gateways.mqtt.fields import string
from contrada.gateways.mqtt.messages import Outgoing, as_json
from contrada.gateways.mqtt.reasons import MqttError, Reason
from contrada.gateways.mqtt.session_state import SessionState
from contrada.gateways.mqtt.subscriptions import Subscription, Subscriptions
from contrada.protocol.event import Event
from contrada.protocol.instant import Instant


class TotalsReader:
    def __init__(self, session: Session, state: SessionState, is_durable: bool) -> None:
        self._session = session
        self._state = state
        self._is_durable = is_durable
        self._inboxes: dict[str, Inbox] = {}
        self._held: dict[str, Subscription] = {}

    def open(self, table: Subscriptions, now: Instant) -> Generator[None, None, Error | None]:
        """Put those in force that are new. Call `keep_only` next, whether or not it fails."""
        requests = []
        for name, each in _by_name(table).items():
            if name not in self._inboxes:
                spec = SubscriptionSpec()
                if self._is_durable and each.options.qos:
                    spec = SubscriptionSpec(name, tracker=totals_tracker(self._state, name, now))
                query = query_text(each.totals, each.routed)
                self._inboxes[name], request = self._session.subscribe([query], spec, now)
                requests.append(request)
        for request in requests:
            while not request.answered:
                yield
        return next((each.error for each in requests if each.error), None)

    def keep_only(self, table: Subscriptions) -> None:
        """Close all others, and forget their cursors."""
        subscribing, cursors = self._session.subscribing, self._state.totals_cursors
        self._held = _by_name(table)
        for name in [name for name in self._inboxes if name not in self._held]:
            tracker = (inbox := self._inboxes.pop(name)).tracker
            subscribing.unsubscribe(inbox, cleanly=False)
            if tracker:
                subscribing.release(tracker.identity)
        for name in cursors.keys() - self._held.keys():
            del cursors[name]

    def read(self, now: Instant) -> bool:
        """Add the next rows of each to the messages that wait. False if there are none."""
        has_read = False
        for name, inbox in self._inboxes.items():
            if inbox.ready:
                try:
                    rows = self._session.subscribing.read(inbox, True, now.steady)
                except RefusedError as error:
                    if has_read:
                        break  # Those rows go first.
                    raise self._drop(self._held[name], error) from None
                self._state.waiting.extend(_message(self._held[name], row) for row in rows)
                inbox.save(last_read_is_done=True)
                has_read |= bool(rows)
        return has_read

    def _drop(self, ended: Subscription, error: Error) -> MqttError:
        """MQTT cannot end one subscription. If it stayed, it would end every later connection."""
        state = self._state
        held = state.subscriptions.by_pattern.values()
        state.subscriptions = Subscriptions(each for each in held if each is not ended)
        state.must_save = True
        self.keep_only(state.subscriptions)
        text = f"the subscription to {ended.pattern!r:.100} is removed: {error}"
        return MqttError(Reason.QUOTA_EXCEEDED, text)


class _Cursors(NamedTuple):
    state: SessionState

    def load_cursor(self, name: str) -> bytes | None:
        return self.state.totals_cursors.get(name)

    def save_cursor(self, name: str, data: bytes) -> None:
        self.state.totals_cursors[name], self.state.is_unsaved = data, True


def totals_tracker(state: SessionState, name: str, now: Instant) -> AckTracker:
    """Takes up the cursor of this name, or else begins one now."""
    return AckTracker(name, _Cursors(state), Start(now.steady), now)


def cursor_name(each: Subscription) -> str:
    """One that is made again with the same query keeps its name, and so its place."""
    return f"{each.options.qos > 0:d}\0{each.pattern}\0{each.text}"


def _by_name(table: Subscriptions) -> dict[str, Subscription]:
    return {cursor_name(each): each for each in table.by_pattern.values() if each.totals}


def _message(subscription: Subscription, row: Event) -> Outgoing:
    topic = string(subscription.pattern.replace("+", "totals").replace("#", "totals"))
    payload, properties = as_json(row.to_dict(), row)
    properties += subscription.label
    qos = subscription.options.qos
    return Outgoing(topic, payload, qos, False, properties, None, row, is_selected=True)
