"""Client processes, and the trials that are run on them."""

import dataclasses
import json
import select
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.compare.servers import ACTIVEMQ_HOME, Server
from benchmarks.compare.workload import Plan, Workload

ROOT = Path(__file__).parents[2]
SILENT_LOGGER_JAR = "/usr/share/java/slf4j-nop.jar"
ANSWER_SECONDS = 1800
FIRST_COUNT = 10
MOST_EVENTS = 500_000
MOST_PAYLOAD_BYTES = 500_000_000


class Worker:
    """A process of `clients`, which describes what is said."""

    def __init__(self, command: list[str], **setup) -> None:
        self._name = f"the {setup['role']} ({setup.get('client', 'contrada')})"
        self._process = subprocess.Popen(
            command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.tell(**setup)

    def tell(self, **order) -> None:
        print(json.dumps(order), file=self._process.stdin, flush=True)

    def answer(self) -> dict:
        is_ready = select.select([self._process.stdout], [], [], ANSWER_SECONDS)[0]
        if not (line := is_ready and self._process.stdout.readline()):
            sys.exit(f"FAILED: {self._name} gave no answer")
        answer = json.loads(line)
        if answer.get("fault"):
            sys.exit(f"FAILED: {self._name}: {answer['fault']}")
        return answer

    def ask(self, **order) -> dict:
        self.tell(**order)
        return self.answer()

    def __enter__(self):
        return self

    def __exit__(self, *exception) -> None:
        with self._process:
            self._process.kill()


def python_program(name: str) -> list[str]:
    return [sys.executable, "-m", f"benchmarks.compare.clients.{name}"]


@contextmanager
def bystander(server: Server, role: str):
    ends = [server.ports[0], server.ports[-1]]
    with Worker(python_program("bystander"), role=role, ports=ends) as worker:
        worker.answer()
        yield worker


@dataclasses.dataclass
class Trial:
    events_per_second: float
    cpu_microseconds: float
    """Of the brokers, for each event."""
    latencies_ms: list[float]
    memory_mb: float


class Stream(ExitStack):
    """A publisher and its subscribers, connected and subscribed, that stay up between trials."""

    def __init__(self, server: Server, client: str, workload: Workload, processes: int = 1) -> None:
        super().__init__()
        self.server, self.workload, self.count = server, workload, FIRST_COUNT
        with ExitStack() as starting:
            command, setup = self._program(client, starting)
            setup |= {"client": client, "workload": dataclasses.asdict(workload)}

            def start(role: str, port: int) -> Worker:
                return starting.enter_context(Worker(command, role=role, port=port, **setup))

            self.publisher = start("publisher", server.ports[0])
            self.publisher.answer()
            self.subscribers = [start("subscriber", server.ports[-1]) for _ in range(processes)]
            self.subscribing_seconds = max(each.answer()["seconds"] for each in self.subscribers)
            self.push(starting.pop_all())

    def _program(self, client: str, stack: ExitStack) -> tuple[list[str], dict]:
        return python_program("raw_nats" if client == "raw" else "python"), {}

    def trial(self, count: int | None = None) -> Trial:
        """The clock runs from before the first publish until the last event has been checked."""
        count = count or self.count
        everyone = [*self.subscribers, self.publisher]
        for worker in everyone:
            worker.tell(count=count)
        for worker in everyone:
            worker.answer()
        cpu_before = self.server.cpu_seconds()
        for worker in everyone:
            worker.tell()
        received = [subscriber.answer() for subscriber in self.subscribers]
        cpu_seconds = self.server.cpu_seconds() - cpu_before
        sent = self.publisher.ask()
        timed = [*received, sent] if self.workload.flushed else received
        seconds = max(each["finished"] for each in timed) - sent["began"]
        # Decoys never arrive, so arrivals pair with departures only where there are no filters.
        times = zip(sent["departures"], received[0]["arrivals"], strict=True)
        latencies = [] if self.workload.filters else [(end - start) * 1e3 for start, end in times]
        memory_mb = self.server.memory_bytes() / 1e6
        return Trial(count / seconds, cpu_seconds / count * 1e6, latencies, memory_mb)

    def warm_up(self, trial_seconds: float, warm_seconds: float = 0) -> None:
        """Also finds how many events make a trial last that long."""
        if self.workload.pace == "paced":
            self.trial(self.workload.paced_per_second // 5)
            self.count = int(trial_seconds * self.workload.paced_per_second)
            return
        most = min(MOST_EVENTS, MOST_PAYLOAD_BYTES // (self.workload.payload_bytes or 1))
        self.trial()
        best_rate = 0.0
        while True:
            rate = self.trial().events_per_second
            warm_seconds -= self.count / rate
            # One slow trial must not shorten the real ones.
            best_rate = max(best_rate, rate)
            fitting = max(FIRST_COUNT, min(most, int(best_rate * trial_seconds)))
            is_settled = fitting <= 5 * self.count
            self.count = min(fitting, 8 * self.count)
            if is_settled and warm_seconds <= 0:
                return


class JmsStream(Stream):
    """Java cannot derive the plan, so it is written to a file as far as each trial needs."""

    def _program(self, client: str, stack: ExitStack) -> tuple[list[str], dict]:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._plan, self._written = Plan(self.workload), 0
        self._file = stack.enter_context((folder / "plan").open("w"))
        jars = f"{ACTIVEMQ_HOME}/lib/*"
        source = Path(__file__).parent / "clients" / "Jms.java"
        subprocess.run(["javac", "-cp", jars, "-d", folder, source], check=True)
        command = [
            "java",
            "-XX:+UseParallelGC",
            "-Dactivemq.idgenerator.hostname=localhost",
            "-Dactivemq.idgenerator.localport=1",  # Or it binds a port, just to have a number.
            *("-cp", f"{jars}:{SILENT_LOGGER_JAR}:{folder}", "Jms"),
        ]
        selectors = self.workload.filter_texts() or [None]
        return command, {"plan": self._file.name, "topic": folder.name, "selectors": selectors}

    def trial(self, count: int | None = None) -> Trial:
        for planned in self._plan.first(count or self.count)[self._written :]:
            print(json.dumps(planned), file=self._file)
            self._written += 1
        self._file.flush()
        return super().trial(count)
