"""The commands that publish, subscribe and ask."""

import contextlib
import dataclasses
import json
import signal
from collections.abc import Sequence

import click

import contrada
from contrada.cli.options import access_options, json_option, resolve_urls
from contrada.cli.output import check_output_is_open, say, write
from contrada.client.faces.arguments import key
from contrada.client.faces.subscribe_options import Ack
from contrada.errors import DisconnectedError, InputError
from contrada.files.units import parse_duration, parse_since, parse_size
from contrada.operations.access import Access
from contrada.protocol.priorities import NAMES, Priority


def _treat_termination_as_interrupt() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def _typed_filter(text: str) -> contrada.Filter:
    from contrada.covering.doubts import first_doubt

    parsed = contrada.Filter(text)
    if doubt := first_doubt(text):
        say(f"note: {doubt}")
    return parsed


@click.command
@click.argument("attributes", nargs=-1, metavar="[NAME=VALUE ...]")
@click.option("--file", metavar="FILE", help="JSON Lines, JSON or CSV; - is standard input.")
@click.option("--advertise", metavar="FILTER", help="A filter that all these events match.")
@click.option(
    "--priority", type=click.Choice(NAMES), default="normal", help="A higher overtakes a lower."
)
@click.option("--ttl", metavar="SECONDS", help="Drop events undelivered after this: 30, or 2m.")
@click.option("--retain-key", metavar="KEY", help="Keep the event as this key's current value.")
@click.option("--retain-by", metavar="NAME", help="Keep each, with this attribute as its key.")
@click.option("--forget", multiple=True, metavar="KEY", help="Remove this key's value, and end.")
@click.option("--transaction", is_flag=True, help="Publish the whole file, or none of it.")
@click.option("--request", is_flag=True, help="Print the first reply, waiting up to --ttl or 10 s.")
@access_options
@click.option(
    "--format", "file_format", metavar="FORMAT", help="json or csv, if the file's name misleads."
)
@click.option("--encoding", metavar="NAME", help="The file's, such as shift-jis.")
@click.option("--delimiter", metavar="CHARACTER", help="CSV: one character, or tab.")
@click.option("--decimal", metavar="MARK", help="CSV: the decimal mark, . or ,")
@click.option(
    "--header-line",
    type=click.IntRange(1),
    metavar="N",
    help="CSV: the line that names the columns.",
)
@click.option("--text", multiple=True, metavar="COLUMN", help="CSV: keep this column as text.")
@click.option("--missing", multiple=True, metavar="CELL", help="CSV: this cell means no value.")
@click.option(
    "--state-file",
    metavar="FILE",
    help="Keep events here until acknowledged, and send what it holds.",
)
@click.option(
    "--give-up-after",
    default="30s",
    metavar="SECONDS",
    help="Fail after this long without a connection.",
)
def pub(
    attributes: Sequence[str],
    file: str | None,
    advertise: str | None,
    priority: Priority,
    ttl: str | None,
    retain_key: str | None,
    retain_by: str | None,
    forget: Sequence[str],
    transaction: bool,
    request: bool,
    access: Access,
    file_format: str | None,
    encoding: str | None,
    delimiter: str | None,
    decimal: str | None,
    header_line: int | None,
    text: Sequence[str],
    missing: Sequence[str],
    state_file: str | None,
    give_up_after: str,
) -> None:
    """Publish one event, or a file of them.

    A VALUE is a number or boolean if JSON reads it so, and otherwise text. NAME:=JSON is explicit.
    With --file, these are added to every event.
    """
    from contrada.operations.handling import Handling
    from contrada.operations.publish import forget_keys, parse_attributes, publish_one
    from contrada.operations.publisher import Destination

    _treat_termination_as_interrupt()
    given = parse_attributes(attributes)
    promise = None if advertise is None else _typed_filter(advertise)
    to = Destination(access, promise, state_file, parse_duration(give_up_after))
    lifetime = None if ttl is None else parse_duration(ttl)
    handling = Handling(priority, lifetime, retain_key, retain_by, transaction)
    if file is None and any(
        (file_format, encoding, delimiter, decimal, header_line, text, missing)
    ):
        raise InputError(
            "--format, --encoding and the options for CSV say how to read --file. For text in an "
            """argument, write 'NAME:="42"'"""
        )
    if request:
        from contrada.operations.request import request_one

        if not given or file or forget or state_file or handling != Handling(priority, lifetime):
            raise InputError(
                "--request sends one event: give NAME=VALUE pairs, and no --file, --forget, "
                "--state-file, --transaction or key to retain"
            )
        write(request_one(to, given, priority, lifetime, say))
        return
    if forget:
        if given or file is not None or handling != Handling(priority):
            raise InputError("--forget publishes no event: give it alone, or with --priority")
        forget_keys(to, list(map(key, forget)), priority, say)
        return
    if file is None:
        if not given and state_file is None:
            raise InputError("nothing to publish: give NAME=VALUE pairs, or --file")
        publish_one(to, given, handling, say)
        return
    from contrada.files.read_options import ReadOptions
    from contrada.operations.publish_file import publish_file

    options = ReadOptions(
        format=file_format,
        encoding=encoding,
        delimiter=delimiter,
        decimal=decimal,
        header_line=header_line,
        text_columns=text,
        missing=missing,
    )
    publish_file(to, file, options, given, handling, say)


