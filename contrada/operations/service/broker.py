"""One broker as a process of its own."""

import contextlib
import gc
import json
import os
import resource
import sys
from collections.abc import Callable

import trio

from contrada.errors import Error
from contrada.operations.service.choice import start_from_file
from contrada.operations.service.host import hosting
from contrada.operations.service.logs import log_refused, log_reloaded, logger, speak_as
from contrada.operations.service.risks import warn_daily, warn_of_risks
from contrada.operations.service.signals import Orders, run_service
from contrada.operations.service.start import Options
from contrada.operations.service.systemd import notify
from contrada.router.server.broker import Server
from contrada.topology.cluster_file import load_cluster, read_cluster_text
from contrada.topology.credentials import Credentials, credentials_of
from contrada.topology.model import Cluster

_WANTED_OPEN_FILES = (1_048_576, 65_536, 10_240)


def run_broker(options: Options, say: Callable[[str], None], *, supervised: bool) -> None:
    """Serve until told to stop, or retired, and then drain."""
    options.check()
    supervisor = _PipeFromSupervisor() if supervised else None

    def read(path: str) -> str:
        return supervisor.text if supervisor else read_cluster_text(path)

    chosen = start_from_file(options, read)
    speak_as(chosen.name if chosen else str(options.name))
    _raise_open_file_limit()

    async def work(orders: Orders) -> None:
        async with hosting(options, chosen) as host, trio.open_nursery() as nursery:
            server = host.server
            _relax_garbage_collector()
            _announce(server)
            say("ready")
            notify("READY=1")
            nursery.start_soon(warn_daily, server)
            nursery.start_soon(_stop_once_retired, server, orders)
            if supervisor:
                nursery.start_soon(supervisor.follow, orders)
            with orders.until_stop:
                while True:
                    await orders.wait_for_reload()
                    await _reload(server, options.file, read)
            notify("STOPPING=1")
            logger.info("draining")
            await host.drain()
            logger.info("stopped", extra={"fields": {"retired": server.is_retired.is_set()}})
            nursery.cancel_scope.cancel()

    run_service(work)


async def _stop_once_retired(server: Server, orders: Orders) -> None:
    await server.is_retired.wait()
    orders.until_stop.cancel()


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
    if path is None and not server.cluster.tls:
        logger.warning("nothing to reload: this broker was started without a file")
        return

    def load() -> tuple[Cluster, Credentials | None]:
        # With no file, only the certificate can have changed.
        cluster = (
            load_cluster(path, broker=server.name, text=read(path)) if path else server.cluster
        )
        return cluster, credentials_of(cluster, server.name)

    try:
        # A disk that hangs must hold up neither the events nor a stop.
        cluster, credentials = await trio.to_thread.run_sync(load, abandon_on_cancel=True)
        server.reload(cluster, credentials)
    except (Error, OSError) as error:
        log_refused(server.cluster, error)
    else:
        warn_of_risks(server)
        log_reloaded(cluster)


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
