"""The command that simulates."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from contrada.cli.output import say, write


def sim(
    file: Annotated[
        str | None, typer.Argument(metavar="SCENARIO", help="The scenario file.")
    ] = None,
    topology: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Instead, run a small scenario on this graph file."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write a report, JSON and CSV here, and resume from it."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    jobs: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="How many runs at once. Default: one per core."),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
) -> None:
    """Compare routing strategies on a simulated network."""
    from contrada.operations.simulate import choose_scenario, report, run_scenario

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    scenario = choose_scenario(file, topology, say)
    report(scenario, run_scenario(scenario, out, jobs, scheduler, say), write, as_json=as_json)
