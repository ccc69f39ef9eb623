"""`contrada sim`: run a scenario, show progress, and report."""

import functools
import logging
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from contrada.errors import Error, FileError, InputError
from contrada.files.text import open_text
from contrada.operations.tables import count_of
from contrada.simulations.reports.data import format_json
from contrada.simulations.reports.directory import write_reports
from contrada.simulations.reports.measures import describe_wrong_deliveries
from contrada.simulations.reports.terminal import format_summary
from contrada.simulations.scenario import Scenario, default_scenario
from contrada.simulations.scenario_file import load_scenario
from contrada.simulations.sweep import Outcome, Sweep
from contrada.simulations.sweep_executors import dask_cluster, local_processes, usable_cores
from contrada.simulations.sweep_store import RunStore
from contrada.topology.graph_files import read_graph

RUNS_AT_ONCE_ON_DASK = 256

Say = Callable[[str], None]

_SCENARIO_KEY = re.compile(r'^[ {]*topology *:|"topology"\s*:\s*\{', re.MULTILINE)
_GRAPH_KEY = re.compile(r'^brokers *:|"(nodes|brokers)"\s*:\s*[\[{]', re.MULTILINE)


class _Notes(logging.Handler):
    """Says each note once, though a sweep may read a file many times."""

    def __init__(self, say: Say) -> None:
        super().__init__()
        self.say = functools.cache(say)

    def emit(self, record: logging.LogRecord) -> None:
        self.say(record.getMessage())


def choose_scenario(file: str | None, topology: str | None, say: Say) -> Scenario:
    """Load the scenario file, or make the default scenario for a graph file."""
    if file is not None and topology is None:
        notes = _Notes(say)
        logging.getLogger("contrada").addHandler(notes)
        try:
            return load_scenario(file, notes.say)
        except FileError:
            if _guess_kind(file) != "graph":
                raise
            raise FileError(
                f"{file} is not a scenario file, which has a `topology:` key. If it is a graph "
                f"file, add --topology: contrada sim --topology {shlex.quote(file)}"
            ) from None
        finally:
            logging.getLogger("contrada").removeHandler(notes)
    if topology is not None and file is None:
        # Asked first, since some scenarios would pass for edge lists.
        if _guess_kind(topology) == "scenario":
            raise FileError(
                f"{topology} is a scenario file, not a graph file. Drop --topology: "
                f"contrada sim {shlex.quote(topology)}"
            )
        return default_scenario(Path(topology).name, read_graph(topology, notify=say))
    raise InputError("give either a scenario file, or --topology and a graph file")


def _guess_kind(file: str) -> Literal["scenario", "graph"] | None:
    """By the start of the file. None if unclear, or for a pipe, which can be read only once."""
    if not os.path.isfile(file):
        return None
    try:
        with open_text(file) as source:
            start = next(source.chunks(), "")
    except FileError:
        return None
    has_graph_key = _GRAPH_KEY.search(start)
    if _SCENARIO_KEY.search(start):
        return None if has_graph_key else "scenario"
    is_named_like_scenario = file.lower().endswith((".yaml", ".yml", ".json"))
    return "graph" if has_graph_key or not is_named_like_scenario else None


def run_scenario(
    scenario: Scenario, out: Path | None, jobs: int | None, scheduler: str | None, say: Say
) -> list[Outcome]:
    """Do all the runs. With `out`, keep each there as it ends, and then write the reports."""
    sweep = Sweep(scenario, None if out is None else _open_store(out))
    total = count_of(len(sweep.jobs), "run")
    if sweep.finished:
        say(f"reusing {sweep.finished:,} of {total} from {out}")
    if scheduler is None:
        at_once = jobs or usable_cores()
        workers = local_processes(min(at_once, len(sweep.jobs)))
    else:
        at_once = jobs or RUNS_AT_ONCE_ON_DASK
        workers = dask_cluster(scheduler, say)
    try:
        with workers as executor, _progress(sweep, say) as show:
            outcomes = sweep.run(executor, at_once=at_once, on_finished=show)
    except KeyboardInterrupt:
        advice = "the same command resumes" if out else "with --out, finished runs are kept"
        say(f"interrupted after {sweep.finished:,} of {total}: {advice}")
        raise
    if out is not None:
        write_reports(out, scenario.name, outcomes, say)
        say(f"wrote {out / 'report.html'}, with JSON and CSV beside it")
    return outcomes


def report(scenario: Scenario, outcomes: list[Outcome], write: Say, *, as_json: bool) -> None:
    """Print the results. Raises Error if any delivery was wrong, even when nobody reads them."""
    wrong = describe_wrong_deliveries(outcomes)
    try:
        write(format_json(scenario.name, outcomes) if as_json else format_summary(outcomes))
    finally:
        if wrong:
            raise Error("\n".join([f"wrong deliveries in {count_of(len(wrong), 'run')}", *wrong]))


def _open_store(out: Path) -> RunStore:
    try:
        store = RunStore(out / "runs")
    except OSError as error:
        raise InputError(f"cannot make the directory {out}: {error.strerror}") from None
    if not os.access(out, os.W_OK):
        raise InputError(f"cannot write in {out}: choose another --out")
    return store


@contextmanager
def _progress(sweep: Sweep, say: Say) -> Iterator[Callable[[], None]]:
    """A bar on a terminal, and a line for each run in a log."""
    total = len(sweep.jobs)
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda: say(f"finished {sweep.finished:,} of {count_of(total, 'run')}")
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = ("simulating", BarColumn(), MofNCompleteColumn(), "runs", TimeElapsedColumn())
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total, completed=sweep.finished)
        yield lambda: bar.advance(task)
