# Three brokers in a row. Start them with:  contrada up configs/chain.yaml
# West is on the default address, so pub and sub reach it without --url.
cluster: chain
brokers:
  west:   {address: 127.0.0.1:7470}
  middle: {address: 127.0.0.1:7471}
  east:   {address: 127.0.0.1:7472}
links:
  - [west, middle]
  - [east, middle]
