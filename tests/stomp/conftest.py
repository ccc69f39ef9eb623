import uuid

import pytest

from contrada.operations.ports import free_ports
from tests.stomp.program import dialling
from tests.stomp.site import SHARED, StompSite


@pytest.fixture(scope="session")
def chain(tmp_path_factory):
    """STOMP clients are at `a`, two hops from `c`, which has the queues and the MQTT devices."""
    queues = {
        "stomp": SHARED | {"broker": "c"},
        "photos": {"broker": "c", "filter": "kind = 'photo'", "max_tries": 2},
        "slow": {"broker": "c", "filter": "queue = 'slow'", "ack_timeout": "200ms", "max_tries": 1},
    }
    links, limits = [["a", "b"], ["c", "b"]], {"max_event_size": "1MiB"}
    site = StompSite(tmp_path_factory.mktemp("chain"), links, queues=queues, limits=limits)
    [site.mqtt_port] = free_ports(1)
    site.settings["brokers"]["c"]["mqtt"] = f"127.0.0.1:{site.mqtt_port}"
    site.write()
    with site.running():
        yield site


@pytest.fixture
def dial(chain):
    with dialling(chain.port) as dial:
        yield dial


@pytest.fixture
def name():
    return "n" + uuid.uuid4().hex
