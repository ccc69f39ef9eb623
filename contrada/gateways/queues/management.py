"""Carrying out an admin's commands on a queue.

Each is answered only once what it did is stored. One that runs out of time says how far it got, and
can be given again.
"""

from collections.abc import Awaitable, Callable, Mapping
from itertools import islice
from typing import Any

import trio

from contrada.client.api import surveys
from contrada.client.api.asynchronous import Connecting
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.driving.clock import now
from contrada.client.driving.driver import Driver
from contrada.errors import FileError
from contrada.gateways.local import dialler
from contrada.gateways.queues.backlog import Backlog, Item, item_of
from contrada.gateways.queues.dispatcher import TICK_SECONDS, Dispatcher
from contrada.gateways.queues.store import QueueStore, owner_of
from contrada.protocol.commands import DeleteQueue, PeekQueue, PurgeQueue, RetryDeadLetters
from contrada.protocol.event import Event
from contrada.protocol.frames import CLOCK, WATERMARK, Welcome
from contrada.protocol.limits import MIB
from contrada.protocol.priorities import NORMAL
from contrada.protocol.queues import MAX_PEEKED, dead_letter_mailbox
from contrada.protocol.reasons import os_reason
from contrada.router.server.broker import Server

Facts = dict[str, Any]

_MAX_PEEKED_SIZE = 4 * MIB
_SAVING_SECONDS = 2.0


async def peek(driver: Driver, dispatcher: Dispatcher, command: PeekQueue) -> Facts:
    items: list[Item] = []
    limit, size = min(command.limit, MAX_PEEKED), 0

    def take(item: Item) -> bool:
        nonlocal size
        size += len(item.body)
        items.append(item)
        return len(items) < limit and size < _MAX_PEEKED_SIZE

    async def take_dead_letter(event: Event) -> bool:
        return take(item_of(event))

    if command.dead_letters:
        with trio.move_on_after(command.seconds):
            await _read_dead_letters(driver, command.queue, take_dead_letter)
    else:
        all(map(take, islice(dispatcher.waiting(), limit)))
    return {"events": [[list(each.stamp), each.offset, each.body, each.tries] for each in items]}


async def purge(driver: Driver, dispatcher: Dispatcher, command: PurgeQueue) -> Facts:
    events = 0
    with trio.move_on_after(command.seconds) as timeout:
        with dispatcher.purging(_by_origin(*await surveys.ask(driver, CLOCK))) as purging:
            try:
                # Its answers keep their place behind the events that are on their way.
                await surveys.ask(driver, WATERMARK)
                await _until(driver, lambda: dispatcher.has_purged)
            finally:
                events = purging.events
    await _saved(driver, dispatcher)
    return {
        "purged": events,
        "leased": dispatcher.leased,
        "is_complete": not timeout.cancelled_caught,
    }


async def retry(driver: Driver, dispatcher: Dispatcher, command: RetryDeadLetters) -> Facts:
    events, is_complete = 0, False

    async def take(event: Event) -> bool:
        nonlocal events
        while dispatcher.outbox.is_full(NORMAL):
            await driver.room(NORMAL)
        if has_room := dispatcher.revive(event, now().steady):
            events += 1
        return has_room

    with trio.move_on_after(command.seconds):
        # Those of an earlier command must be forgotten first, or they would be sent twice.
        await driver.flush()
        is_complete = await _read_dead_letters(driver, command.queue, take)
    await _saved(driver, dispatcher)
    with trio.move_on_after(_SAVING_SECONDS / 4):
        await driver.flush()
    return {"retried": events, "is_complete": is_complete}


async def delete(server: Server, command: DeleteQueue) -> Facts:
    """The caller sees that no dispatcher has it."""
    name, folder = command.queue, server.cluster.brokers[server.name].data_dir
    rows = await server.stored(owner_of(name))
    events = sum(1 for _ in QueueStore(rows).load_events(Backlog(), now()))
    # Its name may be anything, so it is compared with those of the files, and never made a path.
    names = [f"queue-{name}.sqlite{ending}" for ending in ("", "-wal", "-shm")]
    old_files = [path for path in folder.glob("queue-*") if path.name in names] if folder else []
    # A queue that has only moved still has its dead letters.
    is_removed = name not in server.cluster.queues
    dead_letters = await _delete_dead_letters(server, command) if is_removed else 0
    if rows and not command.is_dry_run:
        await server.save(owner_of(name), dict.fromkeys(rows))
    for path in () if command.is_dry_run else old_files:
        try:
            path.unlink()
        except OSError as error:
            raise FileError(f"{path} cannot be deleted: {os_reason(error)}") from None
    is_found = rows or old_files or dead_letters
    return {"events": events, "dead_letters": dead_letters} if is_found else {}


async def _delete_dead_letters(server: Server, command: DeleteQueue) -> int:
    """Those that are kept at this broker."""
    origin, count = f"{server.cluster.name}/{server.name}", 0
    connecting = Connecting(server.address.url, {"token": ""}, dialler(server, insider=True))
    async with connecting as client:

        async def take(event: Event) -> bool:
            nonlocal count
            if event.origin == origin and event.retain_key:
                count += 1
                if not command.is_dry_run:
                    await client.forget(event.retain_key)
            return True

        await _read_dead_letters(client._driver, command.queue, take)
    return count


async def _read_dead_letters(
    driver: Driver, queue: str, take: Callable[[Event], Awaitable[bool]]
) -> bool:
    """Hand over those that brokers in reach have now. False if `take` has had enough."""
    welcome, reports = await surveys.ask(driver, CLOCK)
    mailbox, origins = dead_letter_mailbox(queue), _by_origin(welcome, reports)
    spec = SubscriptionSpec(local=True, current=True, mailbox=mailbox).with_clocks(reports)
    inbox, request = driver.subscribe(["TRUE"], spec)
    try:
        await driver.answer(request)
        while True:
            for event in (events := driver.read(inbox, many=True)):
                # One that fails again meanwhile comes as a change, and is left for the next time.
                is_dead_letter = event.retained and (event.retain_key or "").startswith(
                    f"{mailbox}/"
                )
                if is_dead_letter and not await take(event):
                    return False
            if not events and inbox.is_served and inbox.pending_origins.isdisjoint(origins):
                return True
            await trio.sleep(0 if events else TICK_SECONDS / 20)
    finally:
        driver.call(driver.session.subscribing.unsubscribe, inbox, False)


def _by_origin(welcome: Welcome, reports: Mapping[str, Facts]) -> dict[str, int]:
    return {f"{welcome.cluster}/{name}": facts["clock"] for name, facts in reports.items()}


async def _saved(driver: Driver, dispatcher: Dispatcher) -> None:
    is_saved = dispatcher.ask_for_save()
    driver.wake(dispatcher)
    with trio.move_on_after(_SAVING_SECONDS):
        await _until(driver, is_saved)
        return
    raise FileError(
        "the queue could not store the change in time, and keeps trying: see its status"
    )


async def _until(driver: Driver, condition: Callable[[], bool]) -> None:
    while not condition():
        driver.transmit()
        await trio.sleep(TICK_SECONDS / 20)
