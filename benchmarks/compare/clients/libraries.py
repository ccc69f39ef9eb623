"""Each Python client library, behind the same few methods.

The peers carry an event as JSON, followed by a newline and the payload if it has one. Every
subscriber hands a dict to `take`. Libraries are imported on use, as any may be missing.
"""

import asyncio
import json
import threading
from collections import deque
from contextlib import ExitStack, suppress

from benchmarks.compare.workload import EVERY_QUOTE

SUBJECT = "events"
STREAM = {"name": SUBJECT, "storage": "file", "max_bytes": 2**30}
ELECTION_SECONDS = 60


def encode(event: dict, payload: bytes | None) -> bytes:
    text = json.dumps(event).encode()
    return text if payload is None else b"\n".join((text, payload))


def decoder(workload, take):
    def decode(data: bytes) -> None:
        take(0, json.loads(data.decode()))

    def decode_with_payload(data: bytes) -> None:
        text, _, payload = data.partition(b"\n")
        take(0, json.loads(text.decode()), payload)

    return decode_with_payload if workload.payload_bytes else decode


class Contrada:
    async def connect(self, port):
        import contrada

        async def hold():
            try:
                async with contrada.connect(f"127.0.0.1:{port}") as client:
                    connected.set_result(client)
                    await asyncio.Future()
            except contrada.ConnectError as error:
                connected.set_exception(error)

        # The client lives in the task that enters its block, so that task must stay.
        connected = asyncio.Future()
        self._holder = asyncio.create_task(hold())
        self._client = await connected

    async def advertise(self):
        await self._client.advertise(EVERY_QUOTE)

    async def send(self, events, payload):
        for event in events:
            await self._client.publish(event, payload)

    async def flush(self):
        await self._client.flush()

    async def cover(self):
        self._cover = await self._client.subscribe(EVERY_QUOTE)

    async def uncover(self):
        await self._cover.close()
        # This returns once in force, and so after the brokers have dealt with the removal.
        await self._client.subscribe("price = 1e15")

    async def listen(self, workload, texts, take):
        async def read(number, subscription):
            async for event in subscription:
                take(number, event.to_dict(), event.payload)

        if workload.separate:
            subscriptions = await asyncio.gather(*map(self._client.subscribe, texts))
        elif texts:
            subscriptions = [await self._client.subscribe_many(texts)]
        else:
            subscriptions = [await self._client.subscribe()]
        self._readers = [asyncio.create_task(read(*each)) for each in enumerate(subscriptions)]


class BulkContrada(Contrada):
    async def send(self, events, payload):
        await self._client.publish_many(events)

    async def listen(self, workload, texts, take):
        async def read(subscription):
            while True:
                for event in await subscription.get_many():
                    take(0, event.to_dict())

        self._reader = asyncio.create_task(read(await self._client.subscribe()))


class BlockingContrada:
    async def connect(self, port):
        import contrada

        self._stack = ExitStack()
        self._client = self._stack.enter_context(contrada.connect_sync(f"127.0.0.1:{port}"))

    async def send(self, events, payload):
        for event in events:
            self._client.publish(event, payload)

    async def listen(self, workload, texts, take):
        def read(subscription):
            for event in subscription:
                take(0, event.to_dict(), event.payload)

        threading.Thread(target=read, args=[self._client.subscribe()], daemon=True).start()


class NatsPy:
    async def connect(self, port):
        import nats

        self._client = await nats.connect(f"nats://127.0.0.1:{port}")

    async def send(self, events, payload):
        for event in events:
            await self._client.publish(SUBJECT, encode(event, payload))

    async def flush(self):
        await self._client.flush()

    def _decoder(self, workload, take):
        return decoder(workload, take)

    async def listen(self, workload, texts, take):
        decode = self._decoder(workload, take)

        async def on_message(message):
            decode(message.data)

        # With its default limits, a subscriber that lags in a burst drops events.
        await self._client.subscribe(
            SUBJECT, cb=on_message, pending_msgs_limit=2**30, pending_bytes_limit=2**32
        )
        await self._client.flush()


