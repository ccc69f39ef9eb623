"""A group at one broker: choosing its home, and being that.

Each broker with members has a seat (`router/core/features/queues/seats.py`), and one is the home.

- A seat that hears of no home claims the role, and asks again. It takes the role only if it then
  hears of no other claim. Of two claims, that of the later name is withdrawn.
- A home steps down when it hears of a progress that outranks its own. So of two, one is left.
- A home stays while any broker has members. With the last seat, nothing is left of the group.
"""

import math
import secrets
from collections.abc import Callable, Collection, Hashable
from functools import partial
from typing import NamedTuple, Protocol

import trio

from contrada.client.core.receiving.cursor import describe_gap
from contrada.client.core.receiving.subscribing import NewGap
from contrada.client.driving.clock import now
from contrada.gateways.queues.group_dispatcher import GroupDispatcher
from contrada.gateways.queues.group_line import TICK_SECONDS, GroupLine
from contrada.gateways.queues.leases import GRACE_SECONDS
from contrada.protocol.queues import Group
from contrada.router.core.features.queues import Queues
from contrada.router.core.features.queues.seats import (
    CLAIMING,
    FOLLOWING,
    GONE,
    HOME,
    Progress,
    Seat,
)
from contrada.router.server.broker import Server

_QUIET_SECONDS = _RETRY_SECONDS = 1.0
_IDLE_SECONDS = 30.0


class Member(NamedTuple):
    is_stored: bool
    on_change: Callable[[], None] | None


class Registry(Protocol):
    """What a place needs of `Groups`."""

    server: Server
    is_stopping: bool
    save_failure: str | None
    saved: dict[str, Progress]
    warn: Callable[[str, str], None]

    def note_unsaved(self, queue: str) -> None: ...


