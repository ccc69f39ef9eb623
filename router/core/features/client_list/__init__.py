"""Who is doing what: listing clients, kicking them, and keeping them out.

A gateway only has to give its connection a `Caller`, and to hang up when its session is lost. A
connection without one is the broker's own, and is neither listed nor kicked.

A *visitor* has requests and no connection, as with an HTTP POST. The gateway lends one of its own
clients to each request, and what that publishes is put down to the visitor.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any

from contrada.errors import DisconnectedError, FilterError
from contrada.protocol.client_list import FIELDS, MAX_BANS, OPERATOR, Selector
from contrada.protocol.commands import Kick, LiftBans, ListClients, ShareBans
from contrada.protocol.frames import KICKED, Goodbye, Survey
from contrada.protocol.layouts import wire_name
from contrada.router.core.feature import Feature, Handlers
from contrada.router.core.features.client_list.bans import Bans, describe
from contrada.router.core.features.client_list.entries import SAMPLE_SECONDS, Entry, Table, host_of
from contrada.router.core.overlay.link import TreeLink
from contrada.router.core.overlay.neighbours import LinkJoined
from contrada.router.core.overlay.surveys import Poll
from contrada.router.core.parts import Parts
from contrada.router.core.queries.status import timestamp
from contrada.router.core.sessions.clients import Client, ClientJoined, ClientLeft
from contrada.router.core.sessions.publishing import Published
from contrada.router.core.transport.access import INSIDER
from contrada.units import MAX_DURATION_SECONDS

_VISITOR_SECONDS = 60.0
_MAX_VISITORS = 10_000
_MAX_KICKED_LISTED = 100
_USER_COUNTS = (
    "connections",
    "subscriptions",
    "events_published",
    "bytes_published",
    "events_delivered",
)


class ClientList(Feature):
    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self._connected: dict[Client, Entry] = {}
        self._visitors: dict[Selector, tuple[Entry, float]] = {}
        """With when each last came, the latest last."""
        self._lent: dict[Client, Entry] = {}
        self._by_user = defaultdict[str, Counter[str]](Counter)
        """Deliveries are added only when a client leaves."""
        self._bans = Bans(self.context)
        self._numbers = count(1)
        parts.clients.entry_checks.append(self._check_bans)
        self.context.scheduler.every(SAMPLE_SECONDS, self._sample)

    def handlers(self) -> Handlers:
        return Handlers(
            signals={
                ClientJoined: self._on_joined,
                ClientLeft: self._on_left,
                Published: self._on_published,
                LinkJoined: self._on_link_joined,
            },
            commands={
                ListClients: self._list,
                Kick: self._kick,
                LiftBans: self._lift,
                ShareBans: self._merge_bans,
            },
        )

    def status(self) -> dict[str, Any]:
        users = {
            name: {key: counts[key] for key in _USER_COUNTS}
            for name, counts in self._by_user.items()
            if name in self.context.cluster.users
        }
        for client in self._connected:
            if counts := users.get(client.user.name):
                counts["subscriptions"] += client.filter_count
                counts["events_delivered"] += client.events_delivered
        listed = len(self._listed())
        return {"clients_listed": listed, "users": users, "bans": len(self._bans.in_force())}

    @contextmanager
    def visit(
        self, connection: int | None, name: str, protocol: str, address: str
    ) -> Iterator[None]:
        """Meanwhile, a gateway's own client acts for a visitor. Raises DisconnectedError."""
        if connection is None or not (client := self.parts.clients.by_connection.get(connection)):
            raise DisconnectedError("the broker is stopping or reloading: try again")
        who = Selector(name, client.user.name, host_of(address))
        if notice := self._bans.notice_for(who):
            self.context.counters["clients_refused"] += 1
            raise DisconnectedError(notice)
        known = self._visitors.pop(who, None)
        entry = known[0] if known else self._new_entry(who, protocol, address)
        self._visitors[who], entry.address = (entry, self.context.now.steady), address
        if len(self._visitors) > _MAX_VISITORS:
            del self._visitors[next(iter(self._visitors))]
        self._lent[client] = entry
        entry.clients.append(client)
        try:
            yield
        finally:
            entry.clients.remove(client)
            del self._lent[client]

    # Counting

    def _new_entry(self, who: Selector, protocol: str, address: str) -> Entry:
        id = f"{self.context.name}/{next(self._numbers)}"
        return Entry(id, who, protocol, address, self.context.now)

    def _entries(self) -> list[Entry]:
        return [*self._connected.values(), *(entry for entry, _ in self._visitors.values())]

    def _on_joined(self, signal: ClientJoined) -> None:
        client, connection = signal.client, signal.client.connection
        if not connection.is_own:
            protocol = "federation" if client.user.peer else connection.protocol
            self._connected[client] = self._new_entry(_who(client), protocol, connection.address)
            self._connected[client].clients.append(client)
            self._by_user[client.user.name]["connections"] += 1

    def _on_left(self, signal: ClientLeft) -> None:
        if self._connected.pop(client := signal.client, None):
            counts = self._by_user[client.user.name]
            counts["connections"] -= 1
            counts["events_delivered"] += client.events_delivered

    def _on_published(self, signal: Published) -> None:
        client, events, size = (
            signal.client,
            len(signal.batch.contents.rows),
            len(signal.batch.body),
        )
        if entry := self._connected.get(client) or self._lent.get(client):
            entry.events_published += events
            entry.bytes_published += size
        if client.user.name:
            counts = self._by_user[client.user.name]
            counts["events_published"] += events
            counts["bytes_published"] += size

    def _sample(self) -> None:
        now = self.context.now.steady
        self._visitors = {
            who: (entry, now if entry.clients else last)
            for who, (entry, last) in self._visitors.items()
            if entry.clients or now - last < _VISITOR_SECONDS
        }
        for entry in self._entries():
            entry.sample(now)
        self._bans.forget_old()

    # Commands

    def _list(self, command: ListClients, by: str) -> dict[str, Any]:
        if command.sort not in FIELDS:
            return {"error": f"a client has no field {command.sort[:40]!r}"}
        try:
            page = self._table().page(self._listed(), command)
        except FilterError as error:
            return {"error": str(error)}
        return {**page, "bans": [] if command.after else [*map(describe, self._bans.in_force())]}

    def _kick(self, command: Kick, by: str) -> dict[str, Any]:
        selector, id, seconds, reason = command
        if mistake := _mistake_in(command):
            return {"error": mistake}
        if seconds and not self._bans.has_room_for(selector):
            return {"error": f"there are {MAX_BANS:,} bans already: lift some"}
        term = f" until {timestamp(self.context.now.wall + seconds)}" if seconds else ""
        why = f": {reason}" if reason else ""
        # The admin's address is for the log alone.
        notice = f"{'kept out' if seconds else 'kicked'} by {by.rpartition(' at ')[0]}{term}{why}"
        if seconds:
            self._bans.impose(selector, seconds, notice)
        found = [e for e in self._listed() if selector.matches(e.who) and id in ("", e.id)]
        rows = list(map(self._table().row, found[:_MAX_KICKED_LISTED]))
        if found or seconds:
            kept_out = term and f", and keeps them out{term}"
            what = f"{id or selector} ({len(found):,} here)"
            self.context.log("info", f"{by} kicked {what}{kept_out}{why}")
        for entry in found:
            self._close(entry, notice)
        bans = [describe(ban) for ban in self._bans.in_force() if ban.selector == selector]
        return {"kicked": len(found), "clients": rows, "bans": bans}

    def _lift(self, command: LiftBans, by: str) -> dict[str, Any]:
        lifted = [ban for ban in self._bans.in_force() if command.selector.matches(ban.selector)]
        for ban in lifted:
            self._bans.impose(ban.selector, 0, "")
            self.context.log("info", f"{by} lifted the ban on {ban.selector}")
        return {"bans": list(map(describe, lifted))}

    def _table(self) -> Table:
        return Table(self.context.name, self.context.now.steady)

    def _listed(self) -> list[Entry]:
        return [each for each in self._entries() if not _is_only_asking(each)]

    def _close(self, entry: Entry, notice: str) -> None:
        self.context.counters["clients_kicked"] += 1
        if self._visitors.get(entry.who, (None,))[0] is entry:
            del self._visitors[entry.who]
        for client in entry.clients:
            client.send(Goodbye(notice, KICKED))
            self.parts.connections.close(client.connection, notice)

    # Bans

    def _check_bans(self, client: Client) -> Goodbye | None:
        if client.connection.is_own or client.user is INSIDER or client.is_operator:
            return None
        notice = self._bans.notice_for(_who(client))
        return Goodbye(notice, KICKED) if notice else None

    def _on_link_joined(self, signal: LinkJoined) -> None:
        self.context.scheduler.after_signals(partial(self._share_bans, signal.link))

    def _share_bans(self, link: TreeLink) -> None:
        if (bans := self._bans.shared()) and not link.closed:
            survey = Survey(0, wire_name(ShareBans), 0, arguments=list(ShareBans(bans)))
            self.parts.surveys.answer(
                Poll(lambda _: None, lambda: None), survey, None, links=[link]
            )

    def _merge_bans(self, command: ShareBans, by: str) -> dict[str, Any]:
        news = [ban for ban in command.bans if self._bans.merge(ban)]
        if any(ban.seconds for ban in news):
            for entry in self._listed():
                if notice := self._bans.notice_for(entry.who):
                    self.context.log("info", f"closed {entry.who}: {notice}")
                    self._close(entry, notice)
        return {}


def _who(client: Client) -> Selector:
    return Selector(client.name, client.user.name, host_of(client.connection.address))


def _is_only_asking(entry: Entry) -> bool:
    """So a command neither lists nor kicks itself, and yet its name is no place to hide."""
    if entry.who.name != OPERATOR or entry.events_published:
        return False
    return all(each.is_operator and not each.subscriptions for each in entry.clients)


def _mistake_in(command: Kick) -> str | None:
    if not (command.id or any(command.selector)):
        return "say whom to kick"
    if command.id and command.ban_seconds:
        return "an id ends with its connection, so it cannot be kept out"
    if not 0 <= command.ban_seconds <= MAX_DURATION_SECONDS:
        return "a ban lasts from 0 s to 36500d"
    return None
