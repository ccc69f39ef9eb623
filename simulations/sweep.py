"""All the runs of a scenario, on any executor. Where they run changes neither result nor order."""

from collections import deque
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass

from contrada.errors import Error, InputError
from contrada.simulations.results import Run
from contrada.simulations.run import simulate
from contrada.simulations.scenario import Job, Scenario
from contrada.simulations.sweep_store import RunStore, code_fingerprint


@dataclass(frozen=True, slots=True)
class Outcome:
    job: Job
    run: Run


class Sweep:
    """Starts with the runs that `store` holds, and adds to it as more finish."""

    def __init__(self, scenario: Scenario, store: RunStore | None = None) -> None:
        self.jobs = scenario.jobs()
        self._store = store
        self._runs = [store.load(job) if store else None for job in self.jobs]

    @property
    def finished(self) -> int:
        return sum(run is not None for run in self._runs)

    def run(
        self,
        executor: futures.Executor,
        *,
        at_once: int = 64,
        on_finished: Callable[[], None] = lambda: None,
    ) -> list[Outcome]:
        """Do the missing runs. Only `at_once` are handed over, as each holds its inputs."""
        waiting = deque(index for index, run in enumerate(self._runs) if run is None)
        running: dict[futures.Future[Run], int] = {}
        while waiting or running:
            while waiting and len(running) < at_once:
                index = waiting.popleft()
                running[executor.submit(run_job, self.jobs[index], code_fingerprint())] = index
            done, _ = futures.wait(running, return_when=futures.FIRST_COMPLETED)
            # Successes first, so that they are saved before a failure is raised.
            for future in sorted(done, key=lambda future: future.exception() is not None):
                index = running.pop(future)
                run = self._runs[index] = future.result()
                if self._store:
                    self._store.save(self.jobs[index], run)
                on_finished()
        return [Outcome(job, run) for job, run in zip(self.jobs, self._runs, strict=True) if run]


def run_job(job: Job, fingerprint: str) -> Run:
    """Do one run, in a worker whose code must have this fingerprint."""
    if fingerprint != code_fingerprint():
        raise Error(
            "a worker has another version of Contrada or networkx, or the code was edited during "
            "the sweep: install the same on every worker, restart them, and run this again"
        )
    setting = job.setting
    try:
        with setting.workload.unpacked() as workload:
            graph = setting.topology.graph(job.seed)
            return simulate(graph, workload, job.strategy, seed=job.seed, **setting.options)
    except InputError as error:
        # A plain error, since it must survive pickling.
        raise InputError(f"{job}: {error}") from None
