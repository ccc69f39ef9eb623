"""Real brokers, of which `a` has an MQTT address."""

from contextlib import ExitStack, closing, contextmanager

from contrada.operations.service.readiness import what_is_awaited
from tests.forking import forked
from tests.http.site import Site
from tests.mqtt.raw import Raw
from tests.processes import wait_until


class MqttSite(Site):
    def __init__(self, directory, links=(), own=None, **settings):
        super().__init__(directory, links, own, **settings)
        self.mqtt_port = self.port
        own = self.settings["brokers"]["a"]
        own["mqtt"] = own.pop("http")
        self.write()

    @contextmanager
    def broker(self, name="a", prepare=None):
        """Its devices hang up first, or its stop would wait for them."""
        with super().broker(name, prepare) as running, ExitStack() as self._devices:
            yield running

    def device(self, version=5, context=None):
        return self._devices.enter_context(closing(Raw(self.mqtt_port, version, context)))

    @contextmanager
    def running(self):
        names = list(self.urls)
        with ExitStack() as stack:
            brokers = [stack.enter_context(forked("broker", self.path, "--name", n)) for n in names]
            for broker in brokers:
                broker.wait_for("ready")
            with self.client() as client:
                wait_until(lambda: not what_is_awaited(client.status()["brokers"], names, names))
            yield
