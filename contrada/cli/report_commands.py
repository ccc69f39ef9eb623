"""The commands that answer a question."""

import json
from collections.abc import Sequence

import click

from contrada.cli.options import access_options, json_option
from contrada.cli.output import write
from contrada.cli.values import WholeNumber, typed_filter
from contrada.operations.access import Access


@click.command
@access_options
@json_option
def status(access: Access, as_json: bool) -> None:
    """Show every broker and link of a running cluster."""
    from contrada.operations.reports.status import describe_status

    with access.as_operator() as client:
        report = client.status()
    write(json.dumps(report, indent=2) if as_json else describe_status(report))


@click.command
@access_options
@json_option
@click.option(
    "--limit",
    type=WholeNumber(0),
    default=100,
    metavar="N",
    help="The most filters to list for each link.",
)
def routes(access: Access, as_json: bool, limit: int) -> None:
    """Show the filters that stand on each link."""
    from contrada.operations.reports.routes import describe_routes

    with access.as_operator() as client:
        report = client.routes(limit=limit)
    write(json.dumps(report, indent=2) if as_json else describe_routes(report))


@click.command
@click.argument("attributes", nargs=-1, metavar="[NAME=VALUE ...]")
@access_options
@click.option("--client", "name", metavar="NAME", help="List only this client's subscriptions.")
@click.option("--origin", metavar="BROKER", help="As if it were published at this broker.")
@click.option(
    "--limit",
    type=WholeNumber(0),
    default=20,
    metavar="N",
    help="The most matches, and misses, to list for each broker.",
)
@json_option
def explain(
    attributes: Sequence[str],
    access: Access,
    name: str | None,
    origin: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """Show where an event would go, and why others would miss it.

    Write the event as for pub. It is not published.
    """
    from contrada.operations.attributes import parse_attributes
    from contrada.operations.reports.explanation import describe_explanation

    event = parse_attributes(attributes)
    with access.as_operator() as client:
        report = client.explain(event, client=name, limit=limit, origin=origin)
    write(json.dumps(report, indent=2) if as_json else describe_explanation(report))


@click.command
@click.argument("first", metavar="F")
@click.argument("second", metavar="G")
def covers(first: str, second: str) -> None:
    """Show how two filters relate, with example events.

    Such as: contrada covers "price < 100" "price < 50"
    """
    from contrada.operations.reports.relation import describe_relation

    write(describe_relation(typed_filter(first), typed_filter(second)))
