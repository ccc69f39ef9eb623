"""A client's own advertisements, and the list of all that the cluster has."""

import contextlib
import math
from dataclasses import dataclass

import anyio

from contrada.client.api import surveys
from contrada.client.api.arguments import Seconds, deadline_after
from contrada.client.api.handles import Handle
from contrada.client.api.reading import Reader
from contrada.client.core.requests import Request
from contrada.client.core.typed import Publishable, unwrap
from contrada.client.driving import clock
from contrada.client.driving.driver import Driver
from contrada.client.driving.waiting import move_on_at
from contrada.client.driving.warnings import logger
from contrada.covering.filter import Filter
from contrada.errors import DisconnectedError, TimedOutError
from contrada.protocol.frames import ADVERTISEMENTS

_PAUSE_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Offered:
    """What one or more publishers at a broker have advertised."""

    filter: Filter
    """What their events match."""
    attributes: frozenset[str] | None
    """All that those may have, if they listed them."""
    origin: str
    """As `cluster/broker`."""


class Advertisements(Reader[list[Offered]]):
    """Lists of all that is advertised. Read them with `async for` or `get`."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._last: list[Offered] | None = None
        self._next_survey = -math.inf
        self._has_warned = False

    async def get(self, timeout: Seconds | None = None) -> list[Offered]:
        """What is advertised: the first time at once, and then when it has changed."""
        return (await self._read(timeout, many=False))[0]

    async def _read(self, timeout: Seconds | None, many: bool) -> list[list[Offered]]:
        deadline = deadline_after(timeout)
        with move_on_at(deadline):
            while True:
                await anyio.sleep(max(0, self._next_survey - clock.steady()))
                self._next_survey = clock.steady() + _PAUSE_SECONDS
                with contextlib.suppress(DisconnectedError):
                    if (found := await self._survey()) != self._last:
                        self._last = found
                        return [found.copy()]
        raise TimedOutError("what is on offer did not change in time")

    async def _survey(self) -> list[Offered]:
        # Routing tables would not do, as they hold only the widest advertisements, or none.
        welcome, reports = await surveys.ask(self._driver, ADVERTISEMENTS)
        found = []
        for broker, facts in sorted(reports.items()):
            if facts.get("more") and not self._has_warned:
                self._has_warned = True
                logger.warning("%s has too many advertisements to list them all", broker)
            for text, names in sorted(facts.get("offers", ()), key=repr):
                listed = None if names is None else frozenset(names)
                found.append(Offered(Filter(text), listed, f"{welcome.cluster}/{broker}"))
        return found


class Advertisement(Handle):
    """A promise of what a client publishes. Closing it flushes first."""

    def __init__(self, driver: Driver, number: int) -> None:
        self._driver = driver
        self._publishing = driver.session.publishing
        self._number = number

    def wanted(self, event: Publishable) -> bool:
        """False only if it is certain that no subscription matches this event."""
        return self._driver.call(self._publishing.wanted, self._number, *unwrap(event, None))

    async def wait_until_wanted(self, timeout: Seconds | None = None) -> None:
        """Wait until some event of this advertisement may be wanted, or raise TimeoutError."""
        driver, publishing, deadline = self._driver, self._publishing, deadline_after(timeout)
        with move_on_at(deadline):
            await self._watch()
            await driver.until(
                publishing.interest,
                lambda: driver.session.end or publishing.is_any_wanted(self._number),
            )
            if driver.session.end:
                raise driver.session.end.with_traceback(None)
            return
        raise TimedOutError("nobody came to want this advertisement's events in time")

    async def _watch(self) -> None:
        if request := self._driver.call(self._publishing.watch, self._number):
            await self._driver.answer(request)

    def _undo(self, cleanly: bool) -> Request | None:
        request = self._driver.call(self._publishing.unadvertise, self._number)
        self._driver.wake(self._publishing.interest)
        return request
