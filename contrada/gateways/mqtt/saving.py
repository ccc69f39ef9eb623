"""A write of a session, which its device must not be answered before."""

from collections.abc import Callable

from contrada.errors import FileError
from contrada.gateways.mqtt.reasons import MqttError, Reason


class Saving:
    def __init__(self, on_done: Callable[[], None]) -> None:
        self.is_done = False
        self._failure: FileError | None = None
        self._on_done = on_done

    def finish(self, failure: FileError | None) -> None:
        self.is_done, self._failure = True, failure
        self._on_done()

    def check(self) -> None:
        if self._failure:
            text = "the session cannot be saved: see the broker's log"
            raise MqttError(Reason.QUOTA_EXCEEDED, text)
