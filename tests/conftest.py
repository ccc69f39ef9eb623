import gc
import os

import pytest

import contrada.testing

# Most tests that stop a broker mean its clients to wait for it. Those of moving turn this back on.
os.environ["CONTRADA_LEARN_BROKERS"] = "0"


@pytest.fixture(scope="module")
def brokers():
    """A chain a - b - c on real sockets, shared by the tests of a module."""
    with contrada.testing.cluster("a", "b", "c") as running:
        yield running


def pytest_xdist_auto_num_workers():
    """Many tests wait on other processes, so one worker for each core would leave them idle."""
    return 2 * os.cpu_count()


def pytest_collection_finish():
    """Every module and test stays to the end, so the garbage collector need not walk them."""
    gc.freeze()
    gc.set_threshold(20_000)
