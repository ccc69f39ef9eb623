# The peer of shop.yaml.
cluster: depot
brokers:
  gate: {address: 127.0.0.1:7520}
peers:
  shop:
    broker: gate
    address: 127.0.0.1:7510
    export: kind = 'stock'
    import: kind = 'order'
