"""The pytest plugin. It lies outside the package, so that it costs other runs nothing."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from contrada.testing import LocalCluster


def pytest_configure(config: pytest.Config) -> None:
    meaning = "the arguments of contrada.testing.cluster, for the fixture contrada_cluster"
    config.addinivalue_line("markers", f"contrada(*brokers, **options): {meaning}")


@pytest.fixture
def contrada_cluster(
    request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch
) -> "Iterator[LocalCluster]":
    """Real brokers for one test. `contrada.connect()` with no URL reaches the first."""
    from contrada.testing import cluster

    mark = request.node.get_closest_marker("contrada") or pytest.mark.contrada.mark
    with cluster(*mark.args, **mark.kwargs) as brokers:
        # Or the test could reach whichever cluster the developer's shell is set up for.
        monkeypatch.setenv("CONTRADA_URL", brokers.url())
        monkeypatch.delenv("CONTRADA_CA", raising=False)
        monkeypatch.delenv("CONTRADA_TOKEN", raising=False)
        yield brokers
