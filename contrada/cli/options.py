"""Options that several commands take."""

import click

from contrada.protocol.address import DEFAULT_URL

url_option = click.option(
    "--url",
    multiple=True,
    metavar="HOST:PORT",
    help=f"A broker; repeat it to try several. Default: CONTRADA_URL, else {DEFAULT_URL}",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
