"""What the bridge adds to events and to records."""

# Attributes of an imported event, besides `topic`
KEY = "kafka_key"
PARTITION = "kafka_partition"
OFFSET = "kafka_offset"

# Headers of an exported record
ID = "contrada-id"
ORIGIN = "contrada-origin"
CLUSTER = "contrada-cluster"
"""Which exported it. The event's origin may be in a peer."""
TOPIC = "contrada-topic"
"""Where it was exported to. A stream processor copies headers to records that are its own."""
TYPE = "contrada-type"
OWN_HEADERS = (ID, ORIGIN, CLUSTER, TOPIC, TYPE, "traceparent", "tracestate")
