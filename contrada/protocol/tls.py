"""TLS as a transformation of bytes, so that a socket is written to in the same way with it."""

import hashlib
import ssl
from typing import Any

from contrada.errors import TlsError

FIRST_BYTE = 0x16
"""Every handshake starts with it. As the start of a frame, it would announce 369 MB."""

USER = "user/"
"""A user's certificate stands for `user/NAME/SERIAL`, which is no broker's name, and no peer's."""

_RECORD_SIZE = 16 * 1024
_UNTRUSTED = "its certificate is not from the certificate authority that is trusted here"
# By OpenSSL's numbers for why a certificate does not verify.
_THEIR_FAULTS = {
    7: _UNTRUSTED,
    9: "its certificate is not valid yet: check both clocks",
    10: "its certificate has expired",
    18: _UNTRUSTED,
    19: _UNTRUSTED,
    20: _UNTRUSTED,
    21: _UNTRUSTED,
}
_DISTRUSTED = "it does not trust the certificate authority of our certificate"
_REASONS = {
    "WRONG_VERSION_NUMBER": "it does not use TLS",
    "RECORD_LAYER_FAILURE": "it does not use TLS, or the data was damaged",
    "TLSV1_ALERT_UNKNOWN_CA": _DISTRUSTED,
    "TLSV1_ALERT_DECRYPT_ERROR": _DISTRUSTED,
    "SSLV3_ALERT_CERTIFICATE_EXPIRED": "it says that our certificate has expired",
    "SSLV3_ALERT_BAD_CERTIFICATE": "it refuses our certificate",
}


class PeerContext(ssl.SSLContext):
    """Trusts somebody else's authority, which has no say in what its holders are called here."""

    guest: str


def peer_server_name(cluster: str) -> str:
    """The server name that a cluster asks its peers for, so that they know whom to trust."""
    return f"{hashlib.sha256(cluster.encode()).hexdigest()[:32]}.peer.contrada.invalid"


class Tls:
    """One end of a connection. After any call, `encrypt` may have something to send."""

    def __init__(self, context: ssl.SSLContext, *, dials: str | None = None) -> None:
        """`dials` is the host that was dialled. The end that accepted has none."""
        self.established = False
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._ssl = context.wrap_bio(self._incoming, self._outgoing, dials is None, dials)
        self._early = b""
        self._failed = False
        self.decrypt(b"")

    @property
    def has_output(self) -> bool:
        return bool(self._outgoing.pending or (self._early and self.established))

    @property
    def certificate(self) -> dict[str, Any]:
        """The other end's, verified. Empty if it showed none."""
        return dict(self._ssl.getpeercert() or {})

    @property
    def certified_name(self) -> str | None:
        # A resumed session's certificate may have been verified by another authority.
        if self._ssl.session_reused or not self.certificate:
            return None
        if isinstance(context := self._ssl.context, PeerContext):
            return context.guest
        fields = [field for group in self.certificate.get("subject", ()) for field in group]
        names = [value for key, value in fields if key == "commonName"]
        users = [value for key, value in fields if key == "userId"]
        if len(users) == 1 and not names:
            return f"{USER}{users[0]}/{int(self.certificate['serialNumber'], 16):X}"
        # With a slash, it could pass for a user's or a peer's.
        return names[0] if len(names) == 1 and "/" not in names[0] else None

    def encrypt(self, data: bytes) -> bytes:
        """What is given before the handshake is over waits for that."""
        self._early += data
        if self._early and self.established and not self._failed:
            self._ssl.write(self._early)
            self._early = b""
        return self._outgoing.read()

    def decrypt(self, data: bytes | memoryview) -> bytes:
        """Raises TlsError, with the reason in plain words."""
        self._incoming.write(data)
        pieces = []
        try:
            if not self.established:
                self._ssl.do_handshake()
                self.established = True
            while piece := self._ssl.read(_RECORD_SIZE):
                pieces.append(piece)
            self._failed = True
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            self._failed = True
            raise TlsError(f"TLS failed: {_explain(error)}") from None
        return b"".join(pieces)


def _explain(error: ssl.SSLError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return _THEIR_FAULTS.get(error.verify_code, error.verify_message)
    reason = getattr(error, "reason", None) or str(error)
    return _REASONS.get(reason, reason.lower().replace("_", " "))
