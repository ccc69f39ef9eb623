"""Real brokers, of which `a` has an MQTT address."""

from contextlib import ExitStack, contextmanager

from contrada.operations.readiness import what_is_awaited
from tests.http.site import Site
from tests.processes import Running, wait_until


class MqttSite(Site):
    def __init__(self, directory, links=(), own=None, **settings):
        super().__init__(directory, links, own, **settings)
        self.mqtt_port = self.port
        own = self.settings["brokers"]["a"]
        own["mqtt"] = own.pop("http")
        self.write()

    @contextmanager
    def running(self):
        names = list(self.urls)
        with ExitStack() as stack:
            brokers = [
                stack.enter_context(Running("broker", self.path, "--name", n)) for n in names
            ]
            for broker in brokers:
                broker.wait_for("ready")
            with self.client() as client:
                wait_until(lambda: not what_is_awaited(client.status()["brokers"], names, names))
            yield
