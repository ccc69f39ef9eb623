"""An origin's side of mirroring: a commit counts only once a mirror has it too.

1. A commit is synced here first, and is then offered to the mirrors. So every copy is a beginning
   of this log, and nothing that has been shipped is ever rolled back.
2. A mirror's next `Pull` confirms what it has synced. Only then is the commit passed on and
   acknowledged. Until then, what comes meanwhile gathers for the next.
3. After a start, the log is not served until a mirror has confirmed it, with its new epoch. So no
   cursor names anything that exists only here.
4. A mirror that is not waited for, or a backup, gets only what has been confirmed.
5. A mirror that is added to a log with events becomes a *keeper*, and is waited for, once it has
   caught up. The log lists its keepers, so every copy knows who else may have acknowledged.
"""

import math
import operator
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

from contrada.protocol.frames import WHOLE, Extent, Fetch, Pull, Stamp
from contrada.protocol.priorities import HIGH, LOW
from contrada.router.core.effects import NoteRollback
from contrada.router.core.features.mirrors.recovery import Recovery
from contrada.router.core.features.mirrors.transfer import DiskTasks, Supply
from contrada.router.core.inputs import Stored
from contrada.router.core.parts import Parts
from contrada.router.core.storage import KEEPERS, Value, continues, ends_of, keepers_in
from contrada.router.core.transport.connection import Connection

_CHECK_SECONDS = 0.25
# Publishers are turned away after this long with no mirror, or with one that does not answer.
_ABSENCE_SECONDS, _SILENCE_SECONDS = 1.0, 5.0
# A page for a mirror that is behind has this many times what was logged since its last one.
_GAIN = 2


