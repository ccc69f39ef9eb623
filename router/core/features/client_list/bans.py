"""Who is kept out, and until when.

Each broker has its own copy, in memory. Two brokers exchange theirs when they are linked, and the
later version of a ban wins. So one that was restarted or out of reach catches up. A ban that is
lifted is remembered for as long as it would have lasted, or such a broker would bring it back.
"""

from itertools import product
from typing import Any, NamedTuple

from contrada.protocol.client_list import MAX_BANS, Ban, Selector
from contrada.router.core.context import Context


class _Known(NamedTuple):
    version: int
    until: float
    remembered_until: float
    notice: str


_UNKNOWN = _Known(-1, 0.0, 0.0, "")


class Bans:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._known: dict[Selector, _Known] = {}

    def notice_for(self, who: Selector) -> str | None:
        """Why it is kept out, if it is."""
        if not self._known:
            return None
        for fields in product(*((field, "") for field in who)):
            known = self._known.get(Selector(*fields))
            if known and known.until > self._context.now.steady:
                return known.notice
        return None

    def has_room_for(self, selector: Selector) -> bool:
        return selector in self._known or len(self.in_force()) < MAX_BANS

    def impose(self, selector: Selector, seconds: float, notice: str) -> None:
        """In place of any that it has. With 0 seconds, that is lifted."""
        version = max(self._context.hybrid_time(), self._known.get(selector, _UNKNOWN).version + 1)
        self.merge(Ban(selector, version, seconds, seconds, notice))

    def merge(self, ban: Ban) -> bool:
        """Whether it is newer than ours."""
        now, ours = self._context.now.steady, self._known.get(ban.selector, _UNKNOWN)
        if is_newer := ban.version > ours.version and any(ban.selector):
            remembered_until = max(now + ban.remembered_seconds, ours.remembered_until)
            known = _Known(ban.version, now + ban.seconds, remembered_until, ban.notice)
            self._known[ban.selector] = known
        return is_newer

    def forget_old(self) -> None:
        now = self._context.now.steady
        self._known = {s: each for s, each in self._known.items() if each.remembered_until > now}

    def shared(self) -> list[Ban]:
        now = self._context.now.steady
        return [
            Ban(selector, version, max(0.0, until - now), remembered_until - now, notice)
            for selector, (version, until, remembered_until, notice) in self._known.items()
        ]

    def in_force(self) -> list[Ban]:
        return [ban for ban in self.shared() if ban.seconds]


def describe(ban: Ban) -> dict[str, Any]:
    selector = {key: value or None for key, value in ban.selector._asdict().items()}
    return {**selector, "seconds_left": round(ban.seconds, 1), "notice": ban.notice}