class Place:
    """A group at this broker."""

    def __init__(self, groups: Registry, group: Group, progress: Progress) -> None:
        self.group = group
        self.seat = Seat(group.queue, progress, self.wake)
        self.members: dict[Hashable, Member] = {}
        self.is_stored = self.is_ready = False
        """It is ready once whatever is published is kept for the group."""
        self._failure: str | None = None
        self.term = 0
        """It rises when the home changes."""
        self.has_ended = trio.Event()
        self._groups, self._server, self._seats = (
            groups,
            groups.server,
            groups.server.feature(Queues).seats,
        )
        self._home = ""
        self._home_changed_at = trio.current_time()
        self._news = trio.Event()
        self._is_in_touch = False
        """Whether every broker of the cluster answered when they were last asked."""

    @property
    def failure(self) -> str | None:
        """Why it may never be ready."""
        unsaved = self._groups.save_failure or self._server.lack_of_mirror
        return self._failure or (unsaved if self.is_stored else None)

    def on_members_changed(self) -> None:
        self.seat.has_members = bool(self.members)
        self.is_stored = any(member.is_stored for member in self.members.values())
        self.wake()

    def wake(self) -> None:
        groups, seat = self._groups, self.seat
        self._news.set()
        groups.note_unsaved(seat.queue)
        saved, home = groups.saved.get(seat.queue), self._seats.home_of(seat)
        is_saved = saved is not None and saved.born == seat.progress.born
        is_ready = bool(seat.progress.cursor) and (is_saved or not self.is_stored)
        if (is_ready, home) != (self.is_ready, self._home):
            if home != self._home:
                self.term, self._home_changed_at = self.term + 1, trio.current_time()
            self.is_ready, self._home = is_ready, home
            self.tell_members()

    async def run(self) -> None:
        seat, name = self.seat, self._server.name
        while self._goes_on:
            claimants = seat.rivals(CLAIMING)
            # Brokers that come and go must not put it off for ever.
            unsure_since = min(self._seats.reach_changed_at, self._home_changed_at)
            claim_at = -math.inf if self._is_in_touch else unsure_since + GRACE_SECONDS
            if seat.is_stale:
                await self._tell_all()
            elif seat.role == CLAIMING and (seat.rivals(HOME) or min([name, *claimants]) < name):
                self._become(FOLLOWING)
            elif seat.rivals(HOME) or claimants:
                await self._wait(_IDLE_SECONDS)
                seat.is_stale |= not self._news.is_set()
            elif seat.role == CLAIMING:
                await self._serve()
            elif trio.current_time() >= claim_at:
                self._become(CLAIMING)
            else:
                # A home that is cut off only for a moment would otherwise get a rival.
                await self._wait(claim_at - trio.current_time())
        seat.role = GONE
        if seat.others and self._seats.by_queue.get(seat.queue) is seat:
            await self._tell(seat.others)

    @property
    def _goes_on(self) -> bool:
        """A late answer can make a seat seem needed again after another has replaced it."""
        is_current = self._seats.by_queue.get(self.seat.queue) is self.seat
        return is_current and self.seat.is_needed and not self._groups.is_stopping

    def _become(self, role: int) -> None:
        self.seat.role, self.seat.is_stale = role, True
        self.wake()

    async def _wait(self, seconds: float) -> None:
        self._news = trio.Event()
        with trio.move_on_after(max(0.0, seconds)):
            await self._news.wait()

    async def _tell(self, brokers: Collection[str]) -> set[str]:
        send, receive = trio.open_memory_channel[set[str]](1)
        self._server.soon(partial(self._seats.tell, self.seat, list(brokers), send.send_nowait))
        return await receive.receive()

    async def _tell_all(self) -> None:
        self.seat.is_stale = False
        self._is_in_touch = (await self._tell(())).issuperset(self._server.cluster.brokers)
        if self.seat.is_stale:
            await trio.sleep(TICK_SECONDS)

    def tell_members(self) -> None:
        for member in self.members.values():
            if member.on_change:
                member.on_change()

    async def _serve(self) -> None:
        seat, server, group = self.seat, self._server, self.group
        token = user.stand_in if (user := server.cluster.users.get(group.user)) else ""
        is_taken_over = seat.progress.cursor and seat.others
        quiet_until = now().steady + _QUIET_SECONDS if is_taken_over else -math.inf
        dispatcher = GroupDispatcher(
            group, seat.progress.cursor, token, secrets.randbits(62), now(), quiet_until
        )
        line = GroupLine(server, dispatcher, self._warn_of_gap, lambda: self._news.set())
        seat.dispatcher = line.number
        self._become(HOME)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(line.run)
            await self._keep_spreading(dispatcher, line)
            nursery.cancel_scope.cancel()
        if self._is_in_touch and not (seat.is_needed or seat.is_stale or dispatcher.failure):
            dispatcher.release()
            line.step()
        seat.dispatcher = None
        server.lines.close(line.number)
        self._become(FOLLOWING)
        if self._goes_on and (cause := dispatcher.failure):
            self._failure = f"the shared subscription {group.name!r:.100} is not served: {cause}"
            self._groups.warn("failures", self._failure)
            self.tell_members()
            await self._tell_all()
            await trio.sleep(_RETRY_SECONDS)
            self._failure = None

    async def _keep_spreading(self, dispatcher: GroupDispatcher, line: GroupLine) -> None:
        """Until it is no longer the home."""
        seat, name = self.seat, self._server.name
        ours = first = seat.progress
        born, spread_at = first.born or self._server.hybrid_time(), -math.inf
        while seat.progress is ours:
            is_last = not self._goes_on or dispatcher.failure
            since = trio.current_time() - spread_at
            is_due = since >= (TICK_SECONDS if dispatcher.has_news else _IDLE_SECONDS)
            if spreads := dispatcher.is_collecting and (is_due or is_last or dispatcher.is_awaited):
                cursor, finished = dispatcher.take_cursor(), first.finished + dispatcher.finished
                if cursor != ours.cursor or ours is first:
                    ours = seat.progress = Progress(born, finished, ours.serial + 1, name, cursor)
                    self.wake()
                spread_at = trio.current_time()
            if is_last:
                return
            if seat.is_stale or (spreads and since >= _IDLE_SECONDS):
                await self._tell_all()
            elif spreads and seat.others:
                await self._tell(seat.others)
            elif not spreads:
                await self._wait(TICK_SECONDS)
            if spreads:
                dispatcher.on_spread()
                line.wake()

    def _warn_of_gap(self, gap: NewGap) -> None:
        text = f"the shared subscription {self.group.name!r:.100}: {describe_gap(gap.gap)}"
        self._groups.warn("gaps", text)