@click.command
@click.argument("filter_text", default="", metavar="[FILTER]")
@access_options
@click.option("--envelope", is_flag=True, help="Add each event's id, origin, time and payload.")
@click.option("--count", type=click.IntRange(0), metavar="N", help="End after this many events.")
@click.option("--timeout", metavar="SECONDS", help="End after this much silence: 5, or 2m.")
@click.option("--since", metavar="WHEN", help="Replay first: from 10m ago, or from an ISO time.")
@click.option("--current", is_flag=True, help="First print the value of each retained key.")
@click.option(
    "--latest-by",
    multiple=True,
    metavar="NAME",
    help="Of waiting events, keep the newest for each value of this attribute.",
)
@click.option(
    "--min-interval", metavar="SECONDS", help="Get each of those no more often than this."
)
@click.option("--durable", metavar="NAME", help="Resume where this name last stopped.")
@click.option("--state-file", metavar="FILE", help="Where --durable keeps its place.")
@click.option("--delete", is_flag=True, help="Forget the durable subscription, and end.")
@click.option("--queue", metavar="NAME", help="Take a share of this work queue instead.")
def sub(
    filter_text: str,
    access: Access,
    envelope: bool,
    count: int | None,
    timeout: str | None,
    since: str | None,
    current: bool,
    latest_by: Sequence[str],
    min_interval: str | None,
    durable: str | None,
    state_file: str | None,
    delete: bool,
    queue: str | None,
) -> None:
    """Print the events that match a filter, as JSON Lines.

    FILTER is such as "price < 100". Without it, everything.
    """
    from contrada.files.json_lines import format_events
    from contrada.operations.client_log import client_log_shown
    from contrada.operations.subscribe import QueueReader, delete_durable, receive

    if (durable is None) != (state_file is None) or (delete and durable is None):
        raise InputError("a durable subscription takes both: --durable NAME --state-file FILE")
    if queue is not None and any((filter_text, since, durable, current, latest_by, min_interval)):
        raise InputError("a queue has its own filter and place: give --queue by itself")
    if delete and durable is not None and state_file is not None:
        delete_durable(durable, state_file)
        say(f"deleted {durable}")
        return
    _treat_termination_as_interrupt()
    wanted = _typed_filter(filter_text)
    silence = None if timeout is None else parse_duration(timeout)
    start = None if since is None else parse_since(since, "--since")
    interval = None if min_interval is None else parse_duration(min_interval)
    if current and since is not None:
        raise InputError("--current starts from the state as it is now: leave --since out")
    with (
        contextlib.suppress(KeyboardInterrupt),
        contrada.connect_sync(access.urls, **access.options | {"state_file": state_file}) as client,
        client_log_shown(say),
    ):
        ack: Ack = "auto" if durable is None else "manual"
        subscription = (
            client.subscribe(
                wanted,
                since=start,
                durable=durable,
                ack=ack,
                current=current,
                latest_by=latest_by or None,
                min_interval=interval,
            )
            if queue is None
            else QueueReader(client.consume(queue))
        )
        say("subscribed")
        written = 0
        for events in receive(subscription.get_many, count, silence, check_output_is_open):
            write(format_events(events, envelope=envelope))
            written += len(events)
        if written != count and not client.connected:
            raise DisconnectedError("--timeout ran out with no broker connected: events may be due")
        if written != count and (pending := subscription.pending_origins):
            say(f"warning: not caught up with {', '.join(sorted(pending))}: events may be due")


