# A hub and three edge brokers. Start them with:  contrada up configs/star.yaml
# The edges only dial, so they need no address that the hub can reach.
cluster: star
limits:
  max_event_size: 1MiB
brokers:
  hub:
    address: 127.0.0.1:7480
    limits: {max_queue_size: 32MiB}
  shop:      {listen: 127.0.0.1:7481}
  warehouse: {listen: 127.0.0.1:7482}
  office:    {listen: 127.0.0.1:7483}
links:
  - [shop, hub]
  - [warehouse, hub]
  - [office, hub]
