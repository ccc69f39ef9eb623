# Three sites of two brokers each. Start them with:  contrada up configs/multi-site.yaml
# The cheapest links that join all brokers carry events. The others take over when one fails.
cluster: multi-site
brokers:
  milan:       {address: 127.0.0.1:7490}
  milan-edge:  {address: 127.0.0.1:7491}
  denver:      {address: 127.0.0.1:7492}
  denver-edge: {address: 127.0.0.1:7493}
  osaka:       {address: 127.0.0.1:7494}
  osaka-edge:  {address: 127.0.0.1:7495}
links:
  - [milan-edge, milan]
  - [denver-edge, denver]
  - [osaka-edge, osaka]
  - {between: [milan, denver], cost: 10, compression: true}
  - {between: [osaka, denver], cost: 12, compression: true}
  - {between: [osaka, milan], cost: 20}        # stands by
  - {between: [milan-edge, denver], cost: 30}  # stands by
