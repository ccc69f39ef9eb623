"""The arguments of `cluster`, checked and made into what a cluster file would give."""

import dataclasses
import math
import os
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any, TypeVar

from contrada.client.api import arguments
from contrada.client.api.connect_options import token
from contrada.client.api.selecting import as_filter, as_query
from contrada.covering.query import Query, as_permission
from contrada.errors import InputError
from contrada.protocol.limits import (
    DISK_RETENTION,
    EVENT_SIZE_CEILING,
    MEMORY_RETENTION,
    Limits,
    Retention,
)
from contrada.protocol.queues import ACK_TIMEOUT_SECONDS, MAX_QUEUE_SIZE, MAX_TRIES
from contrada.topology.cluster_data import means_memory
from contrada.topology.cluster_mirrors import mirror_mistakes, mirrors_from_python
from contrada.topology.cluster_schema import parse_name
from contrada.topology.model import NO_QUOTA, Broker, Link, Queue, Quota, User
from contrada.topology.permissions import guarded, unstated_permission
from contrada.topology.shape import components
from contrada.units import format_size, parse_duration, parse_size

Folder = str | os.PathLike[str]
_Settings = TypeVar("_Settings", Limits, Quota, Retention)


def names(given: tuple[object, ...]) -> list[str]:
    found: list[str] = []
    for name in given:
        if not isinstance(name, str):
            raise InputError(f"name each broker by itself, as in cluster('a', 'b'), not {name!r}")
        if name in found:
            raise InputError(f"the broker {name!r} is named twice")
        found.append(_name(name))
    return found or ["local"]


def _name(given: object) -> str:
    if not isinstance(given, str):
        raise InputError(f"a name is text, not {given!r}")
    try:
        return parse_name(given)
    except ValueError as error:
        raise InputError(str(error)) from None


def links(given: Iterable[tuple[str, str]] | None, names: list[str]) -> tuple[Link, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable | None):
        raise InputError(f"links is a list of pairs, as in [('a', 'b')], not {given!r}")
    joined: dict[frozenset[str], Link] = {}
    for pair in pairwise(names) if given is None else given:
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2
        if not (is_pair and pair[0] != pair[1] and all(name in names for name in pair)):
            raise InputError(f"the link {pair!r} must be a pair of two of the brokers {names}")
        if frozenset(pair) in joined:
            raise InputError(f"the link {pair!r} is given twice")
        joined[frozenset(pair)] = Link(*pair)
    joint, *apart = components(names, joined.values())
    if apart:
        raise InputError(f"no link joins {apart[0]} to {joint}: add one")
    return tuple(joined.values())


def brokers(
    names: list[str],
    limits: Mapping[str, Any] | None,
    data_dir: Folder | Mapping[str, Folder] | None,
    retention: Mapping[str, Any] | None,
) -> list[Broker]:
    folders, chosen = _folders(data_dir, names), _settings("limits", limits, Limits())
    if chosen.max_event_size > EVENT_SIZE_CEILING:
        raise InputError(f"limits.max_event_size is at most {format_size(EVENT_SIZE_CEILING)}")
    return [
        Broker(
            name,
            limits=chosen,
            data_dir=arguments.path("data_dir", folders[name]) if name in folders else None,
            retention=_settings(
                "retention", retention, DISK_RETENTION if name in folders else MEMORY_RETENTION
            ),
        )
        for name in names
    ]


def with_mirrors(
    brokers: list[Broker], links: tuple[Link, ...], given: Mapping[str, Any] | None
) -> list[Broker]:
    if not isinstance(given, Mapping | None):
        raise InputError("mirrors maps a broker's name to its mirrors, as in {'a': ['b']}")
    found = {each.name: each for each in brokers}
    for origin, value in (given or {}).items():
        mirrors = mirrors_from_python(origin, value)
        for name in (origin, *(each.broker for each in mirrors)):
            if name not in found:
                raise InputError(f"mirrors names {name!r}, which is not among {list(found)}")
            if found[name].data_dir is None:
                raise InputError(f"mirrors names {name!r}, which needs a disk: give data_dir")
        found[origin] = dataclasses.replace(found[origin], mirrors=mirrors)
        if mistake := next(mirror_mistakes(found[origin], found, links), None):
            raise InputError(mistake)
    return list(found.values())


