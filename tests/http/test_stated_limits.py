"""The limits that docs/http.md and docs/monitoring.md give in numbers: at each, and past it."""

import contextlib
import json
import resource
import select

import psutil
import pytest

from tests.http.site import Site
from tests.http.streams import post, web_socket
from tests.processes import PATIENCE_SECONDS

KIB, MIB = 1024, 1024 * 1024


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Its broker would die of holding what is far past a limit."""
    site = Site(tmp_path_factory.mktemp("capped"))
    with site.broker() as broker:
        if hasattr(resource, "prlimit"):
            room = psutil.Process(broker.process.pid).memory_info().vms + 400 * MIB
            resource.prlimit(broker.process.pid, resource.RLIMIT_AS, (room, room))
        before = len(broker.messages)
        yield site
        assert broker.messages[before:] == []


def send(site, head, size, start=b""):
    """The answer to a request that goes on with spaces. The broker may hang up before its end."""
    with site.dial() as connection, connection.makefile("rb") as answer:
        with contextlib.suppress(ConnectionError):
            connection.sendall(head + start)
            for left in range(size - len(start), 0, -MIB):
                connection.sendall(b" " * min(left, MIB))
        said = b""
        with contextlib.suppress(ConnectionError):
            while piece := answer.read1():
                said += piece
        return said.decode()


def posting(path, site, size):
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
    head += f"Content-Type: application/json\r\nContent-Length: {size}\r\n\r\n"
    return send(site, head.encode(), size, b"{}")


def events_body(site, size):
    return posting("/events", site, size)


def other_body(site, size):
    return posting("/tickets", site, size)


def head(site, size):
    start = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nLong: "
    return send(site, start.ljust(size - 4, b"x") + b"\r\n\r\n", 0)


def values(site, count):
    """Below a long name, which must not be copied for each."""
    return str(post(site, b'{"%b": [%b1]}' % (b"n" * MIB, b"1," * (count - 2))))


def ticket_days(site, days):
    return str(site.ask("/tickets", {"ttl": f"{days}d"}))


def message(site, length):
    with web_socket(site) as socket:
        with contextlib.suppress(ConnectionError):
            socket.raw.send(json.dumps({"type": "unsubscribe", "id": 1}).ljust(length))
        # The library's own reading would answer a close, and fail if the broker had hung up.
        said = socket.raw.recv_frame().data
        return str(said if said.startswith(b"{") else int.from_bytes(said[:2]))


def message_id(site, length):
    with web_socket(site) as socket:
        return str(socket.ask("unsubscribe", id="i" * length))


def retain_key(site, length):
    return str(post(site, {}, retain_key="k" * length))


# How to try it, the limit, far past it, and what the answer holds at the limit and past it.
LIMITS = [
    (events_body, 16 * MIB, 1024 * MIB, '"published":1', "at most 16,777,216 bytes"),
    (other_body, 64 * KIB, 1024 * MIB, '"ticket"', "at most 65,536 bytes"),
    (head, 16 * KIB, MIB, "HTTP/1.1 200", "HTTP/1.1 431"),
    (values, 100_000, 1_000_000, "'published': 1", "at most 100,000 values"),
    (ticket_days, 7, 10_000, '"ticket"', "at most 7 days"),
    (message, MIB, 4 * MIB, "unsubscribed", "1009"),
    (message_id, 256, 1_000_000, "unsubscribed", "1008"),
    (retain_key, 1024, 10_000, "'published': 1", "1 to 1,024 characters"),
]


@pytest.mark.parametrize("limit", LIMITS, ids=lambda limit: limit[0].__name__)
def test_at_a_limit_it_is_served_and_past_it_told_why_not(site, limit):
    attempt, most, far, served, refused = limit
    assert served in attempt(site, most)
    assert refused in attempt(site, most + 1)
    assert refused in attempt(site, far)


@pytest.mark.parametrize(
    ("start", "repeated", "end", "event"),
    [
        (b'{"a": [', b"{},", b"1]}", 1),
        (b'{}\n{"a": [', b"[],", b"1]}\n{}", 2),
        (b'[{}, {"a": [', b"[[[[[[[[]]]]]]]],", b"1]}]", 2),
        (b'{"s": "%b"} {"a": [' % (b"," * 2 * MIB), b"{},", b"1]}", 2),
        (b"[[", b"{},", b"1]]", 1),
        (b"", b"[]", b"", 1),
    ],
    ids=["maps", "a line", "in an array", "after a long one", "no object", "empty arrays"],
)
def test_a_whole_body_of_values_is_refused_before_they_are_built(site, start, repeated, end, event):
    count = (16 * MIB - len(start + end)) // len(repeated)
    status, answer = post(site, start + repeated * count + end)
    assert (status, answer["event"], answer["published"]) == (400, event, 0)
    assert "at most 100,000 values" in answer["error"]


def test_a_users_requests_under_way(site):
    head = b"POST /events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{"
    with contextlib.ExitStack() as stack:
        waiting = [stack.enter_context(site.dial()) for _ in range(65)]
        for connection in waiting:
            connection.sendall(head)
        [refused] = select.select(waiting, [], [], PATIENCE_SECONDS)[0]
        assert refused.recv(12) == b"HTTP/1.1 429"
        for connection in set(waiting) - {refused}:
            connection.sendall(b"}")
            assert connection.recv(12) == b"HTTP/1.1 200"
