"""Taking in what clients publish: checking it, and acknowledging it once it is logged.

A publisher sends a checkpoint among its batches. Our `Ack` of that says that everything before it
is committed. If a commit fails, the publisher gets a `Nack`, and is ignored until it starts over
with a new *attempt*. So no later event of its can be logged ahead of the lost ones.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

from contrada.covering.filter import EVERYTHING
from contrada.covering.reserved import GIVEN_ID, TOKEN
from contrada.errors import ProtocolError
from contrada.protocol.batch import Batch
from contrada.protocol.federation import NOTHING
from contrada.protocol.frames import Checkpoint, Nack, Publish, Stamp
from contrada.protocol.limits import EVENT_SIZE_CEILING, WINDOW_SIZE
from contrada.router.core.context import Context
from contrada.router.core.scheduler import Signal, Task
from contrada.router.core.sessions.clients import Client
from contrada.router.core.sessions.idempotency import Idempotency, check_ids
from contrada.router.core.streams.writer import Commit, Writer


@dataclass(slots=True)
class Published(Signal):
    """These events have been numbered. With a disk, their commit has yet to start."""

    client: Client
    writer: Writer
    stamp: Stamp
    batch: Batch


@dataclass(slots=True)
class _Uncommitted:
    """What waits for one commit that has a client's events."""

    commit: Commit
    checkpoint: int | None = None
    tasks: list[Task] = field(default_factory=list)


@dataclass(slots=True)
class _Publisher:
    """How a client's events of one priority are faring."""

    attempt: int | None = None
    refused_attempt: int | None = None
    uncommitted: list[_Uncommitted] = field(default_factory=list)
    uncommitted_bytes: int = 0


class Publishing:
    def __init__(self, context: Context, writers: list[Writer]) -> None:
        self.lack_of_mirror: str | None = None
        """Why publishers are turned away, if they are."""
        self._context = context
        self._writers = writers
        self._idempotency = Idempotency(context)
        self._publishers: list[dict[Client, _Publisher]] = [
            defaultdict(_Publisher) for _ in writers
        ]

    def check(self, client: Client, frame: Publish) -> None:
        """Raise ProtocolError if it is past a limit, or else if it was not advertised."""
        size, limit = len(frame.batch.body), self._context.limits.max_event_size
        if size > limit:
            raise ProtocolError(
                f"a batch of {size:,} bytes is over the limit of {limit:,} (limits.max_event_size)"
            )
        frame.batch.check_new()
        publisher = self._publishers[frame.priority][client]
        if publisher.uncommitted_bytes > 2 * WINDOW_SIZE + 2 * EVENT_SIZE_CEILING:
            raise ProtocolError("events kept coming past the window: wait for Taken")
        names, rows, _ = frame.batch.contents
        if (GIVEN_ID in names or TOKEN in names) and not client.is_insider:
            check_ids(frame.batch)
        may_forget = frame.batch.forgets and client.user.publish != NOTHING
        if not (may_forget or client.advertisements.admit(names, rows)):
            rule = "no advertisement admits"
            if client.user.publish != EVERYTHING:
                rule += f", or that user {client.user.name!r} may not publish"
            if client.is_outdated:
                rule += ": upgrade this client, as it may have misread the filter"
            raise ProtocolError(f"an event was published that {rule}")

    def on_publish(self, client: Client, frame: Publish) -> None:
        """Hand a batch that has passed `check` to its stream's writer."""
        writer, publisher = self._writers[frame.priority], self._publishers[frame.priority][client]
        source = client.connection.queue(frame.priority)
        source.on_events(len(frame.batch.body))
        if self._context.draining:
            # It stays unacknowledged, and so goes to the publisher's next broker.
            publisher.attempt = publisher.refused_attempt = frame.attempt
        elif reason := self.lack_of_mirror:
            self.refuse(client, Nack(frame.attempt, reason, frame.priority, lacks_mirror=True))
        if frame.attempt == publisher.refused_attempt:
            return
        publisher.attempt = frame.attempt
        if self._context.is_durable:
            publisher.uncommitted_bytes += len(frame.batch.body)
            commit = writer.gathering
            if not publisher.uncommitted or publisher.uncommitted[-1].commit is not commit:
                publisher.uncommitted.append(_Uncommitted(commit))
                commit.outcomes.append(partial(self._on_commit, client, publisher, writer))
        parts: Iterable[Publish] = (frame,)
        # What a broker publishes anew has been through this already, under its true user.
        if GIVEN_ID in frame.batch.contents.names and not client.is_insider:
            parts = self._idempotency.new_parts(client.user.name, frame, writer)
        for part in parts:
            if numbered := writer.append(part, source):
                self._context.emit(Published(client, writer, *numbered))

    def on_checkpoint(self, client: Client, frame: Checkpoint) -> None:
        """Acknowledge it once all before it is committed."""
        publisher = self._publishers[frame.priority][client]
        if publisher.attempt is not None and publisher.attempt == publisher.refused_attempt:
            return
        if publisher.uncommitted:
            publisher.uncommitted[-1].checkpoint = frame.position
        else:
            client.connection.queue(frame.priority).on_checkpoint(frame.position)

    def refuse(self, client: Client, nack: Nack) -> None:
        """Ignore the rest of an attempt, and say so unless that has been said."""
        publisher = self._publishers[nack.priority][client]
        if publisher.refused_attempt != nack.attempt:
            publisher.attempt = publisher.refused_attempt = nack.attempt
            client.send(nack)

    def set_lack_of_mirror(self, reason: str | None) -> None:
        """What is being committed may count later, but its publishers need not wait for that."""
        self.lack_of_mirror = reason
        for priority, publishers in enumerate(self._publishers):
            for client, each in publishers.items():
                if reason and each.uncommitted and each.attempt is not None:
                    self.refuse(client, Nack(each.attempt, reason, priority, lacks_mirror=True))

    def after_events_of(self, client: Client, task: Task) -> None:
        """Run a task once all that it has published so far is passed on, or has failed."""
        for publishers in self._publishers:
            task = partial(_after_commit, publishers.get(client), task)
        task()

    def on_client_left(self, client: Client) -> None:
        for publishers in self._publishers:
            publishers.pop(client, None)

    def _on_commit(
        self, client: Client, publisher: _Publisher, writer: Writer, has_worked: bool
    ) -> None:
        done = publisher.uncommitted.pop(0)
        publisher.uncommitted_bytes = 0
        if has_worked and done.checkpoint is not None:
            client.connection.queue(writer.priority).on_checkpoint(done.checkpoint)
        # The commit behind a failed one has failed too, and one Nack serves for both.
        elif not (has_worked or publisher.uncommitted):
            assert publisher.attempt is not None
            publisher.refused_attempt = publisher.attempt
            client.send(Nack(publisher.attempt, writer.failure or "", writer.priority))
        for task in done.tasks:
            task()


def _after_commit(publisher: _Publisher | None, task: Task) -> None:
    if publisher and publisher.uncommitted:
        publisher.uncommitted[-1].tasks.append(task)
    else:
        task()
