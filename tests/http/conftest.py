import pytest

from tests.forking import run
from tests.http.browser import open_chromium, open_firefox
from tests.http.page import Page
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


@pytest.fixture(scope="session")
def trusted(tmp_path_factory):
    """The `tls` of a site with the broker `a`, whose `ca.pem` the browsers trust."""
    site = Site(tmp_path_factory.mktemp("trusted"), tls={"dir": "certs"})
    assert run("certs", site.path).returncode == 0
    return {"dir": str(site.authority.parent)}


@pytest.fixture(scope="session")
def chromium(tmp_path_factory, trusted):
    with open_chromium(tmp_path_factory.mktemp("home"), f"{trusted['dir']}/ca.pem") as browser:
        yield browser


@pytest.fixture
def firefox(tmp_path_factory, trusted):
    with open_firefox(tmp_path_factory.mktemp("home"), f"{trusted['dir']}/ca.pem") as browser:
        yield browser


@pytest.fixture
def browser(request):
    """Chromium, unless the test names another. No page may have thrown an exception."""
    running = request.getfixturevalue(getattr(request, "param", "chromium"))
    yield running
    running.get("about:blank")
    assert running.take_errors() == []


@pytest.fixture
def page(browser):
    return Page(browser)
