# One of two clusters that federate on this machine. The other is depot.yaml.
# docs/federation.md says how to run them, and what to add between real organisations.
cluster: shop
brokers:
  hub:  {address: 127.0.0.1:7510}
  till: {address: 127.0.0.1:7511}
links:
  - [till, hub]
peers:
  depot:
    broker: hub
    address: 127.0.0.1:7520
    export: kind = 'order'
    import: kind = 'stock'
