"""Running the dispatchers of one broker's queues, as its cluster file changes."""

import contextlib
import logging
import secrets

import trio

from contrada.client.driving.clock import now
from contrada.client.driving.connection import Connection
from contrada.client.driving.driver import Driver
from contrada.errors import FileError
from contrada.gateways.cursors import open_state
from contrada.gateways.local import dialler
from contrada.gateways.queues.dispatcher import TICK_SECONDS, Dispatcher
from contrada.router.server.broker import Server
from contrada.topology.model import Queue

logger = logging.getLogger("contrada.broker")

_START_SECONDS = 10.0


async def serve_queues(
    server: Server, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
) -> None:
    """Run until cancelled. It has started once every queue is collecting."""
    running: set[str] = set()
    async with trio.open_nursery() as nursery:
        reloaded = server.reloaded
        for name in _ours(server):
            await nursery.start(_dispatch, server, name, running)
        task_status.started()
        while True:
            await reloaded.wait()
            reloaded = server.reloaded
            for name in _ours(server).keys() - running:
                try:
                    await nursery.start(_dispatch, server, name, running)
                except FileError as error:
                    logger.error("%s: queue %s cannot start: %s", server.name, name, error)


def _ours(server: Server) -> dict[str, Queue]:
    return {name: q for name, q in server.cluster.queues.items() if q.broker == server.name}


async def _dispatch(
    server: Server, name: str, running: set[str], task_status: trio.TaskStatus[None]
) -> None:
    def warn(message: str) -> None:
        logger.warning("%s: queue %s: %s", server.name, name, message)

    cluster = server.cluster
    if name not in _ours(server):
        task_status.started()
        return
    with contextlib.ExitStack() as stack:
        state = open_state(cluster.brokers[server.name].data_dir, f"queue-{name}.sqlite", stack)
        dispatcher = Dispatcher(
            cluster.queues[name],
            cluster.users,
            state,
            secrets.randbits(62),
            now(),
            warn,
            server.has_lost_log,
        )
        driver = Driver(dispatcher)
        connection = Connection(driver, [server.address], dialler(server, insider=True))
        running.add(name)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(connection.run)
            try:
                with trio.move_on_after(_START_SECONDS):
                    while not dispatcher.is_collecting:
                        await trio.sleep(TICK_SECONDS / 20)
                task_status.started()
                await _tick(server, name, dispatcher, driver)
            finally:
                dispatcher.save()
                connection.stop()
    running.remove(name)


async def _tick(server: Server, name: str, dispatcher: Dispatcher, driver: Driver) -> None:
    """Until the queue is no longer this broker's."""
    while queue := _ours(server).get(name):
        dispatcher.configure(queue, server.cluster.users)
        reloaded = server.reloaded
        while not reloaded.is_set():
            driver.transmit()
            with trio.move_on_after(TICK_SECONDS):
                await reloaded.wait()