class Shipping:
    def __init__(self, parts: Parts, disk: DiskTasks) -> None:
        context = self._context = parts.context
        self._parts, self._disk = parts, disk
        history = parts.writers[HIGH].log.history
        self._stored, self._confirmed = history.revision, -1
        self._keepers = self._saved_keepers = keepers_in(history.values)
        self._awaited: set[str] = set()
        self._supplies: dict[Hashable, Supply] = {}
        """By a mirror's name, or a client's connection."""
        self._extents: dict[str, Extent] = {}
        """The last that each mirror has told of."""
        self._logged_at_last_page: dict[Hashable, int] = {}
        self._level_at: dict[str, float] = {}
        """The latest time as of which each mirror is known to have everything."""
        self._held: list[tuple[Stored, float]] = []
        self._in_sync_at = context.now.steady
        self._is_checking = self._has_parked = False
        self.recovery = (
            Recovery(parts, disk, self._extents, self._advance) if history.is_in_doubt else None
        )
        self._choose_awaited()
        if self.recovery or self._awaited:
            self._set_syncing(True)
        self.on_reloaded()

    def on_reloaded(self) -> None:
        if self._context.broker.mirrors and not self._is_checking:
            self._is_checking, self._in_sync_at = True, self._context.now.steady
            self._context.scheduler.every(_CHECK_SECONDS, self._advance)
        for each in self._context.broker.mirrors:
            self._level_at.setdefault(each.broker, self._context.now.steady)
        self._advance()

    def on_stored(self, stored: Stored) -> bool:
        """True if the commit must wait for a mirror."""
        for name in filter(self._is_level, self._extents):
            self._level_at[name] = self._context.now.steady
        self._stored = stored.revision
        if must_wait := bool(self._awaited):
            self._held.append((stored, self._context.now.steady))
        if must_wait or self._supplies:
            self._advance()
        return must_wait

    def on_pull(self, asker: Hashable, connection: Connection, pull: Pull) -> None:
        if replaced := self._supplies.get(asker):
            replaced.is_replaced = True
        self._supplies[asker] = Supply(self._disk, connection, pull)
        if isinstance(asker, str):
            if replaced and replaced.is_confirmed_by(pull.extent):
                self._level_at[asker] = replaced.read_at
            self._extents[asker] = pull.extent
            self._compare(asker, pull.extent)
        self._advance()

    def on_queues_cleared(self, connection: Connection) -> None:
        for each in self._supplies.values():
            each.is_sent &= each.connection is not connection
        self._advance()

    def is_ahead(self, fetch: Fetch) -> bool:
        """Whether its reader has had, from a mirror, a commit that is not yet confirmed here."""
        log, at = self._parts.logs[fetch.stream], fetch.position
        is_ahead = bool(self._held and at and at.epoch == log.epoch and at.sequence > log.head)
        self._has_parked |= is_ahead
        return is_ahead

    def status(self) -> dict[str, Any]:
        """For each mirror: whether commits wait for it, and how far behind it is."""
        heads = [each.log.head for each in self._parts.writers]
        for stored, _ in self._held:
            if commit := self._parts.writers[stored.priority].committing:
                heads[stored.priority] += sum(entry.rows for entry, _ in commit.entries)

        def of(name: str, wait: bool) -> dict[str, Any]:
            extent, state = self._extents.get(name), "away"
            if (supply := self._supplies.get(name)) and not supply.connection.closed:
                state = "in sync" if self._is_in_sync(name) else "catching up"
            theirs = (extent and extent.heads) or [0] * len(heads)
            behind = sum(max(0, a - b) for a, b in zip(heads, theirs, strict=False))
            seconds = 0 if self._is_level(name) else self._context.now.steady - self._level_at[name]
            if state == "in sync" and seconds > _SILENCE_SECONDS:
                state = "lagging"
            return {
                "wait": wait,
                "is_awaited": name in self._awaited,
                "state": state,
                "events_behind": behind if extent else None,
                "seconds_behind": round(seconds, 3),
            }

        return {each.broker: of(each.broker, each.wait) for each in self._context.broker.mirrors}

    def _compare(self, name: str, extent: Extent) -> None:
        """A copy that has what this log lacks shows that the log has gone back in time."""
        logs, own = [each.log for each in self._parts.writers], self._parts.membership.own
        if self.recovery or (extent.epoch in (0, self._context.epoch) and not own.is_syncing):
            return
        epochs, heads = [each.history.epochs for each in logs], [each.head for each in logs]
        if not extent.epoch or continues(extent, epochs, heads, self._stored):
            return
        if own.is_syncing and extent.revision >= self._stored:
            self.recovery = Recovery(self._parts, self._disk, self._extents, self._advance)
        else:
            message = (
                f"mirror {name} has a copy of another history: it keeps that file, and starts over"
            )
            self._context.warn_once(message, message)
            # A partial copy may only have been told of an epoch that came to nothing.
            is_ours = logs[0].history.born_microseconds <= extent.epoch < self._context.epoch
            if is_ours and any(
                map(operator.gt, extent.heads, ends_of(extent.epoch, epochs, heads))
            ):
                self._note_rollback()

    def _note_rollback(self) -> None:
        """The log is being served, so it is too late to take the copy, but not to give gaps."""
        for log in self._parts.logs.values():
            log.history = replace(log.history, born_microseconds=self._context.epoch)
        # The disk does this before it reads the changes that replace the evidence.
        self._disk.run(self._context.name, NoteRollback(), lambda _: None, self._note_rollback)

    def _advance(self) -> None:
        """Do whatever has become possible."""
        self._supplies = {k: v for k, v in self._supplies.items() if not v.connection.closed}
        for asker in self._logged_at_last_page.keys() - self._supplies.keys():
            del self._logged_at_last_page[asker]
        if self.recovery and self.recovery.advance():
            self.recovery = None
        if not self.recovery:
            self._confirm()
            for asker, supply in self._supplies.items():
                self._supply(asker, supply)
        self._judge()

    def _confirm(self) -> None:
        waited = [each.broker for each in self._context.broker.mirrors if each.wait]
        in_sync = list(filter(self._is_in_sync, waited))
        self._keepers = [name for name in waited if name in self._keepers or name in in_sync]
        self._choose_awaited()
        revisions = [self._extents[name].revision for name in in_sync]
        self._confirmed = max([self._confirmed, *revisions]) if self._awaited else self._stored
        if self._parts.membership.own.is_syncing and self._confirmed >= self._stored:
            self._set_syncing(False)
        if self._keepers != self._saved_keepers:
            self._save_keepers()
        for writer in self._parts.writers:
            writer.settled = max(0, self._confirmed) if self._awaited else None
        while self._held and self._held[0][0].revision <= self._confirmed:
            stored, _ = self._held.pop(0)
            writer = self._parts.writers[stored.priority]
            self._context.scheduler.after_signals(partial(writer.on_stored, stored.floor))
            if self._has_parked:
                self._has_parked = False
                interrupt = partial(self._parts.feeds.interrupt_origin, self._context.name)
                self._context.scheduler.after_signals(interrupt)

    def _choose_awaited(self) -> None:
        waited = {each.broker for each in self._context.broker.mirrors if each.wait}
        has_events = any(each.log.head for each in self._parts.writers)
        self._awaited = waited.intersection(self._keepers) or (set() if has_events else waited)

    def _save_keepers(self) -> None:
        def on_commit(has_worked: bool) -> None:
            self._saved_keepers = self._saved_keepers if has_worked else ["?"]

        # The most urgent commit goes first, so no event is shipped ahead of this.
        writer = self._parts.writers[HIGH]
        # With no time, the last saved stands, even if the clock has been set back.
        stamp = Stamp(writer.log.stream, self._context.epoch, 0, "", 0, 0, 0)
        self._saved_keepers = self._keepers
        writer.save([Value("", KEEPERS, stamp, 0, " ".join(self._keepers).encode())], [], on_commit)

    def _supply(self, asker: Hashable, supply: Supply) -> None:
        context, extent = self._context, supply.pull.extent
        is_waited = any(each.wait and each.broker == asker for each in context.broker.mirrors)
        is_mirror = isinstance(asker, str)
        if not supply.is_begun:
            if is_mirror and self._is_in_sync(str(asker)) and extent.revision == self._stored:
                return
            logged = sum(each.log.appended_bytes for each in self._parts.writers)
            more = logged - self._logged_at_last_page.get(asker, logged)
            # A backup, too, must gain on a busy log, or it would never end.
            if is_waited or not is_mirror:
                self._logged_at_last_page[asker] = logged
            size, supply.read_at = context.tuning.page_size, context.now.steady
            supply.read(size + min(_GAIN * more, context.tuning.tail_size), self._advance)
        elif (changes := supply.changes) and not supply.is_sent:
            is_confirmed = (
                changes.revision <= self._confirmed and not self._parts.membership.own.is_syncing
            )
            if is_waited or is_confirmed:
                is_urgent = is_waited and (changes.is_whole or self._awaited == {asker})
                supply.send(HIGH if is_urgent else LOW, context.clock.elapsed(context.now))

    def _is_in_sync(self, name: str) -> bool:
        """Whether it is connected, and its last page took it to this log's state at the time."""
        supply, extent = self._supplies.get(name), self._extents.get(name)
        is_whole = extent and (extent.epoch, extent.wholeness) == (self._context.epoch, WHOLE)
        return bool(is_whole and supply and not supply.connection.closed)

    def _is_level(self, name: str) -> bool:
        """Whether it had all that is stored here, when it last told."""
        extent = self._extents.get(name, Extent())
        return extent.wholeness == WHOLE and extent.revision == self._stored

    def _set_syncing(self, is_syncing: bool) -> None:
        self._parts.membership.announce_syncing(is_syncing)
        for writer in self._parts.writers:
            writer.may_commit = not is_syncing

    def _judge(self) -> None:
        """Turn publishers away while their events could not be acknowledged."""
        context, now, reason = self._context, self._context.now.steady, None
        if not self.recovery and (not self._awaited or any(map(self._is_in_sync, self._awaited))):
            self._in_sync_at = now
        held_since = self._held[0][1] if self._held else math.inf
        if now - self._in_sync_at > _ABSENCE_SECONDS or now - held_since > _SILENCE_SECONDS:
            names = " or ".join(sorted(self._awaited))
            cause = self.recovery.obstacle if self.recovery else f"mirror {names} has all its log"
            reason = f"broker {context.name} takes no events until {cause}"
        publishing = self._parts.publishing
        if reason != publishing.lack_of_mirror:
            context.log("warning" if reason else "info", reason or "events are taken again")
            publishing.set_lack_of_mirror(reason)
