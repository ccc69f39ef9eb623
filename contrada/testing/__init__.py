"""A real cluster inside your test's process, on free loopback ports.

    with contrada.testing.cluster("a", "b", "c") as brokers:
        with contrada.connect_sync(brokers.url("c")) as client:
            ...

The brokers run in a thread of their own, so the test may block, or use trio or asyncio.
"""

from contrada.testing.running import LocalCluster, cluster

__all__ = ["LocalCluster", "cluster"]
