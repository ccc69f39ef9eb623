"""The retained values that were published here. They outlive the log.

A key's newest value wins wherever it is. A user who may publish only some events must not undo
others', so its writes count only against values that it could have published, and room is made at
the cost of the user who takes up most, or who is over its quota.
"""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from sortedcontainers import SortedDict

from contrada.covering.algebra.conjunction import Conjunction
from contrada.covering.filter import EVERYTHING, Filter
from contrada.covering.reserved import FORGET, KEY
from contrada.protocol.batch import Batch
from contrada.protocol.frames import KeyVersion, Stamp
from contrada.protocol.queues import is_dead_letter
from contrada.router.core.context import Context
from contrada.router.core.features.state.removals import Removals
from contrada.router.core.features.state.value_index import Place, ValueIndex
from contrada.router.core.storage import Value
from contrada.router.core.streams.log import Log
from contrada.router.core.streams.writer import Writer
from contrada.topology.model import Cluster, User

# What a value occupies besides its event.
_VALUE_OVERHEAD = 600


def values_in(batch: Batch, stamp: Stamp, user: User, cluster: Cluster) -> list[Value]:
    """What a batch retains or forgets: the last for each key."""
    forgets = batch.forgets
    if not (forgets or KEY in batch.contents.names):
        return []
    keys = enumerate(batch.column(FORGET if forgets else KEY))
    last = {key: offset for offset, key in keys if type(key) is str}
    is_limited = user.publish != EVERYTHING or cluster.quota_of(user.name).retained_bytes
    author = user.name if is_limited else ""
    return [
        Value(key, author, stamp, offset, b"" if forgets else batch.part([offset]).body)
        for key, offset in last.items()
    ]


