"""Real brokers, of which `a` has a STOMP address."""

from tests.http.site import Site
from tests.mqtt.site import MqttSite

SHARED = {"broker": "a", "filter": "queue LIKE 'stomp/%'", "max_tries": 1}


class StompSite(Site):
    running = MqttSite.running

    def __init__(self, directory, links=(), own=None, **settings):
        super().__init__(directory, links, own, **settings)
        own = self.settings["brokers"]["a"]
        own["stomp"] = own.pop("http")
        self.write()
