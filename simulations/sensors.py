"""Readings from regions, and the dashboards and alarms that watch them."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from contrada.files.bounds import check_count
from contrada.simulations.script import Publisher
from contrada.simulations.synthetic import Synthetic

_ATTRIBUTES = frozenset({"region", "sensor", "kind", "value", "battery"})
# Each kind's mean, and its standard deviation, which is also the step between thresholds.
_KINDS = {"temperature": (20, 5), "humidity": (50, 10), "pressure": (1010, 10), "noise": (55, 5)}
_SENSORS_PER_REGION = 20
_MAX_REGIONS = 10_000
_SHAPES = {"all": 5, "kind": 20, "above": 30, "below": 15, "band": 20, "battery": 8, "alarm": 2}


@dataclass(frozen=True, kw_only=True)
class Sensors(Synthetic):
    """Generated readings. Each publisher owns a range of the regions."""

    regions: int = 200

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("regions", self.regions, 1, _MAX_REGIONS)

    def _topic_count(self) -> int:
        return self.regions

    def _publisher(self, broker: str, topics: range) -> Publisher:
        first, last = _region(topics[0]), _region(topics[-1])
        return Publisher(broker, f"region BETWEEN '{first}' AND '{last}'", _ATTRIBUTES)

    def _event(self, topic: int, rng: random.Random) -> dict[str, Any]:
        sensor = rng.randrange(_SENSORS_PER_REGION)
        kind = list(_KINDS)[sensor % len(_KINDS)]
        return {
            "region": _region(topic),
            "sensor": topic * _SENSORS_PER_REGION + sensor,
            "kind": kind,
            "value": round(rng.gauss(*_KINDS[kind]), 1),
            "battery": rng.randint(1, 100),
        }

    def _filter(self, choose_topic: Callable[[], int], rng: random.Random) -> str:
        region = f"region = '{_region(choose_topic())}'"
        kind = rng.choice(list(_KINDS))
        readings = f"{region} AND kind = '{kind}'"
        mean, step = _KINDS[kind]
        offset = step * rng.randint(0, 2)
        match rng.choices(list(_SHAPES), list(_SHAPES.values()))[0]:
            case "kind":
                return readings
            case "above":
                return f"{readings} AND value > {mean + offset}"
            case "below":
                return f"{readings} AND value < {mean - offset}"
            case "band":
                return f"{readings} AND value BETWEEN {mean - offset} AND {mean - offset + step}"
            case "battery":
                return f"{region} AND battery < {rng.choice((10, 20, 30))}"
            case "alarm":
                return f"kind = '{kind}' AND value > {mean + step * rng.randint(2, 3)}"
            case _:
                return region


def _region(topic: int) -> str:
    """Padded, so that a share of the regions is a range."""
    return f"r{topic:04}"
