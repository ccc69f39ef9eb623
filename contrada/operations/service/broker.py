"""One broker as a process of its own."""

import contextlib
import gc
import json
import os
import resource
import sys
from collections.abc import Callable
from typing import Any

import trio

from contrada.errors import Error
from contrada.gateways.federation.serving import serve_federation
from contrada.gateways.queues.serving import serve_queues
from contrada.operations.service.choice import choose_broker
from contrada.operations.service.logs import log_refused, log_reloaded, logger, speak_as
from contrada.operations.service.risks import warn_daily, warn_of_risks
from contrada.operations.service.signals import Orders, run_service
from contrada.operations.service.systemd import notify
from contrada.router.server.broker import Server, serve
from contrada.topology.cluster_file import load_cluster, read_cluster_text
from contrada.topology.credentials import Credentials, credentials_of
from contrada.topology.model import Cluster

_WANTED_OPEN_FILES = (1_048_576, 65_536, 10_240)
_MIRROR_SECONDS = 3.0


def run_broker(
    path: str | None,
    name: str | None,
    data_dir: str | None,
    say: Callable[[str], None],
    *,
    supervised: bool,
) -> None:
    """Serve until told to stop, and then drain."""
    supervisor = _PipeFromSupervisor() if supervised else None

    def read(path: str) -> str:
        return supervisor.text if supervisor else read_cluster_text(path)

    cluster, name = choose_broker(path, name, data_dir, "broker", read)
    speak_as(name)
    _raise_open_file_limit()

    async def work(orders: Orders) -> None:
        async with trio.open_nursery() as nursery:
            server: Server = await nursery.start(serve, cluster, name)
            http, gateways = None, _Gateways(server, nursery)
            if cluster.brokers[name].http:
                from contrada.gateways.http.serving import serve_http

                http = await nursery.start(serve_http, server)
                url = f"{'https' if cluster.tls else 'http'}://{http.address}/"
                logger.info("dashboard at %s", url, extra={"fields": {"dashboard": url}})
            await gateways.start()
            _relax_garbage_collector()
            _announce(server)
            say("ready")
            notify("READY=1")
            nursery.start_soon(warn_daily, server)
            if supervisor:
                nursery.start_soon(supervisor.follow, orders)
            with orders.until_stop:
                while True:
                    await orders.wait_for_reload()
                    await _reload(server, path, read)
            notify("STOPPING=1")
            logger.info("draining")
            if gateways.mqtt:
                await gateways.mqtt.drain()
            await server.drain()
            if http:
                await http.shutdown.close_streams()
            logger.info("stopped")
            nursery.cancel_scope.cancel()

    run_service(work)


class _Gateways:
    """Those that keep state, which may have to come back from a mirror first."""

    def __init__(self, server: Server, nursery: trio.Nursery) -> None:
        self.mqtt: Any = None
        self._server, self._nursery = server, nursery

    async def start(self) -> None:
        """If the mirrors are slow to answer, they start later."""
        with trio.move_on_after(_MIRROR_SECONDS):
            await self._server.has_log.wait()
        if self._server.has_log.is_set():
            await self._start()
        else:
            self._nursery.start_soon(self._start)

    async def _start(self) -> None:
        server, start = self._server, self._nursery.start
        await server.has_log.wait()
        await start(serve_federation, server)
        await start(serve_queues, server)
        if server.cluster.brokers[server.name].mqtt:
            from contrada.gateways.mqtt.serving import serve_mqtt

            self.mqtt = await start(serve_mqtt, server)
            scheme = "mqtts" if server.cluster.tls else "mqtt"
            logger.info("MQTT at %s://%s", scheme, self.mqtt.address)


class _PipeFromSupervisor:
    """`up` sends each version of the file that it accepts, as a line of JSON on standard input.

    The end of that input is the order to stop.
    """

    def __init__(self) -> None:
        self._unread = b""
        while b"\n" not in self._unread:
            if not self._read():
                sys.exit()
        self._take_newest()

    async def follow(self, orders: Orders) -> None:
        while True:
            await trio.lowlevel.wait_readable(0)
            if not self._read():
                orders.until_stop.cancel()
                return
            if b"\n" in self._unread:
                self._take_newest()
                orders.reload()

    def _read(self) -> bool:
        self._unread += (data := os.read(0, 65_536))
        return bool(data)

    def _take_newest(self) -> None:
        *_, line, self._unread = self._unread.split(b"\n")
        self.text: str = json.loads(line)


def _announce(server: Server) -> None:
    warn_of_risks(server)
    url = server.address.url
    # The supervisor reads `url`.
    fields = {"url": url, "config": server.cluster.digest or None}
    logger.info("broker %s listens on %s", server.name, url, extra={"fields": fields})


async def _reload(server: Server, path: str | None, read: Callable[[str], str]) -> None:
    if path is None:
        logger.warning("nothing to reload: this broker was started without a file")
        return

    def load() -> tuple[Cluster, Credentials | None]:
        cluster = load_cluster(path, broker=server.name, text=read(path))
        return cluster, credentials_of(cluster, server.name)

    try:
        # A disk that hangs must hold up neither the events nor a stop.
        server.reload(*await trio.to_thread.run_sync(load, abandon_on_cancel=True))
    except (Error, OSError) as error:
        log_refused(server.cluster, error)
    else:
        warn_of_risks(server)
        log_reloaded(server.cluster)


def _raise_open_file_limit() -> None:
    """Each client takes a descriptor, and the usual soft limit is 1024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS refuses far less than the hard limit that it reports.
    for wanted in _WANTED_OPEN_FILES:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft == resource.RLIM_INFINITY or allowed <= soft:
            return
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
            return


def _relax_garbage_collector() -> None:
    """Every collection is a pause, and a full one walks every filter.

    So the young ones are kept small, and a full one waits for some 20 million new objects. The
    tables free their entries without its help.
    """
    gc.freeze()
    gc.set_threshold(20_000, 3, 200)
