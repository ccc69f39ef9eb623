# Events that outlive a broker's disk. Start the brokers with:  contrada up configs/mirrored.yaml
# Here they share one host, so that you can try it. For real, give each a host of its own.
cluster: mirrored
brokers:
  # Each has two mirrors, so any one of the three may be away while the others take events.
  north: {address: 127.0.0.1:7460, mirrors: [south, east]}
  south: {address: 127.0.0.1:7461, mirrors: [north, east]}
  east:  {address: 127.0.0.1:7462, mirrors: [north, south]}
  # This one must keep working while it is cut off, so it does not wait for its mirror.
  ship:  {address: 127.0.0.1:7463, mirrors: [{broker: north, wait: false}]}
links:
  - [south, north]
  - [east, north]
  - [east, south]
  - [ship, north]