class Retained:
    def __init__(
        self, context: Context, logs: list[Log], writers: list[Writer], removals: Removals
    ) -> None:
        """A mirror's copies have no writers. What is dropped from those only goes from memory."""
        self._removals = removals
        self._writers = {each.log.stream: each for each in writers}
        self.size = self.dead_letters = 0
        self.evicted: dict[str, set[Filter]] = {each.stream: set() for each in logs}
        """By stream, filters that between them match every value that was evicted."""
        self.forgotten: dict[Value, None] = {}
        self.unsettled: dict[str, None] = {}
        """The keys for which another origin may have a value."""
        self._context = context
        self._uncommitted: dict[str, dict[tuple[str, str], Value]] = {}
        """By key, the latest of each user in each stream."""
        self._by_key: dict[str, tuple[Value, ...]] = {}
        self._by_time: dict[str, SortedDict[Place, Value]] = {
            each.stream: SortedDict() for each in logs
        }
        self._indexes = {s: ValueIndex(context, values) for s, values in self._by_time.items()}
        self._by_user: defaultdict[str, OrderedDict[Value, None]] = defaultdict(OrderedDict)
        self._user_sizes: Counter[str] = Counter()
        rows = (value for log in logs for value in log.history.values)
        stored = (value for value in rows if not value.user.startswith("/"))
        for value in sorted(stored, key=_place):
            self.put(value)

    def __len__(self) -> int:
        return sum(map(len, self._by_time.values())) - len(self.forgotten)

    def __contains__(self, value: Value) -> bool:
        return value in self._by_key.get(value.key, ())

    def candidates(
        self, stream: str, boxes: Sequence[Conjunction], start: int, end: int
    ) -> Iterator[Value] | None:
        """Those that may match, from one time until before another, oldest first.

        None while an index is being built. Each call takes that further.
        """
        places = self._indexes[stream].find(boxes, start, end)
        return None if places is None else map(self._by_time[stream].__getitem__, places)

    def put(self, value: Value) -> None:
        """Keep it, unless a newer one is here. Over the limit, the oldest are evicted."""
        users = [other.user for other in self._by_key.get(value.key, ())]
        is_settled = users == [value.user] and value.key not in self.unsettled
        for other in self._by_key.get(value.key, ()):
            if other.user == value.user:
                # The commits of different streams may end in either order.
                if _place(other) > _place(value):
                    self._removals.on_outdated(value, other.stamp.stream)
                    return
                # On disk, this one has taken its place.
                self._remove(other)
                self._removals.on_outdated(other, value.stamp.stream)
        newer = self.reconcile([version_of(value)])
        self._by_key[value.key] = (*self._by_key.get(value.key, ()), value)
        if not is_settled:
            self.unsettled[value.key] = None
        stream, place = value.stamp.stream, _place(value)
        self._by_time[stream][place] = value
        self._indexes[stream].add(place, value)
        self._by_user[value.user][value] = None
        self._user_sizes[value.user] += _size(value)
        self.size += _size(value)
        self.dead_letters += bool(value.body) and is_dead_letter(value.key)
        if not value.body:
            self.forgotten[value] = None
        self._removals.watch(value)
        self.reconcile(newer)
        if most := self._context.cluster.quota_of(value.user).retained_bytes:
            while self._user_sizes[value.user] > most:
                self._evict(value.user, f"users.{value.user}.quota.retained_bytes")
        while self.size > self._context.limits.max_retained_size:
            self._evict(self._user_sizes.most_common(1)[0][0], "limits.max_retained_size")

    @property
    def sizes_by_user(self) -> dict[str, int]:
        """Only a user with a quota of these, or with a `publish` filter, has values of its own."""
        return {user: size for user, size in self._user_sizes.items() if user and size}

    def reconcile(self, versions: Iterable[KeyVersion]) -> list[KeyVersion]:
        """Drop what these outdate. Returns our versions that are newer."""
        newer = []
        for theirs in versions:
            self._context.hear_time(theirs.version.microseconds)
            for value in self._by_key.get(theirs.key, ()):
                ours = version_of(value)
                if ours.version.outdates(theirs.version):
                    newer.append(ours)
                elif theirs.version.outdates(ours.version) and self._may_undo(theirs.user, value):
                    self._drop(value)
                    self._removals.on_outdated(value, theirs.version.stream)
        return newer

    def replaced_by(self, new: Value) -> list[Value]:
        """The values that it will replace, as it is about to be committed. Call this for each."""
        waiting = self._uncommitted.setdefault(new.key, {})
        values = [*self._by_key.get(new.key, ()), *waiting.values()]
        # If that one's commit fails, so does this one's. So its removals stand for ours.
        if before := waiting.get((new.user, new.stamp.stream)):
            values = [v for v in values if v.user != new.user or _place(v) >= _place(before)]
        waiting[new.user, new.stamp.stream] = new
        return [value for value in values if value.body and self._may_undo(new.user, value)]

    def on_commit_ended(self, value: Value) -> None:
        waiting, writer = self._uncommitted.get(value.key, {}), (value.user, value.stamp.stream)
        if waiting.get(writer) is value:
            del waiting[writer]
            if not waiting:
                del self._uncommitted[value.key]

    def values_of(self, key: str) -> tuple[Value, ...]:
        """At most one for each user."""
        return self._by_key.get(key, ())

    def _may_undo(self, name: str, value: Value) -> bool:
        return name in ("", value.user) or self._may_publish(name, value)

    def _may_publish(self, name: str, value: Value) -> bool:
        if not (value.body and (user := self._context.cluster.users.get(name))):
            return False
        names, rows, _ = Batch(value.body).contents
        return user.publish.matches(dict(zip(names, rows[0], strict=True)))

    def _evict(self, user: str, limit: str) -> None:
        oldest = next(iter(self._by_user[user]))
        self._drop(oldest)
        self._removals.on_dropped(oldest)
        if oldest.body:
            # So that a user who is over its quota gives no gap to those who read only others.
            is_bounded = user and self._may_publish(user, oldest)
            bound = self._context.cluster.users[user].publish if is_bounded else EVERYTHING
            self.evicted[oldest.stamp.stream].add(bound)
        self._context.counters["keys_evicted"] += 1
        message = f"the oldest retained keys are being dropped ({limit})"
        self._context.warn_once(message, message)

    def _drop(self, value: Value) -> None:
        self._remove(value)
        if writer := self._writers.get(value.stamp.stream):
            writer.discard(value)

    def _remove(self, value: Value) -> None:
        self._removals.unwatch(value)
        if len(self._by_key[value.key]) == 1:
            self.unsettled.pop(value.key, None)
        if others := tuple(each for each in self._by_key.pop(value.key) if each is not value):
            self._by_key[value.key] = others
        stream, place = value.stamp.stream, _place(value)
        del self._by_time[stream][place]
        self._indexes[stream].remove(place, value)
        del self._by_user[value.user][value]
        self._user_sizes[value.user] -= _size(value)
        self.size -= _size(value)
        self.dead_letters -= bool(value.body) and is_dead_letter(value.key)
        if not value.body:
            del self.forgotten[value]


def version_of(value: Value) -> KeyVersion:
    """What other origins are told of it."""
    return KeyVersion(value.key, value.stamp.version(value.offset), value.user)


def _place(value: Value) -> Place:
    return value.stamp.microseconds, value.offset


def _size(value: Value) -> int:
    return len(value.key) + len(value.body) + _VALUE_OVERHEAD
