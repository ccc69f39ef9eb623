"""Queues that no file declares, for another gateway's members: MQTT's shared subscriptions.

This keeps the members of each group at this broker, and stores its progress while one of them is
stored. `group_place.py` chooses its home, where `group_dispatcher.py` hands out its events.
"""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Hashable

import trio

from contrada.client.driving.clock import now
from contrada.covering.query import Query
from contrada.errors import RefusedError, StorageError
from contrada.gateways.cursors import done_in
from contrada.gateways.queues.group_place import Member, Place
from contrada.gateways.warning_log import WarningLog
from contrada.protocol import cbor
from contrada.protocol.layouts import unpacked
from contrada.protocol.queues import GROUP_DISPATCHER, Group
from contrada.router.core.features import Cursors
from contrada.router.core.features.cursors.absent import Absent, Absentees
from contrada.router.core.features.queues import Queues
from contrada.router.core.features.queues.seats import Progress
from contrada.router.server.broker import Server

logger = logging.getLogger("contrada.broker")

MAX_GROUPS = 256
"""For each user, at each broker."""

_OWNER = "groups"
_RETRY_SECONDS = 1.0


class Groups:
    def __init__(self, server: Server, nursery: trio.Nursery, stored: dict[str, bytes]) -> None:
        self.server = server
        self._seats = server.feature(Queues).seats
        self.warn: Callable[[str, str], None] = WarningLog(
            logger, server.name, "shared subscriptions'"
        ).warn
        self.is_stopping = False
        self.save_failure: str | None = None
        self.saved = {queue: unpacked(Progress, row) for queue, row in stored.items() if row}
        """As it is on disk."""
        if len(self.saved) < len(stored):
            self.warn("saves", "a stored shared subscription is damaged, and may miss messages")
        self._restored = dict(self.saved)
        self._nursery = nursery
        self._places: dict[str, Place] = {}
        self._by_member: dict[Hashable, dict[Group, Place]] = {}
        self._by_user: Counter[str] = Counter()
        self._unsaved = set(stored)
        self._must_save = trio.Event()
        self._saving = trio.Lock()
        server.feature(Cursors).gateways.append(self._homeless)

    def check_room(self, user: str, groups: Collection[Group]) -> None:
        new = sum(group.queue not in self._places for group in groups)
        if new and self._by_user[user] + new > MAX_GROUPS:
            raise RefusedError(f"a user may have {MAX_GROUPS} shared subscriptions at a broker")

    def enrol(
        self,
        member: Hashable,
        groups: Collection[Group],
        is_stored: bool,
        on_change: Callable[[], None] | None,
    ) -> dict[Group, Place]:
        """From now on it is a member of just these. `on_change` is called when a place changes."""
        for group, place in self._by_member.pop(member, {}).items():
            if group not in groups:
                del place.members[member]
                place.on_members_changed()
        places = {group: self._place_of(group) for group in groups}
        for place in places.values():
            place.members[member] = Member(is_stored, on_change)
            place.on_members_changed()
        if places:
            self._by_member[member] = places
        return places

    async def drain(self) -> None:
        """Hand each group over to another of its seats."""
        self.is_stopping = True
        for place in (places := list(self._places.values())):
            place.wake()
        for place in places:
            await place.has_ended.wait()
        if not self.server.lack_of_mirror:  # It would only hold up the stop.
            await self._save()

    def note_unsaved(self, queue: str) -> None:
        if self._to_store(queue) is not self.saved.get(queue):
            self._unsaved.add(queue)
            self._must_save.set()

    async def keep_saving(self) -> None:
        """Start this once the members that were stored are enrolled."""
        self._restored.clear()
        while True:
            self._must_save = trio.Event()
            if await self._save():
                await self._must_save.wait()
            else:
                await trio.sleep(_RETRY_SECONDS)

    async def _save(self) -> bool:
        async with self._saving:
            changes, self._unsaved = {q: self._to_store(q) for q in self._unsaved}, set()
            if changes and self.server.cluster.brokers[self.server.name].data_dir:
                try:
                    rows = {queue: each and cbor.encode(each) for queue, each in changes.items()}
                    await self.server.save(_OWNER, rows)
                except StorageError as error:
                    self.warn("saves", f"shared subscriptions cannot be saved: {error}")
                    self._unsaved.update(changes)
                    self.save_failure = "the group cannot be saved: see the broker's log"
                    for waiting in filter(None, map(self._places.get, changes)):
                        waiting.tell_members()
                    return False
            self.save_failure = None
            for queue, progress in changes.items():
                self.saved.pop(queue, None)
                if progress:
                    self.saved[queue] = progress
                if place := self._places.get(queue):
                    place.wake()
                else:
                    self.note_unsaved(queue)  # It ended while it was being saved.
        return True

    def _homeless(self, name: str) -> Absentees:
        """For `lag`, which lists the others by their dispatchers. The first seat speaks for all."""
        server, found = self.server, []
        for place in self._places.values():
            group, seat = place.group, place.seat
            is_ours = not self._seats.home_of(seat) and all(server.name < b for b in seat.others)
            if is_ours and seat.progress.cursor and name in ("", group.name, group.dispatcher_name):
                done = done_in(seat.progress.cursor, server.cluster.name, now())
                client, filters = group.dispatcher_name, (Query(group.query).where,)
                own = client.removeprefix(GROUP_DISPATCHER)
                found.append(Absent("group", own, client, group.user, filters, done))
        return Absentees(len(found), found)

    def _to_store(self, queue: str) -> Progress | None:
        place = self._places.get(queue)
        is_wanted = place and place.is_stored and place.seat.progress.cursor
        return place.seat.progress if place and is_wanted else None

    def _place_of(self, group: Group) -> Place:
        if not ((place := self._places.get(queue := group.queue)) and place.seat.is_needed):
            # One that has ended leaves no backlog to the next of its name.
            self._by_user[group.user] += place is None
            place = Place(self, group, self._restored.pop(queue, Progress()))
            self._places[queue], self._seats.by_queue[queue] = place, place.seat
            self._nursery.start_soon(self._run, place)
        return place

    async def _run(self, place: Place) -> None:
        await place.run()
        if self._places.get(queue := place.seat.queue) is place and not self.is_stopping:
            del self._places[queue], self._seats.by_queue[queue]
            self._by_user[place.group.user] -= 1
        place.has_ended.set()


async def open_groups(server: Server, nursery: trio.Nursery) -> Groups:
    return Groups(server, nursery, await server.stored(_OWNER, empty_if_damaged=True))