class NatsPyWithMsgspec(NatsPy):
    """msgspec is about the quickest JSON for Python."""

    async def send(self, events, payload):
        from msgspec.json import encode

        for event in events:
            await self._client.publish(SUBJECT, encode(event))

    def _decoder(self, workload, take):
        from msgspec.json import decode

        return lambda data: take(0, decode(data))


class JetStream(NatsPy):
    """Its cheapest form that loses nothing: acknowledgements are awaited in bulk, and the
    subscriber keeps its own place, as Contrada's does, and acknowledges nothing."""

    async def connect(self, port):
        await super().connect(port)
        self._stream, self._unacknowledged = self._client.jetstream(), deque()
        await self._add_stream()

    async def _add_stream(self):
        await self._stream.add_stream(**STREAM)

    async def send(self, events, payload):
        waiting = self._unacknowledged
        for event in events:
            waiting.append(await self._stream.publish_async(SUBJECT, encode(event, payload)))
            while waiting and waiting[0].done():
                waiting.popleft().result()

    async def flush(self):
        while self._unacknowledged:
            await self._unacknowledged.popleft()

    async def listen(self, workload, texts, take):
        decode = decoder(workload, take)

        async def on_message(message):
            decode(message.data)

        await self._stream.subscribe(SUBJECT, cb=on_message, ordered_consumer=True)


class ReplicatedJetStream(JetStream):
    async def _add_stream(self):
        """It was made with the cluster, to learn which server leads it."""


async def add_replicated_stream(port: int, replicas: int) -> str:
    """Return the name of the stream's leader, once all its replicas are current."""
    import nats

    async with await nats.connect(f"nats://127.0.0.1:{port}") as client:
        streams = client.jetstream(timeout=1)
        async with asyncio.timeout(ELECTION_SECONDS):
            while True:
                # Requests fail until the servers have found each other and elected a leader.
                with suppress(nats.errors.Error):
                    cluster = (await streams.add_stream(**STREAM, num_replicas=replicas)).cluster
                    current = [each for each in cluster.replicas or () if each.current]
                    if cluster.leader and len(current) == replicas - 1:
                        return cluster.leader
                await asyncio.sleep(0.2)


class Paho:
    """The publisher writes from its own thread, which is faster than `loop_start`."""

    qos = 0

    async def connect(self, port):
        from paho.mqtt import client

        self._client = client.Client(client.CallbackAPIVersion.VERSION2)
        self._client.connect("127.0.0.1", port, keepalive=3600)
        while not self._client.is_connected():
            self._client.loop()

    async def send(self, events, payload):
        for event in events:
            self._client.publish(SUBJECT, encode(event, payload))
        while self._client.want_write():
            self._client.loop()

    async def listen(self, workload, texts, take):
        decode, subscribed = decoder(workload, take), threading.Event()
        self._client.on_message = lambda client, data, message: decode(message.payload)
        self._client.on_subscribe = lambda *details: subscribed.set()
        self._client.subscribe(SUBJECT, self.qos)
        self._client.loop_start()
        subscribed.wait()


class PahoAtLeastOnce(Paho):
    qos = 1

    async def send(self, events, payload):
        """paho slows down with a long queue, so it is given no more than it puts in flight."""
        sent = deque()
        for event in events:
            sent.append(self._client.publish(SUBJECT, encode(event, payload), self.qos))
            self._await_acknowledgements(sent, self._client.max_inflight_messages - 1)
        self._await_acknowledgements(sent, 0)

    def _await_acknowledgements(self, sent, but):
        while len(sent) > but:
            if sent[0].is_published():
                sent.popleft()
            else:
                self._client.loop()


LIBRARIES = {
    "contrada": Contrada,
    "blocking": BlockingContrada,
    "bulk": BulkContrada,
    "nats": NatsPy,
    "nats-msgspec": NatsPyWithMsgspec,
    "jetstream": JetStream,
    "replicated-jetstream": ReplicatedJetStream,
    "paho": Paho,
    "paho-qos1": PahoAtLeastOnce,
}
