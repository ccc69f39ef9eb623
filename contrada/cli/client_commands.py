"""The commands that publish, subscribe and ask."""

import contextlib
import json
import signal
from typing import Annotated

import typer

import contrada
from contrada.cli.output import check_output_is_open, say, write
from contrada.client.arguments import Ack, addresses
from contrada.errors import DisconnectedError, InputError
from contrada.files.units import parse_duration
from contrada.protocol.address import DEFAULT_URL

Urls = Annotated[
    list[str] | None,
    typer.Option(
        "--url",
        metavar="HOST:PORT",
        help=f"A broker; repeat it to try several. Default: CONTRADA_URL, else {DEFAULT_URL}",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _resolve(urls: list[str] | None) -> list[str]:
    return [address.url for address in addresses(urls or None)]


def _treat_termination_as_interrupt() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def pub(
    attributes: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NAME=VALUE",
            help="A value is a number or boolean if JSON reads it so, and otherwise text. "
            "NAME:=JSON is explicit. With --file, these are added to every event.",
        ),
    ] = None,
    file: Annotated[
        str | None,
        typer.Option(
            "--file", metavar="FILE", help="JSON Lines, JSON or CSV; - is standard input."
        ),
    ] = None,
    advertise: Annotated[
        str | None, typer.Option(metavar="FILTER", help="A filter that all these events match.")
    ] = None,
    url: Urls = None,
    file_format: Annotated[
        str | None,
        typer.Option(
            "--format", metavar="FORMAT", help="json or csv, if the file's name misleads."
        ),
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The file's, such as shift-jis.")
    ] = None,
    delimiter: Annotated[
        str | None, typer.Option(metavar="CHARACTER", help="CSV: one character, or tab.")
    ] = None,
    decimal: Annotated[
        str | None, typer.Option(metavar="MARK", help="CSV: the decimal mark, . or ,")
    ] = None,
    header_line: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="CSV: the line that names the columns.")
    ] = None,
    text: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="CSV: keep this column as text.")
    ] = None,
    missing: Annotated[
        list[str] | None, typer.Option(metavar="CELL", help="CSV: this cell means no value.")
    ] = None,
    state_file: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Keep events here until acknowledged, and send what it holds."
        ),
    ] = None,
    give_up_after: Annotated[
        str, typer.Option(metavar="SECONDS", help="Fail after this long without a connection.")
    ] = "30s",
) -> None:
    """Publish one event, or a file of them."""
    from contrada.files.events import read_events
    from contrada.files.table_events import TableOptions
    from contrada.operations.publish import parse_attributes, publish_file, publish_one
    from contrada.operations.publisher import Destination

    _treat_termination_as_interrupt()
    given = parse_attributes(attributes or [])
    promise = None if advertise is None else contrada.Filter(advertise)
    to = Destination(_resolve(url), promise, state_file, parse_duration(give_up_after))
    if file is None:
        if not given and state_file is None:
            raise InputError("nothing to publish: give NAME=VALUE pairs, or --file")
        publish_one(to, given, say)
        return
    delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter
    table = TableOptions(delimiter, decimal, header_line, text or (), missing or ())
    events = read_events(file, file_format=file_format, encoding=encoding, table=table, notify=say)
    name = "standard input" if file == "-" else file
    publish_file(to, name, events, given, say)


def sub(
    filter_text: Annotated[
        str, typer.Argument(metavar="FILTER", help='Such as "price < 100". Default: everything.')
    ] = "",
    url: Urls = None,
    envelope: Annotated[
        bool, typer.Option("--envelope", help="Add each event's id, origin, time and payload.")
    ] = False,
    count: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="End after this many events.")
    ] = None,
    timeout: Annotated[
        str | None, typer.Option(metavar="SECONDS", help="End after this much silence: 5, or 2m.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Replay first: from 10m ago, or from an ISO time."),
    ] = None,
    durable: Annotated[
        str | None, typer.Option(metavar="NAME", help="Resume where this name last stopped.")
    ] = None,
    state_file: Annotated[
        str | None, typer.Option(metavar="FILE", help="Where --durable keeps its place.")
    ] = None,
    delete: Annotated[
        bool, typer.Option("--delete", help="Forget the durable subscription, and end.")
    ] = False,
) -> None:
    """Print the events that match a filter, as JSON Lines."""
    from contrada.operations.client_log import client_log_shown
    from contrada.operations.json_lines import format_events
    from contrada.operations.subscribe import delete_durable, parse_since, receive

    if (durable is None) != (state_file is None) or (delete and durable is None):
        raise InputError("a durable subscription takes both: --durable NAME --state-file FILE")
    if delete and durable is not None and state_file is not None:
        delete_durable(durable, state_file)
        say(f"deleted {durable}")
        return
    _treat_termination_as_interrupt()
    wanted = contrada.Filter(filter_text)
    silence = None if timeout is None else parse_duration(timeout)
    start = None if since is None else parse_since(since)
    with (
        contextlib.suppress(KeyboardInterrupt),
        contrada.connect_sync(_resolve(url), state_file=state_file) as client,
        client_log_shown(say),
    ):
        ack: Ack = "auto" if durable is None else "manual"
        subscription = client.subscribe(wanted, since=start, durable=durable, ack=ack)
        say("subscribed")
        written = 0
        for events in receive(subscription.get_many, count, silence, check_output_is_open):
            write(format_events(events, envelope=envelope))
            written += len(events)
        if written != count and not client.connected:
            raise DisconnectedError("--timeout ran out with no broker connected: events may be due")
        if written != count and (pending := subscription.pending_origins):
            say(f"warning: not caught up with {', '.join(sorted(pending))}: events may be due")


def status(url: Urls = None, as_json: AsJson = False) -> None:
    """Show every broker and link of a running cluster."""
    from contrada.operations.reports import describe_status

    with contrada.connect_sync(_resolve(url)) as client:
        report = client.status()
    write(json.dumps(report, indent=2) if as_json else describe_status(report))


def routes(
    url: Urls = None,
    as_json: AsJson = False,
    limit: Annotated[
        int, typer.Option(min=0, metavar="N", help="The most filters to list for each link.")
    ] = 100,
) -> None:
    """Show the filters that stand on each link."""
    from contrada.operations.reports import describe_routes

    with contrada.connect_sync(_resolve(url)) as client:
        report = client.routes(limit=limit)
    write(json.dumps(report, indent=2) if as_json else describe_routes(report))


def covers(
    first: Annotated[str, typer.Argument(metavar="F", help="A filter.")],
    second: Annotated[str, typer.Argument(metavar="G", help="Another.")],
) -> None:
    """Show how two filters relate, with example events."""
    from contrada.operations.reports import describe_relation

    write(describe_relation(contrada.Filter(first), contrada.Filter(second)))
