"""What several commands share: options, and the meaning of SIGTERM."""

import functools
import signal
from collections.abc import Callable, Sequence
from typing import Any

import click

from contrada.client.api.connect_options import addresses
from contrada.errors import ConnectError
from contrada.operations.access import Access
from contrada.protocol.address import DEFAULT_URL

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def treat_termination_as_interrupt() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def resolve_urls(urls: Sequence[str]) -> list[str]:
    return [address.url for address in addresses(urls or None)]


def access_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --url, --discover, --ca and --token. The command gets them as one argument, `access`."""

    @functools.wraps(command)
    def run(
        url: Sequence[str], discover: bool, ca: str | None, token: str | None, **others: Any
    ) -> None:
        if discover:
            from contrada.operations.joining.discovery import discover_urls

            url = [*url, *discover_urls()]
        try:
            command(access=Access(resolve_urls(url), ca, token), **others)
        except ConnectError as error:
            if not url and "connection refused" in str(error):
                error.add_note("hint: start one with `contrada broker`, or name another with --url")
            raise

    for option in (_token_option, _ca_option, _discover_option, _url_option):
        option(run)
    return run


_url_option = click.option(
    "--url",
    multiple=True,
    metavar="HOST:PORT",
    help=f"A broker; repeat it to try several. Default: CONTRADA_URL, else {DEFAULT_URL}",
)
_discover_option = click.option(
    "--discover", is_flag=True, help="Find the brokers on this network, by mDNS."
)
_ca_option = click.option(
    "--ca",
    metavar="FILE",
    help="Use TLS, and trust this ca.pem; or `none`, to send a token without. Default: CONTRADA_CA",
)
_token_option = click.option(
    "--token",
    metavar="TOKEN",
    help="A user's token. Default: CONTRADA_TOKEN, which others on this host cannot see.",
)
