"""Starting a run's processes, taking them through its two phases, and ending them."""

import contextlib
import subprocess
import sys
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, cast

from contrada.errors import Error, InputError
from contrada.operations.access import Access
from contrada.operations.bench import roles, worker
from contrada.operations.bench.plan import Plan
from contrada.operations.bench.report import Phase, build_report


def run_bench(
    plan: Plan, publish_at: Access, subscribe_at: Access, say: Callable[[str], None]
) -> dict[str, Any]:
    """Measure and report. Raises Error unless each subscriber got each event once, in order."""
    with contextlib.ExitStack() as stack:
        workers = _Workers(stack, plan)
        publisher = workers.start("the publisher", roles.publish, publish_at)
        [origin] = workers.receive([publisher])
        subscribers = [
            workers.start(f"subscriber {number + 1}", roles.subscribe, subscribe_at)
            for number in range(plan.subscribers)
        ]
        brokers = sorted(set(workers.receive(subscribers)))
        for broker in brokers:
            if broker.rpartition("/")[0] != origin.rpartition("/")[0]:
                raise InputError(
                    f"{origin} and {broker} are in different clusters: give --url and "
                    "--subscriber-url brokers of the same one"
                )
        phases, published = [], 0
        for name in ("throughput", "latency"):
            say(f"measuring {name}")
            [sent] = workers.ask([publisher], None)
            published += sent.events
            phases.append(phase := Phase(sent, workers.ask(subscribers, published)))
            _check(phase, origin, brokers)
    return build_report(plan, origin, brokers, *phases)


def _check(phase: Phase, origin: str, brokers: list[str]) -> None:
    faults = [
        f"  subscriber {number}: {fault}"
        for number, received in enumerate(phase.received, 1)
        for fault in received.faults
    ]
    if faults:
        raise Error("\n".join([f"delivery from {origin} to {', '.join(brokers)} failed:", *faults]))


class _Workers:
    """The processes, each known by its pipe. They end when `stack` closes."""

    def __init__(self, stack: contextlib.ExitStack, plan: Plan) -> None:
        self._stack = stack
        self._plan = plan
        self._names: dict[Connection, str] = {}

    def start(self, name: str, role: worker.Role, access: Access) -> Connection:
        pipe = self._stack.enter_context(_worker_process())
        self._names[pipe] = name
        pipe.send((role, access, self._plan))
        return pipe

    def ask(self, pipes: list[Connection], order: object) -> list[Any]:
        for pipe in pipes:
            # If it has ended, its pipe still holds the reason.
            with contextlib.suppress(ConnectionError):
                pipe.send(order)
        return self.receive(pipes)

    def receive(self, pipes: list[Connection]) -> list[Any]:
        """An answer from each of these. A failure of any process at all is raised."""
        answers: dict[Connection, Any] = {}
        while len(answers) < len(pipes):
            for pipe in cast(list[Connection], wait(self._names)):
                try:
                    answers[pipe] = answer = pipe.recv()
                except (EOFError, OSError):
                    raise Error(f"the process of {self._names[pipe]} ended unexpectedly") from None
                if isinstance(answer, Error):
                    raise type(answer)(f"{self._names[pipe]}: {answer}")
        return [answers[pipe] for pipe in pipes]


@contextlib.contextmanager
def _worker_process() -> Iterator[Connection]:
    """Secrets go by the pipe, not the command line. In a session of its own, it gets no Ctrl-C."""
    ours, theirs = Pipe()
    with ours:
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", worker.__name__, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        with process:
            try:
                yield ours
            finally:
                process.kill()
                process.wait()
