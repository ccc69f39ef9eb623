"""What an EventSource shows in its URL, as it can send no header, and URLs get written down.

A ticket lets its bearer read one filter as one user, until it expires. It is signed with the user's
token, so that any broker can check it, and it dies with the token.
"""

import hmac
import re
import time

from starlette.exceptions import HTTPException

from contrada.covering.query import Query
from contrada.topology.model import Cluster, User

USUAL_SECONDS = 12 * 3600
LONGEST_SECONDS = 7 * 86400

_FORM = re.compile(r"([0-9]{1,12})\.[0-9a-f]{32}")


def issue(cluster: Cluster, user: User, filter: Query, expires_at: int) -> str:
    claim = f"ticket\n{cluster.name}\n{expires_at}\n{filter}".encode()
    return f"{expires_at}.{hmac.digest(user.token.encode(), claim, 'sha256')[:16].hex()}"


def redeem(cluster: Cluster, ticket: str, filter: Query) -> tuple[str, float]:
    """The token that it stands for, and the seconds that it has left."""
    if (form := _FORM.fullmatch(ticket)) and (left := int(form[1]) - time.time()) > 0:
        if not cluster.users:
            return "", left
        for user in cluster.users.values():
            if user.token and hmac.compare_digest(
                issue(cluster, user, filter, int(form[1])), ticket
            ):
                return user.token, left
    raise HTTPException(
        401,
        "the ticket has expired, or is not for this filter: get another from POST /tickets",
        {"www-authenticate": "Bearer"},
    )
