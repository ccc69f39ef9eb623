"""Cases that `make test` leaves to `make test-long`, as they only add seeds or sizes."""

import pytest


def mostly_long(values, quick):
    """For `parametrize`. All but the first few are marked `long`."""
    return [
        pytest.param(value, marks=[pytest.mark.long] * (number >= quick))
        for number, value in enumerate(values)
    ]
