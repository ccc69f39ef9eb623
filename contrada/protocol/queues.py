"""What a work queue's dispatcher and its consumers agree on, besides their frames."""

from hashlib import blake2b
from typing import NamedTuple

from contrada.protocol.frames import Outcome
from contrada.protocol.limits import MAX_NAME_LENGTH, MIB

# How an event stands with a consumer. From DONE on, it is settled.
UNREAD, WORKING, DONE, FAILED, UNTRIED = range(5)

ACK_TIMEOUT_SECONDS = 30.0
MAX_TRIES = 5
MAX_QUEUE_SIZE = 128 * MIB
MAX_PREFETCH = 1000
MAX_SELECTOR_LENGTH = 16 * 1024
MAX_SELECTORS = 256
"""Different ones, among one user's consumers of a queue."""
MAX_PEEKED = 1000
MAX_HOLDINGS = 20_000
"""The most that one `Ask` lists."""
MAX_ID_LENGTH = 100
KEYS_NEED_ALL_RIGHTS = (
    "a transaction that acknowledges a queue's event can have a retain_key only if its user may "
    "publish everything"
)
GROUP_DISPATCHER = "group:"
"""As a client, it has this and then its group's name."""

_SET_ASIDE = "set-aside/"
_DISPATCHER = "queue "
_GROUP = "group/"


class Group(NamedTuple):
    """A queue that no file declares. Those who give the same three are its members."""

    user: str
    name: str
    query: str

    @property
    def queue(self) -> str:
        """Its name in frames. No declared queue's has a slash."""
        digest = blake2b(f"{self.name}\0{self.query}".encode(), digest_size=16).hexdigest()
        return f"{_GROUP}{self.user}/{digest}"

    @property
    def dispatcher_name(self) -> str:
        return (GROUP_DISPATCHER + self.name)[:MAX_NAME_LENGTH]


def is_group_of(user: str, queue: str) -> bool:
    return queue.startswith(f"{_GROUP}{user}/")


def size_of(outcome: Outcome) -> int:
    """The most that it takes in a frame."""
    return len(outcome.body) + (MAX_ID_LENGTH + 20) * len(outcome.inputs) + 40


def dead_letter_mailbox(queue: str) -> str:
    return _SET_ASIDE + queue


def is_dead_letter(retain_key: str) -> bool:
    return retain_key.startswith(_SET_ASIDE)


def queue_of_mailbox(mailbox: str) -> str | None:
    return mailbox.removeprefix(_SET_ASIDE) if mailbox.startswith(_SET_ASIDE) else None


def dispatcher_name(queue: str) -> str:
    """Its name as a client."""
    return _DISPATCHER + queue


def queue_of_dispatcher(client: str) -> str | None:
    return client.removeprefix(_DISPATCHER) if client.startswith(_DISPATCHER) else None


def no_such(queue: str) -> str:
    return f"there is no queue {queue[:70]!r}: add it to the cluster file"
