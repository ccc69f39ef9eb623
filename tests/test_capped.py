import pytest

from tests.capped import capped


def take(size):
    return len(bytearray(size))


def spin():
    while True:
        pass


def test_what_fits_returns():
    assert capped(take, 2**20) == 2**20


def test_too_much_memory_fails():
    with pytest.raises(AssertionError, match="MemoryError"):
        capped(take, 2**31)


def test_too_much_time_fails():
    with pytest.raises(AssertionError, match="CPU time"):
        capped(spin, cpu_seconds=1)
