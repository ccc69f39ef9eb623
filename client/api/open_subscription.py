"""Opening the kind of subscription that the filters and options call for."""

import contextlib
import dataclasses
from collections.abc import Iterable
from functools import partial
from typing import Any

from contrada.client.api import cluster_cursors, surveys
from contrada.client.api.composite import CompositeSubscription
from contrada.client.api.handles import Opening
from contrada.client.api.patterns import Plan
from contrada.client.api.processing import ProcessedSubscription
from contrada.client.api.selecting import FilterLike, as_query, class_of
from contrada.client.api.subscribe_options import SubscribeOptions, spec_of
from contrada.client.api.subscription import Subscription
from contrada.client.core import fields
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.state import ClusterCursor
from contrada.client.driving.driver import Driver
from contrada.covering.filter import Filter
from contrada.covering.query import Query
from contrada.errors import DisconnectedError, FilterError, InputError
from contrada.protocol.frames import CLOCK

_NO_OPTIONS = spec_of({})


def open_subscription(
    driver: Driver,
    filters: Iterable[FilterLike | Query],
    pattern: Plan | None,
    options: SubscribeOptions,
) -> Opening[Subscription[Any]]:
    spec = spec_of(options)
    if pattern:
        _check_for_pattern(spec)

    async def open() -> Subscription[Any]:
        texts, kinds = await _parse(driver, filters)
        classes = _classes(pattern, kinds)
        # A removal has no attributes to build an instance from.
        terms = dataclasses.replace(spec, removals=False) if classes else spec
        terms = await _with_start(driver, terms)
        is_new_in_cluster = terms.store is not None and terms.store.record is None
        inbox, request = driver.subscribe(texts, terms)
        subscription: Subscription[Any]
        if pattern:
            subscription = CompositeSubscription(driver, inbox, pattern, options)
        elif classes or options.get("accept") is not None:
            subscription = ProcessedSubscription(driver, inbox, classes, options)
        else:
            subscription = Subscription(driver, inbox)
        await subscription._confirm(request)
        if is_new_in_cluster:
            await subscription._confirm(cluster_cursors.first_save(driver, inbox))
        return subscription

    return Opening(open)


def open_plain(driver: Driver, query: Filter | Query) -> Opening[Subscription[Any]]:
    """The same with no options, at less cost, as a program may open a million."""
    return Opening(partial(_open_plain, driver, str(query)))


async def _open_plain(driver: Driver, text: str) -> Subscription[Any]:
    if not driver.session.welcome:
        await driver.yield_now()  # There will be no answer to wait for.
    inbox, request = driver.subscribe([text], _NO_OPTIONS)
    return await Subscription(driver, inbox)._confirm(request)


async def _with_start(driver: Driver, spec: SubscriptionSpec) -> SubscriptionSpec:
    if spec.durable is None:
        return await with_clocks(driver, spec)
    spec = dataclasses.replace(spec, is_listed=True)
    if not driver.session.subscribing.has_state:
        # The clocks come first. If two processes make one name at once, then the start of either
        # is before the other's `subscribe` has returned.
        spec = await with_clocks(driver, dataclasses.replace(spec, store=ClusterCursor(None)))
        assert spec.durable is not None
        store = await cluster_cursors.load(driver, spec.durable)
        if store.record is not None and not spec.current:
            spec = dataclasses.replace(spec, clocks=None, running=None)
        return dataclasses.replace(spec, store=store)
    return await with_clocks(driver, spec)


async def with_clocks(driver: Driver, spec: SubscriptionSpec) -> SubscriptionSpec:
    """Ask the brokers where state ends, or where a new durable subscription begins."""
    is_new = bool(spec.tracker and spec.tracker.is_new)
    if spec.durable is not None:
        spec = dataclasses.replace(spec, asks_clocks=spec.since_microseconds is None)
        is_new = bool(spec.store) or driver.call(driver.session.subscribing.is_new, spec.durable)
    if (spec.current or (is_new and not spec.looks_back)) and not spec.local:
        with contextlib.suppress(DisconnectedError):
            _, reports = await surveys.ask(driver, CLOCK)
            return spec.with_clocks(reports)
    return spec


async def _parse(
    driver: Driver, filters: Iterable[FilterLike | Query]
) -> tuple[list[str], set[type | None]]:
    """Only the text is kept, as a million parsed filters would fill the memory."""
    texts: list[str] = []
    kinds: set[type | None] = set()
    for filter in filters:
        try:
            texts.append(str(as_query(filter)))
        except FilterError as error:
            error.add_note(f"This is filter {len(texts)} of the list, counting from 0.")
            raise
        kinds.add(class_of(filter))
        if driver.should_yield:
            await driver.yield_now()
    return texts, kinds


def _classes(pattern: Plan | None, kinds: set[type | None]) -> list[type]:
    """The classes to build, once they are checked. None is the kind of a plain filter."""
    classes = [kind for kind in kinds if kind]
    if classes and None in kinds:
        raise InputError("subscribe_many takes classes, or else filters: subscribe to each apart")
    for kind in filter(None, pattern.classes if pattern else classes):
        fields.check(kind)
    return classes


def _check_for_pattern(spec: SubscriptionSpec) -> None:
    if spec.durable is not None:
        raise InputError(
            "a pattern cannot have durable=, as its partial matches live only in memory: "
            "resume with since="
        )
    for options, is_given in (
        ("set_aside=", spec.mailbox),
        ("current=", spec.current),
        ("latest_by= or min_interval=", spec.conflation),
    ):
        if is_given:
            raise InputError(f"a pattern cannot have {options}, as it needs every event, in order")
