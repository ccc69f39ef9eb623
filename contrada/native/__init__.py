"""The native leaf: C twins of the few functions that run for every event.

Each is written in Python first, where it is used, and that version says what both must do. Its
twin replaces it if the C was compiled, unless the variable CONTRADA_NATIVE is 0. A twin does only
the usual cases, and leaves the rest to the Python. So every limit and every error is written once.
"""

import os
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar

T = TypeVar("T", bound=Callable[..., Any])

_LEAF = "contrada.native._leaf"

IS_IN_USE = os.environ.get("CONTRADA_NATIVE") != "0" and find_spec(_LEAF) is not None
PLAIN: dict[str, Any] = {}
"""The Python versions by name."""


def twinned(plain: T) -> T:
    """Decorates a function or a class that the leaf has under the same name."""
    PLAIN[plain.__name__] = plain
    return getattr(import_module(_LEAF), plain.__name__) if IS_IN_USE else plain
