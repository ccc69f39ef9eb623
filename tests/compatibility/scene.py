"""The brokers that write a release's files, and that later read them.

Nothing in those files may grow too old, so every period here is about a century.
"""

import json
from contextlib import ExitStack, closing
from functools import partial

import contrada
from contrada.operations.ports import free_ports
from tests.federation.hasty import hasten
from tests.forking import forked
from tests.http.site import Site
from tests.mqtt.raw import Raw
from tests.processes import PATIENCE_SECONDS

CENTURY = "36000d"
AUDITED = "kind IN ('order', 'stock')"
ORDERS = "kind = 'order'"
SETTLED = "kind IS NULL OR NOT (kind = 'stock' AND n > 1)"
"""All but what is imported only after the files have been written."""


class Scene(ExitStack):
    """The cluster `shop` has every gateway, and imports from `depot`. Each is one broker."""

    def __init__(self, folder, settings_folder):
        super().__init__()
        shop, depot, http, self._mqtt_port = free_ports(4)
        self.urls = {"shop": f"127.0.0.1:{shop}", "depot": f"127.0.0.1:{depot}"}
        self.site = Site.__new__(Site)
        self.site.port, self.site.authority = http, None
        self._folder, self._settings_folder = folder, settings_folder

    def broker(self, cluster):
        own = {"address": self.urls[cluster], "data_dir": str(self._folder / cluster)}
        settings = {
            "cluster": cluster,
            "brokers": {"hub": own},
            "retention": {"max_age": CENTURY},
            "limits": {"forget_after": CENTURY},
        }
        if cluster == "shop":
            own |= {"http": f"127.0.0.1:{self.site.port}", "mqtt": f"127.0.0.1:{self._mqtt_port}"}
            jobs = {"broker": "hub", "filter": "kind = 'job'", "max_tries": 2}
            settings |= {"queues": {"jobs": jobs}, "peers": self._peer("depot", "import")}
        else:
            settings["peers"] = self._peer("shop", "export")
        (path := self._settings_folder / f"{cluster}.yaml").write_text(json.dumps(settings))
        running = forked("broker", path, "--name", "hub", prepare=partial(hasten, 0.05, 60))
        return self.enter_context(running)

    def start(self):
        brokers = [self.broker("depot"), self.broker("shop")]
        for broker in brokers:
            broker.wait_for("ready")
        return brokers

    def connect(self, cluster="shop", state_file=None, **options):
        state_file = state_file and self._folder / state_file
        return contrada.connect_sync(self.urls[cluster], state_file=state_file, **options)

    def device(self, name, **options):
        return closing(Raw(self._mqtt_port).connect(name, **options))

    def _peer(self, name, way):
        return {name: {"broker": "hub", "address": self.urls[name], way: "kind = 'stock'"}}


def take(source, count):
    return [source.get(timeout=PATIENCE_SECONDS) for _ in range(count)]


def describe(event):
    """All that an application can know of an event, as JSON can hold it."""
    about = ("id", "origin", "published_at", "priority", "retain_key", "transaction", "payload")
    return {name: repr(getattr(event, name)) for name in about} | {"values": repr(dict(event))}
