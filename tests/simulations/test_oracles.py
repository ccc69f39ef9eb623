"""Each oracle must catch a planted loss, repeat and reordering, whatever gaps there were."""

import math
from unittest import mock

import networkx
import pytest

from contrada.client.core.receiving.cursor import Gap
from contrada.client.core.receiving.subscribing import Subscribing
from contrada.router.core.features.quenching.notices import Notices
from contrada.simulations import Crash, Cut, simulate
from contrada.simulations.allowed_losses import LogLife, Place, Reported
from contrada.simulations.observed import Published, Subscribed, Verdict
from contrada.simulations.oracle import Oracle
from tests.chaos import Trial, run_trial
from tests.chaos.features import FeatureTrial
from tests.chaos.quenching import QuenchTrial
from tests.chaos.queues import QueueTrial
from tests.chaos.running import attempt
from tests.chaos.views import ViewTrial
from tests.simulations.test_faults import Stream


def lose(events):
    return events[1:]


def repeat(events):
    return events[:1] + events


def reorder(events):
    return events[::-1]


def planted(fault):
    """Makes the client spoil batches of events as it hands them to the application."""
    read = Subscribing.read

    def spoil(*arguments):
        events = read(*arguments)
        return fault(events) if len(events) > 1 else events

    return mock.patch.object(Subscribing, "read", spoil)


@pytest.mark.parametrize(
    ("fault", "measure"), [(lose, "missed"), (repeat, "duplicated"), (reorder, "misordered")]
)
def test_a_simulation_counts_a_planted_fault_beside_a_true_gap(fault, measure):
    faults = [Crash(0.5, "a", 0.5), Cut(2, "b", "c", 1)]
    graph = networkx.path_graph("abc")
    sound = simulate(graph, Stream(), "covering", faults=faults)
    with planted(fault):
        spoiled = simulate(graph, Stream(), "covering", faults=faults)
    assert sound.gaps == spoiled.gaps == 1
    assert getattr(sound, measure) == 0
    assert getattr(spoiled, measure) > 0


def test_a_simulation_counts_each_kind_of_fault():
    published = [Published({"x": x}, 0, x) for x in range(6)]
    faulty = Subscribed("x IN (0, 1, 2, 3, 4)", "a", 0, owed_from=1, received=[3, 2, 3, 5])
    assert Oracle(published).judge([faulty], 0) == Verdict(
        delivered=4, missed=2, duplicated=1, unwanted=1, misordered=1
    )


@pytest.mark.parametrize(
    ("gap", "destroyed_at", "is_excused"),
    [
        (Gap("net/a", 5, 6, "expired"), math.inf, True),
        (Gap("net/a", 0, 5, "expired"), math.inf, False),
        (Gap("net/a", 6, 9, "expired"), math.inf, False),
        (Gap("net/b", 5, 6, "expired"), math.inf, False),
        (Gap("net/a", 5, 6, "expired", "high"), math.inf, False),
        (Gap("net/a", 5, None, "restarted"), 9, True),
        (Gap("net/a", 6, None, "restarted"), 9, False),
        (Gap("net/a", 0, None, "restarted"), 11, False),
        (Gap("net/a", 0, None, "restarted"), math.inf, False),
    ],
)
def test_only_a_gap_of_that_origin_and_range_excuses_a_miss(gap, destroyed_at, is_excused):
    event = Published({}, 0, 1, [Place(LogLife("a", 0, destroyed_at=destroyed_at), 5)])
    reader = Subscribed("TRUE", "c", 0, owed_from=0, gaps=[Reported(gap, 10)])
    verdict = Oracle([event]).judge([reader], math.inf)
    assert (verdict.missed_with_warning, verdict.missed) == (is_excused, not is_excused)


def test_waiting_for_an_origin_excuses_no_hole_in_what_came_from_it():
    log = LogLife("a", 0)
    published = [Published({}, 0, n, [Place(log, n)]) for n in range(3)]
    reader = Subscribed("TRUE", "c", 0, owed_from=0, received=[1], stranded_from={"a"})
    verdict = Oracle(published).judge([reader], math.inf)
    assert (verdict.missed, verdict.missed_with_warning) == (1, 1)


def with_lost_logs(kind):
    class Wiped(kind):
        """Every broker loses its log before the first event, which must excuse nothing later."""

        def begin(self):
            for node in self.network.brokers.values():
                self.losses.crashes[node.name].append(self.clock.now)
                node.crash(keeps_disk=False)
                node.start()
            self.faults = [self.cut, self.roam, self.freeze]
            super().begin()

    return Wiped


@pytest.mark.parametrize("kind", [Trial, FeatureTrial])
@pytest.mark.parametrize(
    ("fault", "complaint"), [(lose, "missed|torn"), (repeat, "twice"), (reorder, "out of order")]
)
@pytest.mark.parametrize("seed", [2, 4])
def test_a_storm_catches_a_planted_fault_after_logs_were_lost(kind, fault, complaint, seed):
    with planted(fault), pytest.raises(AssertionError, match=complaint):
        run_trial(seed, with_lost_logs(kind))


def test_a_storm_takes_no_gap_without_a_cause():
    def check(trial):
        trial.readers[0].gaps.append(Reported(Gap("chaos/b0", 0, 10**6, "expired"), 0))
        trial.check()

    with pytest.raises(AssertionError, match="1000000"):
        run_trial(0, Trial, check)


@pytest.mark.parametrize(("change", "complaint"), [(-1, "was lost"), (1, "twice")])
def test_a_queue_storm_catches_a_planted_loss_or_repeat(change, complaint):
    def check(trial):
        trial.begun[number := min(trial.done)] += change
        trial.done = {each for each in trial.done if trial.begun[each]}
        assert trial.logged[number]
        trial.check()

    with pytest.raises(AssertionError, match=complaint):
        run_trial(4, QueueTrial, check)


def test_a_storm_catches_quenching_that_goes_unreported():
    """Which storms expose the fault depends on the order of their frames, so several are tried."""
    with mock.patch.object(Notices, "read", return_value=[]):
        caught = next((seed for seed in range(12) if attempt(seed, QuenchTrial)["failed"]), None)
    assert caught is not None
    assert run_trial(caught, QuenchTrial)["quenched though owed"]


@pytest.mark.parametrize(
    "fault",
    [
        "contrada.router.core.features.state.removals.Removals.on_published",
        "contrada.router.core.features.state.removals.Removals.on_outdated",
        "contrada.router.core.features.state.removals.Removals.watch",
    ],
)
def test_a_storm_catches_a_removal_that_is_not_logged(fault):
    def storm():
        for seed in range(20):
            run_trial(seed, ViewTrial)

    with mock.patch(fault), pytest.raises(AssertionError, match=r"a (view|table) of range"):
        storm()
