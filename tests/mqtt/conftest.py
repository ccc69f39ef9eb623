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
def dial_at():
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(closing(Raw(*arguments)))


@pytest.fixture
def dial(chain, dial_at):
    return lambda version=5: dial_at(chain.mqtt_port, version)


@pytest.fixture(params=[4, 5], ids=["v3", "v5"])
def version(request):
    return request.param