def _folders(
    data_dir: Folder | Mapping[str, Folder] | None, names: list[str]
) -> Mapping[str, Folder]:
    if data_dir is None or (isinstance(data_dir, str) and means_memory(data_dir)):
        return {}
    if not isinstance(data_dir, Mapping):
        return {name: arguments.path("data_dir", data_dir) / name for name in names}
    for name in data_dir:
        if name not in names:
            raise InputError(f"data_dir names {name!r}, which is not among the brokers {names}")
    return data_dir


def users(given: Mapping[str, Mapping[str, Any]] | None) -> dict[str, User]:
    keys = {"token", "publish", "subscribe", "admin", "quota"}
    if not isinstance(given, Mapping | None):
        raise InputError("users maps each name to its keys, as in {'ops': {'token': 'secret'}}")
    found = {}
    for name, each in (given or {}).items():
        if not (isinstance(each, Mapping) and each.get("token") and keys.issuperset(each)):
            raise InputError(
                f"users.{name} takes a token, and perhaps publish, subscribe, admin or quota"
            )
        unstated = unstated_permission([key for key in each if each[key] is not None])
        rights, visible = dict(each), None
        if isinstance(query := as_query(each.get("subscribe")), Query):
            rights["subscribe"], visible = query.where, as_permission(query)._selection
        publish, subscribe = (
            unstated if rights.get(key) is None else guarded(as_filter(rights[key]))
            for key in ("publish", "subscribe")
        )
        found[name] = User(
            name,
            token(each["token"]),
            publish,
            subscribe,
            arguments.flag("admin", each.get("admin", False)),
            visible=visible,
            quota=_settings(f"users.{name}.quota", each.get("quota"), NO_QUOTA),
        )
    return found


def queues(given: Mapping[str, Mapping[str, Any]] | None, names: list[str]) -> dict[str, Queue]:
    keys = {"broker", "filter", "ack_timeout", "max_tries", "max_size"}
    if not isinstance(given, Mapping | None):
        raise InputError("queues maps each name to its keys, as in {'jobs': {'filter': 'n > 0'}}")
    found = {}
    for name, each in (given or {}).items():
        _name(name)
        if not (isinstance(each, Mapping) and "filter" in each and keys.issuperset(each)):
            raise InputError(
                f"queues.{name} takes a filter, and perhaps broker, ack_timeout, max_tries "
                "or max_size"
            )
        if (home := each.get("broker", names[0])) not in names:
            raise InputError(f"queues.{name} names {home!r}, which is not among {names}")
        timeout = each.get("ack_timeout", ACK_TIMEOUT_SECONDS)
        seconds = parse_duration(timeout) if isinstance(timeout, str) else timeout
        size = each.get("max_size", MAX_QUEUE_SIZE)
        found[name] = Queue(
            name,
            home,
            as_filter(each["filter"]),
            arguments.period("ack_timeout", seconds),
            arguments.count("max_tries", each.get("max_tries", MAX_TRIES), least=1),
            arguments.count(
                "max_size", parse_size(size) if isinstance(size, str) else size, least=1
            ),
        )
    return found


def _settings(what: str, given: Mapping[str, Any] | None, defaults: _Settings) -> _Settings:
    keys = [field.name for field in dataclasses.fields(defaults)]
    if not isinstance(given, Mapping | None) or any(key not in keys for key in given or ()):
        raise InputError(f"{what} is a mapping that takes {', '.join(keys)}, not {given!r}")
    changes: dict[str, Any] = {}
    for key, value in (given or {}).items():
        name = f"{what}.{key}"
        if isinstance(getattr(defaults, key), float):
            seconds = parse_duration(value) if isinstance(value, str) else value
            changes[key] = float(arguments.seconds(name, seconds))
            if not 0 < changes[key] < math.inf:
                raise InputError(f"{name} must be finite and longer than 0 s, not {value!r}")
        else:
            is_text_size = isinstance(value, str) and ("size" in key or "bytes" in key)
            changes[key] = arguments.count(name, parse_size(value) if is_text_size else value, 1)
    return dataclasses.replace(defaults, **changes)
