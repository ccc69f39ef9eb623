"""What an EventSource shows in its URL, as it can send no header, and URLs get written down.

A ticket lets its bearer read one filter as one user, until it expires. It is signed with the user's
token, so that any broker can check it, and it dies with the token. A token of which the file has
only the hash is no secret to sign with, so its tickets are good only in the process that made them.
"""

import hmac
import re
import time

from starlette.exceptions import HTTPException

from contrada.covering.query import Query
from contrada.topology.model import Cluster, User
from contrada.topology.tokens import Token

USUAL_SECONDS = 12 * 3600
LONGEST_SECONDS = 7 * 86400

_FORM = re.compile(r"([0-9]{1,12})\.[0-9a-f]{32}")


def issue(cluster: Cluster, user: User, filter: Query, expires_at: int) -> str:
    """`user` has only the token that the request came with."""
    return _signed(cluster, next(iter(user.tokens), None), filter, expires_at)


def _signed(cluster: Cluster, token: Token | None, filter: Query, expires_at: int) -> str:
    key = (token.text or token.stand_in).encode() if token else b""
    claim = f"ticket\n{cluster.name}\n{expires_at}\n{filter}".encode()
    return f"{expires_at}.{hmac.digest(key, claim, 'sha256')[:16].hex()}"


def redeem(cluster: Cluster, ticket: str, filter: Query) -> tuple[str, float]:
    """A token with the rights that it stands for, and the seconds that it has left."""
    if (form := _FORM.fullmatch(ticket)) and (left := int(form[1]) - time.time()) > 0:
        if not cluster.users:
            return "", left
        for token in (token for user in cluster.users.values() for token in user.tokens):
            if hmac.compare_digest(_signed(cluster, token, filter, int(form[1])), ticket):
                return token.text or token.stand_in, left
    raise HTTPException(
        401,
        "the ticket has expired, or is not for this filter: get another from POST /tickets",
        {"www-authenticate": "Bearer"},
    )
