"""Durable subscriptions: loading, saving and deleting their cursors, and listing those away.

- A name is its user's own. No event carries a cursor, so no subscription or peer can see one.
- A name is new only if every broker says that it has no cursor.
- Whoever loaded a name last holds it, from its first save on. An earlier holder is ended.
- A save is stored here. It spreads at once as a subscription opens or closes, and otherwise later.
- A cursor that is in a state file has a row too, only to be listed. That row expires.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from contrada.protocol import cbor
from contrada.protocol.commands import DeleteDurable
from contrada.protocol.frames import (
    Claim,
    Done,
    Ended,
    LoadCursor,
    Report,
    SaveCursor,
    Survey,
    Unsubscribe,
)
from contrada.protocol.layouts import reader
from contrada.protocol.limits import MIB
from contrada.router.core.features.cursors.counting import Reader
from contrada.router.core.features.cursors.lag import Subject, filter_texts, pared, shown
from contrada.router.core.features.cursors.table import SPREAD, Durable, Key, Table, Terms
from contrada.router.core.overlay.link import TreeLink
from contrada.router.core.overlay.surveys import PATIENCE_SECONDS, Poll
from contrada.router.core.parts import Parts
from contrada.router.core.queries.status import timestamp
from contrada.router.core.sessions.clients import Client, Subscription

LOAD = "cursor"
"""The topic of the survey that asks every broker for one row."""

_SPREAD_SECONDS = 30.0
_EXPIRY_SECONDS = 3600.0
# For each user.
_MAX_KEPT_SIZE, _MAX_LISTED_SIZE = 16 * MIB, 2 * MIB
_LAST_GENERATION = 2**62 - 1
_read_key = reader(Key)


class Durables:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._context = parts, parts.context
        self._table = Table(parts, self._end_earlier_holder)
        self._open: dict[Key, tuple[Subscription, Claim | None]] = {}
        self._opened_by: dict[Client, dict[Key, None]] = {}
        self._unspread: dict[Key, None] = {}
        self._context.scheduler.every(_EXPIRY_SECONDS, self._expire)

    # For clients

    def on_load(self, client: Client, frame: LoadCursor) -> None:
        client.begin_request()
        key, on_disk = Key(client.user.name, frame.name, ""), dict[str, bool]()

        def on_report(report: Report) -> None:
            self._table.merge(filter(None, [report.facts.get("row")]))
            on_disk[report.broker] = bool(report.facts.get("on_disk"))

        self._parts.surveys.answer(
            Poll(on_report, partial(self._answer_load, client, frame, key, on_disk)),
            Survey(0, LOAD, 0, arguments=list(key)),
            self._facts(key),
            within_seconds=PATIENCE_SECONDS,
        )

    def on_save(self, client: Client, frame: SaveCursor) -> None:
        client.begin_request()
        key = Key(client.user.name, frame.name, "" if frame.claim else frame.durable or "?")
        subscription, old = client.subscriptions.get(frame.subscription), self._table.rows.get(key)
        row = self._row(client, frame, key, subscription)
        if refusal := self._refusal(client, frame, row):
            self._parts.clients.refuse(client, frame.request, refusal)
            return
        assert row
        is_opening = self._open.get(key, [None])[0] is not subscription
        self._table.put(row)
        if subscription and not frame.is_closed:
            self._open[key] = subscription, frame.claim
            self._opened_by.setdefault(client, {})[key] = None
        elif key in self._open and self._open[key][0].client is client:
            del self._open[key], self._opened_by[client][key]
        has_moved = not old or old.broker != row.broker
        self._commit(
            key, is_opening or has_moved or frame.is_closed, partial(self._confirm, client, frame)
        )

    def on_unsubscribe(self, client: Client, request: Unsubscribe) -> None:
        """A client has deleted one from its state file."""
        if request.durable:
            ours = (client.user.name, request.durable)
            keys = [key for key in self._table.rows if (key.user, key.identity) == ours]
            self._table.spread(self._delete(keys))

    def on_client_left(self, client: Client) -> None:
        for key in self._opened_by.pop(client, ()):
            if key in self._open and self._open[key][0].client is client:
                del self._open[key]
                if key in self._table.rows:
                    self._commit(key, True, lambda _: None)

    # For admins

    def on_delete(self, command: DeleteDurable, by: str) -> dict[str, Any]:
        named = [r for r in self._table.rows.values() if r.done and r.key.name == command.name]
        found = [row for row in named if row.key.user == command.user]
        if found:
            whose = f" of user {command.user!r}" if command.user else ""
            message = f"the durable subscription {command.name!r}{whose} was deleted by {by}"
            self._context.log("info", message)
            self._delete([row.key for row in found])
        return {
            "deleted": {
                r.key.identity: {"cursor": _kind(r.key), "filter": r.terms.shown} for r in found
            },
            "users": sorted({row.key.user for row in named}),
        }

    def open_here(self) -> dict[Subscription, dict[str, Any]]:
        """What each adds to its row of lag."""
        return {
            each: {"name": key.name, "cursor": _kind(key)}
            for key, (each, _) in self._open.items()
            if self._is_open(key)
        }

    def away(self, name: str) -> list[Subject]:
        """Those that were last here. The first broker in reach also lists those of the others."""
        context, reached = self._context, self._parts.membership.tree.members
        is_first = context.name == min(reached, default=context.name)
        rows = [
            row
            for key, row in self._table.rows.items()
            if row.done and name in ("", key.name, row.client) and not self._is_open(key)
            if row.broker == context.name or (is_first and row.broker not in reached)
        ]
        return list(map(self._subject, sorted(rows, key=lambda row: row.saved_at)))

    # For other brokers

    def on_survey(self, link: TreeLink, survey: Survey) -> bool:
        if survey.topic == LOAD:
            facts = self._facts(_read_key(survey.arguments))
            self._parts.surveys.answer(link.connection, survey, facts)
        elif survey.topic == SPREAD:
            self._table.on_survey(link, survey)
        return survey.topic in (LOAD, SPREAD)

    def on_link_joined(self, link: TreeLink) -> None:
        self._table.spread(list(self._table.rows.values()), links=[link])

    def _facts(self, key: Key) -> dict[str, Any] | None:
        """A broker that waits for its mirrors may yet get a row back, and so says nothing."""
        if self._parts.membership.own.is_syncing:
            return None
        row = self._table.rows.get(key)
        return {"row": row and cbor.encode(row), "on_disk": self._context.is_durable}

    def _answer_load(
        self, client: Client, frame: LoadCursor, key: Key, on_disk: dict[str, bool]
    ) -> None:
        row = self._table.rows.get(key)
        record = row.record if row and row.done else None
        # A device's own broker is often away, and no client moves to or from it.
        brokers = self._context.cluster.brokers.values()
        silent = sorted({b.name for b in brokers if b.transit or not b.has_joined} - on_disk.keys())
        if record is None and silent:
            self._parts.clients.refuse(
                client,
                frame.request,
                f"no broker in reach has a cursor for {key.name!r}, but one that did not answer "
                f"may ({', '.join(silent[:10])}): try again when every broker is up",
            )
            return
        if frame.deletes:
            self._table.spread(self._delete([key]))
        facts = {
            "record": record,
            "generation": self._next_generation(key),
            "on_disk": any(on_disk.values()),
        }
        client.send(Report(frame.request, self._context.name, facts))
        client.send(Done(frame.request))

    def _row(
        self, client: Client, frame: SaveCursor, key: Key, subscription: Subscription | None
    ) -> Durable | None:
        """None if its filters are not known. A last save may come after its `Unsubscribe`."""
        context, old = self._context, self._table.rows.get(key)
        if each := subscription:
            filters = each.filters
            terms = Terms(
                filter_texts(filters), shown(filters), each.mailbox, bool(each.conflation)
            )
        elif old and old.done:
            terms = old.terms
        else:
            return None
        age = frame.done.age_seconds + context.now.steady - client.welcomed_at
        return Durable(
            key,
            frame.claim or Claim(self._next_generation(key), 0, 0),
            context.now.wall,
            context.name,
            client.name,
            pared(frame.done._replace(age_seconds=age), context.cluster),
            frame.is_closed,
            frame.record if frame.claim else b"",
            terms,
        )

    def _refusal(self, client: Client, frame: SaveCursor, row: Durable | None) -> str | None:
        name, old = frame.name, self._table.rows.get(Key(client.user.name, frame.name, ""))
        if frame.claim and old and old.claim[:2] > frame.claim[:2]:
            client.send(Ended(frame.subscription, reason := _taken(old), at_once=True))
            return reason
        if row is None:
            return f"the durable subscription {name!r} is not open"
        if self._table.size_with(row) <= (
            limit := _MAX_KEPT_SIZE if frame.claim else _MAX_LISTED_SIZE
        ):
            return None
        whose = f"user {client.user.name!r}" if client.user.name else "this cluster"
        reason = (
            f"the cursors of {whose} would take over {limit // MIB} MiB, so that of {name!r} is "
            f"not {'saved' if frame.claim else 'listed'}: use `contrada durable delete`"
        )
        self._context.warn_once((LOAD, client.user.name), reason)
        return reason

    def _commit(self, key: Key, is_urgent: bool, then: Callable[[bool], None]) -> None:
        """`then` hears whether it is stored, once it has also spread if that `is_urgent`."""
        row, outcomes = self._table.rows[key], []

        def hear(has_worked: bool = True) -> None:
            outcomes.append(has_worked)
            if len(outcomes) == 2:
                then(all(outcomes))

        if is_urgent:
            self._unspread.pop(key, None)
            self._table.spread([row], hear)
        else:
            if not self._unspread:
                self._context.scheduler.after(_SPREAD_SECONDS, self._catch_up)
            self._unspread[key] = None
            hear()
        if key.identity and not is_urgent:
            hear()
        elif self._parts.publishing.lack_of_mirror:
            self._table.store([row])
            hear()  # The commit would count only once a mirror is back.
        else:
            self._table.store([row], hear)

    def _confirm(self, client: Client, frame: SaveCursor, is_stored: bool) -> None:
        if is_stored:
            client.send(Done(frame.request))
        else:
            reason = f"broker {self._context.name} cannot write its log, to save {frame.name!r}"
            self._parts.clients.refuse(client, frame.request, reason)

    def _catch_up(self) -> None:
        """Spread the cursors that are kept here, and store those that are only listed."""
        rows = [self._table.rows[key] for key in self._unspread if key in self._table.rows]
        self._unspread = {}
        self._table.spread(row for row in rows if not row.key.identity)
        if listed := [row for row in rows if row.key.identity]:
            self._table.store(listed)

    def _delete(self, keys: list[Key]) -> list[Durable]:
        context, rows = self._context, self._table.rows
        deleted = [
            Durable(key, Claim(self._next_generation(key), 0, 0), context.now.wall, context.name)
            for key in keys
            if key in rows and rows[key].done
        ]
        if list(filter(self._table.put, deleted)):
            self._table.store(deleted)
        return deleted

    def _next_generation(self, key: Key) -> int:
        """A time, so that it also outdates a copy of a row that all in reach have forgotten."""
        last = self._table.rows[key].claim.generation if key in self._table.rows else 0
        return min(max(self._context.hybrid_time(), last + 1), _LAST_GENERATION)

    def _end_earlier_holder(self, row: Durable) -> None:
        subscription, claim = self._open.get(row.key, (None, None))
        if subscription and claim and row.claim[:2] > claim[:2]:
            del self._open[row.key]
            subscription.client.send(Ended(subscription.number, _taken(row), at_once=True))

    def _is_open(self, key: Key) -> bool:
        each, _ = self._open.get(key, (None, None))
        return bool(each and each.client.subscriptions.get(each.number) is each)

    def _expire(self) -> None:
        too_old = self._context.now.wall - self._context.limits.forget_after
        rows = [r for r in self._table.rows.values() if r.key.identity or not r.done]
        self._table.drop([r for r in rows if r.saved_at < too_old and not self._is_open(r.key)])

    def _subject(self, row: Durable) -> Subject:
        context, key = self._context, row.key
        assert row.done
        is_known = row.is_closed or row.broker == context.name
        start = row.done._replace(
            age_seconds=row.done.age_seconds + context.now.wall - row.saved_at
        )
        facts = {
            "kind": "durable",
            "name": key.name,
            "cursor": _kind(key),
            "client": row.client,
            "user": key.user or None,
            "broker": row.broker,
            "filter": row.terms.shown,
            "state": "away" if is_known else "unreachable",
            "last_seen_at": timestamp(row.saved_at),
            "queued_bytes": 0,
        }
        # A state file may have moved on since its last word.
        is_stale = not (row.is_closed or (is_known and not key.identity))
        may_have_fewer = is_stale or row.terms.conflates or row.terms.filters is None
        return Subject(
            facts,
            Reader(row.terms.filters, row.terms.mailbox, start),
            may_have_fewer=may_have_fewer,
        )


def _kind(key: Key) -> str:
    return "file" if key.identity else "cluster"


def _taken(row: Durable) -> str:
    fate = f"opened by client {row.client!r} at {row.broker}" if row.done else "deleted"
    return f"the durable subscription {row.key.name!r} has since been {fate}"
