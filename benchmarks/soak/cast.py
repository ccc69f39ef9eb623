"""Which clients there are, and the process that each lives in."""

import json
import logging
import os
import signal
import sys
import threading
import time
from collections import Counter
from functools import partial

import anyio
import trio  # noqa: F401  Loaded before the fork, or its users would start late.

from benchmarks.soak.plan import SPARED, SUBSCRIBERS, VICTIMS, Board, Plan
from benchmarks.soak.publishers import Publisher
from benchmarks.soak.subscribers import Subscriber
from benchmarks.soak.workload import EVERYTHING


def publishers(*shared) -> None:
    # A client that could move to a spared broker would stay there, and meet no more failures.
    parts = [
        partial(Publisher.stay, brokers=("a",)),
        partial(Publisher.stay, brokers=("c",)),
        partial(Publisher.stay, brokers=("d",)),
        partial(Publisher.stay, brokers=VICTIMS),
        partial(Publisher.advertise_anew, brokers=("a",)),
        partial(Publisher.advertise_anew, brokers=VICTIMS),
        Publisher.change_identity,
        Publisher.change_identity,
        Publisher.move_with_state_file,
    ]
    # Source 0 is the crashers'.
    _play([partial(part, Publisher(n, *shared)) for n, part in enumerate(parts, 1)], "asyncio")


def crashers(*shared) -> None:
    Publisher(0, *shared).crash_with_state_file()


def subscribers(*shared) -> None:
    parts = [
        partial(Subscriber.stay, brokers=("a",)),
        partial(Subscriber.stay, brokers=("c",), selection=EVERYTHING),
        partial(Subscriber.stay, brokers=("e",)),
        partial(Subscriber.stay, brokers=VICTIMS),
        partial(Subscriber.update, brokers=("a",)),
        partial(Subscriber.update, brokers=VICTIMS),
        Subscriber.resume,
        Subscriber.resume,
    ]
    _play([partial(p, Subscriber(n, *shared)) for n, p in enumerate(parts)], "trio")


def churners(*shared) -> None:
    parts = [
        *(partial(Subscriber.churn, brokers=(name,)) for name in SPARED),
        partial(Subscriber.churn, brokers=VICTIMS),
        Subscriber.visit,
    ]
    numbered = enumerate(parts, SUBSCRIBERS - len(parts))
    _play([partial(part, Subscriber(n, *shared)) for n, part in numbered], "asyncio")


def _play(parts, backend: str) -> None:
    async def play() -> None:
        async with anyio.create_task_group() as tasks:
            for part in parts:
                tasks.start_soon(part)

    anyio.run(play, backend=backend)


PUBLISHING = {"publishers": publishers, "crashers": crashers}
SUBSCRIBING = {"subscribers": subscribers, "churners": churners}
ROLES = PUBLISHING | SUBSCRIBING


def run_role(name: str, plan: Plan, board: Board) -> None:
    """The whole life of a client process. It leaves a log, and its tally as JSON."""
    # A group of its own, so that its children can be ended with it.
    os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with (plan.folder / f"{name}.log").open("a") as log:
        os.dup2(log.fileno(), 2)
    logging.Formatter.converter = time.gmtime
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    (plan.folder / "data" / name).mkdir(parents=True)
    if name in board.objects:
        threading.Thread(target=_count_objects, args=(board.objects[name],), daemon=True).start()
    tally: Counter[str] = Counter()
    try:
        ROLES[name](plan, board, tally)
    finally:
        (plan.folder / f"{name}.tally.json").write_text(json.dumps(tally))


def _count_objects(cell) -> None:
    """Resident memory stays at its peak after a backlog, which can hide a slow leak."""
    while True:
        cell.value = sys.getallocatedblocks()
        time.sleep(1)
