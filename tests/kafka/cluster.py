"""librdkafka's own test cluster, on loopback sockets. Its C functions can take a broker down."""

import ctypes
import secrets
from contextlib import closing

import psutil
from confluent_kafka import Consumer, Producer, TopicPartition

from tests.processes import PATIENCE_SECONDS, wait_until

PARTITIONS = 2
# How soon a crashed bridge's partitions are given to the next, and how soon Kafka is redialled.
QUICK = (
    *("-X", "session.timeout.ms=1000", "-X", "heartbeat.interval.ms=100"),
    *("-X", "reconnect.backoff.max.ms=100", "-X", "fetch.wait.max.ms=20"),
)


def _function(name, result=ctypes.c_void_p):
    [path] = {each.path for each in psutil.Process().memory_maps() if "librdkafka" in each.path}
    (function := getattr(ctypes.CDLL(path), f"rd_kafka_{name}")).restype = result
    return function


class Kafka:
    def __init__(self):
        settings = ctypes.c_void_p(_function("conf_new")())
        _function("conf_set")(settings, b"log_level", b"0", None, 0)
        self._owner = ctypes.c_void_p(_function("new")(0, settings, None, 0))
        self._cluster = ctypes.c_void_p(_function("mock_cluster_new")(self._owner, 1))
        self.address = _function("mock_cluster_bootstraps", ctypes.c_char_p)(self._cluster).decode()
        _function("mock_group_initial_rebalance_delay_ms")(self._cluster, 0)
        self._settings = {"bootstrap.servers": self.address, "log_level": 0}

    def close(self):
        _function("mock_cluster_destroy")(self._cluster)
        _function("destroy")(self._owner)

    def create(self, topic=None):
        topic = topic or f"topic-{secrets.token_hex(4)}"
        _function("mock_topic_create")(self._cluster, topic.encode(), PARTITIONS, 1)
        return topic

    def set_broker(self, state):
        _function(f"mock_broker_set_{state}")(self._cluster, 1)

    def produce(self, topic, *records):
        producer = Producer(self._settings)
        for record in records:
            producer.produce(topic, **record)
        assert producer.flush(PATIENCE_SECONDS) == 0

    def read(self, topic, is_enough):
        """Its records from the beginning, until they are enough."""
        settings = {"group.id": "test", "enable.auto.commit": False, "fetch.wait.max.ms": 20}
        records = []
        with closing(Consumer(self._settings | settings)) as consumer:
            consumer.assign([TopicPartition(topic, each, 0) for each in range(PARTITIONS)])
            wait_until(lambda: is_enough(records.extend(consumer.consume(9999, 0.05)) or records))
        return records
