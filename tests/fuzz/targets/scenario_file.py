"""Scenario files: each is refused with a line, or has runs whose inputs can all be made."""

import json
import re
import shutil
import tempfile
from pathlib import Path

from contrada.errors import FileError
from contrada.simulations.scenario_file import MAX_RUNS, load_scenario

FILES = Path(__file__).parents[2] / "compatibility/files"
SEEDS = [
    (FILES / "scenario.yaml").read_bytes().replace(b"00", b"0").replace(b"100", b"10"),
    (FILES / "replay.yaml").read_bytes(),
    b"topology: {kind: waxman, brokers: 5, reach: 0.1}\nworkload: {kind: sensors, regions: 3}\n",
    b"topology: {brokers: 4}\nsweep: {topology.kind: [star, small-world], bandwidth_mbps: [1]}\n",
]
WORDS = [
    *(b"scale-free", b"neighbours: ", b"delay_ms: ", b"branching: ", b"file: ", b"kind: "),
    *(b"1e-320", b"1e299", b"nan", b"-1", b"99999999999", b"0,5", b"null", b"[]", b"{}", b"*a"),
    *(b"&a ", b"workload.", b"topology.", b"utf-16", b"json"),
]
ROUNDS = 80


def is_safe_and_quick(data):
    """It can name no file outside its folder, and no network that is large but allowed."""
    numbers = (digits.replace(b"_", b"") for digits in re.findall(rb"[0-9][0-9_]*", data))
    is_large = any(3 <= len(digits.lstrip(b"0")) <= 6 for digits in numbers)
    return not (is_large or re.search(rb"[/~\\\0]|\.\.|\A[\xfe\xff]", data))


def check(data):
    if not is_safe_and_quick(data):
        return
    with tempfile.TemporaryDirectory() as folder:
        for name in ("network.csv", "events.csv", "filters.txt"):
            shutil.copy(FILES / name, folder)
        Path(folder, "s.yaml").write_bytes(data)
        try:
            scenario = load_scenario(Path(folder, "s.yaml"))
        except FileError as error:
            refusal = str(error)
        else:
            assert 1 <= len(scenario.jobs()) <= MAX_RUNS
            for setting in scenario.settings[:3]:
                json.dumps(setting.parameters, allow_nan=False)
                assert setting.topology.graph(scenario.seeds[-1])
                with setting.workload.unpacked() as workload:
                    assert workload.publishers >= 1
            return
    assert re.match(r".*s\.yaml(:[1-9]\d*: | is )", refusal), refusal


assert all(map(is_safe_and_quick, SEEDS))
