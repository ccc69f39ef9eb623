"""How long the simulator takes on a graph, and whether every delivery was exact.

python -m benchmarks.simulator GRAPH [--subscriptions N] [--events N] [--strategies NAME ...]
"""

import argparse
import json
import random
import resource
import time

from contrada.simulations import Stocks, read_graph, simulate
from contrada.topology.generators import transit_stub

COLUMNS = ("Strategy", "Seconds", "Peak MB", "Event hops", "Delivered", "Missed", "Duplicated")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graph", help="a file, or the number of brokers of a transit-stub network")
    parser.add_argument("--subscriptions", type=int, default=10_000)
    parser.add_argument("--events", type=int, default=10_000)
    parser.add_argument("--strategies", nargs="+", default=["covering+advertisements"])
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each run")
    options = parser.parse_args()
    if options.graph.isdecimal():
        graph = transit_stub(int(options.graph), random.Random(1))
    else:
        graph = read_graph(options.graph)
    workload = Stocks(subscriptions=options.subscriptions, publishers=10, events=options.events)
    if not options.json:
        print(f"| {' | '.join(COLUMNS)} |\n|---|--:|--:|--:|--:|--:|--:|")
    for strategy in options.strategies:
        began = time.perf_counter()
        run = simulate(graph, workload, strategy)
        seconds = time.perf_counter() - began
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
        figures = (seconds, memory, run.event_hops, run.delivered, run.missed, run.duplicated)
        if options.json:
            line = json.dumps(dict(zip(COLUMNS, (strategy, *figures), strict=True)))
        else:
            line = f"| {strategy} | {' | '.join(f'{each:,.0f}' for each in figures)} |"
        print(line, flush=True)


if __name__ == "__main__":
    main()
