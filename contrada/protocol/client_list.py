"""The words in which an admin and the brokers speak of clients. docs/clients.md explains them."""

from typing import NamedTuple

from contrada.covering.language.parser import parse
from contrada.covering.language.syntax import attributes
from contrada.protocol.bounds import Name

TEXT_FIELDS = ("id", "name", "user", "broker", "protocol", "address", "host")
NUMBER_FIELDS = (
    "age_seconds",
    "subscriptions",
    "events_published",
    "bytes_published",
    "events_delivered",
    "published_per_second",
    "delivered_per_second",
    "queued_bytes",
    "held_bytes",
)
FIELDS = TEXT_FIELDS + NUMBER_FIELDS

# The purposes of a broker's own connections that finish what its clients began.
CHORES = FOR_A_WILL, FOR_AN_END, FOR_A_GROUP = "a will", "a session's end", "a shared subscription"

OPERATOR = "contrada-operator"
"""An admin's client of this name is never kept out, so that any ban can be lifted."""

MAX_LISTED = 1000
"""Clients in one broker's answer."""
MAX_BANS = 1000


def fields_in(where: str) -> list[str]:
    """Those that a filter tests, whether or not a client has them."""
    paths = (each.path for each in attributes(parse(where)))
    return [path if isinstance(path, str) else ".".join(map(str, path)) for path in paths]


class Selector(NamedTuple):
    """Some clients. An empty field matches any."""

    name: Name = ""
    user: Name = ""
    host: Name = ""

    def matches(self, other: "Selector") -> bool:
        return all(ours in ("", theirs) for ours, theirs in zip(self, other, strict=True))

    def __str__(self) -> str:
        words = zip(("named", "of user", "at"), self, strict=True)
        return " ".join(["clients", *(f"{word} {value!r}" for word, value in words if value)])


class SortKey(NamedTuple):
    """A client's place in a listing. The field that it is sorted by gives one of the first two."""

    number: float
    text: str
    name: str
    id: str


class Ban(NamedTuple):
    """Its times count from when it is sent, so that no two clocks need agree."""

    selector: Selector
    version: int
    """By the hybrid clock. Of two bans with one selector, the later holds."""
    seconds: float
    """0 if it is over, or was lifted."""
    remembered_seconds: float
    """For so long, some broker may still have an earlier ban that this one has cut short."""
    notice: str
    """What the client is told."""
