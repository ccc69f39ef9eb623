"""One broker with all that runs beside it: its gateways, and what keeps it in its cluster."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import trio

from contrada.errors import InputError
from contrada.gateways.federation.serving import serve_federation
from contrada.gateways.queues.serving import serve_queues
from contrada.gateways.webhooks.serving import serve_webhooks
from contrada.operations.joining.discovery import Found, announcing
from contrada.operations.joining.entry import enter
from contrada.operations.joining.keeper import Keeper
from contrada.operations.service.logs import logger
from contrada.operations.service.start import Options, Start
from contrada.protocol.hosts import can_be_dialled
from contrada.router.server.broker import Server, serve

_MIRROR_SECONDS = 3.0
_LINK_SECONDS = 2.0


@contextlib.asynccontextmanager
async def hosting(options: Options, from_file: Start | None) -> AsyncIterator["Host"]:
    """Leaving ends it at once. Drain it first."""
    with contextlib.ExitStack() as stack:
        start = from_file or await enter(options, stack)
        async with trio.open_nursery() as nursery:
            server = await nursery.start(serve, start.cluster, start.name, start.listeners)
            host = Host(server, nursery)
            await host.start(start)
            if options.discover or (server.cluster.discover and from_file):
                await host.announce(stack)
            yield host
            nursery.cancel_scope.cancel()


class Host:
    def __init__(self, server: Server, nursery: trio.Nursery) -> None:
        self.server = server
        self._nursery = nursery
        self._keeper: Keeper | None = None
        self._keeping = trio.CancelScope()
        self._http: Any = None
        self._drains: list[Callable[[], Awaitable[None]]] = []
        """Of the gateways that must finish while the broker still takes events."""

    async def start(self, start: Start) -> None:
        server = self.server
        if (own := server.cluster.brokers[server.name]).http:
            from contrada.gateways.http.serving import serve_http

            self._http = await self._nursery.start(serve_http, server)
            url = f"{'https' if server.cluster.tls else 'http'}://{self._http.address}/"
            logger.info("dashboard at %s", url, extra={"fields": {"dashboard": url}})
        # Those that keep state may have to wait for it to come back from a mirror.
        with trio.move_on_after(_MIRROR_SECONDS):
            await server.has_log.wait()
        if server.has_log.is_set():
            await self._start_gateways()
        else:
            self._nursery.start_soon(self._start_gateways)
        if own.has_joined:
            self._keeper = Keeper(server, start.seeds, start.token, start.found)
            self._nursery.start_soon(self._keep_links, self._keeper)
            with trio.move_on_after(_LINK_SECONDS):
                await self._keeper.has_tried.wait()

    async def announce(self, stack: contextlib.ExitStack) -> None:
        """By mDNS, until the stack is closed. A member that nobody can dial only listens."""
        cluster, name = self.server.cluster, self.server.name
        if (address := cluster.brokers[name].address) and can_be_dialled(address):
            announcement = announcing(Found(cluster.name, name, address))
            await trio.to_thread.run_sync(stack.enter_context, announcement)
        elif not (cluster.brokers[name].has_joined or cluster.discover):
            raise InputError(f"{name} has no address to announce: give it one")

    async def drain(self) -> None:
        """Hand over what is on its way. A member with no disk has nothing to come back with."""
        self._keeping.cancel()
        if self._keeper and not self.server.cluster.brokers[self.server.name].data_dir:
            self._keeper.leave()
        async with trio.open_nursery() as nursery:
            for drain in self._drains:
                nursery.start_soon(drain)
        await self.server.drain()
        if self._http:
            await self._http.shutdown.close_streams()

    async def _keep_links(self, keeper: Keeper) -> None:
        with self._keeping:
            await keeper.run()

    async def _start_gateways(self) -> None:
        server, start = self.server, self._nursery.start
        await server.has_log.wait()
        await start(serve_federation, server)
        await start(serve_queues, server)
        self._drains.append(await start(serve_webhooks, server))
        if (own := server.cluster.brokers[server.name]).mqtt:
            from contrada.gateways.mqtt.serving import serve_mqtt
            from contrada.gateways.queues.groups import open_groups

            groups = await open_groups(server, self._nursery)
            self._note("mqtt", await start(serve_mqtt, server, groups))
        if own.stomp:
            from contrada.gateways.stomp.serving import serve_stomp

            self._note("stomp", await start(serve_stomp, server))

    def _note(self, protocol: str, gateway: Any) -> None:
        self._drains.append(gateway.drain)
        scheme = f"{protocol}s" if self.server.cluster.tls else protocol
        logger.info("%s at %s://%s", protocol.upper(), scheme, gateway.address)
