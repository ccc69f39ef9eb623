"""Kill workers in the middle of their transactions, and count the outputs of each input."""

import argparse
import json
import random
import signal
import tempfile
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import contrada
from tests.forking import FORKS, forked
from tests.processes import PATIENCE_SECONDS, Brokers, wait_until

INPUTS = "kind = 'input'"


@contextmanager
def hub_and_site(folder: Path):
    """Two brokers with disks. The queue is at the hub."""
    with Brokers(folder, [("site", "hub")], launch=forked) as brokers:
        queues = {"jobs": {"broker": "hub", "filter": INPUTS, "max_tries": 1000}}
        settings = json.loads(brokers.path.read_text()) | {"queues": queues}
        brokers.path.write_text(json.dumps(settings))
        brokers.start()
        yield brokers


def publish_inputs(client, numbers: range) -> None:
    for n in numbers:
        client.publish({"kind": "input", "n": n})
    client.flush()


def turn(client, event) -> None:
    with client.transaction() as step:
        step.publish({"kind": "output", "n": event["n"]})
        step.ack(event)


def work(kind: str, url: str, state_file: Path) -> None:
    """It holds a few events back and takes them in any order, so that a kill finds holes."""
    is_durable, held = kind == "durable", []
    with contrada.connect_sync(url, state_file=state_file if is_durable else None) as client:
        if is_durable:
            events = client.subscribe(INPUTS, durable="work", ack="manual")
        else:
            events = client.consume("jobs")
        while True:
            with suppress(TimeoutError):
                while len(held) < 3:
                    held.append(events.get(0.01))
            if held:
                turn(client, held.pop(random.randrange(len(held))))


def kill_workers(brokers: Brokers, kind: str, count: int, kills: int) -> Counter:
    """How many outputs each input had. Each worker is killed partway through its share."""
    url, state_file = brokers.urls["site"], brokers.path.with_name("worker.sqlite")
    rng, outputs, share = random.Random(0), Counter(), count // (kills + 1)
    with ExitStack() as stack:
        with contrada.connect_sync(url, state_file=state_file) as client:
            client.subscribe(INPUTS, durable="work").close()
        client = stack.enter_context(contrada.connect_sync(url))
        results = stack.enter_context(client.subscribe("kind = 'output'"))

        def run_worker_until(is_far_enough) -> None:
            worker = FORKS.Process(target=work, args=(kind, url, state_file), daemon=True)
            worker.start()
            try:
                while not is_far_enough():
                    outputs.update(event["n"] for event in results.get_many(PATIENCE_SECONDS))
            finally:
                worker.kill()
                worker.join()
            assert worker.exitcode == -signal.SIGKILL

        for first in range(0, kills * share, share):
            publish_inputs(client, range(first, first + share))
            goal = first + rng.randint(1, share // 2)
            run_worker_until(lambda goal=goal: max(outputs, default=-1) >= goal)
        publish_inputs(client, range(kills * share, count))
        run_worker_until(lambda: len(outputs) == count)
        # Whatever is still to be repeated comes ahead of this last input's output.
        publish_inputs(client, range(count, count + 1))
        run_worker_until(lambda: count in outputs)
        if kind == "queue":
            wait_until(lambda: is_empty(client.status()["brokers"]["hub"]["queues"]["jobs"]))
        assert (outputs.pop(count), results.gaps) == (1, [])
    return outputs


def is_empty(queue: dict) -> bool:
    return not (queue["waiting"] or queue["leased"] or queue["more_in_logs"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--kills", type=int, default=100)
    given = parser.parse_args()
    for kind in ["durable", "queue"]:
        with tempfile.TemporaryDirectory() as folder:
            with hub_and_site(Path(folder)) as brokers:
                outputs = kill_workers(brokers, kind, given.jobs, given.kills)
            print(
                f"{kind}: {given.kills} kills, {given.jobs:,} inputs, {outputs.total():,} outputs, "
                f"{given.jobs - len(outputs)} lost, {outputs.total() - len(outputs)} repeated"
            )
            assert outputs == Counter(range(given.jobs))


if __name__ == "__main__":
    main()
