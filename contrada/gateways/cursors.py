"""State for the gateways' sessions. They keep no events: the logs or the devices have them."""

from collections.abc import Iterable

from contrada.client.core.state import Outgoing


class NoEvents:
    def events(self, priority: int) -> Iterable[Outgoing]:
        return ()

    def add_events(self, priority: int, events: list[Outgoing]) -> None:
        pass

    def remove_events(self, priority: int, first: int, last: int) -> None:
        pass

    def load_clocks(self) -> bytes | None:
        return None

    def save_clocks(self, data: bytes) -> None:
        pass


class CursorsInMemory(NoEvents):
    def __init__(self) -> None:
        self._cursors: dict[str, bytes] = {}

    def load_cursor(self, name: str) -> bytes | None:
        return self._cursors.get(name)

    def save_cursor(self, name: str, data: bytes) -> None:
        self._cursors[name] = data

    def delete_cursor(self, name: str) -> bool:
        return self._cursors.pop(name, None) is not None
