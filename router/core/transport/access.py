"""Who is let in, and as what.

A connection's rights never change. If a reload changes a user, or takes away the token that was
shown, the client is disconnected, and comes back under the new terms.

Tokens are compared only by their digests, so the time that it takes tells nothing about them.
"""

from dataclasses import replace

from contrada.protocol.federation import PEER
from contrada.protocol.tls import USER
from contrada.topology.model import Cluster, User
from contrada.topology.tokens import digest_of

ANYBODY = User("", "", admin=True)
"""Every client of a cluster with no users."""
INSIDER = User("a broker's operator", "", admin=True)


class DeniedError(Exception):
    pass


def certified_user(cluster: Cluster, certified: str | None) -> User | None:
    """The user that a certificate names, if it names one. Raises DeniedError if it will not do."""
    if not (cluster.users and certified and certified.startswith(USER)):
        return None
    name, _, serial = certified.removeprefix(USER).rpartition("/")
    if not ((user := cluster.users.get(name)) and user.certificate):
        raise DeniedError(f"the cluster file has no user {name!r} with certificate: true")
    if serial in user.revoked:
        raise DeniedError(f"the certificate {serial} of user {name!r} is revoked")
    return user


class Access:
    def __init__(self, cluster: Cluster, broker: str = "") -> None:
        """Peers are let in only by their own `broker`."""
        self._peers = {PEER + name: p.as_user() for name, p in cluster.peers_of(broker).items()}
        self.own_token = cluster.insider_token
        self._cluster = cluster
        self._own_digests = set(map(digest_of, self.own_token.split()))
        self._by_digest = {
            digest: replace(user, token=token.text or token.hashed)
            for user in cluster.users.values()
            for token in user.tokens
            for digest in (token.digest, digest_of(token.stand_in))
        }
        for user in cluster.users.values():
            self._by_digest[digest_of(user.stand_in)] = replace(user, token="")

    def user_for(self, token: str, certified: str | None) -> User:
        """Who a client is, by its token and the name in its certificate, or DeniedError.

        Of the user's tokens, the answer has only the one that was shown.
        """
        if certified and certified.startswith(PEER):
            return self._peer(certified)
        if token.startswith(PEER) and not (self._cluster.users or self._cluster.tls):
            # Without TLS it is taken at its word, which gets it less than saying nothing would.
            return self._peer(token)
        if not self._cluster.users:
            return ANYBODY
        if user := self._by_digest.get(digest_of(token)):
            return user
        if certified in self._cluster.brokers or self._is_own(token):
            return INSIDER
        if token:
            raise DeniedError("the token is not that of any user")
        if user := certified_user(self._cluster, certified):
            return replace(user, token="")
        raise DeniedError("this cluster needs a token: give token=, --token or CONTRADA_TOKEN")

    def _peer(self, name: str) -> User:
        if name not in self._peers:
            raise DeniedError("its file does not have that cluster under peers, with this broker")
        return self._peers[name]

    def still_admits(self, user: User) -> bool:
        """Whether a user of an earlier cluster file has the same rights in this one."""
        if user.peer:
            return self._peers.get(user.name) == user
        if user is ANYBODY:
            return not self._cluster.users
        if user is INSIDER:
            return True
        now = self._by_digest.get(user.tokens[0].digest if user.token else digest_of(user.stand_in))
        return now is not None and replace(now, token=user.token) == user

    def check_dialler(self, name: str, token: str, certified: str | None) -> None:
        """Raise DeniedError unless the broker that has dialled us is who it says."""
        self.check_certificate(name, certified)
        if self.own_token and not self._is_own(token):
            raise DeniedError(
                f"it claims to be broker {name!r}, but does not know this cluster's tokens: "
                "without TLS, linked brokers need the same users"
            )

    def check_certificate(self, name: str, certified: str | None) -> None:
        """With TLS, raise DeniedError unless the certificate is that of this broker."""
        if self._cluster.tls and certified != name:
            shown = "no certificate" if certified is None else f"the certificate of {certified!r}"
            raise DeniedError(f"it should be broker {name!r}, but shows {shown}")

    def _is_own(self, token: str) -> bool:
        return not self._own_digests.isdisjoint(map(digest_of, token.split(maxsplit=1)))
