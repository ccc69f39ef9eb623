# Later versions must read this file, unchanged, to the same values. So too for replay.yaml.
topology:
  kind: transit-stub
  brokers: 12
  transit_size: 2
  stubs_per_transit: 2
  stub_size: 3
  redundancy: 0.5
  width_km: 1000
tree: shortest-path
bandwidth_mbps: 100
workload:
  kind: stocks
  subscriptions: 50
  publishers: 2
  events: 100
  rate: 12.5
  interest: zipf
  zipf_exponent: 1.2
  locality: 0.25
  churn: 3
  symbols: 20
strategies: [flooding, "merging:10+advertisements"]
seeds: [7, 010]
sweep:
  workload.subscriptions: [20, 40]
  tree: [random]
faults:
  - {at: 1s, crash: b2, for: 500ms, disk: true}
  - {at: 2, freeze: b3, for: 1m}
  - {at: 3s, cut: [b0, b1]}
  - {at: 4.5s, roam: b5, to: b9}
