"""An advertisement, for trio and asyncio."""

from contrada.client.driver import Driver
from contrada.client.handles import Handle
from contrada.client.requests import Request


class Advertisement(Handle):
    """A promise of what a client publishes. Closing it flushes first."""

    def __init__(self, driver: Driver, number: int) -> None:
        self._driver = driver
        self._number = number

    def _undo(self, cleanly: bool) -> Request | None:
        return self._driver.call(self._driver.session.publishing.unadvertise, self._number)
