"""The cluster file's settings as text, for a broker that joins without the file.

They hold no token, only hashes, and no path. Fields go by name, so one that a later version adds
is ignored, and one that it lacks has its default.
"""

import dataclasses
import json
import types
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from contrada.covering.filter import Filter
from contrada.covering.language.selection import Selection
from contrada.errors import Error, ProtocolError
from contrada.protocol.address import Address
from contrada.topology.model import Broker, Cluster
from contrada.topology.strategy import Strategy, parse_strategy

_PARSERS: dict[object, Any] = {
    Address: Address.parse,
    Filter: Filter,
    Selection: lambda paths: Selection(map(tuple, paths)),
    Strategy: parse_strategy,
}


def encode_settings(cluster: Cluster) -> str:
    brokers = {
        name: Broker(name, each.address, transit=each.transit, mirrors=each.mirrors)
        for name, each in cluster.brokers.items()
        if not each.has_joined
    }
    users = {
        name: dataclasses.replace(user, token="\n".join(token.hashed for token in user.tokens))
        for name, user in cluster.users.items()
    }
    shared = dataclasses.replace(
        cluster, brokers=brokers, users=users, given_token=cluster.insider_token
    )
    return json.dumps(_plain(shared), sort_keys=True)


@lru_cache(maxsize=2)
def decode_settings(text: str) -> Cluster:
    try:
        cluster: Cluster = _typed(Cluster, json.loads(text))
    except (Error, AttributeError, TypeError, ValueError) as error:
        raise ProtocolError(f"the cluster's settings cannot be read: {error}") from None
    return cluster


def _plain(value: Any) -> Any:
    match value:
        case Address() | Filter():
            return str(value)
        case Strategy():
            return value.name
        case Path():
            return None
        case Mapping():
            return {key: _plain(each) for key, each in value.items()}
        case tuple() | frozenset():
            return list(map(_plain, value if isinstance(value, tuple) else sorted(value)))
    if dataclasses.is_dataclass(value):
        fields = (each for each in dataclasses.fields(value) if each.metadata.get("shared", True))
        return {each.name: _plain(getattr(value, each.name)) for each in fields}
    return value


def _typed(hint: Any, value: Any) -> Any:
    origin, parts = get_origin(hint), get_args(hint)
    if value is None:
        return None
    if hint in _PARSERS:
        return _PARSERS[hint](value)
    if origin is types.UnionType:
        return _typed(parts[0], value)
    if origin is Mapping:
        return {key: _typed(parts[1], each) for key, each in value.items()}
    if origin in (tuple, frozenset):
        return origin(_typed(parts[0], each) for each in value)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        hints = _hints_of(hint)
        return hint(**{key: _typed(hints[key], value[key]) for key in value.keys() & hints})
    return value


_hints_of = lru_cache(get_type_hints)
