"""Whatever consumers say, a queue loses no event, and gives none to a user who may not have it.

Each four bytes are one input: who speaks, what about, and how, or else time passes.
"""

from contrada.covering.filter import EVERYTHING, Filter
from contrada.gateways.queues.leases import Leases
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.event import unpack
from contrada.protocol.frames import Ask, ConsumerAddress, Left, Stamp
from contrada.protocol.queues import DONE
from contrada.topology.model import Queue, User

ROUNDS = 300
COUNT = 8
USERS = {"all": User("all", "a"), "odd": User("odd", "o", subscribe=Filter("n % 2 = 1"))}
SEATS = [
    ConsumerAddress("a", 1, "all"),
    ConsumerAddress("a", 2, "odd"),
    ConsumerAddress("b", 1, "all"),
    ConsumerAddress("b", 2, "removed"),
]
NUMBERS = [0, 1, 2, -1, 1000, 2**38 - 1, 2**63 - 1, -(2**63)]
SEEDS = [
    b"\0\x09\x21\0" + b"\1\x09\x21\0" + b"\0\x08\x20\1" + b"\0\x08\x20\2" + b"\1\x09\x20\3",
    b"\1\x09\x21\0" + b"\1\x09\x20\1" + b"\x20\0\0\0" + b"\x30\0\0\x40" + b"\3\x09\x21\2" * 2,
    b"\x10\0\0\0" * 4 + b"\6\x0a\x23\4" + b"\x30\0\0\xff" * 2,
]


def _ask(data, serial, tickets):
    who, what, how, state = data
    id, seat = f"p-{what % COUNT}", SEATS[who % 4]
    ticket = tickets.get(id, 0) if what & 8 else NUMBERS[what >> 5]
    serial = NUMBERS[state >> 5] if state & 16 else serial
    seen, room = NUMBERS[how >> 2 & 7], NUMBERS[how >> 5]
    holdings, flags = [(id, ticket, state % 8)] * (1 + (what >> 4 & 1)), (how & 1, how & 2)
    return Ask("q", f"c{who >> 2 & 1}", serial, seen, room, holdings, *map(bool, flags), seat)


def _may_have(user, n):
    return user == "all" or (user == "odd" and n % 2 == 1)


def check(data):
    leases, now = Leases(Queue("q", "a", EVERYTHING, 10.0, 2), USERS, {}), 0.0
    batch = Batch(contents=Contents(("n",), [[n] for n in range(COUNT)], None))
    unread = unpack(Stamp("c/a", 1, 0, "p", 1, 0, 1), None, batch, None)[::-1]
    tickets, acknowledged = {}, set()
    for _ in range(COUNT // 2):
        leases.add(unread.pop(), now)
    for at in range(0, min(len(data), 400) - 3, 4):
        kind, step = data[at] >> 4 & 3, data[at : at + 4]
        if kind == 0:
            leases.on_ask(ask := _ask(step, at + 1, tickets), now, None)
            if step[3] % 8 == DONE and _may_have(ask.address.user, step[1] % COUNT):
                acknowledged.add(ask.holdings[0][0])
        elif kind == 1 and unread:
            leases.add(unread.pop(), now)
        elif kind == 2:
            leases.on_left(Left("q", SEATS[step[0] % 4]), now)
        else:
            leases.sweep(now := now + step[3] / 4)
        leases.hand_out(now)
        for grant in leases.take_grants():
            assert 0 < grant.serial < 2**63
            for job in grant.jobs:
                assert _may_have(grant.address.user, job.offset)
                assert 1 <= job.tries <= 2
                tickets[f"p-{job.offset}"] = grant.serial
        held, facts = leases.backlog.items, leases.facts(now)
        assert {f"p-{n}" for n in range(COUNT - len(unread))} - held.keys() <= acknowledged
        assert facts["waiting"] + facts["leased"] + len(leases.exhausted) == len(held)
    # Whoever falls silent is forgotten, with all that it held.
    leases.sweep(now + 100)
    assert (leases.facts(now)["leased"], list(leases.consumers)) == (0, [])
