"""A STOMP client, by stomp.py."""

import queue
import uuid
from contextlib import ExitStack, contextmanager, suppress

import stomp

from tests.processes import PATIENCE_SECONDS


class Program(stomp.ConnectionListener):
    """A connection, with what it has been sent."""

    def __init__(self, port, kind=stomp.Connection, authority=None, **options):
        self.messages, self.answers = queue.Queue(), queue.Queue()
        self.stomp = kind([("127.0.0.1", port)], reconnect_attempts_max=1, **options)
        if authority:
            self.stomp.set_ssl([("127.0.0.1", port)], ca_certs=str(authority))
        self.stomp.set_listener("", self)
        self.on_message = self.messages.put
        self.on_connected = self.on_receipt = self.on_error = self.answers.put
        self.heartbeats = 0

    def on_heartbeat(self):
        self.heartbeats += 1

    def answer(self):
        return self.answers.get(timeout=PATIENCE_SECONDS)

    def do(self, method, *arguments, **headers):
        """Send a frame, and wait for its receipt."""
        getattr(self.stomp, method)(*arguments, receipt=(receipt := uuid.uuid4().hex), **headers)
        answer = self.answer()
        assert (answer.cmd, answer.headers.get("receipt-id")) == ("RECEIPT", receipt), answer

    def refusal(self, method, *arguments, **headers):
        getattr(self.stomp, method)(*arguments, receipt="refused", **headers)
        answer = self.answer()
        assert (answer.cmd, answer.headers.get("receipt-id")) == ("ERROR", "refused"), answer
        return answer.headers["message"]

    def get(self):
        return self.messages.get(timeout=PATIENCE_SECONDS)

    def bodies(self, count):
        return [self.get().body for _ in range(count)]

    def settle(self, method, message, **headers):
        self.do(method, *self.names_of(message), **headers)

    def names_of(self, message):
        found = message.headers
        by_version = {"1.0": ["message-id"], "1.1": ["message-id", "subscription"], "1.2": ["ack"]}
        return [found[name] for name in by_version[self.stomp.version]]

    def hang_up(self):
        with suppress(Exception):
            self.stomp.transport.disconnect_socket()


@contextmanager
def dialling(port, authority=None):
    with ExitStack() as stack:

        def dial(kind=stomp.Connection, login=(), headers=None, answer="CONNECTED", **options):
            program = Program(port, kind, authority, **options)
            stack.callback(program.hang_up)
            program.stomp.connect(*login, headers=headers)
            program.greeting = program.answer()
            assert program.greeting.cmd == answer, program.greeting
            return program

        yield dial
