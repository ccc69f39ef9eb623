"""Opening a client, and closing it with nothing left behind unnoticed."""

import contextlib
import logging
import os
import secrets
from collections.abc import AsyncIterator
from functools import partial
from typing import TypedDict, Unpack

import anyio

from contrada.client.core.sending.outbox import MAX_BUFFERED, WhenFull
from contrada.client.core.session import Session
from contrada.client.driving.connection import Connection, Dial
from contrada.client.driving.driver import Driver
from contrada.client.driving.plug import Plug
from contrada.client.faces import arguments
from contrada.client.faces.arguments import Trust, Urls
from contrada.client.faces.consumer import leave_queues
from contrada.errors import Error, TimedOutError

logger = logging.getLogger("contrada.client")

_CLOSE_TIMEOUT_SECONDS = 10.0


class Options(TypedDict, total=False):
    name: str | None
    """What the broker's log calls this client."""
    tls: Trust
    """The path of the cluster's ca.pem, True for the system's authorities, or a context."""
    token: str | None
    wait: bool
    """With False, start offline if need be, and connect in the background."""
    max_buffered: int
    """How many events may be unacknowledged."""
    when_full: WhenFull
    state_file: str | os.PathLike[str] | None
    """Where unacknowledged events and durable subscriptions outlive the process."""
    close_timeout: float
    """Seconds for which leaving flushes."""


@contextlib.asynccontextmanager
async def open_driver(
    urls: Urls, dial: Dial | None = None, /, **options: Unpack[Options]
) -> AsyncIterator[Driver]:
    arguments.check_options("connect", options, Options)
    addresses = arguments.addresses(urls)
    name = arguments.name("a client's name", options.get("name") or f"process-{os.getpid()}")
    timeout = arguments.seconds(
        "close_timeout", options.get("close_timeout", _CLOSE_TIMEOUT_SECONDS)
    )
    room = arguments.count("max_buffered", options.get("max_buffered", MAX_BUFFERED), least=1)
    when_full = arguments.when_full(options.get("when_full", "wait"))
    wait = arguments.flag("wait", options.get("wait", True))
    token = arguments.token(options.get("token"))
    dial = dial or partial(Plug.connect, context=arguments.tls_context(options.get("tls")))
    state = failure = None
    with contextlib.ExitStack() as stack:
        if (path := options.get("state_file")) is not None:
            from contrada.client.driving.state_file import StateFile  # Only this needs sqlite3.

            state = StateFile(arguments.path("state_file", path))
            stack.callback(state.close)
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
