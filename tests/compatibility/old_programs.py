"""An application written for 0.1.0, which runs on that release's client.

It prints a line of JSON for all that it gets. A first line of input ends its publishing, and a
second ends it.
"""

import json
import sys
import threading
from contextlib import ExitStack
from itertools import count

import contrada

KEYS = 7
_printing = threading.Lock()


def say(who, what):
    with _printing:
        print(json.dumps([who, what]), flush=True)


def publish(client, name, stop):
    for n in count():
        client.publish({"by": name, "n": n}, retain_key=f"{name}-{n % KEYS}")
        if stop.wait(0.02):
            client.flush()
            say("published", [name, n + 1])
            return


def read(source, name):
    for event in source:
        say(name, [event["by"], event["n"]])
        if name == "worker":
            event.ack()


def main(a, b, c):
    with contrada.connect_sync(c, state_file="away.db") as client:
        client.subscribe("n >= 0", durable="away").close()
    with contrada.connect_sync(a) as client:
        client.publish({"room": "attic", "celsius": 19}, retain_key="attic")

    with ExitStack() as stack:

        def connect(*urls, **options):
            return stack.enter_context(contrada.connect_sync(list(urls), **options))

        def subscribe(client, **options):
            return client.subscribe("n >= 0", on_gap=lambda gap: say("gap", repr(gap)), **options)

        sources = {
            "staying": subscribe(connect(a)),
            "moving": subscribe(connect(b, c, a)),
            "durable": subscribe(connect(c, state_file="durable.db"), durable="all"),
            "worker": connect(c).consume("jobs", prefetch=100),
        }
        for name, source in sources.items():
            threading.Thread(target=read, args=[source, name], daemon=True).start()
        stop = threading.Event()
        publishers = {"mover": connect(a, c), "stayer": connect(c, state_file="stayer.db")}
        for name, client in publishers.items():
            threading.Thread(target=publish, args=[client, name, stop]).start()
        input()
        stop.set()
        input()


if __name__ == "__main__":
    main(*sys.argv[1:])
