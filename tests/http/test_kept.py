"""Readers keep event ids and tickets through an upgrade, so these must always be understood."""

from contrada import Filter
from contrada.client.core.receiving.cursor import Start
from contrada.gateways.http import tickets
from contrada.gateways.http.bookmarks import Bookmark
from contrada.protocol.instant import Instant
from contrada.topology.model import Cluster, User

EVENT_ID = "1.oYLR44cbAAYKJBgeQAD29BplU_FkgYJhYQOCg2ZhIWhpZ2gDCYNhYgQYMoGCQqvNgwcKFA.2"
TICKET = "99999999999.1f6845ec67ed7ecaab3862d1842e5050"


def test_an_event_id_of_version_1():
    now = Instant(5000.0, 1_700_001_000.0)
    bookmark = Bookmark("test", Start(now.steady), now)
    assert bookmark.restore(EVENT_ID, now, bool) == []
    assert bookmark.cursor.positions == {"test/a!high": (3, 9), "test/b": (4, 52)}
    assert bookmark.cursor.spans.by_publisher == {"abcd": [[7, 10, 22]]}
    assert (bookmark.start.steady, bookmark.running) == (4000.0, [("a", 3)])
    assert bookmark.served_wall == 1_700_000_100


def test_a_ticket():
    cluster = Cluster("test", {}, users={"u": User("u", "secret")})
    assert tickets.redeem(cluster, TICKET, Filter("price<100"))[0] == "secret"