@click.command
@access_options
@json_option
def status(access: Access, as_json: bool) -> None:
    """Show every broker and link of a running cluster."""
    from contrada.operations.reports.status import describe_status

    with contrada.connect_sync(access.urls, **access.options) as client:
        report = client.status()
    write(json.dumps(report, indent=2) if as_json else describe_status(report))


@click.command
@access_options
@json_option
@click.option(
    "--limit",
    type=click.IntRange(0),
    default=100,
    metavar="N",
    help="The most filters to list for each link.",
)
def routes(access: Access, as_json: bool, limit: int) -> None:
    """Show the filters that stand on each link."""
    from contrada.operations.reports.routes import describe_routes

    with contrada.connect_sync(access.urls, **access.options) as client:
        report = client.routes(limit=limit)
    write(json.dumps(report, indent=2) if as_json else describe_routes(report))


@click.command
@click.argument("attributes", nargs=-1, metavar="[NAME=VALUE ...]")
@access_options
@click.option("--client", "name", metavar="NAME", help="List only this client's subscriptions.")
@click.option(
    "--limit",
    type=click.IntRange(0),
    default=20,
    metavar="N",
    help="The most matches, and misses, to list for each broker.",
)
@json_option
def explain(
    attributes: Sequence[str], access: Access, name: str | None, limit: int, as_json: bool
) -> None:
    """Show where an event would go, and why others would miss it."""
    from contrada.operations.publish import parse_attributes
    from contrada.operations.reports.explanation import describe_explanation

    event = parse_attributes(attributes)
    with contrada.connect_sync(access.urls, **access.options) as client:
        report = client.explain(event, client=name, limit=limit)
    write(json.dumps(report, indent=2) if as_json else describe_explanation(report))


@click.command
@access_options
@click.option(
    "--subscriber-url",
    multiple=True,
    metavar="HOST:PORT",
    help="The subscribers' broker. Default: as --url.",
)
@click.option("--events", type=int, metavar="N", help="Measure throughput over this many events.")
@click.option("--duration", metavar="SECONDS", help="Or for this long: 30, or 2m.")
@click.option(
    "--payload", default="100", metavar="SIZE", help="Each event's payload: 0, 100 or 64KiB."
)
@click.option(
    "--filters",
    type=click.IntRange(1, 1_000_000),
    default=1,
    metavar="N",
    help="Filters for each subscriber.",
)
@click.option(
    "--subscribers",
    type=click.IntRange(1, 64),
    default=1,
    metavar="N",
    help="Processes that each get every event.",
)
@click.option(
    "--rate",
    type=click.IntRange(1, 100_000),
    metavar="N",
    help="Events a second while latency is measured. Default: 1000, or fewer for large payloads.",
)
@json_option
def bench(
    access: Access,
    subscriber_url: Sequence[str],
    events: int | None,
    duration: str | None,
    payload: str,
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

    _treat_termination_as_interrupt()
    seconds = None if duration is None else parse_duration(duration)
    plan = Plan(events, seconds, parse_size(payload), filters, subscribers, rate)
    subscribe_at = dataclasses.replace(access, urls=resolve_urls(subscriber_url or access.urls))
    try:
        report = run_bench(plan, access, subscribe_at, say)
    except KeyboardInterrupt:
        say("interrupted: nothing was measured")
        raise
    write(json.dumps(report, indent=2) if as_json else describe_report(report))


@click.command
@click.argument("first", metavar="F")
@click.argument("second", metavar="G")
def covers(first: str, second: str) -> None:
    """Show how two filters relate, with example events."""
    from contrada.operations.reports.relation import describe_relation

    write(describe_relation(_typed_filter(first), _typed_filter(second)))
