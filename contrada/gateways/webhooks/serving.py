"""Running one broker's webhooks, as its cluster file changes. This loads without the extra."""

import logging
from collections.abc import Awaitable, Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING

import trio

from contrada.errors import StartupError
from contrada.router.core.features.queues import Queues
from contrada.router.server.broker import Server
from contrada.topology.model import Webhook

if TYPE_CHECKING:
    from contrada.gateways.webhooks.sender import Sender

Drain = Callable[[], Awaitable[None]]

logger = logging.getLogger("contrada.broker")

_DRAIN_SECONDS = 3.0
_LACK = 'webhooks need httpcore: in a clone of Contrada, pip install ".[http]"'


async def serve_webhooks(
    server: Server, *, task_status: trio.TaskStatus[Drain] = trio.TASK_STATUS_IGNORED
) -> None:
    """Run until cancelled."""
    if _ours(server) and not find_spec("httpcore"):
        raise StartupError(_LACK)
    senders: dict[str, Sender] = {}

    async def drain() -> None:
        with trio.move_on_after(_DRAIN_SECONDS):
            async with trio.open_nursery() as draining:
                for each in senders.values():
                    draining.start_soon(each.drain)

    task_status.started(drain)
    async with trio.open_nursery() as nursery:
        while True:
            ours = _ours(server)
            for name in senders.keys() - ours.keys():
                senders.pop(name).life.cancel()
            for name, webhook in ours.items():
                if name in senders:
                    senders[name].configure(webhook)
                elif find_spec("httpcore"):
                    from contrada.gateways.webhooks import sender

                    senders[name] = sender.Sender(server, webhook)
                    nursery.start_soon(senders[name].run)
                else:
                    server.feature(Queues).endpoint_troubles[name] = _LACK
                    logger.error("%s: webhook %s cannot start: %s", server.name, name, _LACK)
            await server.reloaded.wait()


def _ours(server: Server) -> dict[str, Webhook]:
    webhooks = server.cluster.webhooks.items()
    return {name: each for name, each in webhooks if each.queue.broker == server.name}
