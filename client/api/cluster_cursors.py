"""The durable subscriptions of a client with no state file, whose cursors the cluster keeps."""

import logging
import secrets
from typing import Any

import anyio

from contrada.client.core.receiving.inbox import Inbox
from contrada.client.core.requests import Request
from contrada.client.core.state import ClusterCursor
from contrada.client.driving.driver import Driver
from contrada.errors import ClosedError, DisconnectedError, Error

logger = logging.getLogger("contrada.client")

_CLOSING_SECONDS = 10.0


async def load(driver: Driver, name: str) -> ClusterCursor:
    """Raises RefusedError if none is found, and some broker could not be asked."""
    facts = await _ask(driver, name, deletes=False)
    if facts["record"] is None and not facts["on_disk"]:
        logger.warning(
            "the durable subscription %r is new, and no broker has a data_dir: if they all "
            "restart, it will be new again",
            name,
        )
    return ClusterCursor(facts["record"], facts["generation"], secrets.randbits(62))


async def delete(driver: Driver, name: str) -> bool:
    record = (await _ask(driver, name, deletes=True))["record"]
    return driver.call(driver.session.subscribing.delete_durable, name, ClusterCursor(record))


def first_save(driver: Driver, inbox: Inbox) -> Request:
    """A new subscription stands only once this is answered. Until then a crash would move it."""
    if request := driver.call(driver.session.subscribing.keeper.request_of, inbox):
        return request
    lost = DisconnectedError("the connection was lost before the cluster had the new cursor")
    return Request(None, True, answered=True, error=inbox.end or lost)


async def last_saves(driver: Driver) -> None:
    """Wait for those of the subscriptions that have closed."""
    keeper = driver.session.subscribing.keeper
    if not (request := keeper.last_closing):
        return
    reason: object = f"no answer came within {_CLOSING_SECONDS:g} s"
    with anyio.move_on_after(_CLOSING_SECONDS):
        try:
            await driver.answer(request)
            reason = None
        except Error as error:
            reason = None if isinstance(error, ClosedError) else error
    if keeper.last_closing is request:
        keeper.last_closing = None
        if reason:
            logger.warning("a cursor was not saved, so its last events may come again: %s", reason)


async def _ask(driver: Driver, name: str, deletes: bool) -> dict[str, Any]:
    request = driver.call(driver.session.load_cursor, name, deletes)
    try:
        await driver.answer(request)
    except DisconnectedError as error:
        raise DisconnectedError(
            f"the cursor of {name!r} is kept in the cluster, and {error}. To work offline, connect "
            "with state_file="
        ) from None
    [facts] = request.reports.values()
    return facts
