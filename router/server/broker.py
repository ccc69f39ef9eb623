"""A broker: the router, driven by trio's sockets and clock."""

import logging
import math
import socket
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, closing
from functools import partial
from importlib.metadata import version
from itertools import count
from typing import Any

import trio

from contrada.errors import StartupError, StorageError
from contrada.protocol import wire
from contrada.protocol.address import Address
from contrada.protocol.commands import MeasureLag
from contrada.protocol.frames import RETIRED, Roster
from contrada.protocol.reasons import os_reason
from contrada.protocol.tls import Tls
from contrada.router.core import effects, inputs
from contrada.router.core.effects import DiskJob, DurableFilters, ManageQueue
from contrada.router.core.features import Cursors
from contrada.router.core.queries.status import timestamp, trouble
from contrada.router.core.router import F, Router
from contrada.router.core.sessions.clients import CENTURY
from contrada.router.core.tuning import Tuning
from contrada.router.disks import Disks
from contrada.router.server.accepting import accept_forever, far_end, listen, unwrap
from contrada.router.server.descriptors import Descriptors, Inbound, Port
from contrada.router.server.disk_worker import DiskWorker
from contrada.router.server.lines import Caller, Lines
from contrada.router.server.opening import new_router, now, open_disks, with_stored_roster
from contrada.router.server.roster_file import write_roster
from contrada.router.server.sockets import Sockets
from contrada.topology.changes import check_reloadable
from contrada.topology.credentials import Credentials, credentials_of
from contrada.topology.model import Cluster

logger = logging.getLogger("contrada.broker")

_DIAL_TIMEOUT_SECONDS = 5.0
_LAG_TIMEOUT_SECONDS = 4.0
# A replay then takes about a third of the time.
TUNING = Tuning(replay_step_seconds=0.006)
_LONGEST_LOG_LINE = 500


async def serve(
    cluster: Cluster,
    name: str,
    listeners: list[trio.SocketListener] | None = None,
    tuning: Tuning | None = None,
    *,
    task_status: "trio.TaskStatus[Server]" = trio.TASK_STATUS_IGNORED,
) -> None:
    """Run one broker of the cluster until cancelled. It has started once it listens.

    It binds its own address, unless it is given `listeners`. Either way it closes them.
    """
    broker = cluster.brokers[name]
    address = broker.listen or broker.address
    if address is None:
        raise StartupError(f"broker {name} has neither an address nor listen")
    async with AsyncExitStack() as stack:
        listeners = listeners or await listen(name, address)
        for listener in listeners:
            stack.callback(listener.socket.close)
        credentials = credentials_of(cluster, name)
        if disks := open_disks(broker):
            stack.callback(disks.close)
        cluster = with_stored_roster(cluster, name)
        router = new_router(cluster, name, disks, tuning or TUNING)
        nursery = await stack.enter_async_context(trio.open_nursery())
        address = Address(address.host, listeners[0].socket.getsockname()[1])
        server = Server(router, address, credentials, disks, nursery)
        task_status.started(server)
        await accept_forever(server.descriptors, listeners, server._accept)


