"""Keeping a member linked to its cluster, by one link and two standbys.

- It dials only its seniors: the file's brokers, and members that joined earlier. So members cannot
  end up linked only to each other.
- It asks each new neighbour itself. That proves the address, and works however stale either's
  roster is.
- The router redials a link that is down. The link is given up only for one that works.
"""

import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import trio

from contrada.errors import Error
from contrada.operations.joining.asking import ask_to_join
from contrada.operations.joining.discovery import Found
from contrada.operations.service.logs import logger
from contrada.protocol.address import Address
from contrada.protocol.frames import Member, Roster
from contrada.protocol.hosts import can_be_dialled, is_loopback
from contrada.router.server.broker import Server
from contrada.topology.model import Broker

_LINKS = 3
_CHECK_SECONDS = 0.25
# Longer than the router's wait between two dials.
_PATIENCE_SECONDS = 3.0
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 1.0, 30.0


@dataclass(slots=True)
class _Retry:
    at: float = 0.0
    seconds: float = _FIRST_RETRY_SECONDS
    reason: str = ""


class Keeper:
    def __init__(
        self, server: Server, seeds: list[Address], token: str, found: Callable[[], list[Found]]
    ) -> None:
        """`token` is an admin's. It is shown only to a broker that does not know this one."""
        self.has_tried = trio.Event()
        """Set once it has a link, or has nobody left to ask for now."""
        self._server = server
        self._seeds, self._token, self._found = seeds, token, found
        known = server.cluster.member(server.name)
        expected = dict(known.dials if known and not known.has_left else ())
        self._up_at = dict.fromkeys(expected, trio.current_time())
        self._retries: dict[Address, _Retry] = {}

    async def run(self) -> None:
        self._announce(self._entry())
        while True:
            now = trio.current_time()
            self._up_at.update(dict.fromkeys(linked := self._server.neighbours, now))
            due = (a for a in self._wanted() if self._retries.setdefault(a, _Retry()).at <= now)
            address = next(due, None)
            if linked or not (address or self._sound_links()):
                self.has_tried.set()
            await (self._ask(address) if address else trio.sleep(_CHECK_SECONDS))

    def leave(self) -> None:
        """Have the others forget this broker, as soon as it has drained."""
        self._announce(self._entry()._replace(has_left=True))

    def _entry(self) -> Member:
        """As the roster has it, but with this run's address."""
        cluster, name = self._server.cluster, self._server.name
        own, now = cluster.brokers[name], self._server.hybrid_time()
        known = cluster.member(name) or Member(name, 0, now, "", True, [])
        address = str(own.address or "")
        return known._replace(address=address, transit=own.transit, has_left=False)

    def _announce(self, entry: Member) -> None:
        if entry != self._server.cluster.member(entry.name):
            self._server.hear(Roster([entry._replace(version=entry.version + 1)]))

    def _is_fit(self, broker: Broker | None, own: Member) -> bool:
        """Whether to have a link to it."""
        cluster = self._server.cluster
        if not broker or broker.name == own.name or cluster.retirement_of(broker.name):
            return False
        other = cluster.member(broker.name) if broker.has_joined else None
        # Nobody dials one that has no address, so it can close no circle.
        is_senior = not other or (other.joined_at, other.name) < (own.joined_at, own.name)
        return broker.transit and (is_senior or not (own.address and own.transit))

    def _sound_links(self) -> list[str]:
        own, lately = self._entry(), trio.current_time() - _PATIENCE_SECONDS
        return [
            name
            for name, _ in own.dials
            if self._up_at.get(name, -math.inf) > lately
            if self._is_fit(self._server.cluster.brokers.get(name), own)
        ]

    def _wanted(self) -> Iterator[Address]:
        """Whom to ask for a link, the best first."""
        cluster, own, sound = self._server.cluster, self._entry(), self._sound_links()
        if not sound:
            yield from self._seeds
            # The most senior of a group with no file has no link, and so finds any other group.
            for each in self._found():
                known = cluster.brokers.get(each.broker)
                if each.cluster == cluster.name and (not known or self._is_fit(known, own)):
                    yield each.address
        if len(sound) >= _LINKS:
            return
        dialled = {name: Address.parse(text) for name, text in own.dials}
        is_local = any(is_loopback(each.host) for each in (*self._seeds, *dialled.values()))
        # Each member has an order of its own, which spreads them over the brokers.
        for name in sorted(cluster.brokers, key=lambda n: zlib.crc32(f"{own.name} {n}".encode())):
            if name not in sound and self._is_fit(broker := cluster.brokers[name], own):
                for address in filter(None, (dialled.get(name), broker.address)):
                    if can_be_dialled(address) and (is_local or not is_loopback(address.host)):
                        yield address

    async def _ask(self, address: Address) -> None:
        server, own, sound = self._server, self._entry(), self._sound_links()
        dials = sorted(own.dials, key=lambda each: each[0] not in sound)[: _LINKS - 1]
        retry, reason = self._retries[address], ""
        tokens = [server.cluster.insider_token, self._token]
        for token in dict.fromkeys(tokens if own.dials else filter(None, tokens[::-1])) or [""]:
            try:
                name, roster = await ask_to_join(
                    address,
                    own._replace(dials=dials),
                    epoch=server.epoch,
                    cluster=server.cluster.name,
                    tls=server.credentials.dialling if server.credentials else None,
                    token=token,
                )
            except (Error, OSError) as error:
                reason = str(error)
            else:
                server.hear(roster)
                self._up_at[name], reason = trio.current_time(), ""
                break
        if reason and reason != retry.reason and not sound:
            logger.warning("cannot reach the cluster: %s", reason)
        # Even after a success, which may not have given a link that is fit.
        retry.at, retry.reason = trio.current_time() + retry.seconds, reason
        longest = _LAST_RETRY_SECONDS if sound or not reason else 2 * _PATIENCE_SECONDS
        retry.seconds = min(2 * retry.seconds, longest)
