"""What this client's user may publish. A broker would cut it off for anything else."""

from collections.abc import Sequence

from contrada.covering.filter import EVERYTHING, Filter
from contrada.covering.matching.match_index import MatchIndex
from contrada.errors import FilterError, ProtocolError
from contrada.protocol.federation import NOTHING

_UNRESTRICTED = str(EVERYTHING)


class Permission:
    def __init__(self, text: str = _UNRESTRICTED) -> None:
        try:
            filter = EVERYTHING if text == _UNRESTRICTED else Filter(text)
        except FilterError as error:
            raise ProtocolError(f"the broker's may_publish is no filter: {error}") from None
        self.text = text
        self.restricts = filter != EVERYTHING
        self.refusal = f"this user may publish only events that match {text[:200]}"
        self.may_forget = filter != NOTHING
        if filter == NOTHING:
            self.refusal = "this user may publish nothing: give it publish in the cluster file"
        self._index: MatchIndex[None] | None = None
        if self.restricts:
            self._index = MatchIndex()
            self._index.add(filter, None)

    def admits(self, names: tuple[str, ...], rows: Sequence[Sequence[object]]) -> bool:
        return self._index is None or len(self._index.select(names, rows)) == len(rows)
