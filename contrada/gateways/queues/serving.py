"""Running the dispatchers of one broker's queues, as its cluster file changes."""

import contextlib
import logging
import secrets
from pathlib import Path

import trio

from contrada.client.driving.clock import now
from contrada.client.driving.connection import Connection
from contrada.client.driving.driver import Driver
from contrada.client.driving.state_file import StateFile
from contrada.errors import FileError, StorageError
from contrada.gateways.local import dialler
from contrada.gateways.queues.dispatcher import TICK_SECONDS, Dispatcher, migrate
from contrada.gateways.queues.store import QueueStore
from contrada.router.server.broker import Server
from contrada.topology.model import Queue

logger = logging.getLogger("contrada.broker")

_START_SECONDS = 10.0
_RETRY_SECONDS = 1.0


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

    is_started = False
    running.add(name)
    try:
        # A reload may bring it back while it stops.
        while name in _ours(server):
            store, old_file = await _open_store(server, name)
            if not (queue := _ours(server).get(name)):
                break
            users, nonce = server.cluster.users, secrets.randbits(62)
            dispatcher = Dispatcher(queue, users, store, nonce, now(), warn, server.has_lost_log)
            driver = Driver(dispatcher)
            connection = Connection(driver, [server.address], dialler(server, insider=True))
            stopped = trio.Event()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(connection.run)
                nursery.start_soon(_keep_saving, server, name, driver, stopped, old_file)
                try:
                    with trio.move_on_after(_START_SECONDS):
                        while not dispatcher.is_collecting:
                            driver.transmit()
                            await trio.sleep(TICK_SECONDS / 20)
                    if not is_started:
                        is_started = True
                        task_status.started()
                    await _tick(server, name, dispatcher, driver)
                finally:
                    stopped.set()
                    connection.stop()
    finally:
        running.remove(name)
    if not is_started:
        task_status.started()


async def _open_store(server: Server, name: str) -> tuple[QueueStore, Path | None]:
    """With any file of release 0.1, which can go once the store has been saved."""
    store = QueueStore(rows := await server.stored(_owner(name)))
    folder, queue = server.cluster.brokers[server.name].data_dir, _ours(server).get(name)
    if not (queue and folder and (path := folder / f"queue-{name}.sqlite").exists()):
        return store, None
    with contextlib.closing(StateFile(path)) as old:
        # With rows, the broker stopped between taking it in and deleting it.
        if not rows:
            migrate(old, store, queue)
    return store, path


def _owner(name: str) -> str:
    return f"queue/{name}"


async def _keep_saving(
    server: Server, name: str, driver: Driver, stopped: trio.Event, old_file: Path | None
) -> None:
    """It never gives up a save that is under way, or the next dispatcher could read past that."""
    dispatcher, is_last = driver.session, False
    assert isinstance(dispatcher, Dispatcher)
    while not is_last:
        is_last = stopped.is_set()
        try:
            if rows := dispatcher.take_changes(now()):
                await server.save(_owner(name), rows)
        except StorageError as error:
            dispatcher.on_save_failed(str(error))
            await trio.sleep(_RETRY_SECONDS)
            continue
        dispatcher.on_saved()
        driver.transmit()
        if old_file:
            with contextlib.suppress(OSError):
                old_file.unlink()
            old_file = None
        with trio.move_on_after(TICK_SECONDS):
            await driver.until(dispatcher, lambda: dispatcher.is_awaited)


async def _tick(server: Server, name: str, dispatcher: Dispatcher, driver: Driver) -> None:
    """Until the queue is no longer this broker's."""
    while queue := _ours(server).get(name):
        dispatcher.configure(queue, server.cluster.users)
        reloaded = server.reloaded
        while not reloaded.is_set():
            driver.transmit()
            with trio.move_on_after(TICK_SECONDS):
                await reloaded.wait()
