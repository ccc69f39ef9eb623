"""Readings of 30 fields from a fleet of vehicles, as a site would publish them."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

_START = datetime(2026, 3, 1, 8, tzinfo=UTC)
# Each is a first value, the size of a step, its decimal places, and how often it changes.
_GAUGES = {
    "lat": (45.46, 0.001, 5, 1.0),
    "lon": (9.19, 0.001, 5, 1.0),
    "speed_kmh": (60, 4, 1, 1.0),
    "heading_degrees": (180, 10, 0, 0.8),
    "altitude_metres": (120, 2, 0, 0.5),
    "celsius": (85, 1, 1, 0.9),
    "engine_rpm": (1800, 90, 0, 1.0),
    "oil_pressure_kpa": (310, 5, 0, 0.6),
    "fuel_percent": (70, 0.2, 1, 0.3),
    "battery_volts": (13.8, 0.05, 2, 0.5),
    "cabin_celsius": (21, 0.2, 1, 0.2),
    "cargo_celsius": (4, 0.2, 1, 0.2),
    "load_kg": (5200, 300, 0, 0.02),
    "tyre_front_kpa": (790, 2, 0, 0.1),
    "tyre_rear_kpa": (820, 2, 0, 0.1),
    "signal_dbm": (-80, 3, 0, 0.7),
    "satellites": (11, 1, 0, 0.2),
}


def readings(count: int = 1200, vehicles: int = 20) -> Iterator[dict[str, Any]]:
    """The vehicles report in turn. Each gauge takes a random walk."""
    rng = random.Random(0)
    fleet = [_vehicle(number, rng) for number in range(vehicles)]
    for number in range(count):
        state = fleet[number % vehicles]
        for name, (_, step, places, chance) in _GAUGES.items():
            if rng.random() < chance:
                state[name] = round(state[name] + rng.gauss(0, step), places or None)
        state["odometer_km"] = round(state["odometer_km"] + abs(state["speed_kmh"]) / 360, 1)
        state["door_open"] ^= rng.random() < 0.02
        state["at"] = f"{_START + timedelta(seconds=number * 10 / vehicles):%Y-%m-%dT%H:%M:%SZ}"
        yield dict(state)


def _vehicle(number: int, rng: random.Random) -> dict[str, Any]:
    return {
        "kind": "reading",
        "site": "milan",
        "id": f"truck-{number:04}",
        "vin": f"ZCF{rng.getrandbits(56):014X}",
        "model": rng.choice(["daily", "eurocargo", "stralis"]),
        "firmware": rng.choice(["4.2.1", "4.3.0"]),
        "driver": f"driver-{rng.randrange(10_000)}",
        "route": f"route-{rng.randrange(100)}",
        "status": rng.choice(["delivering", "returning"]),
        "at": "",
        "door_open": False,
        "ignition": True,
        "odometer_km": rng.randrange(300_000),
        **{
            name: round(rng.gauss(first, 5 * step), places or None)
            for name, (first, step, places, _) in _GAUGES.items()
        },
    }
