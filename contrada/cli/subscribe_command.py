"""The command that subscribes."""

import contextlib
from collections.abc import Sequence

import click

import contrada
from contrada.cli.options import access_options, treat_termination_as_interrupt
from contrada.cli.output import check_output_is_open, say, write
from contrada.cli.values import DURATION, WholeNumber, typed_query
from contrada.errors import InputError
from contrada.operations.access import Access
from contrada.units import parse_since


@click.command
@click.argument("filter_text", default="", metavar="[FILTER]")
@access_options
@click.option("--type", "event_type", metavar="CLASS", help="Only this class, and those below it.")
@click.option("--envelope", is_flag=True, help="Add each event's id, origin, time and payload.")
@click.option("--count", type=WholeNumber(0), metavar="N", help="End after this many events.")
@click.option(
    "--timeout", type=DURATION, metavar="SECONDS", help="End after this much silence: 5, or 2m."
)
@click.option("--since", metavar="WHEN", help="Replay first: from 10m ago, or from an ISO time.")
@click.option("--current", is_flag=True, help="First print the value of each retained key.")
@click.option("--view", is_flag=True, help="Print a table's rows, and what keeps it right.")
@click.option(
    "--latest-by",
    multiple=True,
    metavar="NAME",
    help="Of waiting events, keep the newest for each value of this attribute.",
)
@click.option(
    "--min-interval",
    type=DURATION,
    metavar="SECONDS",
    help="Get each of those no more often than this.",
)
@click.option("--durable", metavar="NAME", help="Resume where this name last stopped.")
@click.option(
    "--state-file", metavar="FILE", help="Where --durable keeps its place. Default: in the cluster."
)
@click.option("--delete", is_flag=True, help="Forget the durable subscription, and end.")
@click.option("--queue", metavar="NAME", help="Take a share of this work queue instead.")
def sub(
    filter_text: str,
    access: Access,
    event_type: str | None,
    envelope: bool,
    count: int | None,
    timeout: float | None,
    since: str | None,
    current: bool,
    view: bool,
    latest_by: Sequence[str],
    min_interval: float | None,
    durable: str | None,
    state_file: str | None,
    delete: bool,
    queue: str | None,
) -> None:
    """Print the events that match a filter, as JSON Lines.

    FILTER is such as "price < 100", or "SELECT symbol WHERE price < 100". Without it, everything.
    """
    from contrada.client.core.typed import of_class
    from contrada.files.json_lines import format_events
    from contrada.operations.subscribe import Source, delete_durable, open_source

    if durable is None and (delete or state_file is not None):
        raise InputError(
            "--state-file and --delete are for a durable subscription: add --durable NAME"
        )
    chosen = filter_text, event_type, since, durable, current, latest_by, min_interval
    if queue is not None and any(chosen):
        raise InputError("a queue has its own filter and place: give --queue by itself")
    if view and any((queue, since, durable, current, latest_by, min_interval)):
        raise InputError("a view starts from the state as it is now: give --view only a filter")
    if current and since is not None:
        raise InputError("--current starts from the state as it is now: leave --since out")
    if delete and durable is not None:
        delete_durable(durable, state_file, access)
        say(f"deleted {durable}")
        return
    treat_termination_as_interrupt()
    options: contrada.SubscribeOptions = {
        "since": None if since is None else parse_since(since, "--since"),
        "durable": durable,
        "ack": "auto" if durable is None else "manual",
        "current": current,
        "latest_by": latest_by or None,
        "min_interval": min_interval,
    }
    # Only an envelope has a key, and so can say that one is gone.
    envelope |= view
    query = of_class(typed_query(filter_text), event_type)
    source = Source(access, state_file, query, options, queue, view, envelope)
    with contextlib.suppress(KeyboardInterrupt), open_source(source, say) as reader:
        say("subscribed")
        for events in reader.batches(count, timeout, check_output_is_open):
            write(format_events(events, envelope=envelope))
