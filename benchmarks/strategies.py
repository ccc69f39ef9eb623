"""The plots and tables of docs/simulation.md, from the scenarios in configs/scenarios.

python -m benchmarks.strategies [--runs DIR] [--images docs/images]
"""

import argparse
from pathlib import Path

from contrada.cli.output import say
from contrada.operations.simulate import report, run_scenario
from contrada.simulations.reports.figures import render, style
from contrada.simulations.reports.measures import group_seeds
from contrada.simulations.reports.plots import plot_sweep
from contrada.simulations.scenario_file import load_scenario

ROOT = Path(__file__).parents[1]
ACROSS = "workload.subscriptions"
GROWTH = ("table_entries", "event_hops", "bytes_sent")
HIERARCHY = ("table_entries", "event_hops", "busiest_broker_events")


def measure(name, runs):
    scenario = load_scenario(ROOT / "configs" / "scenarios" / f"{name}.yaml", say)
    outcomes = run_scenario(scenario, runs and runs / name, None, None, say)
    report(scenario, outcomes, print, as_json=False)
    return group_seeds(outcomes)


def draw(groups, measures, path):
    with style():
        path.write_bytes(render(plot_sweep(groups, ACROSS, measures), "png"))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=Path, help="keep the runs and full reports here")
    parser.add_argument("--images", type=Path, default=ROOT / "docs" / "images")
    arguments = parser.parse_args()
    arguments.images.mkdir(parents=True, exist_ok=True)
    draw(measure("growth", arguments.runs), GROWTH, arguments.images / "growth.png")
    groups = measure("hierarchy", arguments.runs)
    for locality, name in enumerate(("hierarchy-anywhere.png", "hierarchy-local.png")):
        chosen = [group for group in groups if group.parameters["workload.locality"] == locality]
        draw(chosen, HIERARCHY, arguments.images / name)


if __name__ == "__main__":
    main()
