"""Routing changes as frames: sending an interface's changes, and applying a neighbour's.

1. Additions go before retractions. So when a wide subscription gives way to those that it covered,
   there is no moment in which the neighbour has neither.
2. An advertisement's withdrawal queues behind the link's events. Ahead of them, it would release
   the subscriptions that they need at the next broker.
"""

from collections.abc import Iterable

from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import parse_shared
from contrada.errors import ProtocolError
from contrada.protocol.frames import Routes, Withdraw
from contrada.protocol.wire import chunks
from contrada.router.core.routing.interface import Interface, Outgoing, T
from contrada.router.core.routing.table import Table, cost_of
from contrada.router.core.scheduler import Work

_SETTLED_AT_ONCE = 200
_ENTRIES_PER_UNIT = 16  # Of a background job's cost.

_Entry = tuple[int, str, list[str] | None]


def send_changes(interface: Interface) -> Work:
    """Send the net effect of all that has changed for this link since the last time."""
    rounds, before = interface.rounds, interface.rounds.sent
    yield from _settle(interface.advertisements_out)
    added, withdrawn = interface.advertisements_out.take_changes()
    for entries in chunks((_entry(*each) for each in added), _size):
        _send_round(interface, Routes(0, advertisements=entries))
        yield len(entries) // _ENTRIES_PER_UNIT
    if rounds.sent > before or interface.needs_round:
        interface.last_advertising_round = max(rounds.sent, before + 1)
    yield from send_subscriptions(interface)
    for numbers in _in_chunks(withdrawn):
        interface.link.enqueue(Withdraw(numbers))
        yield len(numbers) // _ENTRIES_PER_UNIT
    if interface.needs_round and rounds.sent == before:
        _send_round(interface, Routes(0))
    interface.needs_round = False
    if not interface.last_opening_round:
        interface.last_opening_round = interface.last_advertising_round = rounds.sent


def send_subscriptions(interface: Interface) -> Work:
    """Forward those that are new or uncovered. Then retract those that are gone or now covered."""
    yield from _settle(interface.subscriptions_out)
    added, retracted = interface.subscriptions_out.take_changes()
    texts = ((number, str(filter)) for number, filter in added)
    for entries in chunks(texts, lambda entry: len(entry[1])):
        _send_round(interface, Routes(0, subscriptions=entries))
        yield len(entries) // _ENTRIES_PER_UNIT
    for numbers in _in_chunks(retracted):
        _send_round(interface, Routes(0, retractions=numbers))
        yield len(numbers) // _ENTRIES_PER_UNIT


def apply_routes(table: Table, source: Interface, routes: Routes) -> Work:
    """Enter a neighbour's round in the table, as a client's changes would be."""
    if routes.advertisements and not source.takes_advertisements:
        raise ProtocolError("this cluster's strategy has no advertisements")
    for number, text, attributes in routes.advertisements:
        advertisement = parse_advertisement(text, attributes)
        source.advertisements_in.put(number, advertisement)
        yield from table.add_advertisement(advertisement, source)
        yield cost_of(advertisement.filter)
    for number, text in routes.subscriptions:
        filter = parse_shared(text)
        source.subscriptions_in.put(number, filter)
        table.add_subscription(filter, source)
        yield 2 * cost_of(filter)  # It is both parsed and indexed in this one step.
    for number in routes.retractions:
        filter = source.subscriptions_in.pop(number)
        table.remove_subscription(filter, source)
        yield cost_of(filter)


def apply_withdrawals(table: Table, source: Interface, withdraw: Withdraw) -> Work:
    """Take a neighbour's advertisements out of the table."""
    for number in withdraw.advertisements:
        yield from table.remove_advertisement(source.advertisements_in.pop(number), source)
        yield 1


def parse_advertisement(text: str, attributes: list[str] | None) -> Advertisement:
    """From the form that it has in frames. It raises FilterError."""
    return Advertisement(parse_shared(text), None if attributes is None else frozenset(attributes))


def _send_round(interface: Interface, routes: Routes) -> None:
    interface.rounds.sent = routes.round = interface.rounds.sent + 1
    interface.link.send(routes)


def _settle(outgoing: Outgoing[T]) -> Work:
    """The summary puts off working out what covers what, so that it can be done in slices."""
    while not outgoing.summary.settle(_SETTLED_AT_ONCE):
        yield _SETTLED_AT_ONCE


def _entry(number: int, advertisement: Advertisement) -> _Entry:
    names = advertisement.attributes
    return number, str(advertisement.filter), None if names is None else sorted(names)


def _size(entry: _Entry) -> int:
    return len(entry[1]) + sum(map(len, entry[2] or ()))


def _in_chunks(numbers: Iterable[int]) -> Iterable[list[int]]:
    return chunks(numbers, lambda _: 1)
