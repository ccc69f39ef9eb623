"""Run a module with the leaf compiled under AddressSanitizer and UndefinedBehaviorSanitizer.

python -m tests.native.sanitizers pytest tests/native
python -m tests.native.sanitizers tests.fuzz leaf --seconds 600

Fuzzing needs clang, so that atheris sees which branches of the C it has reached.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[2]
# It must find our build before anything imports the package.
_START = """
import importlib.util, runpy, sys, types
_, leaf, module, *arguments = sys.argv
def find_spec(name, *_):
    if name == "contrada.native._leaf":
        return importlib.util.spec_from_file_location(name, leaf)
sys.meta_path.insert(0, types.SimpleNamespace(find_spec=find_spec))
sys.argv = [module, *arguments]
runpy.run_module(module, run_name="__main__")
"""


def run(module, *arguments):
    compiler = ["gcc", "-fsanitize=address,undefined"]
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    if module == "tests.fuzz":
        compiler = ["clang", "-fsanitize=address,undefined,fuzzer-no-link"]
        runtime = str(Path(find_spec("atheris").origin).parents[1] / "asan_with_fuzzer.so")
    with tempfile.TemporaryDirectory() as folder:
        leaf, sources = f"{folder}/_leaf.so", ROOT.glob("contrada/native/*.c")
        flags = ["-shared", "-fPIC", "-g", "-fno-sanitize-recover=all"]
        include = f"-I{sysconfig.get_path('include')}"
        subprocess.run([*compiler, *flags, include, *sources, "-o", leaf], check=True)
        # Python's own allocator would hide overruns, and it frees little at exit.
        settings = {"LD_PRELOAD": runtime, "PYTHONMALLOC": "malloc", "CONTRADA_NATIVE": "1"}
        settings["ASAN_OPTIONS"] = "detect_leaks=0:allocator_may_return_null=1"
        command = [sys.executable, "-c", _START, leaf, module, *arguments]
        return subprocess.run(command, env=os.environ | settings, cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(run(*sys.argv[1:]))
