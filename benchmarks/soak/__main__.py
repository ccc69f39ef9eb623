"""python -m benchmarks.soak [--minutes 30] [--seed N] [--rate N] [--out DIR]"""

import argparse
import math
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks import soak
from benchmarks.soak import report
from benchmarks.soak.plan import Plan
from benchmarks.soak.run import run


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} must be above 0")
    return float(text)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=soak.__doc__)
    parser.add_argument("--minutes", type=positive, default=30, help="default: 30")
    parser.add_argument("--seed", type=int, default=1, help="picks faults and filters; default: 1")
    parser.add_argument("--rate", type=positive, default=1000, help="events/s; default: 1000")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: a temporary folder")
    options = parser.parse_args()
    folder = options.out or Path(tempfile.mkdtemp(prefix="soak-"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            parser.error(f"{folder} is not empty: give --out a new folder")
    except OSError as error:
        parser.error(f"cannot use {folder}: {error.strerror}")

    print(f"logs, soak.json and soak.png go to {folder}", file=sys.stderr)
    # So that the processes are ended on the way out.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: sys.exit("interrupted"))
    result = run(Plan(options.minutes * 60, options.seed, options.rate, folder.resolve()))
    print(report.describe(result), flush=True)
    report.write_json(result, folder / "soak.json")
    report.draw(result, folder / "soak.png")
    sys.exit(1 if result.failures else 0)


if __name__ == "__main__":
    main()
