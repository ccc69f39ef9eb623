import pytest


@pytest.fixture(autouse=True)
def as_users_have_it(monkeypatch):
    monkeypatch.delenv("CONTRADA_LEARN_BROKERS")
