"""The commands that list clients, and kick them."""

import json

import click

import contrada
from contrada.cli.options import access_options, json_option
from contrada.cli.output import write
from contrada.cli.values import DURATION, WholeNumber
from contrada.client.api import arguments
from contrada.client.api.client_list import DEFAULT_LIMIT, DEFAULT_SORT, Listing, outcome
from contrada.client.api.surveys import Report
from contrada.errors import Error, InputError
from contrada.operations.access import Access
from contrada.operations.reports import clients as reports
from contrada.protocol.client_list import FIELDS, Selector
from contrada.protocol.commands import Kick, LiftBans

_NAMESAKES_SHOWN = 10


def _given(context: click.Context, option: click.Parameter, text: str | None) -> str:
    """An empty one, as from an unset variable, would otherwise select everybody."""
    return "" if text is None else arguments.name(option.get_error_hint(context), text)


@click.command(epilog=f"The fields: {', '.join(FIELDS)}.")
@click.argument("name", required=False, callback=_given)
@access_options
@click.option("--user", metavar="NAME", callback=_given, help="Only this user's.")
@click.option("--broker", metavar="NAME", callback=_given, help="Only this broker's.")
@click.option("--where", metavar="FILTER", help='Such as "events_published > 100".')
@click.option("--sort", default=DEFAULT_SORT, metavar="FIELD", help="Large numbers come first.")
@click.option("--reverse", is_flag=True, help="Sort the other way.")
@click.option(
    "--limit", type=WholeNumber(0), default=DEFAULT_LIMIT, metavar="N", help="The most to list."
)
@click.option("--offset", type=WholeNumber(0), default=0, metavar="N", help="How many to skip.")
@json_option
def clients(
    access: Access,
    where: str | None,
    sort: str,
    reverse: bool,
    limit: int,
    offset: int,
    as_json: bool,
    **equal: str,
) -> None:
    """List the connections of every broker, and what each is doing."""
    listing = Listing(where or "", sort=sort, reverse=reverse, limit=limit, offset=offset, **equal)
    with access.as_operator() as client:
        report = _fill(listing, client)
    if (broker := equal["broker"]) and broker not in report["brokers"] + report["unreachable"]:
        raise InputError(
            f"there is no broker {broker!r}: choose from {', '.join(report['brokers'])}"
        )
    write(json.dumps(report, indent=2) if as_json else reports.describe_clients(report, offset))


@click.command
@click.argument("name", required=False, callback=_given)
@access_options
@click.option("--user", metavar="NAME", callback=_given, help="Only this user's.")
@click.option("--host", metavar="IP", callback=_given, help="Only those from this host.")
@click.option("--id", metavar="ID", callback=_given, help="Only this one, as `clients` lists it.")
@click.option("--all", "takes_all", is_flag=True, help="If several match, kick them all.")
@click.option(
    "--for",
    "seconds",
    type=DURATION,
    metavar="TIME",
    help="Keep it out of every broker, as in 10m.",
)
@click.option("--reason", metavar="TEXT", callback=_given, help="For the client, and the log.")
@click.option("--lift", is_flag=True, help="Let it back in, and kick nobody.")
@json_option
def kick(
    access: Access,
    id: str,
    takes_all: bool,
    seconds: float | None,
    reason: str,
    lift: bool,
    as_json: bool,
    **fields: str,
) -> None:
    """Close a client's connection. Without --for, it may reconnect at once."""
    selector = Selector(**fields)
    if lift and (id or seconds is not None or reason):
        raise click.UsageError("--lift takes only a NAME, --user, --host or --all")
    if not (id or any(selector) or (lift and takes_all)):
        raise click.UsageError("say whom: give a NAME, --user, --host or --id")
    if id and seconds:
        raise click.UsageError("an id ends with its connection: with --for, give NAME or --host")
    with access.as_operator() as client:
        if not (lift or takes_all or id):
            _check_unique(client, selector)
        command = LiftBans(selector) if lift else Kick(selector, id, seconds or 0.0, reason)
        report = outcome(client._give(command))
    describe = reports.describe_lift if lift else reports.describe_kick
    write(json.dumps(report, indent=2) if as_json else describe(report))
    if not (report["kicked"] or report["bans"]):
        raise Error(f"no {'ban' if lift else 'client'} matches: `contrada clients` lists them")


def _fill(listing: Listing, client: contrada.SyncClient) -> Report:
    while command := listing.command():
        listing.add(client._give(command))
    return listing.report()


def _check_unique(client: contrada.SyncClient, selector: Selector) -> None:
    name, user, host = selector
    found = _fill(Listing(limit=_NAMESAKES_SHOWN, name=name, user=user, host=host), client)
    if found["matching"] > 1:
        advice = "choose with --id, --user or --host, or add --all"
        problem = f"there are {found['matching']:,} {selector}, so none was kicked: {advice}"
        raise InputError("\n".join([problem, *reports.client_table(found["clients"])]))
