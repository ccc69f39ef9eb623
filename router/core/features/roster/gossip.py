"""Spreading the roster: all of it to a new neighbour, and each change to every neighbour.

Members are also sent the settings. A broker of the file sends its own, and a member passes on the
latest that it has heard. So members follow the file that was loaded last.
"""

from dataclasses import replace

from contrada.errors import Error, ProtocolError
from contrada.protocol.frames import Roster
from contrada.router.core.overlay.neighbours import Neighbour
from contrada.router.core.parts import Parts
from contrada.router.core.transport.connection import Connection
from contrada.topology.changes import check_reloadable
from contrada.topology.model import Cluster
from contrada.topology.roster import exposure, news_in, with_news, with_roster
from contrada.topology.shared_settings import encode_settings

_NOTHING = Roster()


class Gossip:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._context = parts.context
        self._loaded_at = parts.context.epoch
        self._greeted: set[Connection] = set()
        self._has_lingering = False

    @property
    def roster(self) -> Roster:
        return self._context.cluster.roster

    def for_member(self) -> Roster:
        """The whole roster, with the settings."""
        if self._context.broker.has_joined:
            return self.roster
        cluster = self._context.cluster
        settings = encode_settings(cluster.as_filed or cluster)
        return replace(self.roster, settings=settings, loaded_at=self._loaded_at)

    def next_version(self, last: int) -> int:
        return max(last + 1, self._context.hybrid_time())

    def hear(self, theirs: Roster, source: Neighbour | None = None) -> None:
        """Take up what is new, and pass it on."""
        news = news_in(theirs, self.roster)
        if news.settings and not (self._context.broker.has_joined and self._can_follow(news)):
            news = replace(news, settings="", loaded_at=0)
        if news != _NOTHING:
            self._take_up(self._context.cluster, with_news(self.roster, news))
            for neighbour in self._parts.neighbours.by_name.values():
                if neighbour is not source:
                    self._send(neighbour, news)

    def on_new_file(self, cluster: Cluster) -> bool:
        """The roster outlasts a reload, and members follow it."""
        self._loaded_at = self.next_version(self._loaded_at)
        self._take_up(cluster, self.roster)
        self._greeted.clear()
        return True

    def greet_neighbours(self) -> None:
        """Send the whole roster to each that has not had it."""
        if self.roster == _NOTHING:
            return
        linked = {n.connection: n for n in self._parts.neighbours.by_name.values() if n.connection}
        if strangers := [each for key, each in linked.items() if key not in self._greeted]:
            whole = self.for_member()
            for neighbour in strangers:
                self._send(neighbour, whole)
        self._greeted = set(linked)

    def drop_departed(self) -> None:
        """A broker that leaves keeps its links until it has drained and closed them."""
        if self._has_lingering and self._has_changed():
            self._take_up(self._context.cluster, self.roster)

    def _has_changed(self) -> bool:
        now = self._context.cluster
        return self._running(now, self.roster).brokers.keys() != now.brokers.keys()

    def _take_up(self, cluster: Cluster, roster: Roster) -> None:
        running = self._running(cluster, roster)
        self._has_lingering = (
            running.brokers != with_roster(cluster, self._context.name, roster).brokers
        )
        self._context.reload(running)

    def _running(self, cluster: Cluster, roster: Roster) -> Cluster:
        try:
            return with_roster(
                cluster, self._context.name, roster, self._parts.membership.tree.members
            )
        except Error as error:
            raise ProtocolError(f"the roster cannot be used: {error}") from None

    def _can_follow(self, news: Roster) -> bool:
        context, own = self._context, self._context.broker
        after = self._running(context.cluster, with_news(self.roster, news))
        try:
            check_reloadable(context.cluster, after, context.name)
            reason = exposure(after, own.bound_addresses)
        except Error as error:
            reason = str(error)
        if reason:
            context.warn_once(reason, f"the cluster's new settings are refused: {reason}")
        elif after.digest != context.cluster.digest:
            context.log("info", f"config {after.digest} is in force")
        return not reason

    def _send(self, neighbour: Neighbour, roster: Roster) -> None:
        broker = self._context.cluster.brokers.get(neighbour.name)
        if not (broker and broker.has_joined):
            roster = replace(roster, settings="", loaded_at=0)
        if neighbour.connection and roster != _NOTHING:
            neighbour.connection.send(roster)
