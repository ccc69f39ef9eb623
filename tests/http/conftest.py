import pytest

from tests.http.site import USERS, Site


@pytest.fixture(scope="session")
def open_site(tmp_path_factory):
    """One broker with no users. Whatever the tests send it, it must log nothing."""
    site = Site(tmp_path_factory.mktemp("open"))
    with site.broker() as broker:
        before = len(broker.messages)
        yield site
        assert broker.messages[before:] == []


@pytest.fixture(scope="session")
def closed_site(tmp_path_factory):
    """One broker with users, whose tokens must stay out of its log."""
    site = Site(tmp_path_factory.mktemp("closed"), users=USERS)
    with site.broker() as broker:
        yield site
    assert not [line for line in broker.messages if "0123456789" in line]
