import pytest

from contrada.router.core import channel, propagation


@pytest.fixture
def tiny_slices(monkeypatch):
    """Other things happen in the middle of even a small routing change."""
    monkeypatch.setattr(propagation, "_SLICE", 2)


@pytest.fixture
def tiny_windows(monkeypatch):
    """Events queue as soon as two or three are unanswered."""
    monkeypatch.setattr(channel, "WINDOW_SIZE", 600)
    monkeypatch.setattr(channel, "_CHECKPOINT_SPACING", 150)
