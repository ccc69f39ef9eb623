"""Opening a client, and closing it with nothing left behind unnoticed."""

import contextlib
import logging
import os
import secrets
from collections.abc import AsyncIterator
from functools import partial
from typing import Unpack

import anyio

from contrada.client.core.sending.outbox import WhenFull
from contrada.client.core.session import Session
from contrada.client.core.state import State
from contrada.client.driving.connection import Connection, Dial
from contrada.client.driving.driver import Driver
from contrada.client.driving.plug import Plug
from contrada.client.faces import arguments, connect_options
from contrada.client.faces.connect_options import ConnectOptions, Urls
from contrada.client.faces.consumer import leave_queues
from contrada.errors import Error, TimedOutError

logger = logging.getLogger("contrada.client")


@contextlib.asynccontextmanager
async def open_driver(
    urls: Urls, dial: Dial | None = None, /, **given: Unpack[ConnectOptions]
) -> AsyncIterator[Driver]:
    arguments.check_options("connect", given, ConnectOptions)
    options = connect_options.DEFAULTS | given
    addresses, token = connect_options.addresses(urls), connect_options.token(options["token"])
    name = f"process-{os.getpid()}" if options["name"] is None else options["name"]
    name = arguments.name("a client's name", name)
    timeout = max(0.0, arguments.seconds("close_timeout", options["close_timeout"]))
    room = arguments.count("max_buffered", options["max_buffered"], least=1)
    when_full = arguments.choice("when_full", options["when_full"], WhenFull)
    wait = arguments.flag("wait", options["wait"])
    if dial is None:
        context = connect_options.tls_context(options["tls"], token, addresses)
        dial = partial(Plug.connect, context=context)
    failure = None
    with _open_state(options["state_file"]) as state:
        driver = Driver(Session(name, secrets.randbits(62), state, room, when_full, token))
        connection = Connection(driver, addresses, dial)
        if wait:
            await connection.open()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(connection.run)
            try:
                yield driver
            except BaseException as error:
                # Raised again outside, where the task group cannot wrap it in an exception group.
                failure = error
            try:
                driver.call(driver.session.subscribing.save, failure is None)
                await leave_queues(driver, timeout)
                left_behind = await _last_flush(driver, timeout, kept=state is not None)
            finally:
                connection.stop()
    if left_behind:
        if failure and failure is not left_behind:
            logger.warning("%s", left_behind)
        failure = failure or left_behind
    if failure:
        raise failure


def _open_state(path: object) -> contextlib.AbstractContextManager[State | None]:
    if path is None:
        return contextlib.nullcontext()
    from contrada.client.driving.state_file import StateFile  # Only this needs sqlite3.

    return contextlib.closing(StateFile(arguments.path("state_file", path)))


async def _last_flush(driver: Driver, timeout: float, kept: bool) -> Error | None:
    """What to raise, if an event is lost. `kept` says that those still held are on disk."""
    outbox = driver.session.outbox
    refusal = None
    with anyio.move_on_after(timeout, shield=True):
        while outbox.held:
            dropped = outbox.dropped
            try:
                await driver.flush()
                break
            except Error as error:
                if outbox.dropped == dropped:
                    return refusal if kept else error
                # One event was too large, which is no reason to abandon the rest.
                refusal = error
    if kept or not (left := outbox.held):
        return refusal
    why = driver.session.lost or "the broker is busy"
    return TimedOutError(
        f"the last {left:,} events were not acknowledged within {timeout:g} s of closing, and may "
        f"not have been published ({why}): flush() first, raise close_timeout, or use a state_file"
    )
