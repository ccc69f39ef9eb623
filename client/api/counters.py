"""What both clients say of themselves, without waiting."""

from contrada.client.driving.driver import Driver


class Counters:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    @property
    def connected(self) -> bool:
        """Whether it has a connection to a broker at this moment."""
        return self._driver.session.welcome is not None and not self._driver.session.end

    @property
    def broker(self) -> str | None:
        """The one it is connected to, as `cluster/broker`."""
        welcome = self._driver.session.welcome
        return f"{welcome.cluster}/{welcome.broker}" if welcome and self.connected else None

    @property
    def events_unacknowledged(self) -> int:
        """How many of its events it holds, until a broker acknowledges them."""
        return self._driver.session.outbox.held

    @property
    def events_dropped(self) -> int:
        """How many of its events this client has given up on, as `when_full` allows."""
        return self._driver.session.outbox.dropped

    @property
    def events_expired(self) -> int:
        """How many of its events outlived their `ttl` before they could be sent."""
        return self._driver.session.outbox.expired

    @property
    def events_quenched(self) -> int:
        """How many of its events it has kept back, as nobody wanted them."""
        return self._driver.session.publishing.quenched
