"""Which brokers a client tries: those that it was given, and then those that it has learnt of."""

import contextlib
import random
from typing import Literal

from contrada.errors import InputError
from contrada.protocol.address import Address
from contrada.protocol.frames import Brokers
from contrada.protocol.hosts import canonical, is_loopback

Learning = Literal["anywhere", "on this host"]
"""A token with no TLS stays on this host, unless the application has said otherwise."""


def learnt_from(listing: Brokers, dialled: Address, may_leave_host: bool) -> list[Address]:
    """The addresses that mean the same here as at the broker, and that our token may travel to."""
    with contextlib.suppress(InputError):
        listed = [spelt_once(Address.parse(each)) for each in listing.addresses]
        # Through a tunnel or from afar, its loopback is not ours.
        is_same_host = bool(listing.own) and is_loopback(dialled.host)
        is_same_host = is_same_host and spelt_once(Address.parse(listing.own)) == spelt_once(
            dialled
        )
        usable = [a for a in listed if (is_same_host if is_loopback(a.host) else may_leave_host)]
        # So that a broker's clients do not all move to the same one.
        return random.sample(usable, len(usable))
    return []


def spelt_once(address: Address) -> Address:
    return Address(canonical(address.host), address.port)
