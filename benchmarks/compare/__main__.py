"""Measure Contrada beside its peers, and write the tables and plots of docs/benchmarks.md."""

import argparse
import resource
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.compare import report, results, setting
from benchmarks.compare.bench import Bench
from benchmarks.compare.rows import bad_cases, delivery, disk, filters, gateways, mirrors, simulator
from benchmarks.compare.workers import ROOT

DOCS = ROOT / "docs"
SECTIONS = {
    "On disk: the default": {
        "data-dir": disk.data_dir,
        "disk-latency": disk.disk_latency,
        "disk-lone": disk.disk_lone,
    },
    "With mirrors": {
        "mirrors": mirrors.throughput,
        "mirrors-latency": mirrors.latency,
        "mirrors-lone": mirrors.lone,
    },
    "Delivery in memory": {
        "one-to-one": delivery.one_to_one,
        "flights": delivery.real_flights,
        "latency": delivery.latency,
        "fan-out": delivery.fan_out,
        "idle": delivery.idle,
        "start-up": delivery.start_up,
    },
    "Without the native leaf": {"python-leaf": delivery.python_leaf},
    "Gateways": {"mqtt": gateways.mqtt, "posts": gateways.posts, "queue": gateways.queue},
    "Filters": {
        "broker-cpu": filters.broker_cpu,
        "selectors": filters.selectors,
        "scale": filters.scale,
        "million": filters.million,
        "spread": filters.spread,
        "uncover": filters.uncover,
        "index": filters.index,
    },
    "Bad cases": {
        "shapes": bad_cases.shapes,
        "payloads": bad_cases.payloads,
        "lone": bad_cases.lone,
        "churn": bad_cases.churn,
        "hot-value": bad_cases.hot_value,
        "no-index": bad_cases.no_index,
    },
    "Simulations": {"kdl": simulator.kdl, "many-brokers": simulator.many_brokers},
    "NATS at its best": {"nats-at-its-best": delivery.nats_at_its_best},
}
ROWS = {name: row for rows in SECTIONS.values() for name, row in rows.items()}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.compare", description=__doc__)
    add = parser.add_argument
    rows_help = f"of {', '.join(ROWS)}; with none, only render the report"
    add("--only", nargs="*", choices=ROWS, default=list(ROWS), metavar="ROW", help=rows_help)
    add("--runs", type=int, default=3, help="of each side (default: 3)")
    add("--quick", action="store_true", help="small sizes; never writes docs/")
    add("--no-tenfold", action="store_true", help="spare `spread` its million filters")
    add("--output", type=Path, metavar="FOLDER", help="write here instead of docs/")
    add("--index-python", default=sys.executable, metavar="PYTHON", help="one with py-a-tree")
    disk_help = "for the brokers that keep events on disk"
    add("--disk", type=Path, default=tempfile.gettempdir(), metavar="FOLDER", help=disk_help)
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    if not options.disk.is_dir():
        parser.error(f"--disk: {options.disk} is not a folder")
    if not options.quick:
        options.output = options.output or DOCS
    elif options.output and options.output.resolve() == DOCS.resolve():
        parser.error("--quick never writes docs/: give --output another folder")
    return options


def keep(folder: Path, measured: dict[str, results.Result]) -> None:
    """Merge with the rows measured before, and render them all."""
    from benchmarks.compare import plots  # Only writing needs matplotlib.

    folder.mkdir(parents=True, exist_ok=True)
    known = results.load(folder / "benchmarks.json") | measured
    known = {name: known[name] for name in ROWS if name in known}
    results.save(folder / "benchmarks.json", known)
    images = plots.draw_all(known, folder / "images")
    report.write(folder / "benchmarks.md", report.render(SECTIONS, known, images))


def main() -> None:
    options = parse_options()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 20_000), most_files))
    measured, where = {}, setting.describe()
    print(report.HEADING)
    with ExitStack() as lasting:
        if options.output:
            # If a row fails, those before it are still kept.
            lasting.callback(keep, options.output, measured)
        bench = Bench(
            runs=options.runs,
            is_quick=options.quick,
            has_tenfold=not options.no_tenfold,
            index_python=options.index_python,
            disk=options.disk.resolve(),
            lasting=lasting,
        )
        for name in options.only:
            began, lines = time.monotonic(), []
            with bench.row:
                for line in ROWS[name](bench):
                    print(report.table_line(line), flush=True)
                    lines.append(line)
            measured[name] = results.Result(where, lines)
            print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
