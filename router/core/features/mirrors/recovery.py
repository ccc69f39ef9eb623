"""Settling whether a log is whole, when it is new or may have gone back in time.

1. Every mirror that commits wait for must tell how far its copy goes, since any one of them may be
   alone in having an acknowledged event. They take nothing more from this broker's earlier runs.
2. If the greatest copy has anything that this log lacks, it replaces the log. The router then
   restarts, in a higher epoch.
3. If the copies do not show that nothing is missing, the log counts as restored from a backup, and
   subscriptions get a gap.
"""

from collections.abc import Callable

from contrada.protocol.frames import Extent
from contrada.router.core.effects import Restart, Settle
from contrada.router.core.features.mirrors.transfer import DiskTasks, Puller, holds_all
from contrada.router.core.parts import Parts
from contrada.router.core.storage import BROKEN, SURE, continues


class Recovery:
    def __init__(
        self, parts: Parts, disk: DiskTasks, extents: dict[str, Extent], wake: Callable[[], None]
    ) -> None:
        """`extents` is kept up to date with what each mirror has told."""
        context = self._context = parts.context
        self.obstacle = ""
        """What it waits for."""
        self.puller = Puller(context, disk, context.name, wake)
        self._parts, self._disk, self._extents = parts, disk, extents
        self._give_up_at = context.now.steady + context.tuning.recovery_patience_seconds
        self._is_copying = self._is_ending = False

    def advance(self) -> bool:
        """True if the log may be served as it is."""
        context, mirrors = self._context, self._context.broker.mirrors
        if self._is_ending:
            return False
        told = {m.broker: self._extents[m.broker] for m in mirrors if m.broker in self._extents}
        name, best = max(told.items(), key=lambda each: each[1], default=("", Extent()))
        awaited = {each.broker for each in mirrors if each.wait}
        is_whole = holds_all(best, told, awaited)
        # A site must not wait for long for a mirror across a link that may be down for days.
        if not is_whole and context.now.steady < self._give_up_at:
            awaited = {each.broker for each in mirrors}
        if silent := sorted(awaited - told.keys()):
            self.obstacle = f"mirror {' and '.join(silent)} has said what it has of its log"
            return False
        if self._is_copying or self._lacks(best):
            self._copy(name, best, is_whole)
            return False
        is_new = len(self._parts.logs[context.name].history.epochs) == 1 or not self._has_events
        if is_whole or is_new:
            self._settle(SURE, lambda: None)
            return True
        self._end(BROKEN)
        return False

    @property
    def _has_events(self) -> bool:
        return any(each.head for each in self._parts.logs.values())

    def _lacks(self, copy: Extent) -> bool:
        logs = [each.log for each in self._parts.writers]
        epochs, heads = [each.history.epochs for each in logs], [each.head for each in logs]
        revision = logs[0].history.revision
        is_later = bool(copy.epoch) and copy.revision >= revision
        return is_later and not continues(copy, epochs, heads, revision)

    def _copy(self, name: str, best: Extent, is_whole: bool) -> None:
        context, puller = self._context, self.puller
        self.obstacle = f"it has copied its log back from mirror {name}"
        if not self._is_copying:
            self._is_copying = True
            context.log(
                "warning", f"the log lacks what mirror {name} has, and is copied from there"
            )
            puller.extent = Extent()
        if not best.epoch and puller.extent:
            self._end(BROKEN)  # Its mirrors have lost their copies, or been taken out of the file.
        elif puller.is_whole:
            self._end(SURE if is_whole else BROKEN)
        else:
            neighbour = self._parts.neighbours.by_name.get(name)
            puller.follow(neighbour.connection if neighbour else None)

    def _end(self, standing: int) -> None:
        self._is_ending = True
        self.puller.follow(None)
        self._settle(standing, self._restart)

    def _settle(self, standing: int, then: Callable[[], None]) -> None:
        def retry() -> None:
            self._settle(standing, then)

        self._disk.run(self._context.name, Settle(standing), lambda _: then(), retry)

    def _restart(self) -> None:
        context, connections = self._context, self._parts.connections
        if not context.draining:
            context.takes_links = False
            for connection in list(connections.by_number.values()):
                connections.dismiss(connection, "the broker is taking up its recovered log")
            context.scheduler.after_signals(lambda: context.effects.append(Restart()))
