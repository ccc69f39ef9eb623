"""One broker as a process of its own."""

import contextlib
import gc
import logging
import os
import resource
from collections.abc import Callable

import trio

from contrada.errors import InputError
from contrada.operations.signals import until_signalled
from contrada.protocol.address import DEFAULT_URL, Address
from contrada.router.server.broker import serve
from contrada.topology.cluster_file import load_cluster, load_outline
from contrada.topology.hosts import is_loopback
from contrada.topology.model import Broker, Cluster

_WANTED_OPEN_FILES = (1_048_576, 65_536, 10_240)


def run_broker(
    path: str | None, name: str | None, say: Callable[[str], None], *, until_input_ends: bool
) -> None:
    """Serve until a signal comes or, with `until_input_ends`, until standard input closes."""
    cluster, name = _choose(path, name)
    _log_to(say)
    _raise_open_file_limit()

    async def work() -> None:
        async with trio.open_nursery() as nursery:
            address = (await nursery.start(serve, cluster, name)).address
            _relax_garbage_collector()
            if not is_loopback(address.host):
                say(f"warning: whoever can reach {address} can publish and subscribe, unencrypted")
            # The supervisor reads these two lines.
            say(f"broker {name} listens on {address.url}")
            say("ready")
            if until_input_ends:
                await _input_ends()
                nursery.cancel_scope.cancel()

    trio.run(until_signalled, work)


def _choose(path: str | None, name: str | None) -> tuple[Cluster, str]:
    if path is None:
        if name is not None:
            raise InputError(
                f"--name picks a broker from a file: contrada broker FILE --name {name}"
            )
        return Cluster("contrada", {"local": Broker("local", Address.parse(DEFAULT_URL))}), "local"
    if name is None:
        name, *others = load_outline(path).brokers
        if others:
            raise InputError(
                f"{path} has several brokers: pick one with --name ({', '.join([name, *others])}), "
                f"or run them all with: contrada up {path}"
            )
    return load_cluster(path, broker=name), name


async def _input_ends() -> None:
    while True:
        await trio.lowlevel.wait_readable(0)
        if not os.read(0, 4096):
            return


def _log_to(say: Callable[[str], None]) -> None:
    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(self.format(record))

    handler = Handler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S"))
    logger = logging.getLogger("contrada")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)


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
