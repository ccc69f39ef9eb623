"""What brokers and the federation gateway agree on: who has had an event, and word of gaps.

An imported event has an attribute for each cluster that it has left. So "never from there" is an
ordinary condition, which means the same in every cluster and needs no rewriting on its way.
"""

from collections.abc import Iterable

from contrada.covering.filter import Filter
from contrada.covering.reserved import FROM, ID, REPLY_TO, TO
from contrada.protocol.batch import Batch
from contrada.protocol.frames import Loss

VIA = "$contrada_via/"
"""With a cluster's name after it: the event has left that cluster."""
GAP = "$contrada_gap"
"""As `[stream, start, end, reason]`, in an event that is addressed to `GAPS`."""
OWNERS = "$contrada_gap_owners"
"""Beside a `GAP` that is only for some durable subscriptions: the keys of their announcements."""
FILTERS = "$contrada_gap_filters"
"""Beside a `GAP` that is only for the subscriptions that these cover."""
GAPS = "$gaps"
"""The mailbox that every subscription shares in a cluster with peers."""
DURABLES = "$durables"
"""The mailbox for the filters of durable subscriptions."""
RELAYED = "$relayed/"
"""It begins the mailbox of a broker that lets in one copy of each relayed event."""
CONTINUES = "continues"
"""In an announcement whose subscription relies on an earlier one."""
PEER = "peer/"
"""With its name after it, what a peer is known as. No broker's or user's name has a slash."""

RENEWALS_PER_EXPIRY = 24
"""How often an open durable subscription is announced in each `limits.forget_after`."""
ONWARD_SECONDS = 0.5
"""How long a gateway holds up a `subscribe()` for its filter to spread within the peer."""

NOTHING = Filter("FALSE")
TO_GAPS = Filter(f""""{TO}" = '{GAPS}'""")
TO_DURABLES = Filter(f""""{TO}" = '{DURABLES}'""")
NATIVE = Filter(f'"{FROM}" IS NULL')
NO_REQUEST = Filter(f'"{REPLY_TO}" IS NULL')

GAP_REASONS = ("expired", "restarted", "gone", "evicted", "oversized", "lapsed", "quenched")
GATEWAY_NAMES = frozenset({FROM, ID, GAP, TO, REPLY_TO})
"""A batch with none of these cannot be a gateway's."""


def is_gateways(batch: Batch) -> bool:
    """Whether it claims to be imported, or writes to a gateway's mailbox, or has others do so."""
    if not {FROM, ID, GAP}.isdisjoint(batch.contents.names):
        return True
    return any(map(is_gateways_mailbox, batch.column(TO) + batch.column(REPLY_TO)))


def is_gateways_mailbox(name: object) -> bool:
    return isinstance(name, str) and (name in (GAPS, DURABLES) or name.startswith(RELAYED))


def via(cluster: str) -> Filter:
    return Filter(f'"{VIA}{cluster}" IS NOT NULL AND "{FROM}" IS NOT NULL')


def not_via(clusters: Iterable[str]) -> Filter:
    return Filter(" AND ".join(f'"{VIA}{name}" IS NULL' for name in sorted(clusters)))


def read_gap(value: object) -> tuple[str, Loss] | None:
    """The far stream and its loss, or None if this is no `GAP`."""
    match value:
        case [str(stream), int(start), int() | None as end, str(reason)]:
            is_counted = all(type(n) is int and 0 <= n < 2**63 for n in (start, end or 0))
            if "/" in stream and is_counted and end is not False and reason in GAP_REASONS:
                return stream, Loss(start, end, reason)
    return None
