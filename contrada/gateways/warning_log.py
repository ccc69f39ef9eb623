"""Warnings about a gateway's callers.

They retry without end, and must neither fill the log nor crowd out news of a loss.
"""

import logging
import time

from contrada.gateways.wording import one_line

_WARNINGS_PER_MINUTE = 20
_LONGEST_WARNING = 500


class WarningLog:
    def __init__(self, logger: logging.Logger, broker: str, protocol: str) -> None:
        self._logger, self._broker, self._protocol = logger, broker, protocol
        self._minute = 0
        self._warned: dict[str, set[str]] = {}

    def warn(self, kind: str, text: str) -> None:
        """Each kind has its own allowance."""
        if (minute := int(time.monotonic() // 60)) != self._minute:
            self._minute, self._warned = minute, {}
        warned = self._warned.setdefault(kind, set())
        if text not in warned and len(warned) < _WARNINGS_PER_MINUTE:
            warned.add(text)
            line = one_line(text, _LONGEST_WARNING)
            if len(warned) == _WARNINGS_PER_MINUTE:
                line += f" (no more about {self._protocol} {kind} is logged this minute)"
            self._logger.warning("%s: %s", self._broker, line)
