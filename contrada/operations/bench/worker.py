"""A process of a run. It plays one role until it is killed, or its standard input closes."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from multiprocessing.connection import Connection
from typing import Any

import anyio

import contrada
from contrada.operations.access import Access
from contrada.operations.bench.plan import Plan
from contrada.protocol.reasons import first_error

Role = Callable[[contrada.Client, Plan, Connection], Coroutine[Any, Any, None]]

_CHECK_SECONDS = 0.1


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


async def _play(pipe: Connection, role: Role, access: Access, plan: Plan) -> None:
    options = access.options
    options.update({"name": f"bench-{plan.run}", "close_timeout": 0})
    async with (
        contrada.connect(access.urls, **options) as client,
        anyio.create_task_group() as tasks,
    ):
        broker = client.broker
        tasks.start_soon(role, client, plan, pipe)
        # The client would wait or move, and the figures would then be of something else.
        while client.broker == broker:
            await anyio.sleep(_CHECK_SECONDS)
        raise contrada.DisconnectedError(f"lost the connection to broker {broker} during the run")


def _main() -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    logging.getLogger("contrada.client").addHandler(logging.NullHandler())
    pipe = Connection(int(sys.argv[1]))
    try:
        try:
            anyio.run(_play, pipe, *pipe.recv())
        except* contrada.Error as errors:
            pipe.send(first_error(errors))
    except* (EOFError, ConnectionError):
        pass  # The parent is gone, so there is nobody to tell.


if __name__ == "__main__":
    _main()
