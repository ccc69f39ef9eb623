"""An advertisement, for trio and asyncio."""

from contrada.client.api.arguments import Seconds, deadline_after
from contrada.client.api.handles import Handle
from contrada.client.core.requests import Request
from contrada.client.core.typed import Publishable, unwrap
from contrada.client.driving.driver import Driver
from contrada.client.driving.waiting import move_on_at
from contrada.errors import TimedOutError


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
