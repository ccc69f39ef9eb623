"""What crosses each link, command by command.

In a transcript, the indented lines are the routers' own. To write them anew after a deliberate
change, run with CONTRADA_REWRITE_TRANSCRIPTS=1, and read the diff.
"""

import itertools
import json
import os
import re
import shlex
from pathlib import Path

import pytest

from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import Filter
from contrada.protocol.frames import Deliver, Events, Routes, Withdraw
from tests.network import Network

TRANSCRIPTS = sorted(Path(__file__).with_name("transcripts").glob("*.txt"))


class Player:
    def __init__(self):
        self.handles = {}
        self.entries = {}

    def brokers(self, *words):
        chains = [part.split(" - ") for part in " ".join(words).split(", ")]
        self.network = Network([pair for c in chains for pair in itertools.pairwise(c)])

    def advertise(self, broker, text, *attributes):
        session = self._client(broker)
        number, _ = session.advertise(Advertisement(Filter(text), frozenset(attributes) or None))
        self.handles.setdefault(("ad", broker, text), []).append((session, number))

    def withdraw(self, broker, text):
        session, number = self.handles["ad", broker, text].pop()
        session.publishing.unadvertise(number)

    def subscribe(self, broker, text):
        session = self._client(broker)
        inbox, _ = self.network.subscribe(session, text)
        self.handles.setdefault((broker, text), []).append((session, inbox))

    def unsubscribe(self, broker, text):
        session, inbox = self.handles[broker, text].pop()
        session.subscribing.unsubscribe(inbox, cleanly=True)

    def update(self, broker, old, new):
        session, inbox = self.handles[broker, old].pop()
        session.update(inbox, [new])
        self.handles.setdefault((broker, new), []).append((session, inbox))

    def publish(self, broker, *pairs):
        named = (pair.split("=") for pair in pairs)
        event = {name: value if value.isalpha() else json.loads(value) for name, value in named}
        self._client(broker).publish(event, None)

    def leave(self, broker):
        self.network.leave(self._client(broker))

    def cut(self, first, second):
        self.network.cut(first, second)

    def wait(self):
        self.network.advance(0.5)

    def play(self, line):
        command, *words = shlex.split(line)
        getattr(self, command)(*words)
        self.network.settle()
        said = [text for sent in self.network.sent for text in self._describe(*sent)]
        self.network.sent.clear()
        return [f"  {text}" for text in said or ["(nothing sent)"] * (command != "brokers")]

    def _client(self, broker):
        name = f"{broker}'s client"
        return self.network.sessions.get(name) or self.network.client(broker, name)

    def _describe(self, sender, receiver, frame):
        hop = f"{sender} -> {receiver} "
        entries = self.entries.setdefault((sender, receiver), {})
        if isinstance(frame, Routes):
            for number, text, attributes in frame.advertisements:
                entries["ad", number] = text + (f" [{', '.join(attributes)}]" if attributes else "")
                yield f"{hop} advertise {entries['ad', number]}"
            for number, text in frame.subscriptions:
                entries[number] = text
                yield f"{hop} subscribe {text}"
            yield from (f"{hop} retract {entries[number]}" for number in frame.retractions)
        elif isinstance(frame, Withdraw):
            yield from (f"{hop} withdraw {entries['ad', n]}" for n in frame.advertisements)
        elif isinstance(frame, Events | Deliver):
            names, rows, _ = frame.batch.contents
            for row in rows:
                pairs = (f"{n}={v}" for n, v in zip(names, row, strict=True) if v is not None)
                yield f"{hop} event {' '.join(pairs)}"


def played(player, text):
    """The same text, with the indented lines as the routers now give them."""
    lines = []
    for line in text.splitlines():
        if not line.startswith(" "):
            lines.append(line)
            if line and not line.startswith("#"):
                lines += player.play(line)
    return "\n".join(lines) + "\n"


def check(path, actual):
    if os.environ.get("CONTRADA_REWRITE_TRANSCRIPTS"):
        path.write_text(actual)
    assert actual == path.read_text()


@pytest.mark.parametrize("path", TRANSCRIPTS, ids=lambda path: path.stem)
def test_transcript(path):
    check(path, played(Player(), path.read_text()))


def test_the_worked_example_in_the_manual():
    player, page = Player(), Path(__file__).parents[2] / "docs" / "routing.md"
    blocks = re.compile(r"(?<=```transcript\n).*?(?=```)", re.DOTALL)
    actual, count = blocks.subn(lambda block: played(player, block[0]), page.read_text())
    assert count
    check(page, actual)
