"""How long the simulator takes on a graph, and whether every delivery was exact.

python -m benchmarks.simulator GRAPH [--subscriptions N] [--events N] [--strategies NAME ...]
"""

import argparse
import resource
import time

from contrada.simulations import Stocks, read_graph, simulate


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graph")
    parser.add_argument("--subscriptions", type=int, default=10_000)
    parser.add_argument("--events", type=int, default=10_000)
    parser.add_argument("--strategies", nargs="+", default=["covering+advertisements"])
    options = parser.parse_args()
    graph = read_graph(options.graph)
    workload = Stocks(subscriptions=options.subscriptions, publishers=10, events=options.events)
    print("| Strategy | Seconds | Peak MiB | Event hops | Delivered | Missed | Duplicated |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for strategy in options.strategies:
        began = time.perf_counter()
        run = simulate(graph, workload, strategy)
        seconds = time.perf_counter() - began
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"| {strategy} | {seconds:.0f} | {memory:,.0f} | {run.event_hops:,} "
            f"| {run.delivered:,} | {run.missed} | {run.duplicated} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
