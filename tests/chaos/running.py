"""Run the real routers and sessions under random faults."""

import argparse
import contextlib
import multiprocessing
import random
import sys
import traceback
from collections import Counter
from functools import partial
from unittest import mock

from contrada.client.core.receiving import subscribing
from contrada.router.core.streams.log import Log
from contrada.router.core.tuning import Tuning
from contrada.router.disk_log import DiskLog
from contrada.simulations.broker_node import BrokerNode
from contrada.simulations.clock import Clock
from contrada.simulations.run import no_collections
from tests.chaos.features import FeatureTrial
from tests.chaos.totals import TotalsTrial
from tests.chaos.trial import Trial
from tests.chaos.views import ViewTrial

KINDS = [Trial, FeatureTrial, Trial, ViewTrial, TotalsTrial, FeatureTrial, Trial, ViewTrial]
"""Seeds take turns among these."""
MAX_STEPS = 300_000
"""A trial that schedules more than this is taken to be in a livelock."""
_SEEDS_PER_REPORT = 200


def _ring_late(seconds, ring=BrokerNode._ring):
    """Each slice of matching takes time, so that other inputs come while a batch is half done."""

    def ring_late(node, alarm):
        if node.router and node.router.parts.context.scheduler.is_matching:
            node._clock.at(node._clock.now + seconds, ring, node, alarm)
        else:
            ring(node, alarm)

    return ring_late


def run_trial(seed, kind=None, check=None):
    """Raises if anything was wrong. Returns counts of what happened."""
    # The trial is garbage by the first collection, and so is walked only once.
    with no_collections():
        return _run_trial(seed, kind, check)


def _run_trial(seed, kind, check):
    rng = random.Random(f"sizes {seed}")
    tuning = Tuning(
        window_size=rng.choice([600, 3000, 10**6]),
        first_window_size=(least := rng.choice([300, 4096])),
        least_window_size=least,
        client_silent_beats=4,
        replay_step_size=rng.choice([1, 2000, 10**5]),
        replay_step_seconds=rng.choice([0.0, 0.002]),
        patience_seconds=rng.choice([0.001, 0.02, 1.0]),
        page_size=rng.choice([1, 1000, 10**5]),
        tail_size=rng.choice([800, 10**6]),
        background_slice=rng.choice([1, 400]),
        matching_slice=rng.choice([1, 8, 10**6, 10**6]),
    )
    sizes = [
        (subscribing, "MAX_UNREAD", rng.choice([1000, 10**7])),
        (BrokerNode, "_ring", _ring_late(rng.choice([0.0, 0.0002, 0.002]))),
        (Clock, "limit", MAX_STEPS),
    ]
    kind = kind or KINDS[seed % len(KINDS)]
    append, store = Log.append, DiskLog.store

    def watch(log, entry):
        trial.on_logged(entry)
        append(log, entry)

    def watch_disk(disk, job):
        # A crash may keep the broker from ever learning that it is stored.
        for entry in job.entries:
            trial.on_logged(entry)
        return store(disk, job)

    with contextlib.ExitStack() as stack:
        for patch in [*sizes, (Log, "append", watch), (DiskLog, "store", watch_disk)]:
            stack.enter_context(mock.patch.object(*patch))
        try:
            trial = kind(seed, tuning)
            trial.run()
            (check or kind.check)(trial)
        except Exception as error:
            error.add_note(f"To replay it: python -m {kind.command} --seed {seed}")
            raise
    return trial.notes


def attempt(seed, kind):
    try:
        return run_trial(seed, kind)
    except Exception as error:
        print("".join(traceback.format_exception_only(error)), end="", flush=True)
        return Counter(failed=1)


def main(kind=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, help="replay this one")
    parser.add_argument("--seeds", type=int, default=1000, help="run this many")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--processes", type=int, help="by default, one for each core")
    options = parser.parse_args()
    if options.seed is not None:
        print(dict(run_trial(options.seed, kind)))
        return
    seeds = range(options.first, options.first + options.seeds)
    total = Counter()
    with multiprocessing.Pool(options.processes) as pool:
        outcomes = pool.imap_unordered(partial(attempt, kind=kind), seeds, chunksize=20)
        for done, outcome in enumerate(outcomes, 1):
            total += outcome
            if done % _SEEDS_PER_REPORT == 0:
                print(f"{done} of {len(seeds)} run, {total['failed']} failed", flush=True)
    print(f"{len(seeds) - total['failed']} passed, {total['failed']} failed", dict(total))
    sys.exit(total["failed"] > 0)
