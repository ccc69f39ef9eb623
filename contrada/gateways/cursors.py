"""Where a gateway's session keeps its cursors: in the broker's data_dir, or else in memory."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

from contrada.client.core.receiving.cursor import Start
from contrada.client.core.receiving.places import on_wire
from contrada.client.core.receiving.tracker import AckTracker
from contrada.client.core.state import Outgoing, State
from contrada.client.driving.state_file import StateFile
from contrada.protocol.frames import Resume
from contrada.protocol.instant import Instant


class CursorsInMemory:
    """It keeps no events, as the session that it serves holds those in memory already."""

    def __init__(self) -> None:
        self._cursors: dict[str, bytes] = {}

    def load_cursor(self, name: str) -> bytes | None:
        return self._cursors.get(name)

    def save_cursor(self, name: str, data: bytes) -> None:
        self._cursors[name] = data

    def delete_cursor(self, name: str) -> bool:
        return self._cursors.pop(name, None) is not None

    def events(self, priority: int) -> Iterable[Outgoing]:
        return ()

    def add_events(
        self, priority: int, events: list[Outgoing], cursors: Mapping[str, bytes] | None = None
    ) -> None:
        self._cursors.update(cursors or {})

    def remove_events(self, priority: int, first: int, last: int) -> None:
        pass


def open_state(data_dir: Path | None, file_name: str, stack: ExitStack) -> State:
    """The file closes with `stack`. Raises FileError."""
    if data_dir is None:
        return CursorsInMemory()
    return stack.enter_context(closing(StateFile(data_dir / file_name)))


def done_in(record: bytes | None, cluster: str, now: Instant) -> Resume:
    """How far a stored cursor has got, for measuring its lag."""
    store = CursorsInMemory()
    if record:
        store.save_cursor("", record)
    start = (tracker := AckTracker("", store, Start(now.steady), now)).start
    cursor = on_wire(tracker.cursor.positions, f"{cluster}/")
    return Resume(cursor, now.steady - start.steady, start.since_microseconds, clocks=start.clocks)
