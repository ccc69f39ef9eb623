"""The package works with the leaf, with it under sanitizers, and without it."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests.native import sanitizers

needs_compiler = pytest.mark.skipif(not shutil.which("gcc"), reason="it needs gcc")
QUICKLY = ["-q", "--assert=plain", "-p", "no:cacheprovider", "-p", "no:hypothesispytest"]


def build(kind, source, folder, **variables):
    command = [sys.executable, "-m", "hatchling", "build", "--target", kind, "--directory", folder]
    subprocess.run(command, cwd=source, env=os.environ | variables, check=True)
    [built] = folder.glob("*.whl" if kind == "wheel" else "*.tar.gz")
    return built


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    with tarfile.open(build("sdist", sanitizers.ROOT, folder)) as sdist:
        assert not [name for name in sdist.getnames() if name.endswith(".so")]
        sdist.extraction_filter = getattr(tarfile, "data_filter", None)  # Since Python 3.11.4.
        sdist.extractall(folder)
    return next(folder.glob("*/"))


@pytest.mark.parametrize(
    ("compiler", "leaf"), [pytest.param("gcc", "native", marks=needs_compiler), ("false", "Python")]
)
def test_a_wheel_builds_from_the_sdist_with_or_without_a_compiler(source, tmp_path, compiler, leaf):
    wheel = build("wheel", source, tmp_path, CC=compiler, CFLAGS="-O0")
    assert wheel.name.endswith("py3-none-any.whl") == (leaf == "Python")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    command = [sys.executable, "-m", "contrada", "--version"]
    variables = os.environ | {"CONTRADA_NATIVE": "1"}
    said = subprocess.check_output(command, cwd=tmp_path / "site", env=variables, text=True)
    assert said.endswith(f" ({leaf} leaf)\n")


def test_events_cross_with_the_python_leaf():
    tests = ["tests/native/test_rows.py", "tests/client/test_shortcuts.py"]
    tests += ["tests/client/test_publish_many.py", "tests/protocol/test_wire.py"]
    command = [sys.executable, "-m", "pytest", *QUICKLY, *tests]
    variables = os.environ | {"CONTRADA_NATIVE": "0"}
    assert subprocess.run(command, cwd=sanitizers.ROOT, env=variables).returncode == 0


@needs_compiler
@pytest.mark.skipif(sys.platform != "linux", reason="it preloads the sanitizers' library")
@pytest.mark.long
def test_the_sanitizers_find_nothing():
    tests = ["tests/native", "tests/fuzz/test_seeded.py", "--ignore", __file__]
    assert sanitizers.run("pytest", *QUICKLY, *tests, "-k", "(native or leaf) and not leak") == 0
