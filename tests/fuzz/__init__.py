"""Fuzzing of the parsers that we wrote.

Each module in `targets` has:

- `SEEDS`: well-formed inputs, as bytes.
- `check(data)`: raises if the product does anything with `data` but read it rightly or refuse it.
- Perhaps `WORDS`, bytes that are worth splicing in, and `ROUNDS`, the inputs that a test tries.

`python -m tests.fuzz NAME` runs one under atheris. The tests run each on seeded mutations.
"""

import importlib
import pkgutil
from pathlib import Path

NAMES = [module.name for module in pkgutil.iter_modules([Path(__file__).parent / "targets"])]


def load(name):
    return importlib.import_module(f"tests.fuzz.targets.{name}")
