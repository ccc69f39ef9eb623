"""The cluster file's `tls`, `users` and `insecure`.

Two rules hold throughout. No typing mistake gives anybody more rights. And no message quotes text
from `users` that a missing space or a stray comma could have cut from a token.
"""

import hashlib
import json
import unicodedata
from collections.abc import Collection, Mapping
from pathlib import Path

from contrada.covering.filter import Filter
from contrada.errors import FileError, FilterError
from contrada.files.text import read_text
from contrada.files.yaml_document import Place, Value, YamlDocument
from contrada.files.yaml_values import resolve_path
from contrada.protocol.federation import NOTHING
from contrada.protocol.hosts import is_loopback
from contrada.topology.cluster_schema import (
    QuotaSection,
    TlsSection,
    UserSection,
    check_name,
    parse_tokens,
)
from contrada.topology.cluster_variables import VARIABLE, Variables
from contrada.topology.model import NO_QUOTA, Broker, Certificates, Cluster, Quota, User
from contrada.topology.permissions import guarded, unstated_permission

_DIGEST_DIGITS = 12
MAX_COMMON_NAME_SIZE = 64
_MAX_TOKEN_FILE_LENGTH = 65_536
_EXAMPLE_USER = 'NAME: {token: "${VARIABLE}"}'


class SecurityReader:
    """Notes its mistakes in `document`."""

    def __init__(self, document: YamlDocument, variables: Variables, directory: Path) -> None:
        self._document = document
        self._directory = directory
        self._needs_tokens = variables.needs_tokens
        self._complain = document.complain
        self._unset = variables.unset
        self._is_unreadable = variables.is_unreadable

    def certificates(self, value: Value) -> Certificates | None:
        if not self._is_given("tls") or ("tls", "dir") in self._unset:
            return None
        if not isinstance(value, dict):
            self._complain(("tls",), "write tls: {dir: certs}, or remove it")
            return None
        section = self._document.validate(TlsSection, value, ("tls",))
        return Certificates(resolve_path(self._directory, section.dir)) if section else None

    def users(self, value: Value) -> dict[str, User]:
        if not self._is_given("users"):
            return {}
        if not (value and isinstance(value, dict)):
            if not any(place[0] == "users" for place in self._unset):
                self._complain(
                    ("users",),
                    f"name at least one, as in {_EXAMPLE_USER}; without the key, anybody may "
                    "do anything",
                )
            return {}
        users = {name: user for name in value if (user := self._user(name, value[name]))}
        owners: dict[bytes, str] = {}
        for name, user in users.items():
            for token in user.tokens:
                if (owner := owners.setdefault(token.digest, name)) != name:
                    self._complain(
                        ("users", name, "token"), f"{owner} has the same one: give each its own"
                    )
        return users

    def check_shared_secret(self, cluster: Cluster) -> None:
        """Without TLS, brokers know each other by a secret that they derive from tokens."""
        if self._needs_tokens and cluster.users and not (cluster.tls or cluster.insider_token):
            whose = "an admin's" if any(u.admin for u in cluster.users.values()) else "a user's"
            self._complain(
                ("users",),
                f"without tls, brokers prove who they are with {whose} token, and a hash is no "
                'secret: add tls, or give one as "${VARIABLE}" or by token_file',
            )

    def check_file_names(self, brokers: Collection[str]) -> None:
        """Check that the brokers' key files would differ, even on a disk that ignores case."""
        if not self._is_given("tls"):
            return
        owners = {"ca": "the certificate authority"}
        for name in brokers:
            folded = unicodedata.normalize("NFD", name).casefold()
            if (owner := owners.setdefault(folded, name)) != name:
                message = f"its files in tls.dir would collide with those of {owner}: rename it"
                self._complain(("brokers", name), message)
            elif len(name.encode(errors="replace")) > MAX_COMMON_NAME_SIZE:
                message = f"a certificate's name holds {MAX_COMMON_NAME_SIZE} bytes: shorten it"
                self._complain(("brokers", name), message)

    def check_exposure(self, brokers: Mapping[str, Broker], *, insecure: bool) -> None:
        """Refuse an address beyond loopback, unless there are TLS and users, or `insecure`."""
        wanted = {"tls": "tls: {dir: certs}", "users": f"users: {{{_EXAMPLE_USER}}}"}
        missing = [text for key, text in wanted.items() if not self._is_written(key)]
        if insecure or not missing or self._is_unreadable(("insecure",)):
            return
        exposed = []
        for name, broker in brokers.items():
            has_listen = broker.listen or self._is_unreadable(("brokers", name, "listen"))
            for key in ("listen" if has_listen else "address", *broker.gateways):
                place, bound = ("brokers", name, key), getattr(broker, key)
                if bound and not (is_loopback(bound.host) or self._is_unreadable(place)):
                    exposed.append((place, bound))
        if exposed:
            # One fix serves them all.
            (place, bound), *others = exposed
            more = f", like {len(others)} more in this file" if others else ""
            self._complain(
                place,
                f"{bound} is beyond loopback{more}: add {' and '.join(missing)}, or, on a network "
                "that you trust, insecure: true",
            )

    def _user(self, name: str, value: Value) -> User | None:
        place = ("users", name)
        if not isinstance(value, dict):
            self._complain_without_key(place, f"write each user as {_EXAMPLE_USER}")
            return None
        check_name(self._document, place, name)
        keys = quotable(self._document, place, value, UserSection.model_fields)
        section = self._document.validate(UserSection, keys, place)
        if section is None:
            return None
        given = [
            k for k in ("token", "token_file") if k in keys or self._is_unreadable((*place, k))
        ]
        if section.certificate and not self._is_written("tls"):
            self._complain(
                (*place, "certificate"), "add tls: {dir: certs}, whose authority signs it"
            )
        if not (given or section.certificate):
            self._complain(place, 'add token: "${VARIABLE}", or the token itself, or token_file')
        elif given[1:]:
            self._complain(place, "keep either token or token_file: each can hold two tokens")
        token = section.token
        if section.token_file and self._needs_tokens:
            token = self._read_tokens((*place, "token_file"), section.token_file)
        publish = subscribe = unstated_permission(keys)
        if "publish" in keys:
            publish = self._guarded((*place, "publish"), section.publish)
        if "subscribe" in keys:
            subscribe = self._guarded((*place, "subscribe"), section.subscribe.where)
        visible = section.subscribe._selection
        quota = self._quota((*place, "quota"), section.quota) if "quota" in keys else NO_QUOTA
        return User(
            name,
            token,
            publish,
            subscribe,
            section.admin,
            visible=visible,
            quota=quota,
            certificate=section.certificate,
            revoked=section.revoked,
        )

    def _quota(self, place: Place, value: Value) -> Quota:
        if not isinstance(value, dict):
            self._complain(place, "write quota: {events_per_second: 100}, or remove it")
            return NO_QUOTA
        keys = quotable(self._document, place, value, QuotaSection.model_fields)
        section = self._document.validate(QuotaSection, keys, place)
        return Quota(**dict(section)) if section else NO_QUOTA

    def _read_tokens(self, place: Place, name: str) -> str:
        path = resolve_path(self._directory, name)
        try:
            lines = read_text(path, _MAX_TOKEN_FILE_LENGTH).splitlines()
            if not (tokens := [text for line in lines if (text := line.strip())]):
                raise ValueError("it is empty: write the token in it")
            if any(token.startswith("#") or len(token.split()) > 1 for token in tokens):
                # Such a line would be a token, and one that is easy to guess.
                raise ValueError("write only a token or a hash on a line, with no comment or space")
            return parse_tokens(tokens)
        except (FileError, ValueError) as error:
            self._complain(
                place, str(error) if isinstance(error, FileError) else f"{path}: {error}"
            )
            return ""

    def _guarded(self, place: Place, permission: Filter) -> Filter:
        """The guard is one more condition, which may take a filter past a limit."""
        try:
            return guarded(permission)
        except FilterError as error:
            self._complain(place, str(error).partition("\n")[0])
            return NOTHING

    def _complain_without_key(self, place: Place, message: str) -> None:
        self._complain(place[:-1], message, self._document.line(place))

    def _is_written(self, key: str) -> bool:
        return isinstance(self._document.data, dict) and key in self._document.data

    def _is_given(self, key: str) -> bool:
        return self._is_written(key) and (key,) not in self._unset


def quotable(
    document: YamlDocument, place: Place, value: dict[str, Value], known: Collection[str]
) -> dict[str, Value]:
    """Without the keys that may be part of a secret."""
    keys = {}
    for key, setting in value.items():
        if key in known or (key.isidentifier() and setting is not None):
            keys[key] = setting
        else:
            message = (
                "unknown key: put a space after each colon, and quote a value that has a comma"
            )
            document.complain(place, message, document.line((*place, key)))
    return keys


def digest_of(settings: Value) -> str:
    """Hash a valid file before its variables are expanded, leaving out every secret."""

    def without_tokens(value: Value, place: Place) -> Value:
        match value, place:
            case dict(keys), _:
                return {key: without_tokens(item, (*place, key)) for key, item in keys.items()}
            case tokens, ("users", _, "token") | ("webhooks", _, "url" | "secret"):
                return [name for name, _ in VARIABLE.findall(str(tokens))]
        return value

    text = json.dumps(without_tokens(settings, ()), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_DIGITS]
