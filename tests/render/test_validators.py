"""The rendered files pass each platform's own validator."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.render.rendering import SOURCES, Rendered


def validate(tool, *arguments):
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    if not (program := shutil.which(tool, path=search)):
        pytest.skip(f"{tool} is not installed")
    result = subprocess.run([program, *arguments], capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def render_all(tmp_path, target):
    for name in SOURCES:
        (tmp_path / name).mkdir()
    return [Rendered(tmp_path / name, text, target) for name, text in SOURCES.items()]


def test_systemd(tmp_path):
    units = [
        unit for each in render_all(tmp_path, "systemd") for unit in each.out.glob("*.service")
    ]
    assert len(units) == 15
    result = validate("systemd-analyze", "verify", "--recursive-errors=no", *units)
    assert "contrada" not in result.stderr


@pytest.mark.parametrize("source", SOURCES)
def test_compose(tmp_path, source):
    rendered = Rendered(tmp_path, SOURCES[source], "compose")
    result = validate("docker-compose", "-f", rendered.out / "compose.yaml", "config")
    commands = {name: each["command"] for name, each in rendered.services().items()}
    understood = yaml.safe_load(result.stdout)["services"]
    assert {name: each["command"] for name, each in understood.items()} == commands


def test_kubernetes(tmp_path):
    files = [each.out / "contrada.yaml" for each in render_all(tmp_path, "kubernetes")]
    result = validate("kubernetes-validate", "--strict", *files)
    # It only warns of a kind that it does not know.
    assert "WARN" not in result.stdout + result.stderr
    assert result.stdout.count("statefulset/") == 15
