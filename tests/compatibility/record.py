"""Write the files that this release leaves behind, for every later one to read.

    python -m tests.compatibility.record 0.2

A set is never changed once its release is out. The tests say what each set holds, so add to what is
recorded here, and take nothing away.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import Filter
from contrada.covering.reserved import EXPIRES, KEY
from contrada.protocol import frames, wire
from contrada.protocol.instant import microseconds
from contrada.protocol.layouts import wire_name
from contrada.protocol.priorities import HIGH, NORMAL
from tests.compatibility.meaning import meaning
from tests.compatibility.samples import SAMPLES
from tests.compatibility.scene import AUDITED, ORDERS, SETTLED, Scene, describe, take
from tests.http.streams import stream
from tests.network import Network
from tests.processes import wait_until

DECADES_SECONDS = 90 * 365 * 86400
NEVER = 2**32 - 1


def record_frames():
    entries = [(wire_name(type(frame)), wire.encode(frame), frame) for frame in SAMPLES]
    return [{"frame": name, "hex": data.hex(), "means": meaning(f)} for name, data, f in entries]


class Tapped(Network):
    def __init__(self):
        self.said = []
        super().__init__([], ["a"])

    def deliver(self, each):
        if each.sender == "old" and each.frames[0]:
            self.said.append(each.frames[0])
        super().deliver(each)


def record_conversation():
    """What the real client's session says on one connection."""
    network = Tapped()
    session = network.client("a", "old")
    expires = {EXPIRES: microseconds(network.now.wall + DECADES_SECONDS)}
    advertisement = Advertisement(Filter("n > 0"), frozenset({"n", "text"}))
    inbox, _ = network.subscribe(session, "n > 1")
    for step in [
        lambda: session.advertise(advertisement),
        lambda: [session.publish({"n": n}, None) for n in (1, 2)],
        lambda: session.publish({"n": 3, "text": "Zoë"}, b"\x00", NORMAL, expires),
        lambda: session.update(inbox, ["n = 1", "n = 4"]),
        lambda: session.publish({"n": 4}, None, HIGH, {KEY: "last"}),
        lambda: session.publish({"n": 5}, None),
        lambda: session.subscribing.unsubscribe(inbox, cleanly=True),
        lambda: session.survey("status", 0),
        lambda: session.publishing.unadvertise(0),
        session.beat,
        lambda: network.leave(session),
    ]:
        network.settle()
        step()
    network.settle()
    assert type(network.said[-1]) is frames.Goodbye
    return [{"frame": wire_name(type(f)), "hex": wire.encode(f).hex()} for f in network.said]


def record_files(scene, folder):
    """Returns what a subscriber saw being logged, and the id of an event sent over HTTP."""
    offline = {"state_file": "publisher.sqlite", "wait": False, "close_timeout": 0}
    with scene.connect(**offline) as sensor:
        sensor.publish({"kind": "reading", "n": 1})
    shutil.copy(folder / "publisher.sqlite", folder / "copy.sqlite")

    depot, shop = scene.start()
    with scene.connect() as client, client.subscribe(SETTLED) as everything:
        # The log has this event, though its publisher's own file was never told so.
        with scene.connect(state_file="copy.sqlite") as sensor:
            sensor.flush()
        (folder / "copy.sqlite").unlink()
        event_id = leave_readers_behind(scene, client)
        publish_the_rest(scene, client)
        work_on_the_queue(client)
        logged = sorted(map(describe, take(everything, 15)), key=lambda each: each["id"])
    stop(shop)
    with scene.connect("depot") as client:
        client.publish({"kind": "stock", "n": 2})
    stop(depot)

    with scene.connect(**offline) as sensor:
        sensor.publish({"kind": "reading", "n": 2, "text": "Zoë"}, b"\x00", ttl=DECADES_SECONDS)
        with sensor.transaction() as both:
            both.publish({"kind": "reading", "n": 3})
            both.publish({"kind": "reading", "n": 4})
        sensor.publish({"kind": "reading", "n": 5}, priority="high", retain_key="sensor")
    return {"logged": logged, "event_id": event_id}


def leave_readers_behind(scene, client):
    """A durable subscription, an HTTP stream and an MQTT device each get the first events."""
    with (
        scene.connect(state_file="subscriber.sqlite") as auditor,
        auditor.subscribe(AUDITED, durable="audit") as audit,
        stream(scene.site, filter=ORDERS) as page,
        scene.device("meter", clean=False, SessionExpiryInterval=NEVER) as meter,
        scene.connect("depot") as depot,
    ):
        meter.subscribe({"plant/#": 1})
        values = {"text": "Zoë", "float": 0.5, "big": 2**64 - 1, "bytes": b"\xff", "no": False}
        client.publish({"kind": "order", "n": 1, "more": {"list": [values, None]}}, b"\x00")
        depot.publish({"kind": "stock", "n": 1})
        take(audit, 2)
        page.events(1)
        meter.leave()
        return page.last_id


def publish_the_rest(scene, client):
    client.publish({"kind": "order", "n": 2}, priority="low")
    client.publish({"kind": "order", "n": 3}, priority="high", ttl=DECADES_SECONDS)
    with client.transaction() as both:
        both.publish({"kind": "order", "n": 4})
        both.publish({"kind": "order", "n": 5})
    for room, celsius in [("attic", 18), ("attic", 19), ("cellar", 11)]:
        client.publish({"kind": "room", "celsius": celsius}, retain_key=room)
    client.forget("cellar")
    with scene.device("boiler") as boiler:
        boiler.publish("plant/boiler", b"hot", ContentType="text/plain")
    client.flush()


def work_on_the_queue(client):
    """Job 1 is done, 2 is set aside, 3 has had a try, and 4 is done out of turn."""
    with client.consume("jobs") as jobs:
        client.publish({"kind": "job", "n": 1})
        take(jobs, 1)[0].ack()
        client.publish({"kind": "job", "n": 2})
        for _ in range(2):
            take(jobs, 1)[0].release()
        client.publish({"kind": "job", "n": 3})
        client.publish({"kind": "job", "n": 4})
        take(jobs, 2)[1].ack()
    wait_until(lambda: client.status()["brokers"]["hub"]["queues"]["jobs"]["set_aside"])


def stop(broker):
    broker.process.terminate()
    assert broker.finish() == 0


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.compatibility.record")
    parser.add_argument("release", help="such as 0.2")
    target = Path(__file__).with_name(f"release-{parser.parse_args().release}")
    if target.exists():
        parser.error(f"{target} exists, and a set is never written twice")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "set")).mkdir()
        with Scene(folder, Path(scratch)) as scene:
            seen = record_files(scene, folder)
        notes = {"frames": record_frames(), "conversation": record_conversation(), "seen": seen}
        for name, value in notes.items():
            text = json.dumps(value, indent=1, ensure_ascii=False)
            (folder / f"{name}.json").write_text(text + "\n", encoding="utf-8")
        shutil.copytree(folder, target)
    print(f"wrote {target}")


if __name__ == "__main__":
    main()
