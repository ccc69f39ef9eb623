"""Running one broker's gateways from its peers, as its cluster file changes."""

import contextlib
import logging
import secrets
from typing import Any

import trio

from contrada.client.core.state import State
from contrada.client.driving.clock import now
from contrada.errors import Error, FileError
from contrada.gateways.cursors import open_state
from contrada.gateways.federation.announcer import Announcer
from contrada.gateways.federation.checkpointer import CURSOR
from contrada.gateways.federation.copied_state import CopiedState
from contrada.gateways.federation.importer import IDLE_AT, Importer
from contrada.gateways.federation.interest import Interest
from contrada.gateways.federation.merger import Merger, has_merged, merging_broker
from contrada.gateways.federation.policy import ImportPolicy
from contrada.gateways.wording import one_line
from contrada.protocol.federation import NOTHING
from contrada.protocol.reasons import first_error
from contrada.router.core.features.federation import Federation
from contrada.router.server.broker import Server

logger = logging.getLogger("contrada.broker")

_START_SECONDS = 10.0
_RETRY_SECONDS = 1.0
_LONGEST_ERROR = 400


async def serve_federation(
    server: Server, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
) -> None:
    """Run until cancelled. It has started once every gateway hears of new subscriptions."""
    gateways: dict[str, _Gateway] = {}
    is_merging = False
    async with trio.open_nursery() as nursery:
        nursery.start_soon((announcer := Announcer(server)).collect)
        nursery.start_soon(announcer.run, secrets.randbits(61))

        def start_new() -> None:
            nonlocal is_merging
            if not is_merging and (
                merging_broker(server.cluster) == server.name or has_merged(server)
            ):
                is_merging = True
                nursery.start_soon(Merger(server).run)
            for name in server.cluster.peers:
                if name not in gateways and _policy(server, name):
                    gateways[name] = _Gateway(server, name, nursery)
                    nursery.start_soon(keep, name)

        async def keep(name: str) -> None:
            await gateways[name].run()
            del gateways[name]

        reloaded = server.reloaded
        start_new()
        with trio.move_on_after(_START_SECONDS):
            for gateway in list(gateways.values()):
                await gateway.ready.wait()
        task_status.started()
        while True:
            await reloaded.wait()
            reloaded = server.reloaded
            start_new()


def _policy(server: Server, name: str) -> ImportPolicy | None:
    """None unless this broker imports from that peer."""
    peer = server.cluster.peers_of(server.name).get(name)
    return ImportPolicy(server.cluster, peer) if peer and peer.imports != NOTHING else None


class _Gateway:
    def __init__(self, server: Server, name: str, nursery: trio.Nursery) -> None:
        self.ready = trio.Event()
        self._server = server
        self._name = name
        self._nursery = nursery
        self._facts: dict[str, Any] = {
            "state": "starting",
            "last_error": None,
            **dict.fromkeys(("events_imported", "events_dropped", "filters_sent", "gaps"), 0),
        }

    async def run(self) -> None:
        """Until this broker no longer imports from the peer."""
        server, name = self._server, self._name
        server.feature(Federation).imports[name] = self._facts
        with contextlib.ExitStack() as stack:
            store = interest = None
            while policy := _policy(server, name):
                try:
                    store = store or await self._open_state(stack)
                    interest = interest or Interest(store, now(), server.tuning.peer_grace_seconds)
                    importer = Importer(server, policy, store, interest, self._facts, self._warn)
                    await self._until_changed(importer)
                except* Error as errors:
                    self._facts["state"] = "down"
                    self._warn(str(first_error(errors)))
                    self.ready.set()
                    await trio.sleep(_RETRY_SECONDS)
            if interest and store:
                self._forget(interest, store)
        del server.feature(Federation).imports[name]

    async def _open_state(self, stack: contextlib.ExitStack) -> State:
        server, name = self._server, f"peer-{self._name}"
        folder, copy = server.cluster.brokers[server.name].data_dir, await server.stored(name)
        with contextlib.ExitStack() as opening:
            state = CopiedState(server, name, open_state(folder, f"{name}.sqlite", opening), copy)
            stack.push(opening.pop_all())
        stack.callback(state.close)
        self._nursery.start_soon(state.keep_copying)
        return state

    def _forget(self, interest: Interest, store: State) -> None:
        """So that if the peer is added again, it starts from then."""
        try:
            interest.forget()
            store.delete_cursor(CURSOR)
            store.delete_cursor(IDLE_AT)
        except FileError as error:
            self._warn(f"its cursor is still stored, so delete peer-{self._name}.sqlite: {error}")

    async def _until_changed(self, importer: Importer) -> None:
        server = self._server
        async with trio.open_nursery() as nursery:
            nursery.start_soon(importer.run, self.ready.set)
            while (policy := _policy(server, self._name)) == importer.policy:
                await server.reloaded.wait()
            if policy is None:
                importer.leave()
            nursery.cancel_scope.cancel()
        self._facts["state"] = "starting"

    def _warn(self, error: str) -> None:
        error = one_line(error, _LONGEST_ERROR)
        if error != self._facts["last_error"] and not self._server.trouble:
            logger.warning("%s: peer %s: %s", self._server.name, self._name, error)
        self._facts["last_error"] = error
