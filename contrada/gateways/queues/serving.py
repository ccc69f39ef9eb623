"""Running the dispatchers of one broker's queues, as its cluster file changes."""

import contextlib
import logging
import secrets
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import trio

from contrada.client.driving.clock import now
from contrada.client.driving.connection import Connection
from contrada.client.driving.driver import Driver
from contrada.client.driving.state_file import StateFile
from contrada.errors import Error, FileError, RefusedError, StorageError
from contrada.gateways.local import dialler
from contrada.gateways.queues import management
from contrada.gateways.queues.dispatcher import TICK_SECONDS, Dispatcher, migrate
from contrada.gateways.queues.store import QueueStore, owner_of
from contrada.protocol.commands import (
    MAX_SECONDS,
    DeleteQueue,
    PeekQueue,
    PurgeQueue,
    QueueCommand,
    RetryDeadLetters,
)
from contrada.router.core.effects import ManageQueue
from contrada.router.core.overlay.surveys import PATIENCE_SECONDS
from contrada.router.server.broker import Server
from contrada.topology.model import Queue

logger = logging.getLogger("contrada.broker")

_START_SECONDS = 10.0
_RETRY_SECONDS = 1.0
_ACTIONS = {PurgeQueue: "purged", RetryDeadLetters: "dead letters retried", DeleteQueue: "deleted"}


@dataclass(slots=True)
class _Queues:
    running: dict[str, Driver | None] = field(default_factory=dict)
    """With None until it has its dispatcher."""
    locks: defaultdict[str, trio.Lock] = field(default_factory=partial(defaultdict, trio.Lock))
    """Held for an admin's command, and while a queue reads its store."""


async def serve_queues(
    server: Server, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
) -> None:
    """Run until cancelled. It has started once every queue is collecting."""
    queues = _Queues()
    async with trio.open_nursery() as nursery:

        async def take_commands() -> None:
            async for asked in server.queue_commands:
                nursery.start_soon(_manage, server, queues, asked)

        reloaded, declared_at = server.reloaded, server.loaded_at
        for name in _ours(server):
            await nursery.start(_dispatch, server, name, queues, declared_at)
        nursery.start_soon(take_commands)
        task_status.started()
        while True:
            await reloaded.wait()
            reloaded, declared_at = server.reloaded, server.loaded_at
            for name in _ours(server).keys() - queues.running.keys():
                try:
                    await nursery.start(_dispatch, server, name, queues, declared_at)
                except FileError as error:
                    logger.error("%s: queue %s cannot start: %s", server.name, name, error)


async def _manage(server: Server, queues: _Queues, asked: ManageQueue) -> None:
    command, name = asked.command, asked.command.queue
    facts: dict[str, Any] = {"error": f"queue {name!r} is busy, or its broker is: try again"}
    seconds = min(max(0.0, command.seconds), MAX_SECONDS)
    # Its own time runs out first, so that it can say how far it got.
    with trio.move_on_after(seconds + PATIENCE_SECONDS - TICK_SECONDS):
        try:
            async with queues.locks[name]:
                facts = {
                    "answer": await _carry_out(server, queues, command._replace(seconds=seconds))
                }
        except Error as error:
            facts = {"error": str(error)}
    if not (queues.locks[name].locked() or name in queues.running):
        del queues.locks[name]
    is_harmless = isinstance(command, PeekQueue) or getattr(command, "is_dry_run", False)
    if (outcome := facts.get("answer", facts)) and not is_harmless:
        action = _ACTIONS[type(command)]
        counts = ", ".join(f"{key} {value}" for key, value in outcome.items())
        logger.info("%s: queue %r: %s by %s: %s", server.name, name, action, asked.by, counts)
    server.answer(asked, facts)


async def _carry_out(server: Server, queues: _Queues, command: QueueCommand) -> dict[str, Any]:
    name = command.queue
    if isinstance(command, DeleteQueue):
        while name in queues.running and name not in _ours(server):
            await trio.sleep(TICK_SECONDS / 20)  # It is making its last save.
        if name in _ours(server):
            raise RefusedError(f"queue {name!r} is back in the cluster file")
        return await management.delete(server, command)
    if not ((driver := queues.running.get(name)) and isinstance(driver.session, Dispatcher)):
        raise RefusedError(f"queue {name!r} is not running: see its broker's log")
    match command:
        case PeekQueue():
            return await management.peek(driver, driver.session, command)
        case PurgeQueue():
            return await management.purge(driver, driver.session, command)
        case RetryDeadLetters():
            return await management.retry(driver, driver.session, command)


def _ours(server: Server) -> dict[str, Queue]:
    return {name: q for name, q in server.cluster.queues.items() if q.broker == server.name}


async def _dispatch(
    server: Server,
    name: str,
    queues: _Queues,
    declared_at: float,
    task_status: trio.TaskStatus[None],
) -> None:
    def warn(message: str) -> None:
        logger.warning("%s: queue %s: %s", server.name, name, message)

    is_started = False
    queues.running[name] = None
    try:
        # A reload may bring it back while it stops.
        while name in _ours(server):
            async with queues.locks[name]:
                store, old_file = await _open_store(server, name)
            if not (queue := _ours(server).get(name)):
                break
            users, nonce = server.cluster.users, secrets.randbits(62)
            if queue.is_webhook and store.is_new:
                warn("this broker has no record of the webhook, so no earlier event is posted")
            started, age = now(), trio.current_time() - declared_at
            dispatcher = Dispatcher(
                queue, users, store, nonce, started, warn, server.has_lost_log, age
            )
            driver = queues.running[name] = Driver(dispatcher)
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
        del queues.running[name]
    if not is_started:
        task_status.started()


async def _open_store(server: Server, name: str) -> tuple[QueueStore, Path | None]:
    """With any file of release 0.1, which can go once the store has been saved."""
    store = QueueStore(rows := await server.stored(owner_of(name)))
    folder, queue = server.cluster.brokers[server.name].data_dir, _ours(server).get(name)
    if not (queue and folder and (path := folder / f"queue-{name}.sqlite").exists()):
        return store, None
    with contextlib.closing(StateFile(path)) as old:
        # With rows, the broker stopped between taking it in and deleting it.
        if not rows:
            migrate(old, store, queue)
    return store, path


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
                await server.save(owner_of(name), rows)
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
