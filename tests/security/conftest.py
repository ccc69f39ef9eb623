import dataclasses
import ssl
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import pytest
import trio

from contrada.covering.filter import Filter
from contrada.operations.certificates.issuing import issue_certificates
from contrada.protocol.address import Address
from contrada.router.server.accepting import listen
from contrada.router.server.broker import serve
from contrada.topology.model import Broker, Certificates, Cluster, Link, User

USERS = {
    "ops": User("ops", "ops-secret", admin=True),
    "eu": User("eu", "eu-secret", Filter("region = 'eu'"), Filter("region = 'eu'")),
}


class Secure:
    """A file with the links a - b - c, of which a test runs the brokers that it wants."""

    def __init__(self, folder, listeners):
        self.listeners = listeners
        brokers = {
            n: Broker(n, Address(*each[0].socket.getsockname())) for n, each in listeners.items()
        }
        links = (Link("a", "b"), Link("b", "c"))
        self.cluster = Cluster("test", brokers, links, tls=Certificates(folder), users=USERS)
        issue_certificates(self.cluster, now=datetime.now(UTC) - timedelta(days=10))

    def changed(self, **changes):
        return dataclasses.replace(self.cluster, **changes)

    def url(self, name):
        return self.cluster.brokers[name].address.url

    def options(self, user):
        return {"tls": self.cluster.tls.authority, "token": USERS[user].token}

    @asynccontextmanager
    async def running(self, *names, cluster=None):
        async with trio.open_nursery() as nursery:
            cluster = cluster or self.cluster
            yield [await nursery.start(serve, cluster, n, self.listeners[n]) for n in names]
            nursery.cancel_scope.cancel()

    def context(self, files=None, name=None, protocol=ssl.PROTOCOL_TLS_CLIENT):
        """For one who shows that certificate, and checks nothing."""
        context = ssl.SSLContext(protocol)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if name:
            context.load_cert_chain(files.certificate(name), files.key(name))
        return context


@pytest.fixture
async def secure(tmp_path):
    listeners = {name: await listen(name, Address("127.0.0.1", 0)) for name in "abc"}
    yield Secure(tmp_path / "certs", listeners)
    for [listener] in listeners.values():
        listener.socket.close()


@pytest.fixture
def until():
    async def wait(condition):
        with trio.fail_after(60):
            while not (result := condition()):
                await trio.sleep(0.01)
        return result

    return wait
