from contextlib import ExitStack, closing

import pytest

from tests.mqtt.raw import Raw
from tests.mqtt.site import MqttSite


@pytest.fixture(scope="session")
def chain(tmp_path_factory):
    """Devices are at `a`, two hops from `c`."""
    links = [["a", "b"], ["c", "b"]]
    site = MqttSite(tmp_path_factory.mktemp("chain"), links, limits={"max_event_size": "1MiB"})
    with site.running():
        yield site


@pytest.fixture
def dial(chain):
    with ExitStack() as stack:
        yield lambda version=5: stack.enter_context(closing(Raw(chain.mqtt_port, version)))


@pytest.fixture(params=[4, 5], ids=["v3", "v5"])
def version(request):
    return request.param
