"""The command that measures a cluster."""

import dataclasses
import json
from collections.abc import Sequence

import click

from contrada.cli.options import (
    access_options,
    json_option,
    resolve_urls,
    treat_termination_as_interrupt,
)
from contrada.cli.output import say, write
from contrada.cli.values import DURATION, SIZE, WholeNumber
from contrada.operations.access import Access


@click.command
@access_options
@click.option(
    "--subscriber-url",
    multiple=True,
    metavar="HOST:PORT",
    help="The subscribers' broker. Default: as --url.",
)
@click.option("--events", type=int, metavar="N", help="Measure throughput over this many events.")
@click.option("--duration", type=DURATION, metavar="SECONDS", help="Or for this long: 30, or 2m.")
@click.option(
    "--payload",
    default="100",
    type=SIZE,
    metavar="SIZE",
    help="Each event's payload: 0, 100 or 64KiB.",
)
@click.option(
    "--filters",
    type=WholeNumber(1, 1_000_000),
    default=1,
    metavar="N",
    help="Filters for each subscriber.",
)
@click.option(
    "--subscribers",
    type=WholeNumber(1, 64),
    default=1,
    metavar="N",
    help="Processes that each get every event.",
)
@click.option(
    "--rate",
    type=WholeNumber(1, 100_000),
    metavar="N",
    help="Events a second while latency is measured. Default: 1000, or fewer for large payloads.",
)
@json_option
def bench(
    access: Access,
    subscriber_url: Sequence[str],
    events: int | None,
    duration: float | None,
    payload: int,
    filters: int,
    subscribers: int,
    rate: int | None,
    as_json: bool,
) -> None:
    """Measure the throughput and latency of a running cluster.

    Catch-all subscribers will see its events, and they take room in the origin's log: about 50 MB
    at most, unless --events or --duration asks for more.
    """
    from contrada.operations.bench.plan import Plan
    from contrada.operations.bench.report import describe_report
    from contrada.operations.bench.run import run_bench

    treat_termination_as_interrupt()
    plan = Plan(events, duration, payload, filters, subscribers, rate)
    subscribe_at = dataclasses.replace(access, urls=resolve_urls(subscriber_url or access.urls))
    try:
        report = run_bench(plan, access, subscribe_at, say)
    except KeyboardInterrupt:
        say("interrupted: nothing was measured")
        raise
    write(json.dumps(report, indent=2) if as_json else describe_report(report))
