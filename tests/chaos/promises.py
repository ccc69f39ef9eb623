"""What docs/priorities.md and docs/state.md promise one subscription."""

import math
from collections import defaultdict
from itertools import pairwise

from tests.chaos.record import newest

_DISK_SECONDS = 0.02


class Promises:
    def __init__(self, trial, reader):
        self.trial, self.reader, self.terms = trial, reader, reader.terms
        self.got = reader.got
        self.seen = {each.copy.write for each in self.got}
        self.gaps = reader.gaps
        self.has_one_filter = len(set(reader.filters)) == 1
        self.by_key = defaultdict(list)
        for write in trial.writes:
            self.by_key[write.key].append(write)

    def check_what_came(self):
        for each in self.got:
            assert self.reader.wants(each.copy.write), f"{each} does not match"
            assert not each.retained or (self.terms.current and each.copy.write.retains), each
        self.check_once()
        self.check_order()
        self.check_transactions()
        self.check_expiry()
        self.check_versions()
        self.check_gaps()

    def check_once(self):
        first, table = {}, {}
        for each in self.got:
            earlier = first.setdefault(write := each.copy.write, each)
            # State says nothing of what else was seen, so it may meet another origin's copy.
            is_excused = earlier.retained or each.retained
            if self.terms.current and write.retains:
                # The table would be wrong without it, as another value has come between the copies.
                is_excused |= table.get(write.key, write) is not write
                table[write.key] = write
            assert earlier is each or (is_excused and earlier.copy != each.copy), (
                f"{each} came twice"
            )

    def check_order(self):
        last = {}
        for each in self.got if not self.terms.conflation else ():
            write, log = each.copy.write, each.copy.place.log
            if each.copy != next(copy for copy in write.copies if copy.place.log == log):
                continue  # Its publisher has been at another broker since the first copy.
            assert write.n > last.get((write.publisher, log), -1), f"{each} is out of order"
            last[write.publisher, log] = write.n

    def check_transactions(self):
        for read in self.reader.reads if not self.terms.conflation else ():
            writes = [each.copy.write for each in read]
            group = next((write.group for write in writes if write.group), None)
            if not group or read[0].retained:
                continue
            assert set(writes) <= set(group), f"{read} is more than a transaction"
            if len(group[0].copies) > 1 and not self.has_one_filter:
                continue
            optional = {w for w in group if self.terms.current and w.retains}
            if len(group[0].copies) > 1 and set(writes) <= optional:
                # A value that was outdated in the first copy may be the newest in the second.
                optional |= {each.copy.write for each in self.got if each.at <= read[0].at}
            parts = [{w for w in group if w.x in values} for values in self.reader.filters]
            assert any(part - optional <= set(writes) <= part for part in parts), f"{read} is torn"
            self.trial.notes["transactions checked"] += 1

    def check_expiry(self):
        """Time on the wire does not count, nor in the socket of a broker that is frozen."""
        links = [link for _, _, link in self.trial.graph.edges(data=True)]
        if any("bandwidth_mbps" in link for link in links):
            return
        delays = [link["delay_ms"] / 1000 for link in links]
        on_wires = sum(delays) + 2 * max(delays) + _DISK_SECONDS
        for each in self.got:
            if (write := each.copy.write).is_brief:
                spans = self.trial.freezes
                frozen = sum(max(0, min(b, each.at) - max(a, write.at)) for a, b in spans)
                unseen = self.trial.losses.set_back_while_down(each.copy.origin)
                deadline = write.at + write.ttl + on_wires + frozen + unseen
                assert each.at <= deadline, f"{each} had expired"
                self.trial.notes["lifetimes checked"] += 1

    def check_versions(self):
        by_key = defaultdict(list)
        for each in self.got:
            by_key[each.copy.write.key, each.opening].append(each.copy)
        for copies in by_key.values():
            is_state = self.terms.current and copies[0].write.retains
            has_one_publisher = len({w.publisher for w in self.by_key[copies[0].write.key]}) == 1
            if is_state or (self.terms.conflation and has_one_publisher):
                for first, second in pairwise(copies):
                    assert not first.beats(second), f"{second} came after {first}"
                    assert first.write is not second.write, f"{second} came twice"

    def check_gaps(self):
        for reported in self.gaps:
            self.trial.losses.check_is_true(reported)

    def check_what_did_not(self):
        owed = {self.trial.writes[n] for n in self.reader.owed}
        if self.terms.current and self.has_one_filter:
            values = filter(None, map(self.value_of, self.by_key))
            owed.update(filter(self.reader.wants, values))
        for write in owed - self.seen:
            if not (write.is_brief or self.was_glimpsed(write) or self.is_outdated(write)):
                # State has only the newest copy of a value that was resent.
                for each in write.copies if write.n in self.reader.owed else [newest([write])]:
                    is_excused = self.trial.losses.is_excused(each.place, self.gaps, self.reader)
                    assert is_excused, f"{self.terms} missed {each}"

    def check_final_state(self):
        """For one that subscribes once all has healed."""
        assert all(each.retained for each in self.got)
        assert not self.gaps
        for key in self.by_key:
            got = [each.copy.write for each in self.got if each.copy.write.key == key]
            if (value := self.value_of(key)) and not value.is_brief:
                assert got == ([value] if self.reader.wants(value) else []), f"{got}, not {value}"
                self.trial.notes["forgotten keys" if value.x is None else "values checked"] += 1
            elif value:
                assert got in ([], [value]), f"{got} has outlived {value}"

    def value_of(self, key):
        """The last word on a retained key, unless the log with it was lost."""
        copy = newest(each for each in self.by_key[key] if each.retains)
        return copy.write if copy and not self.is_lost(copy) else None

    def is_lost(self, copy):
        return copy.place.log.destroyed_at < math.inf

    def was_glimpsed(self, write):
        is_one_by_one = self.terms.conflation or self.terms.current or not self.has_one_filter
        together = [] if is_one_by_one else filter(self.reader.wants, write.group)
        return self.reader.glimpsed >= {write, *together}

    def is_outdated(self, write):
        rivals = [each for each in self.by_key[write.key] if self.reader.wants(each)]
        if not self.terms.conflation:
            if not (self.terms.current and write.retains):
                return False
            had = self.seen | self.reader.glimpsed
            rivals = [each for each in rivals if each in had or each.is_brief]
        return any(rival is not write and not write.beats(rival) for rival in rivals)
