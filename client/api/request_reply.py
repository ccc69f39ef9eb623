"""Making a request, and waiting for its reply."""

import contextlib
import secrets

import anyio

from contrada.client.api import arguments, surveys
from contrada.client.core.mailbox import Call
from contrada.client.core.typed import Publishable, unwrap
from contrada.client.driving.clock import now
from contrada.client.driving.driver import Driver
from contrada.errors import DisconnectedError, NoListenersError, TimedOutError
from contrada.protocol import values
from contrada.protocol.event import Event
from contrada.protocol.frames import LISTENERS
from contrada.protocol.limits import MAX_EXPLAINED_SIZE

TIMEOUT_SECONDS = 10.0


async def request(
    driver: Driver,
    event: Publishable,
    payload: bytes | None,
    timeout: arguments.Seconds,
    priority: int,
    trace: arguments.Trace = None,
) -> Event:
    session, seconds = driver.session, arguments.period("timeout", timeout)
    attributes, reserved = unwrap(event, arguments.reserved(seconds, None, trace=trace))
    payload = None if payload is None else values.payload(payload)
    subject = driver.call(session.prepare_request, attributes, reserved)
    mailbox = driver.call(session.open_mailbox, secrets.token_hex(16), now())
    call = driver.call(mailbox.begin)
    try:
        with anyio.move_on_after(seconds):
            await driver.answer(mailbox.opening)
            if await nobody_listens(driver, subject):
                raise NoListenersError(
                    "no subscription matches this request, so it was not sent: start a responder"
                )
            while not driver.publish(
                attributes, payload, priority, call.reserved | (reserved or {})
            ):
                await driver.room(priority)
            return await _reply(driver, call)
    finally:
        driver.call(mailbox.end, call)
        driver.wake(call)
    offline = f" (the client is not connected: {session.lost})" if session.lost else ""
    raise TimedOutError(f"no reply came within {seconds:g} s{offline}")


async def nobody_listens(driver: Driver, subject: bytes) -> bool:
    """True only if that is certain."""
    if len(subject) <= MAX_EXPLAINED_SIZE:
        with contextlib.suppress(DisconnectedError):
            _, reports = await surveys.ask(driver, LISTENERS, 0, subject)
            return all(
                facts.get("nobody") and reports.keys() >= set(facts["onward"])
                for facts in reports.values()
            )
    return False


async def _reply(driver: Driver, call: Call) -> Event:
    session = driver.session
    await driver.until(call, lambda: call.reply is not None or session.end)
    if call.reply is None:
        assert session.end
        raise session.end.with_traceback(None)
    return call.reply