class Server:
    """A running broker, for the rest of its process. Use it only from trio's thread."""

    def __init__(
        self,
        router: Router,
        address: Address,
        credentials: Credentials | None,
        disks: Disks | None,
        nursery: trio.Nursery,
    ) -> None:
        self.cluster = router.parts.context.cluster
        self.name = router.parts.context.name
        self.address = address
        self.reloaded = trio.Event()
        """Each reload sets it, and puts a new one here."""
        self.loaded_at = trio.current_time()
        """When it took up `cluster`."""
        self.is_retired = trio.Event()
        """Once it is, drain it."""
        self.tuning = router.parts.context.tuning
        self.has_log = trio.Event()
        """Set once its mirrors have confirmed its log. Until then, its router may be replaced."""
        self._to_gateway, self.durable_filters = trio.open_memory_channel[DurableFilters](math.inf)
        """For the federation gateway to read."""
        self._to_queues, self.queue_commands = trio.open_memory_channel[ManageQueue](math.inf)
        """For the queues' gateway to read, and to `answer`."""
        self._disks = disks
        self._nursery = nursery
        self._router = router
        self._router.parts.context.facts["version"] = version("contrada")
        self._use(credentials)
        self.descriptors = Descriptors(self.cluster, self.name)
        self._sockets = Sockets(self._router, self.descriptors, self._step)
        self.lines = Lines(self._step)
        self._alarm = trio.CancelScope()
        self._drained = trio.Event()
        # One commit is under way at a time, and each reader has only a few loads.
        self._disk_workers = defaultdict[str, DiskWorker](partial(DiskWorker, nursery))
        self._saves: dict[int, trio.MemorySendChannel[str | None]] = {}
        self._requests = count()
        nursery.start_soon(self._keep_time)
        nursery.start_soon(self._sockets.keep_flushing)
        self._step(inputs.Tick())

    def feature(self, kind: type[F]) -> F:
        """For the gateway that belongs to it."""
        return self._router.feature(kind)

    def soon(self, work: Callable[[], None]) -> None:
        """Call a feature from within a step of the router, so that its effects are carried out."""
        self._router.parts.context.scheduler.after(0, work)
        self._step(inputs.Tick())

    @property
    def trouble(self) -> str | None:
        """Why clients should go elsewhere, if they should."""
        return trouble(self._router.parts)

    def status(self) -> dict[str, Any]:
        """This broker's own part of the cluster's status."""
        return self._router.status()

    async def lag(self) -> list[dict[str, Any]]:
        """How far behind this broker's own readers are, but for those that gateways keep."""
        send, receive = trio.open_memory_channel[dict[str, Any]](1)
        measure = self.feature(Cursors).measure
        self.soon(partial(measure, MeasureLag(), send.send_nowait, lists_absent=False))
        with trio.move_on_after(_LAG_TIMEOUT_SECONDS):
            return list((await receive.receive())["readers"])
        return []  # The router has been replaced, or is busy.

    @property
    def knows_demand(self) -> bool:
        """False while its publishers are told that everything is wanted, for want of knowing."""
        return self._router.parts.convergence.is_confirmed

    def hybrid_seconds(self) -> float:
        """The time on which the brokers agree. Setting a clock back does not slow it."""
        return self.hybrid_time() / 1e6

    def hybrid_time(self) -> int:
        return self._router.parts.context.hybrid_clock.read(now())

    def hear_time(self, time: int) -> None:
        """Set that clock past a time, as the `Hello` of a client does."""
        latest = round((instant := now()).wall * 1e6) + CENTURY
        self._router.parts.context.hybrid_clock.hear(min(time, latest), instant)

    @property
    def epoch(self) -> int:
        return self._router.parts.context.epoch

    @property
    def neighbours(self) -> list[str]:
        """The brokers that it has a connection to."""
        return [name for name, _ in self._router.parts.membership.own.links]

    def hear(self, roster: Roster) -> None:
        """Take up what is new in a roster, and tell the cluster."""
        self._step(inputs.Heard(roster))

    def is_logging(self, publisher: str) -> bool:
        """Whether some of its events wait for a commit."""
        return any(writer.is_logging(publisher) for writer in self._router.parts.writers)

    def next_number(self, publisher: str, priority: int) -> int:
        """One past the highest number that is logged for it."""
        return self._router.parts.writers[priority].next_number(publisher)

    def has_lost_log(self, broker: str, since: float, before_we_met: bool) -> bool:
        """As far as the cluster remembers. `since` is by trio's clock."""
        return self._router.parts.membership.has_lost_log(broker, since, before_we_met)

    def knows(self, broker: str) -> bool:
        """Whether it is in this broker's file, or has been heard of from others."""
        return self._router.parts.membership.knows(broker)

    @property
    def lack_of_mirror(self) -> str | None:
        """Why it takes no events, and why saves wait, if that is for want of a mirror."""
        return self._router.parts.publishing.lack_of_mirror

    async def stored(self, user: str, *, empty_if_damaged: bool = False) -> dict[str, bytes]:
        """Read all the rows that a gateway has saved under a name, such as "mqtt".

        They are in no particular order, and there are none without a disk. Raises FileError.
        """
        await self.has_log.wait()
        if not self._disks:
            return {}
        read = partial(self._disks.own.rows, user, empty_if_damaged)
        return await self._disk_workers[""].run(read)

    async def save(self, user: str, rows: Mapping[str, bytes | None]) -> None:
        """Change some of a gateway's rows, all or nothing. None deletes a row.

        It returns once they are synced and mirrored, however long it must wait for a mirror. If it
        raises StorageError, nothing has changed. If it is cancelled, the change may still be made.
        """
        await self.has_log.wait()
        request = next(self._requests)
        self._saves[request], answer = trio.open_memory_channel[str | None](1)
        self._step(inputs.Save(request, user, dict(rows)))
        if error := await answer.receive():
            raise StorageError(error)

    def answer(self, asked: ManageQueue, facts: dict[str, Any]) -> None:
        self._step(inputs.QueueManaged(asked.request, facts))

    def attach(self, caller: Caller, insider: bool = False) -> socket.socket:
        """A connection from within the process. It needs no TLS, but a token unless `insider`."""
        if not insider and (refusal := self.descriptors.refusal()):
            raise ConnectionError(refusal)
        ours, theirs = socket.socketpair()
        (inbound := Inbound(ours, self.descriptors, Port())).hold(0 if insider else 2)

        async def converse() -> None:
            with closing(inbound):
                certified = self.name if insider else None
                await self._sockets.converse(
                    ours, caller.address, None, certified=certified, protocol=caller.protocol
                )

        try:
            self._nursery.start_soon(converse)
        except RuntimeError:  # A gateway's client that is closing may outlast the broker.
            inbound.close()
            theirs.close()
            raise ConnectionError("the broker has stopped") from None
        return theirs

    def reload(self, cluster: Cluster, credentials: Credentials | None = None) -> None:
        """Take these up, or raise and change nothing. Without `credentials`, it reads them anew."""
        check_reloadable(self.cluster, cluster, self.name)
        self._use(credentials or credentials_of(cluster, self.name))
        self._step(inputs.Reload(cluster))

    async def drain(self) -> None:
        """Hand over what is on its way, and dismiss everyone. It can then be cancelled."""
        self._step(inputs.Drain())
        await self._drained.wait()
        await self._sockets.until_closed()
        if (folder := self.cluster.brokers[self.name].data_dir) and self.cluster.as_filed:
            # Its last change may still wait for the disk, or may have found it full.
            await self._disk_workers[""].run(partial(write_roster, folder, self.cluster.roster))

    def _follow(self, cluster: Cluster) -> None:
        """The router has taken up a new file or roster."""
        before, self.cluster, broker = self.cluster, cluster, cluster.brokers[self.name]
        self.descriptors.reload(cluster)
        if self._disks and broker.data_dir:
            self._disks.own.retention = broker.retention
            if cluster.roster != before.roster:
                write = partial(write_roster, broker.data_dir, cluster.roster)
                self._disk_workers[""].submit(write, lambda _: None)
        if cluster.retirement_of(self.name) == RETIRED:
            self.is_retired.set()
        self.reloaded.set()
        self.reloaded, self.loaded_at = trio.Event(), trio.current_time()

    def _use(self, credentials: Credentials | None) -> None:
        self.credentials = credentials
        expiry = timestamp(credentials.expires_at) if credentials else None
        self._router.parts.context.facts["certificate_expires_at"] = expiry

    async def _keep_time(self) -> None:
        while True:
            with trio.CancelScope(deadline=self._router.deadline) as self._alarm:
                await trio.sleep_forever()
            self._step(inputs.Tick())

    def _queue_disk_job(self, job: DiskJob) -> None:
        """A failure to write refuses the publishers. A failure to read ends the broker."""
        assert self._disks
        # Each log has a worker of its own, so that a copy's syncs never wait for another's.
        worker = self._disk_workers["" if isinstance(job, effects.Store) else job.origin]
        worker.submit(partial(self._disks.perform, job), partial(self._on_disk, self._router))

    def _on_disk(self, router: Router, answer: inputs.Input) -> None:
        if router is self._router:
            self._step(answer)

    async def _accept(self, inbound: Inbound) -> None:
        tls = Tls(self.credentials.accepting) if self.credentials else None
        await self._sockets.converse(inbound.socket, far_end(inbound.socket), tls, inbound=inbound)

    async def _dial(self, router: Router, neighbour: str, address: Address) -> None:
        try:
            with trio.fail_after(_DIAL_TIMEOUT_SECONDS):
                stream = await trio.open_tcp_stream(*address)
        except (OSError, trio.TooSlowError) as error:
            cause = os_reason(error) if isinstance(error, OSError) else "no answer"
            reason = f"cannot reach {address}: {cause}"
            if router is self._router:
                self._step(inputs.DialFailed(neighbour, reason))
        else:
            if router is not self._router:
                await stream.aclose()
                return
            tls = Tls(self.credentials.dialling, dials=address.host) if self.credentials else None
            await self._sockets.converse(unwrap(stream), str(address), tls, neighbour)

    def _step(self, input: inputs.Input) -> None:
        """Give the router an input, and carry out its effects."""
        due = self._router.step(input, now())
        if (cluster := self._router.parts.context.cluster) is not self.cluster:
            self._follow(cluster)
        # A frame that goes to many is encoded once. The list keeps each alive, so ids are unique.
        encoded: dict[int, bytes] = {}
        for effect in due:
            match effect:
                case effects.Send():
                    if effect.connection < 0:
                        self.lines.receivers[effect.connection](effect.frame)
                        continue
                    if (data := encoded.get(key := id(effect.frame))) is None:
                        data = encoded[key] = wire.encode(effect.frame)
                    self._sockets.write(effect.connection, data)
                case effects.Close() if effect.connection < 0:
                    del self.lines.receivers[effect.connection]
                case effects.Close():
                    self._sockets.close(effect.connection)
                case effects.Dial(neighbour):
                    address = self._router.parts.neighbours.address_of(neighbour)
                    self._nursery.start_soon(self._dial, self._router, neighbour, address)
                case effects.Store() | effects.Load() | effects.Copy():
                    self._queue_disk_job(effect)
                case effects.Saved(request, error):
                    self._saves.pop(request).send_nowait(error)
                case effects.Restart():
                    self._restart()
                case DurableFilters():
                    self._to_gateway.send_nowait(effect)
                case ManageQueue():
                    self._to_queues.send_nowait(effect)
                case effects.Drained():
                    self._drained.set()
                case effects.Stop():
                    raise StartupError(_one_line(effect.reason))
                case effects.Log():
                    level = logging.getLevelNamesMapping()[effect.level.upper()]
                    logger.log(level, "%s: %s", self.name, _one_line(effect.message))
        self._sockets.flush_soon()
        if not (self.has_log.is_set() or self._router.parts.membership.own.is_syncing):
            self.has_log.set()
        if (deadline := self._router.deadline) < self._alarm.deadline:
            self._alarm.deadline = deadline

    def _restart(self) -> None:
        facts = self._router.parts.context.facts
        self._router = new_router(self.cluster, self.name, self._disks, self.tuning)
        self._router.parts.context.facts = facts
        self._sockets.follow(self._router)


def _one_line(message: str) -> str:
    """Messages quote what others sent, which must not forge log lines or drive a terminal."""
    return "".join(c if c.isprintable() else " " for c in message[:_LONGEST_LOG_LINE])
