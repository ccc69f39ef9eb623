"""A publisher that never pauses, and a subscriber that insists on each event once and in order."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import contrada
from tests.processes import PATIENCE_SECONDS, wait_until

_PACE_SECONDS = 0.001
_A_WHILE = 100
"""In events."""


class Stream:
    def __init__(self, publisher, subscription):
        self.publisher = publisher
        self.published = 0
        self.stop = threading.Event()
        self._subscription = subscription
        self._received = 0

    def publish_until_stopped(self):
        while not self.stop.wait(_PACE_SECONDS):
            # Half match nothing, so that cursors must also move over what is not delivered.
            self.publisher.publish({"n": self.published, "wanted": False})
            self.publisher.publish({"n": self.published, "wanted": True})
            self.published += 1

    def publish_a_while(self):
        goal = self.published + _A_WHILE
        wait_until(lambda: self.published >= goal)

    def expect_to_flow(self):
        """Read all that is due, and then some that is not yet published."""
        self.read_up_to(self.published + _A_WHILE)

    def read_up_to(self, goal):
        while self._received < goal:
            event = self._subscription.get(PATIENCE_SECONDS)
            assert event.to_dict() == {"n": self._received, "wanted": True}
            self._received += 1
        assert self._subscription.gaps == []


@contextmanager
def streaming(source, destination, **options):
    """Events already flow on entering. Leaving checks all the rest."""
    with (
        contrada.connect_sync(source, **options) as publisher,
        contrada.connect_sync(destination, **options) as reader,
        ThreadPoolExecutor() as threads,
    ):
        stream = Stream(publisher, reader.subscribe("wanted = TRUE"))
        publishing = threads.submit(stream.publish_until_stopped)
        try:
            stream.expect_to_flow()
            yield stream
            stream.expect_to_flow()
        finally:
            stream.stop.set()
        publishing.result()
        # A repeat of the last events would come ahead of this one.
        publisher.publish({"n": stream.published, "wanted": True})
        stream.read_up_to(stream.published + 1)
