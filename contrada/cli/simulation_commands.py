"""The command that simulates."""

from pathlib import Path

import click

from contrada.cli.options import json_option, treat_termination_as_interrupt
from contrada.cli.output import say, write
from contrada.cli.values import WholeNumber


@click.command
@click.argument("file", required=False, metavar="[SCENARIO]")
@click.option(
    "--topology", metavar="FILE", help="Instead, run a small scenario on this graph file."
)
@click.option(
    "--out", type=Path, metavar="DIR", help="Write a report, JSON and CSV here, and resume from it."
)
@json_option
@click.option(
    "--jobs",
    type=WholeNumber(1),
    metavar="N",
    help="How many runs at once. Default: one per core.",
)
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
def sim(
    file: str | None,
    topology: str | None,
    out: Path | None,
    as_json: bool,
    jobs: int | None,
    scheduler: str | None,
) -> None:
    """Compare routing strategies on a simulated network.

    SCENARIO is the scenario file.
    """
    from contrada.operations.simulate import choose_scenario, report, run_scenario

    treat_termination_as_interrupt()
    scenario = choose_scenario(file, topology, say)
    report(scenario, run_scenario(scenario, out, jobs, scheduler, say), write, as_json=as_json)
