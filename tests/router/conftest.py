import pytest

from contrada.router.core.routing import propagation
from contrada.router.core.transport import lane, window


@pytest.fixture
def tiny_slices(monkeypatch):
    """Other things happen in the middle of even a small routing change."""
    monkeypatch.setattr(propagation, "_SLICE", 2)


@pytest.fixture
def open_windows(monkeypatch):
    """As if each link had already shown itself to be fast."""
    monkeypatch.setattr(window, "FIRST_SIZE", lane.WINDOW_SIZE)


@pytest.fixture
def tiny_windows(monkeypatch):
    """Events queue as soon as two or three are unanswered."""
    monkeypatch.setattr(lane, "WINDOW_SIZE", 600)
