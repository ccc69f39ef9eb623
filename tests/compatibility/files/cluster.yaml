# Every key of the cluster file. Later versions must read this file, unchanged, to the same values.
cluster: café
strategy: hierarchical
root: hub
insecure: true
tls: {dir: certs}
limits:
  max_event_size: 1MiB
  max_subscriptions: 1000
  max_advertisements: 200
  max_connections: 010
  max_handshakes: 1_500
  max_queue_size: 1.5 MB
  max_retained_size: 4096
  stall_timeout: 500ms
  drain_timeout: 1h30m
  forget_after: 2w
retention: {max_age: 90}
brokers:
  hub:
    address: hub.example:7470
    listen: 0.0.0.0:7471
    http: 0.0.0.0:8470
    http_origins: ["https://App.example:443", "http://localhost:3000"]
    mqtt: "[::]:1883"
    data_dir: logs/hub
    retention: {max_size: 2GiB}
  NO: &edge
    address: no.example
    transit: no
    limits: {max_connections: 5}
  "1.10":
    <<: *edge
    address: "${FIXTURE_HOST}:7472"
links:
  - [NO, hub]
  - between: [1.10, hub]
    cost: 2.5
    via: 127.0.0.1:9000
    heartbeat: 30s
    compression: true
users:
  operator: {token: "${FIXTURE_TOKEN}", admin: true}
  till:
    token: 0123456789abcdef
    publish: kind IN ('sale', 'refund') AND shop = '${FIXTURE_SHOP}'
    subscribe: FALSE
queues:
  jobs: {broker: hub, filter: kind = 'job', ack_timeout: 2m, max_tries: 3}
  plain: {broker: hub, filter: price > 1.5}
peers:
  depot:
    broker: hub
    address: depot.example:7470
    ca: peers/depot.pem
    export: kind = 'order'
    import: kind = 'stock'
    transit: true
  silent: {broker: hub, ca: peers/silent.pem}
