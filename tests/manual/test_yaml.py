"""The cluster and scenario files in the manual are valid."""

import re

import pytest
import yaml

from contrada.simulations.scenario_file import load_scenario
from contrada.topology.cluster_file import load_cluster
from tests.manual.pages import cases

# The page's list of faults is a part of a scenario, with brokers up to b9.
AROUND_FAULTS = "topology: {file: links.txt}\nworkload: {kind: stocks}\n"
VARIABLES = {"HOST": "hub.example", "URL": "https://hook.example", "SECRET": "whsec_" + "A" * 32}


def having(*keys):
    return [case for case in cases("yaml") if set(keys) & set(yaml.safe_load(case.values[0]))]


@pytest.mark.parametrize("text", having("brokers"))
def test_cluster_file(tmp_path, monkeypatch, text):
    for name in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(name, VARIABLES.get(name.rpartition("_")[2], name * 4))
    (path := tmp_path / "shop.yaml").write_text(text)
    assert set(load_cluster(path).brokers) == set(yaml.safe_load(text)["brokers"])


@pytest.mark.parametrize("text", having("topology", "faults"))
def test_scenario_file(tmp_path, text):
    (tmp_path / "links.txt").write_text("".join(f"b1 b{other}\n" for other in range(2, 10)))
    (path := tmp_path / "scenario.yaml").write_text(
        text if "topology:" in text else AROUND_FAULTS + text
    )
    assert load_scenario(path).strategies
