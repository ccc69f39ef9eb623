cluster: fleet
data_dir: none
brokers:
  depot: { address: 127.0.0.1:7470, http: 127.0.0.1:8470 }
  office:
    address: 127.0.0.1:7471
    http: 127.0.0.1:8471
    http_origins: [http://127.0.0.1:8000]
links:
  - [office, depot]
