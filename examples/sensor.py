"""A sensor that sends only what is wanted and works offline, with a dashboard. No set-up needed."""

import tempfile
from pathlib import Path

import contrada
import contrada.testing

with (
    tempfile.TemporaryDirectory() as folder,
    contrada.testing.cluster("field", "office") as brokers,
    contrada.connect_sync(
        brokers.url("field"), state_file=Path(folder, "sensor.db"), learn_brokers=False
    ) as sensor,
    contrada.connect_sync(brokers.url("office")) as dashboard,
    sensor.advertise("tank = 'north'", quench=True),
):
    with dashboard.subscribe("vibration > 97") as alarms:
        for vibration in range(99):
            sensor.publish({"tank": "north", "vibration": vibration})
        print(f"alarm at {alarms.get(timeout=30)['vibration']}")
    print(f"{sensor.events_quenched} samples never left the sensor")
    sensor.flush()

    brokers.stop("field")
    # Levels are state, and so are sent although nobody has asked for them yet.
    for level in (70, 65, 60):
        sensor.publish({"tank": "north", "level": level}, retain_key="north")
    print(f"offline, with {sensor.events_unacknowledged} readings on disk")

    brokers.start("field")
    sensor.flush()
    with dashboard.subscribe("level >= 0", current=True) as levels:
        print(f"the level is {levels.get(timeout=30)['level']}")
