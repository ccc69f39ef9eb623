from dataclasses import replace

import pytest

from contrada.protocol.limits import WINDOW_SIZE
from tests.network import Network


@pytest.fixture
def tune(monkeypatch):
    """Changes the tuning of every `Network` that the test makes."""
    return lambda **sizes: monkeypatch.setattr(Network, "tuning", replace(Network.tuning, **sizes))


@pytest.fixture
def tiny_slices(tune):
    """Other things happen in the middle of even a small routing change."""
    tune(background_slice=2)


@pytest.fixture
def open_windows(tune):
    """As if each link had already shown itself to be fast."""
    tune(first_window_size=WINDOW_SIZE)


@pytest.fixture
def tiny_windows(tune):
    """Events queue as soon as two or three are unanswered."""
    tune(window_size=600)
