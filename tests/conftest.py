import pytest

import contrada.testing


@pytest.fixture(scope="module")
def brokers():
    """A chain a - b - c on real sockets, shared by the tests of a module."""
    with contrada.testing.cluster("a", "b", "c") as running:
        yield running
