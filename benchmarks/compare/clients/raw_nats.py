"""NATS with no client library: bytes that were encoded beforehand, and are checked afterwards."""

import socket
import time

from benchmarks.compare.checker import SILENCE_SECONDS
from benchmarks.compare.clients import hear, say
from benchmarks.compare.clients.libraries import encode
from benchmarks.compare.workload import Plan, Workload


def frames(verb: bytes, plan: Plan, count: int) -> list[bytes]:
    bodies = (encode(event, None) for event, _ in plan.first(count))
    return [b"%b %d\r\n%b\r\n" % (verb, len(body), body) for body in bodies]


def publish(connection: socket.socket, plan: Plan, count: int) -> None:
    data = b"".join(frames(b"PUB raw", plan, count))
    say()
    hear()
    began = time.monotonic()
    connection.sendall(data)
    hear()
    say(began=began, departures=[])


def receive(connection: socket.socket, plan: Plan, count: int) -> None:
    expected = b"".join(frames(b"MSG raw 1", plan, count))
    room = memoryview(bytearray(len(expected) + 1024))
    say()
    hear()
    filled, ending = 0, expected[expected.rindex(b"MSG") :]
    while ending not in bytes(room[max(0, filled - 1024) : filled]):
        if not (size := connection.recv_into(room[filled:])):
            break
        filled += size
    finished = time.monotonic()
    is_right = bytes(room[:filled]).replace(b"PING\r\n", b"") == expected
    say(fault=None if is_right else "the wrong bytes came", finished=finished, arrivals=[])


def main() -> None:
    setup = hear()
    plan, is_publisher = Plan(Workload(**setup["workload"])), setup["role"] == "publisher"
    with socket.create_connection(("127.0.0.1", setup["port"]), SILENCE_SECONDS) as connection:
        subscription = b"" if is_publisher else b"SUB raw 1\r\n"
        connection.sendall(b'CONNECT {"verbose":false}\r\n' + subscription + b"PING\r\n")
        with connection.makefile("rb") as lines:
            next(line for line in lines if line == b"PONG\r\n")
        say(seconds=0)
        while order := hear():
            (publish if is_publisher else receive)(connection, plan, order["count"])


if __name__ == "__main__":
    main()
