# Hierarchy against peer-to-peer routing, with subscribers anywhere and then near their publishers.
topology: {kind: transit-stub, brokers: 40}
workload: {kind: stocks, publishers: 10, events: 1000, symbols: 200}
strategies: [covering, covering+advertisements, hierarchical, centralized]
seeds: [1, 2]
sweep:
  workload.locality: [0, 1]
  workload.subscriptions: [30, 300, 3000]
