"""MQTT 3.1.1 and 5. Each device is an ordinary client of the broker, with its user's rights."""
