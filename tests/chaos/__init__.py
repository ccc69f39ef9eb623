"""The real routers and sessions under random faults. The seed picks everything.

    python -m tests.chaos --seed 17         replays one trial
    python -m tests.chaos --seeds 10000     runs many, on all cores

The oracle knows each filter as a set of numbers, and watches what each log takes in. To storm
something more, subclass `Trial`: add to `faults` and `changes`, extend `trouble` and `check`, and
pass the class to `run_trial`.
"""

from tests.chaos.running import run_trial
from tests.chaos.trial import Trial

__all__ = ["Trial", "run_trial"]
