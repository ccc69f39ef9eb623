"""The programs that publish and subscribe, each run as a process by `workers.Worker`.

All speak JSON, a line at a time. The first line read is the set-up, answered once connected. Then
each trial is `{"count": N}`, answered when the events are ready, and `{}`, which starts it and is
answered with its times. Times are CLOCK_MONOTONIC, which all processes share. An answer with a
`fault` ends the benchmark.
"""

import json
import sys


def hear() -> dict:
    line = sys.stdin.readline()
    return json.loads(line) if line else sys.exit()


def say(**answer) -> None:
    print(json.dumps(answer), flush=True)
