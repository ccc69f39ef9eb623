"""Opening a connection, and closing it with nothing left behind unnoticed."""

import logging
import os
import secrets
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

import anyio

from contrada.client.driver import Driver
from contrada.client.session import Session
from contrada.errors import ConnectError, Error, InputError, TimedOutError
from contrada.protocol.address import DEFAULT_URL, Address
from contrada.protocol.limits import MAX_NAME_LENGTH
from contrada.protocol.reasons import os_reason

logger = logging.getLogger("contrada.client")

Urls = str | Iterable[str] | None

CLOSE_TIMEOUT_SECONDS = 30.0
_CONNECT_TIMEOUT_SECONDS = 10.0


@asynccontextmanager
async def open_driver(urls: Urls, name: str | None, close_timeout: float) -> AsyncIterator[Driver]:
    driver = await _first_that_answers(_addresses(urls), _checked_name(name))
    failure = None
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(driver.run)
        try:
            yield driver
        except BaseException as error:
            # Raised again outside, where the task group cannot wrap it in an exception group.
            failure = error
        try:
            await _last_flush(driver, close_timeout)
        except Error as error:
            if failure and failure is not error:
                logger.warning("%s", error)
            failure = failure or error
        finally:
            driver.stop()
    if failure:
        raise failure


async def _last_flush(driver: Driver, timeout: float) -> None:
    with anyio.move_on_after(timeout, shield=True):
        await driver.flush()
    outbox = driver.session.outbox
    if left := outbox.published - outbox.acknowledged:
        raise TimedOutError(
            f"the last {left:,} events were not acknowledged within {timeout:g} s of closing, and "
            "may not have been published: call flush() first, or raise close_timeout"
        )


async def _first_that_answers(addresses: list[Address], name: str) -> Driver:
    failures = []
    for address in addresses:
        try:
            with anyio.fail_after(_CONNECT_TIMEOUT_SECONDS):
                return await _shake_hands(address, name)
        except TimeoutError:
            failures.append(f"{address}: no answer in {_CONNECT_TIMEOUT_SECONDS:g} s")
        except OSError as error:
            failures.append(f"{address}: {os_reason(error)}")
    raise ConnectError(f"cannot connect to a broker at {'; nor at '.join(failures)}")


async def _shake_hands(address: Address, name: str) -> Driver:
    stream = await anyio.connect_tcp(*address)
    try:
        driver = Driver(stream, Session(name, publisher=secrets.token_hex(8)))
        await driver.handshake()
        if driver.session.end:
            raise ConnectError(str(driver.session.end))
    except BaseException:
        await anyio.aclose_forcefully(stream)
        raise
    return driver


def _addresses(urls: Urls) -> list[Address]:
    if urls is None:
        urls = os.environ.get("CONTRADA_URL") or DEFAULT_URL
    addresses = [Address.parse(url) for url in ([urls] if isinstance(urls, str) else urls)]
    if not addresses:
        raise InputError("the list of brokers to connect to is empty")
    return addresses


def _checked_name(name: str | None) -> str:
    if name is None:
        return f"process-{os.getpid()}"
    if not (isinstance(name, str) and name.isprintable() and len(name) <= MAX_NAME_LENGTH):
        raise InputError(f"a client's name is printable text, at most {MAX_NAME_LENGTH} characters")
    return name
